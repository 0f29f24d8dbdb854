"""The bench: all that a case sees of its worker."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

from chipmark.base import machine
from chipmark.base.errors import CaseEnded
from chipmark.base.lazy import torch
from chipmark.base.measure.checking import Trust
from chipmark.base.measure.group import Group
from chipmark.base.measure.telemetry import Sampler
from chipmark.base.measure.timing import Clock, Timer
from chipmark.base.measure.work import Work
from chipmark.base.plugins.slots import Slot
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Device, Figure, Outcome
from chipmark.base.settings.values import Settings, format_size

MEMORY_MARGIN = 0.9
CUT_SHORT = "cut short: this is the figure so far"
Own = TypeVar("Own", bound=Settings)


class Supervisor(Protocol):
    def expect(self, seconds: float) -> None:
        """Move the deadline, for work of about this length."""

    def say(self, text: str, so_far: Outcome | None = None) -> None:
        """Show progress. `so_far` is what to keep if the run is interrupted."""

    def compiling(self) -> AbstractContextManager[None]:
        """If the worker dies in here, the case is tried again without Triton."""

    def start_together(self) -> None:
        """Wait until the round's other tasks are ready to start too."""


@dataclass
class Bench:
    vendor: Vendor
    slot: Slot
    settings: Settings
    supervisor: Supervisor
    visible: list[Device]  # all that this worker sees
    join: Callable[[Bench], Group]
    position: int = 0  # among the task's slots
    pair: tuple[Slot, Slot] | None = None  # in a task of two ranks
    choice: dict[str, Any] = field(default_factory=dict)
    tuning: bool = False  # `chipmark tune`: search deeply
    numa_bound: bool = False
    round: int = 0  # of a burn-in. Only the first needs the figures beside the headline
    alone: bool = True  # no other task runs on this machine
    triton: bool = False  # Triton kernels may be tried
    ready: Callable[[], object] = lambda: None  # waits for kernels that compile in the background
    notes: list[str] = field(default_factory=list)

    @cached_property
    def device(self) -> torch.device:
        return self.vendor.torch_device(self.slot.device)

    @cached_property
    def group(self) -> Group:
        """The task's ranks. All of them must ask for it."""
        return self.join(self)

    @cached_property
    def timer(self) -> Timer:
        """On the device's own clock."""
        vendor, device = self.vendor, self.slot.device
        clock = Clock(self.synchronize, partial(vendor.mark, device), vendor.elapsed)
        sample = partial(Sampler, partial(vendor.sensors, device), vendor.sensor_seconds)
        timer = self._timer(clock)
        timer.sample = sample
        if vendor.is_processor and self.slot.sharers == 1:
            timer.waiting = machine.seconds_without_cpu
        return timer

    def settings_as(self, model: type[Own]) -> Own:
        """The settings, for a type checker that does not know the case's own class."""
        assert isinstance(self.settings, model)
        return self.settings

    def host_timer(self, synchronize: Callable[[], object] | None = None) -> Timer:
        clock = Clock.on_host(synchronize or self.synchronize)
        return self._timer(clock)

    def _timer(self, clock: Clock) -> Timer:
        def progress(so_far: Outcome) -> None:
            so_far.notes.append(CUT_SHORT)
            self.supervisor.say(f"{so_far.seconds:.0f} s, {so_far.value:.4g} {so_far.unit}", so_far)

        trust = Trust(self.vendor.repeatable, self.triton)
        return Timer(
            clock,
            self.settings,
            self.supervisor.expect,
            trust=trust,
            ready=self.ready,
            progress=progress,
        )

    def synchronize(self) -> None:
        self.vendor.synchronize(self.slot.device)

    def sustained(self, work: Work, seconds: float | None = None) -> Figure:
        """A headline: timed while the other devices are loaded too, with the sensors sampled."""
        self.supervisor.start_together()
        return self.timer.sustained(work, seconds, sample=True)

    def peak(self, name: str) -> float | None:
        return self.slot.device.peaks.get(name) if self.slot.sharers == 1 else None

    @cached_property
    def memory(self) -> int:
        """This worker's share of the device's free bytes, when first asked."""
        sharers = self.slot.neighbours if self.vendor.shared_memory else self.slot.sharers
        return self.vendor.free_memory(self.slot.device) // sharers

    @cached_property
    def host_memory(self) -> int:
        return machine.free_memory() // self.slot.neighbours

    def require_memory(self, size: int, on_host: bool = False) -> None:
        """Explain a size that cannot fit, before the kernel's out-of-memory killer does."""
        free = self.host_memory if on_host else self.memory
        if size > MEMORY_MARGIN * free:
            shared = on_host or self.vendor.shared_memory
            fix = ", use fewer ranks or raise the container's memory limit" if shared else ""
            raise CaseEnded(
                f"needs {format_size(size)} of {'host' if shared else 'device'} memory, and this "
                f"worker has {format_size(free)}: set a smaller size or shape{fix}"
            )
