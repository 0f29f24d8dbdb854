"""The commands that measure: `run` and `tune`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from chipmark.base.cli import options
from chipmark.base.cli.streams import optional_output, tell
from chipmark.base.errors import UsageError


def run(
    cases: options.Cases = None,
    vendor: options.VendorName = None,
    env: options.EnvName = "default",
    assignments: options.Assignments = None,
    devices: options.Devices = None,
    ranks: Annotated[
        int | None, typer.Option(metavar="N", help="Workers on each host. Default: one a device.")
    ] = None,
    hosts: options.Hosts = None,
    hostfile: options.Hostfile = None,
    baseline: options.Baseline = None,
    require: options.Require = None,
    duration: Annotated[
        str | None,
        typer.Option(
            "--for", metavar="DURATION", help="Burn in: repeat the cases, such as for 8h."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would run, and for how long at most.")
    ] = False,
    verbose: options.Verbose = False,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Run cases, save the result and print it."""
    from chipmark.base.cli.progress import LiveProgress
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.reports.formats import ENDINGS
    from chipmark.base.reports.table import print_table
    from chipmark.base.run import runner
    from chipmark.base.run.plan import make_plan
    from chipmark.base.settings.launcher import find_launcher

    if out and ENDINGS.get(out.suffix.lower(), "json") not in ("json", "table"):
        raise UsageError(f"a run saves JSON, not {out}: make that file with `chipmark report`")
    launcher, registry = find_launcher(), Registry()
    for problem in registry.problems:
        tell(problem)
    plan = make_plan(
        registry,
        cases or (),
        env=env,
        vendor=vendor,
        settings=options.parse_assignments(assignments),
        devices=devices,
        ranks=ranks,
        hosts=hosts,
        hostfile=hostfile,
        duration=duration,
        require=require,
    )
    if dry_run:
        from chipmark.base.reports.dry_run import plan_page

        plan_page(plan).print()
        return
    with LiveProgress() as progress:
        result = runner.execute(plan, registry, progress, out, baseline)
        gc.freeze()  # a fleet's rows are millions of objects, and none is garbage
    if launcher and launcher.rank > 0:
        return
    with optional_output():
        if json:
            print(result.model_dump_json())
        else:
            print_table(result, verbose)
    if result.stopped and json:
        tell(f"chipmark: the run was cut short: {result.stopped}")
    tell(f"Saved to {result.path}" if result.path else "The result could not be saved.")
    raise typer.Exit(result.exit_status)


def tune(
    cases: options.Cases = None,
    vendor: options.VendorName = None,
    env: options.EnvName = "default",
    assignments: options.Assignments = None,
    devices: options.Devices = None,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: ~/.local/share/chipmark/tuned.")
    ] = None,
    out: options.Out = None,
) -> None:
    """Try more shapes and kernels, and store the fastest for later runs."""
    from chipmark.base.cli.progress import LiveProgress
    from chipmark.base.files import check_writable
    from chipmark.base.plugins.registry import Registry
    from chipmark.base.plugins.vendor import DEFAULTED
    from chipmark.base.reports.table import print_table
    from chipmark.base.run import runner, tuning
    from chipmark.base.run.plan import make_plan

    registry = Registry()
    settings = options.parse_assignments(assignments)
    plan = make_plan(
        registry, cases or (), env=env, vendor=vendor, settings=settings, devices=devices
    )
    plan.jobs = [job for job in plan.jobs if job.case.screens]
    if not plan.jobs:
        raise UsageError("none of these cases has anything to tune")
    for job in plan.jobs:
        if fixed := [key for key in DEFAULTED if key in job.given]:
            raise UsageError(f"tune searches the shapes itself: leave {', '.join(fixed)} unset")
    folder = store or tuning.user_folder()
    check_writable(folder / "entry.json")
    with LiveProgress() as progress:
        result = runner.execute(plan, registry, progress, out, tuning=True)
    stored = tuning.store_winners(result, folder)
    with optional_output():
        print_table(result)
    tell(f"Stored {len(stored)} entries in {folder}")
    raise typer.Exit(result.exit_status)
