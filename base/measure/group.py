"""The ranks of one task: how they agree, time together and move data."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any, TypeVar

from chipmark.base import network
from chipmark.base.errors import CaseEnded, Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.timing import Timer
from chipmark.base.measure.transports import Transport
from chipmark.base.measure.work import Work
from chipmark.base.results.model import Figure, Outcome

Value = TypeVar("Value")
STALLED, STALL_MATTERS_SECONDS = 0.985, 10
_ENDINGS = {kind.status: kind for kind in (CaseEnded, Skipped, Wrong)}


@dataclass
class Ranks:
    """The ranks of one task, who talk through a torch store."""

    store: Any
    rank: int
    size: int
    name: str  # this rank's, for messages
    advance: Callable[[], None]  # counts the meeting points: the rank that hangs has fewest
    _shared: int = 0

    def share(self, value: Any) -> list[Any]:
        """Every rank's value, as JSON. Rank 0 collects them, so the cost grows linearly."""
        self.advance()
        self._shared += 1
        key = f"shared/{self._shared}"
        self.store.set(f"{key}/{self.rank}", json.dumps(value))
        if self.rank == 0:
            values = [self.store.get(f"{key}/{rank}") for rank in range(self.size)]
            self.store.set(key, b"[" + b",".join(values) + b"]")
        shared: list[Any] = json.loads(self.store.get(key))
        return shared

    def leave(self) -> None:
        """Rank 0 holds the store, so it goes last."""
        self.share(None)  # gloo loses data in flight when one side hangs up early
        if self.rank:
            with suppress(RuntimeError):  # the store may close before it has answered
                self.store.set(f"left/{self.rank}", "")
        else:
            self.store.wait([f"left/{rank}" for rank in range(1, self.size)])


class Group:
    def __init__(
        self,
        ranks: Ranks,
        transport: Transport,
        timer: Timer,
        device: torch.device,
        spans_machines: bool,
        settings: dict[str, Any],
    ) -> None:
        """`settings` are for the row."""
        self.rank, self.size, self.share = ranks.rank, ranks.size, ranks.share
        self.transport, self.timer = transport, timer
        self._ranks, self._spans_machines, self._settings = ranks, spans_machines, settings
        self._interface: str | None = None
        self._largest = 0.0
        self._sockets: bool | None = None
        self._time = torch.zeros(1, device=device)
        self._maximum = transport.collective("maximum", self._time, self._time)
        timer.slowest, timer.together = self.slowest, self.together

    def slowest(self, seconds: float) -> float:
        """The largest of the ranks' values. They leave this call at nearly the same moment."""
        self._time.fill_(seconds)
        self.timer.clock.synchronize()
        self._maximum()
        self.timer.clock.synchronize()
        return float(self._time)

    def together(self, action: Callable[[], Value]) -> Value:
        """Run a local action. If it ends the case on any rank, it does so on all."""
        failure = None
        try:
            value = action()
        except CaseEnded as error:
            failure = (error.status, f"{self._ranks.name}: {error}")
        if self.slowest(failure is not None):
            status, reason = next(filter(None, self.share(failure)))
            raise _ENDINGS[status](reason)
        return value

    def sustained(self, work: Work, seconds: float | None = None) -> Figure:
        """At the slowest rank's time. Also notes which way the bytes went."""
        is_rate = work.unit == "GB/s"
        traffic = network.Traffic() if self._spans_machines and is_rate else None
        figure = self.timer.sustained(
            work, seconds, is_stalled=lambda f: bool(traffic) and _stalled(f)
        )
        if traffic and work.amount > self._largest:
            # Beside the largest message, other traffic is small.
            self._largest = work.amount
            self._sockets, self._interface = traffic.way(work.amount * (figure.steps or 0) / 2)
        return figure

    def label(self, outcome: Outcome) -> Outcome:
        outcome.transport, outcome.sockets = self.transport.name, self._sockets
        outcome.interface = self._interface
        outcome.settings |= self._settings
        return outcome

    def close(self) -> None:
        self._ranks.leave()
        self.transport.close()


def _stalled(figure: Figure) -> bool:
    """TCP's BBR all but stops for 0.2 s every 10 s, which is a tenth of a short figure."""
    short = (figure.seconds or 0) < STALL_MATTERS_SECONDS
    return short and figure.value < STALLED * median(figure.samples)
