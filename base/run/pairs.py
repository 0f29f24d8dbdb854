"""From the outcomes of many pairs to that of their group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chipmark.base.plugins.case import Case
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import FAULTS, Outcome, Pair
from chipmark.base.results.parts import Part

BLOCKED_HINT = "a peer copy that never ends usually means that PCIe ACS or the IOMMU blocks it"


def failed_pairs(slots: Sequence[Slot], outcome: Outcome) -> list[Pair]:
    first, second = slots
    reason = outcome.reason
    if outcome.status == "timeout" and first.host == second.host and first.device != second.device:
        reason = f"{reason}; {BLOCKED_HINT}"
    return [
        Pair(
            source=a.rank,
            destination=b.rank,
            status=outcome.status,
            reason=reason,
            culprits=outcome.culprits,
        )
        for a, b in ((first, second), (second, first))
    ]


def sum_up(case: Case, group: Sequence[Slot], outcomes: Sequence[Outcome]) -> Outcome:
    pairs = [pair for outcome in outcomes for pair in outcome.pairs or []]
    sockets = [each.sockets for each in outcomes if each.sockets is not None]
    shared: dict[str, Any] = {
        "pairs": pairs,
        "transport": ", ".join(sorted({each.transport for each in outcomes if each.transport})),
        "interface": ", ".join(sorted({e.interface for e in outcomes if e.interface})) or None,
        "sockets": max(sockets, default=None),
        "notes": list(dict.fromkeys(note for each in outcomes for note in each.notes)),
    }
    sound = [pair for pair in pairs if pair.status == "ok"]
    failed = [pair for pair in pairs if pair.status in FAULTS]
    if failed or not sound:
        first = (failed or pairs)[0]
        more = f" (and {len(failed) // 2 - 1} more pairs)" if len(failed) > 2 else ""
        ends = [slot for slot in group if slot.rank in (first.source, first.destination)]
        names = (slot if slot.sharers > 1 else Part.of(slot.member) for slot in ends)
        reason = f"{' and '.join(map(str, names))}{more}: {first.reason}"
        return Outcome(status=first.status, reason=reason, **shared)
    headline = case.sum_up_pairs(sound, {slot.rank: slot for slot in group})
    settings = next(each.settings for each in outcomes if each.status == "ok") | headline.settings
    return headline.model_copy(update={**shared, "settings": settings})
