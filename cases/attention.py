"""model-attention: causal attention in BF16, forward. Backward and non-causal stand beside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.sustained import PERIOD_SECONDS
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.vendor import Attention, Vendor
from chipmark.base.results.model import Device, Outcome
from chipmark.cases.attention_kernels import (
    attention_kernels,
    backward,
    by_torch,
    ranking,
    require_close,
)
from chipmark.cases.exams import BF16, FULL, ModelCase, exam_label, pick_exam
from chipmark.cases.matmul import TORCH, enter_precision, poison, random_operand
from chipmark.cases.probing import on_the_device, skip_if_lacking
from chipmark.cases.screening import compile_risk, optional_kernel

HEAD_SIZE = 128
BACKWARD_FACTOR = 2.5  # of the forward pass's operations
SAMPLE = 16  # the last queries, and as many spread over the rest, are recomputed on the host
BOUND, GRADIENT_BOUND = 1e-2, 2e-2


class Size(NamedTuple):
    batch: int
    heads: int
    tokens: int

    @property
    def operations(self) -> int:
        """Of the forward pass without a mask. A causal one has half as many."""
        return 4 * self.batch * self.heads * self.tokens**2 * HEAD_SIZE

    @property
    def footprint(self) -> int:
        return 48 * self.batch * self.heads * self.tokens * HEAD_SIZE

    def __str__(self) -> str:
        return f"{self.batch} x {self.heads} heads x {self.tokens:,} tokens x {HEAD_SIZE}"


EXAMS = {FULL: Size(2, 32, 16384), "medium": Size(1, 16, 4096), "small": Size(1, 2, 512)}


class ModelAttention(ModelCase):
    name = "model-attention"
    summary = "causal attention in BF16, forward"
    unit = "TFLOPS"
    component = "compute"

    def kernel_margin(self, kernel: str | None) -> float:
        return 0.5  # torch's flash back end on an H100

    def warm_ups(self, vendor: Vendor, device: Device) -> list[Callable[[], object]]:
        """cuDNN and Triton take seconds to build each of their kernels."""

        def attend(kernel: Attention, causal: bool, differentiate: bool) -> None:
            size, place = (*EXAMS["medium"], HEAD_SIZE), vendor.torch_device(device)
            q = torch.ones(size, dtype=torch.bfloat16, device=place, requires_grad=differentiate)
            out = kernel(q, q, q, causal)
            if differentiate:
                backward(out, q.detach(), [q])()

        def vendors_own() -> None:
            for kernel in vendor.attention_kernels(False).values():
                attend(kernel, True, False)

        passes = ((True, True), (True, False), (False, False))
        return [vendors_own, *(partial(attend, by_torch, *each) for each in passes)]

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        largest, speed = pick_exam(bench, EXAMS)
        names = list(EXAMS)
        # Without a fused kernel, torch keeps a score for every pair of tokens.
        for exam in names[names.index(largest) :]:
            try:
                inputs = _Inputs(bench, EXAMS[exam])
                kernels = ranking(bench, partial(inputs.forward, causal=True), backward=False)
                break
            except Exception as error:
                if exam == names[-1] or not bench.vendor.is_out_of_memory(error):
                    raise
        best = _for_backward(bench, inputs, kernels)
        return Outcome(value=speed, choice={"exam": exam, "kernel": kernels[0], "backward": best})

    def measure(self, bench: Bench) -> Outcome:
        enter_precision(bench, BF16)
        exam, kernels = bench.choice["exam"], attention_kernels(bench, backward=False)
        inputs, name = _Inputs(bench, EXAMS[exam]), bench.choice["kernel"]
        figures = {"causal": bench.sustained(inputs.forward(kernels[name], causal=True))}
        seconds = min(bench.settings.seconds, 5 * PERIOD_SECONDS)
        figures["non_causal"] = bench.timer.sustained(inputs.forward(kernels[name], False), seconds)
        try:
            kernel = attention_kernels(bench, backward=True)[bench.choice["backward"]]
            figures["backward"] = bench.timer.sustained(inputs.backward(kernel), seconds)
        except Skipped as reason:
            bench.notes.append(str(reason))
        for part, figure in figures.items():
            figure.kernel = bench.choice["backward"] if part == "backward" else name
            figure.peak = bench.peak(BF16.name)
        return Outcome.of(
            figures.pop("causal"),
            label=exam_label("causal, forward, sustained", exam),
            emulated=bench.vendor.emulates(BF16.name),
            figures=figures,
            settings={"exam": str(EXAMS[exam])},
            choice=bench.choice,
        )


class _Inputs:
    def __init__(self, bench: Bench, size: Size) -> None:
        bench.require_memory(size.footprint)
        self._bench, self._size = bench, size
        with skip_if_lacking(BF16.name):
            *self._qkv, self._gradient = (
                random_operand(bench, BF16, *size, HEAD_SIZE) for _ in range(4)
            )
        last = size.tokens - SAMPLE
        self._rows = [*range(1, last, last // SAMPLE), *range(last, size.tokens)]
        self._heads = [(0, 0), (size.batch - 1, size.heads - 1)]

    def forward(self, kernel: Attention, causal: bool) -> Work:
        (q, k, v), out = self._qkv, list[torch.Tensor]()

        def step() -> None:
            out.clear()  # first, so that the new output takes the old one's memory
            out.append(kernel(q, k, v, causal))

        def check() -> None:
            _require_finite(out)
            for head in self._heads:
                expected = self._on_host(head, causal)[0]
                require_close("the output", out[0][head][self._rows], expected, BOUND)

        with skip_if_lacking("attention"), on_the_device(self._bench, "attention"):
            step()
        amount = self._size.operations / (2 if causal else 1)
        work = Work(step, amount, "TFLOPS", check, lambda: poison(out[0]))
        work.outputs, work.rounding = lambda: out, 4 * BOUND
        return work

    def backward(self, kernel: Attention) -> Work:
        """Its sums come in any order, so it has no outputs to compare bit for bit."""
        q, k, v = (each.detach().requires_grad_() for each in self._qkv)
        with skip_if_lacking("attention's backward pass"):
            differentiate = backward(kernel(q, k, v, True), self._gradient, (q, k, v), keep=True)
            gradients = list(differentiate())

        def step() -> None:
            gradients.clear()
            gradients.extend(differentiate())

        def check() -> None:
            _require_finite(gradients)
            last = self._rows[-SAMPLE:]  # only the sample's last queries see these keys
            for head in self._heads:
                _, *expected = self._on_host(head, causal=True)
                for name, got, right, rows in zip(
                    "qkv", gradients, expected, (self._rows, last, last), strict=True
                ):
                    require_close(f"the gradient of {name}", got[head][rows], right, GRADIENT_BOUND)

        amount = BACKWARD_FACTOR * self._size.operations / 2
        return Work(step, amount, "TFLOPS", check, lambda: list(map(poison, gradients)))

    def _on_host(self, head: tuple[int, int], causal: bool) -> list[torch.Tensor]:
        """For the sample, in float64: the output, and the gradients of q, k and v."""
        q, k, v = self._qkv
        q, gradient = (each[head][self._rows].cpu().double() for each in (q, self._gradient))
        k, v = (each[head].cpu().double() for each in (k, v))
        scores = q @ k.t() / math.sqrt(HEAD_SIZE)
        if causal:
            scores[torch.arange(len(k)) > torch.tensor(self._rows)[:, None]] = -math.inf
        weights = scores.softmax(1)
        out = weights @ v
        of_scores = weights * (gradient @ v.t() - (gradient * out).sum(1, keepdim=True))
        of_scores /= math.sqrt(HEAD_SIZE)
        return [
            out,
            of_scores @ k,
            of_scores[:, -SAMPLE:].t() @ q,
            weights[:, -SAMPLE:].t() @ gradient,
        ]


def _for_backward(bench: Bench, inputs: _Inputs, ranked: Sequence[str]) -> str:
    """A vendor's kernel must be right first: a wrong figure would blame the device."""
    kernels = attention_kernels(bench, backward=True)
    for name in (each for each in ranked if each in kernels):
        if name.startswith(TORCH):
            return name
        with optional_kernel(bench, f"kernel {name} for the backward pass"):
            with compile_risk(bench, name):
                work = inputs.backward(kernels[name])
            work.check()
            return name
    return TORCH


def _require_finite(tensors: Sequence[torch.Tensor]) -> None:
    if not all(bool(each.isfinite().all()) for each in tensors):
        raise Wrong("part of the output is not a number, or was never written")
