"""The xGMI links between AMD GPUs, from the kernel driver's topology."""

from __future__ import annotations

from pathlib import Path

from chipmark.base import machine
from chipmark.base.results.model import Device

XGMI = 11  # an io_link's type


def add_links(device: Device) -> None:
    """A direct link's width is its maximum bandwidth over its minimum. Routed pairs have none."""
    nodes = {node.name: node for node in (machine.SYS / "class/kfd/kfd/topology/nodes").glob("*")}
    addresses = {name: _address(_properties(node)) for name, node in nodes.items()}
    own = [nodes[name] for name, address in addresses.items() if address and address == device.pci]
    if len(own) != 1:
        return
    links_to = {}
    for link in map(_properties, own[0].glob("io_links/*")):
        if link.get("type") == XGMI and link.get("min_bandwidth"):
            partner = addresses.get(str(link["node_to"])) or f"node {link['node_to']}"
            links_to[partner] = link["max_bandwidth"] // link["min_bandwidth"]
    if links_to:
        device.links_to, device.switched = links_to, False
        device.active_links = sum(links_to.values())


def _properties(folder: Path) -> dict[str, int]:
    lines = map(str.split, machine.read(folder / "properties").splitlines())
    return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdigit()}


def _address(node: dict[str, int]) -> str | None:
    if not (place := node.get("location_id")):  # a processor, or a GPU that the job may not see
        return None
    return machine.format_pci(node.get("domain", 0), place >> 8, place >> 3 & 31, place & 7)
