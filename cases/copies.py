"""Checked copies that one process makes: to and from the host, and between two devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chipmark.base.lazy import torch
from chipmark.base.measure.work import Work
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Device
from chipmark.cases import patterns

LATENCY_BYTES = 4
STAGED_PIECES = 8


@dataclass
class Route:
    """From `source`, which holds the pattern of `key`, to `destination`."""

    name: str
    key: int
    source: torch.Tensor
    destination: torch.Tensor
    devices: Sequence[Device]  # the source's first
    via: torch.Tensor | None = None  # pinned host memory to stage through

    def tiny(self) -> Route:
        via = None if self.via is None else self.via[:LATENCY_BYTES]
        ends = {name: getattr(self, name)[:LATENCY_BYTES] for name in ("source", "destination")}
        return replace(self, via=via, **ends)


def copying(vendor: Vendor, *routes: Route) -> Work:
    """All the routes at once, each on queues of its own."""
    queues = [vendor.side_queue(*route.devices) for route in routes]
    staged = routes[0].via is not None
    # A staged copy goes piece by piece: one climbs to the destination as the next comes down.
    count = STAGED_PIECES if staged else 1
    hops = [
        list(zip(*(each.chunk(count) for each in _stops(route)), strict=True)) for route in routes
    ]

    def step() -> None:
        for pieces in zip(*hops, strict=True):
            for queue, piece in zip(queues, pieces, strict=True):
                with queue():
                    vendor.copy(piece[1], piece[0])
            if staged:
                for route in routes:
                    vendor.synchronize(route.devices[0])
                for queue, piece in zip(queues, pieces, strict=True):
                    with queue():
                        vendor.copy(piece[2], piece[1])

    return _checked(step, routes)


def latency(vendor: Vendor, whole: Route) -> Work:
    """One word, from the call until the host knows that it has arrived."""
    route = whole.tiny()
    stops = _stops(route)
    hops = list(zip(stops[1:], stops, [route.devices[0], route.devices[-1]], strict=False))

    def step() -> None:
        for destination, source, device in hops:
            vendor.copy(destination, source)
            vendor.synchronize(device)

    return replace(_checked(step, [route]), amount=1, unit="us", exact=False)


def _stops(route: Route) -> list[torch.Tensor]:
    return [each for each in (route.source, route.via, route.destination) if each is not None]


def _checked(step: Callable[[], None], routes: Sequence[Route]) -> Work:
    arrivals = [(route.destination, route.key, route.name) for route in routes]
    work = patterns.transfer(step, sum(len(route.source) for route in routes), arrivals)

    def poison() -> None:
        for route in routes:
            for stop in _stops(route)[1:]:
                stop.zero_()

    return replace(work, poison=poison)
