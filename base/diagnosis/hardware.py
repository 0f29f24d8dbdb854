"""What a result tells of its hardware, from the inventory or else from the telemetry."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import cache, cached_property
from typing import NamedTuple

from chipmark.base.errors import UsageError
from chipmark.base.plugins.chips import find_chip
from chipmark.base.plugins.registry import installed
from chipmark.base.results.model import Device, Host, Result
from chipmark.base.results.parts import Part, Parts, hosts_of, links_of, parts_of


class PcieLink(NamedTuple):
    """Its best state under load, and the most that the driver thinks possible. 0 is unknown."""

    width: int = 0
    max_width: int = 0
    gen: int = 0
    max_gen: int = 0


class Hardware(Parts):
    def __init__(self, result: Result) -> None:
        super().__init__(result.hosts)
        self._result = result

    @cached_property
    def pcie(self) -> dict[Part, PcieLink]:
        states: dict[Part, set[tuple[int | None, ...]]] = {}
        for row in self._result.results:
            if row.device is not None and (seen := row.telemetry):
                state = (seen.pcie_width, seen.pcie_max_width, seen.pcie_gen, seen.pcie_max_gen)
                states.setdefault(Part.of(row), set()).add(state)
        return {
            part: PcieLink(*(max(n or 0 for n in values) for values in zip(*seen, strict=True)))
            for part, seen in states.items()
        }

    @cached_property
    def bridged(self) -> dict[Part, dict[Part, int | None]]:
        """For each device with measured pairs: its bridged partners, and the links to each."""
        partners: dict[Part, dict[Part, int | None]] = {}
        for row in self._result.results:
            if row.pairs and row.status == "ok" and len(hosts_of(row)) == 1 and not row.shared:
                for end in parts_of(row):
                    partners.setdefault(end, {})
                for pair, one, other in links_of(row):
                    if pair.topology == "bridged":
                        partners[one][other] = partners[other][one] = pair.links
        return partners

    def slot(self, part: Part) -> tuple[int, int]:
        """The lanes and the generation that a device should have. 0 is unknown."""
        device = self.device(part)
        if device and device.slot_width and not device.passed_through:
            return device.slot_width, device.slot_gen or 0
        link = self.pcie.get(part, PcieLink())
        if part in self._narrow_by_design:
            return link.width, link.max_gen
        widths = (link.max_width, device.slot_width if device else None)
        return min(filter(None, widths), default=0), link.max_gen

    @cached_property
    def _narrow_by_design(self) -> set[Part]:
        """The driver's maximum is the card's. Many that are narrow alike sit in narrow slots."""
        seen = {part: link for part, link in self.pcie.items() if link.width}
        by_position = Counter((self.position(p), link.width) for p, link in seen.items())
        by_host = Counter((part.host, link.width) for part, link in seen.items())
        positions, hosts = Counter(map(self.position, seen)), Counter(part.host for part in seen)
        narrow = set()
        for part, link in seen.items():
            place, device = self.position(part), self.device(part)
            if positions[place] > 1:
                usual = 2 * by_position[place, link.width] > positions[place]
            elif hosts[part.host] > 1:
                usual = 2 * by_host[part.host, link.width] >= max(hosts[part.host], 4)
            else:
                usual = bool(device and device.passed_through)
            if usual and link.width < link.max_width:
                narrow.add(part)
        return narrow

    def position(self, part: Part) -> Hashable:
        """The same for the like device in the same place of another host."""
        device = self.device(part)
        return (device.name, position_in_host(device)) if device else part.device

    def has_uneven_links(self, device: Device) -> bool:
        """Boards of cards with two dies, such as the MI250, are uneven by design."""
        return device.dies > 1 or _dies(self._result.vendor or "", device.name) > 1


def position_in_host(device: Device) -> str:
    """A job's own numbering starts at 0 whichever cards it gets, so the bus says more."""
    return device.pci or str(device.index)


def part_of(host: Host, device: Device) -> Part:
    return Part(host.name, device.index, device.uuid)


def main_devices(host: Host) -> list[Device]:
    """Those of its most common chip, so that a display card changes nothing."""
    names = Counter(device.name for device in host.devices).most_common(1)
    return [device for device in host.devices if device.name == names[0][0]]


@cache
def _dies(vendor_name: str, name: str) -> int:
    vendor = installed().vendors.get(vendor_name)
    try:
        chip = find_chip(name, vendor.chips(), vendor_name) if vendor else None
    except UsageError:
        return 1
    return chip.dies if chip else 1
