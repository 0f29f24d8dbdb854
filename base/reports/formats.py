"""The names of the report formats, and the file endings that pick them."""

from collections.abc import Sequence
from pathlib import Path

from chipmark.base.errors import UsageError, unknown

FORMATS = ("table", "csv", "markdown", "html", "junit", "json", "prometheus", "flagperf")
COMPARISON_FORMATS = ("table", "csv", "markdown", "html", "json")
ENDINGS = {
    **dict.fromkeys(("", ".txt", ".log"), "table"),
    ".csv": "csv",
    ".md": "markdown",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
    ".json": "json",
    ".prom": "prometheus",
}


def format_for(asked: str | None, out: Path | None, known: Sequence[str]) -> str:
    if asked and asked.lower() not in known:
        raise unknown("format", asked, known, "--format")
    form = asked.lower() if asked else ENDINGS.get(out.suffix.lower() if out else "")
    if form not in known:
        endings = ", ".join(ending for ending, each in ENDINGS.items() if ending and each in known)
        raise UsageError(f"cannot tell the format of {out}: end it in {endings}, or give --format")
    return str(form)
