import os
import sys

# `python -m` puts the working directory first, where a user's random.py would hide Python's.
try:
    if sys.path[0] == os.getcwd():  # noqa: PTH109 - pathlib itself could be hidden
        del sys.path[0]
except FileNotFoundError:  # it has been deleted
    pass

from chipmark.base.cli.main import main

main()
