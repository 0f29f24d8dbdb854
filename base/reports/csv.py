"""A line for each row and link, for spreadsheets and data frames."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

from chipmark.base.plugins.registry import Registry
from chipmark.base.results.model import Result
from chipmark.base.results.records import ADDED, HOW, SENSORS, WHAT, WHO, records
from chipmark.base.text import printable


def as_csv(result: Result) -> str:
    # The installed cases' keys too, so that the columns do not depend on which cases ran.
    keys = [key for case in Registry().cases.values() for key in case.all_workload_keys()]
    keys += [key for row in result.results for key in row.declared.workload]
    header = dict.fromkeys(
        [*WHO, "chip", *WHAT, *HOW, *keys, *SENSORS, "findings", "sweep", *ADDED]
    )
    lines = list(records(result))
    for line in lines:
        header |= dict.fromkeys(line)
    return csv_text([header, *(map(line.get, header) for line in lines)])


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return text.getvalue()


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
