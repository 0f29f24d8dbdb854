"""The PCI tree, from sysfs."""

from __future__ import annotations

import os
import re
from pathlib import Path

from chipmark.base import machine
from chipmark.base.machine import read
from chipmark.base.results.model import Topology

GIGATRANSFERS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}  # a lane: the generation
_AER_FILES = {
    "pcie_corrected": "aer_dev_correctable",
    "pcie_nonfatal": "aer_dev_nonfatal",
    "pcie_fatal": "aer_dev_fatal",
}
_ADDRESS = re.compile(r"\w+:\w\w:\w\w\.\w")
# The switches inside a GPU's own package: AMD's, and Intel's.
_OWN_BRIDGE = re.compile(r"0x1002:|0x1022:0x150[01]|0x8086:0x(4fa[0-4]|e2f[0-9a-f]|0bdd)")


def folder(address: str | None) -> Path | None:
    path = machine.SYS / "bus/pci/devices" / (address or "unknown")
    return path.resolve() if path.exists() else None


def path_between(first: str | None, second: str | None) -> Topology | None:
    one, other = folder(first), folder(second)
    if one is None or other is None:
        return None
    # Devices under one root port hang on a switch.
    if _ADDRESS.fullmatch(Path(os.path.commonpath([one, other])).name):
        return "same switch"
    nodes = {read(each / "numa_node") for each in (one, other)}
    if nodes & {"", "-1"}:
        return None
    return "same socket" if len(nodes) == 1 else "across sockets"


def slot(address: str | None) -> tuple[int | None, int | None]:
    """The lanes and the generation that both a card and the port above it are built for."""
    if (card := folder(address)) is None:
        return None, None
    while _OWN_BRIDGE.match(_identity(card.parent)):
        card = card.parent
    widths = [read(each / "max_link_width") for each in (card, card.parent)]
    speeds = [read(each / "max_link_speed").partition(" ")[0] for each in (card, card.parent)]
    generations = [GIGATRANSFERS.get(speed.removesuffix(".0"), 0) for speed in speeds]
    lanes = [int(width) if width.isdigit() and int(width) <= 32 else 0 for width in widths]
    return min(lanes) or None, min(generations) or None


def errors(address: str | None) -> dict[str, int]:
    """The kernel's AER totals. A link's errors may show at either end, so the port above counts."""
    totals: dict[str, int] = {}
    if (own := folder(address)) is None:
        return totals
    for name, file in _AER_FILES.items():
        for end in (own, own.parent):
            if match := re.search(r"^TOTAL_ERR_\w+ (\d+)", read(end / file), re.M):
                totals[name] = totals.get(name, 0) + int(match[1])
    return totals


def count_alike(address: str | None) -> int | None:
    """The functions on the bus that have this one's vendor and device ID."""
    if (own := folder(address)) is None:
        return None
    everything = (machine.SYS / "bus/pci/devices").iterdir()
    return sum(_identity(each) == _identity(own) for each in everything)


def _identity(function: Path) -> str:
    return f"{read(function / 'vendor')}:{read(function / 'device')}"
