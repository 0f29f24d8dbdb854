"""One host of a fleet, for its supplier: identity, figures, counters and traces."""

from __future__ import annotations

from collections.abc import Iterator

from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.peers import bars, peer_groups
from chipmark.base.diagnosis.references import SHIPPED
from chipmark.base.diagnosis.requirements import against_requirements
from chipmark.base.errors import unknown
from chipmark.base.results.grid import Grid
from chipmark.base.results.headings import sick_hosts
from chipmark.base.results.model import Finding, Host, Result, Row
from chipmark.base.results.parts import ends_of, hosts_of, names_of, present
from chipmark.base.results.summary import middle
from chipmark.base.text import number

TRACE_POINTS = 8


def narrowed(result: Result, asked: str) -> Result:
    """A judged result, with only what concerns this host."""
    known = {name: host.name for host in result.hosts for name in names_of(host)}
    known |= {name.lower(): name for name in (*sick_hosts(result), *known.values())}
    if (name := known.get(asked.strip().lower())) is None:
        raise unknown("host", asked, set(known.values()), "--host")

    def concerns(finding: Finding) -> bool:
        return not finding.places or any(place.host == name for place in finding.places)

    hardware, usual = Hardware(result), dict[int, float]()
    for group in peer_groups(result.results, hardware).values():
        if len(group) > 1:
            usual |= {
                id(row): bar.value for row, bar in zip(group, bars(group, hardware), strict=True)
            }
    findings = list(filter(concerns, result.findings))
    rows = [
        _own_part(row, name, usual.get(id(row)), result)
        for row in result.results
        if name in hosts_of(row) and (row.status == "ok" or findings or len(hosts_of(row)) == 1)
    ]
    ticket = result.model_copy(
        update={
            "ticket": name,
            "hosts": [host for host in result.hosts if host.name == name],
            "asked_hosts": [name],
            "results": rows,
            "findings": findings,
            "notes": [note for note in result.notes if note.places and concerns(note)],
        }
    )
    ticket.requirements = against_requirements(ticket)[0]
    return ticket


def _own_part(row: Row, host: str, usual: float | None, fleet: Result) -> Row:
    if not row.pairs:
        return row.model_copy(update={"usual": usual})
    own = {rank for rank, end in ends_of(row).items() if end.host == host}
    pairs = [pair for pair in row.pairs if own & {pair.source, pair.destination}]
    ranks = {rank for pair in pairs for rank in (pair.source, pair.destination)}
    changes: dict[str, object] = {
        "pairs": pairs,
        "members": [m for m in row.members or [] if m.rank in ranks],
    }
    everyone, mine = ([p.headline.value for p in each if p.headline] for each in (row.pairs, pairs))
    if len(hosts_of(row)) == 1:
        changes["usual"] = middle(each.value for each in fleet.results if each.case == row.case)
    elif mine and row.value:  # the row's headline is that of the fleet's slowest link
        factor = row.value / (min(everyone, key=row.speed) or 1)
        changes |= {"value": factor * min(mine, key=row.speed), "figures": {}}
        changes["usual"] = factor * (middle(everyone) or 0)
    return row.model_copy(update=changes)


def ticket_grids(result: Result) -> list[Grid]:
    if not (result.ticket and result.hosts):
        return []
    host = result.hosts[0]
    grids = [*_identity(host), _against_expected(result), _counters(host), _traces(result)]
    return [grid for grid in grids if grid.lines]


def _identity(host: Host) -> Iterator[Grid]:
    facts = {"host name": host.hostname, "system": host.system, "processor": host.processor}
    facts |= host.software
    yield Grid("Host", ["", host.name], [[k, v] for k, v in facts.items() if v], (0, 1))
    lines = [
        [
            str(each.index),
            each.name,
            *(x or "-" for x in (each.uuid, each.pci, each.serial, each.firmware)),
        ]
        for each in host.devices
    ]
    yield Grid("Devices", ["device", "name", "UUID", "PCI", "serial", "firmware"], lines, range(6))
    ports = [
        [
            port.name,
            "active" if port.active else "down",
            f"{port.gbps:g} Gbit/s" if port.gbps else "",
        ]
        for port in host.ports or []
    ]
    yield Grid("Network ports", ["port", "state", "rate"], ports, (0, 1))


def _against_expected(result: Result) -> Grid:
    lines = []
    for row in result.results:
        references = {"identical parts": row.usual} | {
            "chipmark's reference" if name == SHIPPED else "baseline": value
            for name, value in row.expected.items()
        }
        source, expected = next(((k, v) for k, v in references.items() if v), ("", None))
        if row.value is not None:
            measured = [row.case, _device(row), f"{number(row.value)} {row.unit}"]
            share = f"{row.speed(row.value) / row.speed(expected):.0%}" if expected else ""
            lines.append(
                [*measured, f"{number(expected)} {row.unit}" if expected else "-", share, source]
            )
    header = ["case", "device", "measured", "expected", "share", "expected from"]
    return Grid("Measured against expected", header, lines, (0, 5))


def _device(row: Row) -> str:
    return "all" if row.device is None else str(row.device)


def _counters(host: Host) -> Grid:
    lines = []
    for each in host.counters:
        part = each.port or f"device {each.device}"
        risen = {name: total for name, total in each.totals.items() if total}
        lines += [
            [part, name, f"{total:,}", f"{each.rise(name):,}"] for name, total in risen.items()
        ]
        if zeros := len(each.totals) - len(risen):
            lines.append(
                [part, f"{zeros} other counters" if risen else f"all {zeros} counters", "0", "0"]
            )
    header = ["part", "counter", "total", "in this run"]
    return Grid("Error counters", header, lines or [["none could be read", "", "", ""]], (0, 1))


def _traces(result: Result) -> Grid:
    """Of the parts that a finding names, in the cases where it showed."""
    named = {
        (case, place.device) for f in result.findings for case in f.cases for place in f.places
    }
    lines = []
    for row in result.results:
        if (row.case, row.device) not in named and (row.case, None) not in named:
            continue
        trace = row.telemetry.trace if row.telemetry else []
        readings = [(r.clock_mhz, r.power_w, r.temperature_c) for r in row.rounds or []] or [
            point[1:] for point in trace
        ]
        series = [
            (row.unit or "", row.samples),
            *zip(("MHz", "W", "C"), zip(*readings, strict=True), strict=False),
        ]
        for unit, values in series:
            shown = values[:: -(-len(values) // TRACE_POINTS) or 1]
            if cells := present(*(value is not None and number(value) for value in shown)):
                lines.append([row.case, _device(row), unit, "  ".join(cells)])
    return Grid("Traces, from first to last", ["case", "device", "unit", ""], lines, (0, 2, 3))
