"""main_memory-capacity: the memory that a program can have, written and read back."""

from __future__ import annotations

from chipmark.base.lazy import torch
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Scheduler
from chipmark.base.results.model import Figure, Outcome
from chipmark.base.settings.values import GIB, MIB, format_size
from chipmark.cases import patterns
from chipmark.cases.sizes import SizedCase, SizedSettings, flagperf_counterpart, given_size

LARGEST_CHUNK, SMALLEST_CHUNK = GIB, 16 * MIB
SHARED_CHECKED_BYTES = 512 * MIB
SLOWEST_BYTES_PER_SECOND = 2e9


class MemoryCapacity(SizedCase):
    name = "main_memory-capacity"
    summary = "memory that a program can have"
    unit = "GiB"
    settings = SizedSettings
    component = "capacity"
    flagperf = flagperf_counterpart(name)
    adds_up = True
    first = True  # libraries that other cases load keep some memory for good

    def schedule(self, scheduler: Scheduler) -> None:
        shares = sorted({slot.share for slot in scheduler.slots})
        scheduler.measure_devices(
            [[slot for slot in scheduler.slots if slot.share == n] for n in shares]
        )

    def measure(self, bench: Bench) -> Outcome:
        vendor = bench.vendor
        # Load the check's kernels while there is still room for them.
        patterns.check(patterns.fill(patterns.allocate(3 * MIB + 4, bench.device), 0), 0, "memory")
        vendor.release()
        free = vendor.free_memory(bench.slot.device)
        wanted = free
        if vendor.shared_memory:
            given = given_size(bench)
            wanted = given or min(SHARED_CHECKED_BYTES // bench.slot.sharers, bench.memory // 4)
            bench.require_memory(wanted)
        bench.supervisor.expect(wanted / SLOWEST_BYTES_PER_SECOND)

        chunks = _allocate(bench, wanted)
        # Each bit is tried both ways, and all is written before any is read: aliases show.
        for keys in (range(len(chunks)), range(-1, ~len(chunks), -1)):
            for chunk, key in zip(chunks, keys, strict=True):
                patterns.fill(chunk, key)
            for number, (chunk, key) in enumerate(zip(chunks, keys, strict=True)):
                patterns.check(chunk, key, f"memory chunk {number}, seed {bench.settings.seed}")
        checked = sum(map(len, chunks))

        if vendor.shared_memory:
            bench.notes.append(
                f"memory is shared with the host: this is what a process may have, "
                f"and {format_size(checked)} of it was checked"
            )
        sizes = {"checked": checked, "free": free, "total": bench.slot.device.memory_bytes}
        return Outcome(
            value=round((free if vendor.shared_memory else checked) / GIB, 3),
            label="available" if vendor.shared_memory else "checked",
            figures={
                name: Figure(value=round(size / GIB, 3), unit="GiB")
                for name, size in sizes.items()
                if size
            },
        )


def _allocate(bench: Bench, wanted: int) -> list[torch.Tensor]:
    """As much of `wanted` as there is. Never more: some drivers would page to the host."""
    chunks: list[torch.Tensor] = []
    size = LARGEST_CHUNK
    while size >= SMALLEST_CHUNK and (left := wanted - sum(map(len, chunks))) >= 4:
        try:
            chunks.append(patterns.allocate(min(size, left), bench.device))
        except Exception as error:
            if not bench.vendor.is_out_of_memory(error) or (size == SMALLEST_CHUNK and not chunks):
                raise
            size //= 2
    return chunks
