"""Agents without processes or torch, which speak the real protocol.

The tests run them in process, on a pretend clock. benchmarks/scale.py runs them over sockets.
"""

import heapq
import itertools
from dataclasses import dataclass, field

import chipmark
from chipmark import Device, Figure, Outcome
from chipmark.base.results.model import Host, Pair
from chipmark.base.run import messages, runner
from chipmark.base.run.clock import Clock
from chipmark.base.version import version


@dataclass
class Script:
    """What one rank does with one task."""

    outcome: Outcome | None = None  # None: it never answers
    seconds: float = 1
    ready_after: float = 0
    announces: float = 0
    progress: int = 5
    silent: bool = False
    dies: bool = False
    compiling: bool = False  # as it dies
    raises: bool = False


def healthy(task):
    figure = Figure(value=100, unit="GB/s", seconds=3)
    if task.pair is None:
        return Script(Outcome.of(figure, choice={}))
    figures = dict.fromkeys(("one_way", "duplex", "latency"), figure)
    topology = "bridged" if task.pair[0].host == task.pair[1].host else "between hosts"
    pairs = [
        Pair(source=a.rank, destination=b.rank, topology=topology, figures=figures)
        for a, b in (task.pair, task.pair[::-1])
    ]
    return Script(Outcome(pairs=pairs))


def plain_host(name, devices=2):
    cards = [Device(index=n, name="Sim One", uuid=f"SIM-{name}-{n}") for n in range(devices)]
    return Host(name=name, hostname=name, machine=name, devices=cards)


class StandIn:
    """One agent. `send(seconds, message)` delivers to the supervisor after that long."""

    def __init__(self, name, host, behave, send, now):
        self.host, self.behave, self.send, self.now = host, behave, send, now
        self.busy, self.starts = {}, 0
        joined = {"hostname": host.hostname, "machine": host.machine, "version": version()}
        send(0, messages.Joined(name=name, address=None, supervisor_address="127.0.0.1", **joined))

    def take(self, message):
        match message:
            case messages.Ping():
                self.send(0, messages.Pong(busy=list(self._statuses())))
            case messages.Start(worker=worker):
                self.starts += 1
                facts = {"vendor": "sim", "host": self.host, "cpus": 8, "on_processor": False}
                self.send(0, messages.Hello(worker=worker, **facts))
            case messages.Kill(worker=worker):
                self.busy.pop(worker, None)
            case messages.Run(worker=worker):
                script = self.behave(message)
                self.busy[worker] = (message.task, script, self.now())
                ids = {"worker": worker, "task": message.task}
                if message.size > 1 and message.position == 0:
                    self.send(0, messages.StoreAt(**ids, address=message.address, port=1))
                if message.start_together and message.size == 1 and message.method != "choose":
                    self.send(script.ready_after, messages.Ready(**ids))
                else:
                    self._finish(worker)
            case messages.Go(worker=worker) if worker in self.busy:
                self._finish(worker)

    def _finish(self, worker):
        task, script, _ = self.busy[worker]
        if script.dies:
            self.send(
                script.seconds,
                messages.Ended(worker=worker, reason="was killed", compiling=script.compiling),
            )
        elif script.outcome:
            done = {"outcome": script.outcome, "needs_restart": script.raises}
            self.send(script.seconds, messages.Finished(worker=worker, task=task, **done))
            if not script.seconds:
                del self.busy[worker]

    def _statuses(self):
        for worker, (task, script, began) in self.busy.items():
            yield messages.Status(
                worker=worker,
                task=task,
                seconds_left=began + script.announces - self.now(),
                progress=script.progress,
                silent=script.silent,
            )


@dataclass
class Cluster:
    """Stands in for the supervisor's socket, its clock and the starting of agents."""

    hosts: list[Host]
    behave: object = healthy
    time: float = 0
    agents: dict = field(default_factory=dict)
    cut: set = field(default_factory=set)  # hosts whose link is down
    closed: set = field(default_factory=set)  # hosts whose agent has ended
    tasks: list = field(default_factory=list)
    invitation = messages.Invitation(addresses=[], ports=[], secret="")

    def install(self, monkeypatch):
        self._queue, self._order = [], itertools.count()
        monkeypatch.setattr(runner, "Listener", lambda remote: self)
        monkeypatch.setattr(runner, "Starter", lambda clock: self)
        monkeypatch.setattr(runner, "Clock", lambda: Clock(lambda: self.time))

    def run(self, monkeypatch, *cases, **options):
        self.install(monkeypatch)
        return chipmark.run(cases, **{"hosts": [host.name for host in self.hosts], **options})

    def start(self, tickets, seconds):
        hosts = {host.name: host for host in self.hosts}
        for agent, ticket in tickets.items():
            name = ticket.name
            self.closed.discard(name)
            if name not in hosts:
                agent.lost = "is unreachable"
                continue

            def send(after, message, route=name):
                entry = (self.time + after, next(self._order), route, message.encode())
                heapq.heappush(self._queue, entry)

            self.agents[name] = StandIn(name, hosts[name], self.behave, send, lambda: self.time)

    def send(self, route, message):
        name = route.decode()
        if isinstance(message, messages.Run):
            self.tasks.append(message)
        if name not in self.cut | self.closed:
            self.agents[name].take(messages.decode(message.encode()))
        return name not in self.closed

    def receive(self, seconds):
        while self._queue and self._queue[0][0] <= self.time + seconds:
            moment, _, name, data = heapq.heappop(self._queue)
            self.time = max(self.time, moment)
            if name not in self.cut | self.closed:
                return name.encode(), messages.decode(data)
        self.time += seconds
        return None

    def flush(self):
        pass

    def check(self):
        pass

    def close(self):
        pass


def cluster(count, devices=2, behave=healthy):
    return Cluster([plain_host(f"node{n}", devices) for n in range(1, count + 1)], behave)
