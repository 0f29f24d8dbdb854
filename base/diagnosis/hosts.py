"""Hosts that are missing, lack a part, differ from their peers or leave their RDMA unused."""

from __future__ import annotations

from collections.abc import Iterator

from chipmark.base.diagnosis import inventories, wiring
from chipmark.base.diagnosis.evidence import BASELINE, Evidence
from chipmark.base.diagnosis.hardware import Hardware, main_devices
from chipmark.base.results.changes import is_masked
from chipmark.base.results.model import Host, Result, Row
from chipmark.base.results.parts import Part, counted, hosts_of, some


def against_other_hosts(result: Result, hardware: Hardware) -> Iterator[Evidence]:
    of_peers = inventories.of_peers(result, hardware)
    for host in result.hosts:
        for name, expected in {"": of_peers[host.name], **host.expected}.items():
            for found in (
                *_fewer_devices(host, expected.devices, name),
                *wiring.missing_links(host, expected),
                *wiring.missing_ports(host, expected),
            ):
                found.baseline = name.removeprefix(BASELINE) or None
                yield found
    for hosts in inventories.like_hosts(host for host in result.hosts if host.devices).values():
        yield from _other_drivers(hosts)
    yield from wiring.missing_bridges(hardware)
    yield from wiring.missing_fabric(result.hosts)
    yield from wiring.idle_links(result.hosts)
    yield from _missing_hosts(result)
    yield from _sockets(result)


def _fewer_devices(host: Host, wanted: int, baseline: str) -> Iterator[Evidence]:
    devices = main_devices(host)
    if len(devices) >= wanted:
        return
    on_bus = wanted if host.cards_on_bus is None and baseline else host.cards_on_bus or 0
    if is_masked(host) and on_bus >= wanted:
        return
    source = f"the {baseline} has" if baseline else "its peers have"
    text = f"has {counted(len(devices), 'device')} where {source} {wanted}"
    cause = "a device has fallen off the bus, or is hidden from this job: see the kernel's log"
    lost = 1 - len(devices) / wanted
    yield Evidence("missing-devices", (Part(host.name),), text, (), lost, cause, needs_peers=True)


def _missing_hosts(result: Result) -> Iterator[Evidence]:
    present = {host.name for host in result.hosts}
    reasons = {row.host: row.reason for row in result.results if row.host not in present}
    for name in dict.fromkeys([*(result.asked_hosts or []), *filter(None, reasons)]):
        if name not in present:
            text = f"was not measured: {reasons.get(name) or 'it never reported'}"
            cause = "the host is down, or ssh or chipmark does not work on it"
            yield Evidence("missing-devices", (Part(name),), text, shortfall=1, cause=cause)


def _other_drivers(hosts: list[Host]) -> Iterator[Evidence]:
    drivers: dict[str, list[Part]] = {}
    for host in hosts:
        if "driver" in host.software:
            drivers.setdefault(host.software["driver"], []).append(Part(host.name))
    if len(drivers) < 2:
        return
    usual, *others = sorted(drivers, key=lambda version: -len(drivers[version]))
    cause = "an update that did not reach every host"
    if len(drivers[usual]) == len(drivers[others[0]]):
        listed = (f"{name} on {some(map(str, parts), 3)}" for name, parts in drivers.items())
        text = f"the hosts' drivers differ: {'; '.join(listed)}"
        partners = tuple(parts[0] for parts in drivers.values())
        yield Evidence("driver", (), text, cause=cause, partners=partners)
        return
    for version in others:
        for part in drivers[version]:
            text = f"has driver {version} where its peers have {usual}"
            yield Evidence("driver", (part,), text, cause=cause, partners=(drivers[usual][0],))


def _sockets(result: Result) -> Iterator[Evidence]:
    rows = [row for row in result.results if row.sockets and not row.loopback and not _is_gloo(row)]
    used = {name for row in rows for name in hosts_of(row)}
    able = [host for host in result.hosts if host.name in used and host.rdma]
    if not able:
        return
    text = f"data went through sockets in place of RDMA, although {able[0].name} has "
    text += some(able[0].rdma, 2)
    partners = tuple(Part(host.name) for host in able[:2])
    unable = sorted(used - {host.name for host in able})
    if 0 < len(unable) <= len(able):
        cause = "it has no active RDMA port: check its cable, adapter and driver"
        for name in unable:
            yield Evidence("sockets", (Part(name),), text, rows, cause=cause, partners=partners)
        return
    cause = (
        "the back end does not use the adapters: check its variables (such as NCCL_IB_DISABLE), "
        "the verbs library, and that a container has /dev/infiniband"
    )
    partners += tuple(map(Part, unable[:1]))
    yield Evidence("sockets", (), text, rows, cause=cause, partners=partners)


def _is_gloo(row: Row) -> bool:
    """gloo has no RDMA to miss."""
    return row.settings.get("backend") == "gloo" or (row.transport or "").startswith("gloo")
