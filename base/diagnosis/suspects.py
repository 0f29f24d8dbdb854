"""What is worth measuring again before anything is accused."""

from __future__ import annotations

from typing import NamedTuple

from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.links import judged_cells
from chipmark.base.diagnosis.peers import against_peers
from chipmark.base.diagnosis.references import against_references
from chipmark.base.diagnosis.requirements import short_of_headline
from chipmark.base.results.model import Result, Row


class Suspects(NamedTuple):
    ranks: set[int]  # of a group, the first
    pairs: set[frozenset[int]]


def find_suspects(rows: list[Row], run: Result) -> Suspects:
    """Among the rows of one case."""
    hardware = Hardware(run.model_copy(update={"results": rows}))
    evidence = [*against_peers(rows, hardware), *against_references(rows, hardware, run.vendor)]
    slow = [each.rows[0] for each in evidence if each.fault or each.measure_again]
    cells = (cell for cells in judged_cells(rows, hardware) for cell in cells if cell.slow)
    short = list(short_of_headline(rows, run.requirements))
    slow += [each.row for each in short if not each.pair]
    pairs = [each.pair for each in short if each.pair] + [c.pair for c in cells if not c.is_long]
    return Suspects(
        {row.first_rank for row in slow},
        {frozenset((pair.source, pair.destination)) for pair in pairs},
    )
