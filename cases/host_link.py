"""interconnect-h2d: copies between the host and a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from chipmark.base import machine
from chipmark.base.errors import Skipped
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Scheduler
from chipmark.base.plugins.slots import one_per_machine
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Device, Outcome
from chipmark.base.settings.values import MIB, Seconds
from chipmark.cases import patterns
from chipmark.cases.copies import Route, copying, latency
from chipmark.cases.sizes import SizedCase, SizedSettings, flagperf_counterpart, given_size

DEFAULT_BYTES, QUICK_BYTES = 512 * MIB, 128 * MIB


class HostLinkSettings(SizedSettings):
    seconds: Seconds = 0.5


class HostLink(SizedCase):
    name = "interconnect-h2d"
    summary = "pinned copy from the host to the device, one way"
    unit = "GB/s"
    settings = HostLinkSettings
    component = "host link"
    floor = 0.3  # healthy links reach 55 to 90%, and the slowest accepted ones 38%
    flagperf = flagperf_counterpart("transfer-bandwidth")

    def schedule(self, scheduler: Scheduler) -> None:
        """Devices share switches and host memory, so each runs alone, and then all at once."""
        turns = one_per_machine(scheduler.slots)
        seconds = scheduler.seconds_each(len(turns) + (len(turns) > 1))
        scheduler.measure_devices(turns, seconds=seconds)
        if len(turns) > 1:
            scheduler.add_figures("measure_with_the_others", seconds)

    def warm_ups(self, vendor: Vendor, device: Device) -> list[Callable[[], object]]:
        """Pinning is slow, and torch keeps pinned memory once it has it."""
        roomy = not vendor.shared_memory and machine.free_memory() > 64 * DEFAULT_BYTES
        return [lambda: [vendor.pinned(DEFAULT_BYTES) for _ in range(2)]] if roomy else []

    def measure(self, bench: Bench) -> Outcome:
        vendor, timer = bench.vendor, bench.host_timer()
        timer.sample = bench.timer.sample
        up, down = _route_up(bench), _route_down(bench)
        size = given_size(bench) or QUICK_BYTES  # such a copy is several times slower
        source = patterns.fill(patterns.allocate(min(size, len(up.source)), "cpu"), up.key)
        pageable = replace(up, source=source, destination=up.destination[: len(source)])
        brief = min(bench.settings.seconds / 2, 5)
        figures = {
            "h2d": timer.sustained(copying(vendor, up), sample=True),
            "d2h": timer.sustained(copying(vendor, down), brief),
            "duplex": timer.sustained(copying(vendor, up, down), brief),
            "pageable": timer.sustained(copying(vendor, pageable), brief / 2),
            "latency": timer.sustained(latency(vendor, up), brief / 5),
        }
        if peak := bench.peak("host_link_gbps"):
            figures["h2d"].peak = figures["d2h"].peak = peak
            figures["duplex"].peak = 2 * peak
        if not bench.numa_bound:
            bench.notes.append(
                "not bound to a NUMA node: none of the allowed CPUs is known to be near"
            )
        return Outcome.of(
            figures["h2d"],
            label="pinned, one way",
            figures=figures,
            telemetry=timer.telemetry,
            settings={"size": len(up.source), "numa_bound": bench.numa_bound},
        )

    def measure_with_the_others(self, bench: Bench) -> Outcome:
        work = copying(bench.vendor, _route_up(bench))
        bench.supervisor.start_together()
        return Outcome(figures={"all_at_once": bench.host_timer().sustained(work)})


def _size(bench: Bench) -> int:
    if bench.vendor.shared_memory:
        raise Skipped("the device's memory is the host's own: there is no link to measure")
    settings = bench.settings
    quick = settings.seconds < HostLinkSettings.model_fields["seconds"].default
    roomy = min(QUICK_BYTES if quick else DEFAULT_BYTES, bench.memory // 4, bench.host_memory // 8)
    size = patterns.whole_words(given_size(bench) or max(roomy // MIB, 1) * MIB)
    bench.require_memory(2 * size)
    bench.require_memory(3 * size, on_host=True)
    bench.supervisor.expect(10 * size / 1e9)
    return size


def _route_up(bench: Bench) -> Route:
    size = _size(bench)
    source = patterns.fill(bench.vendor.pinned(size), 1)
    target = patterns.allocate(size, bench.device)
    return Route("host to device", 1, source, target, [bench.slot.device])


def _route_down(bench: Bench) -> Route:
    size = _size(bench)
    source = patterns.fill(patterns.allocate(size, bench.device), 2)
    bench.synchronize()  # the copy runs on another queue
    return Route("device to host", 2, source, bench.vendor.pinned(size), [bench.slot.device])
