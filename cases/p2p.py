"""interconnect-P2P_*: which pairs are measured when, and the row that sums them up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Scheduler
from chipmark.base.plugins.slots import Round, Slot, by_host, like_devices
from chipmark.base.results.model import Outcome, Pair
from chipmark.base.settings.values import Count, Seconds, lower_case
from chipmark.cases.links import LinkCase, LinkSettings, bidirectional
from chipmark.cases.p2p_pair import measure_pair
from chipmark.cases.sizes import flagperf_counterpart

FIGURES_PER_PAIR = 3
MIN_RAIL_SECONDS = 0.25


class InHostSettings(LinkSettings):
    seconds: Seconds = 0.15


class BetweenHostsSettings(LinkSettings):
    seconds: Seconds = 1.5
    rounds: Annotated[
        Count | Literal["all"],
        BeforeValidator(lower_case),
        Field(description="partners for each host, or `all`"),
    ] = 3


class _P2P(LinkCase):
    # FlagPerf has this one label, so spelled, for both cases.
    flagperf = flagperf_counterpart("inferconnect-P2P_intraserver-bandwidth")

    def measure(self, bench: Bench) -> Outcome:
        assert bench.pair
        return measure_pair(bench, *bench.pair)

    def sum_up_pairs(self, pairs: Sequence[Pair], slots: Mapping[int, Slot]) -> Outcome:
        alike = [
            p for p in pairs if slots[p.source].device.name == slots[p.destination].device.name
        ]
        judged = alike or pairs
        slowest = min(judged, key=lambda pair: pair.figures["one_way"].value)
        figures = {
            "duplex": min((p.figures["duplex"] for p in judged), key=lambda each: each.value),
            "latency": max((p.figures["latency"] for p in judged), key=lambda each: each.value),
        }
        source = slots[slowest.source]
        bridged = slowest.topology == "bridged" and source.sharers == 1
        return bidirectional(
            slowest.figures["one_way"],
            figures,
            peak=source.device.peaks.get("link_gbps") if bridged else None,
            settings={"size": slowest.message_bytes},
        )


class P2PInHost(_P2P):
    name = "interconnect-P2P_intraserver"
    summary = "slowest pair of devices in a host, bidirectional (x2)"
    scope = "pair"
    floor = 0.5  # healthy NVLink and xGMI reach 75 to 96%
    settings = InHostSettings

    def schedule(self, scheduler: Scheduler) -> None:
        hosts = [host for host in by_host(scheduler.slots) if scheduler.has_two(host, "ranks")]
        rounds = [
            list(itertools.chain(*turn))
            for turn in itertools.zip_longest(*map(rounds_in_host, hosts), fillvalue=())
        ]
        seconds = scheduler.seconds_each(FIGURES_PER_PAIR * len(rounds))
        scheduler.measure_pairs(hosts, rounds, seconds)


class P2PBetweenHosts(_P2P):
    name = "interconnect-P2P_interserver"
    summary = "slowest rail between two hosts, bidirectional (x2)"
    scope = "cluster"
    settings = BetweenHostsSettings

    def schedule(self, scheduler: Scheduler) -> None:
        if not scheduler.has_two(scheduler.slots, "hosts"):
            return
        hosts = [like_devices(host) for host in by_host(scheduler.slots)]
        assert isinstance(scheduler.settings, BetweenHostsSettings)
        wanted = scheduler.settings.rounds
        rails = max(map(len, hosts))
        # A host's rails take turns, since several may share one network card.
        rounds = [
            [(a[rail % len(a)], b[rail % len(b)]) for a, b in matches if rail < max(len(a), len(b))]
            for matches in itertools.islice(tournament(hosts), None if wanted == "all" else wanted)
            for rail in range(rails)
        ]
        seconds = scheduler.seconds_each(FIGURES_PER_PAIR * len(rounds) // rails)
        seconds = max(seconds / rails, min(seconds, MIN_RAIL_SECONDS))
        scheduler.measure_pairs([[slot for host in hosts for slot in host]], rounds, seconds)


def rounds_in_host(host: list[Slot]) -> list[Round]:
    """Pairs with links of their own run at once. The first, and all over PCIe, run alone."""
    first, rounds = (host[0], host[1]), list[Round]()
    alone = [first]
    for matches in tournament([[slot] for slot in host]):
        pairs = [(a, b) if a.rank < b.rank else (b, a) for (a,), (b,) in matches]
        pairs = [pair for pair in pairs if pair != first]
        rounds.append([pair for pair in pairs if _share_no_link(*pair)])
        alone += [pair for pair in pairs if not _share_no_link(*pair)]
    alone.sort(key=lambda pair: (pair[0].rank, pair[1].rank))
    return [*([pair] for pair in alone), *filter(None, rounds)]


def _share_no_link(first: Slot, second: Slot) -> bool:
    """With any pair of other devices. A card that has lost its links falls back to PCIe."""
    one, other = first.device, second.device
    if one == other:  # ranks on one device have no link, and only show that the code runs
        return True
    switched = all(each.switched and each.active_links for each in (one, other))
    return first.sharers == second.sharers == 1 and bool(
        switched or other.pci in (one.links_to or ())
    )


def tournament(hosts: list[list[Slot]]) -> Iterator[list[tuple[list[Slot], list[Slot]]]]:
    """Rounds of disjoint pairs in which every host meets every other once (the circle method)."""
    seats = hosts + [[]] * (len(hosts) % 2)
    for _ in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield [(a, b) for a, b in facing if a and b]
        seats.insert(1, seats.pop())
