"""A worker's watch on its error counters: before a case, during a task, and after it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from chipmark.base import network, pci
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.run import messages

PAUSE_SECONDS = 5  # so that the errors before a hang are not lost with the worker
PATIENCE_SECONDS = 2  # a query that hangs must not cost the figure


class CounterWatch:
    def __init__(self, vendor: Vendor, send: Callable[[messages.Message], None]) -> None:
        self._vendor, self._send = vendor, send
        self._known: dict[str | None, dict[str, int]] = {}  # by port; None is the device
        self._case: str | None = None
        self._reading = threading.Lock()

    @contextmanager
    def during(self, task: messages.Run) -> Iterator[None]:
        def watch() -> None:
            while not ended.wait(PAUSE_SECONDS):
                self._read(task)

        if task.case != self._case:
            self._read_in_time(task)
        self._case, ended = task.case, threading.Event()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._read_in_time(task)

    def _read_in_time(self, task: messages.Run) -> None:
        reader = threading.Thread(target=self._read, args=[task], daemon=True)
        stuck = self._reading.locked()
        reader.start()
        reader.join(PATIENCE_SECONDS / 20 if stuck else PATIENCE_SECONDS)

    def _read(self, task: messages.Run) -> None:
        case = self._case
        if not self._reading.acquire(timeout=PATIENCE_SECONDS):
            return
        try:
            totals = pci.errors(task.slot.device.pci)
            with suppress(Exception):  # `check-vendor` reports a faulty hook
                for name, count in self._vendor.counters(task.slot.device).items():
                    if isinstance(count, int):  # the kernel and the driver count the same errors
                        totals[name] = max(count, totals.get(name, 0))
            device = self._changes(None, totals)
            ports = {port: self._changes(port, network.port_errors(port)) for port in task.ports}
            ports = {port: changes for port, changes in ports.items() if changes}
            if device or ports:
                ids = {"worker": task.worker, "task": task.task}
                self._send(messages.Counted(**ids, case=case, device=device, ports=ports))
        finally:
            self._reading.release()

    def _changes(self, port: str | None, totals: Mapping[str, int]) -> dict[str, int]:
        known = self._known.setdefault(port, {})
        changes = {name: count for name, count in totals.items() if known.get(name) != count}
        known.update(changes)
        return changes
