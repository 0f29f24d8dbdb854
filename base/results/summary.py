"""One line for each case and kind of chip, however many devices ran it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from chipmark.base.grouping import by_key
from chipmark.base.results.model import Figure, Result, Row
from chipmark.base.results.parts import Parts


def middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


@dataclass
class Summary:
    """Sound rows that measured the same thing. Its figures are their medians."""

    case: str
    chip: str
    unit: str
    label: str
    rows: list[Row]

    @cached_property
    def values(self) -> list[float]:
        return [row.value for row in self.rows if row.value is not None]

    @cached_property
    def value(self) -> float:
        return median(self.values)

    @cached_property
    def percent(self) -> float | None:
        return middle(row.percent_of_peak for row in self.rows)

    @cached_property
    def spread(self) -> float | None:
        return middle(row.spread for row in self.rows)

    @property
    def quick(self) -> bool:
        return any(row.quick for row in self.rows)

    @property
    def approximate(self) -> bool:
        return self.percent is not None and any(row.approximate for row in self.rows)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        named: dict[str, list[Figure]] = {}
        for row in self.rows:
            for name, figure in row.figures.items():
                named.setdefault(name, []).append(figure)
        return {
            name: alike[0].model_copy(update={"value": median(each.value for each in alike)})
            for name, alike in named.items()
        }

    @cached_property
    def named_points(self) -> dict[str, float]:
        named: dict[str, list[float]] = {}
        for row in self.rows:
            for name, value in row.named_points.items():
                named.setdefault(name, []).append(value)
        return {name: median(values) for name, values in named.items()}

    def of_peak(self) -> str:
        return "" if self.percent is None else f"{'~' * self.approximate}{self.percent:.1f}%"


def summarise(result: Result) -> list[Summary]:
    parts = Parts(result.hosts)
    sound = (row for row in result.results if row.status == "ok" and row.value is not None)
    groups = by_key(sound, lambda row: (row.case, parts.chip(row), row.unit or "", row.label or ""))
    return [Summary(*key, rows) for key, rows in groups.items()]
