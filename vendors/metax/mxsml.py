"""Facts and telemetry from MetaX's own binding, `pymxsml`."""

from __future__ import annotations

from importlib import import_module

from chipmark.base.plugins.monitor import Die, Monitor, answer, bus_address, known
from chipmark.base.plugins.nvml import watts
from chipmark.base.results.sensors import Reading

HOTSPOT = 0


class Mxsml(Monitor):
    def __init__(self) -> None:
        super().__init__(answer(self._find_dies))

    def _find_dies(self) -> dict[str, Die]:
        self._sml = sml = import_module("pymxsml")
        sml.mxSmlInit()
        facts = {str(n): sml.mxSmlGetDeviceInfo(n) for n in range(sml.mxSmlGetDeviceCount())}
        return {key: Die(known(each.uuid), bus_address(each.bdfId)) for key, each in facts.items()}

    def readings(self, key: str) -> dict[str, Reading]:
        sml, index = self._sml, int(key)
        reading = Reading(
            power_w=watts(
                answer(lambda: sum(way.power for way in sml.mxSmlGetBoardPowerInfo(index)))
            ),
            temperature_c=answer(lambda: sml.mxSmlGetTemperatureInfo(index, HOTSPOT) / 100),
            memory_mib=answer(lambda: sml.mxSmlGetMemoryInfo(index).vramUse / 1024),
        )
        return {key: reading}
