"""Running one task in a worker."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from chipmark.base import machine
from chipmark.base.errors import CaseEnded, describe
from chipmark.base.lazy import torch
from chipmark.base.measure.group import Group, Ranks
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case
from chipmark.base.plugins.vendor import DEFAULTED, Vendor
from chipmark.base.results.model import Device, Outcome, Pair
from chipmark.base.run import groups, messages
from chipmark.base.run.agent_connection import AgentConnection

DEADLINE_FACTOR = 3  # a task may take this many times the work that it announces
JOIN_SECONDS = 10  # NCCL takes about this long to connect many ranks


@dataclass
class Execution:
    """It is the bench's `Supervisor`."""

    task: messages.Run
    case: Case
    vendor: Vendor
    connection: AgentConnection
    world: Any  # MPI's, if this worker has joined it
    compiled: Callable[[], object]  # waits for the kernels that compile in the background
    _started_together: bool = False

    def expect(self, seconds: float) -> None:
        self.connection.send(messages.Expect(seconds=DEADLINE_FACTOR * seconds))

    def say(self, text: str, so_far: Outcome | None = None) -> None:
        self.connection.send(messages.Say(**self._ids, text=text, so_far=so_far))

    @contextmanager
    def compiling(self) -> Iterator[None]:
        self.connection.send(messages.Risk(text="while it tried a kernel", compiling=True))
        try:
            yield
        finally:
            self.connection.send(messages.Risk())

    def start_together(self) -> None:
        if self.task.start_together and not self._started_together:
            self._started_together = True
            self.connection.send(messages.Ready(**self._ids))
            self.connection.wait_for(messages.Go)

    def run(self, visible: list[Device], numa_bound: bool) -> messages.Finished:
        try:
            with ExitStack() as cleanup:
                bench = self._bench(visible, numa_bound, cleanup)
                try:
                    outcome = self._call(bench)
                except CaseEnded as error:
                    outcome = Outcome(status=error.status, reason=str(error))
                except Exception:
                    self._broken = cleanup.pop_all()  # leaving a broken group can hang
                    raise
            outcome.settings = bench.settings.model_dump(mode="json") | outcome.settings
            outcome.notes = list(dict.fromkeys([*bench.notes, *outcome.notes]))
            if "timer" in vars(bench):
                outcome.telemetry = outcome.telemetry or bench.timer.telemetry
                # On a processor the bits depend on the number of threads.
                if outcome.status == "ok" and not self.vendor.is_processor:
                    outcome.fingerprint = bench.timer.fingerprint
            if self.task.position and outcome.status == "ok":  # the first rank's counts
                outcome = Outcome()
            # As the supervisor will read it, so that a plugin's bad value fails here.
            outcome = Outcome.model_validate_json(outcome.model_dump_json())
        except Exception as error:
            failure = Outcome(status="error", reason=self._explain(error))
            return messages.Finished(**self._ids, outcome=failure, needs_restart=True)
        return messages.Finished(**self._ids, outcome=outcome, needs_restart=False)

    @property
    def _ids(self) -> dict[str, int]:
        return {"worker": self.task.worker, "task": self.task.task}

    def _explain(self, error: Exception) -> str:
        if self.vendor.is_out_of_memory(error):
            return f"out of memory: set a smaller size or shape ({describe(error)[:120]})"
        traceback.print_exc()
        return describe(error) + (machine.shm_hint() if self.task.size > 1 else "")

    def _bench(self, visible: list[Device], numa_bound: bool, cleanup: ExitStack) -> Bench:
        task, model = self.task, self.case.settings
        defaults = self.vendor.defaults(task.case, task.slot.device)
        defaults = {
            key: defaults[key] for key in DEFAULTED if key in defaults and key in model.model_fields
        }

        def join(bench: Bench) -> Group:
            group = self._join(bench)
            cleanup.callback(group.close)
            return group

        settings = model.model_validate(defaults | task.settings)
        torch.manual_seed(settings.seed)  # the same on every device, so that outputs compare
        return Bench(
            vendor=self.vendor,
            slot=task.slot,
            settings=settings,
            supervisor=self,
            visible=visible,
            join=join,
            position=task.position,
            pair=task.pair,
            choice=task.choice,
            tuning=task.tuning,
            numa_bound=numa_bound,
            round=task.round,
            alone=task.alone,
            ready=self.compiled,
            triton=self.vendor.device_type != "cpu" and not task.without_triton,
        )

    def _call(self, bench: Bench) -> Outcome:
        arguments = [] if self.task.stored is None else [self.task.stored]
        outcome = getattr(self.case, self.task.method)(bench, *arguments)
        if not isinstance(outcome, Outcome):
            raise CaseEnded(f"`{self.task.method}` must return a chipmark.Outcome, not {outcome!r}")
        outcome.unit = outcome.unit or self.case.unit
        for name, figure in outcome.figures.items():
            if figure.model_extra:
                raise CaseEnded(
                    f"the figure {name!r} has no field {next(iter(figure.model_extra))!r}"
                )
        if bench.pair and bench.position == 0 and outcome.status == "ok":
            first, second = bench.pair
            if outcome.pairs is None:
                figures = {"value": outcome.headline, **outcome.figures}
                outcome.pairs = [Pair(source=first.rank, destination=second.rank, figures=figures)]
            same_host = first.host == second.host
            topology = self.vendor.topology(first.device, second.device) if same_host else None
            for pair in outcome.pairs:
                pair.topology = topology if same_host else "between hosts"
                pair.links = self.vendor.links(first.device, second.device) if same_host else None
        return outcome

    def _join(self, bench: Bench) -> Group:
        task, connection = self.task, self.connection
        self.expect(JOIN_SECONDS)

        def advance() -> None:
            connection.progress = (connection.progress or 0) + 1

        advance()
        if task.position == 0:
            store = groups.open_store(task.address)
            connection.send(messages.StoreAt(**self._ids, address=task.address, port=store.port))
        else:
            place = connection.wait_for(messages.StoreAt)
            store = groups.open_store(place.address, place.port)
        ranks = Ranks(store, task.position, task.size, str(task.slot), advance)
        return groups.form_group(bench, ranks, task.address, self.world)
