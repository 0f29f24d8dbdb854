"""Finding out what a device can do by trying it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from chipmark.base.errors import Skipped, describe
from chipmark.base.lazy import torch
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import MIN_TRITON_SECONDS

# Only these words mean "cannot". Any other error may be a sick device, and must not be skipped.
_LACKING = re.compile(
    r"not.?(yet )?(been )?(implemented|support)|unsupported|(no|does ?n.t|only.*) support"
    r"|not compiled for|invalid device function|could not run|no kernel image"
    r"|module .* has no attribute|invalid scaling configuration|swizzle"
    r"|\b0 active drivers"  # Triton is installed, but has no back end for this device
    r"|divisible by|multiple of|greater than 16",
    re.IGNORECASE,
)
_FALLBACK = re.compile(r"fall(ing)? ?back.*CPU", re.IGNORECASE | re.DOTALL)
_COMPOSITE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")
_fallen_back: set[str] = set()  # torch warns only once in a process
# The runtime's own error 801, which a device in a bad state gives for anything.
_FAULT = re.compile(r"operation not supported(?! for)", re.IGNORECASE)


@contextmanager
def skip_if_lacking(what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        lacking = _LACKING.search(str(error)) and not _FAULT.search(str(error))
        if isinstance(error, NotImplementedError) or (lacking and "NoneType" not in str(error)):
            raise Skipped(f"cannot do {what} ({describe(error)[:160]})") from None
        raise


@contextmanager
def on_the_device(bench: Bench, operator: str) -> Iterator[None]:
    """Around a first step: skip work that torch would hand to the CPU."""
    if bench.vendor.device_type == "cpu":
        yield
        return
    # Where even a plain product has no entry, the stack works in another way.
    if _has_kernel(bench, "mm.out") and _has_kernel(bench, operator) is False:
        _fallen_back.add(operator)
    if operator not in _fallen_back:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
        if not any(_FALLBACK.search(str(each.message)) for each in caught):
            return
        _fallen_back.add(operator)
    raise Skipped(f"torch has no {operator} for this device, and would run it on the CPU")


def _has_kernel(bench: Bench, operator: str) -> bool | None:
    """None for a name that torch does not know."""
    ask, name = torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{operator}"
    try:
        own = torch._C._dispatch_key_for_device(bench.vendor.device_type)
        return any(ask(name, getattr(torch._C.DispatchKey, key)) for key in (own, *_COMPOSITE))
    except (RuntimeError, AttributeError):
        return None


def triton_kernels(bench: Bench) -> Any:
    """The portable kernels, or None where there is no Triton for the device."""
    if not bench.triton:
        return None
    try:
        return import_module("chipmark.cases.triton_kernels")
    except ImportError:
        return None


def tuned_kernels(bench: Bench) -> Any:
    """For a case that torch can run too. A quick check has no time to start Triton."""
    return triton_kernels(bench) if bench.settings.seconds >= MIN_TRITON_SECONDS else None
