"""Missing links, ports and fabrics. Their figures alone would only move to a slower class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from chipmark.base.diagnosis import inventories
from chipmark.base.diagnosis.evidence import Evidence
from chipmark.base.diagnosis.hardware import Hardware, main_devices, part_of, position_in_host
from chipmark.base.grouping import grouped
from chipmark.base.results.model import Host, Inventory
from chipmark.base.results.parts import Part, counted, some

ALL_TO_ALL = 5  # devices that are all bridged to each other; bridges join at most four
LINK_CAUSE = "a link between devices is down: see the kernel's log, then reset or reseat the device"


def missing_links(host: Host, expected: Inventory) -> Iterator[Evidence]:
    short: dict[Part, tuple[int, int]] = {}
    for device in main_devices(host):
        wanted = expected.active_links.get(position_in_host(device), 0)
        if device.active_links is not None and device.active_links < wanted:
            short[part_of(host, device)] = (device.active_links, wanted)
    switched = any(device.switched for device in host.devices)
    yield from _name_ends(short, "active links", switched)


def missing_bridges(hardware: Hardware) -> Iterator[Evidence]:
    """For a vendor or a file without link counts: devices that have lost bridged partners."""
    hosts: dict[str, dict[Part, int]] = {}
    for part, partners in hardware.bridged.items():
        if (device := hardware.device(part)) and device.active_links is None:
            hosts.setdefault(part.host, {})[part] = len(partners)
    for group in grouped(hosts.values(), lambda counts: tuple(map(hardware.position, counts))):
        layouts = Counter(tuple(counts.values()) for counts in group)
        usual = max(layouts, key=lambda layout: (layouts[layout], sum(layout)))
        for counts in group:
            pairs = zip(counts.items(), usual, strict=True)
            short = {part: (count, wanted) for (part, count), wanted in pairs if count < wanted}
            yield from _name_ends(short or _cut_off(counts, hardware), "bridged partners", False)


def _cut_off(counts: dict[Part, int], hardware: Hardware) -> dict[Part, tuple[int, int]]:
    """Like devices without a partner, on a board where all the others reach each other."""
    joined = [part for part, count in counts.items() if count]
    if len(joined) < ALL_TO_ALL or any(counts[part] < len(joined) - 1 for part in joined):
        return {}
    chip = hardware.chip(joined[0])
    return {p: (0, len(joined)) for p in counts if not counts[p] and hardware.chip(p) == chip}


def _name_ends(short: dict[Part, tuple[int, int]], what: str, switched: bool) -> Iterator[Evidence]:
    """A lost link is missing at both its ends. Several that share a device name that device."""
    lost = {part: wanted - count for part, (count, wanted) in short.items()}
    culprits: list[tuple[Part, ...]] = [(part,) for part in lost]
    if len(lost) > 1 and not switched:
        worst, *others = sorted(lost, key=lambda part: -lost[part])
        if len(others) == 1 and lost[worst] == lost[others[0]]:
            culprits = [tuple(sorted(lost, key=str))]
        elif lost[worst] >= sum(lost[part] for part in others):
            culprits = [(worst,)]
    for parts in culprits:
        count, wanted = short[parts[0]]
        text = f"{'each end has' if len(parts) == 2 else 'has'} {count} of {wanted} {what}"
        yield Evidence(
            "wiring",
            parts,
            text,
            (),
            1 - count / wanted,
            LINK_CAUSE,
            needs_peers=True,
            whole_host=True,
        )


def idle_links(hosts: list[Host]) -> Iterator[Evidence]:
    """Unbridged cards report that too, so it takes like hosts or a baseline to make it a fault."""
    idle = [
        host.name
        for host in hosts
        if len(devices := main_devices(host)) > 1
        and all(device.down_links and not device.active_links for device in devices)
    ]
    if idle:
        text = f"no link between the devices of {some(idle, 3)} is active"
        yield Evidence("topology", (), f"{text}: a fault, unless they have no bridge", fault=False)


def missing_ports(host: Host, expected: Inventory) -> Iterator[Evidence]:
    own, parts = inventories.of_host(host).ports, (Part(host.name),)
    for layer, wanted in expected.ports.items():
        if layer == "RDMA" or host.ports is None:  # one side knows only the adapters' names
            rates, wanted = [0.0] * len(host.rdma), [0.0] * len(wanted)
        else:
            rates = own.get(layer, [])
        ports = [port for port in host.ports or [] if port.link_layer in (layer, None)]
        if len(rates) < len(wanted):
            named = tuple(port.name for port in ports if not port.active)
            text = f"has {len(rates)} of {counted(len(wanted), f'active {layer} port')}"
            text += f" ({some(named)} down)" if named else ""
        elif slower := [(a, b) for a, b in zip(rates, wanted, strict=False) if 0 < a < b]:
            rate, full = slower[0]
            named = tuple(port.name for port in ports if port.active and port.gbps == rate)
            text = f"has {some(named)} at {rate:g} of {full:g} Gbit/s"
        else:
            continue
        cause = "check the adapter, its cable and its switch port"
        yield Evidence("wiring", parts, text, cause=cause, needs_peers=True, ports=named)


def missing_fabric(hosts: list[Host]) -> Iterator[Evidence]:
    """A device that has not joined the fabric of its like."""
    devices = [(host, device) for host in hosts for device in main_devices(host)]
    joined = Counter(device.name for _, device in devices if device.fabric)
    every = Counter(device.name for _, device in devices)
    partner = next((Part(host.name) for host, device in devices if device.fabric), None)
    for host, device in devices:
        if partner and not device.fabric and 2 * joined[device.name] >= every[device.name]:
            text = "has not joined the NVLink fabric between hosts, unlike identical devices"
            cause = "the fabric manager has not registered it: see that service's log"
            yield Evidence(
                "wiring", (part_of(host, device),), text, cause=cause, partners=(partner,)
            )
