"""Letting devices screen shapes and kernels. Like chips then all run the fastest one's choice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Host, Outcome
from chipmark.base.results.tuning import deciding_software
from chipmark.base.run.attempt import Task
from chipmark.base.run.dispatch import Dispatch

MAX_SCREENERS = 32  # of one kind. More would find nothing better


@dataclass
class Screening:
    tasks: dict[int, Task]  # by rank. They get their choices, and one that fails is removed
    dispatch: Dispatch
    stored: Callable[[Slot], list[StoredChoice]]
    record: Callable[[Sequence[Slot], Outcome], None]
    hosts: Mapping[str, Host]
    notes: dict[int, list[str]] = field(default_factory=dict)
    _crashes: dict[int, Outcome] = field(default_factory=dict)
    _best: dict[Hashable, Outcome] = field(default_factory=dict)

    def choose(self, earlier: Mapping[int, dict[str, Any] | None]) -> None:
        """`earlier` has the choices of a burn-in's first round."""
        kinds: dict[Hashable, list[Slot]] = {}
        for rank, task in self.tasks.items():
            kinds.setdefault(self._kind(task.slots[0]), []).append(task.slots[0])
            if choice := earlier.get(rank):
                self._best[self._kind(task.slots[0])] = Outcome(choice=choice)
        spread = (slots[:: -(-len(slots) // MAX_SCREENERS)] for slots in kinds.values())
        self._screen([slot for slots in spread for slot in slots])
        self._screen([task.slots[0] for task in self.tasks.values()])  # where all of those failed
        for task in self.tasks.values():
            task.choice = self._best[self._kind(task.slots[0])].choice or {}

    def _kind(self, slot: Slot) -> Hashable:
        # Under other software, the same chip may lack the chosen kernel.
        software = deciding_software(self.hosts[slot.host].software)
        return slot.device.name, software, slot.sharers, slot.rank in self._crashes

    def _screen(self, slots: list[Slot]) -> None:
        slots = [slot for slot in slots if self._kind(slot) not in self._best]
        self.dispatch(
            [Task([slot], "choose", self.stored(slot)) for slot in slots], self._keep, None
        )
        crashed = (slot for slot in slots if slot.rank in self._crashes)
        again = [Task([slot], "choose", [], without_triton=True) for slot in crashed]
        self.dispatch(again, self._keep, None)

    def _keep(self, task: Task, outcome: Outcome) -> None:
        (slot,) = task.slots
        crash = self._crashes.get(slot.rank)
        if outcome.status == "ok":
            self.notes[slot.rank] = outcome.notes
            if crash:
                outcome.notes.append(f"used only torch's kernels: with Triton, {crash.reason}")
            best = self._best.get(self._kind(slot))
            if best is None or (outcome.value or 0) > (best.value or 0):
                self._best[self._kind(slot)] = outcome
        elif task.died_compiling and not crash:  # some Triton compilers abort
            self.tasks[slot.rank].without_triton = True
            self._crashes[slot.rank] = outcome
        else:
            self.record(task.slots, crash if crash and outcome.status == "skipped" else outcome)
            del self.tasks[slot.rank]
