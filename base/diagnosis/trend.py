"""Devices against their own first rounds. This needs no peers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from statistics import fmean, median

from chipmark.base.diagnosis.evidence import Evidence, shortfall, tolerance
from chipmark.base.results.model import Round, Row
from chipmark.base.results.parts import Part, present
from chipmark.base.results.samples import MIN_SAMPLES
from chipmark.base.text import number

# A healthy card loses a few percent as it warms up. Where the driver says that heat holds the
# clock down, a smaller loss counts.
FADING, FADING_WHEN_HOT, HOT_SHARE = 0.15, 0.05, 0.25


def against_first_rounds(rows: Iterable[Row]) -> Iterator[Evidence]:
    for row in rows:
        rounds = row.rounds or []
        if row.status != "ok" or row.members or row.shared or len(rounds) < MIN_SAMPLES:
            continue
        quarter = max(len(rounds) // 4, 2)
        # A card may be too hot within minutes, so its best early round counts.
        first = max(rounds[:quarter], key=lambda each: row.speed(each.value))
        last = rounds[-max(quarter // 2, 2) :]
        lost = min(shortfall(row, each.value, first.value) for each in last)
        hot = fmean(each.thermal_share or 0 for each in last) >= HOT_SHARE
        usual = median(each.value for each in rounds[:quarter])
        steady_loss = min(shortfall(row, each.value, usual) for each in last)
        if (hot and lost > FADING_WHEN_HOT) or steady_loss > max(FADING, tolerance(row)):
            yield _faded(row, first, last[-1], lost, hot)


def _faded(row: Row, first: Round, last: Round, lost: float, hot: bool) -> Evidence:
    count = sum(each.count for each in row.rounds or [])
    text = present(
        f"{row.case} faded from {number(first.value)} to {number(last.value)} {row.unit} "
        f"in {count:,} rounds",
        first.clock_mhz
        and last.clock_mhz
        and f"from {first.clock_mhz:.0f} to {last.clock_mhz:.0f} MHz",
        last.temperature_c and f"at {last.temperature_c:.0f} C",
    )
    cause = "heat holds its clock down" if hot else "it slows down under a long load"
    cause += ": check its cooling and power"
    return Evidence(
        "slow-device", (Part.of(row),), ", ".join(text), [row], lost, cause, whole_host=True
    )
