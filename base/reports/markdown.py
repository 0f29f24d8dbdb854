"""Markdown, for a ticket or a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from chipmark.base.reports import verdict
from chipmark.base.reports.grids import grids
from chipmark.base.reports.table import details, marks
from chipmark.base.reports.ticket import ticket_grids
from chipmark.base.results.grid import Grid
from chipmark.base.results.model import Finding, Result
from chipmark.base.results.overview import headlines
from chipmark.base.results.parts import present
from chipmark.base.results.summary import summarise
from chipmark.base.text import printable

# An underscore inside a word is no emphasis, and case names read better without a backslash.
_MARKUP = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def as_markdown(result: Result) -> str:
    return "\n\n".join(_blocks(result)) + "\n"


def _blocks(result: Result) -> Iterator[str]:
    yield f"# {escaped(verdict.verdict(result))}"
    yield from map(
        escaped,
        present(
            verdict.stop_reason(result), *verdict.heading(result), verdict.standard_line(result)
        ),
    )
    if hosts := verdict.host_lines(result):
        yield _table([["host", "worst finding"], *hosts])
        yield f"To drain: {_code(verdict.drain_list(result) or '')}"
    for grid in filter(None, [verdict.requirements_grid(result), *ticket_grids(result)]):
        yield from grid_blocks(grid)
    for title, findings in (("Findings", result.findings), ("Notes", result.notes)):
        if findings:
            yield f"## {title}"
            yield "\n".join(map(_finding, findings))
    if summaries := summarise(result):
        yield "## Figures"
        about = ["; ".join(map(", ".join, details(each, summaries))) for each in summaries]
        figures = headlines(summaries, detailed=True)
        lines = zip([figures.header, *figures.lines], ["details", *about], strict=True)
        yield _table([[*line, more] for line, more in lines])
        yield from map(escaped, marks(summaries))
    if troubles := verdict.troubles(result):
        yield "## Without a figure"
        cells = [[each.status, each.case, each.where, each.reason] for each in troubles]
        yield _table([["status", "case", "where", "reason"], *cells])
    for grid in grids(result):
        yield from grid_blocks(grid)


def grid_blocks(grid: Grid) -> list[str]:
    return [f"## {escaped(grid.title)}", _table([grid.header, *grid.lines])]


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip()).translate(_ENTITIES)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"


def _finding(finding: Finding) -> str:
    facts = (
        f"  - {escaped(name)}: {(_code if text == finding.retest else escaped)(text)}"
        for name, text in verdict.facts(finding)
    )
    return "\n".join([f"- {escaped(finding.message)}", *facts])


def _table(lines: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(map(escaped, line))} |" for line in lines)
    return "\n".join([header, "|" + "---|" * len(lines[0]), *body])
