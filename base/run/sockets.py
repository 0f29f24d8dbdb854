"""The control network: ZeroMQ sockets, encrypted with CURVE.

Both keys come from the run's secret. No handshake succeeds without the supervisor's public key,
which is never sent, so only those who know the secret can connect.
"""

from __future__ import annotations

import itertools
import resource
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256

import zmq
from zmq.utils import z85

from chipmark.base.errors import RunStopped
from chipmark.base.run.addresses import LOOPBACK, is_loopback, own_addresses, resolve
from chipmark.base.run.clock import Clock
from chipmark.base.run.messages import Invitation, Message, decode

PATIENCE_SECONDS = 8  # after this long without an answer, the other end counts as gone
PREFERENCE_SECONDS = 0.3  # how long a better address may take to answer after a worse one
FLUSH_SECONDS = 0.05  # the longest that a message waits for others, while more keep coming in
BATCH_SECONDS = 0.002  # waking for each of a fleet's messages costs more than reading it
Socket = zmq.Socket[bytes]


def _keys(secret: str) -> tuple[bytes, bytes]:
    private = z85.encode(sha256(secret.encode()).digest())
    return zmq.curve_public(private), private


def _socket(context: zmq.Context[Socket], kind: int) -> Socket:
    socket = context.socket(kind)
    socket.sndhwm = socket.rcvhwm = 0  # no message is ever dropped
    socket.linger = 1000
    return socket


class Listener:
    """The supervisor's end."""

    def __init__(
        self, remote: bool, secret: str | None = None, ports: Sequence[int] = (0,)
    ) -> None:
        # Each agent takes a descriptor, and the usual soft limit is 1,024.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            if remote:
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._unsent: dict[bytes, list[bytes]] = {}
        self._closed: set[bytes] = set()
        self._flushed = 0.0
        secret = secret or secrets.token_hex(32)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._socket = socket = _socket(self._context, zmq.ROUTER)
        socket.curve_server = socket.router_mandatory = True
        socket.curve_publickey, socket.curve_secretkey = _keys(secret)
        socket.ipv6, socket.backlog = remote, 4096
        for port in ports:
            with suppress(zmq.ZMQError):
                socket.bind(f"tcp://{'*' if remote else LOOPBACK}:{port}")
                break
        else:
            self.close()
            raise RunStopped(f"cannot listen on port {' or '.join(map(str, ports))}")
        port = int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        addresses = [LOOPBACK, *own_addresses()] if remote else [LOOPBACK]
        self.invitation = Invitation(addresses=addresses, ports=[port], secret=secret)

    def receive(self, seconds: float) -> tuple[bytes, Message] | None:
        if seconds:
            self.flush()
            time.sleep(BATCH_SECONDS)
            self._socket.rcvtimeo = int(1000 * seconds)
        elif self._unsent and time.monotonic() > self._flushed + FLUSH_SECONDS:
            self.flush()
        try:
            route = self._socket.recv(0 if seconds else zmq.NOBLOCK)
        except zmq.Again:
            return None
        return route, decode(self._socket.recv())

    def send(self, route: bytes, message: Message) -> bool:
        """False once that connection is known to have closed."""
        self._unsent.setdefault(route, []).append(message.encode())
        return route not in self._closed

    def flush(self) -> None:
        """All that is for one agent goes as one frame, a message to a line."""
        for route, lines in self._unsent.items():
            try:
                self._socket.send(route, zmq.SNDMORE)
            except zmq.ZMQError:
                self._closed.add(route)
            else:
                self._socket.send(b"\n".join(lines))
        self._unsent, self._flushed = {}, time.monotonic()

    def close(self) -> None:
        self._context.destroy()


def connect(
    context: zmq.Context[Socket], invitation: Invitation, seconds: float, tick: Callable[[], object]
) -> tuple[Socket, str]:
    """An agent's socket, and the address at which the supervisor answered."""
    clock, poller = Clock(), zmq.Poller()
    sockets: dict[tuple[str, int], Socket] = {}
    deadline, answered = clock.read() + seconds, []
    while clock.read() < deadline:
        tick()
        # A name may not resolve yet, as while a Kubernetes pod starts.
        if not sockets:
            addresses = (each for name in invitation.addresses for each in resolve(name))
            for address, port in itertools.product(addresses, invitation.ports):
                sockets[address, port] = _dial(context, address, port, invitation.secret)
                poller.register(sockets[address, port], zmq.POLLOUT)
        time.sleep(0.01 if sockets else 0.5)
        ready = dict(poller.poll(0))
        if answered := [key for key, socket in sockets.items() if socket in ready]:
            best = next((address for address, _ in sockets if not is_loopback(address)), None)
            deadline = min(deadline, clock.now + PREFERENCE_SECONDS)
            if is_loopback(answered[0][0]) or answered[0][0] == best:
                break
    for key, socket in sockets.items():
        if key not in answered[:1]:
            socket.close(0)
    if not answered:
        where = " or ".join(each for each in invitation.addresses if each != LOOPBACK) or LOOPBACK
        raise RunStopped(
            f"cannot reach the supervisor at {where}, port {invitation.ports[0]}: "
            "it has not started, a firewall is in the way, or CHIPMARK_SECRET differs"
        )
    return sockets[answered[0]], answered[0][0]


def _dial(context: zmq.Context[Socket], address: str, port: int, secret: str) -> Socket:
    socket = _socket(context, zmq.DEALER)
    socket.curve_serverkey = _keys(secret)[0]
    socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
    socket.immediate = True  # writable only once the handshake has succeeded
    socket.ipv6, socket.reconnect_ivl_max = ":" in address, 1000
    if not is_loopback(address):
        # The kernel of a paused supervisor still answers these probes. A cut link does not.
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 2, 1
        socket.tcp_maxrt = 1000 * PATIENCE_SECONDS
    socket.connect(f"tcp://[{address}]:{port}" if ":" in address else f"tcp://{address}:{port}")
    return socket
