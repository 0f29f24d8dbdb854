"""A result in a line or two: what ran where, and whether it passed."""

from __future__ import annotations

import re
from collections import Counter

from chipmark.base.results.model import FAULTS, Finding, Result
from chipmark.base.results.parts import counted, devices_of, present, some


def heading(result: Result) -> list[str]:
    """The run, and the machine."""
    run = present(
        f"chipmark {result.chipmark or ''}".strip(),
        result.vendor and f"vendor {result.vendor}",
        result.env and f"env {result.env}",
        result.started and re.sub(r"T(\d\d:\d\d):\d\d\+00:00$", r" \1 UTC", result.started),
        result.seconds is not None and f"{result.seconds:.0f} s",
    )
    chips = Counter(device.name for host in result.hosts for device in host.devices)
    names = [host.name for host in result.hosts]
    where = ", ".join(names) if len(names) <= 3 else counted(len(names), "host")
    machine = f"{where}: {some(f'{count:,} x {name}' for name, count in chips.items())}"
    return [", ".join(run), *([machine] if names else [])]


def verdict(result: Result) -> str:
    """One line that explains the exit status."""
    if result.exit_status == 0:
        return f"PASS: {_covered(result)}"
    wanted = {row.case for row in result.results if row.status == "skipped"} & {*result.required}
    sick = sick_hosts(result)
    unplaced = sum(not finding.places for finding in result.findings)
    failed = not result.findings and sum(row.status in FAULTS for row in result.results)
    measured = any(row.status == "ok" or row.pairs for row in result.results)
    reasons = present(
        sick and _attention(result, sick),
        unplaced and f"{counted(unplaced, 'finding')} that no single part explains",
        failed and f"{counted(failed, 'measurement')} failed",
        not result.complete and "the run is incomplete",
        wanted and f"asked for but skipped: {some(sorted(wanted))}",
        not measured and not sick and "nothing was measured",
    )
    return f"FAIL: {'; '.join(reasons)}"


def sick_hosts(result: Result) -> dict[str, list[Finding]]:
    """Those that a finding names, the worst first."""
    sick: dict[str, list[Finding]] = {}
    for finding in result.findings:
        for host in dict.fromkeys(place.host for place in finding.places):
            if result.ticket in (None, host):
                sick.setdefault(host, []).append(finding)
    return sick


def _attention(result: Result, sick: dict[str, list[Finding]]) -> str:
    hosts = {*sick, *(host.name for host in result.hosts)}
    if len(hosts) > 1:
        return f"{len(sick):,} of {len(hosts):,} hosts need{'s' * (len(sick) == 1)} attention"
    places = {
        (each.device, each.uuid)
        for found in result.findings
        for each in found.places
        if each.host in sick
    }
    devices = sum(len(host.devices) for host in result.hosts)
    if devices < 2 or any(device is None for device, _ in places):
        return f"{hosts.pop()} needs attention"
    return f"{len(places)} of {devices} devices need{'s' * (len(places) == 1)} attention"


def _covered(result: Result) -> str:
    sound = [row for row in result.results if row.status == "ok"]
    where = counted(sum(result.ticket in (None, part.host) for part in devices_of(sound)), "device")
    where += f" of {len(result.hosts):,} hosts" * (len(result.hosts) > 1)
    held = present(
        result.requirements and f"meets {counted(len(result.requirements), 'requirement')}",
        result.baselines and _against_baseline(result),
    )
    return "; ".join(
        [f"no fault in {counted(len({row.case for row in sound}), 'case')} on {where}", *held]
    )


def _against_baseline(result: Result) -> str:
    doubts = (note.message for note in result.notes if note.kind == "undecided")
    if any(path in doubt for doubt in doubts for path in result.baselines):
        return "undecided against the baseline"
    return "as good as the baseline"
