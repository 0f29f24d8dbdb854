"""A small table of text, which every report can show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from rich.cells import cell_len

from chipmark.base.text import printable


@dataclass
class Grid:
    title: str
    header: list[str]
    lines: list[list[str]]
    left: Sequence[int] = (0,)  # the columns of words. The others hold numbers

    def text(self) -> list[str]:
        return columns([self.header, *self.lines], self.left)

    def html(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            sides = ("left" if index in self.left else "right" for index in range(len(cells)))
            return "".join(
                f'<{tag} style="text-align: {side}">{escape(printable(cell))}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )

        lines = [line("th", self.header), *(line("td", each) for each in self.lines)]
        return f"<table>{''.join(f'<tr>{each}</tr>' for each in lines)}</table>"


def columns(lines: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Aligned to the right, but for the columns in `left`. An empty column takes no room."""
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad(index: int, cell: str) -> str:
        room = " " * (widths[index] - cell_len(cell))
        return cell + room if index in left else room + cell

    return ["  ".join(pad(*each) for each in enumerate(line) if widths[each[0]]) for line in lines]
