"""The worker: one process on one device, which runs the supervisor's tasks one after another."""

from __future__ import annotations

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from chipmark.base import machine
from chipmark.base.errors import CaseEnded, UsageError, describe
from chipmark.base.lazy import torch
from chipmark.base.plugins.registry import Registry
from chipmark.base.plugins.slots import Slot
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Host
from chipmark.base.run import groups, messages
from chipmark.base.run.agent_connection import AgentConnection
from chipmark.base.run.boot import enter_environment
from chipmark.base.run.compiling import Compiler
from chipmark.base.run.counter_watch import CounterWatch
from chipmark.base.run.execution import Execution
from chipmark.base.run.inventory import describe_host
from chipmark.base.run.processes import end_with_parent

HOST_THREADS = 4  # for the checks, beside an accelerator


class Worker:
    def __init__(self, connection: AgentConnection) -> None:
        self._connection = connection
        connection.send(messages.Booting())
        self._boot = boot = connection.wait_for(messages.Boot)
        with suppress(OSError):  # another host may lack the folder
            os.chdir(boot.directory)
        self._registry = Registry(boot.plugins)
        self._vendor = enter_environment(boot, self._registry)
        connection.start_beating()
        self._variables = dict(os.environ)
        groups.use_network(boot.address)
        # Otherwise a store warns of every host that has no reverse DNS entry.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        # From Triton 3.10, a multiply-add would otherwise be two instructions, at half the rate.
        os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
        self._world = self._join_mpi() if boot.mpi else None
        self._host: Host | None = None
        self._counters = CounterWatch(self._vendor, connection.send)
        self._numa_bound: bool | None = None  # None until the worker has its device
        connection.send(messages.Booted())

    def serve(self) -> None:
        while not isinstance(message := self._connection.receive(), messages.LeaveMpi):
            if isinstance(message, messages.Broadcast):
                self._broadcast(message.invitation)
            elif isinstance(message, messages.Start):
                self._start(message.worker)
            elif isinstance(message, messages.Run):
                self._run(message)
        sys.modules["mpi4py.MPI"].Finalize()

    def _join_mpi(self) -> Any:
        # MPI_Init may abort the process, so the likely cause goes out first.
        self._connection.send(messages.Risk(text=f"while starting MPI: {groups.MPI_MISMATCH}"))
        world = groups.start_mpi()
        self._connection.send(messages.Risk(text=None))
        return world

    def _broadcast(self, invitation: messages.Invitation | None) -> None:
        assert self._world is not None
        # As bytes, since mpi4py would pickle an object.
        data = bytearray((invitation.encode() if invitation else b"").ljust(1 << 16))
        self._world.Bcast(data)
        self._connection.send(messages.decode(bytes(data)))

    def _start(self, number: int) -> None:
        vendor = self._vendor
        vendor.start()
        self._host = describe_host(vendor, self._boot.chips, self._variables)
        if not self._host.devices:
            raise CaseEnded(f"torch sees no {vendor.name} device")
        hello = messages.Hello(
            worker=number,
            vendor=vendor.name,
            host=self._host,
            cpus=len(machine.allowed_cpus()),
            on_processor=vendor.is_processor,
        )
        self._connection.send(hello)
        gc.freeze()  # torch's own objects would make each collection take a tenth of a second
        gc.enable()

    def _run(self, task: messages.Run) -> None:
        assert self._host
        self._connection.progress = 0
        self._connection.early.clear()
        if self._numa_bound is None:
            self._numa_bound = _take_device(self._vendor, task.slot)
            later = [*filter(None, map(self._registry.cases.get, self._boot.to_compile))]
            self._compiler = Compiler(self._vendor, task.slot, later, self._host.software)
        case = self._registry.cases.get(task.case)
        if case is None:
            raise CaseEnded(f"has no case {task.case}: install its plugin on every host")
        self._execution = Execution(
            task, case, self._vendor, self._connection, self._world, self._compiler.wait
        )
        with self._counters.during(task):
            finished = self._execution.run(self._host.devices, self._numa_bound)
        if not finished.needs_restart:
            gc.collect()
            self._vendor.release()
        self._connection.send(finished)


def _take_device(vendor: Vendor, slot: Slot) -> bool:
    """Move to the cores near it: memory lands on the node that first touches it."""
    near = machine.cpus_near(slot.device)
    if near:
        machine.bind(near)
    torch.set_num_threads(min(HOST_THREADS, max(int(machine.cpu_quota() / slot.neighbours), 1)))
    vendor.select(slot.device, slot.share, slot.sharers)
    return bool(near)


def main() -> None:
    end_with_parent(signal.SIGKILL)
    connection = AgentConnection()
    try:
        Worker(connection).serve()
    except UsageError as error:
        connection.send(messages.Ended(reason=str(error), refused=True))
    except Exception as error:
        doing = "could not start" if connection.progress is None else "failed"
        connection.send(messages.Ended(reason=f"{doing}: {describe(error)}"))
    else:
        sys.exit()  # MPICH signs off from its launcher only in an exit handler
    os._exit(1)
