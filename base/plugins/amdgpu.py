"""Error counters in the sysfs files of AMD's kernel driver, and of those that derive from it."""

from __future__ import annotations

import re

from chipmark.base import pci
from chipmark.base.machine import read
from chipmark.base.results.model import Device

# A counter's name for each RAS block. The other blocks are the chip's own logic and SRAM.
BLOCKS = {
    "umc": {"ue": "ecc_uncorrected", "ce": "ecc_corrected"},
    "xgmi_wafl": {"ue": "link_uncorrected", "ce": "link_replays"},
}
OTHER_BLOCKS = {"ue": "sram_uncorrected", "ce": "sram_corrected"}


def counters(device: Device) -> dict[str, int]:
    if (folder := pci.folder(device.pci)) is None:
        return {}
    totals: dict[str, int] = {}
    files = {p.name.removeprefix("aca_"): p for p in folder.glob("ras/aca_*")}
    files |= {p.name.removesuffix("_err_count"): p for p in folder.glob("ras/*_err_count")}
    for block, path in files.items():
        for kind, count in re.findall(r"^(ue|ce): (\d+)", read(path), re.M):
            name = BLOCKS.get(block, OTHER_BLOCKS)[kind]
            totals[name] = totals.get(name, 0) + int(count)
    if (pages := folder / "ras/gpu_vram_bad_pages").exists():
        flags = re.findall(r": ([RPF])$", read(pages), re.M)
        # The driver sets its own limit on retired pages, which is far above NVIDIA's.
        totals |= {"bad_pages": flags.count("R"), "remap_pending": flags.count("P")}
        totals["remap_failed"] = flags.count("F")
    if (replays := read(folder / "pcie_replay_count")).isdigit():
        totals["pcie_replays"] = int(replays)
    return totals


def identify(device: Device) -> None:
    if folder := pci.folder(device.pci):
        device.serial = device.serial or read(folder / "serial_number") or None
        device.firmware = read(folder / "vbios_version") or None
