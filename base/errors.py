"""The ways in which a command or a case ends early."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal


class UsageError(Exception):
    """A bad command, env or input file. Nothing has run; the exit status is 2."""


class RunStopped(Exception):
    """The run cannot go on. What it has finished is saved."""


class CaseEnded(Exception):
    """A case gives no figure, for a reason that needs no traceback."""

    status: Literal["error", "skipped", "wrong"] = "error"


class Skipped(CaseEnded):
    """The device or the machine lacks what the case needs."""

    status = "skipped"


class Wrong(CaseEnded):
    """A check failed."""

    status = "wrong"


class DeviceFault(Wrong):
    """A kernel that is known to be right gave a wrong output. No other kernel may replace it."""


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.5) -> str | None:
    by_folded = {each.casefold(): each for each in valid}
    matches = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def unknown(kind: str, name: str, valid: Iterable[str], where: str = "") -> UsageError:
    """The error for a mistyped name, with the nearest valid one."""
    choices = sorted(valid)
    match = nearest(name, choices)
    hint = f"did you mean {match!r}?" if match else f"choose from {', '.join(choices)}"
    return UsageError(f"{where + ': ' if where else ''}unknown {kind} {name!r}; {hint}")


def describe(error: BaseException) -> str:
    """An exception in one line."""
    from pydantic import ValidationError  # not at the top, which keeps `--help` quick

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        problem = "no such field" if first["type"] == "extra_forbidden" else first["msg"]
        return f"{error.title}: {'.'.join(map(str, first['loc']))}: {problem}"
    first_line = next(iter(str(error).strip().splitlines()), "")[:400]
    if isinstance(error, CaseEnded | RunStopped | UsageError):
        return str(error)
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
