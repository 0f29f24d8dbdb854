"""What a link matrix shows that is no fault, or that its data cannot decide."""

from __future__ import annotations

from collections.abc import Iterator

from chipmark.base.diagnosis.cells import Cell, count_links, usual
from chipmark.base.diagnosis.evidence import Evidence, Kind, gap, shortfall, tolerance
from chipmark.base.grouping import grouped
from chipmark.base.results.parts import counted, place_name
from chipmark.base.text import number

MIN_DUPLEX = 0.8
MILD_GAP = 0.25  # of a direct copy, under one through the host


def link_notes(cells: list[Cell]) -> Iterator[Evidence]:
    row = cells[0].row

    def note(kind: Kind, text: str) -> Evidence:
        return Evidence(kind, (), f"{row.case}: {text}", [row], fault=False)

    doubtful = [cell for cell in cells if not cell.expected and cell.misses(cell.doubt)]
    for alike in grouped(doubtful, lambda cell: cell.wiring.topology):
        worst = max(alike, key=lambda cell: shortfall(row, cell.value, cell.doubt or 0))
        others = f"other links of its class ({worst.wiring.topology or 'unknown'})"
        behind = gap(row, worst.value, worst.doubt or 0, others)
        text = f"{worst.source} to {worst.destination} is {behind}. "
        text += "There are too few identical links to decide, or their wiring is unknown"
        yield note("undecided", f"{text}: use --baseline")
    if unknown := [cell for cell in cells if cell.wiring.topology is None]:
        yield note(
            "topology", f"the topology of {counted(count_links(unknown), 'link')} is unknown"
        )
    across = [cell for cell in cells if cell.wiring.topology == "across sockets"]
    ways = sorted(
        map(usual, grouped(across, lambda c: c.pair.source < c.pair.destination)), key=row.speed
    )
    if ways and shortfall(row, ways[0], ways[-1]) > tolerance(row):
        figures = f"{number(ways[0])} {row.unit} one way and {number(ways[-1])} the other"
        yield note(
            "topology", f"links across sockets run at {figures}, as on some healthy machines"
        )
    if any(cell.wiring.detail == "fabric" for cell in cells):
        advice = "set NCCL_MNNVL_ENABLE=0 to test their network adapters"
        yield note("topology", f"some hosts talk over their devices' own links: {advice}")
    for cell in cells:
        staged = cell.pair.figures.get("staged_one_way")
        if staged and not cell.expected and cell.misses(staged.value, MILD_GAP):
            behind = gap(row, cell.value, staged.value, "a copy through the host")
            yield note("topology", f"a direct copy from {cell.source} is {behind}")
            break
    yield from _half_duplex(cells)


def _half_duplex(cells: list[Cell]) -> Iterator[Evidence]:
    rows = {id(cell.row): cell.row for cell in cells}.values()
    shares = [
        (row.figures["duplex"].value / row.value, row)
        for row in rows
        if row.value and "duplex" in row.figures
    ]
    if low := [each for each in shares if each[0] < MIN_DUPLEX]:
        share, row = min(low, key=lambda each: each[0])
        more = f" and {counted(len(low) - 1, 'more host')}" if len(low) > 1 else ""
        text = (
            f"{row.case} on {place_name(row)}{more}: both directions at once reach "
            f"{number(row.figures['duplex'].value)} {row.unit}, {share:.0%} of the x2 headline"
        )
        yield Evidence("duplex", (), text, [row], 1 - share, fault=False)
