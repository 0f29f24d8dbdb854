"""From a case's outcome to a row: who measured it, and what follows from its figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from chipmark.base.measure.figures import significant
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Declaration, Device, Figure, Outcome, Row
from chipmark.base.results.sensors import Level
from chipmark.base.run.plan import Job
from chipmark.base.settings import units

# Boost clocks pass a datasheet's peak by a few percent, and a weak source may be further off.
IMPOSSIBLE, IMPOSSIBLE_IF_OVERCLOCKED, IMPOSSIBLE_IF_APPROXIMATE = 1.25, 1.5, 2.5
NOT_EVERY_STEP = "not every step was compared: this output is not known to repeat bit for bit"
PER_WATT_SECONDS = 0.8  # some power sensors lag by nearly this much


def make_row(job: Job, slots: Sequence[Slot], outcome: Outcome) -> Row:
    first = slots[0]
    if job.case.scope == "device":
        who = dict(first.member)
    else:
        who = {"host": first.host, "members": [slot.member for slot in slots]}
    row = Row(
        **vars(outcome), **who, case=job.case.name, method=job.case.method, declared=job.declaration
    )
    row.unit = row.unit or job.case.unit
    row.settings = job.values | row.settings
    row.detail = job.case.describe_workload(row.settings) or None
    row.overrides = sorted(job.given)
    row.shared = any(slot.sharers > 1 for slot in slots)
    row.loopback = job.case.scope == "cluster" and (
        len({slot.machine for slot in slots}) < len({slot.host for slot in slots})
    )
    if row.status == "ok":
        row.quick = _is_quick(job, row)
        if job.settings.check_every == "step" and row.steps and row.checked != "every step":
            row.notes = [*row.notes, NOT_EVERY_STEP]
        row.approximate = first.device.approximate
        _hold_against_peaks(row, first.device)
    if row.status == "ok" and first.device.dies == 1:  # dies share their card's power
        _add_per_watt(row, row.value, row.telemetry.power_w if row.telemetry else None)
    return row


def error_row(job: Job, host: str | None, reason: str) -> Row:
    """For a host that took no part in a case, or for a case that could not be scheduled."""
    case = job.case
    row = Row(case=case.name, unit=case.unit, host=host, status="error", reason=reason)
    row.method, row.declared = case.method, Declaration(scope="cluster")
    return row


def _is_quick(job: Job, row: Row) -> bool:
    default = job.case.settings.model_fields["seconds"].default
    if row.seconds is None:  # the case times nothing
        return False
    return bool((job.settings.seconds if job.settings.iters is None else row.seconds) < default)


def _hold_against_peaks(row: Row, device: Device) -> None:
    limit = IMPOSSIBLE_IF_OVERCLOCKED if device.overclockable else IMPOSSIBLE
    limit = IMPOSSIBLE_IF_APPROXIMATE if row.approximate else limit
    rated: list[Row | Figure] = [row, *row.figures.values()]
    for each in rated:
        if (
            each.value
            and each.peak
            and each.value > limit * each.peak
            and each.unit not in units.TIMES
        ):
            row.status = "wrong"
            row.reason = (
                f"read {each.value / each.peak:.1f} times the chip's peak of {each.peak:g} "
                f"{each.unit}: the timer or synchronise hook is probably not waiting"
            )
            row.value, row.spread, row.samples, row.figures, row.pairs = None, None, [], {}, None
            return
    if row.value and row.peak:
        row.percent_of_peak = round(100 * row.speed(row.value) / row.speed(row.peak), 1)


def _add_per_watt(row: Row, value: float | None, power: Level | None) -> None:
    long_enough = (row.seconds or 0) >= PER_WATT_SECONDS
    if (
        power
        and power.mean
        and value
        and units.per_second(row.unit or "")
        and long_enough
        and not row.shared
    ):
        row.figures["per_watt"] = Figure(
            value=significant(value / power.mean), unit=f"{row.unit}/W"
        )


def add_card_totals(slots: Sequence[Slot], rows: Mapping[int, Row]) -> Iterator[Row]:
    """Give a card's first die the sum of its dies, where every one of them was measured."""
    cards: dict[tuple[str, str], list[Slot]] = {}
    for slot in slots:
        row = rows.get(slot.rank)
        if slot.device.card and slot.sharers == 1 and row and row.status == "ok":
            cards.setdefault((slot.host, slot.device.card), []).append(slot)
    for dies in cards.values():
        if len(dies) >= max(dies[0].device.dies, 2):
            first = rows[dies[0].rank]
            first.figures["card_total"] = Figure(
                value=significant(sum(rows[die.rank].value or 0 for die in dies)),
                unit=first.unit or "",
                peak=first.peak and first.peak * len(dies),
            )
            for die in dies:
                rows[die.rank].figures.pop("per_watt", None)
            card_power = first.telemetry.card_power_w if first.telemetry else None
            _add_per_watt(first, first.figures["card_total"].value, card_power)
            yield from (rows[die.rank] for die in dies)
