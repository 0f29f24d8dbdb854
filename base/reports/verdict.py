"""What every report says in words: the run, the rows without a figure, and the verdict."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from chipmark.base.results.changes import standard_line as standard_line
from chipmark.base.results.grid import Grid
from chipmark.base.results.headings import heading as heading
from chipmark.base.results.headings import sick_hosts
from chipmark.base.results.headings import verdict as verdict
from chipmark.base.results.model import Finding, Result, Row
from chipmark.base.results.parts import ends_of, place_name, present, some, spans
from chipmark.base.settings.hosts import fold_hosts
from chipmark.base.text import number

QUICK_MARK = "* quick check: too short to show the chip's sustained speed"
APPROXIMATE_MARK = "~ this chip's peak is approximate"


def stop_reason(result: Result) -> str | None:
    if result.complete:
        return None
    return f"The run was cut short: {result.stopped or 'it was killed, or is still going'}"


def host_lines(result: Result) -> list[tuple[str, str]]:
    """For a fleet: each host that needs attention, and its worst finding in short."""
    sick = sick_hosts(result)
    if len({*sick, *(host.name for host in result.hosts)}) < 2:
        return []
    return [
        (host, brief(findings, host))
        for host, findings in sorted(sick.items(), key=lambda each: _natural(each[0]))
    ]


def brief(findings: list[Finding], host: str) -> str:
    text = findings[0].message.removeprefix(f"{host}: ").replace(f"{host} device", "device")
    more = f" (+{len(findings) - 1} more)" * (len(findings) > 1)
    return re.split(r" \(|; ", text)[0] + more


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def drain_list(result: Result) -> str | None:
    """By the names that Slurm knows them under."""
    known = {host.name: host.variables.get("SLURMD_NODENAME") for host in result.hosts}
    names = [
        known.get(host) or host.rpartition("@")[2].partition("#")[0]
        for host, _ in host_lines(result)
    ]
    return fold_hosts(names) if names else None


def subject(finding: Finding) -> tuple[str, str]:
    """The faulty part's name, and the rest of the message."""
    name, colon, rest = finding.message.partition(": ")
    return (name + colon, rest) if finding.places else ("", finding.message)


def requirements_grid(result: Result) -> Grid | None:
    lines = []
    for each in result.requirements:
        side, unit = "at least" if each.better == "more" else "at most", each.unit or ""
        if each.worst is None:
            worst, state = "not measured", "MISSED"
        else:
            worst = f"{number(each.worst).removesuffix('.000')} {unit}"
            state = f"MISSED by {some(each.missed_by, 3)}" if each.missed_by else "met"
        lines.append([each.name, f"{side} {each.bound:g} {unit}", worst, state])
    header = ["figure", "required", "worst", ""]
    return Grid("Requirements", header, lines, range(4)) if lines else None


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
        ends = {} if row.shared else ends_of(row)
        for pair in row.pairs or []:
            if pair.status != "ok" and pair.source < pair.destination:
                key = (pair.status, row.case, pair.reason or "")
                link = (ends.get(rank, f"rank {rank}") for rank in (pair.source, pair.destination))
                pairs.setdefault(key, []).append(" to ".join(map(str, link)))
    totals = Counter(row.case for row in result.results)
    found = [
        Trouble(status, case, _places(rows, totals[case]), reason)
        for (status, case, reason), rows in groups.items()
    ]
    # A row's own reason names only its first bad pair.
    bad_pairs = Counter(case for (_, case, _), names in pairs.items() for _ in names)
    found += [
        Trouble(status, case, some(names, 16), reason)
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


def usual_skips(result: Result) -> list[str]:
    """Cases that no part of this machine can run, and that nobody asked for by name."""
    ran = {row.case for row in result.results if row.status != "skipped"} | {*result.required}
    return list(dict.fromkeys(row.case for row in result.results if row.case not in ran))
