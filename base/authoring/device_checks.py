"""The checks of a vendor's device hooks. Each says what it saw, or raises Wrong with the fix."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial

from pydantic import ValidationError

from chipmark.base.authoring.load import Load, median_ratio, seconds
from chipmark.base.errors import Skipped, Wrong, describe, nearest
from chipmark.base.lazy import torch
from chipmark.base.measure.timing import TIMER_FACTOR
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case
from chipmark.base.plugins.registry import hookimpl
from chipmark.base.results.counters import LIMITS, UNKNOWN, limit_of
from chipmark.base.results.model import Device, Outcome
from chipmark.base.results.parts import some
from chipmark.base.results.sensors import SENSORS, THROTTLE_REASONS, Reading
from chipmark.base.settings.values import KIB, MIB, format_size

LEAST_MEMORY = 16 * MIB  # any less is a count of MiB or GiB
COPY_BYTES = 4 * MIB + 4
# More than a process can address: the request fails at once and takes no memory from anyone.
IMPOSSIBLE_BYTES = 1 << 50
FASTER_THAN_HOST = 3
READING_UNDER_LOAD_SECONDS = 0.2
CHECK_PREFIX = "check-vendor:"


def devices(bench: Bench) -> str:
    device = bench.slot.device
    for key in ("index", "uuid"):
        values = [value for each in bench.visible if (value := getattr(each, key)) is not None]
        if len(set(values)) < len(values):
            raise Wrong(f"two devices have the same {key}: `describe` must give each its own")
    for key, least in (("memory_bytes", LEAST_MEMORY), ("cache_bytes", 16 * KIB)):
        if (size := getattr(device, key)) is not None and size < least:
            raise Wrong(f"{key} is {size}: `describe` must give bytes, or None")
    if device.pci and not re.fullmatch(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", device.pci):
        raise Wrong(f"pci is {device.pci!r}: `describe` must spell it as sysfs does, 0000:3b:00.0")
    free = bench.vendor.free_memory(device)
    if not LEAST_MEMORY <= free <= 1.05 * (device.memory_bytes or free):
        raise Wrong(f"`free_memory` gave {free} of {device.memory_bytes}: it must give free bytes")
    peaks = f"peaks of {device.chip}" if device.chip else "no peaks in the chip table"
    if (
        device.dies > 1
        and sum(each.dies > 1 for each in bench.visible) > 1
        and not any(
            count > 1
            for card, count in Counter(each.card for each in bench.visible).items()
            if card
        )
    ):
        raise Wrong(
            f"the chip table gives {device.chip} {device.dies} dies, but no card is paired: "
            "`describe` must give a card's dies the same `card`"
        )
    return f"{len(bench.visible)} found; {device.name}, {format_size(free)} free, {peaks}"


def placement(bench: Bench) -> str:
    vendor = bench.vendor
    found = torch.ones(1, device=bench.device).device.type
    if found != vendor.device_type:
        raise Wrong(f"tensors land on {found}, not on {vendor.device_type}: fix `torch_device`")
    if found == "cpu":
        if vendor.extension or (vendor.automatic and not vendor.fallback):
            raise Wrong("all work runs on the CPU: set `device_type` to torch's name for the chip")
        return "on torch's CPU device" + ("" if vendor.fallback else ", until `device_type` is set")
    load = _load(bench)
    # An accelerator works while the host goes on, or at least outruns it. A fallback does neither.
    if median_ratio(partial(load.share_left, load.queue)) < 0.5:
        on_host = Load(torch.device("cpu"), min(load.side, 1024))
        on_host.steps, scale = load.steps, (load.side / on_host.side) ** 3
        if median_ratio(lambda: scale * on_host.finish() / load.finish()) < FASTER_THAN_HOST:
            raise Wrong(
                "a matrix product blocks the host and is no faster than on the CPU, so it probably "
                "falls back to the CPU: turn that off in `environment` or `start`"
            )
    return f"on {bench.device}"


def synchronize(bench: Bench) -> str:
    load = _load(bench)

    def queue_and_wait() -> None:
        load.queue()
        bench.synchronize()

    left = median_ratio(partial(load.share_left, queue_and_wait))
    if left > 1 / 3:
        raise Wrong(
            f"it returned with {left:.0%} of the work to go: "
            "`synchronize` must wait for all that is queued on the device"
        )
    return f"waited for {1 - left:.0%} of the work"


def timer(bench: Bench) -> str:
    vendor, device, load = bench.vendor, bench.slot.device, _load(bench)

    def against_host() -> float:
        marks = []

        def mark() -> None:
            marks.append(vendor.mark(device))

        on_host = seconds(mark, load.queue, mark, load.read_back, bench.synchronize)
        return vendor.elapsed(*marks) / on_host

    ratio = median_ratio(against_host)
    if not 1 / TIMER_FACTOR <= ratio <= TIMER_FACTOR:
        raise Wrong(
            f"it read {ratio:.3g} times the host's clock: `elapsed` must give seconds, "
            "and `mark` the moment at which queued work ends"
        )
    return f"{ratio:.3f} times the host's clock"


def copy(bench: Bench) -> str:
    vendor, own = bench.vendor, bench.slot.device
    host = vendor.pinned(COPY_BYTES)
    if (host.shape, host.dtype, host.is_cpu) != ((COPY_BYTES,), torch.uint8, True):
        raise Wrong("`pinned` must give a host tensor of `size` uint8 values")

    def on(device: Device) -> torch.Tensor:
        return torch.empty(COPY_BYTES, dtype=torch.uint8, device=vendor.torch_device(device))

    here = on(own)
    routes = {"to the device": (here, host, [own]), "to the host": (host, here, [own])}
    other = next((each for each in bench.visible if each.index != own.index), None)
    if other and vendor.peer_access(own, other):
        vendor.topology(own, other)
        routes[f"to device {other.index}"] = (on(other), here, [own, other])
    for name, (destination, source, ends) in routes.items():
        for hook, queue in (("copy", nullcontext), ("side_queue", vendor.side_queue(*ends))):
            data = torch.randint(256, (COPY_BYTES,), dtype=torch.uint8)
            source.copy_(data)
            destination.copy_(~data)
            with queue():
                vendor.copy(destination, source)
            for device in ends:
                vendor.synchronize(device)
            if spoilt := int((destination.cpu() != data).sum()):
                raise Wrong(
                    f"{spoilt} of {COPY_BYTES} bytes copied {name} arrived wrong: fix `{hook}`, "
                    "or `synchronize` if it does not wait for copies"
                )
    return f"intact {', '.join(routes)}"


def out_of_memory(bench: Bench) -> str:
    vendor = bench.vendor
    if vendor.is_out_of_memory(RuntimeError("an illegal instruction was encountered")):
        raise Wrong("`is_out_of_memory` accepts any error, which would hide a sick device")
    try:
        torch.empty(IMPOSSIBLE_BYTES, dtype=torch.uint8, device=bench.device)
    except Exception as error:
        if not vendor.is_out_of_memory(error):
            raise Wrong(f"`is_out_of_memory` must accept this: {describe(error)}") from None
        return f"recognised ({type(error).__name__})"
    raise Skipped("the allocator granted 1 PiB, so there was no error to recognise")


def telemetry(bench: Bench) -> str:
    load, device = _load(bench), bench.slot.device
    for _ in range(max(int(READING_UNDER_LOAD_SECONDS / load.finish()), 1)):
        load.queue()
    try:
        reading = bench.vendor.sensors(device)
    except ValidationError as error:
        raise Wrong(f"{describe(error)}: fix `sensors`") from None
    load.read_back()
    if reading is None:
        raise Skipped("`sensors` gives no reading, so results have no power, clock or temperature")
    if not isinstance(reading, Reading):
        raise Wrong(f"`sensors` must give a chipmark.Reading, not a {type(reading).__name__}")
    # A slice's sensors may be those of its whole card.
    most = device.memory_bytes if device.memory_bytes and not device.partial else 1 << 40
    limits = {name: sensor.plausible for name, sensor in SENSORS.items()}
    limits["memory_mib"] = (load.bytes / MIB / 2, 1.1 * most / MIB)
    values = reading.model_dump(exclude_none=True)
    faults = [
        f"{key} is {values[key]:.10g}, but must be in {SENSORS[key].unit}"
        for key, (low, high) in limits.items()
        if key in values and not low <= values[key] <= high
    ]
    if set(reading.throttle or ()) - set(THROTTLE_REASONS):
        faults.append(
            f"throttle is {reading.throttle!r}, not a list of {', '.join(THROTTLE_REASONS)}"
        )
    if faults:
        raise Wrong(f"{'; '.join(faults)}: fix `sensors`, and give None for what is not reported")
    shown = [
        key for key in ("clock_mhz", "power_w", "temperature_c", "memory_mib") if key in values
    ]
    return ", ".join(f"{key} {values[key]:.0f}" for key in shown) or ", ".join(values)


def counters(bench: Bench) -> str:
    first, second = (bench.vendor.counters(bench.slot.device) for _ in range(2))
    if not isinstance(first, Mapping):
        raise Wrong(f"`counters` must give a dict of totals, not a {type(first).__name__}")
    if not first:
        raise Skipped("`counters` gives none, so memory and link errors go unnoticed")
    for name, total in first.items():
        if not isinstance(total, int) or total < 0:
            raise Wrong(f"{name} is {total!r}: `counters` must leave out what it cannot read")
        if second.get(name, 0) < total:
            raise Wrong(f"{name} fell from {total}: `counters` must give running totals")
        if limit_of(name) is UNKNOWN and (meant := nearest(name, LIMITS, cutoff=0.85)):
            raise Wrong(f"`counters` gives {name}, which is never a fault: did you mean {meant}?")
    own = [name for name in first if limit_of(name) is UNKNOWN]
    return some(first) + f"; only notes come from {some(own)}" * bool(own)


def graph(bench: Bench) -> str:
    count = torch.zeros(1, device=bench.device)
    step = partial(count.add_, 1)
    step()
    try:
        replay = bench.vendor.graph(step)
    except Exception as error:
        raise Wrong(f"{describe(error)}: fix `graph`, or let it return None") from None
    if replay is None:
        raise Skipped("`graph` gives none, so small products include their launches")
    before = float(count)
    replay()
    bench.synchronize()
    if float(count) != before + 1:
        raise Wrong("a replay did not do the step's work exactly once: fix `graph`")
    return "a replay does the step's work"


def attention(bench: Bench) -> str:
    with_backward = bench.vendor.attention_kernels(True)
    if not (kernels := {**bench.vendor.attention_kernels(False), **with_backward}):
        raise Skipped("`attention_kernels` offers none, so torch's own are used")
    inputs = [torch.randn(1, heads, 512, 128).bfloat16() for heads in (4, 1, 1)]
    for name, kernel in kernels.items():
        for causal in (True, False):
            q, k, v = (
                each.to(bench.device).requires_grad_(name in with_backward) for each in inputs
            )
            out = kernel(q, k, v, causal)
            q, k, v = (each.detach().double().expand(1, 4, -1, -1) for each in inputs)
            expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
            if not (out.detach().cpu().double() - expected).norm() < 0.01 * expected.norm():
                raise Wrong(f"{name} gives a wrong output: fix `attention_kernels`")
            if name in with_backward and not out.requires_grad:
                raise Wrong(f"{name} has no backward pass: fix `attention_kernels`")
    return f"proved {some(kernels)}"


def backend(bench: Bench) -> str:
    try:
        group = bench.group
    except Skipped as error:
        raise Wrong(f"{error}: set `backend` to one that it has, at worst gloo") from None
    if group.slowest(1.5) != 1.5:
        raise Wrong(f"an all-reduce over one rank changed its value: check {group.transport.name}")
    return f"{group.transport.name}, on one rank"


def _load(bench: Bench) -> Load:
    return Load.fitted(bench.device, bench.memory)


class Check(Case):
    """A check as a case, which gives it a worker and a deadline."""

    unit, better = "", "more"
    by_default = False

    def __init__(self, attempt: Callable[[Bench], str]) -> None:
        self.name = CHECK_PREFIX + attempt.__name__.replace("_", "-")
        self._attempt = attempt

    def measure(self, bench: Bench) -> Outcome:
        return Outcome(label=self._attempt(bench))


_ALL = (
    devices,
    placement,
    synchronize,
    timer,
    copy,
    out_of_memory,
    telemetry,
    counters,
    graph,
    attention,
    backend,
)
CHECKS = {check.name: check for check in map(Check, _ALL)}


@hookimpl
def chipmark_cases() -> list[Check]:
    """Only `check-vendor` loads this module as a plugin."""
    return list(CHECKS.values())
