"""What each host should have: as like hosts do, as its own devices do, or as a baseline did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from chipmark.base.diagnosis.hardware import Hardware, main_devices, part_of, position_in_host
from chipmark.base.grouping import by_key
from chipmark.base.results.model import Device, Host, Inventory, Result

Value = TypeVar("Value", int, tuple[float, ...])
BRIDGE_LINKS = 4  # of a workstation card


def of_host(host: Host) -> Inventory:
    """What it has."""
    devices = main_devices(host)
    ports: dict[str, list[float]] = {}
    for port in host.ports or []:
        if port.active:
            ports.setdefault(port.link_layer or "RDMA", []).append(port.gbps or 0)
    if host.ports is None and host.rdma:  # release 0.1 has only the adapters' names
        ports["RDMA"] = [0] * len(host.rdma)
    return Inventory(
        devices=len(devices),
        active_links={
            position_in_host(d): d.active_links for d in devices if d.active_links is not None
        },
        ports={layer: sorted(rates, reverse=True) for layer, rates in ports.items()},
    )


def of_peers(result: Result, hardware: Hardware) -> dict[str, Inventory]:
    """By host."""
    expected = {}
    for hosts in like_hosts(result.hosts).values():
        own = {host.name: of_host(host) for host in hosts}
        layers = {layer for each in own.values() for layer in each.ports}
        devices = _usual(each.devices for each in own.values())
        ports = {
            layer: list(_usual(tuple(each.ports.get(layer, ())) for each in own.values()))
            for layer in sorted(layers)
        }
        counts: dict[str, list[int]] = {}
        for each in own.values():
            for position, count in each.active_links.items():
                counts.setdefault(position, []).append(count)
        usual_links = {position: _usual(each) for position, each in counts.items()}
        for host in hosts:
            links = {position: usual_links[position] for position in own[host.name].active_links}
            for position, count in _within_host(host, hardware).items():
                links[position] = max(links[position], count)
            expected[host.name] = Inventory(devices=devices, active_links=links, ports=ports)
    return expected


def of_baseline(hosts: list[Host], earlier: Result) -> list[Inventory | None]:
    """For each host, what it had or should have had then. A new host is held against its like."""
    then, like = of_peers(earlier, Hardware(earlier)), like_hosts(earlier.hosts)
    by_name = {host.name: host for host in earlier.hosts}
    expected: list[Inventory | None] = []
    for host in hosts:
        kind = _kind(host)
        same = by_name.get(host.name)
        if same and _kind(same) == kind:
            own, usual = of_host(same), then[same.name]
            ports = {
                k: max(own.ports.get(k, []), usual.ports.get(k, []), key=_rank)
                for k in {*own.ports, *usual.ports}
            }
            links = {k: max(n, own.active_links[k]) for k, n in usual.active_links.items()}
            expected.append(
                Inventory(devices=max(own.devices, usual.devices), active_links=links, ports=ports)
            )
        else:
            expected.append(then[like[kind][0].name] if kind in like else None)
    return expected


def _kind(host: Host) -> Hashable:
    return next((device.name for device in main_devices(host)), None)


def like_hosts(hosts: Iterable[Host]) -> dict[Hashable, list[Host]]:
    return by_key(hosts, _kind)


def _rank(value: int | Sequence[float]) -> tuple[float, ...]:
    return (value,) if isinstance(value, int) else (len(value), *value)


def _usual(values: Iterable[Value]) -> Value:
    """The most common, or in a tie the most: a host does not grow a part by mistake."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], _rank(value)))


def _within_host(host: Host, hardware: Hardware) -> dict[str, int]:
    """On most boards every device has as many links as the others."""
    devices = [device for device in main_devices(host) if device.active_links is not None]
    if not devices or any(map(hardware.has_uneven_links, devices)):
        return {}
    most = max(device.active_links or 0 for device in devices)
    full = [device for device in devices if device.active_links == most]
    # Cards that are bridged in twos may have a neighbour without a bridge.
    optional = all(_has_one_partner(host, device, hardware) for device in full)
    return {position_in_host(d): most for d in devices if d.active_links or not optional}


def _has_one_partner(host: Host, device: Device, hardware: Hardware) -> bool:
    measured = hardware.bridged.get(part_of(host, device), {})
    links = list((device.links_to or measured).values())
    few = (device.active_links or 0) <= BRIDGE_LINKS
    return not device.switched and len(links) <= 1 and (few or links == [device.active_links])
