"""Simulated fleets with the wiring of real boards, run through the real scheduler.

Rates are those of tests/machines.json where it has the board. The MI250X's links are from
`rocm-smi --shownodesbw` in ROCm's release notes. The BI-V150's rates are made up.
"""

import random
from collections import Counter
from dataclasses import dataclass, field

from machines import CHIPS
from standin import Cluster, Script

from chipmark import Device, Figure, Outcome
from chipmark.base.plugins.chips import identify
from chipmark.base.results.model import Host, Pair, Port
from chipmark.base.results.sensors import Telemetry

BF16, H2D = "computation-BF16", "interconnect-h2d"
INSIDE, BETWEEN = "interconnect-P2P_intraserver", "interconnect-P2P_interserver"
ALL_REDUCE = "interconnect-MPI_intraserver"
CASES = (BF16, H2D, INSIDE, ALL_REDUCE, BETWEEN)
NOISE = 0.02


def mesh(*levels):
    """From each number of links and its pairs, such as "01 23"."""
    return {frozenset(map(int, ends)): count for count, pairs in levels for ends in pairs.split()}


@dataclass
class Board:
    vendor: str
    chip: str
    count: int = 8
    rates: dict = field(default_factory=dict)  # by the number of direct links, or the PCI path
    links: dict = field(default_factory=dict)
    switched: int = 0  # each device's links to the switches
    routed: float = 0  # the rate through a third device
    peer_access: bool = True  # over PCIe
    narrow: tuple = ()  # the devices in x8 slots
    near_adapter: tuple | None = None  # the devices that have an adapter; None: all
    dies: int = 1
    rack: int = 0  # hosts that share a fabric


PCIE = {"same switch": 53.6, "same socket": 53.5, "across sockets": 38}
BOARDS = {
    "HGX": Board("nvidia", "NVIDIA H100 80GB HBM3", rates={"switched": 371}, switched=18),
    "DGX-1": Board(
        "nvidia",
        "Tesla V100-SXM2-32GB",
        rates={1: 24.2, 2: 48.4, **dict.fromkeys(PCIE, 7.2)},
        links=mesh((1, "01 02 13 26 37 45 46 57"), (2, "03 04 12 15 23 47 56 67")),
        peer_access=False,
        near_adapter=(0, 1, 4, 5),
    ),
    "MI250X": Board(
        "amd",
        "AMD Instinct MI250X",
        rates={1: 38, 2: 50, 4: 50},
        links=mesh((4, "01 23 45 67"), (2, "06 24"), (1, "02 13 15 37 46 57")),
        routed=30,
        dies=2,
    ),
    "bridged pairs": Board(
        "nvidia",
        "NVIDIA A100 80GB PCIe",
        rates={12: 275, **dict.fromkeys(PCIE, 21.6)},
        links=mesh((12, "01 23 45 67")),
    ),
    "x8 slots": Board(
        "nvidia", "NVIDIA RTX PRO 6000 Blackwell Server Edition", rates=PCIE, narrow=(3, 7)
    ),
    "desktop": Board(
        "nvidia", "NVIDIA GeForce RTX 4090", 4, dict.fromkeys(PCIE, 21.7), peer_access=False
    ),
    "NVL72": Board("nvidia", "NVIDIA GB200", 4, {"switched": 747}, switched=18, rack=4),
    "two adapters": Board(
        "nvidia", "NVIDIA L40S", rates=dict.fromkeys(PCIE, 24), near_adapter=(0, 1, 4, 5)
    ),
    "BI-V150": Board(
        "iluvatar", "Iluvatar BI-V150", rates={"same card": 55, **dict.fromkeys(PCIE, 22)}, dies=2
    ),
}


def pci_path(a, b):
    return (
        "same switch"
        if a // 2 == b // 2
        else "same socket"
        if a // 4 == b // 4
        else "across sockets"
    )


class Fleet:
    """Healthy until a fault is planted. `repair` removes all of them."""

    def __init__(self, board="HGX", hosts=1, seed=0, hiccups=0.0):
        """`hiccups` is the share of readings that come out low once."""
        self.board, self.random, self.hiccups = BOARDS[board], random.Random(seed), hiccups
        self.names = [f"node{n}" for n in range(hosts)]
        self.repair()

    def repair(self):
        self.slow = []  # each gives a reading's factor, from its case, its ends and its task
        self.failing = {}  # (case, host, device): the script
        self.sensed = {}  # (host, device): telemetry
        self.down = set()
        self.on_sockets = set()  # hosts whose data does not take their adapters
        self.hosts = {name: self._host(name) for name in self.names}
        self.links = {name: dict(self.board.links) for name in self.names}

    def cluster(self):
        return Cluster([h for name, h in self.hosts.items() if name not in self.down], self.behave)

    def run(self, monkeypatch, *cases, **options):
        cases = cases or [case for case in CASES if case != BETWEEN or len(self.names) > 1]
        return self.cluster().run(monkeypatch, *cases, **{"hosts": self.names, **options})

    def _host(self, name):
        board, devices = self.board, []
        rack = board.rack and f"rack {int(name[4:]) // board.rack}"
        for n in range(board.count):
            direct = {
                _bus(b): count
                for ends, count in board.links.items()
                if n in ends
                for b in ends - {n}
            }
            near = board.near_adapter is None or n in board.near_adapter
            device = Device(
                index=n,
                name=board.chip,
                uuid=f"GPU-{name}-{n}",
                pci=_bus(n),
                card=f"{name}-{n // 2}" if board.dies > 1 else None,
                active_links=board.switched or sum(direct.values()) or None,
                links_to=direct or None,
                switched=bool(board.switched) if board.switched or direct else None,
                fabric=rack or None,
                slot_width=8 if n in board.narrow else 16,
                adapter_path="same switch" if near else "same socket",
            )
            devices.append(identify(device, CHIPS[board.vendor], board.vendor))
        count = board.count if board.near_adapter is None else 2
        ports = [
            Port(name=f"mlx5_{n}/1", active=True, gbps=400, link_layer="InfiniBand")
            for n in range(count)
        ]
        facts = {"software": {"driver": "580.1"}, "rdma": [f"mlx5_{n}" for n in range(count)]}
        return Host(name=name, hostname=name, machine=name, devices=devices, ports=ports, **facts)

    def lose_link(self, host, device, partner=None):
        """Returns the ends that should be named."""
        devices = self.hosts[host].devices
        devices[device].active_links -= 1
        if self.board.switched:
            return [(host, device)]
        devices[partner].active_links -= 1
        self.links[host][frozenset((device, partner))] -= 1
        return [(host, device), (host, partner)]

    def behave(self, task):
        slot = task.slot
        here = (slot.host, slot.device.index)
        if script := self.failing.get((task.case, *here)):
            return script
        if task.method == "choose":
            return Script(Outcome(value=1, choice={}))
        if task.position:
            return Script(Outcome())
        if task.pair:
            directions = (task.pair, task.pair[::-1])
            hosts = {end.host for end in task.pair}
            sockets = len(hosts) > 1 and bool(hosts & self.on_sockets)
            pairs = [self._pair(task, a, b) for a, b in directions]
            return Script(Outcome(pairs=pairs, transport="nccl", sockets=sockets))
        nominal = {BF16: 700, ALL_REDUCE: 200}.get(task.case) or 26 * slot.device.slot_width / 16
        figure = self._figure(nominal, task, (slot.host, None) if task.size > 1 else here)
        if task.method != "measure":
            return Script(Outcome(figures={"all_at_once": figure}))
        sensed = self.sensed.get(here)
        return Script(Outcome.of(figure, telemetry=sensed and Telemetry(readings=9, **sensed)))

    def _pair(self, task, source, destination):
        board, (a, b) = self.board, (source.device, destination.device)
        links, staged = None, False
        if source.host != destination.host:
            topology, near = "between hosts", a.adapter_path == b.adapter_path == "same switch"
            rate = 700 if a.fabric and a.fabric == b.fabric else 45 if near else 30
        elif board.switched:
            topology, rate = (
                "bridged",
                board.rates["switched"] * min(a.active_links, b.active_links) / 18,
            )
        elif links := self.links[source.host].get(frozenset((a.index, b.index))):
            topology, rate = "bridged", board.rates.get(links) or links * 23
        else:
            topology = "same card" if a.card and a.card == b.card else pci_path(a.index, b.index)
            rate = board.routed or board.rates[topology] * min(a.slot_width, b.slot_width) / 16
            staged = not board.peer_access
        ends = (source.host, a.index), (destination.host, b.index)
        one_way = self._figure(rate, task, *ends)
        figures = {
            "one_way": one_way,
            "latency": one_way,
            "duplex": Figure(value=1.9 * rate, unit="GB/s"),
        }
        return Pair(
            source=source.rank,
            destination=destination.rank,
            topology="same card" if links and a.card and a.card == b.card else topology,
            links=links or None,
            path="staged" if staged else "direct",
            figures=figures,
        )

    def _figure(self, nominal, task, *ends):
        # Parts differ for good, and readings differ from time to time.
        value = nominal * random.Random(repr((task.case, ends))).uniform(
            1 - NOISE / 2, 1 + NOISE / 2
        )
        value *= self.random.uniform(1 - NOISE / 2, 1 + NOISE / 2)
        if self.random.random() < self.hiccups:
            value *= self.random.uniform(0.4, 0.88)
        for factor in self.slow:
            value *= factor(task, *ends)
        unit = "TFLOPS" if task.case == BF16 else "GB/s"
        return Figure(value=value, unit=unit, seconds=task.settings.get("seconds", 2.5))

    def slow_down(self, case, by, chosen):
        self.slow.append(lambda task, *ends: 1 - by if task.case == case and chosen(*ends) else 1)


def _bus(n):
    return f"0000:{0x18 + 16 * n:02x}:00.0"


def random_fleet(seed):
    """Up to three lasting faults of 15% to 60%, each on a host of its own, and their culprits."""
    chance = random.Random(seed)
    hosts = chance.choice([1, 1, 2, 3, 4, 4, 5, 8, 8, 16])
    fleet = Fleet(chance.choice(list(BOARDS)), hosts, seed, hiccups=0.005)
    board, planted, between = fleet.board, set(), False
    for host in chance.sample(fleet.names, min(chance.choice([0, 1, 1, 2, 3]), max(hosts // 3, 1))):
        by, device = chance.choice([0.15, chance.uniform(0.15, 0.6)]), chance.randrange(board.count)
        end = (host, device)
        bridged = [b for ends in board.links if device in ends for b in ends - {device}]
        kinds = ["card", "card's links", *["link"] * (board.peer_access or bool(bridged))]
        kinds += ["host link"] * (hosts > 1 or device not in board.narrow)
        kinds += ["lost link"] * bool(
            board.switched or (bridged and (board.dies == 1 or hosts > 1))
        )
        kinds += ["port", "missing card"] * (hosts > 1) + ["all cards"] * (hosts > 2)
        kinds += ["network", "adapter"] * (hosts > 2 and not between and not board.rack)
        kind, culprit = chance.choice(kinds), [end]
        between |= kind in ("network", "adapter", "missing card")
        if kind in ("card", "host link"):
            fleet.slow_down(BF16 if kind == "card" else H2D, by, lambda own, end=end: own == end)
        elif kind in ("card's links", "adapter"):
            case = BETWEEN if kind == "adapter" else INSIDE
            fleet.slow_down(case, by, lambda *ends, end=end: end in ends)
        elif kind == "link":
            others = bridged or [
                n
                for n in range(board.count)
                if {n, device}.isdisjoint(board.narrow) and n != device
            ]
            if not others:
                continue
            culprit = [end, (host, chance.choice(others))]
            fleet.slow_down(INSIDE, by, lambda *ends, link=frozenset(culprit): set(ends) == link)
        elif kind == "lost link":
            culprit = fleet.lose_link(host, device, bridged and chance.choice(bridged))
        else:
            culprit = [(host, None)]
            if kind == "port":
                fleet.hosts[host].ports[0].active = False
            elif kind == "missing card":
                fleet.hosts[host].devices.pop()
            else:
                case = BF16 if kind == "all cards" else BETWEEN
                fleet.slow_down(case, by, lambda *ends, host=host: host in dict(ends))
        planted.add(frozenset(culprit))
    return fleet, planted


def named(result):
    """Each finding's culprit, in the form that `random_fleet` gives."""
    return Counter(
        frozenset((place.host, place.device) for place in finding.places)
        if len(finding.places) == 2
        else frozenset([(finding.host, finding.device)])
        for finding in result.findings
    )
