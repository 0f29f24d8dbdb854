"""Facts and telemetry from Cambricon's libcndev."""

from __future__ import annotations

from ctypes import Structure, byref, c_char, c_int32, c_int64, c_uint16, c_uint32, c_uint64
from typing import Any

from chipmark.base.machine import format_pci
from chipmark.base.plugins import native
from chipmark.base.plugins.monitor import Die, Monitor
from chipmark.base.results.sensors import Reading

VERSION = 6  # of the structures that start with one


class _Count(Structure):
    _fields_ = (("version", c_int32), ("number", c_uint32))


class _Uuid(Structure):
    _fields_ = (("version", c_int32), ("text", c_char * 37), ("short", c_uint64))


class _Pcie(Structure):
    _fields_ = (
        ("ids", c_uint32 * 2),
        ("vendors", c_uint16 * 2),
        ("domain", c_uint32),
        ("bus", c_uint32),
        ("device", c_uint32),
        ("function", c_uint32),
        ("more", c_uint32 * 9),
    )


class _Power(Structure):
    _fields_ = (("watts", c_int32), ("more", c_int32 * 20))


class _Heat(Structure):
    _fields_ = (
        ("version", c_int32),
        ("parts", c_int32 * 29),
        ("chip", c_int32),
        ("more", c_int32 * 6),
    )


class _Memory(Structure):
    _fields_ = (("total_mib", c_int64), ("used_mib", c_int64), ("more", c_int64 * 20))


class Cndev(Monitor):
    def __init__(self) -> None:
        self._library = library = native.load(["libcndev.so"])
        started = native.succeeds(library, "cndevInit", 0)
        count = started and self._get("DeviceCount", _Count(VERSION))
        self._handles: dict[str, int] = {}
        dies = {}
        for index in range(count.number if count else 0):
            handle = c_int32()
            if native.succeeds(library, "cndevGetDeviceHandleByIndex", index, byref(handle)):
                self._handles[str(index)] = handle.value
                uuid = self._get("UUID", _Uuid(VERSION), handle)
                pci = self._get("PCIeInfoV2", _Pcie(), handle)
                dies[str(index)] = Die(
                    uuid=uuid and f"MLU-{uuid.text.decode(errors='replace')}",
                    pci=pci and format_pci(pci.domain, pci.bus, pci.device, pci.function),
                )
        super().__init__(dies)

    def readings(self, key: str) -> dict[str, Reading]:
        handle = self._handles[key]
        power = self._get("DevicePowerInfo", _Power(), handle)
        heat = self._get("TemperatureInfo", _Heat(VERSION), handle)
        memory = self._get("MemoryUsageV2", _Memory(), handle)
        reading = Reading(
            power_w=(power and power.watts) or None,
            temperature_c=heat.chip if heat and heat.chip > 0 else None,
            memory_mib=memory and memory.used_mib,
        )
        return {key: reading}

    def _get(self, what: str, answer: Structure, *device: object) -> Any:
        found = native.succeeds(self._library, f"cndevGet{what}", byref(answer), *device)
        return answer if found else None
