"""A result against a contract. A bound holds for every device and link, and must be measured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chipmark.base.diagnosis.evidence import Evidence, best_value, owner
from chipmark.base.diagnosis.hardware import main_devices
from chipmark.base.results.model import Better, Bound, Figure, Pair, Result, Row
from chipmark.base.results.parts import Part, counted, hosts_of, links_of, some
from chipmark.base.settings import units
from chipmark.base.settings.requirements import DEVICES_PER_HOST
from chipmark.base.text import number

MAX_NAMED = 64  # parts in a bound's `missed_by`
CAUSE = "check its cooling and its power limit, and that the required figure suits this chip"


class Measured(NamedTuple):
    row: Row
    ends: tuple[Part, ...]  # a device, a link's two ends, a host, or nothing for the cluster
    value: float
    unit: str
    pair: Pair | None = None


def against_requirements(result: Result) -> tuple[list[Bound], list[Evidence]]:
    """The bounds as they stand, and what misses them."""
    bounds, evidence = [], []
    for asked in result.requirements:
        bound = Bound(name=asked.name, bound=asked.bound)
        judge = _devices if bound.name == DEVICES_PER_HOST else _figure
        found = list(judge(result, bound))
        names = (" to ".join(map(str, each.parts)) or "the whole run" for each in found)
        bound.missed_by = list(dict.fromkeys(names))
        if len(bound.missed_by) > MAX_NAMED:
            bound.missed_by[MAX_NAMED:] = [f"{len(bound.missed_by) - MAX_NAMED:,} more"]
        bounds.append(bound)
        evidence += found
    return bounds, evidence


def short_of_headline(rows: list[Row], bounds: Iterable[Bound]) -> Iterator[Measured]:
    """What a second measurement may still clear."""
    for bound in bounds:
        case, _, figure = bound.name.partition(".")
        if figure in ("", "one_way"):
            measured = (each for row in rows if row.case == case for each in _measured(row, figure))
            yield from (each for each in measured if _misses(each, bound.bound))


def _devices(result: Result, bound: Bound) -> Iterator[Evidence]:
    counts = {host.name: len(main_devices(host)) for host in result.hosts}
    bound.unit, bound.worst = "devices", min(counts.values(), default=None)
    for host, count in counts.items():
        if count < bound.bound:
            text = f"has {counted(count, 'device')}, and {bound.bound:g} are required"
            cause = "a device has fallen off the bus, or is hidden from this job"
            yield Evidence("requirement", (Part(host),), text, (), 1 - count / bound.bound, cause)


def _figure(result: Result, bound: Bound) -> Iterator[Evidence]:
    case, _, figure = bound.name.partition(".")
    rows = [row for row in result.results if row.case == case]
    by_row = [(row, list(_measured(row, figure))) for row in rows]
    measured = [each for _, own in by_row for each in own]
    unmeasured = f"{bound.name} is required, but was not measured"
    if not measured:
        figures = some(dict.fromkeys(name for row in rows for name in row.figures))
        why = next((row.reason for row in rows if row.reason), figures and f"it has {figures}")
        yield Evidence(
            "requirement", (), f"{unmeasured}: {why or 'the case did not run'}", rows[:1]
        )
        return
    bound.unit, bound.better = measured[0].unit, _better(measured[0])
    bound.worst = (min if bound.better == "more" else max)(each.value for each in measured)
    for row, own in by_row:
        if row.status == "skipped" or (row.status == "ok" and not own):  # failures name themselves
            yield Evidence("requirement", (Part.of(row),), unmeasured, [row])
        missing = [each for each in own if _misses(each, bound.bound)]
        for parts, explained in _culprits(missing, len(own)):
            worst = max(explained, key=lambda each: abs(each.value - bound.bound))
            side = "at least" if bound.better == "more" else "at most"
            text = (
                f"{bound.name} is {number(worst.value)} {worst.unit}, "
                f"and {side} {bound.bound:g} {worst.unit} is required"
            )
            lost = 1 - min(worst.value, bound.bound) / max(worst.value, bound.bound)
            yield Evidence("requirement", parts, text, [row], lost, CAUSE, partners=worst.ends)
    covered = {host for row in rows for host in hosts_of(row)}
    for host in result.hosts:
        if host.name not in covered:
            yield Evidence("requirement", (Part(host.name),), unmeasured, rows[:1])


def _measured(row: Row, name: str) -> Iterator[Measured]:
    """`name` is a figure's, or nothing for the headline."""
    if row.status != "ok" or row.value is None:
        return
    one_way = row.figures.get("one_way")
    factor = row.value / one_way.value if one_way and one_way.value else 1  # the headline's x2
    for pair, source, destination in links_of(row):
        if figure := pair.figures.get(name) if name else pair.headline:
            again = pair.figures.get("again", figure) if figure is pair.headline else figure
            value = max(figure.value, again.value, key=row.speed) * (1 if name else factor)
            yield Measured(row, (source, destination), value, figure.unit, pair)
    if row.pairs:
        return
    others = {k.lower(): each for k, each in row.figures.items()}
    others |= {
        k.partition(":")[0].lower(): Figure(value=value, unit=row.unit or "")
        for k, value in row.named_points.items()
    }
    if not name or (name == "one_way" and one_way):
        yield Measured(row, owner(row), best_value(row) / (factor if name else 1), row.unit or "")
    elif figure := others.get(name):
        yield Measured(row, owner(row), figure.value, figure.unit)


def _better(measured: Measured) -> Better:
    if measured.unit == measured.row.unit:
        return measured.row.declared.better
    return "less" if measured.unit in units.TIMES else "more"


def _misses(measured: Measured, bound: float) -> bool:
    return measured.value < bound if _better(measured) == "more" else measured.value > bound


def _culprits(
    missing: list[Measured], measured: int
) -> Iterator[tuple[tuple[Part, ...], list[Measured]]]:
    """The fewest parts that explain one row's misses."""
    if missing and not missing[0].pair:
        yield missing[0].ends, missing
        return
    hosts = {end.host for each in missing for end in each.ends}
    if len(missing) > max(measured / 2, 2):
        yield ((Part(hosts.pop()),) if len(hosts) == 1 else ()), missing
        return
    while missing:
        links = {frozenset(each.ends) for each in missing}
        counts = Counter(end for link in links for end in sorted(link, key=str))
        end, count = counts.most_common(1)[0]
        own = [each for each in missing if end in each.ends]
        yield (end,) if count > 1 else tuple(sorted(own[0].ends, key=str)), own
        missing = [each for each in missing if end not in each.ends]
