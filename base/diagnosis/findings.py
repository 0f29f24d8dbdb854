"""The verdict on a result: every check's evidence, joined so that one fault is one finding."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import get_args

from chipmark.base.diagnosis.baseline import Baseline, not_compared
from chipmark.base.diagnosis.counters import against_counters
from chipmark.base.diagnosis.evidence import MIN_PEERS, Evidence, Kind, crosses_links
from chipmark.base.diagnosis.failures import failures
from chipmark.base.diagnosis.fingerprints import against_other_outputs
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.hosts import against_other_hosts
from chipmark.base.diagnosis.links import against_other_links
from chipmark.base.diagnosis.peers import against_peers
from chipmark.base.diagnosis.references import against_references
from chipmark.base.diagnosis.requirements import against_requirements
from chipmark.base.diagnosis.retest import retest
from chipmark.base.diagnosis.sensors import against_sensors
from chipmark.base.diagnosis.trend import against_first_rounds
from chipmark.base.grouping import by_key, grouped
from chipmark.base.plugins.old_rows import with_declarations
from chipmark.base.results.model import Finding, Place, Result
from chipmark.base.results.parts import Part, Parts, hosts_of, present, some

KINDS: tuple[str, ...] = get_args(Kind)
SEPARATE = ("missing-devices", "driver")  # faults of their own, whatever else ails the host
# What a whole fleet can suffer from at once.
ALL_ALIKE = {"requirement", "baseline", "reference", "sensors", "wrong-data", "timeout", "error"}


def judge(result: Result, baseline: Result | None = None) -> Result:
    """A copy with the findings and notes. Baselines that the result met before still count."""
    result = with_declarations(result)
    if baseline:
        result = Baseline(with_declarations(baseline)).applied_to(result)
    rows, hardware = result.results, Hardware(result)
    sensed = list(against_sensors(result, hardware))
    of_hosts = list(against_other_hosts(result, hardware))
    bounds, unmet = against_requirements(result)
    evidence = [
        *failures(result, hardware),
        *against_other_outputs(rows, hardware),
        *against_counters(result),
        *against_peers(rows, hardware),
        *against_first_rounds(rows),
        *_without_lost_links(against_other_links(rows, hardware), of_hosts),
        *against_references(rows, hardware, result.vendor),
        *not_compared(result),
        *unmet,
        *sensed,
        *of_hosts,
    ]
    faults = _by_part(_without_explained_groups([each for each in evidence if each.fault]))
    accused = {fault[0].parts for fault in faults if fault[0].parts}
    remarks = _by_part(each for each in evidence if not each.fault and each.parts not in accused)
    doubted = accused | {each.parts for each in evidence if each.needs_peers}
    writer = _Writer(result, sensed, {part.host for parts in doubted for part in parts})
    # What the run itself or a later release found cannot be checked here, and so stands.
    findings = [each for each in result.findings if each.kind not in KINDS]
    notes = [each for each in result.notes if each.kind not in KINDS]
    findings += map(writer.finding, writer.fold(faults))
    notes += map(writer.finding, writer.fold(remarks))
    return result.model_copy(update={"findings": findings, "notes": notes, "requirements": bounds})


def _without_lost_links(slow: Iterable[Evidence], of_hosts: list[Evidence]) -> list[Evidence]:
    """A slow link is explained where one of its ends is known to have lost links."""
    cut = {part for each in of_hosts if each.kind == "wiring" for part in each.parts}
    named = {each.parts for each in of_hosts}
    return [e for e in slow if not e.fault or e.parts in named or cut.isdisjoint(e.parts)]


def _is_of_a_group(found: Evidence) -> bool:
    """A group's headline is that of its weakest link, so it shows a fault without placing it."""
    by_link = found.kind.startswith("slow") and any(row.pairs for row in found.rows)
    return (
        bool(found.shortfall and found.rows and found.rows[0].members)
        and not by_link
        and found.kind != "requirement"
    )


def _without_explained_groups(faults: list[Evidence]) -> list[Evidence]:
    """Leave out slow groups where a known fault on one of their links is reason enough."""
    placed = {
        part.host
        for each in faults
        if not _is_of_a_group(each)
        and (each.kind == "wiring" or any(map(crosses_links, each.rows)))
        for part in each.parts or each.partners
    }
    return [
        each
        for each in faults
        if not _is_of_a_group(each) or placed.isdisjoint(hosts_of(each.rows[0]))
    ]


def _by_part(evidence: Iterable[Evidence]) -> list[list[Evidence]]:
    def fault(each: Evidence) -> Hashable:
        if not each.parts:
            return each.kind if each.kind == "baseline" else each.text
        return each.parts, each.kind in SEPARATE and each.kind

    return grouped(evidence, fault)


class _Writer:
    def __init__(self, result: Result, sensed: list[Evidence], sick: set[str]) -> None:
        self._result, self._parts = result, Parts(result.hosts)
        # Merged results have no file of their own for a retest to be held against.
        by_health = sorted(result.hosts, key=lambda host: host.name not in sick)
        self._healthy_files = {self._chip(host.name): host.file for host in by_health}
        self._sensed = by_key(sensed, lambda each: each.parts[0])

    def fold(self, faults: list[list[Evidence]]) -> list[list[Evidence]]:
        """The same trouble on most of the fleet, or on all of a host, is one fault."""
        alike: dict[Hashable, list[list[Evidence]]] = {}
        folded = []
        for fault in faults:
            parts = fault[0].parts
            if len(parts) == 1 and parts[0].device is not None:
                signs = frozenset(
                    re.sub(r"[\d.]+", "", e.cause or "") for e in self._sensed.get(parts[0], [])
                )
                alike.setdefault((frozenset(each.kind for each in fault), signs), []).append(fault)
            else:
                folded.append(fault)
        rows = self._result.results if alike else []
        measured = Counter(part.host for part in {Part.of(r) for r in rows if r.device is not None})
        for group in alike.values():
            most = len(group) > measured.total() / 2 and {s.kind for s in group[0]} <= ALL_ALIKE
            by_host: dict[str | None, list[list[Evidence]]] = {}
            for fault in group:
                together = most or not fault[0].fault
                by_host.setdefault(None if together else fault[0].parts[0].host, []).append(fault)
            for host, own in by_host.items():
                whole = len(own) >= MIN_PEERS and (host is None or len(own) == measured[host])
                folded += [[each for fault in own for each in fault]] if whole else own
        return sorted(folded, key=_severity)

    def finding(self, fault: list[Evidence]) -> Finding:
        fault = sorted(fault, key=lambda each: (KINDS.index(each.kind), -(each.shortfall or 0)))
        lead = fault[0]
        parts = list(dict.fromkeys(part for each in fault for part in each.parts))
        rows = list({row.case: row for each in fault for row in each.rows}.values())
        finding = Finding(
            kind=lead.kind,
            message=self._message(fault, parts),
            cases=[row.case for row in rows],
            shortfall=lead.shortfall and round(lead.shortfall, 4),
            cause=self._cause(fault),
            places=[self._place(part, fault) for part in parts],
        )
        if len(parts) == 1:
            finding = finding.model_copy(
                update={key: getattr(finding.places[0], key) for key in (*Part._fields, "pci")}
            )
        elif len({part.host for part in parts}) == 1:
            finding.host = parts[0].host
        if lead.fault or parts:
            # One host of a fleet that ails alike is test enough.
            near = [each for each in fault if _first_host(each) == _first_host(lead)]
            finding.retest = retest(self._result, self._parts, near, self._peers_file(lead))
        return finding

    def _chip(self, host: str | None) -> str | None:
        known = self._parts.hosts.get(host or "")
        return known.devices[0].name if known and known.devices else None

    def _peers_file(self, found: Evidence) -> str | None:
        return self._result.path or self._healthy_files.get(self._chip(_first_host(found)))

    def _place(self, part: Part, fault: list[Evidence]) -> Place:
        """With all that a supplier asks for."""
        device, host = self._parts.device(part), self._parts.hosts.get(part.host)
        place = Place(**part._asdict(), driver=host.software.get("driver") if host else None)
        if device:
            place.pci, place.serial, place.firmware = device.pci, device.serial, device.firmware
        place.ports = list(dict.fromkeys(port for each in fault for port in each.ports))
        rows = [
            row for each in fault for row in each.rows if row.interface or row.sockets is not None
        ]
        if host and not place.ports and rows:
            adapters = [device.adapter] if device and device.adapter else host.rdma
            own = [p.name for p in host.ports or [] if p.name.partition("/")[0] in adapters]
            place.ports = (
                rows[0].interface.split(", ")
                if rows[0].interface and (rows[0].sockets or not own)
                else own
            )
        return place

    def _message(self, fault: list[Evidence], parts: list[Part]) -> str:
        lead = fault[0]
        if len(lead.parts) == 2:
            subject = f"the link between {parts[0]} and {parts[1]}: "
        elif len(parts) > 1:
            hosts = dict.fromkeys(part.host for part in parts)
            subject = f"{len(parts):,} devices on {some(hosts, 3)}, such as {lead.parts[0]}: "
        else:
            subject = "".join(f"{part}: " for part in parts)
        # Report only the worst evidence of each kind.
        told: dict[Hashable, Evidence] = {}
        for each in fault:
            if each.parts == lead.parts:
                by_link = any(row.pairs for row in each.rows)
                told.setdefault(
                    (each.kind, each.baseline, by_link, each.kind == "errors" and each.text), each
                )
        named = {row.case for each in told.values() for row in each.rows}
        more = {row.case for each in fault if each.shortfall for row in each.rows} - named
        also = more and f"also {some(sorted(more), 3)}"
        return subject + "; ".join(present(*(each.text for each in told.values()), also))

    def _cause(self, fault: list[Evidence]) -> str | None:
        lead = fault[0]
        rows = [row for each in fault for row in each.rows]
        sensed = [each for part in lead.parts for each in self._sensed.get(part, [])]
        on_links = any(map(crosses_links, rows))
        seen = present(*(e.cause for e in sensed if e.fault or on_links or not e.links_only))
        own = (e for e in fault if e.parts == lead.parts and (e is lead or e.kind != "requirement"))
        guessed = present(*(each.cause for each in own))
        if lead.kind == "errors":
            return lead.cause
        if seen or guessed or not lead.fault:
            return "; ".join(seen or guessed[:1]) or None
        if any(map(crosses_links, lead.rows[:1])):
            return "the sensors show none: check the links, the switches and NUMA placement"
        return "the sensors show none: check cooling, clock settings, other load and software"


def _severity(fault: list[Evidence]) -> tuple[bool, float]:
    """Wrong data comes first, then what failed outright, then the slowest."""
    lost = max(1 if each.kind in ("timeout", "error") else each.shortfall or 0 for each in fault)
    return not any(each.kind in ("wrong-data", "errors") for each in fault), -lost


def _first_host(found: Evidence) -> str | None:
    return found.parts[0].host if found.parts else None
