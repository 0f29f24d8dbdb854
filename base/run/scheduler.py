"""The scheduler: it turns a case's wishes into tasks, and their outcomes into rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from chipmark.base.diagnosis.evidence import is_long
from chipmark.base.diagnosis.fingerprints import odd_outputs
from chipmark.base.diagnosis.suspects import Suspects, find_suspects
from chipmark.base.plugins.bench import CUT_SHORT
from chipmark.base.plugins.case import StoredChoice, seconds_each
from chipmark.base.plugins.slots import Round, Slot, by_host, like_devices, one_per_machine
from chipmark.base.results.model import Figure, Outcome, Row
from chipmark.base.results.samples import LONG_SECONDS
from chipmark.base.run import pairs
from chipmark.base.run.attempt import Task
from chipmark.base.run.dispatch import Dispatch, Keep
from chipmark.base.run.plan import Job
from chipmark.base.run.recorder import Recorder
from chipmark.base.run.rounds import as_round, joined
from chipmark.base.run.rows import add_card_totals, make_row
from chipmark.base.run.screening import Screening

REPEATS = 2  # a part is accused only if it is slow in each


class CaseScheduler:
    """For one case. `plugins.case.Scheduler` says what the public methods do."""

    def __init__(
        self,
        job: Job,
        slots: list[Slot],
        dispatch: Dispatch,
        recorder: Recorder,
        stored: Callable[[Slot], list[StoredChoice]],
        earlier: Mapping[int, Row] | None = None,
    ) -> None:
        """`earlier` has the rows of the rounds so far, for a case that runs in rounds."""
        _ = job.declaration  # a mistake in it shows now, before anything is measured
        self.settings, self.slots = job.settings, slots
        self._job, self._dispatch, self._recorder, self._stored = job, dispatch, recorder, stored
        self._earlier = earlier
        self._rows: dict[int, Row] = {}  # by the first rank

    def seconds_each(self, parts: int) -> float:
        return seconds_each(self._job.case, self.settings, parts)

    def has_two(self, slots: Sequence[Slot], of: Literal["ranks", "hosts"]) -> bool:
        if len(slots if of == "ranks" else by_host(slots)) > 1:
            if all(slot.device.linkable for slot in slots):
                return True
            self._record(
                slots, Outcome(status="skipped", reason="slices of a device have no links")
            )
            return False
        command = f"chipmark run {self._job.case.name}"
        reason = {
            "ranks": f"needs two devices; to try it on one: {command} --ranks 2",
            "hosts": f"needs two hosts: {command} --hosts a,b (or localhost,localhost to try it)",
        }
        self._record(slots, Outcome(status="skipped", reason=reason[of]))
        return False

    def measure_devices(
        self, rounds: Sequence[Sequence[Slot]] | None = None, seconds: float | None = None
    ) -> None:
        tasks = {slot.rank: Task([slot]) for slot in self.slots}
        hosts = self._recorder.hardware.hosts
        screening = Screening(tasks, self._dispatch, self._stored, self._record, hosts)
        if self._job.case.screens:
            screening.choose({rank: row.choice for rank, row in (self._earlier or {}).items()})

        def keep(task: Task, outcome: Outcome) -> None:
            outcome.notes += screening.notes.get(task.slots[0].rank, [])
            self._record(task.slots, outcome)

        rounds = [[s for s in slots if s.rank in tasks] for slots in rounds or [self.slots]]
        for slots in rounds:
            self._dispatch([tasks[slot.rank] for slot in slots], keep, seconds)
        if self._earlier is not None:
            self._compare_fingerprints()
        if self._job.case.adds_up:
            for row in add_card_totals(self.slots, self._rows):
                self._recorder.add(row)
        self._confirm_devices(tasks, rounds, seconds)

    def _compare_fingerprints(self) -> None:
        """The next round has other inputs, so a wrong output must be put on record now."""
        slots = {slot.rank: slot for slot in self.slots}
        for row, reason in odd_outputs(self._rows.values(), self._recorder.hardware):
            self._record([slots[row.rank or 0]], Outcome(status="wrong", reason=reason))

    def _confirm_devices(
        self, tasks: dict[int, Task], rounds: Sequence[Sequence[Slot]], seconds: float | None
    ) -> None:
        """Measure a slow device again beside its neighbours, and then alone to find the cause."""
        slow = self._suspects().ranks

        def keep_as(name: str) -> Keep:
            def keep(task: Task, outcome: Outcome) -> None:
                if outcome.status != "ok":
                    self._record(task.slots, outcome)
                elif task.slots[0].rank in slow:
                    self._add_repeat(self._rows[task.slots[0].rank], name, outcome)

            return keep

        for _ in range(REPEATS):
            # A long measurement needs no second one: no passing disturbance lasts that long.
            short = {rank for rank in slow if not is_long(self._rows[rank])}
            for slots in rounds if short else []:
                machines = {slot.machine for slot in slots if slot.rank in short}
                loaded = [s for s in slots if s.machine in machines and self._is_sound(s)]
                self._dispatch([tasks[slot.rank] for slot in loaded], keep_as("again"), seconds)
            slow = self._suspects().ranks if short else slow
        crowded = (host for slots in rounds for host in by_host(slots) if slow and len(host) > 1)
        untried = {rank for rank in slow if "alone" not in self._rows[rank].figures}
        brief = min(seconds or self.settings.seconds, LONG_SECONDS)
        for turn in one_per_machine(s for host in crowded for s in host if s.rank in untried):
            self._dispatch([tasks[slot.rank] for slot in turn], keep_as("alone"), brief)

    def _suspects(self) -> Suspects:
        return find_suspects(list(self._rows.values()), self._recorder.result)

    def _is_sound(self, slot: Slot) -> bool:
        return self._rows[slot.rank].status == "ok"

    def _add_repeat(self, row: Row, name: str, outcome: Outcome) -> None:
        if row.status == "ok" and CUT_SHORT not in outcome.notes:
            row.figures[name] = _better(row, outcome.headline, row.figures.get(name))
            self._recorder.add(row)

    def add_figures(self, method: str, seconds: float | None = None) -> None:
        sound = [slot for slot in self.slots if self._is_sound(slot)]
        if len(sound) > 1:
            self._dispatch([Task([slot], method) for slot in sound], self._keep_figures, seconds)

    def measure_groups(self, groups: Sequence[list[Slot]], seconds: float | None = None) -> None:
        sizes: dict[Task, int] = {}
        measured: set[Task] = set()
        for group in groups:
            alike = [slot for host in by_host(group) for slot in like_devices(host)]
            sizes[Task(alike)] = len(group)

        def keep(task: Task, outcome: Outcome) -> None:
            counts = list(map(len, by_host(task.slots)))
            ranks = "-".join(map(str, sorted({min(counts), max(counts)})))
            if outcome.label:
                outcome.label += f", {len(counts)} x {ranks} ranks"
            if left_out := sizes[task] - len(task.slots):
                outcome.notes.append(f"left out {left_out} device(s) of another kind")
            if outcome.status == "ok" and task in measured:
                self._add_repeat(self._rows[task.slots[0].rank], "again", outcome)
            else:
                self._record(task.slots, outcome)
            if CUT_SHORT not in outcome.notes:
                measured.add(task)

        self._dispatch(list(sizes), keep, seconds)
        for _ in range(REPEATS):
            slow = {rank for rank in self._suspects().ranks if not is_long(self._rows[rank])}
            if not slow:
                break
            self._dispatch([task for task in sizes if task.slots[0].rank in slow], keep, seconds)

    def measure_pairs(
        self, groups: Sequence[list[Slot]], rounds: Sequence[Round], seconds: float | None = None
    ) -> None:
        group_of = {slot.rank: index for index, group in enumerate(groups) for slot in group}
        outcomes: list[dict[Task, Outcome]] = [{} for _ in groups]
        changed: set[int] = set()

        def keep(task: Task, outcome: Outcome) -> None:
            if CUT_SHORT in outcome.notes:  # a row holds only whole pairs
                return
            index = group_of[task.slots[0].rank]
            changed.add(index)
            if outcome.status != "ok":
                outcome.pairs = pairs.failed_pairs(task.slots, outcome)
            elif first := outcomes[index].get(task):
                row = self._rows[groups[index][0].rank]
                for pair, again in zip(first.pairs or [], outcome.pairs or [], strict=True):
                    assert again.headline
                    pair.figures["again"] = _better(row, again.headline, pair.figures.get("again"))
                return
            outcomes[index][task] = outcome

        def record_changed() -> None:
            while changed:
                index = changed.pop()
                done = list(outcomes[index].values())
                self._record(groups[index], pairs.sum_up(self._job.case, groups[index], done))

        turns = [[Task(list(pair), is_pair=True) for pair in turn] for turn in rounds]
        with self._recorder.before_each_save(record_changed):  # so a kill keeps the pairs so far
            for turn in turns:
                self._dispatch(turn, keep, seconds)
            for _ in range(REPEATS):
                record_changed()
                if not (slow := self._suspects().pairs):
                    break
                for turn in turns:
                    again = [t for t in turn if frozenset(s.rank for s in t.slots) in slow]
                    self._dispatch(again, keep, min(seconds or self.settings.seconds, LONG_SECONDS))

    def _keep_figures(self, task: Task, outcome: Outcome) -> None:
        if outcome.status != "ok":
            self._record(task.slots, outcome)
            return
        row = self._rows[task.slots[0].rank]
        row.figures |= outcome.figures
        row.notes += [note for note in outcome.notes if note not in row.notes]
        self._recorder.add(row)

    def _record(self, slots: Sequence[Slot], outcome: Outcome) -> None:
        """Write the row of one device or one group. It replaces an earlier one for the same."""
        row = make_row(self._job, slots, outcome)
        if self._earlier is not None:
            errors = self._recorder.errors.risen(slots[0], row.case) if len(slots) == 1 else None
            latest = as_round(row, self._recorder.seconds, errors)
            row = joined(
                self._earlier.get(slots[0].rank), row, latest, len(self.slots) // len(slots)
            )
        row.expected, by_pair = self._recorder.expected(row)
        for pair, expected in zip(row.pairs or [], by_pair, strict=False):
            pair.expected = expected
        self._rows[slots[0].rank] = row
        self._recorder.add(row)


def _better(row: Row, figure: Figure, earlier: Figure | None) -> Figure:
    return max(figure, earlier or figure, key=lambda each: row.speed(each.value))
