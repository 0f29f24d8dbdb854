"""What each rule reports. All the evidence against one part becomes one finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from chipmark.base.results.model import Figure, Row
from chipmark.base.results.parts import Part, hosts_of, present
from chipmark.base.results.samples import LONG_SECONDS, disturbance
from chipmark.base.text import number

# The most telling first: a finding takes the first kind among its evidence.
Kind = Literal[
    "wrong-data",
    "errors",
    "sockets",
    "wiring",
    "timeout",
    "error",
    "skipped",
    "slow-device",
    "slow-host",
    "slow-link",
    "requirement",
    "baseline",
    "reference",
    "sensors",
    "missing-devices",
    "driver",
    "undecided",
    "recovered",
    "topology",
    "duplex",
    "disturbed",
    "not-compared",
]
DEFAULT_TOLERANCE = 0.10
CLEAR_GAP = 0.25  # healthy parts of one kind never differ by this much
ROUGH_TOLERANCE = 0.30  # against a reference, for a quick check or a shared device
MIN_PEERS = 3
WRONG_CAUSE = "faulty hardware or a faulty driver: do not use it until it passes"
UNCONFIRMED = "; not confirmed by a second run"
STEADY_SPREAD = 0.1
BASELINE = "baseline "  # a key of `expected`, which the file's name follows


@dataclass
class Evidence:
    kind: Kind
    parts: tuple[Part, ...]  # a device, a host, a link's two ends, or nothing in particular
    text: str
    rows: Sequence[Row] = ()  # where it showed
    shortfall: float | None = None
    cause: str | None = None
    fault: bool = True  # otherwise a note
    measure_again: bool = False  # a note that a second measurement may turn into a fault
    partners: tuple[Part, ...] = ()  # what a retest needs beside the parts
    baseline: str | None = None  # the file that a retest is held against
    needs_peers: bool = False  # a retest has none, so it takes this result as its baseline
    whole_host: bool = False  # it shows only while the host's other devices run too
    ports: tuple[str, ...] = ()  # the network ports or adapters that it concerns
    links_only: bool = False  # it can explain a slow link, but no other slow figure


def tolerance(row: Row) -> float:
    given = row.settings.get("tolerance")
    return given if isinstance(given, float) and 0 < given < 1 else DEFAULT_TOLERANCE


def reference_tolerance(row: Row, rough: bool, usual: float | None = None) -> float:
    """The user's own tolerance always holds."""
    if rough and "tolerance" not in row.overrides:
        return ROUGH_TOLERANCE
    return usual or tolerance(row)


def is_long(row: Row) -> bool:
    return (row.seconds or 0) > LONG_SECONDS


def second_figure(row: Row) -> Figure | None:
    """The one that can clear a part. Release 0.1 measured again only alone, and briefly."""
    if is_long(row):
        return None
    return row.figures.get("again") or row.figures.get("alone")


def best_value(row: Row) -> float:
    return max(row.value or 0, (second_figure(row) or row).value or 0, key=row.speed)


def confirmation(row: Row) -> str:
    """For the end of a finding's text."""
    again, alone = row.figures.get("again"), row.figures.get("alone")
    readings = present(
        again and f"{number(again.value)} {again.unit} in a second run",
        alone and f"{number(alone.value)} {alone.unit} alone",
    )
    if readings:
        return f"; it read {' and '.join(readings)}"
    return "" if is_long(row) else UNCONFIRMED


def disturbed_by(row: Row) -> str | None:
    if row.disturbed or row.pairs or (row.spread or 0) < STEADY_SPREAD:
        return row.disturbed
    # Release 0.1 did not look for it.
    return disturbance([row.speed(each) for each in row.samples], row.seconds or 0)


def owner(row: Row) -> tuple[Part, ...]:
    """A group that spans hosts is no single part's."""
    return (Part.of(row),) if len(hosts_of(row)) == 1 else ()


def crosses_links(row: Row) -> bool:
    return bool(row.members) or row.declared.component == "host link"


def shortfall(row: Row, value: float, expected: float) -> float:
    """How much slower than expected, as a share of the expected speed."""
    return 1 - row.speed(value) / row.speed(expected) if expected > 0 else 0


def gap(row: Row, value: float, expected: float, what: str) -> str:
    side, unit = "below" if value < expected else "above", f" {row.unit}" if row.unit else ""
    share = f"{abs(1 - value / expected):.0%}"
    return f"{number(value)}{unit}, {share} {side} {what} ({number(expected)}{unit})"
