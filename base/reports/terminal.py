"""Text for a terminal. It is never read as markup, and holds no control characters."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from chipmark.base.results.grid import Grid
from chipmark.base.text import printable

MIN_WIDTH, MAX_WIDTH = 60, 120


class Page:
    def __init__(self, width: int | None = None) -> None:
        self.width = width or min(max(Console().width, MIN_WIDTH), MAX_WIDTH)
        self._lines: list[tuple[str, str]] = []

    def line(self, text: str = "", style: str = "") -> None:
        """As it is, however long: a command must survive copying."""
        self._lines.append((printable(text).rstrip(), style))

    def gap(self) -> None:
        if self._lines and self._lines[-1][0]:
            self.line()

    def wrap(self, text: str, style: str = "", indent: int = 0) -> None:
        lines = textwrap.wrap(
            text,
            self.width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + 2),
            break_on_hyphens=False,
        )
        for line in lines:
            self.line(line, style)

    def phrases(self, phrases: Iterable[str], style: str, indent: int) -> None:
        """Broken between phrases, so that a figure stays with its name."""
        lines: list[str] = []
        for phrase in phrases:
            if lines and indent + len(lines[-1]) + len(phrase) + 2 <= self.width:
                lines[-1] += f", {phrase}"
            else:
                lines.append(phrase)
        for line in lines:
            self.wrap(line, style, indent)

    def grid(self, grid: Grid) -> None:
        self.gap()
        self.wrap(grid.title, "bold")
        for line in grid.text():
            self.line(f"  {line}")

    def text(self) -> str:
        return "".join(f"{line}\n" for line, _ in self._lines)

    def print(self) -> None:
        console = Console(soft_wrap=True)
        # A terminal that cannot show a name still shows the figures.
        encoding = console.encoding
        lines = [(text.encode(encoding, "replace").decode(encoding), s) for text, s in self._lines]
        if console.is_terminal:
            console.print(Text("\n").join(Text(text, style) for text, style in lines))
        else:
            print("\n".join(text for text, _ in lines))
