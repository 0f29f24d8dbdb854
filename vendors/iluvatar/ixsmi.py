"""Facts and telemetry from `ixsmi --query-gpu`."""

from __future__ import annotations

import csv
from typing import Any

from chipmark.base.plugins.monitor import Die, Monitor, bus_address, known, number
from chipmark.base.plugins.tools import poll
from chipmark.base.results.sensors import Reading

DIES_PER_CARD = 2
# A reading's field, and its names in ixsmi. They differ between CoreX releases.
SENSORS = {
    "clock_mhz": ["clocks.current.sm"],
    "power_w": ["gpu.power.draw", "power.draw"],
    "card_power_w": ["board.power.draw"],
    "temperature_c": ["temperature.gpu"],
    "memory_mib": ["memory.used"],
}


def query(*fields: str) -> dict[str, list[str]]:
    """Each die's cells, by its index. One unknown field fails the whole query."""
    output = poll("ixsmi", f"--query-gpu={','.join(('index', *fields))}", "--format=csv,noheader")
    rows = csv.reader(output.splitlines(), skipinitialspace=True)
    return {row[0]: row[1:] for row in rows if len(row) == len(fields) + 1 and row[0].isdigit()}


class Ixsmi(Monitor):
    def __init__(self) -> None:
        indices = list(query("name"))

        def column(field: str) -> dict[str, str | None]:
            rows = query(field) if indices else {}
            return {index: known(cell) for index, (cell,) in rows.items()}

        uuids, buses, serials = map(column, ("uuid", "pci.bus_id", "serial"))
        dies = {}
        for index in indices:
            # A card's dies share its serial number. One that more dies share is a placeholder.
            serial = serials.get(index)
            card = serial if list(serials.values()).count(serial) <= DIES_PER_CARD else None
            dies[index] = Die(uuids.get(index), bus_address(buses.get(index)), card, card)
        super().__init__(dies, next(iter(column("driver_version").values()), None))
        found = {key: next(filter(column, names), None) for key, names in SENSORS.items()}
        self._fields = {key: name for key, name in found.items() if name}

    def readings(self, key: str) -> dict[str, Reading]:
        readings = {}
        for index, cells in query(*self._fields.values()).items():
            values: dict[str, Any] = dict(zip(self._fields, map(number, cells), strict=True))
            readings[index] = Reading(**values)
        return readings
