"""Keeping the result file current while a run goes on."""

from __future__ import annotations

import secrets
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path

from chipmark.base.diagnosis.baseline import Baseline
from chipmark.base.diagnosis.findings import judge
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.references import shipped_figure
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.files import save
from chipmark.base.results.model import Host, Result, Row
from chipmark.base.run.error_log import ErrorLog

# Saving takes at most this share of the supervisor's time, however large the result.
SAVING_SHARE = 0.04
MAX_BEHIND_SECONDS = 9
CHEAP_SECONDS = 0.1  # a file that is written this fast is also saved after every case


class Progress:
    """Hears how a run goes. This one says nothing."""

    def begin(self, case: str, number: int, total: int) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    def finish(self, rows: list[Row]) -> None:
        pass

    def finish_round(self, number: int, seconds_left: float, so_far: Result) -> None:
        """Of a burn-in, which does not call `finish` after its first round."""

    def log(self, text: str) -> None:
        pass


def new_result_path() -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return Path("results") / f"chipmark-{stamp}-{secrets.token_hex(2)}.json"


class Recorder:
    """A finished row is turned into JSON once, so a save costs little more than its bytes."""

    def __init__(self, result: Result, path: Path | None, progress: Progress) -> None:
        self.result, self.progress = result, progress
        self._path = path
        self._baseline: Baseline | None = None
        self._began = time.monotonic()
        self._rows: dict[Hashable, Row] = {}
        self._by_case: dict[str, dict[Hashable, Row]] = {}
        self._encoded: dict[Hashable, bytes] = {}
        self._update: Callable[[], None] | None = None
        self._changed = False
        self._saved = self._cost = 0.0  # when the last save ended, and how long it took to write

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(self.result)

    def hold_against(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self.result.baselines.append(baseline.name)
        self.result.baseline_cases[baseline.name] = baseline.cases

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def set_hosts(self, hosts: list[Host], slots: list[Slot]) -> None:
        self.result.hosts = self._baseline.with_inventories(hosts) if self._baseline else hosts
        self.errors = ErrorLog(self.result.hosts, slots)

    def expected(self, row: Row) -> tuple[dict[str, float], list[dict[str, float] | None]]:
        """The references that the row, and each of its pairs, is to be held against."""
        shipped = shipped_figure(row, self.hardware, self.result.vendor)
        if self._baseline is None:
            return shipped, []
        by_pair = self._baseline.expected_of_pairs(row, self.hardware)
        return shipped | self._baseline.expected(row, self.hardware), by_pair

    def add(self, row: Row) -> None:
        """Also for a row that has changed."""
        key = (row.case, row.host, row.rank, row.members[0].rank if row.members else None)
        self._rows[key], self._changed = row, True
        self._by_case.setdefault(row.case, {})[key] = row
        self._encoded.pop(key, None)
        row.compact()

    @contextmanager
    def before_each_save(self, update: Callable[[], None]) -> Iterator[None]:
        """For rows that change more often than the file. They are also updated at the end."""
        self._update = update
        try:
            yield
        finally:
            self._update = None
            update()

    def so_far(self) -> Result:
        return self.result.model_copy(update={"results": list(self._rows.values())})

    def rows(self, case: str) -> list[Row]:
        return list(self._by_case.get(case, {}).values())

    def finish(self, cases: Sequence[str]) -> Result:
        """Put the rows in order, judge them and save."""
        order = {case: index for index, case in enumerate(cases)}
        ranked = sorted(self._rows.items(), key=lambda pair: _position(pair[1], order))
        self._rows = dict(ranked)
        self.result.results = list(self._rows.values())
        self.result = judge(self.result)
        self.save()
        return self.result

    def save_if_due(self, case_ended: bool = False) -> None:
        pause = min(self._cost / SAVING_SHARE, MAX_BEHIND_SECONDS - 2 * self._cost)
        cheap = case_ended and self._cost < CHEAP_SECONDS
        if cheap or time.monotonic() > self._saved + max(pause, self._cost):
            if self._update:
                self._update()
            if self._changed:
                self.save()

    def save(self) -> None:
        """On a full disk the last good file stays, and the run goes on into a temporary one."""
        if self._path is None:
            self.result.seconds = round(self.seconds, 2)
            return
        for key in self._rows.keys() - self._encoded.keys():
            self._encoded[key] = self._rows[key].model_dump_json().encode()
        began = time.monotonic()
        self.result.seconds, self._changed = round(began - self._began, 2), False
        try:
            self._write(self._path)
        except OSError as error:
            self._save_elsewhere(f"cannot write {self._path}: {error.strerror}")
        self._saved = time.monotonic()
        self._cost = self._saved - began

    def _write(self, path: Path) -> None:
        save(self.result, path, [self._encoded[key] for key in self._rows])
        self.result.path = str(path)

    def _save_elsewhere(self, problem: str) -> None:
        if self.result.path == str(self._path):
            self.progress.log(problem)
            self.result.path = None
        stopped, complete = self.result.stopped, self.result.complete
        try:
            spare = Path(self.result.path or Path(tempfile.gettempdir()) / new_result_path().name)
            self.result.stopped, self.result.complete = stopped or problem, False
            self._write(spare)
        except OSError:
            self.result.path = None
        if not complete:
            self.result.stopped = stopped


def _position(row: Row, order: dict[str, int]) -> tuple[int, int]:
    return order[row.case], row.first_rank
