"""Units: how work and time give a figure, and whether more of it is better."""

import re

from chipmark.base.errors import CaseEnded
from chipmark.base.results.model import Better

TIMES = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_PREFIX = f"({'|'.join(_PREFIXES)})"
_RATE = re.compile(_PREFIX + r"(?:(?:FL)?OPS|(?:B|b|bit|(?:FL)?OP)/s)")
_SIZE = re.compile(_PREFIX + "B")


def per_second(unit: str) -> float | None:
    """The bytes, operations or events a second in one of this unit. None if it is no rate."""
    if match := _RATE.fullmatch(unit):
        return _PREFIXES[match[1]]
    return 1 if unit.endswith("/s") else None


def in_base_unit(unit: str) -> tuple[str, float] | None:
    """The name of its base unit, and how many of that are in one of it."""
    if unit in TIMES:
        return "seconds", TIMES[unit]
    if match := _SIZE.fullmatch(unit):
        return "bytes", _PREFIXES[match[1]]
    if not (match := _RATE.fullmatch(unit)):
        return None
    if "OP" in unit:
        return "operations_per_second", _PREFIXES[match[1]]
    return "bytes_per_second", _PREFIXES[match[1]] / (1 if unit.endswith("B/s") else 8)


def figure(unit: str, amount: float, seconds: float) -> float:
    """The rate of `amount` in `seconds`, or the time for each one of `amount`."""
    if unit in TIMES:
        return seconds / amount / TIMES[unit]
    if scale := per_second(unit):
        return amount / seconds / scale
    raise _unknown(unit, "give the Work a `figure` function")


def better(unit: str) -> Better:
    if unit in TIMES:
        return "less"
    if per_second(unit) or _SIZE.fullmatch(unit):
        return "more"
    raise _unknown(unit, 'set the case\'s `better` to "more" or "less"')


def _unknown(unit: str, advice: str) -> CaseEnded:
    return CaseEnded(
        f"cannot interpret the unit {unit!r}: use a rate such as GB/s or TFLOPS, "
        f"a time such as us, or {advice}"
    )
