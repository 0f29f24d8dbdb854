"""The commands that look things up: `list`, `info` and `chip`."""

import itertools
import json as jsonlib
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chipmark.base.cli import options
from chipmark.base.cli.streams import tell
from chipmark.base.errors import UsageError, nearest
from chipmark.base.text import printable

if TYPE_CHECKING:
    from chipmark.base.plugins.chips import Chip
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.results.model import Result


def list_all(
    case: Annotated[
        str | None, typer.Argument(metavar="[CASE]", help="A name or a pattern.")
    ] = None,
    json: options.Json = False,
) -> None:
    """List the cases, vendors and envs, or the settings of one case."""
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.settings.env import shipped_envs

    registry = Registry()
    if case:
        _list_settings(registry, case, json)
        return
    detected = registry.detected()
    cases: list[dict[str, Any]] = [
        {key: getattr(case, key) for key in ("name", "unit", "scope", "summary", "by_default")}
        | {"settings": list(case.settings.model_fields)}
        for case in registry.cases.values()
    ]
    vendors: list[dict[str, Any]] = [
        {key: getattr(vendor, key) for key in ("name", "title", "tested_on")}
        | {"detected": vendor in detected}
        for vendor in registry.vendors.values()
    ]
    for problem in registry.problems:
        print(printable(problem), file=sys.stderr)
    if json:
        listing = {"cases": cases, "vendors": vendors, "envs": list(shipped_envs())}
        print(jsonlib.dumps({**listing, "problems": registry.problems}, indent=1))
        return
    print("Cases (+ runs only on request)")
    _columns(
        (case["name"] + "+" * (not case["by_default"]), case["unit"], case["summary"])
        for case in cases
    )
    print("\nVendors (* detected here)")
    _columns(
        (
            vendor["name"] + "*" * vendor["detected"],
            vendor["title"],
            f"run on {vendor['tested_on']}"
            if vendor["tested_on"]
            else "never run on real hardware",
        )
        for vendor in vendors
    )
    print("Check a vendor on your own hardware with `chipmark check-vendor NAME`.")
    print(f"\nEnvs\n  {', '.join(shipped_envs())}")


def _list_settings(registry: "Registry", pattern: str, json: bool) -> None:
    from chipmark.base.run.plan import match_cases
    from chipmark.base.settings.values import describe_settings

    cases = [registry.cases[name] for name in match_cases(registry, pattern, "")]
    if json:
        print(
            jsonlib.dumps({case.name: describe_settings(case.settings) for case in cases}, indent=1)
        )
        return
    for case in cases:
        print(printable(f"{case.name} ({case.unit}): {case.summary}"))
        _columns(
            (
                key,
                "automatic" if facts["default"] is None else str(facts["default"]),
                facts["meaning"],
            )
            for key, facts in describe_settings(case.settings).items()
        )
    print("Change one with --set KEY=VALUE, or with --set CASE.KEY=VALUE for one case.")


def info(
    vendor: options.VendorName = None,
    env: options.EnvName = "default",
    hosts: options.Hosts = None,
    hostfile: options.Hostfile = None,
    json: options.Json = False,
) -> None:
    """Show the vendor, devices and software that a run would use."""
    from chipmark.base.cli.progress import LiveProgress
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.run.plan import make_plan
    from chipmark.base.run.runner import discover

    plan = make_plan(Registry(), env=env, vendor=vendor, hosts=hosts, hostfile=hostfile)
    with LiveProgress() as progress:
        found = discover(plan, progress)
    if json:
        print(found.model_dump_json(include={"chipmark", "vendor", "hosts"}, indent=1))
    else:
        _print_hosts(found)
    if found.stopped:
        tell(f"chipmark: {found.stopped}")
        raise typer.Exit(1)


def _print_hosts(found: "Result") -> None:
    from chipmark.base.settings.values import format_size

    for host in found.hosts:
        print(printable(f"{host.name}: vendor {found.vendor}, {host.system}"))
        _columns(host.software.items())
        for device in host.devices:
            memory = device.memory_bytes and format_size(device.memory_bytes)
            chip = f"chip {device.chip}" if device.chip else "no peaks known"
            facts = ", ".join(filter(None, [device.name, memory or None, chip]))
            print(printable(f"  device {device.index}: {facts}"))
            print(printable(f"    {' '.join(filter(None, [device.uuid, device.pci]))}"))


def chip(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="As the driver reports it.")
    ] = None,
    env: options.EnvName = "default",
    json: options.Json = False,
) -> None:
    """List the known chips, or show one chip's dense datasheet peaks."""
    from chipmark.base.measure.precisions import PRECISIONS
    from chipmark.base.plugins.chips import find_chip
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.run.plan import make_plan

    registry = Registry()
    own = make_plan(registry, env=env).chips
    tables = {}
    for vendor in registry.vendors.values():
        try:
            tables[vendor.name] = [*vendor.chips(), *own]
        except UsageError as error:
            print(printable(f"plugin {registry.owner(vendor)}: {error}"), file=sys.stderr)
    if name is None:
        _list_chips(tables, own, json)
        return
    found = next(
        filter(None, (find_chip(name, table, brand) for brand, table in tables.items())), None
    )
    if json:
        facts = found.model_dump(include={"names", "grade", "dies", "source"}) if found else {}
        peaks = found.peaks if found else {}
        print(jsonlib.dumps({"chip": found and found.chip, "peaks": peaks, **facts}, indent=1))
    elif found is None:
        known = {
            each: entry.chip
            for table in tables.values()
            for entry in table
            for each in (entry.chip, *entry.names)
        }
        part = re.compile(rf"(?<![a-z0-9]){re.escape(name.strip())}(?![a-z0-9])", re.IGNORECASE)
        full = list(dict.fromkeys(chip for each, chip in known.items() if part.search(each)))
        similar = nearest(name, known, cutoff=0.7)
        hint = f" A similar name, which may be another chip: {similar}" if similar else ""
        if full:
            print(printable(f"{name} is only a part of a name. Choose from: {', '.join(full)}"))
        else:
            print(printable(f"{name} is not in the chip table, so its figures get no peak.{hint}"))
    else:
        grade = "cross-checked" if found.grade == "A" else "approximate"
        dies = f", of {found.dies} on a card" if found.dies > 1 else ""
        print(
            printable(
                f"{found.chip}: dense peaks of one device{dies} (grade {found.grade}, {grade})"
            )
        )
        units = {name: each.unit for name, each in PRECISIONS.items()} | {"memory_gb": "GB"}
        units |= {"link_gbps": "GB/s, both ways added", "host_link_gbps": "GB/s, one way"}
        _columns((key, f"{value:g} {units.get(key, 'GB/s')}") for key, value in found.peaks.items())
        print(printable(f"Source: {found.source or 'not given'}"))


def _list_chips(tables: dict[str, list["Chip"]], own: list["Chip"], json: bool) -> None:
    names = {
        vendor: [each.chip for each in table if each not in own] for vendor, table in tables.items()
    }
    names = {
        vendor: each for vendor, each in (names | {"env": [c.chip for c in own]}).items() if each
    }
    if json:
        print(jsonlib.dumps(names, indent=1))
        return
    for vendor, chips in names.items():
        print(printable(vendor))
        _columns(itertools.zip_longest(*[iter(chips)] * 2, fillvalue=""))
    print("Show one with `chipmark chip NAME`.")


def _columns(rows: Iterable[tuple[str, ...]]) -> None:
    from chipmark.base.results.grid import columns

    table = list(rows)
    for line in columns(table, left=range(max(map(len, table), default=0))):
        print(printable(f"  {line}").rstrip())
