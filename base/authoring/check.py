"""`chipmark check-vendor`: the host hooks, then the device hooks, then each precision."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from chipmark.base.authoring.device_checks import CHECK_PREFIX, CHECKS, Check
from chipmark.base.authoring.host_checks import check_host
from chipmark.base.authoring.verdict import Verdict
from chipmark.base.errors import RunStopped, UsageError
from chipmark.base.plugins.registry import Registry
from chipmark.base.results.model import Row
from chipmark.base.run.attempt import ALLOWANCE_SECONDS
from chipmark.base.run.plan import Job, make_plan
from chipmark.base.run.recorder import Progress
from chipmark.base.run.runner import execute
from chipmark.base.text import printable

# The computation cases already prove each precision and kernel, so they run, briefly.
BRIEFLY = {"iters": 2, "warmup": 1, "seconds": 0.01}
CLOCK_CHECKS = ("synchronize", "timer")
LOW_PRECISION = "fix `allow_tf32` or whatever else lowers it, or declare it in `lacks`"


def check_vendor(
    name: str,
    show: Callable[[Verdict], object],
    env: str = "default",
    device: int | None = None,
    timeout: float | None = None,
) -> list[Verdict]:
    """Every check's verdict. `show` gets each as it comes."""
    # First, because a plugin that hangs as it loads would hang this process too.
    examiner = _Examiner(show)
    verdicts, returned = check_host(name, timeout or ALLOWANCE_SECONDS)
    for verdict in verdicts:
        examiner.add(verdict)
    if not returned:
        return examiner.verdicts
    registry = Registry([Check.__module__])
    proofs = [case for case in registry.cases.values() if case.proves]
    settings = {f"{c.name}.{key}": n for c in proofs for key, n in c.check_settings.items()}
    plan = make_plan(
        registry,
        [case.name for case in proofs],
        env=env,
        vendor=name,
        settings={**BRIEFLY, **settings, **({} if timeout is None else {"timeout": timeout})},
        devices=None if device is None else [device],
        ranks=1,
    )
    plan.hosts = []
    examiner.names = {case.name: case.proves.name for case in proofs if case.proves}
    hooks = [Job(check, {"timeout": timeout}, plan.jobs[0].variables) for check in CHECKS.values()]
    plan.jobs = hooks + plan.jobs
    with TemporaryDirectory() as folder:
        try:
            result = execute(plan, registry, examiner, Path(folder) / "check.json")
        except UsageError as error:
            examiner.add(Verdict("start", "failed", str(error)))
        else:
            if result.stopped:
                examiner.add(Verdict("the rest", "failed", f"not checked: {result.stopped}"))
    return examiner.verdicts


class _Examiner(Progress):
    """Turns rows into verdicts, and ends the run where more checks would only repeat a fault."""

    def __init__(self, show: Callable[[Verdict], object]) -> None:
        self.verdicts: list[Verdict] = []
        self.names: dict[str, str] = {}  # of the cases that prove a precision
        self._show = show

    def add(self, verdict: Verdict) -> None:
        self.verdicts.append(verdict)
        self._show(verdict)

    def begin(self, case: str, number: int, total: int) -> None:
        failed = {each.check for each in self.verdicts if each.status == "failed"}
        if case not in CHECKS and failed.intersection(CLOCK_CHECKS):
            raise RunStopped("the precisions need a sound `synchronize` and timer")

    def finish(self, rows: list[Row]) -> None:
        for row in rows:
            self.add(judge(row, self.names.get(row.case, row.case.removeprefix(CHECK_PREFIX))))
            if row.rank is None:
                raise RunStopped("no worker started")
            if row.status == "timeout":
                raise RunStopped("a hook hangs")

    def log(self, text: str) -> None:
        print(printable(text), file=sys.stderr)


def judge(row: Row, check: str) -> Verdict:
    reason = row.reason or ""
    if row.rank is None:
        return Verdict("start", "failed", reason)
    if row.status == "skipped":
        return Verdict(check, "skipped", reason)
    if row.status != "ok":
        inexact = reason.startswith("relative error")
        return Verdict(check, "failed", f"{reason}: {LOW_PRECISION}" if inexact else reason)
    if row.case in CHECKS:
        return Verdict(check, "ok", row.label or "")
    # A run goes on without a vendor's bad kernel, but its author wants to know.
    bad = [
        note for note in row.notes if note.startswith(("did not use kernel", "did not use the v"))
    ]
    if bad:
        return Verdict(check, "failed", f"{bad[0]}: fix `matmul_kernels`")
    return Verdict(
        check, "ok", f"proved, with kernel {row.kernel}{', emulated' * row.emulated}{_repeats(row)}"
    )


def _repeats(row: Row) -> str:
    return "; it does not repeat bit for bit" if row.checked == "last step" else ""
