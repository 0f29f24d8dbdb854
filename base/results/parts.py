"""The devices behind a result's rows, and how to name them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from chipmark.base.results.model import Device, Host, Member, Pair, Place, Row


class Part(NamedTuple):
    """A host, or one of its devices."""

    host: str
    device: int | None = None
    uuid: str | None = None

    @classmethod
    def of(cls, place: Row | Member | Place) -> Part:
        return cls(place.host or "", place.device, place.uuid)

    def __str__(self) -> str:
        return self.host if self.device is None else f"{self.host} device {self.device}"


class Parts:
    def __init__(self, hosts: Iterable[Host]) -> None:
        self.hosts = {host.name: host for host in hosts}
        # Under a launcher that shows each rank one device, every index on a host is 0.
        self._devices: dict[tuple[str | None, int | None, str | None], Device] = {
            (host.name, each.index, uuid): each
            for host in self.hosts.values()
            for each in host.devices
            for uuid in (None, each.uuid)
        }
        self._machines: dict[str | None, set[str | None]] = {}
        for host in self.hosts.values():
            for each in host.devices:
                self._machines.setdefault(each.uuid, set()).add(host.machine or host.hostname)

    def device(self, place: Row | Member | Part) -> Device | None:
        """For a group's row, its first member's."""
        if type(place) is Row and place.members:  # isinstance is slow for a pydantic model
            place = place.members[0]
        return self._devices.get((place.host, place.device, place.uuid))

    def identity(self, place: Row | Member | Part) -> Hashable:
        """The same for one device in any run. Some makers' UUIDs repeat from host to host."""
        if place.uuid and len(self._machines.get(place.uuid, ())) == 1:
            return place.uuid
        return place.host, place.uuid or place.device

    def chip(self, place: Row | Member | Part) -> str:
        device = self.device(place)
        return device.name if device else ""

    def model(self, place: Row | Member | Part) -> tuple[str, int | None]:
        """Equal for like devices. Slices of one chip are alike only at one size."""
        device = self.device(place)
        return self.chip(place), device.memory_bytes if device and device.partial else None


def names_of(host: Host) -> set[str]:
    """All that a user may call it, in lower case."""
    names = (host.name.rpartition("@")[2], host.hostname, host.variables.get("SLURMD_NODENAME"))
    full = {name.lower() for name in (host.name, *names) if name}
    return full | {name.partition(".")[0] for name in full if not name[0].isdigit()}


def place_name(row: Row) -> str:
    hosts = hosts_of(row)
    return f"{len(hosts)} hosts" if len(hosts) > 1 else str(Part.of(row)) or "no host"


def ends_of(row: Row) -> dict[int, Part]:
    """A group's devices, by rank."""
    return {member.rank: Part.of(member) for member in row.members or []}


def parts_of(row: Row) -> list[Part]:
    """A group's devices, or else the row's own device or host."""
    return list(map(Part.of, row.members)) if row.members else [Part.of(row)]


def devices_of(rows: Iterable[Row]) -> set[Part]:
    return {part for row in rows for part in parts_of(row) if part.device is not None}


def links_of(row: Row) -> Iterator[tuple[Pair, Part, Part]]:
    """Each pair, with its source and its destination."""
    ends = ends_of(row)
    for pair in row.pairs or ():
        if pair.source in ends and pair.destination in ends:
            yield pair, ends[pair.source], ends[pair.destination]


def hosts_of(row: Row) -> list[str]:
    if row.members:
        return list(dict.fromkeys(member.host for member in row.members))
    return [row.host] if row.host else []


def spans(numbers: Iterable[int]) -> str:
    """`0-3,6`."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    bounds = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in bounds)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Iterable[str], limit: int = 8) -> str:
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def present(*phrases: object) -> list[str]:
    """The phrases whose condition held, from expressions such as `shared and "shared device"`."""
    return [phrase for phrase in phrases if isinstance(phrase, str) and phrase]
