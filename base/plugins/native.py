"""Calling a vendor's C library. Its functions return 0 for success."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from chipmark.base.plugins.monitor import bus_address


def load(names: Iterable[str | Path]) -> Any:
    """The first that loads, or None."""
    for name in names:
        with suppress(OSError):
            return ctypes.CDLL(str(name))
    return None


def loaded(prefix: str) -> Any:
    """The copy that torch has loaded, or None."""
    paths = (each.path for each in psutil.Process().memory_maps())
    return load(path for path in paths if Path(path).name.startswith(prefix))


def succeeds(library: Any, function: str, *arguments: object) -> bool:
    """False also where this release of the library lacks the function."""
    call = getattr(library, function, None)
    return call is not None and call(*arguments) == 0


def bus_of(library: Any, function: str, index: int) -> str | None:
    """Through cudaDeviceGetPCIBusId or its kin. Only the runtime knows how it numbers devices."""
    text = ctypes.create_string_buffer(64)
    found = succeeds(library, function, text, len(text), index)
    return bus_address(text.value.decode(errors="replace")) if found else None
