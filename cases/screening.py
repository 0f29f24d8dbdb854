"""Picking the fastest kernel that passes its check: from the tuning store, or by trying each."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import Any

from chipmark.base.errors import DeviceFault, Skipped, Wrong, describe
from chipmark.base.measure.timing import BURST_SECONDS
from chipmark.base.measure.work import Step, Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.results.model import Outcome

REST_SECONDS = 0.03
Kernels = Mapping[str, Callable[[], Work]]  # by name, likeliest first


def quick_rate(bench: Bench, work: Work) -> float:
    """A kernel's rate in short bursts. Bursts repeat well, so they rank kernels quickly."""
    bench.synchronize()
    time.sleep(min(REST_SECONDS, bench.settings.seconds / 50))
    pace = bench.timer.best_pace(work, min(BURST_SECONDS, bench.settings.seconds / 50))
    bench.supervisor.expect(10 * pace)
    return work.rate(pace)


@contextmanager
def optional_kernel(bench: Bench, what: str) -> Iterator[None]:
    """For an optional kernel: whatever goes wrong with it is reported, and the others go on."""
    try:
        yield
    except DeviceFault:
        raise
    except Exception as error:
        bench.notes.append(f"did not use {what}: {describe(error)[:160]}")


@contextmanager
def blaming_device(trusted: bool, prefix: str = "") -> Iterator[None]:
    """Around a check: if a trusted kernel is wrong, the device is."""
    try:
        yield
    except Wrong as error:
        if trusted:
            raise DeviceFault(f"{prefix}{error}") from None
        raise


def replayed(bench: Bench, step: Step) -> Step:
    """The step without the cost of its launches, where the device has graphs. It has run once."""
    step()
    bench.synchronize()
    with optional_kernel(bench, "the device's graphs"):
        if replay := bench.vendor.graph(step):
            return partial(_replay, replay, step)
    return step


def _replay(replay: Step, step: Step) -> None:
    """`step` keeps alive the tensors of which the graph has only the addresses."""
    replay()


def run_checked(work: Work) -> Work:
    work.poison()
    work.step()
    work.check()
    return work


def compile_risk(bench: Bench, kernel: str) -> AbstractContextManager[None]:
    """Around a kernel's first step. Some Triton compilers abort the process."""
    return bench.supervisor.compiling() if is_triton(kernel) else nullcontext()


def is_triton(kernel: str) -> bool:
    return kernel.startswith("triton")


def triton_name(options: Iterable[int]) -> str:
    return f"triton {'x'.join(map(str, options))}"


def triton_options(name: object) -> list[int]:
    """Those in a Triton kernel's name. None of them in any other."""
    match = re.fullmatch(r"triton ([\dx]+)", str(name))
    return [int(each) for each in match[1].split("x")] if match else []


def compilation(kernel: str, *arguments: object, **options: int) -> Callable[[], object]:
    """For `Case.compilations`. A tensor's type stands for the tensor."""
    kernels = import_module("chipmark.cases.triton_kernels")
    return partial(kernels.compile_ahead, getattr(kernels, kernel), *arguments, **options)


def pick_kernels(
    bench: Bench, parts: Mapping[str, Kernels], brief: int, stored: Sequence[StoredChoice]
) -> Outcome:
    """A kernel for each part of a case. Screening stops at `brief` that work; tuning tries all.

    The first of each part's kernels is the trusted one: if that is wrong, the device is.
    """
    bench.ready()
    for entry in stored:
        with optional_kernel(bench, f"the {entry.origin} tuning entry"):
            for part, kernels in parts.items():
                if part in entry.choice:
                    name = entry.choice[part]
                    blame = blaming_device(name == next(iter(kernels)), f"{part}: ")
                    # This software has compiled it before, so a crash would be the device's.
                    with blame, nullcontext() if entry.same_software else compile_risk(bench, name):
                        run_checked(kernels[name]())
            if set(parts) <= set(entry.choice):
                return Outcome(choice={**entry.choice, "origin": entry.origin})
    choice: dict[str, Any] = {}
    for part, kernels in parts.items():
        rates: dict[str, float] = {}
        for index, (name, make) in enumerate(kernels.items()):
            blame = blaming_device(index == 0, f"{part}: ")
            with optional_kernel(bench, name), suppress(Skipped), blame:
                with compile_risk(bench, name):
                    work = run_checked(make())
                rates[name] = quick_rate(bench, work) if brief > 1 or bench.tuning else 0
            if not bench.tuning and (len(rates) == brief or index >= brief):
                break
        if rates:
            choice[part] = max(rates, key=lambda name: rates[name])
    return Outcome(choice={**choice, "origin": "screening"})
