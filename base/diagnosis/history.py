"""`compare --by device`: what became of each part from one run to the next."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import Field

from chipmark.base.diagnosis.evidence import best_value, disturbed_by
from chipmark.base.diagnosis.hardware import Hardware, part_of, position_in_host
from chipmark.base.results.conditions import conditions
from chipmark.base.results.model import Result
from chipmark.base.results.parts import Part, parts_of
from chipmark.base.results.record import Record

# A device slides if it has lost this much, in two steps or more, and never gained more than noise.
SLIDE, NOISE = 0.05, 0.01
MIN_RUNS = 3

# The most urgent first.
State = Literal[
    "new fault",
    "still bad",
    "sliding",
    "gone",
    "not tested again",
    "replaced",
    "repaired",
    "new",
    "healthy",
]


class History(Record):
    host: str
    device: int | None = None
    uuid: str | None = None
    state: State
    detail: str = ""
    case: str | None = None  # in which it has lost most
    trend: list[float | None] = Field(default_factory=list)  # its speed there, over its first


@dataclass
class Seen:
    """One part in one run."""

    part: Part
    identity: Hashable
    cases: set[str] = field(default_factory=set)
    speeds: dict[tuple[str, Hashable], float] = field(default_factory=dict)
    fault: str | None = None
    fault_cases: set[str] = field(default_factory=set)


Fleet = dict[tuple[str, str | None], Seen]  # by host, and position in it


def fleet_of(result: Result) -> Fleet:
    hardware, fleet = Hardware(result), dict[tuple[str, str | None], Seen]()
    for host in result.hosts:
        fleet[host.name, None] = Seen(Part(host.name), host.name)
        for device in host.devices:
            part = part_of(host, device)
            fleet[host.name, position_in_host(device)] = Seen(part, hardware.identity(part))
    parts = {seen.part: seen for seen in fleet.values()}
    for row in result.results:
        for end in parts_of(row):
            for part in {end, Part(end.host)} & parts.keys():
                parts[part].cases.add(row.case)
        steady = row.status == "ok" and row.value and not disturbed_by(row) and not row.members
        if steady and Part.of(row) in parts:
            key = (row.case, (conditions(row), row.quick))
            parts[Part.of(row)].speeds[key] = row.speed(best_value(row))
    for finding in reversed(result.findings):
        for place in finding.places:
            part = Part.of(place)
            seen = parts.get(part) or fleet.setdefault((place.host, None), Seen(part, place.host))
            seen.fault = finding.message.removeprefix(f"{part}: ")
            seen.fault_cases.update(finding.cases)
    return fleet


def histories(fleets: list[Fleet]) -> list[History]:
    """From the first file to the last. Healthy hosts as such are left out."""
    by_identity = [{seen.identity: seen for seen in fleet.values()} for fleet in fleets]
    found = list(_histories(fleets[0], fleets[-1], by_identity))
    order = get_args(State)
    kept = (
        each for each in found if each.device is not None or each.state not in ("healthy", "new")
    )
    return sorted(kept, key=lambda each: order.index(each.state))


def _histories(first: Fleet, last: Fleet, runs: list[dict[Hashable, Seen]]) -> Iterator[History]:
    for place, now in last.items():
        before, in_its_place = runs[0].get(now.identity), first.get(place)
        history = History(**now.part._asdict(), state="healthy", detail=now.fault or "")
        _add_trend(history, [run.get(now.identity) for run in runs])
        if before is None:
            history.state = "new fault" if now.fault else "replaced" if in_its_place else "new"
            if in_its_place:
                history.detail = "; ".join(
                    filter(None, [now.fault, f"in place of {in_its_place.part.uuid}"])
                )
        elif now.fault:
            history.state = "still bad" if before.fault else "new fault"
        elif before.fault:
            tested = now.cases and before.fault_cases <= now.cases
            history.state = "repaired" if tested else "not tested again"
            history.detail = f"was: {before.fault}"
        elif _slides(history.trend):
            history.state = "sliding"
        yield history
    for place, before in first.items():
        if before.identity not in runs[-1] and place not in last:
            host = last.get((place[0], None))
            if host or before.fault or place[1] is None:
                state: State = "gone" if host or place[1] is None else "not tested again"
                yield History(**before.part._asdict(), state=state, detail=before.fault or "")


def _add_trend(history: History, runs: list[Seen | None]) -> None:
    trends = {}
    for key in runs[-1].speeds if runs[-1] else ():
        speeds = [seen.speeds.get(key) if seen else None for seen in runs]
        start = next(filter(None, speeds))
        if sum(map(bool, speeds)) > 1:
            trends[key[0]] = [speed and round(speed / start, 4) for speed in speeds]
    if trends:
        history.case = min(trends, key=lambda case: (not _slides(trends[case]), trends[case][-1]))
        history.trend = trends[history.case]


def _slides(trend: list[float | None]) -> bool:
    known = [each for each in trend if each]
    steps = [after - before for before, after in itertools.pairwise(known)]
    falls = sum(step < -NOISE / 2 for step in steps)
    return len(known) >= MIN_RUNS and known[-1] < 1 - SLIDE and falls > 1 and max(steps) < NOISE
