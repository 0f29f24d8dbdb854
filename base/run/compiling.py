"""Getting later cases ready in threads, while the first case sets up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from importlib import import_module

from chipmark.base import machine
from chipmark.base.plugins.case import Case
from chipmark.base.plugins.slots import Slot
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.run.tuning import look_up

PATIENCE_SECONDS = 30


class Compiler:
    """A compiler may abort, so the choice must be from this software, or its Triton trusted.

    A failure here is ignored. The case meets it again, and reports it.
    """

    def __init__(
        self, vendor: Vendor, slot: Slot, cases: Sequence[Case], software: dict[str, str]
    ) -> None:
        self._pending: list[Future[object]] = []
        self._warm_ups: list[Callable[[], object]] = []
        if vendor.device_type == "cpu":
            return
        threads = max(int(machine.cpu_quota() / slot.neighbours), 1)
        self._pool = ThreadPoolExecutor(
            threads, initializer=lambda: vendor.module.set_device(slot.device.index)
        )
        for case in cases:
            stored = look_up(vendor, slot.device.name, case.name, software, lambda _: None)
            if stored and (stored[0].same_software or vendor.trusts_triton()):
                calls = partial(case.compilations, stored[0].choice)
                self._pending.append(self._pool.submit(self._submit_all, calls))
        if self._pending:
            self._pending.append(self._pool.submit(_hash_triton))
            self._warm_ups = [call for case in cases for call in case.warm_ups(vendor, slot.device)]

    def wait(self) -> None:
        """Before anything is timed: a compiler would keep the interpreter from launching work."""
        while self._warm_ups:  # only now, since they take memory that capacity is to count
            self._pending.append(self._pool.submit(self._warm_ups.pop(0)))
        while self._pending:
            wait([self._pending.pop(0)], PATIENCE_SECONDS)

    def _submit_all(self, calls: Callable[[], Iterable[Callable[[], object]]]) -> None:
        for call in calls():
            self._pending.append(self._pool.submit(call))


def _hash_triton() -> None:
    """Triton hashes its own files for half a second, before its first kernel."""
    import_module("triton")  # first: two threads must enter its circular imports at one place
    import_module("triton.runtime.cache").triton_key()
