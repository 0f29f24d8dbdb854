"""The tuning entry, format 1: what was fastest for one case on one chip, and its figure."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from chipmark.base.errors import UsageError
from chipmark.base.files import read_text
from chipmark.base.results.record import Record

MAX_BYTES = 1 << 20
# A choice stays valid across drivers and Python releases, but kernels differ with these.
DECIDING_SOFTWARE = ("torch", "triton", "cuda", "cublaslt")


def deciding_software(software: Mapping[str, str]) -> tuple[str | None, ...]:
    """Where this is equal, the same kernels are on offer."""
    return tuple(map(software.get, DECIDING_SOFTWARE))


class Entry(Record):
    format: Literal[1] = 1
    vendor: str
    device: str
    case: str
    method: int = 1
    choice: dict[str, Any]
    value: float
    unit: str
    software: dict[str, str]
    tuned: str | None = None


def read_entry(path: Path) -> Entry | None:
    """None if it is damaged, or from a newer release."""
    try:
        return Entry.model_validate_json(read_text(path, MAX_BYTES))
    except (UsageError, ValidationError):
        return None
