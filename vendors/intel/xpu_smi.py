"""Facts and telemetry from Intel's `xpu-smi`."""

from __future__ import annotations

import csv
import os
from typing import Any

from chipmark.base.plugins.monitor import Die, Monitor, bus_address, dig, number, poll_json
from chipmark.base.plugins.tools import poll
from chipmark.base.results.model import Device
from chipmark.base.results.sensors import Reading

# A reading's field, its metric's number, and how its heading starts in xpu-smi 1 and 2.
SENSORS = {
    "power_w": (1, ("GPU Power", "power.draw")),
    "clock_mhz": (2, ("GPU Frequency", "clocks.current.graphics")),
    "temperature_c": (3, ("GPU Core Temperature", "temperature.gpu")),
    "memory_mib": (18, ("GPU Memory Used", "memory.used")),
}
TWO_TILES = ("0xb69", "0xbd0", "0xbd4", "0xbd5", "0xbd6", "0xbd7", "0xbd8")  # PCI device IDs


class XpuSmi(Monitor):
    """A die is `card` or `card/tile`: torch shows each tile as a device, and the tool does not."""

    def __init__(self) -> None:
        flat = os.environ.get("ZE_FLAT_DEVICE_HIERARCHY") != "COMPOSITE"
        dies: dict[str, Die] = {}
        for card in dig(poll_json("xpu-smi", "discovery", "-j"), "device_list") or ():
            key, pci = str(dig(card, "device_id")), bus_address(dig(card, "pci_bdf_address"))
            if flat and dig(card, "pci_device_id") in TWO_TILES:
                dies |= {f"{key}/{tile}": Die(pci=pci, card=pci) for tile in (0, 1)}
            else:
                dies[key] = Die(pci=pci)
        super().__init__(dies)

    def readings(self, key: str) -> dict[str, Reading]:
        card, _, tile = key.partition("/")
        metrics = ",".join(str(metric) for metric, _ in SENSORS.values())
        where = ["-d", card, *(["-t", tile] if tile else [])]
        if values := _dump(*where, "-m", metrics, "-n", "1"):
            return {key: Reading(**values)}
        # xpu-smi 2 has other flags, and reads only whole cards.
        values = _dump("--device", card, "--metrics", metrics, "--number", "1")
        if values and tile:
            values |= {"card_power_w": values.get("power_w"), "power_w": None, "memory_mib": None}
        return {key: Reading(**values)} if values else {}

    def _identify(self, device: Device) -> str | None:
        """The last byte of a tile's UUID counts the card's tiles from 1."""
        tiles = [key for key, die in self.dies.items() if device.pci and die.card == device.pci]
        ending = (device.uuid or "")[-2:]
        if len(tiles) == 2 and ending in ("01", "02"):
            return tiles[int(ending) - 1]
        return super()._identify(device)


def _dump(*flags: str) -> dict[str, Any]:
    lines = poll("xpu-smi", "dump", *flags).splitlines()
    rows = list(csv.DictReader(lines, skipinitialspace=True, restkey=""))
    return {
        field: number(cell)
        for heading, cell in (rows[-1] if rows else {}).items()
        for field, (_, starts) in SENSORS.items()
        if heading.startswith(starts)
    }
