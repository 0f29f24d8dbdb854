"""What a run would do, and for how long at most."""

from __future__ import annotations

import math

from chipmark.base.reports.terminal import Page
from chipmark.base.results.grid import Grid
from chipmark.base.results.parts import counted
from chipmark.base.run.burn_in import for_burn_in
from chipmark.base.run.estimate import case_seconds, devices_assumed, total_seconds
from chipmark.base.run.plan import Job, Plan
from chipmark.base.settings.hosts import fold_hosts


def plan_page(plan: Plan) -> Page:
    page, seconds = Page(), case_seconds(plan)
    hosts = (
        f"{counted(len(plan.hosts), 'host')}: {fold_hosts(plan.hosts)}"
        if plan.hosts
        else "This host"
    )
    page.line(f"{hosts}, vendor {plan.vendor or 'as detected'}, env {plan.env}")
    jobs = [for_burn_in(job, plan) if plan.duration else job for job in plan.jobs]
    lines = [[job.case.name, f"{seconds[job.case.name]:,.0f} s", _settings(job)] for job in jobs]
    title = "Cases, in each round" if plan.duration else "Cases"
    page.grid(Grid(title, ["case", "at most", "settings"], lines, (0, 2)))
    hours, minutes = divmod(math.ceil(total_seconds(plan, seconds) / 60), 60)
    page.gap()
    page.wrap(
        f"A rough upper bound, for healthy hosts of {counted(devices_assumed(plan), 'device')}. "
        "Each slow or hung part adds a few minutes."
    )
    page.line(f"sbatch --time={hours:02}:{minutes:02}:00")
    return page


def _settings(job: Job) -> str:
    keys = ["iters" if job.settings.iters else "seconds", *job.given, *job.of_round]
    return " ".join(f"{key}={job.values[key]}"[:60] for key in dict.fromkeys(keys))
