"""The small tables inside a row: link matrices, and sweeps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from chipmark.base.grouping import grouped
from chipmark.base.reports.sweeps import Sweep, sweeps
from chipmark.base.results.grid import Grid
from chipmark.base.results.model import Result, Row
from chipmark.base.results.parts import hosts_of, place_name
from chipmark.base.text import number

MAX_SIDE = 8  # a wider matrix does not fit in 80 columns
MAX_MATRICES, MAX_LINES = 4, 40


@dataclass
class Matrix:
    """One-way figures from each end to each other. None is a pair that failed."""

    title: str
    unit: str
    names: list[str]
    cells: dict[tuple[int, int], float | None]
    ends: dict[int, int]  # each rank's index


def link_matrix(row: Row) -> Matrix:
    """Between devices, or between hosts by the slowest of their rails."""
    members, hosts = row.members or [], hosts_of(row)
    if len(hosts) > 1:
        order = {host: index for index, host in enumerate(hosts)}
        names, ends = hosts, {member.rank: order[member.host] for member in members}
        title = f"{row.case}, slowest rail"
    else:
        names = [str(member.device) for member in members]
        by_rank = row.shared
        if by_rank:
            names = [str(member.rank) for member in members]
        elif len(set(names)) < len(names):  # each task of a launcher saw its device as number 0
            names = [(member.uuid or str(member.rank))[-6:] for member in members]
        ends = {member.rank: index for index, member in enumerate(members)}
        title = f"{row.case} on {place_name(row)}, by {'rank' if by_rank else 'device'}"
    cells: dict[tuple[int, int], float | None] = {}
    for pair in row.pairs or []:
        if pair.source in ends and pair.destination in ends and pair.status != "skipped":
            key, figure = (ends[pair.source], ends[pair.destination]), pair.headline
            before = cells.get(key, figure.value if figure else None)
            if figure is None or before is None:
                cells[key] = None
            else:
                cells[key] = min(before, figure.value, key=row.speed)
    one_way = any("one_way" in pair.figures for pair in row.pairs or [])
    return Matrix(title, f"{row.unit}{' one way' * one_way}", names, cells, ends)


def with_pairs(result: Result) -> list[list[Row]]:
    """By case."""
    return grouped((row for row in result.results if row.pairs), lambda row: row.case)


def grids(result: Result) -> Iterator[Grid]:
    """Those that are small enough to read as text."""
    for rows in with_pairs(result):
        for matrix in map(link_matrix, rows if len(rows) <= MAX_MATRICES else []):
            if matrix.cells and len(matrix.names) <= MAX_SIDE:
                yield _matrix_grid(matrix)
    yield from (sweep_grid(each) for each in sweeps(result))


def asked_grids(result: Result) -> Iterator[Grid]:
    """Those of cases that were asked for by name, whose point they are."""
    asked = [row for row in result.results if row.case in result.required and not row.named_points]
    return grids(result.model_copy(update={"results": asked}))


def _matrix_grid(matrix: Matrix) -> Grid:
    def cell(source: int, destination: int) -> str:
        if (source, destination) not in matrix.cells:
            return "-"
        value = matrix.cells[source, destination]
        return "failed" if value is None else number(value)

    names, ends = matrix.names, range(len(matrix.names))
    header = names
    if sum(max(len(name), 7) + 2 for name in names) > 64:  # long host names go by number
        header = [f"({end + 1})" for end in ends]
        names = [f"{mark} {name}" for mark, name in zip(header, names, strict=True)]
    lines = [[names[source], *(cell(source, each) for each in ends)] for source in ends]
    return Grid(f"{matrix.title}: {matrix.unit}", ["from \\ to", *header], lines)


def sweep_grid(sweep: Sweep) -> Grid:
    if not sweep.is_curves:
        lines = [[sweep.place(point), number(point[sweep.figure])] for point in sweep.best()]
        return Grid(f"{sweep.title}, the best", [" x ".join(sweep.axes), sweep.unit], lines)
    curves = sweep.curves()
    by_x: dict[Any, dict[str, str]] = {}
    for name, points in curves.items():
        for point in points:
            by_x.setdefault(sweep.nominal(point), {})[name] = number(point[sweep.figure])
    shown = list(by_x)[:: math.ceil(len(by_x) / MAX_LINES) if sweep.is_numeric else 1]
    lines = [[sweep.x_text(x), *(by_x[x].get(name, "-") for name in curves)] for x in shown]
    return Grid(sweep.title, [sweep.x_axis, *curves], lines)
