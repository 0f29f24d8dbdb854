"""One task under way: its deadline, its answers, and who is to blame when it fails."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Outcome
from chipmark.base.results.parts import some
from chipmark.base.run import messages
from chipmark.base.run.connections import WorkerHandle

# What a task gets for set-up, before and between the stretches of work that it announces.
ALLOWANCE_SECONDS = 45
# After one rank of a group fails, the others get this long to show whether they are alive.
AFTERMATH_SECONDS = 3


@dataclass(eq=False)
class Task:
    """A call of one of a case's methods, on each of `slots` at once."""

    slots: list[Slot]
    method: str = "measure"
    stored: list[StoredChoice] | None = None
    choice: dict[str, Any] = field(default_factory=dict)
    is_pair: bool = False
    without_triton: bool = False
    died_compiling: bool = False  # its worker did, while it tried a Triton kernel


@dataclass(eq=False)
class Attempt:
    number: int
    task: Task
    workers: list[WorkerHandle]  # in the order of the slots
    timeout: float | None  # the user's. Without it, the deadline follows the announced work
    began: float
    answers: dict[int, messages.Finished] = field(default_factory=dict)  # by worker, as they came
    ready_since: float | None = None  # it has asked to start together with the other tasks
    _troubled_since: float | None = None

    def __post_init__(self) -> None:
        self.deadline = self.began + (self.timeout or ALLOWANCE_SECONDS)

    def slot_of(self, worker: int) -> Slot:
        return self.task.slots[[each.number for each in self.workers].index(worker)]

    @property
    def unanswered(self) -> list[tuple[Slot, WorkerHandle]]:
        places = zip(self.task.slots, self.workers, strict=True)
        return [(slot, worker) for slot, worker in places if worker.number not in self.answers]

    def is_over(self, now: float, held: bool) -> bool:
        """`held`: it may be waiting for the other tasks, which is not its own fault."""
        waiting = [worker for _, worker in self.unanswered]
        if all(worker.ended for worker in waiting):
            return True
        failed = any(each.outcome.status != "ok" for each in self.answers.values())
        if self._troubled_since is None and (failed or any(each.ended for each in waiting)):
            self._troubled_since = now
        if self._troubled_since is not None:
            return now > self._troubled_since + AFTERMATH_SECONDS
        for worker in waiting:
            if not self.timeout and (status := self._status(worker)):
                work_ends = worker.status_time + status.seconds_left
                self.deadline = max(self.deadline, work_ends + ALLOWANCE_SECONDS)
        return now > self.deadline and not (held and self.ready_since is not None)

    @property
    def ended_with_its_launch(self) -> bool:
        waiting = [worker for _, worker in self.unanswered]
        by_launch = any(each.agent.in_launch and each.agent.closed for each in waiting)
        return by_launch and not any(each.end for each in waiting)

    def conclude(self, now: float, silent_seconds: float) -> tuple[Outcome, list[Slot]]:
        """The first slot's answer, or the failure that caused any others, and its culprits."""
        waiting = self.unanswered
        for slot, worker in sorted(waiting, key=lambda place: place[1].end is None):
            if worker.ended:
                self.task.died_compiling = bool(worker.end and worker.end.compiling)
                return Outcome(status="error", reason=f"{slot} {worker.ended}"), [slot]

        def timeout(slots: list[Slot], what: str) -> tuple[Outcome, list[Slot]]:
            reason = f"{some(map(str, slots), 4)} {what}; gave up after {now - self.began:.0f} s"
            return Outcome(status="timeout", reason=reason), slots

        statuses = {slot.rank: self._status(worker) for slot, worker in waiting}
        silent = [
            slot
            for slot, worker in waiting
            if now - worker.agent.heard > silent_seconds
            or ((status := statuses[slot.rank]) and status.silent)
        ]
        if silent:
            return timeout(silent, "stopped answering (frozen, dead or cut off)")
        slots = {w.number: slot for slot, w in zip(self.task.slots, self.workers, strict=True)}
        for number, answer in self.answers.items():
            if answer.needs_restart and len(slots) > 1:
                answer.outcome.reason = f"{slots[number]}: {answer.outcome.reason}"
            if answer.outcome.status != "ok":
                return answer.outcome, [slots[number]] if answer.needs_restart else []
        if not waiting:
            return self.answers[self.workers[0].number].outcome, []
        progress = {rank: status.progress if status else 0 for rank, status in statuses.items()}
        least = min(progress.values())
        behind = [slot for slot, _ in waiting if progress[slot.rank] == least]
        everyone = len(behind) == len(slots) > 1
        return timeout(behind, "all hung in the same transfer" if everyone else "hung")

    def _status(self, worker: WorkerHandle) -> messages.Status | None:
        return worker.status if worker.status and worker.status.task == self.number else None
