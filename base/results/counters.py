"""Error counters: what a result keeps of them, and which values are a fault."""

from __future__ import annotations

import re
from typing import NamedTuple

from pydantic import Field

from chipmark.base.results.record import Record

SECOND, MINUTE, HOUR = 1, 60, 3600


class Counters(Record):
    """Of one device, or of one port of a network adapter. What cannot be read is left out."""

    device: int | None = None
    uuid: str | None = None
    port: str | None = None
    totals: dict[str, int] = Field(default_factory=dict)  # as last read
    rises: dict[str, dict[str, int]] = Field(default_factory=dict)  # by case, then by counter

    def rise(self, name: str) -> int:
        return sum(risen.get(name, 0) for risen in self.rises.values())


class Limit(NamedTuple):
    """A rise within the limit is a note."""

    meaning: str
    advice: str
    rise: int | None = 0  # the most that a healthy part gains. None: no rise is a fault
    period: int | None = None  # in so many seconds. None: in the whole run
    total: int | None = None  # from this total on it is a fault, however old the errors are


_MEMORY = "reset the device; if the errors return, replace it"
_SLOT = "reseat the card, and check its riser and slot"
_LINK = "check the links between the devices, and their switches"
_CABLE = "check the port's cable, transceiver and switch port"

# The limits follow DCGM, NVSentinel and Azure's node health checks.
LIMITS = {
    "ecc_uncorrected": Limit("uncorrected memory errors", _MEMORY, total=1),
    "ecc_corrected": Limit("corrected memory errors", _MEMORY, 1_000_000),
    "ecc_uncorrected_lifetime": Limit("uncorrected memory errors", _MEMORY),
    "ecc_corrected_lifetime": Limit("corrected memory errors", _MEMORY, None),
    "sram_uncorrected": Limit("uncorrected SRAM errors", _MEMORY, total=1),
    "sram_corrected": Limit("corrected SRAM errors", _MEMORY, 10_000),
    "sram_worn_out": Limit("too many SRAM errors in its life", "replace the device", total=1),
    "remaps_uncorrected": Limit("memory rows replaced after uncorrected errors", _MEMORY),
    "remaps_corrected": Limit("memory rows replaced after corrected errors", _MEMORY, None),
    "remap_pending": Limit("faulty memory that is still in use", "reset the device", total=1),
    "remap_failed": Limit("faulty memory that cannot be replaced", "replace the device", total=1),
    "pages_retired": Limit("retired memory pages", "replace the device", None, total=63),
    "bad_pages": Limit("retired memory pages", _MEMORY, None),
    "recovery_action": Limit("the driver asks for a reset", "reset the device or host", total=1),
    "health_flags": Limit("the driver reports a fault", "see the vendor's tool", total=1),
    "xid": Limit("hardware errors that the driver reported", "see the kernel's log"),
    "program_xid": Limit("errors that usually come from a program", "see the kernel's log", None),
    "pcie_replays": Limit("packets sent again over PCIe", _SLOT, 30, MINUTE),
    "pcie_corrected": Limit("corrected PCIe errors", _SLOT, None),
    "pcie_nonfatal": Limit("uncorrected PCIe errors", _SLOT),
    "pcie_fatal": Limit("fatal PCIe errors", _SLOT),
    "link_recoveries": Limit("restarts of a link between devices", _LINK),
    "link_uncorrected": Limit("uncorrected errors between devices", _LINK),
    "link_crc_errors": Limit("checksum errors between devices", _LINK, 100, SECOND),
    "link_replays": Limit("packets sent again between devices", _LINK, None),
    "link_downed": Limit("times that the port went down", _CABLE),
    "excessive_buffer_overrun_errors": Limit("buffer overruns", _CABLE),
    "local_link_integrity_errors": Limit("bursts of physical errors", _CABLE),
    "symbol_error": Limit("bit errors on the wire", _CABLE, 120, HOUR),
    "link_error_recovery": Limit("times that the link was trained again", _CABLE, 5, MINUTE),
    "port_rcv_errors": Limit("damaged packets received", _CABLE, 10, SECOND),
}
UNKNOWN = Limit("a counter of the vendor's own", "see the vendor's manual", None)


def limit_of(name: str) -> Limit:
    return LIMITS.get(re.sub(r"_\d+$", "", name), UNKNOWN)


def counts_events(name: str) -> bool:
    """A name with a code, such as xid_79, appears only with its first event."""
    return bool(re.search(r"_\d+$", name))
