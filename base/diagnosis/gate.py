"""`compare --fail-on-regression`: every device and link against the same one in the first file."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from statistics import median
from typing import NamedTuple

from chipmark.base.diagnosis import cells
from chipmark.base.diagnosis.evidence import best_value
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.results.model import Figure, Result, Row
from chipmark.base.results.parts import Part, counted, place_name, some

# Samples of one run miss what changes between runs, such as the card's temperature.
MIN_NOISE = 0.02
MAX_NOISE = 0.25  # an unsteady first run must not excuse everything


class Measured(NamedTuple):
    name: str
    # Ways to find it in another file, surest first: its identity, its place, and its kind.
    keys: tuple[Hashable, ...]
    speed: float
    noise: float


def measured_parts(result: Result) -> dict[str, list[Measured]]:
    """By case."""
    hardware, parts = Hardware(result), dict[str, list[Measured]]()
    for row in result.results:
        if row.status != "ok" or row.value is None:
            continue
        links = list(cells.of_row(row, hardware))
        own = parts.setdefault(row.case, [])
        for cell in links:
            ends, figure = (cell.source, cell.destination), cell.pair.headline
            identity, place = tuple(map(hardware.identity, ends)), tuple(map(str, ends))
            keys: tuple[Hashable, ...] = (
                identity,
                place,
                (cell.wiring.topology, cell.pair.links, cell.rail),
            )
            name = f"the link from {cell.source} to {cell.destination}"
            own.append(Measured(name, keys, row.speed(cell.value), _noise(figure or row)))
        for point, value in row.named_points.items():
            keys = ((hardware.identity(row), point), (str(Part.of(row)), point), point)
            own.append(Measured(f"{place_name(row)}, {point}", keys, row.speed(value), MIN_NOISE))
        if not links:
            place = (str(Part.of(row)), str(row.rank) if row.shared else "")
            keys = ((hardware.identity(row), place[1]), place, hardware.chip(row))
            own.append(Measured(place_name(row), keys, row.speed(best_value(row)), _noise(row)))
    return parts


def _noise(figure: Row | Figure) -> float:
    """Two standard errors of the difference between two such figures."""
    error = (figure.spread or 0) / math.sqrt(max(len(figure.samples), 1))
    return min(max(2 * math.sqrt(2) * error, MIN_NOISE), MAX_NOISE)


def regressions(
    case: str, before: list[Measured], now: list[Measured], allowed: float
) -> Iterator[str]:
    """Only the first file says what noise is, so a broken card cannot widen it."""
    known: dict[Hashable, list[Measured]] = {}
    for each in before:
        for key in (*enumerate(each.keys), None):
            known.setdefault(key, []).append(each)
    usual = {
        key: (median(each.speed for each in alike), median(each.noise for each in alike))
        for key, alike in known.items()
    }
    slower = []
    for each in now:
        speed, noise = next(usual[key] for key in (*enumerate(each.keys), None) if key in usual)
        if speed > 0 and (lost := 1 - each.speed / speed) > max(allowed, noise):
            slower.append((lost, each.name))
    if slower:
        lost, name = max(slower)
        more = (
            f", and {len(slower) - 1:,} more of {len(now):,} are slower" if len(slower) > 1 else ""
        )
        yield f"{case} is {lost:.1%} slower on {name}{more}"
    if len(now) < len(before):
        places = {each.keys[1] for each in now}
        gone = some((each.name for each in before if each.keys[1] not in places), 3)
        yield f"{case} has {counted(len(before) - len(now), 'figure')} fewer: {gone}"
