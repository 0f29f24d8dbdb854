"""Slow links: against their like, against a baseline, and against what any healthy one reaches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from chipmark.base.diagnosis import cells as matrix
from chipmark.base.diagnosis.blame import blame
from chipmark.base.diagnosis.cells import Cell, count_links, usual
from chipmark.base.diagnosis.evidence import (
    BASELINE,
    MIN_PEERS,
    UNCONFIRMED,
    Evidence,
    Kind,
    gap,
    reference_tolerance,
    shortfall,
)
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.link_notes import link_notes
from chipmark.base.diagnosis.stalls import leave_unconfirmed, stalled_once
from chipmark.base.grouping import grouped
from chipmark.base.results.conditions import has_own_workload
from chipmark.base.results.model import Row
from chipmark.base.results.parts import Part, counted

PEERS = "identical links"
OTHERS = "the other devices' links"
PEAK = "its peak"
STAGED = "a copy through the host"
STAGED_FLOOR = 1 / 3  # a milder gap is normal on desktop boards
OUTLIER_SHARE = 0.25  # of the slowest link among the other devices
HALF_DUPLEX, FULL_DUPLEX = 0.6, 0.8  # of the two directions' sum


def against_other_links(rows: Iterable[Row], hardware: Hardware) -> Iterator[Evidence]:
    for cells in judged_cells(rows, hardware):
        accused = [_accuse(culprit, slow) for culprit, slow in blame(cells)]
        yield from filter(None, accused)
        yield from _slow_rails(cells, hardware)
        yield from _redirected(cells)
        yield from link_notes(cells)


def judged_cells(rows: Iterable[Row], hardware: Hardware) -> Iterator[list[Cell]]:
    """Those of each case, marked with the reference that they miss."""
    for cells in filter(None, matrix.by_case(rows, hardware).values()):
        matrix.hold_against_peers(cells, hardware)
        for cell in cells:
            if staged := cell.pair.figures.get("staged_one_way"):
                _hold(cell, staged.value, STAGED, 1 - STAGED_FLOOR)
            _hold(cell, cell.bar, PEERS)
            for name, expected in (cell.pair.expected or {}).items():
                _hold(cell, expected, name, reference_tolerance(cell.row, cell.row.quick))
        inside = [cell for cell in cells if cell.source.host == cell.destination.host]
        for host in grouped(inside, lambda cell: cell.source.host):
            _hold_against_peak([c for c in host if c.wiring.topology == "bridged"], hardware)
            _hold_outliers([cell for cell in host if cell.bar is None], host)
        yield cells


def _hold(cell: Cell, expected: float | None, reference: str, allowed: float | None = None) -> None:
    if expected and not cell.slow and cell.misses(expected, allowed):
        cell.slow, cell.expected, cell.reference = True, expected, reference
        cell.allowed = cell.tolerance if allowed is None else allowed


def _hold_against_peak(cells: list[Cell], hardware: Hardware) -> None:
    device = hardware.device(cells[0].source) if cells else None
    # On boards of two-die cards, a copy engine cannot fill the wider links.
    if (
        not device
        or not cells[0].row.declared.floor
        or device.approximate
        or hardware.has_uneven_links(device)
    ):
        return
    if has_own_workload(cells[0].row):
        return
    peak, switched = device.peaks.get("link_gbps", 0) / 2, matrix.is_switched(cells, hardware)
    built = (device.active_links or 0) + (device.down_links or 0)
    for cell in cells:
        share = cell.pair.links / built if cell.pair.links and built else float(switched)
        _hold(cell, peak * share, PEAK, 1 - (cell.row.declared.floor or 0))


def _hold_outliers(unjudged: list[Cell], host: list[Cell]) -> None:
    """Without the wiring, a device is named only if it is far under three others or more."""
    for alike in grouped(unjudged, lambda cell: (cell.wiring.topology is None, cell.wiring.chips)):
        if alike[0].wiring.topology is not None:
            alike = [cell for cell in alike if cell.wiring.topology not in matrix.DIRECT]
        ends = {end for cell in alike for end in cell.link}
        for end in ends if len(ends) > MIN_PEERS else ():
            own = [cell for cell in host if end in cell.link]
            others = [cell.value for cell in alike if end not in cell.link]
            least = min(others, key=own[0].row.speed, default=None)
            if all(cell.misses(least, 1 - OUTLIER_SHARE) for cell in own):
                for cell in own:
                    _hold(cell, least, OTHERS, 1 - OUTLIER_SHARE)


def _accuse(culprit: tuple[Part, ...], slow: list[Cell]) -> Evidence | None:
    typical = sorted(slow, key=lambda c: shortfall(c.row, c.value, c.expected))[len(slow) // 2]
    first, row, reference = culprit[0], typical.row, typical.reference
    between = typical.source.host != typical.destination.host
    ends = [
        cell.hosts if between and first.device is None else (cell.source, cell.destination)
        for cell in slow
    ]
    partners = tuple(dict.fromkeys(end for both in ends for end in both if end not in culprit))
    kind: Kind
    if len(culprit) == 2:
        if typical.wiring.staged and reference == PEERS:
            return None  # no link joins the two; those that share a host bridge are slower
        kind = "slow-link"
        way = f" from {ends[0][0]}" if len({source for source, _ in ends}) == 1 else ""
        cause = "a cable or switch on the route" if between else "the bridge, cable or switch"
        cause += " between the two"
    elif between or first.device is not None:
        kind = "slow-host" if first.device is None else "slow-device"
        sends = {source == first for source, _ in ends}
        verb = "with" if len(sends) == 2 else "sending to" if True in sends else "receiving from"
        way = f" {verb} {counted(len(partners), 'partner')}"
        cause = "its network adapter, cable or switch port" if between else "its own link or slot"
    else:
        kind, partners = "slow-host", ()
        way = f", on {counted(count_links(slow), 'link')},"
        cause = "the host's switches, or a setting such as PCIe ACS or the IOMMU"
    if reference == STAGED:
        cause = (
            "the IOMMU or PCIe ACS sends copies through the processor: set iommu=pt or turn ACS off"
        )
    elif typical.wiring.staged:
        cause = f"no peer access, so copies go through the host; or {cause}"
    is_baseline = reference.startswith(BASELINE)
    what = f"the {reference}" if is_baseline else reference
    what += f", {typical.wiring.topology}" if reference == PEERS else ""
    name = f"one-way {row.case}" if "one_way" in typical.pair.figures else row.case
    text = f"{name}{way} is {gap(row, typical.value, typical.expected, what)}"
    text += "; confirmed by a second run" if typical.is_confirmed else UNCONFIRMED
    found = Evidence(
        kind,
        culprit,
        text,
        [row],
        shortfall(row, typical.value, typical.expected),
        cause,
        partners=partners[:2],
        baseline=reference.removeprefix(BASELINE) if is_baseline else None,
        needs_peers=reference == PEERS,
        whole_host=reference in (OTHERS, PEAK),
    )
    if all(map(_stalled_once, slow)):
        leave_unconfirmed(found)
    return found


def _stalled_once(cell: Cell) -> bool:
    if cell.is_confirmed or not cell.pair.headline:
        return False
    lost = shortfall(cell.row, cell.value, cell.expected)
    return stalled_once(cell.row, cell.pair.headline, lost, cell.allowed)


def _slow_rails(cells: list[Cell], hardware: Hardware) -> Iterator[Evidence]:
    """A rail that is slow on every host. That is a fault if its adapters sit like the others."""
    on_rails = [cell for cell in cells if cell.rail is not None]
    for alike in grouped(on_rails, lambda c: (c.wiring, matrix.adapter_paths(c, hardware))):
        rails, bar, row = grouped(alike, lambda cell: cell.rail), usual(alike), alike[0].row
        judged = [rail for rail in rails if count_links(rail) >= MIN_PEERS]
        slow = [c for rail in judged if all(cell.misses(bar) for cell in rail) for c in rail]
        if not slow:
            continue
        numbers = ", ".join(map(str, sorted({cell.source.device or 0 for cell in slow})))
        behind = gap(row, usual(slow), bar, "the other rails")
        known = None not in matrix.adapter_paths(slow[0], hardware)
        cause = "that rail's switch" if known else "these devices may be far from an adapter"
        yield Evidence(
            "slow-link" if known else "topology",
            (),
            f"{row.case}: the rail of device {numbers} is {behind} on every host",
            [row],
            shortfall(row, usual(slow), bar),
            cause,
            fault=known,
            partners=slow[0].hosts,
        )


def _redirected(cells: list[Cell]) -> Iterator[Evidence]:
    """ACS sends both directions of a pair behind one switch through that switch's one uplink."""
    on_pcie = ("same switch", "same socket", "across sockets")
    direct = [
        cell
        for cell in cells
        if cell.wiring.topology in on_pcie
        and not cell.wiring.staged
        and "duplex" in cell.pair.figures
    ]
    for host in grouped(direct, lambda cell: cell.source.host):
        shares: dict[bool, list[float]] = {True: [], False: []}
        for cell in host:
            duplex = cell.pair.figures["duplex"].value
            shares[cell.wiring.topology == "same switch"].append(duplex / (2 * cell.value or 1))
        behind, others = max(shares[True], default=1), max(shares[False], default=0)
        if behind < HALF_DUPLEX and others > FULL_DUPLEX:
            text = (
                f"{host[0].row.case}: behind a PCIe switch, both directions at once reach only "
                f"{behind:.0%} of their sum, where other pairs reach {others:.0%}"
            )
            cause = "PCIe ACS sends peer copies through the processor: turn it off on the switches"
            parts = (Part(host[0].source.host),)
            yield Evidence("slow-host", parts, text, [host[0].row], 1 - behind, cause)
