"""What a vendor is. Defaults come from torch's device module, so a subclass overrides little."""

from __future__ import annotations

import inspect
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from chipmark.base import machine, pci
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step
from chipmark.base.plugins.chips import Chip, read_chips
from chipmark.base.plugins.stacks import has_module
from chipmark.base.results.model import Device, Topology
from chipmark.base.results.sensors import Reading

# Takes queries, keys and values as [batch, heads, tokens, size], and whether the mask is causal.
Attention = Callable[["torch.Tensor", "torch.Tensor", "torch.Tensor", bool], "torch.Tensor"]
DEFAULTED = ("m", "n", "k", "backend")  # the keys that `defaults` may give


class Vendor:
    """Env set-up and device hooks. A vendor never times anything and never computes a score."""

    name: str
    title: str = ""
    tested_on: str | None = None  # the real hardware that it has run on
    automatic: bool = True  # False: used only when named
    fallback: bool = False  # chosen only when no other vendor claims the machine
    device_type: str = "cpu"
    extension: str | None = None  # the module that adds the device type to torch
    backend: str = "gloo"  # of torch.distributed
    mpi_query: str | None = None  # the MPI function that says whether it takes device buffers
    visible_variables: Sequence[str] = ()
    lacks: Mapping[str, str] = {}  # precision: why it must not even be tried
    fp8: str = "float8_e4m3fn"  # its FP8 type, by torch's name
    tiled_scales: bool = False  # MX and NVFP4 scales are stored in cuBLAS's tiles
    tile: tuple[int, int] = (128, 256)  # the output block that one unit works on
    kernel_tiles: Mapping[str, tuple[int, int]] = {}  # by precision: that of its own kernel
    repeatable: bool = False  # its kernels give the same bits each time, so one bit is a fault
    published: Mapping[tuple[str, str], tuple[int, int]] = {}  # chip, precision: MAMF and MSMF
    sensor_seconds: float = 0.05  # the pause between readings

    # Host hooks. They run before the environment is set up, and must not import torch.

    def detect(self) -> bool:
        """Whether this machine has the vendor's hardware or stack, on positive evidence."""
        return has_module(self.extension) if self.extension else self.device_type == "cpu"

    def environment(self) -> Mapping[str, str]:
        """The variables that a worker needs before its interpreter starts."""
        return {}

    def scripts(self) -> Sequence[Path]:
        """The vendor's own set-up scripts, for bash to source."""
        return ()

    @property
    def folder(self) -> Path:
        """Where `chips.csv` and `tuned/` are."""
        return Path(inspect.getfile(type(self))).parent

    def chips(self) -> list[Chip]:
        table = self.folder / "chips.csv"
        return read_chips(table) if table.exists() else []

    def defaults(self, case: str, device: Device) -> Mapping[str, Any]:
        """Settings for this chip. A vendor cannot set loop counts or buffer sizes."""
        return {}

    # Device hooks. They run in a worker.

    @property
    def module(self) -> Any:
        return getattr(torch, self.device_type)

    @property
    def shared_memory(self) -> bool:
        """Whether device memory is the host's RAM, which must never be allocated to failure."""
        if self.device_type == "cpu":
            return True
        ask = getattr(self.module, "get_device_properties", None)
        facts = ask and ask(self.module.current_device())
        return any(getattr(facts, name, False) for name in ("is_integrated", "is_integrated_gpu"))

    @property
    def is_processor(self) -> bool:
        return self.device_type == "cpu" and self.shared_memory

    def start(self) -> None:
        """Make torch ready for this vendor. Raise, with the likely cause, if it cannot be."""
        if self.extension:
            try:
                import_module(self.extension)
            except ImportError as error:
                raise RuntimeError(
                    f"cannot import {self.extension} ({error}): install the release that matches "
                    f"torch {torch.__version__} and the vendor's toolkit, or use --vendor cpu"
                ) from None
        if self.device_type != "cpu" and not self.module.is_available():
            raise RuntimeError(
                f"torch {torch.__version__} cannot use {self.device_type} devices: "
                "it is not the vendor's build, or the driver is missing or does not match. "
                "To measure the processor instead, use --vendor cpu"
            )

    def devices(self) -> list[Device]:
        if self.device_type == "cpu":
            return [machine.processor()]
        devices = [self.describe(index) for index in range(self.module.device_count())]
        # Devices with one UUID would be taken for one device.
        uuids = [device.uuid for device in devices]
        for device in devices:
            if uuids.count(device.uuid) > 1:
                device.uuid = None
        return devices

    def describe(self, index: int) -> Device:
        facts = self.module.get_device_properties(index)
        bus: list[Any] = [
            getattr(facts, f"pci_{part}_id", None) for part in ("domain", "bus", "device")
        ]
        uuid = str(getattr(facts, "uuid", None) or "")
        return Device(
            index=index,
            name=facts.name,
            uuid=uuid if uuid.strip("0-") else None,  # zeros stand for none
            pci=None if None in bus else machine.format_pci(*bus),
            memory_bytes=facts.total_memory,
            cache_bytes=getattr(facts, "L2_cache_size", None) or None,
            units=getattr(facts, "multi_processor_count", None),
        )

    def notes(self, devices: Sequence[Device]) -> Sequence[str]:
        """What the user should know about these devices, such as others that are left out."""
        return ()

    def software(self) -> dict[str, str]:
        """Versions to record: `driver`, and any library that decides the figures."""
        return {}

    def torch_device(self, device: Device) -> torch.device:
        on_host = self.device_type == "cpu"
        return torch.device("cpu") if on_host else torch.device(self.device_type, device.index)

    def select(self, device: Device, share: int, sharers: int) -> None:
        """Make `device` this worker's own. It is the `share`-th of `sharers` workers on it."""
        if self.device_type != "cpu":
            self.module.set_device(device.index)
            if sharers > 1:
                # NCCL and its kin take two ranks on one device only if they seem to be two hosts.
                os.environ["NCCL_HOSTID"] = f"chipmark-{device.uuid or device.index}-{share}"
            return
        cores = machine.cores()
        first = share * len(cores) // sharers
        own = cores[first : max((share + 1) * len(cores) // sharers, first + 1)]
        threads = max(min(len(own), int(machine.cpu_quota() / sharers)), 1)
        machine.bind([cpu for core in own for cpu in core])
        torch.set_num_threads(threads)

    def synchronize(self, device: Device) -> None:
        """Wait until the device has done all that was queued."""
        if self.device_type != "cpu":
            self.module.synchronize(device.index)

    def mark(self, device: Device) -> Any:
        """The moment at which the work queued so far ends, for `elapsed`."""
        if self.device_type == "cpu" or not hasattr(self.module, "Event"):
            self.synchronize(device)
            return time.perf_counter()
        event = self.module.Event(enable_timing=True)
        event.record()
        return event

    def elapsed(self, start: Any, end: Any) -> float:
        """The seconds between two marks. The device has been synchronised since."""
        return end - start if isinstance(start, float) else float(start.elapsed_time(end)) / 1000

    def allow_tf32(self, allowed: bool) -> None:
        """Whether FP32 matrix products may use TF32."""
        if self.device_type == "cuda":
            torch.backends.cuda.matmul.allow_tf32 = allowed

    def matmul_kernels(
        self, precision: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> Mapping[str, Step]:
        """More ways to compute `out = a @ b`, by name, likeliest first. They face torch's check."""
        return {}

    def attention_kernels(self, backward: bool) -> Mapping[str, Attention]:
        """More ways to compute attention, by name. With `backward`, those that support autograd."""
        return {}

    def trusts_triton(self) -> bool:
        """Whether the installed Triton is known not to abort on the kernels that are stored."""
        return False

    def emulates(self, precision: str) -> bool:
        """Whether products in this precision run, but on the arithmetic of another."""
        return False

    def graph(self, step: Step) -> Step | None:
        """A replay of the step's kernels, which spares their launches. None where there is none."""
        if self.device_type != "cuda":
            return None
        graph = self.module.CUDAGraph()
        with self.module.graph(graph):
            step()
        replay: Step = graph.replay
        return replay

    def free_memory(self, device: Device) -> int:
        if self.shared_memory:
            return machine.free_memory()
        return int(self.module.mem_get_info(device.index)[0])

    def release(self) -> None:
        """Give cached memory back to the driver."""
        if self.device_type != "cpu":
            self.module.empty_cache()

    def is_out_of_memory(self, error: Exception) -> bool:
        text = r"out.of.(device.)?memory|can't allocate memory"
        return isinstance(error, MemoryError) or bool(re.search(text, str(error), re.IGNORECASE))

    def pinned(self, size: int) -> torch.Tensor:
        """`size` bytes of page-locked host memory."""
        return torch.empty(size, dtype=torch.uint8, pin_memory=self.device_type != "cpu")

    def copy(self, destination: torch.Tensor, source: torch.Tensor) -> None:
        """Queue a copy to or from the host, or to another device."""
        destination.copy_(source, non_blocking=True)

    def side_queue(self, *devices: Device) -> Callable[[], AbstractContextManager[None]]:
        """A context in which copies go to new queues, and so overlap with other copies."""
        has_streams = self.device_type != "cpu" and hasattr(self.module, "Stream")
        streams = [self.module.Stream(each.index) for each in devices] if has_streams else []

        @contextmanager
        def queue() -> Iterator[None]:
            with ExitStack() as stack:
                for stream in streams:
                    stack.enter_context(self.module.stream(stream))
                yield

        return queue

    def peer_access(self, source: Device, destination: Device) -> bool | None:
        """Whether `source` reaches the other's memory. None: no process can copy between them."""
        ask = getattr(self.module, "can_device_access_peer", None)
        return bool(ask(source.index, destination.index)) if ask else None

    def topology(self, first: Device, second: Device) -> Topology | None:
        same_card = first.card and first.card == second.card
        if not same_card and (self.links(first, second) or (first.switched and second.switched)):
            return "bridged"
        return "same card" if same_card else pci.path_between(first.pci, second.pci)

    def links(self, first: Device, second: Device) -> int | None:
        """How many links join the two directly. None if unknown, or if they are switched."""
        return (first.links_to or {}).get(second.pci or "")

    def sensors(self, device: Device) -> Reading | None:
        """One reading of the device's sensors. Called from a thread while a case is timed."""
        return None

    def counters(self, device: Device) -> Mapping[str, int]:
        """Running totals of errors, by name, without what cannot be read. Called from a thread."""
        return {}
