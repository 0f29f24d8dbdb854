"""Starting agents over ssh. Each ssh ends once its agent has joined, so the next can start."""

from __future__ import annotations

import shlex
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self, task_terminate

from chipmark.base.errors import describe
from chipmark.base.run.clock import Clock
from chipmark.base.run.connections import AgentHandle
from chipmark.base.run.messages import Ticket
from chipmark.base.run.processes import explain

AT_ONCE = 64


class _Session(EventHandler):  # type: ignore[misc]
    def __init__(self, agent: AgentHandle, ticket: Ticket, clock: Clock) -> None:
        self._agent, self._ticket, self._clock = agent, ticket, clock
        self._lines: deque[str] = deque(maxlen=40)

    def ev_start(self, worker: Any) -> None:
        worker.write(self._ticket.model_dump_json().encode() + b"\n")
        worker.set_write_eof()

    def ev_read(self, worker: Any, node: str, stream: str, line: bytes) -> None:
        self._lines.append(line.decode(errors="replace")[:300])

    def ev_close(self, worker: Any, timed_out: bool) -> None:
        said = "its start took too long" if timed_out else explain(list(self._lines))
        self._agent.start_problem = f"is unreachable or cannot start chipmark ({said})"
        self._agent.deadline = self._clock.now + 1  # its greeting may still be on the way


class _Abort(EventHandler):  # type: ignore[misc]
    def __init__(self, closing: threading.Event) -> None:
        self._closing = closing

    def ev_timer(self, timer: Any) -> None:
        if self._closing.is_set():
            task_self().abort()


def fan_out(
    command: Sequence[str],
    tickets: Mapping[AgentHandle, Ticket],
    seconds: float,
    clock: Clock,
    closing: threading.Event,
) -> None:
    """For a thread of its own. Whatever happens, every agent gets a deadline."""
    try:
        task = task_self()
        task.set_info("fanout", AT_ONCE)
        task.set_default("stdout_msgtree", False)
        for agent, ticket in tickets.items():
            task.set_info("connect_timeout", ticket.seconds)
            options = {"handler": _Session(agent, ticket, clock), "timeout": seconds, "tree": False}
            task.shell(shlex.join(command), nodes=ticket.host, **options)
        task.timer(0.1, _Abort(closing), interval=0.1, autoclose=True)
        task.resume()
    except Exception as error:
        for agent in tickets:
            if agent.deadline is None:
                agent.start_problem = f"was not reached by ssh ({describe(error)})"
                agent.deadline = 0
    finally:
        task_terminate()
