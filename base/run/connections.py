"""The supervisor's connections to the agents, and what it knows of each worker."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from chipmark.base.errors import RunStopped, UsageError
from chipmark.base.run import messages
from chipmark.base.run.clock import Clock
from chipmark.base.run.messages import Message
from chipmark.base.run.sockets import PATIENCE_SECONDS
from chipmark.base.version import version

TICK_SECONDS = 0.1
PING_SECONDS = 0.5
PINGS_A_SECOND = 250  # at most: a large fleet is asked less often
SHUT_DOWN = "was shut down"
MISSED_PINGS = 4
CHECKS_A_SECOND = 5000  # of agents or deadlines, at most


class Network(Protocol):
    invitation: messages.Invitation

    def receive(self, seconds: float) -> tuple[bytes, Message] | None: ...

    def send(self, route: bytes, message: Message) -> bool: ...

    def flush(self) -> None: ...


@dataclass(eq=False)
class AgentHandle:
    name: str
    deadline: float | None = None  # for joining, once its start is under way
    start_problem: str = "did not start in time"
    route: bytes | None = None
    joined: messages.Joined | None = None
    heard: float = 0
    lost: str | None = None  # why
    closed: bool = False  # it has ended, but its host may be well
    in_launch: bool = False  # chipmark's mpiexec started it, and ends it when any other ends


@dataclass(eq=False)
class WorkerHandle:
    agent: AgentHandle
    number: int
    variables: dict[str, str] = field(default_factory=dict)
    hello: messages.Hello | None = None
    status: messages.Status | None = None
    status_time: float = 0
    end: messages.Ended | None = None

    @property
    def ended(self) -> str | None:
        return self.end.reason if self.end else self.agent.lost


class Connections:
    def __init__(
        self, network: Network, clock: Clock, log: Callable[[str], None], tick: Callable[[], None]
    ) -> None:
        self.invitation, self.clock, self.log = network.invitation, clock, log
        self._network, self._tick = network, tick
        self._agents: dict[str, AgentHandle] = {}
        self._routes: dict[bytes, AgentHandle] = {}
        self._workers: dict[int, WorkerHandle] = {}
        self._numbers = itertools.count(1)
        self._ticked = self._pinged = self._checked = self._drained_at = -PING_SECONDS
        self.drained = True  # nothing was waiting to be read, so a silence is real

    @property
    def ping_seconds(self) -> float:
        return max(PING_SECONDS, len(self._agents) / PINGS_A_SECOND)

    def expect_agent(self, name: str, seconds: float | None = None) -> AgentHandle:
        self._agents[name] = AgentHandle(name, seconds and self.clock.read() + seconds)
        return self._agents[name]

    def add_worker(self, agent: AgentHandle, variables: dict[str, str]) -> WorkerHandle:
        worker = WorkerHandle(agent, next(self._numbers), variables)
        self._workers[worker.number] = worker
        return worker

    def dismiss(self, worker: WorkerHandle, reason: str = "was dismissed") -> None:
        worker.end = worker.end or messages.Ended(reason=reason)
        if self._workers.pop(worker.number, None):
            self.send(worker.agent, messages.Kill(worker=worker.number))

    def send(self, agent: AgentHandle, message: Message) -> None:
        if agent.route and not agent.lost and not self._network.send(agent.route, message):
            agent.lost, agent.closed = "lost its chipmark agent, which was killed or cut off", True

    def shut_down(self, agents: Iterable[AgentHandle] | None, gently: bool) -> None:
        agents = list(self._agents.values() if agents is None else agents)
        gently = gently and not any(each.lost for each in agents)  # MPI would wait for that one
        for agent in agents:
            if agent.route:
                self._network.send(agent.route, messages.Shutdown(gently=gently))
            agent.lost = agent.lost or SHUT_DOWN
            self._agents.pop(agent.name, None)
        self._network.flush()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """The condition may look at every agent, so it is not asked after every message."""
        while not condition():
            pause_ends = self.clock.now + len(self._agents) / CHECKS_A_SECOND
            self.receive()
            while self.clock.now < pause_ends:
                self.receive(pause_ends - self.clock.now + 0.001)

    def receive(self, seconds: float = TICK_SECONDS) -> messages.TaskMessage | None:
        """The next message if it concerns a task. Keeps the handles current."""
        self._keep_time()
        received = self._network.receive(0)
        # A worker that floods its output must not put the deadlines off for ever.
        self.drained = received is None or self.clock.now > self._drained_at + PATIENCE_SECONDS
        if self.drained:
            self._drained_at = self.clock.now
        received = received or self._network.receive(min(seconds, TICK_SECONDS))
        now = self.clock.read()
        if received is None:
            return None
        route, message = received
        if isinstance(message, messages.Joined):
            self._admit(route, message)
        agent = self._routes.get(route)
        if agent is None or agent.lost:
            return None
        agent.heard = now
        if isinstance(message, messages.Pong):
            for status in message.busy:
                if worker := self._workers.get(status.worker):
                    worker.status, worker.status_time = status, now
        elif isinstance(message, messages.Log):
            self.log(message.text)
        elif isinstance(message, messages.WorkerMessage):
            worker = self._workers.get(message.worker)
            if worker is None or worker.agent is not agent:
                return None
            if isinstance(message, messages.TaskMessage):
                return message
            if isinstance(message, messages.Hello):
                worker.hello = message
            elif isinstance(message, messages.Ended):
                worker.end = message
        return None

    def _admit(self, route: bytes, joined: messages.Joined) -> None:
        agent = self._agents.get(joined.name)
        if agent is None or agent.lost:  # too late
            self._network.send(route, messages.Shutdown(gently=False))
            return
        if agent.joined:
            raise RunStopped(f"two processes claim to be {joined.name}")
        agent.route, agent.joined = route, joined
        self._routes[route] = agent
        if joined.version != version():
            raise UsageError(
                f"{joined.hostname} has chipmark version {joined.version} and this host has "
                f"{version()}: install the same on every host"
            )

    def _keep_time(self) -> None:
        now = self.clock.now
        if now - self._ticked >= TICK_SECONDS:
            self._ticked = now
            self._tick()
        if now - self._pinged >= self.ping_seconds:
            self._pinged, ping = now, messages.Ping()
            for agent in self._agents.values():
                self.send(agent, ping)
        if self.drained and now - self._checked >= self.ping_seconds:
            self._checked = now
            patience = max(PATIENCE_SECONDS, MISSED_PINGS * self.ping_seconds)
            for agent in self._agents.values():
                if agent.lost:
                    continue
                if agent.joined and now - agent.heard > patience:
                    agent.lost = "stopped answering: the host or its link is down"
                elif not agent.joined and agent.deadline is not None and now > agent.deadline:
                    agent.lost = agent.start_problem
