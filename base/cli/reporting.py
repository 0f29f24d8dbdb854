"""The commands that read files and need no device: `report`, `compare` and `import-flagperf`."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from chipmark.base.cli import options
from chipmark.base.cli.streams import write_out
from chipmark.base.errors import UsageError
from chipmark.base.reports.formats import COMPARISON_FORMATS, FORMATS, format_for

BY_ENDING = "Default: by the ending of --out, or table."


def report(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Results. Several are judged as one fleet."),
    ],
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", help=f"{', '.join(FORMATS)}. {BY_ENDING}"),
    ] = None,
    baseline: options.Baseline = None,
    require: options.Require = None,
    hostfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The hosts that must be in the results.")
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show only this host, as a ticket for its supplier."),
    ] = None,
    verbose: options.Verbose = False,
    out: options.Out = None,
) -> None:
    """Judge saved results again, and print them or save them in another format."""
    from chipmark.base.files import check_writable, save_text
    from chipmark.base.reports import api
    from chipmark.base.reports.table import print_table

    gc.disable()  # all that is loaded stays in use, and scanning it would double the time
    form = format_for(form, out, FORMATS)
    if out:
        check_writable(out, filter(None, [*files, baseline, require, hostfile]))
    result = api.judged(files, baseline, require, hostfile, host, out if form == "json" else None)
    gc.freeze()  # or Python would scan it as it ends
    if out:
        save_text(out, api.render(result, form, verbose))
    elif form == "table":
        print_table(result, verbose)
    else:
        write_out(api.render(result, form))
    raise typer.Exit(result.exit_status)


def compare(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE FILE...", help="Each is compared with the first.")
    ],
    by: Annotated[
        str, typer.Option(metavar="case|device", help="`device` shows what became of each device.")
    ] = "case",
    price: Annotated[
        str | None, typer.Option(metavar="A,B", help="The price of one device, for each file.")
    ] = None,
    fail_on_regression: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit with 1 if a part is this much slower than in the first file, or is gone.",
        ),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help=f"{', '.join(COMPARISON_FORMATS)}. {BY_ENDING}"
        ),
    ] = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Show results side by side: chips, machines or dates."""
    from chipmark.base.reports import api
    from chipmark.base.reports.compare import comparison_page
    from chipmark.base.reports.terminal import Page

    form = format_for("json" if json else form, out, COMPARISON_FORMATS)
    try:
        prices = [float(each) for each in price.split(",")] if price else []
    except ValueError:
        raise UsageError(
            f"--price takes plain numbers, such as 25000,32000, not {price!r}"
        ) from None
    comparison = api.compare(*files, by=by, price=prices, fail_on_regression=fail_on_regression)
    if out:
        api.report(comparison, format=form, out=out)
    elif form == "table":
        comparison_page(comparison, Page()).print()
    else:
        write_out(api.report(comparison, format=form))
    raise typer.Exit(int(bool(comparison.regressions)))


def import_flagperf(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="FlagPerf's `base` folder.")],
) -> None:
    """Print an env file made from FlagPerf's settings, and list what has no counterpart."""
    from chipmark.base.cli.flagperf import Importer
    from chipmark.base.text import printable

    importer = Importer(folder)
    print(importer.env_file(), end="")
    for line in importer.left_out:
        print(printable(f"no counterpart: {line}"), file=sys.stderr)
