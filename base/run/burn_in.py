"""The settings of each round, for `--for` and for a long measurement of links."""

from __future__ import annotations

from dataclasses import replace

from chipmark.base.run.plan import Job, Plan

LOAD_SECONDS = 10  # of each case in each round. Set-up between cases then costs little heat
MIN_ROUNDS = 8  # a shorter burn-in has shorter rounds, so that it still shows a trend
LONG_LINK_SECONDS = 20


def for_burn_in(job: Job, plan: Plan) -> Job:
    changes: dict[str, object] = {"check_every": "step"}
    if job.case.component in ("compute", "memory"):
        share = (plan.duration or 0) // (MIN_ROUNDS * len(plan.jobs))
        changes["seconds"] = max(job.settings.seconds, min(share, LOAD_SECONDS))
    return replace(job, of_round={k: v for k, v in changes.items() if k not in job.given})


def in_pieces(job: Job) -> Job | None:
    """Links do not heat up, so a long case is many short ones, of which a kill loses only one."""
    settings = job.settings
    if job.case.scope == "device" or settings.iters or settings.seconds <= LONG_LINK_SECONDS:
        return None
    usual = job.case.settings.model_fields["seconds"].default
    return replace(job, of_round=job.of_round | {"seconds": usual})


def next_round(job: Job, number: int) -> Job:
    """With new inputs and memory patterns."""
    seed = {"seed": job.settings.seed + number}
    return replace(job, round=number, of_round=job.of_round | seed)
