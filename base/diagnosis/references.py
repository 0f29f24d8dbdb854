"""Figures against a baseline, the shipped ones and the peak: a uniformly bad fleet shows here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from chipmark.base.diagnosis.evidence import (
    BASELINE,
    ROUGH_TOLERANCE,
    Evidence,
    best_value,
    confirmation,
    gap,
    owner,
    reference_tolerance,
    shortfall,
)
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.peers import excuse_far_worker
from chipmark.base.diagnosis.stalls import excuse_stall
from chipmark.base.plugins.chips import pcie_peak
from chipmark.base.plugins.registry import installed
from chipmark.base.results.conditions import has_own_workload
from chipmark.base.results.model import Row
from chipmark.base.results.parts import Part, Parts
from chipmark.base.results.tuning import DECIDING_SOFTWARE, Entry, read_entry

SHIPPED = "shipped"  # a key of Row.expected
SHIPPED_TOLERANCE = 0.15  # cards and their cooling differ more than two runs of one card


def shipped_figure(row: Row, parts: Parts, vendor: str | None) -> dict[str, float]:
    entry = _is_standard(row, parts) and _shipped_entries(vendor).get((parts.chip(row), row.case))
    if entry and (entry.unit, entry.method) == (row.unit, row.method):
        return {SHIPPED: entry.value}
    return {}


def against_references(
    rows: Iterable[Row], hardware: Hardware, vendor: str | None
) -> Iterator[Evidence]:
    for row in rows:
        if row.status != "ok" or row.value is None:
            continue
        if _is_standard(row, hardware):
            found = _under_shipped(row, hardware, vendor) or _under_floor(row, hardware)
            yield from [found] if found else []
        for name, expected in row.expected.items():
            allowed = reference_tolerance(row, row.quick or row.shared)
            if name != SHIPPED and (found := _short_of(row, expected, allowed, f"the {name}")):
                found.kind, found.baseline = "baseline", name.removeprefix(BASELINE)
                yield excuse_far_worker(excuse_stall(found, allowed))


def _under_shipped(row: Row, hardware: Hardware, vendor: str | None) -> Evidence | None:
    allowed = ROUGH_TOLERANCE if row.quick else SHIPPED_TOLERANCE
    expected = row.expected.get(SHIPPED)
    found = _short_of(row, expected, allowed, "chipmark's reference for this chip")
    if not found:
        return None
    entry = _shipped_entries(vendor).get((hardware.chip(row), row.case))
    if entry and entry.value == expected:
        found.cause = _other_software(entry, hardware.hosts[str(row.host)].software)
        case = installed().cases.get(row.case)
        if found.cause and case and row.kernel != entry.choice.get("kernel"):
            allowed = 1 - (1 - allowed) * (1 - case.kernel_margin(row.kernel))
    return excuse_stall(found, allowed) if (found.shortfall or 0) > allowed else None


def _under_floor(row: Row, hardware: Hardware) -> Evidence | None:
    if not (row.declared.floor and row.peak) or row.approximate:
        return None
    peak, floor = row.peak, row.declared.floor * (1 - ROUGH_TOLERANCE if row.quick else 1)
    if row.declared.component == "host link":
        device = hardware.device(row)
        # A slot that the inventory knows is already in the peak.
        if not (device and device.slot_width) or device.passed_through:
            peak = pcie_peak(peak, *hardware.slot(Part.of(row)))
    found = _short_of(row, peak, 1 - floor, "its peak")
    return found and excuse_stall(found, 1 - floor)


def _is_standard(row: Row, parts: Parts) -> bool:
    """Whether the whole chip ran the case as it ships."""
    device = None if row.members else parts.device(row)
    whole = device is not None and not device.partial and not row.shared
    return whole and row.status == "ok" and not has_own_workload(row)


def _short_of(row: Row, expected: float | None, allowed: float, what: str) -> Evidence | None:
    value = best_value(row)
    if not expected or (lost := shortfall(row, value, expected)) <= allowed:
        return None
    text = f"{row.case} is {gap(row, value, expected, what)}{confirmation(row)}"
    alone = row.figures.get("alone")
    well_alone = bool(alone and shortfall(row, alone.value, expected) <= allowed)
    return Evidence("reference", owner(row), text, [row], lost, whole_host=well_alone)


@cache
def _shipped_entries(vendor_name: str | None) -> dict[tuple[str, str], Entry]:
    vendor = installed().vendors.get(vendor_name or "")
    entries = {}
    for path in (vendor.folder / "tuned").glob("*.json") if vendor else ():
        if entry := read_entry(path):  # a run says which entry is damaged
            entries[entry.device, entry.case] = entry
    return entries


def _other_software(entry: Entry, software: dict[str, str]) -> str | None:
    changes = [
        f"{name} {entry.software[name]} (here {software.get(name, 'none')})"
        for name in DECIDING_SOFTWARE
        if name in entry.software and entry.software[name] != software.get(name)
    ]
    return f"the shipped figure was measured with {', '.join(changes)}" if changes else None
