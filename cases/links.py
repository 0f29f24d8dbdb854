"""What the link cases share: the x2 convention, and a message size that suits the link."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from chipmark.base.measure.timing import Timer
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.results.model import Figure, Outcome
from chipmark.base.settings.values import GIB, KIB, MIB, GroupSettings
from chipmark.cases.patterns import whole_words
from chipmark.cases.sizes import SizedCase, SizedSettings, given_size

BIDIRECTIONAL = "bidirectional (x2)"
FIRST_BYTES, MAX_HOST_BYTES, MAX_DEVICE_BYTES = 256 * KIB, 64 * MIB, GIB
QUICK_HOST_BYTES, QUICK_SECONDS = 4 * MIB, 0.1  # filling larger ones takes longer than timing them
MAX_COLLECTIVE_BYTES = 8 * GIB  # among eight GPUs, 1 GiB still reads 15% under the best rate
# Long enough to hide the latency. Far longer messages make MPI libraries stall on handshakes.
STEP_SECONDS = 0.06
BUFFERS = 8  # of the message's size, that a link case may hold at once


class LinkSettings(GroupSettings, SizedSettings):
    pass


class LinkCase(SizedCase):
    unit = "GB/s"
    component = "links"
    settings = LinkSettings


def bidirectional(one_way: Figure, figures: dict[str, Figure], **fields: Any) -> Outcome:
    """The headline of a P2P or MPI case: twice the one-way figure, which stands beside it."""
    doubled = {"value": 2 * one_way.value, "samples": [2 * each for each in one_way.samples]}
    return Outcome.of(
        one_way.model_copy(update=doubled),
        **{"label": BIDIRECTIONAL, **fields},
        figures={"one_way": one_way, **figures},
    )


def largest_message(bench: Bench, timer: Timer, limit: int = MAX_DEVICE_BYTES) -> int:
    """The same on every rank."""
    if bench.vendor.shared_memory:
        limit = QUICK_HOST_BYTES if bench.settings.seconds <= QUICK_SECONDS else MAX_HOST_BYTES
    # One process may hold the buffers of both ends of a pair.
    memory = bench.memory // (BUFFERS if limit > MAX_DEVICE_BYTES else 2 * BUFFERS)
    room = min(limit, memory, bench.host_memory // BUFFERS)
    return 1 << timer.minimum(int(math.log2(max(room, FIRST_BYTES))))


def fit_message(
    bench: Bench, timer: Timer, prepare: Callable[[int], Work], limit: int = MAX_DEVICE_BYTES
) -> int:
    """The user's size, or one that takes long enough to hide the latency and no longer."""
    if given := given_size(bench):
        timer.together(lambda: bench.require_memory(BUFFERS // 2 * given))
        bench.supervisor.expect(given / 1e7)  # the first step, on a 100 Mbit link
        return whole_words(given)
    size, largest = FIRST_BYTES, largest_message(bench, timer, limit)
    while size < largest:
        work = prepare(size)
        work.step()  # connects, and registers the buffers
        timer.slowest(0)
        growth = STEP_SECONDS / timer.best_pace(work)
        if growth < 2:
            break
        size = min(size << min(int(math.log2(growth)), 3), largest)
    return size
