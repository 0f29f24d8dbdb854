"""What the error counters say. Old corrected errors are no fault."""

from __future__ import annotations

from collections.abc import Iterator

from chipmark.base.diagnosis.evidence import Evidence
from chipmark.base.results.counters import Counters, Limit, limit_of
from chipmark.base.results.model import Result, Row
from chipmark.base.results.parts import Part, parts_of, some


def against_counters(result: Result) -> Iterator[Evidence]:
    rows: dict[tuple[str, Part], Row] = {}
    if any(counters.rises for host in result.hosts for counters in host.counters):
        for row in result.results:
            for part in parts_of(row):
                rows[row.case, part] = rows[row.case, Part(part.host)] = row
    for host in result.hosts:
        for counters in host.counters:
            part = Part(host.name, counters.device, counters.uuid)
            for name in counters.totals:
                yield from _judge(result, rows, part, counters, name)


def _judge(
    result: Result, rows: dict[tuple[str, Part], Row], part: Part, counters: Counters, name: str
) -> Iterator[Evidence]:
    total = counters.totals[name]
    if not total:
        return
    limit = limit_of(name)
    rises = {case: risen[name] for case, risen in counters.rises.items() if name in risen}
    standing = limit.total is not None and total >= limit.total
    if not (rises or standing):
        return
    cases = sorted(rises, key=lambda case: -rises[case])
    if rises:
        what = f"rose by {sum(rises.values()):,} in {some(cases, 3)}"
    else:
        what = f"was {total:,} before the run"
    spans = [(rise, result.case_seconds.get(case, 0)) for case, rise in rises.items()]
    spans.append((sum(rises.values()), result.seconds or 0))
    yield Evidence(
        "errors",
        (part,),
        f"{f'port {counters.port}: ' if counters.port else ''}{name} {what} ({limit.meaning})",
        [rows[case, part] for case in cases[:3] if (case, part) in rows],
        cause=limit.advice,
        fault=standing or any(_is_over(limit, *span) for span in spans),
        ports=(counters.port,) if counters.port else (),
        whole_host=True,
    )


def _is_over(limit: Limit, rise: int, seconds: float) -> bool:
    periods = max(seconds / limit.period, 1) if limit.period else 1
    return limit.rise is not None and rise > limit.rise * periods
