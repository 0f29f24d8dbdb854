"""Facts and telemetry from a vendor's command-line tool."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from chipmark.base.machine import pci_address
from chipmark.base.plugins.tools import poll
from chipmark.base.results.model import Device
from chipmark.base.results.sensors import Reading

Value = TypeVar("Value")


def poll_json(*command: str) -> Any:
    """The JSON in a tool's output, after any lines of warnings; None if there is none."""
    output = poll(*command)
    start = re.search(r"^(\{|\[\s*\{)", output, re.MULTILINE)
    text = output[start.start() :] if start else ""
    for attempt in (text, re.sub(r'(["}])\s+(?=")', r"\1,", text)):  # hy-smi leaves out commas
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(attempt)[0]
    return None


def answer(query: Callable[[], Value]) -> Value | None:
    """From a vendor's Python binding, which raises for what a chip or a release lacks."""
    try:
        return query()
    except Exception:
        return None


def dig(tree: Any, *keys: str) -> Any:
    """A value deep in JSON. Tools put `N/A` in the place of any branch."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def number(cell: object) -> float | None:
    """The number in a cell such as `41 W` or `(1502Mhz)`; None for `N/A` and its kin."""
    match = re.match(r"[\s(]*(\d+\.?\d*)", str(cell))
    return float(match[1]) if match else None


def known(cell: object) -> str | None:
    """A cell's text, unless it is `N/A`, `[Not Supported]`, zeros or the like."""
    text = str(cell or "").strip()
    return None if re.fullmatch(r"\[?(n/a|not .*|unknown.*|[0x-]*)\]?", text, re.I) else text


def bus_address(cell: object) -> str | None:
    match = re.search(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", str(cell), re.I)
    return pci_address(match[0]) if match else None


@dataclass
class Die:
    """What the tool lists as one device."""

    uuid: str | None = None
    pci: str | None = None
    card: str | None = None  # the same for dies on one board
    serial: str | None = None
    firmware: str | None = None


class Monitor:
    """A subclass fills `dies` as it is built, outside any timed region, and gives `readings`."""

    numbers_as_torch = False  # the keys of `dies` are the runtime's own device numbers

    def __init__(self, dies: Mapping[str, Die] | None = None, driver: str | None = None) -> None:
        self.dies = dies or {}  # by the tool's own name for each, in its order
        self.driver = driver
        self._keys: dict[int, str] = {}  # by torch's index
        self._guessed: set[int] = set()  # those found only by their order

    def readings(self, key: str) -> Mapping[str, Reading]:
        """A reading of this die, and of any others that the same query gives."""
        return {}

    def errors(self, key: str) -> Mapping[str, int]:
        """This die's error counters."""
        return {}

    def counters(self, device: Device) -> Mapping[str, int]:
        key = None if device.index in self._guessed else self._keys.get(device.index)
        return self.errors(key) if key else {}

    def join(self, devices: list[Device], masks: Sequence[str] = ()) -> list[Device]:
        """Find torch's devices among the tool's, and add what only the tool knows."""
        order = self._visible(masks)
        for place, device in enumerate(devices):
            # The two may number devices differently, so the order is the last resort.
            key = self._identify(device)
            if key is None and len(order) == len(devices):
                key = order[place]
                if len(self.dies) > 1 and not self.numbers_as_torch:
                    self._guessed.add(device.index)
            if key:
                self._keys[device.index] = key
        for device in devices:
            if key := self._keys.get(device.index):
                die, whole = self.dies[key], not self._is_split(key)
                device.card, device.partial = die.card, device.partial or not whole
                if device.index not in self._guessed:  # a finding must not name another's slot
                    device.uuid = device.uuid or (die.uuid if whole else None)
                    device.pci = device.pci or die.pci
                    device.serial = die.serial
                    device.firmware = die.firmware
        return devices

    def read(self, device: Device) -> Reading | None:
        key = self._keys.get(device.index, "")
        readings = self.readings(key) if key else {}
        if key not in readings:
            return None
        own, card = readings[key], self.dies[key].card
        if device.index in self._guessed:  # a narrow link would be held against this device
            own = own.model_copy(update={"pcie_width": None, "pcie_gen": None})
        if self._is_split(key):
            return own.model_copy(
                update={"power_w": None, "card_power_w": own.power_w, "memory_mib": None}
            )
        mates = [
            readings[each] for each in readings if card and self.dies.get(each, Die()).card == card
        ]
        watts = [each.power_w for each in mates if each.power_w]
        board = next((each.card_power_w for each in [own, *mates] if each.card_power_w), None)
        # Where only one die of a card reports power, it is the whole card's.
        if len(mates) > len(watts) == 1:
            return own.model_copy(update={"power_w": None, "card_power_w": board or watts[0]})
        return own.model_copy(update={"card_power_w": board})

    def _identify(self, device: Device) -> str | None:
        dies, uuid = self.dies.items(), device.uuid
        by_uuid = [
            key for key, die in dies if uuid and (die.uuid or "").lower().endswith(uuid.lower())
        ]
        by_bus = [key for key, die in dies if device.pci and die.pci == device.pci]
        matches = by_uuid or by_bus
        return matches[0] if len(matches) == 1 else None

    def _is_split(self, key: str) -> bool:
        return list(self._keys.values()).count(key) > 1

    def _visible(self, masks: Sequence[str]) -> list[str]:
        """The dies that the masks leave, each mask choosing among what the last one left."""
        keys = list(self.dies)
        for mask in dict.fromkeys(masks):  # schedulers set several variables to one value
            names = {str(place): key for place, key in enumerate(keys)}
            names |= {uuid: key for key in keys if (uuid := self.dies[key].uuid)}
            keys = [names[entry] for entry in mask.replace(" ", "").split(",") if entry in names]
        return keys
