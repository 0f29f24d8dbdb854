"""`chipmark health`: one line and an exit status, for a Slurm prolog or a Kubernetes probe."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chipmark.base.cli import options
from chipmark.base.cli.streams import optional_output
from chipmark.base.text import printable

if TYPE_CHECKING:
    from chipmark.base.results.model import Result

WIDTH = 80
ENDING_SHARE = 0.1  # of the deadline, for the verdict and for ending the workers


def health(
    vendor: options.VendorName = None,
    env: options.EnvName = "health",
    require: options.Require = None,
    baseline: options.Baseline = None,
    deadline: Annotated[
        str, typer.Option(metavar="DURATION", help="Fail if there is no verdict by then.")
    ] = "50s",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a report, such as x.json or x.prom.")
    ] = None,
) -> None:
    """Check this host in seconds: its devices, their error counters and a short load."""
    from chipmark.base.files import check_writable, save_text
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.reports.api import render
    from chipmark.base.reports.formats import FORMATS, format_for
    from chipmark.base.run.plan import make_plan, seconds_in
    from chipmark.base.run.recorder import Progress
    from chipmark.base.run.runner import execute

    seconds = seconds_in(deadline, "--deadline")
    said = threading.Event()
    # A driver can hang even the search for devices. The workers end when this process does.
    watchdog = threading.Timer(seconds, _give_up, [seconds, said])
    watchdog.daemon = True
    watchdog.start()

    registry = Registry()
    plan = make_plan(registry, env=env, vendor=vendor, require=require)
    plan.hosts, plan.required, plan.deadline = [], [], (1 - ENDING_SHARE) * seconds
    form = format_for(None, out, FORMATS)
    if out:
        check_writable(out, filter(None, [*plan.inputs, baseline]))
    result = execute(plan, registry, Progress(), baseline=baseline, is_probe=True)
    if out:
        save_text(out, render(result, form))
    watchdog.cancel()
    _say(_line(result), said)
    raise typer.Exit(result.exit_status)


def _line(result: Result) -> str:
    from chipmark.base.reports.verdict import brief
    from chipmark.base.results.headings import verdict
    from chipmark.base.results.parts import counted

    if result.findings:
        host = result.hosts[0].name if result.hosts else result.findings[0].host
        return f"FAIL: {brief(result.findings, host or '')}"
    if result.exit_status:
        return f"FAIL: {result.stopped}" if result.stopped else verdict(result)
    devices = result.hosts[0].devices
    return f"PASS: {counted(len(devices), 'device')} healthy ({devices[0].name})"


def _say(line: str, said: threading.Event) -> None:
    if not said.is_set():
        said.set()
        with optional_output():
            print(printable(line if len(line) <= WIDTH else f"{line[: WIDTH - 3]}..."))


def _give_up(seconds: float, said: threading.Event) -> None:
    _say(f"FAIL: no verdict within {seconds:.0f} s", said)
    os._exit(1)
