"""A worker as its agent sees it: a process, its messages and its output."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from chipmark.base.run import messages
from chipmark.base.run.clock import Clock
from chipmark.base.run.messages import Boot, Message
from chipmark.base.run.processes import describe_exit, python_command

CONNECTION_VARIABLE = "_CHIPMARK_CONNECTION"
SILENT_SECONDS = 2
SEND_SECONDS = 2  # a frozen worker must not block its agent
MAX_LINE = 2000


class WorkerProcess:
    def __init__(self, boot: Boot, clock: Clock, upward: Callable[[bytes], None]) -> None:
        """`upward` takes the messages that are for the supervisor."""
        self.boot, self._clock, self._upward = boot, clock, upward
        self.start: messages.Start | None = None  # once the supervisor has asked for this worker
        self.invitation: messages.Invitation | None = None  # as it came through MPI
        self.booted = self._started = False
        self._ended: messages.Ended | None = None
        self._risk = messages.Risk()
        self._task: int | None = None
        self._progress, self._heard, self._busy_until = 0, clock.now, 0.0
        self._last_lines: deque[str] = deque(maxlen=40)
        self._connection, theirs = socket.socketpair()
        self._connection.settimeout(SEND_SECONDS)
        with theirs:
            theirs.set_inheritable(True)
            self.process = subprocess.Popen(
                python_command("chipmark.base.run.worker"),
                env={**os.environ, CONNECTION_VARIABLE: str(theirs.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                close_fds=not boot.mpi,  # MPICH reaches its launcher through an inherited one
                pass_fds=() if boot.mpi else [theirs.fileno()],
                start_new_session=True,
            )
        assert self.process.stdout
        # What has come from each open descriptor since its last line break.
        self.unread = {each.fileno(): b"" for each in (self._connection, self.process.stdout)}

    def send(self, message: Message) -> None:
        if isinstance(message, messages.Run):
            self._task, self._progress, self._busy_until = message.task, 0, self._clock.now
        with suppress(OSError):  # its end shows in its exit status
            self._connection.sendall(message.encode() + b"\n")

    def assign(self, start: messages.Start) -> None:
        self.start = start
        if self.booted:
            self.send(start)

    def read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, 1 << 20)
        except OSError:
            data = b""
        *lines, self.unread[descriptor] = (self.unread[descriptor] + data).split(b"\n")
        if descriptor == self._connection.fileno():
            for line in lines:
                self._take(line)
        else:
            if not data or len(self.unread[descriptor]) > MAX_LINE:
                lines.append(self.unread[descriptor])
                self.unread[descriptor] = b""
            for line in filter(None, lines):
                self._last_lines.append(line[:MAX_LINE].decode(errors="replace").rstrip())
                self._upward(messages.Log(text=self._last_lines[-1]).encode())
        if not data:
            del self.unread[descriptor]

    def _take(self, line: bytes) -> None:
        self._heard = self._clock.now
        kind = messages.kind_of(line)
        if kind is messages.Hello or issubclass(kind, messages.TaskMessage):
            self._started = True
            self._task = None if kind is messages.Finished else self._task
            self._upward(line)
            return
        match messages.decode(line):
            case messages.Booting():
                self.send(self.boot)
            case messages.Booted():
                self.booted = True
                if self.start:
                    self.send(self.start)
            case messages.Invitation() as invitation:
                self.invitation = invitation
            case messages.Beat(progress=progress):
                self._progress = progress
            case messages.Expect(seconds=seconds):
                self._busy_until = max(self._busy_until, self._clock.now + seconds)
            case messages.Risk() as risk:
                self._risk = risk
            case messages.Ended() as ended:
                self._ended = ended

    def status(self) -> messages.Status | None:
        """None while it is idle."""
        if self.start is None or (self._started and self._task is None):
            return None
        return messages.Status(
            worker=self.start.worker,
            task=self._task,
            seconds_left=round(self._busy_until - self._clock.now, 1),
            progress=self._progress,
            silent=self._clock.now - self._heard > SILENT_SECONDS,
        )

    def ending(self) -> messages.Ended:
        """Once the process has ended, and all that it wrote has been read."""
        how = describe_exit(self.process.returncode, self._last_lines)
        ended = self._ended or messages.Ended(reason=" ".join(filter(None, [how, self._risk.text])))
        ended.compiling = self._risk.compiling
        ended.worker = self.start.worker if self.start else 0
        return ended

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self._connection.close()
        assert self.process.stdout
        self.process.stdout.close()
        self.unread.clear()
