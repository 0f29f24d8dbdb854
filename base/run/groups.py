"""Forming a group among running workers: its network, its store and its transport."""

from __future__ import annotations

import os
import re
import socket
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

from chipmark.base import machine, network
from chipmark.base.errors import Skipped, UsageError, describe
from chipmark.base.lazy import torch
from chipmark.base.measure import transports
from chipmark.base.measure.group import Group, Ranks
from chipmark.base.plugins.bench import Bench
from chipmark.base.run import addresses
from chipmark.base.settings.launcher import find_launcher
from chipmark.base.settings.values import chosen_backend

MPI_MISMATCH = (
    "the launcher is from another MPI than the library that mpi4py loads. Use that library's "
    "own mpiexec, or point MPI4PY_LIBMPI at the launcher's library. "
    "srun needs --mpi=pmi2 for MPICH, and --mpi=pmix for Open MPI"
)


def use_network(address: str | None) -> None:
    """Point NCCL and MPI at this address's interface. They look only once, as they start."""
    if address is None:
        return
    interface = addresses.interfaces()[address]
    if addresses.is_loopback(address):
        os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
        return
    os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    os.environ.setdefault("FI_TCP_IFACE", interface)
    if "OMPI_MCA_btl_tcp_if_exclude" not in os.environ:  # Open MPI refuses to have both
        os.environ.setdefault("OMPI_MCA_btl_tcp_if_include", interface)
    if not network.rdma_adapters():  # unlike the others, this one would also shut RDMA out
        os.environ.setdefault("UCX_NET_DEVICES", interface)


def start_mpi() -> Any:
    """The world communicator, once it is proved to hold all of the launcher's ranks."""
    for name, value in transports.MPI_TUNING.items():
        os.environ.setdefault(name, value)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the size check below says it better
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            f"found no MPI library ({describe(error)}): load the site's MPI, or `pip install mpich`"
        ) from None
    launcher = find_launcher()
    if launcher and MPI.COMM_WORLD.size != launcher.size:
        raise UsageError(
            f"{launcher.name} started {launcher.size} ranks, but {MPI.get_vendor()[0]} sees "
            f"{MPI.COMM_WORLD.size}: {MPI_MISMATCH}"
        )
    # MPICH removes these only in MPI_Finalize, which a killed rank never reaches.
    MPI.COMM_WORLD.Barrier()  # every rank has mapped them
    for path in re.findall(r"/dev/shm/mpich_\w+$", machine.read(machine.PROC / "self/maps"), re.M):
        Path(path).unlink(missing_ok=True)
    return MPI.COMM_WORLD


def open_store(address: str, port: int | None = None) -> Any:
    """Without a port, a new store that listens on this address alone."""
    store = partial(torch.distributed.TCPStore, timeout=transports.FOREVER, wait_for_workers=False)
    if port:
        return store(address, port)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, 0), family=family, backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    return store(address, port, is_master=True, master_listen_fd=listener.detach())


def form_group(bench: Bench, ranks: Ranks, address: str, world: Any) -> Group:
    """`world` is MPI's communicator, in a worker that has joined it."""
    os.environ["GLOO_SOCKET_IFNAME"] = _users_interface() or addresses.interfaces()[address]
    vendor = bench.vendor
    backend = chosen_backend(bench.settings) or (vendor.backend if world is None else "mpi")
    settings: dict[str, Any] = {"backend": backend}
    transport: transports.Transport
    if backend != "mpi":
        if backend == "nccl":
            settings["nccl"] = {
                name: os.environ.setdefault(name, value)
                for name, value in transports.NCCL_TUNING.items()
            }
        transport = transports.TorchTransport(backend, ranks.store, ranks.rank, ranks.size)
        direct = backend != "gloo" or vendor.device_type == "cpu"
    elif world is None:
        raise Skipped("backend mpi needs ranks that MPI started: add --set backend=mpi")
    else:
        transport = transports.MpiTransport(world, ranks.share(world.rank))
        settings["mpi"] = transport.tuning
        direct = vendor.is_processor or all(
            ranks.share(transport.takes_device_buffers(vendor.mpi_query))
        )
    if not direct:
        transport = transports.StagedTransport(transport, vendor, bench.synchronize)

    def synchronize() -> None:
        bench.synchronize()
        ranks.advance()

    timer, spans_machines = bench.host_timer(synchronize), not addresses.is_loopback(address)
    return Group(ranks, transport, timer, bench.device, spans_machines, settings)


@cache
def _users_interface() -> str | None:
    """As it stood before the first group, since each group may need another."""
    return os.environ.get("GLOO_SOCKET_IFNAME")
