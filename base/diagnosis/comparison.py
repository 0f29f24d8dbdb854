"""Several results side by side, each against the first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, pstdev

from pydantic import Field, SkipValidation

from chipmark.base.diagnosis import gate
from chipmark.base.diagnosis.findings import judge
from chipmark.base.diagnosis.gate import MIN_NOISE
from chipmark.base.diagnosis.history import Fleet, History, fleet_of, histories
from chipmark.base.plugins.old_rows import with_declarations
from chipmark.base.results.changes import standard_line
from chipmark.base.results.conditions import conditions
from chipmark.base.results.headings import heading, verdict
from chipmark.base.results.model import FAULTS, Better, Result
from chipmark.base.results.parts import some
from chipmark.base.results.record import Record
from chipmark.base.results.summary import Summary, summarise

SAME_WORK = ("workload", "unit")  # other conditions that differ get a warning beside the ratio


class Score(Record):
    """One case in one file: the median over its devices."""

    value: float
    unit: str
    better: Better
    per_watt: float | None = None
    error: float  # the standard error, as a share of the value
    conditions: dict[str, str]
    ratio: float | None = None
    within_noise: bool = False
    points: dict[str, float] = Field(default_factory=dict)  # named ones, such as the user's shapes
    per_price: float | None = None


class Run(Record):
    path: str
    chip: str
    about: list[str]
    price: float | None = None  # of one device
    scores: dict[str, Score]
    failed: list[str]  # cases with a row that is wrong, timed out or in error
    complete: bool
    parts: SkipValidation[dict[str, list[gate.Measured]]] = Field(exclude=True)  # by case


class Comparison(Record):
    runs: list[Run]
    warnings: list[str] = Field(default_factory=list)
    regressions: list[str] | None = None  # null unless they were asked for
    devices: list[History] | None = None  # the same


def compare_results(
    results: Iterable[Result],
    allowed: float | None = None,
    by_device: bool = False,
    prices: Sequence[float] = (),
) -> Comparison:
    """`allowed` is the share that a case may lose before it counts as a regression."""
    warnings: list[str] = []
    states: list[Fleet] = []

    def take(result: Result) -> Run:
        if by_device:
            result = judge(result)
            states.append(fleet_of(result))
        return _run(with_declarations(result), warnings)

    # Unlike a loop, `map` lets go of each result before it loads the next.
    runs = list(map(take, results))
    for run, price in zip(runs, prices, strict=False):
        run.price = price
        for score in run.scores.values():
            score.per_price = score.value / price if score.better == "more" else None
    first, regressions = runs[0], []
    for run in runs[1:]:
        unlike: dict[str, list[str]] = {}
        problems = [] if run.complete else ["the run is incomplete"]
        problems += [f"{case} failed" for case in run.failed if case in run.scores]
        for case, before in first.scores.items():
            if (now := run.scores.get(case)) is None:
                problems.append(f"{case} has no figure")
                continue
            for difference in _differences(before, now):
                unlike.setdefault(difference, []).append(case)
            if any(now.conditions[key] != before.conditions[key] for key in SAME_WORK):
                problems.append(f"{case} has no comparable figure")
            elif before.value > 0:
                now.ratio = now.value / before.value
                noise = max(2 * math.hypot(before.error, now.error), MIN_NOISE)
                now.within_noise = abs(now.ratio - 1) <= noise
                problems += gate.regressions(case, first.parts[case], run.parts[case], allowed or 0)
        regressions += [f"{run.path}: {problem}" for problem in problems]
        warnings += [f"{run.path}: {what} ({some(cases, 3)})" for what, cases in unlike.items()]
    if not first.scores:
        regressions.append(f"{first.path} has no figure to compare with")
    gated = None if allowed is None else regressions
    return Comparison(
        runs=runs,
        warnings=warnings,
        regressions=gated,
        devices=histories(states) if by_device else None,
    )


def _run(result: Result, warnings: list[str]) -> Run:
    path = result.path or "result"
    if result.exit_status:
        warnings.append(f"{path}: {verdict(result)}")
    chosen: dict[str, Summary] = {}
    for each in sorted(summarise(result), key=lambda each: -len(each.rows)):
        if chosen.setdefault(each.case, each) is not each:
            warnings.append(f"{path}: {each.case} leaves out {len(each.rows)} x {each.chip}")
    cases = dict.fromkeys(row.case for row in result.results if row.case in chosen)
    failed = sorted({row.case for row in result.results if row.status in FAULTS})
    scores = {case: _score(chosen[case]) for case in cases}
    return Run(
        path=path,
        chip=_chip(result),
        about=[*heading(result), standard_line(result)],
        scores=scores,
        failed=failed,
        complete=result.complete,
        parts=gate.measured_parts(result),
    )


def _chip(result: Result) -> str:
    chips = Counter(each.chip or each.name for host in result.hosts for each in host.devices)
    return max(chips, key=lambda name: chips[name], default="no device")


def _score(summary: Summary) -> Score:
    row, values = summary.rows[0], summary.values
    in_time = (summary.spread or 0) / math.sqrt(max(len(row.samples), 1))
    in_fleet = pstdev(values) / (abs(fmean(values)) or 1)
    per_watt = summary.figures.get("per_watt")
    return Score(
        value=summary.value,
        unit=summary.unit,
        better=row.declared.better,
        per_watt=per_watt.value if per_watt else None,
        points=summary.named_points,
        error=max(in_time, in_fleet) / math.sqrt(len(values)),
        conditions={
            "length": "a quick check" if summary.quick else "a full run",
            **conditions(row)._asdict(),
            "devices": "shared devices" if row.shared else "whole devices",
            "arithmetic": "emulated" if row.emulated else "the chip's own arithmetic",
            "transport": row.transport or "no transport",
        },
    )


def _differences(before: Score, now: Score) -> Iterator[str]:
    for name, text in now.conditions.items():
        if text != before.conditions[name]:
            yield f"{text} against {before.conditions[name]}"
