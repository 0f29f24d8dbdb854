"""Running tasks on workers, all at once, each against its deadline."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import FAULTS, Outcome
from chipmark.base.run import messages
from chipmark.base.run.addresses import LOOPBACK
from chipmark.base.run.attempt import Attempt, Task
from chipmark.base.run.connections import CHECKS_A_SECOND, TICK_SECONDS, Connections, WorkerHandle
from chipmark.base.run.error_log import ErrorLog
from chipmark.base.run.plan import Job
from chipmark.base.run.sick_hosts import SickHosts
from chipmark.base.run.workers import Workers

TOGETHER_SECONDS = 10  # how long tasks that are ready wait for the others
NOT_TOGETHER = "not loaded together with the other devices: one was not ready in time"

Keep = Callable[[Task, Outcome], None]
Dispatch = Callable[[Sequence[Task], Keep, float | None], None]
_task_numbers = itertools.count()


class Supply(Protocol):
    def ensure_started(self, slots: Sequence[Slot], job: Job) -> dict[int, WorkerHandle]: ...


@dataclass
class Dispatcher:
    job: Job
    workers: Workers
    supply: Supply
    sick_hosts: SickHosts
    errors: ErrorLog
    say: Callable[[str], None]
    tuning: bool = False

    def run(self, tasks: Sequence[Task], keep: Keep, seconds: float | None) -> None:
        """`keep` gets each task's outcome as it comes. `seconds` replaces that setting."""
        settings = self.job.given | self.job.of_round | ({"seconds": seconds} if seconds else {})
        remaining = []
        for task in tasks:
            if objection := self.sick_hosts.objection(task.slots):
                keep(task, objection)
            else:
                remaining.append(task)
        for last_try in (False, True):
            if remaining:
                remaining = self._try(remaining, settings, keep, last_try)

    def _try(
        self, tasks: list[Task], settings: dict[str, Any], keep: Keep, last_try: bool
    ) -> list[Task]:
        """Returns the tasks that another's fault has ended, through the launcher of both."""
        connections = self.workers.connections
        workers = self.supply.ensure_started([s for task in tasks for s in task.slots], self.job)
        running: dict[int, Attempt] = {}
        again, busy = [], Counter(task.slots[0].machine for task in tasks)
        try:
            for task in tasks:
                own = [workers[slot.rank] for slot in task.slots]
                if gone := [(s, w) for s, w in zip(task.slots, own, strict=True) if w.ended]:
                    reason, ranks = f"{gone[0][0]} {gone[0][1].ended}", [s.rank for s, _ in gone]
                    keep(task, Outcome(status="error", reason=reason, culprits=ranks))
                    continue
                number, timeout = next(_task_numbers), self.job.settings.timeout
                running[number] = Attempt(number, task, own, timeout, connections.clock.read())
                self._send(
                    running[number], settings, len(tasks) > 1, busy[task.slots[0].machine] == 1
                )
            for attempt, together in _Watch(connections, running, partial(self._hear, keep)):
                if attempt.ended_with_its_launch and not last_try:
                    again.append(attempt.task)
                else:
                    keep(attempt.task, self._conclude(attempt, together))
        finally:  # after Ctrl-C, or a mistake in the case
            for attempt in running.values():
                self._dismiss_unsound(attempt)
        return again

    def _hear(self, keep: Keep, attempt: Attempt, message: messages.TaskMessage) -> None:
        if isinstance(message, messages.Counted):
            self.errors.take(attempt.slot_of(message.worker), message, self.job.case.name)
        elif isinstance(message, messages.Say):
            self.say(message.text)
            if message.so_far:  # kept at once, since the supervisor itself may be killed
                keep(attempt.task, message.so_far)

    def _conclude(self, attempt: Attempt, together: bool) -> Outcome:
        connections = self.workers.connections
        outcome, culprits = attempt.conclude(connections.clock.now, 2 + connections.ping_seconds)
        self.sick_hosts.count(attempt.task.slots, culprits, outcome.reason)
        self._dismiss_unsound(attempt)
        if outcome.status in FAULTS:
            self.errors.note_failure(attempt.task.slots, self.job.case.name)
        outcome.culprits = [slot.rank for slot in culprits] or outcome.culprits
        if outcome.status == "ok" and not together:
            outcome.notes.append(NOT_TOGETHER)
        return outcome

    def _dismiss_unsound(self, attempt: Attempt) -> None:
        for worker in attempt.workers:
            answer = attempt.answers.get(worker.number)
            if answer is None or answer.needs_restart:
                self.workers.connections.dismiss(worker, "failed earlier in this case")

    def _send(
        self, attempt: Attempt, settings: dict[str, Any], start_together: bool, alone: bool
    ) -> None:
        task = attempt.task
        one_machine = len({slot.machine for slot in task.slots}) == 1
        for position, (slot, worker) in enumerate(zip(task.slots, attempt.workers, strict=True)):
            message = messages.Run(
                worker=worker.number,
                task=attempt.number,
                case=self.job.case.name,
                method=task.method,
                settings=settings,
                slot=slot,
                pair=(task.slots[0], task.slots[1]) if task.is_pair else None,
                position=position,
                size=len(task.slots),
                address=LOOPBACK if one_machine else self.workers.sites[slot.rank].address,
                stored=task.stored,
                choice=task.choice,
                start_together=start_together,
                tuning=self.tuning,
                alone=alone,
                round=self.job.round,
                without_triton=task.without_triton,
                ports=self.errors.ports.get(slot.rank, []),
            )
            self.workers.connections.send(worker.agent, message)


class _Watch:
    """Gives each attempt as it ends, and whether it was loaded together with the others."""

    def __init__(
        self,
        connections: Connections,
        running: dict[int, Attempt],
        hear: Callable[[Attempt, messages.TaskMessage], None],
    ) -> None:
        self._connections, self._running, self._hear = connections, running, hear
        self._unready = set(running.values())
        self._first_ready: float | None = None
        self._released = False
        self._apart: set[str] = set()  # the machines on which a task was late

    def __iter__(self) -> Iterator[tuple[Attempt, bool]]:
        connections, running = self._connections, self._running
        checked = connections.clock.now
        while running:
            message, due = connections.receive(), []
            now = connections.clock.now
            if message and (attempt := running.get(message.task)):
                self._take(attempt, message)
                due = [attempt] * (len(attempt.answers) == len(attempt.workers))
            if (
                connections.drained
                and now - checked >= TICK_SECONDS + len(running) / CHECKS_A_SECOND
            ):
                checked, due = now, list(running.values())
            for attempt in due:
                if attempt.is_over(now, held=not self._released):
                    del running[attempt.number]
                    self._unready.discard(attempt)
                    yield attempt, attempt.task.slots[0].machine not in self._apart
            self._release_if_due(now)

    def _take(self, attempt: Attempt, message: messages.TaskMessage) -> None:
        now = self._connections.clock.now
        if isinstance(message, messages.Finished):
            attempt.answers[message.worker] = message
        elif isinstance(message, messages.StoreAt):
            self._tell(attempt.workers[1:], message)
        elif isinstance(message, messages.Ready) and attempt.ready_since is None:
            attempt.ready_since = now
            self._unready.discard(attempt)
            self._first_ready = now if self._first_ready is None else self._first_ready
            if self._released:
                self._tell(attempt.workers, messages.Go(task=attempt.number))
        else:
            self._hear(attempt, message)

    def _release_if_due(self, now: float) -> None:
        if self._released or self._first_ready is None:
            return
        if self._unready and now < self._first_ready + TOGETHER_SECONDS:
            return
        self._released = True
        self._apart = {slot.machine for attempt in self._unready for slot in attempt.task.slots}
        for attempt in self._running.values():
            if attempt.ready_since is not None:
                attempt.deadline += now - attempt.ready_since
                self._tell(attempt.workers, messages.Go(task=attempt.number))

    def _tell(self, workers: Sequence[WorkerHandle], message: messages.TaskMessage) -> None:
        for worker in workers:
            message.worker = worker.number
            self._connections.send(worker.agent, message)
