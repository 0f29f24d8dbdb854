"""Facts, telemetry and error counters from the Ascend driver's libdcmi."""

from __future__ import annotations

from ctypes import Structure, byref, c_char, c_int, c_uint, c_ulonglong
from typing import Any

from chipmark.base.machine import format_pci
from chipmark.base.plugins import native
from chipmark.base.plugins.monitor import Die, Monitor
from chipmark.base.results.sensors import Reading

LIBRARIES = (
    "libdcmi.so",
    "/usr/local/dcmi/libdcmi.so",
    "/usr/local/Ascend/driver/lib64/driver/libdcmi.so",
)
MAX_CARDS, AICORE_CLOCK, HBM = 64, 7, 2


class _Pcie(Structure):
    _fields_ = (
        ("ids", c_uint * 4),
        ("domain", c_int),
        ("bus", c_uint),
        ("device", c_uint),
        ("function", c_uint),
        ("reserved", c_char * 32),
    )


class _Hbm(Structure):
    _fields_ = (
        ("size", c_ulonglong),
        ("clock", c_uint),
        ("used", c_ulonglong),
        ("celsius", c_int),
        ("busy", c_uint),
    )


class _Ecc(Structure):
    _fields_ = (("enabled", c_int), ("single", c_uint), ("double", c_uint), ("more", c_uint * 16))


class Dcmi(Monitor):
    numbers_as_torch = True  # by logical ID

    def __init__(self) -> None:
        self._library = library = native.load(LIBRARIES)
        self._places: dict[str, tuple[int, int]] = {}
        count, cards = c_int(), (c_int * MAX_CARDS)()
        if native.succeeds(library, "dcmi_init"):
            native.succeeds(library, "dcmi_get_card_list", byref(count), cards, MAX_CARDS)
        dies = {}
        for card in cards[: count.value]:
            chips, logical = c_int(), c_int()
            native.succeeds(library, "dcmi_get_device_num_in_card", card, byref(chips))
            for chip in range(chips.value):
                if native.succeeds(library, "dcmi_get_device_logic_id", byref(logical), card, chip):
                    self._places[key := str(logical.value)] = (card, chip)
                    pci = self._get(key, "pcie_info_v2", _Pcie)
                    address = pci and format_pci(pci.domain, pci.bus, pci.device, pci.function)
                    dies[key] = Die(pci=address, card=f"card {card}" if chips.value > 1 else None)
        super().__init__({key: dies[key] for key in sorted(dies, key=int)})

    def readings(self, key: str) -> dict[str, Reading]:
        power, hbm = self._get(key, "power_info", c_int), self._get(key, "hbm_info", _Hbm)
        clock = self._get(key, "frequency", c_uint, AICORE_CLOCK)
        heat = self._get(key, "temperature", c_int)
        reading = Reading(
            clock_mhz=clock.value if clock else None,
            power_w=power.value / 10 if power else None,
            temperature_c=heat.value if heat else None,
            memory_mib=hbm and hbm.used,
            memory_temperature_c=(hbm and hbm.celsius) or None,
        )
        return {key: reading}

    def errors(self, key: str) -> dict[str, int]:
        ecc = self._get(key, "ecc_info", _Ecc, HBM)
        if not (ecc and ecc.enabled):
            return {}
        return {"ecc_corrected": ecc.single, "ecc_uncorrected": ecc.double}

    def _get(self, key: str, what: str, kind: Any, *options: int) -> Any:
        answer, function = kind(), f"dcmi_get_device_{what}"
        arguments = (*self._places[key], *options, byref(answer))
        return answer if native.succeeds(self._library, function, *arguments) else None
