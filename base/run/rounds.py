"""Joining the rounds of a burn-in into one row, whose size does not grow."""

from __future__ import annotations

from statistics import fmean, pstdev

from chipmark.base.measure.figures import significant
from chipmark.base.plugins.bench import CUT_SHORT
from chipmark.base.results.model import FAULTS, Figure, Pair, Round, Row
from chipmark.base.results.sensors import Level, Telemetry

MAX_ROUNDS = 40  # entries in a row
MAX_FLEET_ROUNDS, MIN_ROUNDS = 100_000, 12  # entries of one case, and in a row however many it has
THERMAL = ("sw_thermal", "hw_thermal")
MEANS = ("value", "clock_mhz", "power_w", "temperature_c", "thermal_share")


def as_round(row: Row, at: float, errors: int | None) -> Round:
    seen = row.telemetry or Telemetry(readings=0)
    levels = {name: getattr(seen, name) for name in ("clock_mhz", "power_w", "temperature_c")}
    throttle = seen.throttle
    return Round(
        at=round(at, 1),
        value=row.value or 0,
        thermal_share=None if throttle is None else max(throttle.get(n, 0) for n in THERMAL),
        errors=errors,
        **{name: level.mean for name, level in levels.items() if level},
    )


def joined(earlier: Row | None, row: Row, latest: Round, rows_of_case: int) -> Row:
    """`row` is the latest round's. The first failure stands, whatever later rounds show."""
    if earlier is None:
        return row.model_copy(update={"rounds": [latest] if row.status == "ok" else None})
    if row.status in FAULTS and earlier.status not in FAULTS:
        done = sum(each.count for each in earlier.rounds or [])
        return row.model_copy(
            update={"rounds": earlier.rounds, "reason": f"in round {done + 1}: {row.reason}"}
        )
    if earlier.status != "ok" or row.status != "ok":
        return earlier
    most = max(min(MAX_ROUNDS, MAX_FLEET_ROUNDS // rows_of_case), MIN_ROUNDS)
    rounds = _thinned([*(earlier.rounds or []), latest], most)
    if row.seconds is None:  # it times nothing, and its first round had the freshest workers
        rounds[-1].value = rounds[0].value
        return earlier.model_copy(update={"rounds": rounds})
    headline = _mean(row, earlier.headline, row.headline)
    headline.samples = [each.value for each in rounds]
    headline.spread = round(pstdev(headline.samples) / (fmean(headline.samples) or 1), 4)
    changes = dict(headline) | {
        "rounds": rounds,
        "figures": _figures(row, earlier.figures, row.figures),
        "pairs": row.pairs and _pairs(row, earlier.pairs or [], row.pairs),
        "telemetry": _telemetry(earlier.telemetry, row.telemetry),
        "notes": list(dict.fromkeys(earlier.notes + row.notes))[:MAX_ROUNDS],
        "quick": earlier.quick,
    }
    if CUT_SHORT in row.notes:  # it lacks what the case adds at its end
        row = earlier
    if row.peak:
        changes["percent_of_peak"] = round(100 * row.speed(headline.value) / row.speed(row.peak), 1)
    return row.model_copy(update=changes)


def _thinned(rounds: list[Round], most: int) -> list[Round]:
    """Joins the earliest neighbours that hold the fewest rounds."""
    if len(rounds) <= most:
        return rounds
    at = min(range(len(rounds) - 1), key=lambda n: rounds[n].count + rounds[n + 1].count)
    first, second = rounds[at : at + 2]
    count = first.count + second.count
    means = {
        name: significant((a * first.count + b * second.count) / count, 5)
        for name in MEANS
        if (a := getattr(first, name)) is not None and (b := getattr(second, name)) is not None
    }
    return [*rounds[:at], second.model_copy(update={**means, "count": count}), *rounds[at + 2 :]]


def _mean(row: Row, earlier: Figure, latest: Figure) -> Figure:
    """Work over time, of both together."""
    before, now = earlier.seconds or 0, latest.seconds or 0
    if not (before and now):
        return latest
    speed = (row.speed(earlier.value) * before + row.speed(latest.value) * now) / (before + now)
    changes = {
        "value": significant(row.speed(speed), 9),
        "seconds": significant(before + now),
        "steps": (earlier.steps or 0) + (latest.steps or 0),
        "peak": earlier.peak,
        "disturbed": earlier.disturbed and latest.disturbed,
    }
    return latest.model_copy(update=changes)


def _figures(row: Row, earlier: dict[str, Figure], latest: dict[str, Figure]) -> dict[str, Figure]:
    kept = {name: figure for name, figure in earlier.items() if name != "again"}
    return kept | {
        name: _mean(row, kept[name], f) if name in kept else f for name, f in latest.items()
    }


def _pairs(row: Row, earlier: list[Pair], latest: list[Pair]) -> list[Pair]:
    """The latest round may not have reached every pair yet."""
    pairs = {(pair.source, pair.destination): pair for pair in earlier}
    for pair in latest:
        before = pairs.get((pair.source, pair.destination))
        figures = _figures(row, before.figures if before else {}, pair.figures)
        pairs[pair.source, pair.destination] = pair.model_copy(update={"figures": figures})
    return list(pairs.values())


def _telemetry(earlier: Telemetry | None, latest: Telemetry | None) -> Telemetry | None:
    """A throttle keeps the share of its worst round, so that hours cannot hide it."""
    if not (earlier and latest):
        return earlier or latest
    readings = earlier.readings + latest.readings
    changes: dict[str, object] = {"readings": readings, "trace": []}
    for name, now in latest:
        if isinstance(now, Level) and isinstance(before := getattr(earlier, name), Level):
            mean = (before.mean * earlier.readings + now.mean * latest.readings) / readings
            changes[name] = Level(mean=round(mean, 3), peak=max(before.peak, now.peak))
    if earlier.throttle:
        shares = latest.throttle or {}
        changes["throttle"] = shares | {
            name: max(share, shares.get(name, 0)) for name, share in earlier.throttle.items()
        }
    return latest.model_copy(update=changes)
