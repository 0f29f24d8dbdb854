"""Slow figures that are so brief that one stall of a healthy part explains them."""

from __future__ import annotations

from statistics import fmean

from chipmark.base.diagnosis.evidence import Evidence, is_long, second_figure
from chipmark.base.results.model import Figure, Row

STALL_SECONDS = 0.06  # healthy BI-V150 cards stall for nearly this long


def excuse_stall(found: Evidence, allowed: float) -> Evidence:
    """`allowed` is the shortfall that the row may have."""
    row, lost = found.rows[0], found.shortfall or 0
    if "iters" in row.overrides and _is_one_stall(row, lost):
        found.kind, found.fault = "undecided", False
        found.cause = "so few steps that one short stall explains it: run it without `iters`"
    elif not (second_figure(row) or is_long(row)) and stalled_once(row, row, lost, allowed):
        leave_unconfirmed(found)
    return found


def stalled_once(row: Row, figure: Row | Figure, lost: float, allowed: float) -> bool:
    """Whether a brief figure would pass without its slowest window."""
    speeds = sorted(map(row.speed, figure.samples))
    if len(speeds) < 2 or speeds[0] <= 0 or not (row.quick or _is_one_stall(figure, lost)):
        return False
    times = [1 / speed for speed in speeds]
    gain = fmean(times) / fmean(times[1:])
    return (1 - lost) * gain >= 1 - allowed


def leave_unconfirmed(found: Evidence) -> None:
    """A run measures the part again. A report of stored files cannot, and so gives a note."""
    found.kind, found.fault, found.measure_again = "undecided", False, True
    found.cause = "only one window of a brief figure was slow, as after a stall: measure it again"


def _is_one_stall(figure: Row | Figure, lost: float) -> bool:
    return 0 < (figure.seconds or 0) * lost < STALL_SECONDS
