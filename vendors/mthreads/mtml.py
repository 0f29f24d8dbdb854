"""Facts and telemetry from Moore Threads' own binding: `pip install mthreads-ml-py`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from chipmark.base.machine import format_pci
from chipmark.base.plugins.monitor import Die, Monitor, answer, known
from chipmark.base.plugins.nvml import watts
from chipmark.base.results.sensors import Reading
from chipmark.base.settings.values import MIB


class Mtml(Monitor):
    def __init__(self) -> None:
        self._handles: dict[str, Any] = {}
        super().__init__(answer(self._find_dies))
        if self.dies:
            mtml = self._mtml
            self.driver = answer(
                lambda: mtml.mtmlSystemGetDriverVersion(mtml.mtmlLibraryInitSystem())
            )

    def _find_dies(self) -> dict[str, Die]:
        self._mtml = mtml = import_module("pymtml")
        mtml.mtmlLibraryInit()
        for index in range(mtml.mtmlLibraryCountDevice()):
            self._handles[str(index)] = mtml.mtmlLibraryInitDeviceByIndex(index)
        return {key: self._die(handle) for key, handle in self._handles.items()}

    def _die(self, handle: Any) -> Die:
        mtml = self._mtml
        pci = mtml.mtmlDeviceGetPciInfo(handle)
        return Die(
            uuid=mtml.mtmlDeviceGetUUID(handle),
            pci=format_pci(pci.segment, pci.bus, pci.device),
            serial=known(answer(lambda: mtml.mtmlDeviceGetSerialNumber(handle))),
            firmware=known(answer(lambda: mtml.mtmlDeviceGetVbiosVersion(handle))),
        )

    def readings(self, key: str) -> dict[str, Reading]:
        mtml, handle = self._mtml, self._handles[key]
        with mtml.mtmlGpuContext(handle) as gpu, mtml.mtmlMemoryContext(handle) as memory:
            reading = Reading(
                clock_mhz=answer(lambda: mtml.mtmlGpuGetClock(gpu)),
                power_w=watts(answer(lambda: mtml.mtmlDeviceGetPowerUsage(handle))),
                temperature_c=answer(lambda: mtml.mtmlGpuGetTemperature(gpu)),
                memory_mib=answer(lambda: mtml.mtmlMemoryGetUsed(memory) / MIB),
            )
        return {key: reading}
