"""What every report says in words: the run, the rows without a figure, and the verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from chipmark.base.results.headings import heading as heading
from chipmark.base.results.headings import verdict as verdict
from chipmark.base.results.model import Finding, Result, Row
from chipmark.base.results.parts import Part, hosts_of, place_name, present, some, spans

QUICK_MARK = "* quick check: too short to judge a chip's speed by"
APPROXIMATE_MARK = "~ the peak comes from a weak source"


def stop_reason(result: Result) -> str | None:
    if result.complete:
        return None
    return f"The run was cut short: {result.stopped or 'it was killed, or is still going'}"


def facts(finding: Finding) -> list[tuple[str, str]]:
    """What follows a finding's message."""
    lines: list[tuple[str, str | None]] = []
    for place in finding.places if len(finding.places) <= 2 else []:
        name = "device" if finding.device is not None else f"{place.host} device {place.device}"
        identity = present(
            place.uuid,
            place.pci and f"PCI {place.pci}",
            place.serial and f"serial {place.serial}",
            place.firmware and f"firmware {place.firmware}",
            place.uuid and place.driver and f"driver {place.driver}",
        )
        lines.append((name, ", ".join(identity)))
        lines.append((f"{place.host} network", some(place.ports)))
    lines += [("likely cause", finding.cause), ("test again", finding.retest)]
    return [(name, text) for name, text in lines if text]


def findings_by_row(result: Result) -> Callable[[Row], list[Finding]]:
    """A look-up of the findings that concern a row."""
    known: dict[tuple[str, Part], list[Finding]] = {}
    for finding in result.findings:
        parts = {Part(each.host, each.device, each.uuid) for each in finding.places}
        for case in finding.cases:
            for part in parts | {Part(each.host) for each in parts}:
                known.setdefault((case, part), []).append(finding)

    def look_up(row: Row) -> list[Finding]:
        parts = map(Part, hosts_of(row)) if row.members else [Part.of(row)]
        found = {id(each): each for part in parts for each in known.get((row.case, part), [])}
        return list(found.values())

    return look_up


@dataclass
class Trouble:
    """Rows or pairs that gave no figure, for one reason."""

    status: str
    case: str
    where: str
    reason: str


def troubles(result: Result) -> list[Trouble]:
    """Every row that is not ok, faults first."""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    pairs: dict[tuple[str, str, str], list[str]] = {}
    for row in result.results:
        if row.status != "ok":
            groups.setdefault((row.status, row.case, row.reason or ""), []).append(row)
        for pair in row.pairs or []:
            if pair.status != "ok" and pair.source < pair.destination:
                key = (pair.status, row.case, pair.reason or "")
                pairs.setdefault(key, []).append(f"{pair.source}-{pair.destination}")
    totals = Counter(row.case for row in result.results)
    found = [
        Trouble(status, case, _places(rows, totals[case]), reason)
        for (status, case, reason), rows in groups.items()
    ]
    # A row's own reason names only its first bad pair.
    bad_pairs = Counter(case for (_, case, _), names in pairs.items() for _ in names)
    found += [
        Trouble(status, case, f"pairs of ranks {some(names, 64)}", reason)
        for (status, case, reason), names in pairs.items()
        if bad_pairs[case] > 1
    ]
    return sorted(found, key=lambda each: each.status == "skipped")


def _places(rows: list[Row], total: int) -> str:
    if len(rows) == total > 1:
        return f"all {total:,} {'hosts' if rows[0].device is None else 'ranks'}"
    devices: dict[str | None, list[int]] = {}
    for row in rows:
        if row.device is not None:
            devices.setdefault(row.host, []).append(row.device)
    names = [f"{host} device {spans(indices)}" for host, indices in devices.items()]
    return "; ".join(names + [place_name(row) for row in rows if row.device is None])
