"""Starting chipmark's own processes, and ending them with all that they started."""

from __future__ import annotations

import ctypes
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

import psutil

from chipmark.base.machine import shm_hint

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def python_command(module: str) -> list[str]:
    """Like `python -m`, but without the working directory on the import path.

    Imports make no garbage, yet a fifth of their time goes to looking for it. So the collector is
    off until the module's `main` turns it on.
    """
    start = "import gc, sys; gc.disable(); sys.path[:] = filter(None, sys.path)"
    start += f"; import {module} as m; m.main()"
    return [sys.executable, "-c", start]


def end_with_parent(number: signal.Signals) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    """A descendant that detaches itself then stays a descendant."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value))


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def describe_exit(code: int, lines: Sequence[str] = ()) -> str:
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, probably for want of memory"
    if code == -signal.SIGBUS:
        return f"died of SIGBUS{shm_hint()}"
    how = f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    last = next((line.strip() for line in reversed(lines) if line.strip()), None)
    return f"{how} ({last})" if last else how


def explain(lines: Sequence[str]) -> str:
    """The line of a failed launch's output that says most."""
    telling = (
        r"^ssh:|^chipmark:|Permission denied|Host key|No module named|No such file"
        r"|unable to launch|could not access|PMI version|exited on signal|Error"
    )
    written = [line.strip() for line in lines if re.search(r"\w", line)]
    return next((line for line in written if re.search(telling, line)), " ".join(written[-2:]))
