"""A whole run: from the user's request to the saved result, with nothing left running."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from chipmark.base.diagnosis.baseline import Baseline
from chipmark.base.errors import RunStopped
from chipmark.base.files import PathLike, check_writable
from chipmark.base.plugins.old_rows import with_declarations
from chipmark.base.plugins.registry import Registry
from chipmark.base.results.files import load, rare_collections
from chipmark.base.results.model import Result
from chipmark.base.run import launched
from chipmark.base.run.addresses import is_this_host
from chipmark.base.run.clock import Clock
from chipmark.base.run.connections import Connections
from chipmark.base.run.plan import Plan, make_plan
from chipmark.base.run.recorder import Progress, Recorder, new_result_path
from chipmark.base.run.sockets import Listener
from chipmark.base.run.starting import Starter
from chipmark.base.run.supervisor import Supervisor
from chipmark.base.run.workers import Workers
from chipmark.base.settings.env import split_commas
from chipmark.base.settings.launcher import Launcher, find_launcher
from chipmark.base.version import version


def run(
    cases: str | Sequence[str] = (),
    *,
    vendor: str | None = None,
    env: PathLike = "default",
    settings: Mapping[str, Any] | None = None,
    devices: str | Sequence[int] | None = None,
    ranks: int | None = None,
    hosts: str | Sequence[str] | None = None,
    hostfile: PathLike | None = None,
    baseline: PathLike | None = None,
    duration: float | str | None = None,
    require: PathLike | None = None,
    out: PathLike | None = None,
    progress: Progress | None = None,
) -> Result:
    """Do what `chipmark run` does. Raises UsageError on bad input, before anything runs.

    `duration` is `--for`. Under a launcher, only rank 0 gets the rows.
    """
    progress = progress or Progress()
    registry = Registry()
    for problem in registry.problems:
        progress.log(problem)
    plan = make_plan(
        registry,
        split_commas(cases),
        env=os.fspath(env),
        vendor=vendor,
        settings=settings,
        devices=devices,
        ranks=ranks,
        hosts=hosts,
        hostfile=Path(hostfile) if hostfile else None,
        duration=duration,
        require=Path(require) if require else None,
    )
    return execute(plan, registry, progress, out, baseline)


@rare_collections()
def execute(
    plan: Plan,
    registry: Registry,
    progress: Progress,
    out: PathLike | None = None,
    baseline: PathLike | None = None,
    tuning: bool = False,
    is_probe: bool = False,
) -> Result:
    """A probe saves no file, and ignores the variables of any job that it runs beside."""
    launcher = None if is_probe else find_launcher()
    if launcher:
        launched.check_plan(plan, launcher)
        if launcher.rank > 0:
            launched.serve_as_rank(plan, launcher)
            return Result(complete=True)
    path, parent = None if is_probe else Path(out or new_result_path()), os.getppid()
    inputs = [*plan.inputs, Path(baseline)] if baseline else plan.inputs
    result = Result(
        chipmark=version(),
        vendor=plan.vendor,
        env=plan.env,
        env_file=plan.env_file,
        asked_ranks=plan.ranks,
        asked_seconds=plan.duration,
        launcher=launcher and launcher.name,
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        required=plan.required,
        requirements=list(plan.requirements),
        requirements_file=str(plan.requirements_file) if plan.requirements_file else None,
        own_chips=[chip.chip for chip in plan.chips],
        own_variables=sorted(
            {
                *plan.variables,
                *(
                    name
                    for job in plan.jobs
                    for name in job.variables
                    if name not in job.case.variables
                ),
            }
        ),
        setup=plan.setup[0] if plan.setup else None,
    )
    recorder = Recorder(result, path, progress)

    def check_output() -> None:
        if path:
            check_writable(path, inputs)

    def tick() -> None:
        check_signals()
        if launcher and os.getppid() != parent:
            raise RunStopped(f"{launcher.name} has ended")
        if plan.deadline and recorder.seconds > plan.deadline:
            raise RunStopped(f"no verdict within {plan.deadline:.0f} s")
        recorder.save_if_due()

    with _interruptible() as check_signals, _workers(plan, launcher, progress, tick) as workers:
        supervisor = Supervisor(workers, registry, recorder, tuning)
        try:
            try:
                if launcher:  # first, so that the other ranks hear of a refusal
                    invitation = workers.connections.invitation
                    workers.connect(launched.make_ticket(plan, launcher, invitation))
                check_output()
                if baseline:
                    recorder.hold_against(Baseline(with_declarations(load(baseline))))
                progress.say("starting the workers")
                if not launcher:
                    workers.connect()
                supervisor.work()
                result.complete = True
            except (RunStopped, KeyboardInterrupt) as error:
                result.stopped = str(error)
                check_output()
            # Before the workers end: a launcher may then kill this process at once.
            return recorder.finish([job.case.name for job in plan.jobs])
        finally:
            supervisor.close(gently=result.complete)


def discover(plan: Plan, progress: Progress) -> Result:
    """The hosts and devices that a run would use, with no case run."""
    with _workers(plan, None, progress, lambda: None) as workers:
        workers.connect()
        workers.discover()
        vendor = workers.hellos[0].vendor if workers.hellos else None
        stopped = "; ".join(workers.lost.values()) or None
        return Result(chipmark=version(), vendor=vendor, hosts=workers.hosts, stopped=stopped)


@contextmanager
def _workers(
    plan: Plan, launcher: Launcher | None, progress: Progress, tick: Callable[[], None]
) -> Iterator[Workers]:
    remote = not all(map(is_this_host, plan.hosts))
    listener = launched.listen(launcher) if launcher else Listener(remote)
    clock = Clock()
    connections, starter = Connections(listener, clock, progress.log, tick), Starter(clock)
    try:
        yield Workers(connections, plan, launcher, starter)
    finally:
        connections.shut_down(None, gently=True)
        starter.close()
        listener.close()


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """Hold back Ctrl-C, SIGTERM and SIGHUP until the yielded check, where stopping is safe."""
    caught: list[int] = []

    def check() -> None:
        if caught:
            raise KeyboardInterrupt(f"interrupted by {signal.Signals(caught[0]).name}")

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                previous[number] = signal.signal(number, lambda which, _: caught.append(which))
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
