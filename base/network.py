"""This host's RDMA adapters, and the counters that show which way data went."""

from __future__ import annotations

import re
from collections import Counter

import psutil

from chipmark.base import machine, pci
from chipmark.base.machine import read
from chipmark.base.results.model import Port

PORT_ERRORS = (
    "link_downed",
    "excessive_buffer_overrun_errors",
    "local_link_integrity_errors",
    "symbol_error",
    "link_error_recovery",
    "port_rcv_errors",
)


def ports() -> list[Port]:
    """Without virtual functions, whose number follows the jobs on the host."""
    found = []
    for port in sorted((machine.SYS / "class/infiniband").glob("*/ports/*")):
        adapter = port.parents[1]
        if not (adapter / "device/physfn").exists():
            rate = re.match(r"[\d.]+", read(port / "rate"))
            found.append(
                Port(
                    name=f"{adapter.name}/{port.name}",
                    active="ACTIVE" in read(port / "state"),
                    gbps=float(rate[0]) if rate else None,
                    link_layer=read(port / "link_layer") or None,
                )
            )
    return found


def port_errors(name: str) -> dict[str, int]:
    """The error counters of a port such as mlx5_0/1, and the PCIe errors of its adapter."""
    adapter, _, number = name.partition("/")
    folder = machine.SYS / "class/infiniband" / adapter
    texts = {each: read(folder / "ports" / number / "counters" / each) for each in PORT_ERRORS}
    counted = {each: int(text) for each, text in texts.items() if text.isdigit()}
    return counted | pci.errors((folder / "device").resolve().name)


def rdma_adapters() -> dict[str, str]:
    """Those with an active port, and their PCI addresses."""
    states = (machine.SYS / "class/infiniband").glob("*/ports/*/state")
    active = sorted({state.parents[2] for state in states if "ACTIVE" in read(state)})
    return {adapter.name: (adapter / "device").resolve().name for adapter in active}


def rdma_bytes() -> dict[str, int]:
    """What each adapter has sent and received. The counters are in words of four bytes."""
    totals: Counter[str] = Counter()
    for counter in (machine.SYS / "class/infiniband").glob("*/ports/*/counters/port_*_data"):
        if (words := read(counter)).isdigit():
            totals[counter.parents[3].name] += 4 * int(words)
    return totals


def interface_bytes() -> dict[str, int]:
    counters = psutil.net_io_counters(pernic=True)
    return {name: each.bytes_sent + each.bytes_recv for name, each in counters.items()}


def ip_bytes() -> int:
    """What the kernel's IP stack has exchanged with other hosts.

    An interface's own counters may include RDMA, as mlx5's do in switchdev mode.
    """
    lines = re.findall(r"^IpExt: (.*)", read(machine.PROC / "net/netstat"), re.M)
    counters = dict(zip(*map(str.split, lines), strict=True)) if lines else {}
    counters |= dict(re.findall(r"^(Ip6\w+)\s+(\d+)", read(machine.PROC / "net/snmp6"), re.M))
    names = ("InOctets", "OutOctets", "Ip6InOctets", "Ip6OutOctets")
    return sum(int(counters.get(name, 0)) for name in names) - interface_bytes().get("lo", 0)


class Traffic:
    """What has left or reached this host since its construction."""

    def __init__(self) -> None:
        self._ip, self._interfaces, self._adapters = ip_bytes(), interface_bytes(), rdma_bytes()

    def way(self, least: float) -> tuple[bool, str | None]:
        """Whether so many bytes went through sockets, and what carried most of them."""
        sockets = ip_bytes() - self._ip > least
        moved = self._moved(self._interfaces, interface_bytes()) if sockets else self.by_adapter()
        moved.pop("lo", None)
        busiest = max(moved, key=lambda name: moved[name], default=None)
        return sockets, busiest if sum(moved.values()) > least else None

    def by_adapter(self) -> dict[str, int]:
        return self._moved(self._adapters, rdma_bytes())

    def over_loopback(self) -> int:
        return self._moved(self._interfaces, interface_bytes()).get("lo", 0)

    def _moved(self, before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
        return {name: after[name] - before[name] for name in after.keys() & before.keys()}
