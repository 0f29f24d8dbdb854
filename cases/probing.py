"""Finding out what a device can do by trying it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from chipmark.base.errors import Skipped, describe
from chipmark.base.plugins.bench import Bench

# Only these words mean "cannot". Any other error may be a sick device, and must not be skipped.
_LACKING = re.compile(
    r"not.?(yet )?(been )?(implemented|support)|unsupported|(no|does ?n.t|only.*) support"
    r"|could not run|no kernel image|module .* has no attribute"
    r"|divisible by|multiple of|greater than 16",
    re.IGNORECASE,
)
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


def triton_kernels(bench: Bench) -> Any:
    """The portable kernels, or None where there is no Triton for the device."""
    if not bench.triton:
        return None
    try:
        return import_module("chipmark.cases.triton_kernels")
    except ImportError:
        return None
