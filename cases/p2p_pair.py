"""Measuring one pair of ranks: by peer copies from one process, or by send and receive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from chipmark.base.lazy import torch
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Device, Figure, Outcome, Pair
from chipmark.base.settings.values import chosen_backend
from chipmark.cases import patterns
from chipmark.cases.copies import LATENCY_BYTES, Route, copying, latency
from chipmark.cases.links import fit_message, largest_message
from chipmark.cases.sizes import given_size

UNEVEN = 1.5  # one direction this many times faster than the other
DUPLEX_SECONDS = (0.02, 0.25)  # of one exchange
CLOSE_ENOUGH = 0.96
STAGED_BYTES = 256 << 20  # at most, by default: pinning more takes longer than measuring it
LATENCY_SHARE = 0.25  # of a bandwidth figure's time


def measure_pair(bench: Bench, first: Slot, second: Slot) -> Outcome:
    """Runs on both ranks. The first one's outcome has the pair in each direction."""
    other = second if bench.position == 0 else first
    same_host = first.host == second.host
    peer = next((each for each in bench.visible if same_host and each == other.device), None)
    in_one_process = (
        peer is not None
        and peer != bench.slot.device
        and chosen_backend(bench.settings) is None
        and bench.vendor.peer_access(first.device, second.device) is not None
    )
    if not in_one_process:
        return _by_messages(bench, first, second)
    return _by_copies(bench, first, second) if bench.position == 0 else Outcome()


def _key(source: Slot, destination: Slot) -> int:
    """A pattern for each direction of each pair, so that no other transfer's data can pass."""
    return 1 + source.rank * 8191 + destination.rank


def _by_copies(bench: Bench, first: Slot, second: Slot) -> Outcome:
    vendor, ends = bench.vendor, [(first, second), (second, first)]

    def synchronize() -> None:
        for slot in (first, second):
            vendor.synchronize(slot.device)

    def on(device: Device, size: int) -> torch.Tensor:
        return patterns.allocate(size, vendor.torch_device(device))

    def route(source: Slot, destination: Slot, size: int, staged: bool = False) -> Route:
        key, devices = _key(source, destination), [source.device, destination.device]
        name = f"device {source.device.index} to device {destination.device.index}"
        data = patterns.fill(on(source.device, size), key)
        synchronize()  # the copies run on other queues
        via = vendor.pinned(size) if staged else None
        return Route(name, key, data, on(destination.device, size), devices, via)

    timer = bench.host_timer(synchronize)
    access = [bool(vendor.peer_access(source.device, target.device)) for source, target in ends]
    direct = all(access)
    size = fit_message(bench, timer, lambda n: copying(vendor, route(*ends[0], n, not direct)))
    figures: list[dict[str, Figure]] = [{}, {}]
    # Staged copies share the host's switches, so beside other pairs they would read too low.
    for staged in (False, True) if direct and bench.alone else (not direct,):
        beside = staged and direct  # measured for comparison only
        prefix, message = ("staged_", min(size, STAGED_BYTES)) if beside else ("", size)
        routes = [route(source, target, message, staged) for source, target in ends]
        duplex = timer.sustained(copying(vendor, *routes))
        for each, own in zip(routes, figures, strict=True):
            own[f"{prefix}one_way"] = timer.sustained(copying(vendor, each))
            own[f"{prefix}duplex"] = duplex
            seconds = LATENCY_SHARE * bench.settings.seconds
            own[f"{prefix}latency"] = timer.sustained(latency(vendor, each), seconds)
    pairs = [
        Pair(
            source=source.rank,
            destination=target.rank,
            path="direct" if direct else "staged",
            peer_access=allowed,
            message_bytes=size,
            figures=own,
        )
        for (source, target), allowed, own in zip(ends, access, figures, strict=True)
    ]
    return Outcome(pairs=pairs, transport="peer copy" if direct else "copy staged through the host")


def _by_messages(bench: Bench, first: Slot, second: Slot) -> Outcome:
    group = bench.group
    ends = [(first, second), (second, first)]
    mine, peer = group.rank, 1 - group.rank

    def exchange(sizes: list[int]) -> Work:
        """`sizes[r]` bytes go out from rank r, at the same time."""
        outgoing = incoming = None
        arrivals = []
        if sizes[mine]:
            outgoing = patterns.allocate(sizes[mine], bench.device)
            patterns.fill(outgoing, _key(*ends[mine]))
        if sizes[peer]:
            incoming = patterns.allocate(sizes[peer], bench.device)
            arrivals = [(incoming, _key(*ends[peer]), f"from {ends[peer][0]}")]
        bench.synchronize()
        step = group.transport.exchange(peer, outgoing, incoming)
        return patterns.transfer(step, sum(sizes), arrivals)

    def one_way(sender: int, size: int) -> Work:
        return exchange([size * (rank == sender) for rank in (0, 1)])

    sizes, rates = [], []
    for sender in (0, 1):
        sizes.append(fit_message(bench, group.timer, lambda n, who=sender: one_way(who, n)))  # type: ignore[misc]
        rates.append(group.sustained(one_way(sender, sizes[-1])))

    if given_size(bench) is None:
        duplex = group.sustained(_fit_duplex(bench, exchange, [1e9 * each.value for each in rates]))
    else:
        duplex = group.sustained(exchange(sizes))

    ping, pong = (one_way(sender, 2 * LATENCY_BYTES) for sender in (0, 1))
    round_trip = replace(
        ping if mine else pong,
        step=lambda: (ping.step(), pong.step()),
        amount=2,
        unit="us",
        exact=False,  # a check between round trips would be all that is timed
    )
    delay = group.sustained(round_trip, LATENCY_SHARE * bench.settings.seconds)
    pairs = [
        Pair(
            source=source.rank,
            destination=target.rank,
            path="send/recv",
            message_bytes=size,
            figures={"one_way": rate, "duplex": duplex, "latency": delay},
        )
        for (source, target), size, rate in zip(ends, sizes, rates, strict=True)
    ]
    return group.label(Outcome(pairs=pairs))


def _fit_duplex(bench: Bench, exchange: Callable[[list[int]], Work], speeds: list[float]) -> Work:
    """Messages that keep both directions busy for as long, however uneven the link.

    Short ones leave gaps between them. Long ones fill the queues, where each direction's
    acknowledgements then wait behind the other's data. Which costs more depends on the link.
    """
    timer = bench.group.timer
    if max(speeds) < UNEVEN * min(speeds):
        speeds = [min(speeds)] * 2
    longest = min(bench.settings.seconds / 2, largest_message(bench, timer) / max(speeds))
    rates: dict[tuple[int, ...], float] = {}
    # Twice each, so that one stall cannot decide.
    for seconds in 2 * sorted({min(each, longest) for each in DUPLEX_SECONDS}):
        sizes = tuple(max(patterns.whole_words(int(speed * seconds)), 4) for speed in speeds)
        work = exchange(list(sizes))
        timer.slowest(0)
        rate = work.rate(timer.pace(work, bench.settings.seconds / 6))
        rates[sizes] = max(rate, rates.get(sizes, 0))
    # The short ones are steadier, so the long ones must clearly win.
    good = (sizes for sizes, rate in rates.items() if rate > CLOSE_ENOUGH * max(rates.values()))
    return exchange(list(next(good)))
