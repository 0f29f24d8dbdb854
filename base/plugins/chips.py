"""Chip tables: dense datasheet peaks, and the names that drivers report."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model

from chipmark.base.errors import UsageError, nearest
from chipmark.base.files import read_text, require_readable
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.results.model import Device
from chipmark.base.settings.values import MIB, Count, Strict, validated
from chipmark.base.settings.yaml_file import lower_keys

# GB/s of a PCIe x16 link in one direction, after line coding.
PCIE_GBPS = {1: 4.0, 2: 8.0, 3: 15.75, 4: 31.5, 5: 63.0, 6: 121.0}
# A device with less of its chip's memory than this is a slice of one.
WHOLE_CHIP_MEMORY = 0.75
# One with this many times a die's memory is several dies, which a driver mode shows as one.
JOINED_DIES_MEMORY = 1.6

Rate = Annotated[float, Field(gt=0)] | None


def _split_names(value: Any) -> Any:
    return (
        [name.strip() for name in value.split("|") if name.strip()]
        if isinstance(value, str)
        else value
    )


_COLUMNS: dict[str, Any] = {name.lower(): (Rate, None) for name in PRECISIONS}
_ComputePeaks = create_model("ComputePeaks", __base__=Strict, **_COLUMNS)


class Chip(_ComputePeaks):
    """One board. Compute is in TFLOPS or TOPS, bandwidth in GB/s."""

    chip: str
    names: Annotated[list[str], BeforeValidator(_split_names)] = Field(default_factory=list)
    grade: Annotated[Literal["A", "B", "C"], BeforeValidator(lambda x: str(x).upper())] = "C"
    dies: Count = 1
    memory_gb: Rate = None
    memory_gbps: Rate = None
    link_gbps: Rate = None  # both directions added
    pcie_gen: Annotated[int, Field(ge=1, le=6)] | None = None
    tdp_w: Rate = None
    source: str | None = None

    @property
    def peaks(self) -> dict[str, float]:
        """Per device, as torch sees it."""
        keys = (*PRECISIONS, "memory_gb", "memory_gbps", "link_gbps")
        board = {key: getattr(self, key.lower()) for key in keys}
        peaks = {key: value / self.dies for key, value in board.items() if value}
        return peaks | ({"host_link_gbps": PCIE_GBPS[self.pcie_gen]} if self.pcie_gen else {})


def pcie_peak(card: float, lanes: int | None, generation: int | None) -> float:
    """What is left of a card's peak at x16, on a link of this width and generation."""
    return min(card, min(card, PCIE_GBPS.get(generation or 0, card)) * (lanes or 16) / 16)


def read_chips(path: Path) -> list[Chip]:
    text = read_text(path, MIB)
    try:
        delimiter = csv.Sniffer().sniff(text.strip().partition("\n")[0], ",;\t").delimiter
    except csv.Error:  # one column
        delimiter = ","
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    filled = [(rows.line_num, cells) for row in rows if any(cells := [x.strip() for x in row])]
    header = [name.lower() for name in filled[0][1]] if filled else ["chip"]
    if "chip" not in header:
        raise UsageError(f"{path}: the first line must name the columns, such as chip,names")
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UsageError(f"{path}: the column {repeated[0]} stands twice")
    # A column of the user's own is left out, but a misspelt one is refused below.
    used = {name for name in header if not name or nearest(name, Chip.model_fields, cutoff=0.7)}
    chips = []
    for line, cells in filled[1:]:
        where = f"{path}: line {line}"
        if any(cells[len(header) :]):
            raise UsageError(f"{where} has more cells than columns: quote a cell with a comma")
        if len(cells) < len(header):
            raise UsageError(f"{where} has fewer cells than columns, so figures may have shifted")
        values = {
            name: cell
            for name, cell in zip(header, cells, strict=False)
            if name in used and (name or cell)
        }
        require_readable(values["chip"] + values.get("names", ""), where)
        chips.append(validated(Chip, values, where))
    return chips


def chips_from_env(entries: Mapping[str, Any], where: str) -> list[Chip]:
    return [
        validated(
            Chip, {**lower_keys(values, f"{where}: {name}"), "chip": name}, f"{where}: {name}"
        )
        for name, values in entries.items()
    ]


def find_chip(name: str, chips: Iterable[Chip], brand: str = "") -> Chip | None:
    """The chip of exactly this name, never a neighbour. Later entries win.

    Letter case counts: "RTX 2080 Super" is a laptop part and "RTX 2080 SUPER" is not.
    Old drivers leave the brand out, so it is optional.
    """

    def bare(text: str) -> list[str]:
        words = text.split()
        return words[1:] if words and words[0].lower() == brand.lower() else words

    matches = [chip for chip in chips if bare(name) in map(bare, (chip.chip, *chip.names))]
    return matches[-1] if matches else None


def identify(device: Device, chips: Iterable[Chip], brand: str) -> Device:
    """The device with its chip's peaks, unless it is only a part of that chip."""
    chip = find_chip(device.chip or device.name, chips, brand)
    device = device.model_copy(update={"chip": None})  # the vendor's hint, for an ambiguous name
    if chip is None or device.partial:
        return device
    expected = chip.peaks.get("memory_gb", 0) * 1e9
    if device.memory_bytes and device.memory_bytes < WHOLE_CHIP_MEMORY * expected:
        return device.model_copy(update={"partial": True})
    if chip.dies > 1 and 0 < JOINED_DIES_MEMORY * expected < (device.memory_bytes or 0):
        return device
    return device.model_copy(
        update={
            "chip": chip.chip,
            "dies": chip.dies,
            "peaks": chip.peaks,
            "approximate": chip.grade != "A",
        }
    )
