"""Error counters and Xid events, from NVML. None of them needs root."""

from __future__ import annotations

import ctypes
from collections import Counter
from functools import cache
from typing import Any

from chipmark.base.results.model import Device
from chipmark.vendors.nvidia import nvml

# Field IDs of nvml.h. Where there are several, generations differ, and each chip has one of them.
FIELDS = {
    "ecc_corrected": [3],
    "ecc_uncorrected": [4],
    "ecc_corrected_lifetime": [5],
    "ecc_uncorrected_lifetime": [6],
    "pages_retired": [29, 30],
    "remaps_corrected": [142],
    "remaps_uncorrected": [143],
    "remap_pending": [31, 144],
    "remap_failed": [145],
    "recovery_action": [230],
    "pcie_replays": [94],
    "pcie_corrected": [173],
    "pcie_nonfatal": [179],
    "pcie_fatal": [180],
}
# Ampere and later count for each link, and earlier chips for the whole device.
LINK_FIELDS = {
    "link_replays": [161],
    "link_recoveries": [162, 215],
    "link_crc_errors": [163],
}
ALL_LINKS_FIELDS = {"link_replays": [52], "link_recoveries": [59], "link_crc_errors": [38, 45]}
XID_EVENTS = 0x8
HARDWARE_XIDS = {48, 56, 57, 58, 62, 63, 64, 65, 68, 69, 73, 74, 79, 80, 81, 92, 95}
HARDWARE_XIDS |= {119, 120, 140, 143}
MAX_EVENTS = 1000  # in one reading


def read(device: Device) -> dict[str, int]:
    handle = nvml.handle_of(device)
    if handle is None:
        return {}
    links = range((device.active_links or 0) + (device.down_links or 0))
    by_link = {
        name: [(field, link) for field in fields for link in links]
        for name, fields in LINK_FIELDS.items()
    }
    totals = _sums(handle, FIELDS) | (_sums(handle, by_link) or _sums(handle, ALL_LINKS_FIELDS))
    return totals | _sram(handle) | _xid_events(device.uuid).count()


def _sums(handle: Any, fields: dict[str, list[Any]]) -> dict[str, int]:
    names = [name for name, own in fields.items() for _ in own]
    values = nvml.fields(handle, [field for own in fields.values() for field in own])
    totals: dict[str, int] = {}
    for name, value in zip(names, values, strict=True):
        if value is not None:
            totals[name] = totals.get(name, 0) + value
    return totals


def _sram(handle: Any) -> dict[str, int]:
    status = nvml.structure("c_nvmlEccSramErrorStatus_v1_t")
    if (
        status is None
        or nvml.ask("DeviceGetSramEccErrorStatus", handle, ctypes.byref(status)) is None
    ):
        return {}
    return {
        "sram_corrected": status.volatileCor,
        "sram_uncorrected": status.volatileUncParity + status.volatileUncSecDed,
        "sram_worn_out": status.bThresholdExceeded,
    }


class _XidEvents:
    """Those since its construction. Earlier ones are only in the kernel's log."""

    def __init__(self, handle: Any) -> None:
        self._seen: Counter[str] = Counter()
        self._events = nvml.ask("EventSetCreate")
        nvml.ask("DeviceRegisterEvents", handle, XID_EVENTS, self._events)

    def count(self) -> dict[str, int]:
        for _ in range(MAX_EVENTS):
            if (event := nvml.ask("EventSetWait_v2", self._events, 0)) is None:
                break
            code = event.eventData
            self._seen[f"xid_{code}" if code in HARDWARE_XIDS else f"program_xid_{code}"] += 1
        return dict(self._seen)


@cache
def _xid_events(uuid: str | None) -> _XidEvents:
    return _XidEvents(nvml.handle_of(Device(index=0, name="", uuid=uuid)))
