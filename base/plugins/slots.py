"""Slots: the places where a case can run, and ways to group them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict

from chipmark.base.grouping import grouped
from chipmark.base.results.model import Device, Member


class Slot(BaseModel):
    """One worker's place: a rank on a device of a host."""

    model_config = ConfigDict(defer_build=True)

    rank: int
    host: str
    machine: str  # equal on "hosts" that are one machine
    device: Device
    share: int = 0
    sharers: int = 1  # ranks on this device
    neighbours: int = 1  # ranks that draw on this machine's memory

    @property
    def member(self) -> Member:
        return Member(
            host=self.host, rank=self.rank, device=self.device.index, uuid=self.device.uuid
        )

    def __str__(self) -> str:
        return f"rank {self.rank} on {self.host}"


Round = list[tuple[Slot, Slot]]  # pairs that run at once


def by_host(slots: Iterable[Slot]) -> list[list[Slot]]:
    return grouped(slots, lambda slot: slot.host)


def one_per_machine(slots: Iterable[Slot]) -> list[list[Slot]]:
    """Rounds in which no two slots are on one machine."""
    machines = grouped(slots, lambda slot: slot.machine)
    return [list(filter(None, turn)) for turn in itertools.zip_longest(*machines)]


def pairs_in_turn(hosts: Iterable[Sequence[Slot]]) -> list[Round]:
    """Every pair of each host. They share switches, so a round has one pair from each host."""
    turns = itertools.zip_longest(*(itertools.combinations(host, 2) for host in hosts))
    return [list(filter(None, turn)) for turn in turns]


def like_devices(host: Sequence[Slot]) -> list[Slot]:
    """The host's devices without an odd one, such as a display card."""
    name, count = Counter(slot.device.name for slot in host).most_common(1)[0]
    return [slot for slot in host if slot.device.name == name or count == 1]
