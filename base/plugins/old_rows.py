"""Rows of release 0.1 hold no declaration, so they take it from the installed case."""

from __future__ import annotations

from contextlib import suppress

from chipmark.base.errors import CaseEnded
from chipmark.base.plugins.case import Case
from chipmark.base.plugins.registry import installed
from chipmark.base.results.model import Declaration, Result, Row
from chipmark.base.settings import units
from chipmark.base.settings.values import GroupSettings


def with_declarations(result: Result) -> Result:
    if all(row.declared.scope for row in result.results):
        return result
    cases = installed().cases
    rows = [
        row if row.declared.scope else _declare(row, cases.get(row.case)) for row in result.results
    ]
    return result.model_copy(update={"results": rows})


def _declare(row: Row, case: Case | None) -> Row:
    with suppress(CaseEnded):  # an unknown unit
        if case is None:
            # Whatever the user set may have changed the workload.
            own = set(row.overrides) - set(GroupSettings.model_fields)
            workload = {key: row.settings.get(key) for key in sorted(own)}
            declared = Declaration(better=units.better(row.unit or ""), workload=workload)
            return row.model_copy(update={"declared": declared})
        # A key without a default holds what the case chose, unless the user set it.
        asked = {
            key: row.settings.get(key)
            if key in row.overrides or field.default is not None
            else None
            for key, field in case.settings.model_fields.items()
        }
        detail = case.describe_workload(row.settings) or None
        return row.model_copy(update={"declared": case.declaration(asked), "detail": detail})
    return row
