"""Printing to standard streams that may be closed or full."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from chipmark.base.text import printable


@contextmanager
def optional_output() -> Iterator[None]:
    """For output that nobody may be reading. Losing it does not change the exit status."""
    try:
        yield
    except (OSError, SystemExit):  # rich exits on a broken pipe
        pass
    finally:
        for stream in filter(None, [sys.stdout, sys.stderr]):
            try:
                stream.flush()
            except OSError:
                # Python flushes once more as it ends, and would then exit with status 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(text: str) -> None:
    with optional_output():
        print(printable(text), file=sys.stderr)


def write_out(text: str) -> None:
    """As UTF-8, whatever the terminal's encoding: it is a file's content."""
    if sys.stdout:  # None if it was closed
        sys.stdout.buffer.write(text.encode())
