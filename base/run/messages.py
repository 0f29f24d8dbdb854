"""What the supervisor, the agents and the workers say to each other: one line of JSON each."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.chips import Chip
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Host, Outcome


class Message(BaseModel):
    model_config = ConfigDict(defer_build=True)
    kinds: ClassVar[dict[bytes, type[Message]]] = {}

    def __init_subclass__(cls) -> None:
        Message.kinds[cls.__name__.encode()] = cls

    def encode(self) -> bytes:
        return f"{type(self).__name__} {self.model_dump_json(exclude_none=True)}".encode()


def kind_of(data: bytes) -> type[Message]:
    return Message.kinds[data[: data.index(b" ")]]


def decode(data: bytes) -> Message:
    kind, _, body = data.partition(b" ")
    return Message.kinds[kind].model_validate_json(body)


# Starting.


class Boot(Message):
    """What a worker must know before it imports torch."""

    vendor: str | None = None
    setup: tuple[str, str] | None = None
    variables: dict[str, str] = {}
    chips: list[Chip] = []
    plugins: list[str] = []
    to_compile: list[str] = []  # cases
    directory: str = "."
    address: str | None = None  # this host's, on the network that the data is to take
    mpi: bool = False  # it joins MPI


class Invitation(Message):
    """How to reach the supervisor."""

    addresses: list[str]  # best first
    ports: list[int]
    secret: str


class Ticket(Message):
    """What an agent starts with. It never stands on a command line."""

    name: str
    invitation: Invitation | None = None  # None: rank 0 will send it through MPI
    seconds: float  # to reach the supervisor in
    host: str | None = None  # as the user named it
    variables: dict[str, str] = {}
    detach: bool = False  # from the ssh session
    # Under the user's launcher every rank reads the env itself, so that none of it travels.
    boots: dict[str, Boot] = {}  # by case
    broadcast_by: str | None = None  # the case whose MPI worker passes the invitation on


# Between the supervisor and an agent.


class Joined(Message):
    name: str
    version: str
    hostname: str
    machine: str
    address: str | None = None  # its own, unless it knows only a loopback one
    supervisor_address: str


class Ping(Message):
    pass


class Status(BaseModel):
    worker: int
    task: int | None = None  # None while it starts
    seconds_left: float  # for the work that it has announced
    progress: int
    silent: bool


class Pong(Message):
    busy: list[Status]


class Log(Message):
    text: str


class Shutdown(Message):
    gently: bool  # workers that have joined MPI get time to leave it


# To and from one worker.


class WorkerMessage(Message):
    worker: int = 0


class Start(WorkerMessage):
    case: str
    mpi: bool
    boot: Boot | None = None  # None: the agent has its own


class Kill(WorkerMessage):
    pass


class LeaveMpi(WorkerMessage):
    pass


class Hello(WorkerMessage):
    vendor: str
    host: Host
    cpus: int
    on_processor: bool


class Ended(WorkerMessage):
    reason: str
    refused: bool = False  # over a mistake in the command
    compiling: bool = False  # it was trying a kernel for the first time


class TaskMessage(WorkerMessage):
    task: int


class Run(TaskMessage):
    case: str
    method: str
    settings: dict[str, Any]
    slot: Slot
    pair: tuple[Slot, Slot] | None = None
    position: int
    size: int
    address: str  # this rank's, for its group
    stored: list[StoredChoice] | None = None
    choice: dict[str, Any]
    start_together: bool
    tuning: bool
    round: int = 0
    alone: bool = True  # no other task runs on its machine
    without_triton: bool = False
    ports: list[str] = []  # those of its host whose counters this worker reads


class Ready(TaskMessage):
    pass


class Go(TaskMessage):
    pass


class StoreAt(TaskMessage):
    """From a group's first rank to the others."""

    address: str
    port: int


class Say(TaskMessage):
    text: str
    so_far: Outcome | None = None


class Counted(TaskMessage):
    """The error counters that have changed since this worker last read them."""

    case: str | None = None  # that it has run since then. None in its first reading
    device: dict[str, int] = {}
    ports: dict[str, dict[str, int]] = {}


class Finished(TaskMessage):
    outcome: Outcome
    needs_restart: bool


# Between a worker and its agent.


class Booting(Message):
    """Asks for the Boot, again after each `exec`."""


class Broadcast(Message):
    """Asks a worker that has joined MPI to answer with rank 0's invitation."""

    invitation: Invitation | None = None


class Booted(Message):
    """The environment is set up, and MPI is joined where that was asked for."""


class Beat(Message):
    progress: int  # modules imported while it starts; then the task's meeting points


class Expect(Message):
    seconds: float


class Risk(Message):
    text: str | None = None  # the likely cause, should the worker die now
    compiling: bool = False
