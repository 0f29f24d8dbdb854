"""Facts, telemetry and error counters from libixml, which has NVML's function names."""

from __future__ import annotations

import sys
from ctypes import byref, c_uint, c_ulonglong
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from chipmark.base.plugins import native
from chipmark.base.plugins.monitor import Die, Monitor, bus_address, known, number
from chipmark.base.plugins.nvml import query, read_sensors
from chipmark.base.results.sensors import Reading
from chipmark.vendors.iluvatar import ixsmi

HEALTH_BITS = 0x7F  # SYSHUB, memory controller, heat, voltage, ECC, memory and PCIe errors


def _binding(library: Any) -> Any:
    """A copy of pynvml of our own, so that an NVIDIA card on this machine keeps NVIDIA's."""
    spec = spec_from_file_location("chipmark_ixml", import_module("pynvml").__file__)
    assert spec and spec.loader
    binding: Any = module_from_spec(spec)
    sys.modules[spec.name] = binding  # it looks itself up there
    spec.loader.exec_module(binding)
    binding.nvmlLib = library
    return binding


class Ixml(Monitor):
    """It knows no die where the library is absent."""

    def __init__(self) -> None:
        self._library = native.load(["libixml.so"])
        started = native.succeeds(self._library, "nvmlInit_v2")
        self._ask = ask = partial(query, _binding(self._library) if started else None)
        handles = (ask("DeviceGetHandleByIndex", n) for n in range(ask("DeviceGetCount") or 0))
        self._handles = {str(n): each for n, each in enumerate(handles) if each is not None}
        dies = {key: self._die(handle) for key, handle in self._handles.items()}
        for key, handle in self._handles.items():
            mates = [
                k
                for k, other in self._handles.items()
                if k == key or ask("DeviceOnSameBoard", handle, other)
            ]
            if len(mates) == ixsmi.DIES_PER_CARD:
                dies[key].card = dies[mates[0]].uuid or f"card of die {mates[0]}"
        super().__init__(dies, ask("SystemGetDriverVersion"))
        self._has_card_power = bool(dies and ixsmi.query("board.power.draw"))

    def _die(self, handle: Any) -> Die:
        pci = self._ask("DeviceGetPciInfo", handle)
        return Die(
            uuid=known(self._ask("DeviceGetUUID", handle)),
            pci=pci and bus_address(pci.busId),
            serial=known(self._ask("DeviceGetSerial", handle)),
            firmware=known(self._ask("DeviceGetVbiosVersion", handle)),
        )

    def readings(self, key: str) -> dict[str, Reading]:
        card = self.dies[key].card
        own = (k for k, die in self.dies.items() if k == key or (card and die.card == card))
        readings = {each: read_sensors(self._ask, self._handles[each]) for each in own}
        if self._has_card_power:  # the library has no query for it
            readings[key].card_power_w = number(ixsmi.query("board.power.draw").get(key, [""])[0])
        return readings

    def errors(self, key: str) -> dict[str, int]:
        handle, totals = self._handles[key], dict[str, int]()
        single, double, health = c_uint(), c_uint(), c_ulonglong()
        if native.succeeds(
            self._library, "ixmlDeviceGetEccErros", handle, byref(single), byref(double)
        ):
            totals |= {"ecc_corrected": single.value, "ecc_uncorrected": double.value}
        if native.succeeds(self._library, "ixmlDeviceGetHealth", handle, byref(health)):
            totals["health_flags"] = health.value & HEALTH_BITS
        if (replays := self._ask("DeviceGetPcieReplayCounter", handle)) is not None:
            totals["pcie_replays"] = replays
        return totals
