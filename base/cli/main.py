"""The `chipmark` command. Each command imports what it needs, which keeps `--help` quick."""

import sys

import typer

from chipmark.base.cli import catalogue, health, reporting, running, vendor_tools
from chipmark.base.cli.streams import tell
from chipmark.base.errors import RunStopped, UsageError

app = typer.Typer(
    help="Measure accelerators, check their results, and find the faulty ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(running.run)
app.command("health")(health.health)
app.command("tune")(running.tune)
app.command("report")(reporting.report)
app.command("compare")(reporting.compare)
app.command("list")(catalogue.list_all)
app.command("info")(catalogue.info)
app.command("chip")(catalogue.chip)
app.command("new-vendor")(vendor_tools.new_vendor)
app.command("check-vendor")(vendor_tools.check_vendor)
app.command("import-flagperf")(reporting.import_flagperf)


def _print_version(wanted: bool) -> None:
    if wanted:
        from chipmark.base.version import version

        print(f"chipmark {version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    try:
        try:
            app(prog_name="chipmark")
        finally:
            if sys.stdout:
                sys.stdout.flush()  # here, a full disk gets a message
    except OSError as error:
        gone = isinstance(error, FileNotFoundError) and error.filename is None
        cause = "the working directory does not exist" if gone else error.strerror or error
        tell(f"chipmark: {error.filename}: {cause}" if error.filename else f"chipmark: {cause}")
        sys.exit(2)
    except (UsageError, RunStopped) as error:
        tell(f"chipmark: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
