"""Checking the outputs of timed steps: the first one is proved, and later ones must equal it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from chipmark.base.errors import DeviceFault, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure import bits
from chipmark.base.measure.work import Work
from chipmark.base.results.model import Fingerprint

PROBES = 2  # steps that show whether a kernel repeats, before a difference counts
BLOCK, WARPS = 4096, 8


@dataclass
class Trust:
    """What is known of the device's kernels."""

    repeatable: bool = False  # they give the same bits each time
    triton: bool = False


class Checker:
    """For one measurement. `steps` counts the steps since the proved one."""

    def __init__(self, work: Work, trust: Trust, seed: int) -> None:
        self._work, self._trust, self._seed = work, trust, seed
        self._references: list[_Reference] = []
        self._probing = False
        self.steps = 0
        self.bit_for_bit = work.exact

    def prove(
        self,
        synchronize: Callable[[], object],
        together: Callable[[Callable[[], object]], object],
        most_steps: int,
    ) -> None:
        """Check one step's outputs, keep them, and see whether the next steps repeat them."""
        work = self._work
        assert work.outputs
        work.poison()
        synchronize()
        work.step()
        synchronize()
        self._references = [_Reference(output) for output in work.outputs()]
        together(partial(self._say_where, work.check))
        self.bit_for_bit = self._probing = True
        # Elsewhere, rounding is excused at any step.
        for _ in range(min(PROBES, most_steps) if self._trust.repeatable else 0):
            self.step()
            synchronize()
            together(self.check)
        self._probing = False

    def stop_waiting(self) -> bool:
        """Let `compare` only queue its work. False where Triton does not run."""
        return self._trust.triton and all(each.use_triton() for each in self._references)

    def step(self) -> None:
        self.steps += 1
        self._work.step()

    def step_and_compare(self) -> None:
        self.step()
        self.compare()

    def compare(self) -> None:
        """`conclude` tells the outcome."""
        assert self._work.outputs
        for reference, output in zip(self._references, self._work.outputs(), strict=False):
            reference.compare(output, self.steps)

    def check(self) -> None:
        """The last step's output, in the strictest way that holds for it."""
        if self._references:
            self.compare()
            self.conclude()
        if not self._references:
            self._say_where(self._work.check)

    def conclude(self) -> None:
        """Raises Wrong if an output has differed, unless the kernel itself may be the cause."""
        for reference in self._references:
            if not (step := reference.first_bad_step()):
                continue
            got, expected = reference.bad_output(), reference.proved
            excusable = self._probing or not self._trust.repeatable
            if excusable and bits.within_rounding(got, expected, self._work.rounding):
                self._references, self.bit_for_bit = [], False
                return
            text = bits.difference(got, expected)
            where = f"step {step:,} with seed {self._seed}"
            raise DeviceFault(f"{where} is not the proved output: {text}")

    def fingerprint(self) -> Fingerprint | None:
        if not (proved := [each.proved for each in self._references]):
            return None
        whole_numbers = not any(each.is_floating_point() for each in proved)
        certain = self._trust.repeatable or whole_numbers
        return Fingerprint(digest=bits.fingerprint(proved), certain=certain)

    def _say_where(self, check: Callable[[], object]) -> None:
        try:
            check()
        except Wrong as error:
            raise Wrong(f"{error} (step {self.steps:,}, seed {self._seed})") from None


class _Reference:
    """One proved output, and the first later one that differed from it."""

    def __init__(self, output: torch.Tensor) -> None:
        self.proved = output.detach().clone(memory_format=torch.contiguous_format)
        self._words = bits.words(self.proved)
        self._kept: torch.Tensor | None = None
        self._bad_step = torch.zeros(1, dtype=torch.int64)
        self._launch: Callable[..., object] | None = None

    def use_triton(self) -> bool:
        kept = self.proved.clone()
        bad_step = torch.zeros(1, dtype=torch.int64, device=kept.device)
        try:
            kernel = import_module("chipmark.base.measure.compare_kernel").compare
            launch = partial(kernel[(-(-len(self._words) // BLOCK),)], BLOCK=BLOCK, num_warps=WARPS)
            arguments = (self._words, bits.words(kept), bad_step, len(self._words))
            launch(self._words, *arguments, 1)
        except Exception:  # Triton cannot compile here, and torch compares as well
            return False
        self._kept, self._bad_step = kept, bad_step
        self._launch = lambda words, step: launch(words, *arguments, step)
        return True

    def compare(self, output: torch.Tensor, step: int) -> None:
        if self._launch:
            self._launch(bits.words(output), step)
        elif self._kept is None and not torch.equal(bits.words(output), self._words):
            self._kept = output.detach().clone()
            self._bad_step.fill_(step)

    def first_bad_step(self) -> int:
        return int(self._bad_step)

    def bad_output(self) -> torch.Tensor:
        assert self._kept is not None
        return self._kept
