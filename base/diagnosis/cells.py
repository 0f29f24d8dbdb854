"""The cells of link matrices: which are alike, and the figure that their like sets for each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from chipmark.base.diagnosis.evidence import CLEAR_GAP, MIN_PEERS, shortfall, tolerance
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.grouping import grouped
from chipmark.base.results.model import Device, Pair, Row, Topology
from chipmark.base.results.parts import Part, ends_of, links_of
from chipmark.base.results.samples import MIN_SAMPLES

# One slow end of three or four spoils half the cells or more, so a median would hide it.
USUAL_QUANTILE = 0.75
DIRECT = ("bridged", "same card")
SOCKET_FACTOR = 1.15  # on the tolerance: healthy links between sockets differ by up to 11%
BEYOND_ADAPTERS = 130  # GB/s one way, which no network adapter carries
MOST_MESH_LINKS = 7  # of one device, on a board whose pairs may differ
# Without the wiring, a class counts as even if this many links, and this share of them, agree.
EVEN_LINKS, EVEN_SHARE, EVEN_BAND = 5, 0.7, 0.07
HALF_THE_LANES = (0.42, 0.58)


class Wiring(NamedTuple):
    """Equal for links that should be equally fast."""

    topology: Topology | None
    chips: tuple[Hashable, Hashable]
    staged: bool
    detail: Hashable = None  # the number of links, the slots, the direction or the fabric


@dataclass(eq=False, slots=True)
class Cell:
    """One direction of one link."""

    row: Row
    pair: Pair
    source: Part
    destination: Part
    wiring: Wiring
    rail: Hashable
    value: float  # the better of its measurements
    bar: float | None = None  # what its like reach, where their wiring is known
    doubt: float | None = None  # the same, where it is not
    # The reference that it misses, if any.
    slow: bool = False
    expected: float = 0
    reference: str = ""
    allowed: float = 0  # the shortfall that it may have against that reference

    @property
    def link(self) -> frozenset[Part]:
        return frozenset((self.source, self.destination))

    @property
    def is_long(self) -> bool:
        """It has been measured in so many rounds that it needs no second measurement."""
        return len(self.row.rounds or ()) >= MIN_SAMPLES

    @property
    def is_confirmed(self) -> bool:
        return "again" in self.pair.figures or self.is_long

    @property
    def tolerance(self) -> float:
        across = self.wiring.topology == "across sockets"
        return tolerance(self.row) * (SOCKET_FACTOR if across else 1)

    @property
    def hosts(self) -> tuple[Part, Part]:
        return Part(self.source.host), Part(self.destination.host)

    def misses(self, expected: float | None, allowed: float | None = None) -> bool:
        allowed = self.tolerance if allowed is None else allowed
        return expected is not None and shortfall(self.row, self.value, expected) > allowed


def count_links(cells: Iterable[Cell]) -> int:
    return len({cell.link for cell in cells})


def by_case(rows: Iterable[Row], hardware: Hardware) -> dict[str, list[Cell]]:
    cases: dict[str, list[Cell]] = {}
    for row in rows:
        if row.pairs:
            cases.setdefault(row.case, []).extend(of_row(row, hardware))
    return cases


def of_row(row: Row, hardware: Hardware) -> Iterator[Cell]:
    if row.loopback:
        return
    ends = ends_of(row)
    unknown = Device(index=0, name="")
    devices = {rank: hardware.device(end) or unknown for rank, end in ends.items()}
    chips = {rank: hardware.model(end) for rank, end in ends.items()}
    for pair, source, destination in links_of(row):
        figure, a, b = pair.headline, pair.source, pair.destination
        if pair.status != "ok" or not figure:
            continue
        value = max(figure.value, pair.figures.get("again", figure).value, key=row.speed)
        detail: Hashable = None
        rail = None
        if source.host != destination.host:
            detail = _network(row, devices[a], devices[b], value)
            rail = None if detail == "fabric" else (source.device, destination.device)
        elif row.shared or source == destination:
            continue  # between ranks that share a device there is no link
        elif pair.topology in DIRECT:
            detail = pair.links
        elif pair.topology:
            # The two directions between sockets differ on some healthy machines.
            upward = pair.topology == "across sockets" and a < b
            detail = min(hardware.slot(source), hardware.slot(destination)), upward
        staged = pair.path == "staged" or pair.peer_access is False
        wiring = Wiring(pair.topology, (chips[a], chips[b]), staged, detail)
        yield Cell(row, pair, source, destination, wiring, rail, value)


def _network(row: Row, source: Device, destination: Device, value: float) -> Hashable:
    if source.fabric or destination.fabric:
        return "fabric" if source.fabric == destination.fabric else None
    return "fabric" if row.unit == "GB/s" and value > BEYOND_ADAPTERS else None


def usual(cells: list[Cell]) -> float:
    """A disturbed figure sets no bar."""
    steady = [cell for cell in cells if cell.pair.headline and not cell.pair.headline.disturbed]
    values = sorted((cell.value for cell in steady or cells), key=cells[0].row.speed)
    return values[int(USUAL_QUANTILE * len(values))]


def hold_against_peers(cells: list[Cell], hardware: Hardware) -> None:
    """Set each cell's `bar`, or else its `doubt`."""
    position = hardware.position
    for alike in grouped(cells, lambda cell: cell.wiring):
        if alike[0].rail is not None:
            _among_rails(alike, hardware)
        elif _is_known(alike, hardware):
            _set_bar(alike, certain=True)
        else:
            _set_doubt(alike)
            if _is_even(alike, hardware):
                _set_bar(alike, certain=False)
                if alike[0].wiring.topology not in DIRECT:
                    _excuse_narrow_slots(alike)
            # Like hosts are wired alike, whatever that wiring is.
            for place in grouped(alike, lambda c: (position(c.source), position(c.destination))):
                if len(place) >= MIN_PEERS:
                    _set_bar(place, certain=False)


def _set_doubt(cells: list[Cell]) -> None:
    bar = usual(cells)
    for cell in cells:
        cell.doubt = bar


def _set_bar(cells: list[Cell], certain: bool) -> None:
    """`certain`: nothing but a fault can set these cells apart."""
    row, bar, links = cells[0].row, usual(cells), count_links(cells)
    if certain and links > 1:
        # A link cannot be faster than healthy, so a clear gap names the slow ones, however many.
        fastest = max((cell.value for cell in cells), key=row.speed)
        if shortfall(row, bar, fastest) > max(CLEAR_GAP, tolerance(row)):
            bar = usual([cell for cell in cells if not cell.misses(fastest)])
    for cell in cells:
        cell.doubt = bar
        clear = certain and links > 1 and cell.misses(bar, max(CLEAR_GAP, tolerance(row)))
        cell.bar = bar if links >= MIN_PEERS or clear else None


def _among_rails(cells: list[Cell], hardware: Hardware) -> None:
    """With fewer adapters than devices, the far devices are slower by design."""
    for alike in grouped(cells, lambda cell: adapter_paths(cell, hardware)):
        rails = grouped(alike, lambda cell: cell.rail)
        _set_bar(alike, certain=False)
        slow_rails = {
            frozenset(c.link for c in rail) for rail in rails if rail[0].misses(rail[0].bar)
        }
        host = hardware.hosts.get(alike[0].source.host)
        few_adapters = bool(host and 0 < len(host.rdma) < len(host.devices))
        # Between two hosts there is nothing but the other rails to go by.
        by_design = not any(adapter_paths(alike[0], hardware)) and (
            few_adapters or len(slow_rails) > 1
        )
        for rail in rails:
            if count_links(rail) >= MIN_PEERS:
                _set_bar(rail, certain=False)
            elif by_design and len(rails) > 1:
                for cell in rail:
                    cell.bar = None


def adapter_paths(cell: Cell, hardware: Hardware) -> frozenset[Topology | None]:
    ends = map(hardware.device, (cell.source, cell.destination))
    return frozenset(device.adapter_path if device else None for device in ends)


def _is_known(cells: list[Cell], hardware: Hardware) -> bool:
    topology, _, _, detail = cells[0].wiring
    if topology in DIRECT:
        return bool(detail) or topology == "same card" or is_switched(cells, hardware)
    if topology == "between hosts":
        return True  # over one fabric
    return topology is not None and hardware.slot(cells[0].source)[0] > 0


def is_switched(cells: list[Cell], hardware: Hardware) -> bool:
    """As the vendor says, or as the figures prove: a mesh splits a device's peak among partners."""
    device = hardware.device(cells[0].source)
    if device is None or device.switched is not None or hardware.has_uneven_links(device):
        return bool(device and device.switched)
    if not (peak := device.peaks.get("link_gbps", 0) / 2) or cells[0].row.unit != "GB/s":
        return False
    sums = (sum(c.value for c in own) for own in grouped(cells, lambda cell: cell.source))
    return max(sums) > 1.1 * peak or usual(cells) > 0.6 * peak


def _is_even(cells: list[Cell], hardware: Hardware) -> bool:
    """Whether the figures themselves show that this class has one speed by design."""
    device, topology = hardware.device(cells[0].source), cells[0].wiring.topology
    if topology is None or (device and topology == "bridged" and hardware.has_uneven_links(device)):
        return False
    if device and topology == "bridged" and (device.active_links or 0) > MOST_MESH_LINKS:
        return True
    bar = usual(cells)
    agreeing = [cell for cell in cells if abs(cell.value - bar) <= EVEN_BAND * bar]
    per_host = max(map(count_links, grouped(agreeing, lambda cell: cell.source.host)))
    enough = per_host >= (EVEN_LINKS if topology == "bridged" else MIN_PEERS)
    return enough and len(agreeing) >= EVEN_SHARE * len(cells)


def _excuse_narrow_slots(cells: list[Cell]) -> None:
    """Where the slots are unknown, half the speed may be a slot with half the lanes."""
    for cell in cells:
        if cell.bar and HALF_THE_LANES[0] < cell.value / cell.bar < HALF_THE_LANES[1]:
            cell.bar = None
