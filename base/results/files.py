"""Saving and opening result files."""

import gc
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from chipmark.base.errors import UsageError
from chipmark.base.files import PathLike, decode, read_bytes, read_within, write_whole
from chipmark.base.results.model import FORMAT, Result, Row

MAX_BYTES = 1 << 30
GZIP_START = b"\x1f\x8b"


def save(result: Result, path: Path, rows: Sequence[bytes] | None = None) -> None:
    """`rows` are the result's rows as JSON, for a caller who has them already."""
    if rows is None:
        rows = [row.model_dump_json().encode() for row in result.results]
    head = result.model_dump_json(exclude={"results"}).encode().removesuffix(b"}")
    listed = [b","] * (2 * len(rows) - 1)
    listed[::2] = rows
    write_whole(path, head, b',"results":[', *listed, b"]}")


def load(path: PathLike) -> Result:
    """Open a result file. Raises UsageError, with the cause, if it is not a whole one."""
    with rare_collections():
        return _load(path)


@contextmanager
def rare_collections() -> Iterator[None]:
    """A fleet is millions of objects, none of them garbage, and each full scan visits them all."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 1000, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _load(path: PathLike) -> Result:
    try:
        data = from_json(decode(_unpacked(Path(path))))
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: cut off, or not JSON ({error})") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise UsageError(f"{path}: not a chipmark result (it has no format number)")
    if data["format"] > FORMAT:
        raise UsageError(
            f"{path}: format {data['format']} is newer than this chipmark reads ({FORMAT}); "
            "upgrade chipmark"
        )
    # Row by row, so that each one's raw form is freed at once. A bad one is reported below.
    if isinstance(rows := data.get("results"), list):
        with suppress(ValidationError):
            for index, row in enumerate(rows):
                rows[index] = Row.model_validate(row).compact()
    try:
        return Result.model_validate({**data, "path": str(path)})
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _unpacked(path: Path) -> bytes:
    data = read_bytes(path, MAX_BYTES)
    if not data.startswith(GZIP_START):
        return data
    return read_within(gzip.GzipFile(fileobj=io.BytesIO(data)), MAX_BYTES, path)
