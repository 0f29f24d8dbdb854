"""From the workers' readings of error counters to their rises, by part and by case."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from chipmark.base.plugins.slots import Slot, by_host
from chipmark.base.results.counters import Counters, counts_events
from chipmark.base.results.model import Host
from chipmark.base.run.messages import Counted


class ErrorLog:
    """It writes into the hosts' `counters`."""

    def __init__(self, hosts: Iterable[Host], slots: Iterable[Slot]) -> None:
        self._hosts = {host.name: host for host in hosts}
        self._parts: dict[Hashable, Counters] = {}
        self._failed_in: dict[int, str] = {}  # by rank
        self.ports: dict[int, list[str]] = {}  # by the rank that reads them
        for own in by_host(slots):
            for port in self._hosts[own[0].host].ports or []:
                users = [s for s in own if s.device.adapter == port.name.partition("/")[0]]
                for slot in users or own[:1]:
                    self.ports.setdefault(slot.rank, []).append(port.name)

    def note_failure(self, slots: Iterable[Slot], case: str) -> None:
        """What their next workers find has risen in this case."""
        self._failed_in.update((slot.rank, case) for slot in slots)

    def take(self, slot: Slot, reading: Counted, running: str) -> None:
        case = reading.case or self._failed_in.pop(slot.rank, running)
        device = slot.device
        self._update(slot.host, (device.index, device.uuid, None), reading.device, case)
        for port, totals in reading.ports.items():
            self._update(slot.host, (None, None, port), totals, case)

    def risen(self, slot: Slot, case: str) -> int | None:
        """None for a device without counters."""
        counters = self._parts.get((slot.host, (slot.device.index, slot.device.uuid, None)))
        return sum(counters.rises.get(case, {}).values()) if counters else None

    def _update(
        self,
        host: str,
        part: tuple[int | None, str | None, str | None],
        totals: Mapping[str, int],
        case: str,
    ) -> None:
        if not totals:
            return
        if (counters := self._parts.get((host, part))) is None:
            counters = self._parts[host, part] = Counters(
                device=part[0], uuid=part[1], port=part[2]
            )
            self._hosts[host].counters.append(counters)
        for name, total in totals.items():
            before = counters.totals.get(name, 0 if counts_events(name) else total)
            # Several workers may read one part, and an older reading may arrive later.
            counters.totals[name] = max(total, before)
            if total > before:
                risen = counters.rises.setdefault(case, {})
                risen[name] = risen.get(name, 0) + total - before
