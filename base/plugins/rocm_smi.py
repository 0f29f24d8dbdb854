"""The JSON of `rocm-smi`, and of the tools that other vendors derive from it."""

from __future__ import annotations

import re
from typing import Any

from chipmark.base.plugins.monitor import Die, Monitor, bus_address, dig, known, number, poll_json
from chipmark.base.results.sensors import Reading
from chipmark.base.settings.values import MIB

SENSOR_FLAGS = ("--showpower", "--showtemp", "--showmeminfo", "vram")
# A reading's field, and its names in the output, best first. They differ between chips.
SENSORS = {
    "clock_mhz": ["sclk clock speed:"],
    "power_w": ["current socket graphics package power (w)", "average graphics package power (w)"],
    "temperature_c": ["temperature (sensor edge) (c)", "temperature (sensor junction) (c)"],
    "memory_mib": ["vram total used memory (mib)"],
}


class RocmSmi(Monitor):
    def __init__(self, program: str) -> None:
        self._program = program
        dies = {
            key: Die(
                pci=bus_address(card.get("pci bus")),
                card=(serial := known(card.get("serial number"))),
                serial=serial,
            )
            for key, card in self._cards("--showbus", "--showserial").items()
        }
        super().__init__(dies)
        # One unknown flag fails a whole query, so these two are tried on their own.
        self._flags = SENSOR_FLAGS + ("--showclocks",) * bool(dies and self._cards("--showclocks"))
        if dies:
            versions = poll_json(program, "--showdriverversion", "--json")
            self.driver = known(dig(versions, "system", "Driver version"))

    def readings(self, key: str) -> dict[str, Reading]:
        return {name: _reading(card) for name, card in self._cards(*self._flags).items()}

    def _cards(self, *flags: str) -> dict[str, dict[str, Any]]:
        output = poll_json(self._program, *flags, "--json")
        names = [name for name in output or () if re.fullmatch(r"card\d+", str(name))]
        names = [name for name in names if isinstance(output[name], dict)]
        return {
            name: {field.lower(): cell for field, cell in output[name].items()}
            for name in sorted(names, key=lambda name: int(name[4:]))
        }


def _reading(card: dict[str, Any]) -> Reading:
    values: dict[str, Any] = {}
    for field, names in SENSORS.items():
        numbers = (number(card.get(name)) for name in names)
        values[field] = next((each for each in numbers if each is not None), None)
    if (used := number(card.get("vram total used memory (b)"))) is not None:
        values["memory_mib"] = used / MIB
    return Reading(**values)
