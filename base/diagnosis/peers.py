"""Devices and hosts against their like, and against their own first seconds."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from statistics import median
from typing import NamedTuple

from chipmark.base.diagnosis.evidence import (
    CLEAR_GAP,
    MIN_PEERS,
    Evidence,
    best_value,
    confirmation,
    disturbed_by,
    gap,
    is_long,
    shortfall,
    tolerance,
)
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.stalls import excuse_stall
from chipmark.base.grouping import by_key
from chipmark.base.results.conditions import conditions
from chipmark.base.results.model import Figure, Row
from chipmark.base.results.parts import Part, hosts_of
from chipmark.base.results.samples import FADING, fade
from chipmark.base.results.tuning import deciding_software
from chipmark.base.text import number

SLOW_CLOCK = 0.95  # of the peers' clock
FADING_ALONE = 0.3  # with no peers to show how much is usual
FAR_NUMA_LOSS = 0.45  # at most, for a host link whose buffer may lie on another node


class Bar(NamedTuple):
    """The figure that a row's peers set."""

    value: float
    source: str
    decisive: bool


def peer_key(row: Row, hardware: Hardware) -> Hashable:
    on_host_link = row.declared.component == "host link"
    slot = hardware.slot(Part.of(row)) if on_host_link else None
    return row.case, hardware.model(row), conditions(row), row.shared, slot


def peer_groups(rows: Iterable[Row], hardware: Hardware) -> dict[Hashable, list[Row]]:
    # Rows with pairs are judged link by link.
    sound = (row for row in rows if row.status == "ok" and row.value is not None and not row.pairs)
    return by_key(sound, lambda row: peer_key(row, hardware))


def bars(group: list[Row], hardware: Hardware) -> list[Bar]:
    """For each row. A disturbed figure sets no bar."""
    first, noun = group[0], "host" if group[0].members else "device"
    steady = [row for row in group if not disturbed_by(row)] or group
    values = sorted(map(best_value, steady), key=first.speed)
    # The upper median, so that one slow host of two does not drag the bar down to itself.
    middle, enough = values[len(values) // 2], len(group) >= MIN_PEERS
    source = f"the median of {len(steady):,} identical {noun}s" if enough else f"the other {noun}"
    usual = Bar(middle, source, enough)
    if shortfall(first, values[0], values[-1]) <= CLEAR_GAP:
        return [usual] * len(group)
    # A chip cannot be faster than healthy, so a clear gap names the slow ones, however many.
    twins: dict[Hashable, list[float]] = {}
    for row in steady:
        twins.setdefault(_set_up(row, hardware), []).append(best_value(row))
    fastest = {}
    for key, own in twins.items():
        top = max(own, key=first.speed)
        fast = [value for value in own if shortfall(first, value, top) <= tolerance(first)]
        source = (
            f"the {len(fast):,} fastest identical {noun}s"
            if fast[1:]
            else f"the fastest identical {noun}"
        )
        fastest[key] = Bar(median(fast), source, True)

    def bar(row: Row) -> Bar:
        key = _set_up(row, hardware)
        if key is None or key not in fastest or (enough and _is_slow(row, best_value(row), usual)):
            return usual
        lost = shortfall(row, best_value(row), fastest[key].value)
        return fastest[key] if lost > max(CLEAR_GAP, tolerance(row)) else usual

    return list(map(bar, group))


def _set_up(row: Row, hardware: Hardware) -> Hashable:
    """Equal for devices that must be equally fast. None where more than that decides."""
    device, host = hardware.device(row), hardware.hosts.get(row.host or "")
    unknown_slot = row.declared.component == "host link" and not hardware.slot(Part.of(row))[0]
    if row.members or unknown_slot or row.declared.component == "capacity" or not (device and host):
        return None
    software = deciding_software(host.software)
    limit = row.telemetry and row.telemetry.power_limit_w
    return limit, software, device.units, device.cache_bytes


def _is_slow(row: Row, value: float, bar: Bar) -> bool:
    return shortfall(row, value, bar.value) > tolerance(row)


def against_peers(rows: Iterable[Row], hardware: Hardware) -> Iterator[Evidence]:
    # Ranks that share a device or cores are nobody's peers.
    own = (row for row in rows if not row.shared and len(hosts_of(row)) == 1)
    for group in peer_groups(own, hardware).values():
        pairs = zip(group, bars(group, hardware), strict=True)
        slow = [(row, bar) for row, bar in pairs if _is_slow(row, row.value or 0, bar)]
        clocks = [clock for row in group if (clock := _clock(row))] if slow else []
        usual_clock = sorted(clocks)[-1 - len(clocks) // 4] if clocks else None
        yield from (_slow(row, bar, usual_clock) for row, bar in slow)
        yield from _fading(group)


def _slow(row: Row, bar: Bar, usual_clock: float | None) -> Evidence:
    value, parts = row.value or 0, (Part.of(row),)
    text = f"{row.case} is {gap(row, value, bar.value, bar.source)}"
    lost = shortfall(row, value, bar.value)
    if not _is_slow(row, best_value(row), bar):
        cause = "a passing disturbance"
        return Evidence("recovered", parts, text + confirmation(row), [row], lost, cause, False)
    if not bar.decisive:
        text += ", but two are too few to decide: use --baseline"
        return Evidence("undecided", parts, text, [row], lost, fault=False)
    found = Evidence("slow-device", parts, text + confirmation(row), [row], lost, needs_peers=True)
    alone, clock = row.figures.get("alone"), _clock(row)
    if row.members:
        found.kind = "slow-host"
    elif alone and not _is_slow(row, alone.value, bar):
        found.cause = (
            "it is slow only under a long load or beside its neighbours: check cooling and power"
        )
        found.whole_host = True
    elif clock and usual_clock and clock < SLOW_CLOCK * usual_clock:
        found.cause = f"its clock ran at {clock:.0f} MHz, its peers' at {usual_clock:.0f}"
    return excuse_far_worker(excuse_stall(found, tolerance(row)))


def excuse_far_worker(found: Evidence) -> Evidence:
    """Make a note of a slow host link that a worker on another NUMA node explains."""
    row = found.rows[0]
    unbound = row.declared.component == "host link" and row.settings.get("numa_bound") is False
    if unbound and (found.shortfall or 0) < FAR_NUMA_LOSS:
        found.kind, found.fault = "undecided", False
        found.cause = "its worker could not run on the device's NUMA node: allow it those CPUs"
    return found


def _fading(group: list[Row]) -> Iterator[Evidence]:
    rows = [
        row for row in group if not (row.quick or row.members or row.disturbed or _has_trend(row))
    ]
    if all(min(row.samples) >= (1 - FADING) * max(row.samples) for row in rows if row.samples):
        return  # which spares a healthy fleet the rest
    fades = [_fade(row, row) for row in rows]
    usual = sorted(fades)[(len(fades) - 1) // 2] if len(fades) > 1 else None
    for row, lost in zip(rows, fades, strict=True):
        allowed = max(FADING_ALONE if usual is None else usual + FADING, tolerance(row))
        if lost <= min(allowed, max(2 * FADING, tolerance(row))):
            continue
        first, again = median(row.samples[:3]), None if is_long(row) else row.figures.get("again")
        if again and max(_fade(row, again), shortfall(row, again.value, first)) <= FADING:
            continue
        text = f"{row.case} faded from {number(first)} to {number(row.samples[-1])} {row.unit}"
        cause = "it slows down as it heats up: check its cooling and power"
        parts = (Part.of(row),)
        yield Evidence(
            "slow-device", parts, text + confirmation(row), [row], lost, cause, whole_host=True
        )


def _has_trend(row: Row) -> bool:
    return len(row.rounds or ()) > 1


def _fade(row: Row, figure: Row | Figure) -> float:
    return fade([row.speed(sample) for sample in figure.samples])


def _clock(row: Row) -> float | None:
    return row.telemetry.clock_mhz.mean if row.telemetry and row.telemetry.clock_mhz else None
