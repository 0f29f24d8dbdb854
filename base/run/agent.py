"""The agent: all that a launcher starts. It owns workers, and never imports torch."""

from __future__ import annotations

import gc
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from hashlib import sha256
from typing import Any

import zmq

from chipmark.base import machine
from chipmark.base.errors import RunStopped, UsageError
from chipmark.base.run import addresses, messages, processes, sockets
from chipmark.base.run.clock import Clock
from chipmark.base.run.messages import Ticket
from chipmark.base.run.worker_process import WorkerProcess
from chipmark.base.settings.launcher import find_launcher
from chipmark.base.text import printable
from chipmark.base.version import version

TICKET_VARIABLE = "_CHIPMARK_TICKET"  # where there is no standard input, as under mpiexec
POLL_MILLISECONDS = 100
RELEASE_SECONDS = 2  # for a killed worker to free its device; one stuck in a driver never does
LEAVE_MPI_SECONDS = 10
UNCLEAN = 3  # an exit status: all went as the supervisor said, but a worker never left MPI


class Agent:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket, self._clock = ticket, Clock()
        self._context: zmq.Context[sockets.Socket] = zmq.Context()
        self._socket: sockets.Socket | None = None
        self._workers: list[WorkerProcess] = []
        self._killed: dict[WorkerProcess, float] = {}  # when
        self._waiting: list[messages.Start] = []
        self.left_in_mpi = False  # a worker joined MPI, and has not left it

    def serve(self) -> None:
        """Until the supervisor says stop. Raises RunStopped if it is gone."""
        invitation = self._invitation()
        os.environ[machine.RUN_VARIABLE] = sha256(f"run {invitation.secret}".encode()).hexdigest()
        self._socket, address = sockets.connect(
            self._context, invitation, self._ticket.seconds, self._poll
        )
        closed = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._send(self._greeting(address).encode())
        if self._ticket.detach:
            for stream in range(3):  # ssh ends once nothing holds its streams
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        while True:
            ready = self._poll(self._socket, closed, milliseconds=POLL_MILLISECONDS)
            if self._socket in ready:
                for message in map(messages.decode, self._socket.recv().split(b"\n")):
                    if isinstance(message, messages.Shutdown):
                        return self._leave_mpi() if message.gently else None
                    self._obey(message)
            elif closed in ready:
                raise RunStopped("lost touch with the supervisor")

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        processes.kill_all(processes.descendants(os.getpid()))
        for worker in self._workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(RELEASE_SECONDS / len(self._workers))

    def _invitation(self) -> messages.Invitation:
        """Ranks of mpiexec can find each other only through MPI, which a worker must start."""
        ticket = self._ticket
        if ticket.broadcast_by is None:
            assert ticket.invitation
            return ticket.invitation
        worker = self._spawn(ticket.boots[ticket.broadcast_by], mpi=True)
        deadline, asked = self._clock.read() + ticket.seconds, False
        while worker.invitation is None:
            self._poll(milliseconds=POLL_MILLISECONDS)
            if worker.booted and not asked:
                worker.send(messages.Broadcast(invitation=ticket.invitation))
                asked = True
            if worker not in self._workers:
                raise UsageError(worker.ending().reason)
            if self._clock.now > deadline:
                raise RunStopped(f"MPI did not start within {ticket.seconds:.0f} s")
        return worker.invitation

    def _greeting(self, supervisor: str) -> messages.Joined:
        # The user's name for this host says which of its networks the data is to take.
        named = addresses.resolve(self._ticket.host.rpartition("@")[2]) if self._ticket.host else []
        if self._ticket.detach:
            named += os.environ.get("SSH_CONNECTION", "").split()[2:3]  # for an ssh alias
        own = addresses.interfaces()
        usable = (
            each
            for each in [*named, addresses.address_towards(supervisor)]
            if each in own and not addresses.is_loopback(each)
        )
        return messages.Joined(
            name=self._ticket.name,
            version=version(),
            hostname=socket.gethostname(),
            machine=machine.identity(),
            address=next(usable, None),
            supervisor_address=supervisor,
        )

    def _obey(self, message: messages.Message) -> None:
        if isinstance(message, messages.Ping):
            statuses = filter(None, (worker.status() for worker in self._workers))
            self._send(messages.Pong(busy=list(statuses)).encode())
        elif isinstance(message, messages.Start):
            self._waiting.append(message)
            self._start_waiting()
        elif isinstance(message, messages.LeaveMpi):
            self._tell_to_leave_mpi()
        elif isinstance(message, messages.WorkerMessage):
            self._waiting = [each for each in self._waiting if each.worker != message.worker]
            for worker in [
                w for w in self._workers if w.start and w.start.worker == message.worker
            ]:
                if isinstance(message, messages.Kill):
                    self._kill(worker)
                else:
                    worker.send(message)

    def _start_waiting(self) -> None:
        self._killed = {
            worker: when
            for worker, when in self._killed.items()
            if worker.process.poll() is None and self._clock.now < when + RELEASE_SECONDS
        }
        while self._waiting and not self._killed:
            start = self._waiting.pop(0)
            joined = [each for each in self._workers if each.boot.mpi and not each.start]
            boot = self._ticket.boots.get(start.case) if self._ticket.boots else start.boot
            if start.mpi and joined:
                joined[0].assign(start)
            elif boot is None or (start.mpi and self.left_in_mpi):
                reason = "lost its MPI worker" if boot else "was started with other cases"
                self._send(messages.Ended(worker=start.worker, reason=reason).encode())
            else:
                self._spawn(boot, start.mpi).assign(start)

    def _spawn(self, boot: messages.Boot, mpi: bool) -> WorkerProcess:
        self.left_in_mpi |= mpi
        boot = boot.model_copy(update={"mpi": mpi})
        self._workers.append(WorkerProcess(boot, self._clock, self._send))
        return self._workers[-1]

    def _kill(self, worker: WorkerProcess) -> None:
        worker.kill()
        self._workers.remove(worker)
        self._killed[worker] = self._clock.now

    def _poll(self, *others: sockets.Socket, milliseconds: int = 0) -> set[object]:
        """Look after the workers. Returns those of `others` that have a message."""
        # An ended worker's last words are read before its end is reported.
        ended = [worker for worker in self._workers if worker.process.poll() is not None]
        owners = {number: worker for worker in self._workers for number in worker.unread}
        waiting: list[Any] = [(each, zmq.POLLIN) for each in (*others, *owners)]
        ready = dict(zmq.zmq_poll(waiting, 0 if ended else milliseconds))
        self._clock.read()
        for number in owners.keys() & ready.keys():
            owners[number].read(number)
        for worker in ended:
            self._kill(worker)  # and whatever it started
            self.left_in_mpi &= not (worker.boot.mpi and worker.process.returncode == 0)
            if worker.start:
                self._send(worker.ending().encode())
        self._start_waiting()
        return set(ready)

    def _send(self, data: bytes) -> None:
        if self._socket:
            with suppress(zmq.Again):  # the monitor socket reports a closed connection
                self._socket.send(data, zmq.NOBLOCK)
        elif isinstance(message := messages.decode(data), messages.Log):
            print(printable(message.text), file=sys.stderr)

    def _tell_to_leave_mpi(self) -> None:
        for worker in self._workers:
            if worker.boot.mpi:
                worker.send(messages.LeaveMpi())

    def _leave_mpi(self) -> None:
        """Otherwise the launcher would report a failure."""
        self._tell_to_leave_mpi()
        deadline = self._clock.read() + LEAVE_MPI_SECONDS
        while any(worker.boot.mpi for worker in self._workers) and self._clock.now < deadline:
            self._poll(milliseconds=POLL_MILLISECONDS)


def main() -> None:
    gc.freeze()
    gc.enable()
    if text := os.environ.pop(TICKET_VARIABLE, None):
        ticket, launcher = Ticket.model_validate_json(text), find_launcher()
        ticket.name += str(launcher.rank if launcher else 0)
    else:
        ticket = Ticket.model_validate_json(sys.stdin.buffer.readline())
    if ticket.detach:
        if os.fork():
            os._exit(0)
        os.setsid()
    else:
        processes.end_with_parent(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    processes.adopt_orphans()
    os.environ.update({**ticket.variables, machine.RUN_VARIABLE: ""})  # until it knows the run
    agent = Agent(ticket)
    try:
        agent.serve()
        status = UNCLEAN if agent.left_in_mpi else 0
    except (RunStopped, UsageError) as error:
        status = 2 if isinstance(error, UsageError) else 1
        with suppress(OSError):
            print(f"chipmark: {socket.gethostname()}: {printable(str(error))}", file=sys.stderr)
    except SystemExit:
        status = 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        agent.close()
    os._exit(status)
