"""interconnect-MPI_* and -collectives: bus bandwidth, at the slowest rank's time."""

from __future__ import annotations

from functools import partial

from chipmark.base import network
from chipmark.base.errors import Skipped
from chipmark.base.measure.figures import significant
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Scheduler
from chipmark.base.results.model import Figure, Outcome, Point
from chipmark.base.settings.values import KIB, Seconds, Settings
from chipmark.cases.collective_work import BUS_FACTORS, collective
from chipmark.cases.links import (
    MAX_COLLECTIVE_BYTES,
    MAX_DEVICE_BYTES,
    LinkCase,
    LinkSettings,
    bidirectional,
    fit_message,
)
from chipmark.cases.probing import skip_if_lacking
from chipmark.cases.sizes import flagperf_counterpart

SMALLEST_BYTES, SIZE_FACTOR = KIB, 4
STILL_RISING = 1.05
SWEEP_POINTS = 50  # about; a soak is spread over them


class SweepSettings(LinkSettings):
    seconds: Seconds = 0.15


class _AllReduce(LinkCase):
    def measure(self, bench: Bench) -> Outcome:
        group = bench.group
        size = _fit_all_reduce(bench)
        algorithm = group.sustained(collective(bench, "all_reduce", size))
        bus = _bus(algorithm, "all_reduce", group.size)
        figures = {"algorithm": algorithm, "bus": bus}
        return group.label(bidirectional(bus, figures, settings={"size": size}))


class AllReduceInHost(_AllReduce):
    name = "interconnect-MPI_intraserver"
    summary = "all-reduce bus bandwidth in each host, bidirectional (x2)"
    scope = "host"
    flagperf = flagperf_counterpart(f"{name}-bandwidth")


class AllReduceBetweenHosts(_AllReduce):
    name = "interconnect-MPI_interserver"
    summary = "all-reduce bus bandwidth over all ranks, bidirectional (x2)"
    scope = "cluster"
    flagperf = flagperf_counterpart(f"{name}-bandwidth")

    def schedule(self, scheduler: Scheduler) -> None:
        if scheduler.has_two(scheduler.slots, "hosts"):
            scheduler.measure_groups([scheduler.slots])


class AllReduceThroughAdapters(LinkCase):
    name = "interconnect-adapters"
    summary = "all-reduce bus bandwidth in each host, forced through its network adapters"
    scope = "host"
    by_default = False
    # Each of these is a way between devices that would spare the adapters.
    variables = {
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_MNNVL_ENABLE": "0",
    }

    def measure(self, bench: Bench) -> Outcome:
        group = bench.group
        size = _fit_all_reduce(bench)
        traffic = network.Traffic()
        algorithm = group.sustained(collective(bench, "all_reduce", size))
        least = size * (algorithm.steps or 0) / 2
        adapters = {
            name: moved for name, moved in traffic.by_adapter().items() if moved > least / 4
        }
        if not adapters and traffic.over_loopback() < least:
            raise Skipped(f"{group.transport.name} sent the data through no adapter and no socket")
        if not adapters:
            bench.notes.append("sockets within a host use no adapter, so none was tested")
        outcome = Outcome.of(
            _bus(algorithm, "all_reduce", group.size),
            label=f"bus bandwidth through {'adapters' if adapters else 'sockets'}, one way",
            figures={"algorithm": algorithm},
            settings={"size": size},
        )
        group.label(outcome)
        outcome.sockets, outcome.interface = not adapters, ", ".join(sorted(adapters)) or "lo"
        return outcome


class Collectives(LinkCase):
    name = "interconnect-collectives"
    summary = "bus bandwidth of five collectives by message size, one way"
    scope = "cluster"
    settings = SweepSettings
    axes = {"operation": "", "bytes": "B"}
    swept = "bus_bandwidth"
    by_default = False

    def timed_seconds(self, settings: Settings, seconds: float) -> float:
        return SWEEP_POINTS * (seconds + 1)

    def schedule(self, scheduler: Scheduler) -> None:
        if scheduler.has_two(scheduler.slots, "ranks"):
            scheduler.measure_groups(
                [scheduler.slots], seconds=scheduler.seconds_each(SWEEP_POINTS)
            )

    def measure(self, bench: Bench) -> Outcome:
        group = bench.group
        sizes = [_fit_all_reduce(bench)]
        while sizes[0] // SIZE_FACTOR >= max(SMALLEST_BYTES, 4 * group.size):
            sizes.insert(0, sizes[0] // SIZE_FACTOR)
        figures, messages = {}, []
        for operation in BUS_FACTORS:
            bench.supervisor.say(operation)
            try:
                with skip_if_lacking(operation):
                    collective(bench, operation, sizes[0]).step()
            except Skipped as reason:
                bench.notes.append(str(reason))
                continue
            for size in sizes:
                work = collective(bench, operation, size)
                algorithm = group.sustained(work)
                figures[operation] = _bus(algorithm, operation, group.size)
                messages.append(
                    Point(
                        operation=operation,
                        bytes=int(work.amount),
                        microseconds=significant(work.amount / algorithm.value / 1e3),
                        algorithm_bandwidth=algorithm.value,
                        bus_bandwidth=figures[operation].value,
                    )
                )
        rates = [dict(p)["bus_bandwidth"] for p in messages if dict(p)["operation"] == "all_reduce"]
        if len(rates) > 1 and rates[-1] > STILL_RISING * rates[-2]:
            bench.notes.append("the rate still rises at the largest message: try a larger `size`")
        outcome = Outcome.of(
            figures["all_reduce"],
            label="all-reduce bus bandwidth, one way",
            figures=figures,
            messages=messages,
            settings={"size": sizes[-1]},
        )
        return group.label(outcome)


def _fit_all_reduce(bench: Bench) -> int:
    group = bench.group
    # MPI counts in 32 bits, and what is staged must fit into pinned memory twice.
    limit = (
        MAX_COLLECTIVE_BYTES if group.transport.name == bench.vendor.backend else MAX_DEVICE_BYTES
    )
    return fit_message(bench, group.timer, partial(collective, bench, "all_reduce"), limit)


def _bus(algorithm: Figure, operation: str, ranks: int) -> Figure:
    factor = BUS_FACTORS[operation](ranks)
    samples = [significant(each * factor, 5) for each in algorithm.samples]
    value = significant(algorithm.value * factor)
    return algorithm.model_copy(update={"value": value, "samples": samples})
