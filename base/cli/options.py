"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from chipmark.base.errors import UsageError

Cases = Annotated[
    list[str] | None, typer.Argument(metavar="[CASE]...", help="Names or patterns; see `list`.")
]
VendorName = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one detected.")]
EnvName = Annotated[
    str, typer.Option(metavar="NAME|FILE", help="default, quick, soak, health, or an env file.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting; CASE.KEY=VALUE for one case."),
]
Devices = Annotated[
    str | None, typer.Option(metavar="0,2", help="Numbers or ranges. Default: every device.")
]
Hosts = Annotated[
    str | None, typer.Option(metavar="A,B", help="Hosts to reach over ssh, such as node[01-04].")
]
Hostfile = Annotated[Path | None, typer.Option(metavar="FILE", help="Hosts, one on each line.")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Where to save it.")]
Baseline = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="An earlier result. No part may be worse than in it."),
]
Require = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Required figures and number of devices.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every figure and detail.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        settings[key] = value
    return settings
