"""Many results as one fleet, such as one Slurm job for each node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from chipmark.base.errors import UsageError
from chipmark.base.results.changes import is_masked
from chipmark.base.results.model import Device, Finding, Host, Place, Result, Row
from chipmark.base.results.parts import Parts, hosts_of, some


def merge(results: Iterable[Result]) -> Result:
    """Where a part ran a case twice, the later run counts. The results are used up."""
    runs = sorted(_sharing_settings(results), key=lambda each: each.started or "")
    if len(runs) == 1:
        return runs[0]
    vendors = {run.vendor: run.path for run in runs if run.vendor}
    if len(vendors) > 1:
        listed = some(f"{path} is from {vendor}" for vendor, path in vendors.items())
        raise UsageError(f"one fleet has one vendor, but {listed}: use `chipmark compare`")
    hosts: dict[str, Host] = {}
    rows: dict[Hashable, Row] = {}
    cut_short: dict[str, Finding] = {}
    repeated: dict[str, None] = {}
    for run in runs:
        _tell_namesakes_apart(run, hosts)
        parts = Parts(run.hosts)
        for row in run.results:
            key = (
                row.case,
                *hosts_of(row),
                _slot(parts.device(row)) if row.device is not None else None,
                row.shared and row.rank,
            )
            if key in rows:
                repeated.update(dict.fromkeys(hosts_of(row)))
            rows.pop((row.case, row.host, None, False), None)  # the host had not answered before
            rows[key] = row
        for host in run.hosts:
            host.file = host.file or (run.path and str(Path(run.path).absolute()))
            hosts[host.name] = _updated(hosts.get(host.name), host, run)
            cut_short.pop(host.name, None)
        if not run.complete:
            for name in [host.name for host in run.hosts] or run.asked_hosts or [str(run.path)]:
                cut_short[name] = _cut_short(name, run)

    parts = Parts(hosts.values())
    kept = [row for row in rows.values() if _still_holds(row, parts)]
    order = {case: index for index, case in enumerate(dict.fromkeys(row.case for row in kept))}
    merged = _described(runs)
    merged.hosts = list(hosts.values())
    merged.results = sorted(kept, key=lambda row: order[row.case])
    merged.findings += cut_short.values()
    if repeated:
        text = f"{some(repeated)} ran a case in several files, and the latest run counts"
        merged.notes.append(Finding(kind="merged", message=text))
    return merged


def _sharing_settings(results: Iterable[Result]) -> Iterator[Result]:
    """The rows of one case mostly have the same settings, so a large fleet keeps one copy."""
    first: dict[str, Row] = {}
    for result in results:
        for row in result.results:
            own, known = vars(row), vars(first.setdefault(row.case, row))
            for field in ("declared", "settings", "choice", "overrides"):
                if own[field] == known[field]:
                    own[field] = known[field]
        yield result


def _described(runs: list[Result]) -> Result:
    """All but the hosts and rows. The verdict keeps only those findings that it cannot redo."""

    def union(field: str) -> list[str]:
        return list(dict.fromkeys(each for run in runs for each in getattr(run, field) or ()))

    last = runs[-1]
    by_contract = next((run for run in reversed(runs) if run.requirements), last)
    lists = ("required", "baselines", "own_chips", "own_variables", "asked_hosts")
    return last.model_copy(
        update={
            **{field: union(field) for field in lists},
            "complete": True,
            "stopped": None,
            "path": None,
            "vendor": next((run.vendor for run in runs if run.vendor), None),
            "setup": next((run.setup for run in runs if run.setup), None),
            "started": runs[0].started,
            "seconds": max(run.seconds or 0 for run in runs),
            "case_seconds": {
                case: max(run.case_seconds.get(case, 0) for run in runs)
                for case in union("case_seconds")
            },
            "baseline_cases": {k: v for run in runs for k, v in run.baseline_cases.items()},
            "requirements": by_contract.requirements,
            "requirements_file": by_contract.requirements_file,
            "findings": [each for run in runs for each in run.findings],
            "notes": list({each.message: each for run in runs for each in run.notes}.values()),
        }
    )


def _tell_namesakes_apart(run: Result, known: dict[str, Host]) -> None:
    """Two servers may both be called `ubuntu`. Neither may hide the other's faults."""
    names = {}
    for host in run.hosts:
        name, copy = host.name, 1
        while name in known and not _is_same_server(known[name], host):
            copy += 1
            name = f"{host.name}#{copy}"
        if copy > 1:
            names[host.name], host.name = name, name
    run.asked_hosts = [names.get(name, name) for name in run.asked_hosts or ()]
    for row in run.results if names else ():
        row.host = names.get(row.host or "", row.host)
        for member in row.members or ():
            member.host = names.get(member.host, member.host)


def _is_same_server(first: Host, second: Host) -> bool:
    own, other = ({each.uuid for each in host.devices} - {None} for host in (first, second))
    return first.machine == second.machine or not (own and other) or bool(own & other)


def _slot(device: Device | None) -> Hashable:
    return device and (device.pci or device.uuid or device.index)


def _updated(earlier: Host | None, host: Host, run: Result) -> Host:
    if earlier is None:
        return host
    if is_masked(host):  # jobs that shared the host saw different cards
        seen = set(map(_slot, host.devices))
        host.devices += [each for each in earlier.devices if _slot(each) not in seen]
    latest = {(each.uuid or each.device, each.port): each for each in host.counters}
    present, rerun = {each.uuid for each in host.devices}, {row.case for row in run.results}
    for each in earlier.counters:
        if now := latest.get((each.uuid or each.device, each.port)):
            now.rises |= {case: risen for case, risen in each.rises.items() if case not in rerun}
        elif each.port or each.uuid in present:
            host.counters.append(each)
    return host


def _still_holds(row: Row, parts: Parts) -> bool:
    """Not for a card that has been replaced since."""
    return row.device is None or parts.device(row) is not None


def _cut_short(name: str, run: Result) -> Finding:
    why = run.stopped or "it was killed, or is still going"
    return Finding(
        kind="incomplete",
        message=f"{name}: its run was cut short: {why}",
        host=name,
        cause=f"see the job's log, and {run.path}",
        places=[Place(host=name)],
    )
