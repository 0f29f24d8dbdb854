"""The command that tests a part again. It fails for as long as the fault is there."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from chipmark.base.diagnosis.evidence import Evidence, tolerance
from chipmark.base.results.model import Host, Result, Row
from chipmark.base.results.parts import Part, Parts, hosts_of
from chipmark.base.settings.requirements import required_cases


def retest(
    result: Result, parts: Parts, evidence: Sequence[Evidence], peers_file: str | None
) -> str:
    places = [part for each in evidence for part in (*each.parts, *each.partners)]
    rows = _rows(result, evidence, places)
    by_contract = any(each.kind == "requirement" for each in evidence)
    wanted = required_cases(result.requirements) if by_contract else []  # or the rest would fail
    others = set(wanted) - {row.case for row in rows}
    rows += (
        {row.case: row for row in result.results if row.case in others}.values() if others else ()
    )
    hosts = list(dict.fromkeys(part.host for part in places))
    hosts = hosts or [host for row in rows[:1] for host in hosts_of(row)] or list(parts.hosts)
    for row in rows:
        if len(hosts) == 1 and len(hosts_of(row)) > 1:
            hosts.append(next(host for host in hosts_of(row) if host != hosts[0]))
    words = ["chipmark", "run", *dict.fromkeys([*(row.case for row in rows), *wanted])]
    words += ["--vendor", result.vendor] if result.vendor else []
    if (env := result.env_file or result.env) not in (None, "default"):
        words += ["--env", str(env)]
    known = [parts.hosts.get(name) or Host(name=name) for name in hosts]
    in_job = any("SLURM_JOB_ID" in host.variables for host in result.hosts[:1])
    if known and (result.launcher == "srun" or in_job):
        words = [*_srun(result, known), *words]
    else:
        # A host that was named twice has "#2" after its name.
        words += ["--hosts", ",".join(name.partition("#")[0] for name in hosts)] if hosts else []
        words += ["--ranks", str(result.asked_ranks)] if result.asked_ranks else []
        words += (
            _devices(evidence, places, rows, known)
            if not (result.asked_ranks or by_contract)
            else []
        )
    words += ["--for", f"{result.asked_seconds:.10g}"] if result.asked_seconds else []
    for row in rows:
        words += _settings(row)
    words += ["--require", str(result.requirements_file)] if by_contract else []
    if baseline := next((each.baseline for each in evidence if each.baseline), None):
        words += ["--baseline", baseline]
    elif peers_file and any(each.needs_peers for each in evidence):
        words += ["--baseline", str(Path(peers_file).absolute())]
    return shlex.join(words)


def _rows(result: Result, evidence: Sequence[Evidence], places: Sequence[Part]) -> list[Row]:
    """One for each case. A fault of the inventory shows in any case, so the first will do."""
    rows = [row for each in evidence for row in each.rows if row.members or row.rank is not None]
    named = [row for each in evidence for row in each.rows]
    if not rows:
        hosts = {part.host for part in places}
        sound = [row for row in result.results if row.status == "ok"]
        own = [row for row in sound if row.host in hosts] or sound or result.results
        wiring = any(
            each.kind == "wiring" and each.parts[0].device is not None for each in evidence
        )
        links = [row for row in own if wiring and row.pairs and len(hosts_of(row)) == 1]
        rows = named[:1] if named and named[0].host is None else (links or own)[:1]
    return list({row.case: row for row in rows}.values())


def _devices(
    evidence: Sequence[Evidence], places: Sequence[Part], rows: Sequence[Row], hosts: Sequence[Host]
) -> list[str]:
    devices = {part.device for part in places}
    in_groups = any(row.members and not row.pairs for row in rows)
    needs_two = any(row.pairs and len(hosts_of(row)) == 1 for row in rows)
    # Under a launcher each rank may have seen its device as number 0.
    numbered = all(len({d.index for d in host.devices}) == len(host.devices) for host in hosts)
    telling = [each for each in evidence if each.kind != "sensors"] or evidence
    if any(each.whole_host for each in telling) or in_groups or not numbered:
        return []
    if None in devices or len(devices) < 1 + needs_two:
        return []
    return ["--devices", ",".join(map(str, sorted(each or 0 for each in devices)))]


def _srun(result: Result, hosts: Sequence[Host]) -> list[str]:
    """Whole nodes, since a job cannot choose its cards."""
    nodes = [host.variables.get("SLURMD_NODENAME", host.name) for host in hosts]
    sample = hosts[0] if hosts[0].devices else next(iter(result.hosts), hosts[0])
    count = max(len(sample.devices), sample.cards_on_bus or 0, 1)
    words = ["srun", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", "--exclusive"]
    words.append(f"--ntasks-per-node={count}")
    return words + [f"--gpus-per-node={count}"] * ("SLURM_GPUS_ON_NODE" in sample.variables)


def _settings(row: Row) -> Iterator[str]:
    """The same load, and the tolerance that the part was judged by."""
    values = {key: row.settings.get(key) for key in row.overrides}
    values |= {key: value for key, value in row.declared.workload.items() if key in values}
    if row.status == "wrong" and row.settings.get("seed"):
        values["seed"] = row.settings["seed"]
    if row.quick:
        values["tolerance"] = tolerance(row)
    for key, value in values.items():
        if value is not None:
            typed = ",".join(map(str, value)) if isinstance(value, list) else value
            yield from ("--set", f"{row.case}.{key}={typed}")
