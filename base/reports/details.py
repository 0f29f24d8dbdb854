"""The phrases that stand beside a case's headline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from chipmark.base.results.parts import present
from chipmark.base.results.summary import Summary, middle
from chipmark.base.text import number

LISTED_ROWS = 16  # up to this many, each row's own figure is shown
SHOWN_ELSEWHERE = ("card_total", "per_watt", "alone", "again")
SHOWN_SENSORS = {
    "power_w": "W",
    "card_power_w": "W a card",
    "clock_mhz": "MHz",
    "temperature_c": "C",
    "memory_temperature_c": "C in memory",
}


def detail_lines(summary: Summary) -> list[list[str]]:
    """Lines of short phrases: all that is worth reading beside the headline."""
    notes = dict.fromkeys(note for row in summary.rows for note in row.notes)
    lines = [
        _conditions(summary),
        list(_figures(summary)),
        list(_card(summary)),
        list(_sensors(summary)),
        list(_each(summary)),
        *([f"note: {note}"] for note in list(notes)[:LISTED_ROWS]),
    ]
    return [line for line in lines if line]


def _conditions(summary: Summary) -> list[str]:
    first = summary.rows[0]
    return present(
        summary.label,
        first.emulated and "emulated",
        first.detail,
        first.kernel and f"kernel {first.kernel}",
        first.checked and f"checked: {first.checked}",
        first.transport and f"over {first.transport}",
        first.interface and f"on {first.interface}",
        any(row.disturbed for row in summary.rows) and "disturbed",
        first.sockets and "through sockets",
        any(row.loopback for row in summary.rows) and "loopback",
        any(row.shared for row in summary.rows) and "shared device",
    )


def _figures(summary: Summary) -> Iterator[str]:
    for name, figure in summary.figures.items():
        text = f"{name.replace('_', ' ')} {number(figure.value)} {figure.unit}"
        if summary.rows[0].declared.axes and figure.kernel:  # where in the sweep it was reached
            yield f"best {text} at {figure.kernel}"
        elif name not in SHOWN_ELSEWHERE and (figure.value, figure.unit) != (
            summary.value,
            summary.unit,
        ):
            yield text


def _card(summary: Summary) -> Iterator[str]:
    if total := summary.figures.get("card_total"):
        share = (
            f" ({'~' * summary.approximate}{total.value / total.peak:.1%})" if total.peak else ""
        )
        yield f"whole card, the sum of its dies: {number(total.value)} {total.unit}{share}"


def _sensors(summary: Summary) -> Iterator[str]:
    if per_watt := summary.figures.get("per_watt"):
        yield f"{number(per_watt.value)} {per_watt.unit}"
    readings = [row.telemetry for row in summary.rows if row.telemetry]
    for name, symbol in SHOWN_SENSORS.items():
        levels = (getattr(each, name) for each in readings)
        if (mean := middle(level and level.mean for level in levels)) is not None:
            yield f"{mean:.0f} {symbol}"
    # What only a few devices show is theirs, and has its finding.
    reasons = Counter(name for each in readings for name in each.throttle or {})
    yield from sorted(
        name.replace("_", " ") for name, n in reasons.items() if 2 * n > len(readings)
    )


def _each(summary: Summary) -> Iterator[str]:
    if 1 < len(summary.rows) <= LISTED_ROWS:
        several = len({row.host for row in summary.rows}) > 1
        for row in summary.rows:
            own = f"rank {row.rank}" if row.shared else f"device {row.device}"
            who = row.host if row.members else f"{row.host} {own}" if several else own
            yield f"{who}: {number(row.value or 0)} {summary.unit}"
