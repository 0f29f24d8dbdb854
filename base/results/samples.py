"""What a figure's samples show: a fading part, or a disturbed measurement."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean, median, pstdev

MIN_SAMPLES = 5
LONG_SECONDS = 10  # no passing disturbance spoils a longer figure
FADING = 0.2  # more than a healthy chip loses as it warms up
MAX_SPREAD, MIN_SPREAD_SECONDS = 0.25, 0.5  # shorter windows vary by themselves
STALLED_SHARE, MIN_STALL_SECONDS = 0.5, 0.25


def fade(speeds: Sequence[float]) -> float:
    """How much slower than at first all of the last samples are, as a share."""
    if len(speeds) < MIN_SAMPLES or min(speeds) <= 0:
        return 0
    first, last = speeds[: max(len(speeds) // 4, 2)], speeds[-max(len(speeds) // 8, 2) :]
    return max(1 - max(last) / median(first), 0)


def disturbance(speeds: Sequence[float], seconds: float) -> str | None:
    """For samples of equal work. A part that slows down and stays slow is not disturbed."""
    if len(speeds) < 2 or min(speeds) <= 0 or fade(speeds) > FADING:
        return None
    times = [1 / speed for speed in speeds]
    usual = sorted(times)[(len(times) - 1) // 2]
    stall = (max(times) - usual) / sum(times) * seconds
    if usual < STALLED_SHARE * max(times) and stall > MIN_STALL_SECONDS:
        return f"a pause of {stall:.1f} s"
    if seconds >= MIN_SPREAD_SECONDS and (spread := pstdev(speeds) / fmean(speeds)) > MAX_SPREAD:
        return f"windows that differ by {spread:.0%}"
    return None
