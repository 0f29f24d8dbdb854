"""The result as a table for the terminal."""

from __future__ import annotations

from chipmark.base.reports import verdict
from chipmark.base.reports.details import detail_lines
from chipmark.base.reports.grids import asked_grids, grids
from chipmark.base.reports.terminal import Page
from chipmark.base.reports.ticket import ticket_grids
from chipmark.base.results.grid import columns
from chipmark.base.results.model import Finding, Result
from chipmark.base.results.overview import headlines
from chipmark.base.results.summary import Summary, summarise

MAX_DETAILED_FINDINGS = 6  # of a fleet. With more, its hosts' lines stand for them


def print_table(result: Result, verbose: bool = False) -> None:
    table_page(result, Page(), verbose).print()


def as_table(result: Result, verbose: bool = False) -> str:
    return table_page(result, Page(80), verbose).text()


def marks(summaries: list[Summary]) -> list[str]:
    """What the marks in the headlines mean."""
    quick = [verdict.QUICK_MARK] * any(each.quick for each in summaries)
    return quick + [verdict.APPROXIMATE_MARK] * any(each.approximate for each in summaries)


def details(summary: Summary, summaries: list[Summary]) -> list[list[str]]:
    """With the chip's name first, where the result has several."""
    mixed = any(each.chip != summary.chip for each in summaries)
    named = [[f"{len(summary.rows):,} x {summary.chip}"]] if not summary.rows[0].members else []
    return named * mixed + detail_lines(summary)


def table_page(result: Result, page: Page, verbose: bool) -> Page:
    for line in (*verdict.heading(result), verdict.standard_line(result)):
        page.wrap(line)
    if summaries := summarise(result):
        _add_figures(page, summaries, verbose)
    for grid in (
        *(grids(result) if verbose else asked_grids(result)),
        *ticket_grids(result),
        verdict.requirements_grid(result),
    ):
        if grid:
            page.grid(grid)

    page.gap()
    usual = [] if verbose else verdict.usual_skips(result)
    if usual:
        page.wrap(f"Skipped, as normal for this machine: {', '.join(usual)}", "dim")
    told = set() if verbose else {case for each in result.findings for case in each.cases}
    for each in verdict.troubles(result):
        if each.case not in usual and each.case not in told:
            style = "yellow" if each.status == "skipped" else "red"
            page.wrap(f"{each.status}: {each.case} ({each.where}): {each.reason}", style)
    for note in result.notes:
        if verbose:
            _add_finding(page, "note", note, "yellow")
        else:
            page.wrap(f"note: {note.message}", "yellow")
    hosts = verdict.host_lines(result)
    in_full = verbose or not hosts or len(result.findings) <= MAX_DETAILED_FINDINGS
    for finding in result.findings:
        if in_full or not finding.places:
            _add_finding(page, "FINDING", finding, "bold red")
    page.gap()
    for line in columns(hosts, left=(0, 1)) if hosts else ():
        page.line(line, "red")
    if hosts:
        page.gap()
        page.wrap(
            "" if in_full else "Causes and retests: chipmark report FILE --host NAME, or --verbose"
        )
        page.line(f"To drain: {verdict.drain_list(result)}")
    page.wrap(verdict.stop_reason(result) or "", "red")
    page.wrap(verdict.verdict(result), "bold red" if result.exit_status else "bold green")
    return page


def _add_figures(page: Page, summaries: list[Summary], verbose: bool) -> None:
    page.gap()
    header, *lines = headlines(summaries, verbose).text()
    page.line(header, "underline")
    for index, line in enumerate(lines):
        page.line(line, "bold" if verbose else "")
        for phrases in details(summaries[index], summaries) if verbose else ():
            page.phrases(phrases, "dim", indent=4)
    for mark in marks(summaries):
        page.wrap(mark)


def _add_finding(page: Page, title: str, finding: Finding, style: str) -> None:
    page.gap()
    page.wrap(f"{title}: {finding.message}", style)
    for name, text in verdict.facts(finding):
        if text == finding.retest:
            page.line(f"  {name}: {text}")
        else:
            page.wrap(f"{name}: {text}", indent=2)
