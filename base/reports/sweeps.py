"""Any case's sweep, ready to print or draw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from chipmark.base.grouping import by_key
from chipmark.base.results.model import Result, Row
from chipmark.base.results.parts import place_name
from chipmark.base.results.summary import summarise
from chipmark.base.settings.values import format_size

MAX_CURVES, BEST_SHOWN = 8, 10
TRIMMED = 0.95  # a size may be trimmed to this share, to suit the number of ranks
Values = dict[str, Any]


class Sweep:
    """The last axis is x. The others tell the curves apart."""

    def __init__(self, row: Row) -> None:
        self.row, self.axes, self.figure = row, list(row.declared.axes), row.declared.swept
        self.unit, self.x_axis = row.unit or "", self.axes[-1]
        self.in_bytes = row.declared.axes[self.x_axis] == "B"
        self.points = [
            point
            for point in row.sweep
            if isinstance(point.get(self.figure), int | float) and point.keys() >= set(self.axes)
        ]
        self.is_numeric = all(isinstance(p[self.x_axis], int | float) for p in self.points)
        if self.is_numeric:
            self.points.sort(key=lambda point: point[self.x_axis])
        name = "" if self.figure == "value" else f"{self.figure.replace('_', ' ')}, "
        self.title = f"{row.case} on {place_name(row)}: {name}{self.unit}"

    @property
    def is_curves(self) -> bool:
        return len(self.axes) <= 2 and len(self.curves()) <= MAX_CURVES

    def curves(self) -> dict[str, list[Values]]:
        return by_key(
            self.points, lambda p: " ".join(str(p[a]) for a in self.axes[:-1]) or self.unit
        )

    def best(self) -> list[Values]:
        return sorted(self.points, key=lambda p: -self.row.speed(p[self.figure]))[:BEST_SHOWN]

    def place(self, point: Values) -> str:
        return "x".join(str(point[axis]) for axis in self.axes)

    def nominal(self, point: Values) -> Any:
        """Its x, or the size that it was trimmed from."""
        x = point[self.x_axis]
        if not (self.in_bytes and self.is_numeric):
            return x
        sizes = (each[self.x_axis] for each in self.points)
        return max((size for size in sizes if TRIMMED * size <= x <= size), default=x)

    def x_text(self, x: Any) -> str:
        if self.in_bytes and self.is_numeric:
            return format_size(x)
        text = f"{x:.10g}" if isinstance(x, float) else x
        unit = self.row.declared.axes[self.x_axis]
        return str(text) if unit in ("", self.x_axis) else f"{text} {unit}"


def sweeps(result: Result) -> Iterator[Sweep]:
    """For each case and chip, the sweep of the row that is nearest to the median."""
    for summary in summarise(result):
        row = min(summary.rows, key=lambda row: abs((row.value or 0) - summary.value))
        if row.declared.axes and (sweep := Sweep(row)).points:
            yield sweep
