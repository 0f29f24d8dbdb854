"""Moving tensors between ranks, through torch.distributed or mpi4py."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Protocol

from chipmark.base.errors import Skipped
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step
from chipmark.base.settings.values import MIB

# Both ways at once, host messages go in pieces, as in the OSU benchmarks: with one large message
# each way, a direction stalls while its handshake queues behind the other's data.
DUPLEX_PIECE = MIB
LARGEST_PIECE = 1024 * MIB  # MPI counts are 32-bit
FOREVER = timedelta(days=20)  # deadlines are the supervisor's business
# The libraries' own choices under-read a link by half or more. A user's setting wins.
NCCL_TUNING = {"NCCL_NCHANNELS_PER_NET_PEER": "8"}
MPI_TUNING = {
    "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "ring",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allreduce_algorithm": "4",  # ring
    "OMPI_MCA_btl_tcp_eager_limit": "2097152",
    "OMPI_MCA_btl_tcp_max_send_size": "2097152",
}


class HostCopies(Protocol):
    """What staging needs of a vendor."""

    def pinned(self, size: int) -> torch.Tensor: ...

    def copy(self, destination: torch.Tensor, source: torch.Tensor) -> None: ...


class Transport(Protocol):
    """Each method prepares a step, so that nothing is converted inside the timer."""

    name: str

    def exchange(
        self, peer: int, outgoing: torch.Tensor | None, incoming: torch.Tensor | None
    ) -> Step:
        """Send bytes, receive bytes, or do both at once."""

    def collective(self, operation: str, source: torch.Tensor, target: torch.Tensor) -> Step:
        """On float32. all_reduce, maximum and broadcast work in place, on `target`."""

    def close(self) -> None: ...


class TorchTransport:
    def __init__(self, backend: str, store: Any, rank: int, size: int) -> None:
        self.name = backend
        self._dist = torch.distributed
        available = getattr(self._dist, f"is_{backend}_available", None)
        if not (available() if available else backend in self._dist.Backend.backend_list):
            raise Skipped(f"this torch has no {backend} back end")
        self._dist.init_process_group(
            backend, store=store, rank=rank, world_size=size, timeout=FOREVER
        )

    def exchange(
        self, peer: int, outgoing: torch.Tensor | None, incoming: torch.Tensor | None
    ) -> Step:
        dist = self._dist
        # The receive goes first: the other way round, gloo runs the directions in turn.
        sides = [(dist.irecv, incoming), (dist.isend, outgoing)]
        calls = [(call, tensor) for call, tensor in sides if tensor is not None]
        if self.name == "gloo":
            return lambda: [each.wait() for each in [call(tensor, peer) for call, tensor in calls]]
        # Unbatched, NCCL would build a second communicator, and could not do both at once.
        batch = [dist.P2POp(call, tensor, peer) for call, tensor in calls]
        return lambda: [each.wait() for each in dist.batch_isend_irecv(batch)]

    def collective(self, operation: str, source: torch.Tensor, target: torch.Tensor) -> Step:
        dist = self._dist
        # torch 2.13 renamed these two.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        steps: dict[str, Step] = {
            "all_reduce": partial(dist.all_reduce, target),
            "maximum": partial(dist.all_reduce, target, dist.ReduceOp.MAX),
            "broadcast": partial(dist.broadcast, target, 0),
            "all_gather": partial(gather, target, source),
            "reduce_scatter": partial(scatter, target, source),
            "all_to_all": partial(dist.all_to_all_single, target, source),
        }
        return steps[operation]

    def close(self) -> None:
        self._dist.destroy_process_group()


class MpiTransport:
    def __init__(self, world: Any, ranks: Sequence[int]) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._comm = world.Create_group(world.group.Incl(ranks))
        library, release = MPI.get_vendor()
        self.name = f"mpi ({library} {'.'.join(map(str, release))})"
        self._open_mpi = library == "Open MPI"
        prefix = "OMPI_" if self._open_mpi else "MPIR_"
        self.tuning = {name: os.environ[name] for name in MPI_TUNING if name.startswith(prefix)}

    def takes_device_buffers(self, function: str | None) -> bool:
        query = getattr(ctypes.CDLL(self._mpi.__file__), function or "?", None)
        return query is not None and query() == 1

    def _buffer(self, tensor: torch.Tensor) -> Any:
        # By address, which holds for any device and spares torch's 8 us a call.
        return self._mpi.buffer.fromaddress(
            tensor.data_ptr(), tensor.numel() * tensor.element_size()
        )

    def exchange(
        self, peer: int, outgoing: torch.Tensor | None, incoming: torch.Tensor | None
    ) -> Step:
        comm, starts = self._comm, []
        duplex = outgoing is not None and incoming is not None
        for tensor, start, whole in (
            (incoming, comm.Irecv, comm.Recv),
            (outgoing, comm.Isend, comm.Send),
        ):
            if tensor is not None:
                pieces = tensor.split(DUPLEX_PIECE if duplex and tensor.is_cpu else LARGEST_PIECE)
                starts += [partial(start, self._buffer(piece), peer) for piece in pieces]
                blocking = partial(whole, self._buffer(tensor), peer)

        def window() -> None:
            self._mpi.Request.Waitall([start() for start in starts])

        return _holding(blocking if len(starts) == 1 else window, outgoing, incoming)

    def collective(self, operation: str, source: torch.Tensor, target: torch.Tensor) -> Step:
        mpi, comm = self._mpi, self._comm
        sent, received = ([self._buffer(tensor), mpi.FLOAT] for tensor in (source, target))
        steps: dict[str, Step] = {
            "all_reduce": partial(comm.Allreduce, mpi.IN_PLACE, received),
            "maximum": partial(comm.Allreduce, mpi.IN_PLACE, received, mpi.MAX),
            "broadcast": partial(comm.Bcast, received),
            "all_gather": partial(comm.Allgather, sent, received),
            "reduce_scatter": partial(comm.Reduce_scatter_block, sent, received),
            "all_to_all": partial(comm.Alltoall, sent, received),
        }
        if operation == "all_reduce" and self._open_mpi and target.is_cpu:
            # Open MPI's ring sends each rank's share whole, both ways at once: see DUPLEX_PIECE.
            pieces = target.split(comm.size * DUPLEX_PIECE // target.element_size())
            buffers = [[self._buffer(piece), mpi.FLOAT] for piece in pieces]

            def in_pieces() -> None:
                for buffer in buffers:
                    comm.Allreduce(mpi.IN_PLACE, buffer)

            return _holding(in_pieces, target)
        return _holding(steps[operation], source, target)

    def close(self) -> None:
        self._comm.Free()


def _holding(step: Step, *tensors: torch.Tensor | None) -> Step:
    """MPI has only the tensors' addresses, so the step must keep them alive."""
    vars(step)["tensors"] = tensors
    return step


class StagedTransport:
    """For a library that takes only host buffers. The copies are part of the step."""

    def __init__(
        self, inner: Transport, vendor: HostCopies, synchronize: Callable[[], None]
    ) -> None:
        self.name = f"{inner.name}, staged through the host"
        self._inner, self._vendor, self._synchronize = inner, vendor, synchronize
        self.close = inner.close

    def exchange(
        self, peer: int, outgoing: torch.Tensor | None, incoming: torch.Tensor | None
    ) -> Step:
        down, up = (None if each is None else self._twin(each) for each in (outgoing, incoming))
        return self._around(self._inner.exchange(peer, down, up), (down, outgoing), (incoming, up))

    def collective(self, operation: str, source: torch.Tensor, target: torch.Tensor) -> Step:
        down = self._twin(source)
        up = down if target is source else self._twin(target)
        return self._around(
            self._inner.collective(operation, down, up), (down, source), (target, up)
        )

    def _twin(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._vendor.pinned(tensor.numel() * tensor.element_size()).view(tensor.dtype)

    def _around(self, transfer: Step, down: tuple[Any, Any], up: tuple[Any, Any]) -> Step:
        def step() -> None:
            if down[0] is not None:
                self._vendor.copy(*down)
            self._synchronize()
            transfer()
            if up[0] is not None:
                self._vendor.copy(*up)

        return step
