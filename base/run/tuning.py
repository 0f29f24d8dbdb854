"""The tuning store: one small file for each vendor, chip and case, so that writers never clash."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from chipmark.base.files import write_whole
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Result
from chipmark.base.results.tuning import Entry, deciding_software, read_entry


def user_folder() -> Path:
    # Path's own raises for a user who has no home.
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    return Path(data) / "chipmark/tuned"


def _file_name(vendor: str, device: str, case: str) -> str:
    return "_".join(re.sub(r"\W+", "-", part)[:80] for part in (vendor, device, case)) + ".json"


def look_up(
    vendor: Vendor, device: str, case: str, software: dict[str, str], log: Callable[[str], None]
) -> list[StoredChoice]:
    """The stored choices to try: the user's, then the shipped one."""
    found = []
    for origin, folder in (("user", user_folder()), ("shipped", vendor.folder / "tuned")):
        path = folder / _file_name(vendor.name, device, case)
        if not os.access(path, os.F_OK):  # unlike `exists`, it takes a closed folder for none
            continue
        if (entry := read_entry(path)) is None:
            log(f"did not use the tuning entry {path}: it is damaged, or from a newer chipmark")
            continue
        same = deciding_software(entry.software) == deciding_software(software)
        found.append(StoredChoice(origin=origin, choice=entry.choice, same_software=same))
    return found


def store_winners(result: Result, folder: Path) -> list[Path]:
    """Store each chip's choice, if it passed its check on every device of that chip."""
    hosts = {host.name: host for host in result.hosts}
    entries: dict[str, Entry | None] = {}
    for row in result.results:
        if row.host not in hosts or row.device is None or row.shared:
            continue
        host = hosts[row.host]
        device = next(each.name for each in host.devices if each.index == row.device)
        name = _file_name(str(result.vendor), device, row.case)
        if row.status != "ok" or not row.choice or row.value is None:
            entries[name] = None
        elif name not in entries:
            entries[name] = Entry(
                vendor=str(result.vendor),
                device=device,
                case=row.case,
                method=row.method,
                choice={key: value for key, value in row.choice.items() if key != "origin"},
                value=row.value,
                unit=str(row.unit),
                software=host.software,
                tuned=result.started,
            )
    written = []
    for name, entry in entries.items():
        if entry:
            write_whole(folder / name, entry.model_dump_json(indent=1).encode(), b"\n")
            written.append(folder / name)
    return written
