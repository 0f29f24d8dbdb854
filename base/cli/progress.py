"""Live progress on standard error."""

from __future__ import annotations

import threading
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from queue import Full, Queue
from statistics import median

from rich.console import Console
from rich.status import Status
from rich.text import Text

from chipmark.base.results.model import FAULTS, Result, Row
from chipmark.base.results.parts import counted, present
from chipmark.base.run.recorder import Progress
from chipmark.base.text import number, printable

MAX_UNREAD_LINES = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # rich would end the process


class LiveProgress(Progress):
    """A line for each finished case, and on a terminal a spinner for the one under way."""

    def __init__(self) -> None:
        self._console = _Console(stderr=True, soft_wrap=True)
        self._status = Status("", console=self._console, refresh_per_second=4)
        self._case = ""
        # A thread prints, so that a reader who pauses cannot hold up the run.
        self._lines: Queue[str] = Queue(MAX_UNREAD_LINES)
        threading.Thread(target=self._print_lines, daemon=True).start()

    def __enter__(self) -> LiveProgress:
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.join()
        with suppress(OSError):
            self._status.stop()

    def begin(self, case: str, number: int, total: int) -> None:
        self._case = f"[{number:>{len(str(total))}}/{total}] {case}"
        self.say("")

    def say(self, text: str) -> None:
        self._status.update(Text(printable(f"{self._case} {text}".strip())))

    def finish(self, rows: list[Row]) -> None:
        values = [row.value for row in rows if row.value is not None]
        parts = [f"{number(median(values))} {rows[0].unit}"] if values else []
        if len(values) > 1:
            parts[0] += f" (median of {len(values)})"
        for status, count in Counter(row.status for row in rows if row.status != "ok").items():
            parts.append(f"{count} {status}" if len(rows) > 1 else status)
        self.log(f"{self._case}: {', '.join(parts)}")

    def finish_round(self, number: int, seconds_left: float, so_far: Result) -> None:
        failed = sum(row.status in FAULTS for row in so_far.results)
        counters = [each for host in so_far.hosts for each in host.counters]
        risen = sum(bool(each.rises) for each in counters)
        latest = (row.rounds[-1].temperature_c for row in so_far.results if row.rounds)
        hottest = max(filter(None, latest), default=None)
        facts = present(
            f"{timedelta(seconds=round(max(seconds_left, 0)))} left",
            hottest and f"hottest device {hottest:.0f} C",
            f"{counted(failed, 'failed check')}" if failed else "all outputs right",
            counters
            and (f"counters rose on {counted(risen, 'part')}" if risen else "no new errors"),
        )
        self.log(f"{datetime.now():%H:%M:%S} round {number}: {', '.join(facts)}")

    def log(self, text: str) -> None:
        with suppress(Full):
            self._lines.put_nowait(text)

    def _print_lines(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError, ValueError):  # a closed terminal or a full disk
                self._console.print(Text(printable(line)))
            self._lines.task_done()
