"""A result as flat records: one for each row, each link and each named point."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from chipmark.base.results.changes import changes
from chipmark.base.results.model import Figure, Finding, Pair, Result, Row
from chipmark.base.results.parts import Part, Parts, hosts_of, links_of

WHO = ["case", "host", "rank", "device", "uuid"]
WHAT = ["status", "value", "unit", "label", "percent_of_peak", "approximate", "spread", "quick"]
HOW = ["shared", "loopback", "method", "kernel", "transport", "reason"]
SENSORS = ["clock_mhz", "power_w", "temperature_c"]
# `line` is "row", "link" or "point".
ADDED = ["line", "to_host", "to_device", "to_uuid", "point", "emulated", "checked", "changes"]


def records(result: Result) -> Iterator[dict[str, Any]]:
    parts, accusing = Parts(result.hosts), findings_by_row(result)
    changed = "; ".join(changes(result)) or "none"
    for row in result.results:
        findings = accusing(row)
        shared = {name: getattr(row, name) for name in WHO}
        shared |= {
            "chip": parts.chip(row),
            "unit": row.unit,
            "quick": row.quick,
            "changes": changed,
        }
        levels = {name: getattr(row.telemetry, name, None) for name in SENSORS}
        yield {
            **{key: row.settings.get(key) for key in row.declared.workload},
            **_figures(row, row.figures),
            **shared,
            **{name: getattr(row, name) for name in (*WHAT, *HOW, "emulated", "checked")},
            **{name: level and level.mean for name, level in levels.items()},
            "line": "row",
            "findings": " | ".join(each.message for each in findings),
            "sweep": json.dumps(row.sweep) if row.declared.axes else None,
        }
        for name, value in row.named_points.items():
            yield shared | {"line": "point", "point": name, "status": row.status, "value": value}
        by_part = _by_part(findings)
        for pair, source, destination in links_of(row):
            yield _figures(row, pair.figures) | shared | _link(pair, source, destination, by_part)


def _figures(row: Row, figures: dict[str, Figure]) -> dict[str, Any]:
    """A figure is in the row's unit unless a column of its own says otherwise."""
    values: dict[str, Any] = {name: each.value for name, each in figures.items()}
    return values | {f"{n}_unit": each.unit for n, each in figures.items() if each.unit != row.unit}


def _by_part(findings: list[Finding]) -> dict[Part, list[Finding]]:
    known: dict[Part, list[Finding]] = {}
    for finding in findings:
        for place in finding.places:
            known.setdefault(Part.of(place), []).append(finding)
    return known


def _link(
    pair: Pair, source: Part, destination: Part, by_part: dict[Part, list[Finding]]
) -> dict[str, Any]:
    ends = {source, destination, Part(source.host), Part(destination.host)}
    messages = {
        each.message
        for end in ends
        for each in by_part.get(end, ())
        if len(each.places) != 2 or ends.issuperset(map(Part.of, each.places))
    }
    return {
        **source._asdict(),
        **{f"to_{name}": value for name, value in destination._asdict().items()},
        "line": "link",
        "rank": pair.source,
        "status": pair.status,
        "reason": pair.reason,
        "value": pair.headline and pair.headline.value,
        "label": "one way" if "one_way" in pair.figures else None,
        "findings": " | ".join(sorted(messages)),
    }


def findings_by_row(result: Result) -> Callable[[Row], list[Finding]]:
    """A look-up of the findings that concern a row."""
    known: dict[tuple[str, Part], list[Finding]] = {}
    for finding in result.findings:
        parts = set(map(Part.of, finding.places))
        for case in finding.cases:
            for part in parts | {Part(each.host) for each in parts}:
                known.setdefault((case, part), []).append(finding)

    def look_up(row: Row) -> list[Finding]:
        parts = map(Part, hosts_of(row)) if row.members else [Part.of(row)]
        found = {id(each): each for part in parts for each in known.get((row.case, part), [])}
        return list(found.values())

    return look_up
