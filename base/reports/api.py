"""What `chipmark report` and `chipmark compare` do, for the commands and for Python."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

from chipmark.base.diagnosis.comparison import compare_results
from chipmark.base.diagnosis.findings import judge
from chipmark.base.errors import UsageError, unknown
from chipmark.base.files import PathLike, check_writable, save_text
from chipmark.base.plugins.registry import Registry
from chipmark.base.reports import compare as comparisons
from chipmark.base.reports import table
from chipmark.base.reports.compare import ComparisonReport
from chipmark.base.reports.formats import COMPARISON_FORMATS, FORMATS, format_for
from chipmark.base.reports.ticket import narrowed
from chipmark.base.results.files import load, rare_collections
from chipmark.base.results.merge import merge
from chipmark.base.results.model import Result
from chipmark.base.results.parts import names_of
from chipmark.base.settings.hosts import read_hostfile
from chipmark.base.settings.requirements import read_requirements

Source = Result | PathLike


def report(
    *results: Source | ComparisonReport,
    format: str | None = None,
    baseline: Source | None = None,
    require: PathLike | None = None,
    hostfile: PathLike | None = None,
    host: str | None = None,
    verbose: bool = False,
    out: PathLike | None = None,
) -> str:
    """The report of one result, of several as one fleet, or of a comparison. `out` saves it too."""
    path = Path(out) if out else None
    if len(results) == 1 and isinstance(results[0], ComparisonReport):
        inputs = _paths(run.path for run in results[0].runs)
        form = format_for(format, path, COMPARISON_FORMATS)
        text: str = getattr(comparisons, f"as_{form}")(results[0])
    else:
        sources = [each for each in results if not isinstance(each, ComparisonReport)]
        inputs = _paths([*sources, baseline, require, hostfile])
        form = format_for(format, path, FORMATS)
        saved_as = path if form == "json" else None
        text = render(judged(sources, baseline, require, hostfile, host, saved_as), form, verbose)
    if path:
        check_writable(path, inputs)
        save_text(path, text)
    return text


@rare_collections()
def judged(
    sources: Sequence[Source],
    baseline: Source | None = None,
    require: PathLike | None = None,
    hostfile: PathLike | None = None,
    host: str | None = None,
    saved_as: Path | None = None,
) -> Result:
    """`saved_as` is where a merged result will be, for its retests to be held against."""
    if not sources:
        raise UsageError("report takes one result or more")
    wanted = read_hostfile(Path(hostfile)) if hostfile else []
    merging = len(sources) > 1
    result = merge(_open(each, merging) for each in sources).model_copy()
    if merging and saved_as and not host:
        result.path = str(saved_as)
    if require:
        cases = {*Registry().cases, *(row.case for row in result.results)}
        result.requirements = read_requirements(Path(require), cases)
        result.requirements_file = str(Path(require).absolute())
    known = {name for each in result.hosts for name in names_of(each)}
    if silent := [name for name in wanted if not _is_among(name, known)]:
        result.asked_hosts = [*(result.asked_hosts or []), *silent]
    result = judge(result, _open(baseline) if baseline else None)
    return narrowed(result, host) if host else result


def render(result: Result, form: str, verbose: bool = False) -> str:
    """Each format is a module here, with a function `as_<format>`."""
    if form == "table":
        return table.as_table(result, verbose)
    text: str = getattr(import_module(f"chipmark.base.reports.{form}"), f"as_{form}")(result)
    return text


@rare_collections()
def compare(
    *results: Source,
    by: str = "case",
    price: Sequence[float] = (),
    fail_on_regression: float | None = None,
) -> ComparisonReport:
    """Each result against the first. `price` has one device's price for each of them."""
    if len(results) < 2:
        raise UsageError("compare takes two result files or more")
    if by.lower() not in ("case", "device"):
        raise unknown("value", by, ("case", "device"), "--by")
    if fail_on_regression is not None and not 0 <= fail_on_regression < 100:
        raise UsageError("--fail-on-regression takes a percentage from 0 to under 100")
    if price and (len(price) != len(results) or not all(0 < each < 1e15 for each in price)):
        raise UsageError(
            f"--price takes {len(results)} numbers above 0, one for each file, such as 25000,32000"
        )
    allowed = None if fail_on_regression is None else fail_on_regression / 100
    comparison = compare_results(map(_open, results), allowed, by.lower() == "device", price)
    return ComparisonReport(**dict(comparison))


def _open(source: Source, to_change: bool = False) -> Result:
    return source.model_copy(deep=to_change) if isinstance(source, Result) else load(source)


def _paths(sources: Iterable[Source | None]) -> list[Path]:
    paths = (each.path if isinstance(each, Result) else each for each in sources)
    return [Path(each) for each in paths if each]


def _is_among(name: str, known: set[str]) -> bool:
    bare = name.rpartition("@")[2].lower()
    return bare in known or (not bare[0].isdigit() and bare.partition(".")[0] in known)
