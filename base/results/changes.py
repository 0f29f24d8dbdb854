"""Whether a run was standard, or what was changed. A buyer must see that beside the figures."""

from __future__ import annotations

import re
from collections.abc import Iterator

from chipmark.base.results.model import Host, Result
from chipmark.base.results.parts import devices_of, some

RAISED_LIMIT = 1.02  # of the default
# Of the recorded variables, these say where a run is, and do not change what it measures.
_PLACING = re.compile(r"SLURM|VISIBLE|AFFINITY_MASK|DEVICE_ORDER|IFNAME|_HCA$|NET_DEVICES|^OMP_")


def standard_line(result: Result) -> str:
    if changed := list(changes(result)):
        return f"Not a standard run: {'; '.join(changed)}."
    return "Standard run: default settings, on every device."


def changes(result: Result) -> Iterator[str]:
    settings: dict[str, dict[str, None]] = {}
    for row in result.results:
        for key in row.overrides:
            value = row.declared.workload.get(key) or row.settings.get(key)
            settings.setdefault(key, {})[_short(value)] = None
    if settings:
        yield ", ".join(
            f"{key}={some(values, 2).replace(', ', ' or ')}" for key, values in settings.items()
        )
    if result.asked_seconds:
        yield f"a burn-in of {result.asked_seconds:,.0f} s"
    if result.own_chips:
        yield f"peaks of {some(result.own_chips, 3)} from the env file"
    recorded = (
        name for host in result.hosts for name in host.variables if not _PLACING.search(name)
    )
    if names := sorted({*result.own_variables, *recorded}):
        yield f"variables {some(names)}"
    if result.setup:
        yield "a setup script"
    # Release 0.1 did not record what an env file held.
    if result.asked_hosts is None and (result.env or "").endswith((".yaml", ".yml")):
        yield "an env file"
    yield from _raised_limits(result)
    yield from _some_devices(result)
    if any(row.shared for row in result.results):
        yield "several ranks on one device"


def _short(value: object) -> str:
    if isinstance(value, list):
        return f"{len(value):,} values" if value[1:] else str(*value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def _raised_limits(result: Result) -> Iterator[str]:
    for row in result.results:
        seen = row.telemetry
        limit, default = (seen.power_limit_w, seen.default_power_limit_w) if seen else (0, 0)
        if limit and default and limit > RAISED_LIMIT * default:
            yield f"power limit raised to {limit:.0f} W from {default:.0f} W"
            return


def _some_devices(result: Result) -> Iterator[str]:
    measured = [part for part in devices_of(result.results) if result.ticket in (None, part.host)]
    present = sum(
        max(len(host.devices), (host.cards_on_bus or 0) * is_masked(host)) for host in result.hosts
    )
    if 0 < len(measured) < present:
        yield f"only {len(measured):,} of {present:,} devices"


def is_masked(host: Host) -> bool:
    """A job may be given only some of the cards, and the bus then still shows them all."""
    return any(re.search("VISIBLE|AFFINITY_MASK", name) for name in host.variables)
