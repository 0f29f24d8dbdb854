"""JUnit XML, for CI: it has a failure exactly when the exit status is 1."""

from __future__ import annotations

from collections import Counter
from xml.etree import ElementTree

from chipmark.base.reports import verdict
from chipmark.base.results.model import Result, Row
from chipmark.base.results.parts import place_name, present
from chipmark.base.text import number, printable

TAGS = {"ok": None, "skipped": "skipped", "wrong": "failure", "timeout": "error", "error": "error"}


def as_junit(result: Result) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="chipmark")
    counts: Counter[str | None] = Counter()

    def add(group: str, name: str, tag: str | None, message: str, *lines: str) -> None:
        names = {"classname": printable(group), "name": printable(name)}
        test = ElementTree.SubElement(suite, "testcase", names)
        body = ElementTree.SubElement(test, tag or "system-out")
        body.text = "\n".join(map(printable, (message, *lines)))
        if tag:
            body.set("message", printable(message))
        counts[tag] += 1

    for row in result.results:
        asked_for = row.status == "skipped" and row.case in result.required
        rank = f", rank {row.rank}" if row.shared and row.rank is not None else ""
        add(
            row.case,
            place_name(row) + rank,
            "failure" if asked_for else TAGS[row.status],
            _say(row),
            *(f"{name}: {number(value)} {row.unit}" for name, value in row.named_points.items()),
        )
    for index, finding in enumerate(result.findings, 1):
        facts = (f"{name}: {text}" for name, text in verdict.facts(finding))
        add("findings", f"{index}. {finding.kind}", "failure", finding.message, *facts)
    unexplained = result.exit_status and not counts["failure"] + counts["error"]
    tag = "error" if unexplained or not result.complete else None
    words = present(
        verdict.stop_reason(result),
        verdict.standard_line(result),
        *(f"note: {n.message}" for n in result.notes),
    )
    add("run", "complete", tag, verdict.verdict(result), *words)
    totals = {"failures": counts["failure"], "errors": counts["error"], "tests": counts.total()}
    for element in (root, suite):
        element.attrib |= {name: str(count) for name, count in totals.items()}
        element.set("time", str(result.seconds or 0))
    suite.set("skipped", str(counts["skipped"]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _say(row: Row) -> str:
    if row.value is None or row.status != "ok":
        return f"{row.status}: {row.reason}"
    return ", ".join(present(f"{number(row.value)} {row.unit}", row.label, row.quick and "quick"))
