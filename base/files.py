"""Reading users' files, and writing ours so that no crash leaves half of one."""

import io
import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import webencodings

from chipmark.base.errors import UsageError

PathLike = str | os.PathLike[str]
UNREADABLE = "\ufffd"  # what `decode` leaves of a byte that is not UTF-8


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise _too_large(path, limit)
        with path.open("rb") as file:
            return read_within(file, limit, path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def read_within(file: io.BufferedIOBase, limit: int, path: Path) -> bytes:
    """Piece by piece: a pipe has no size, and one read would reserve memory for the whole limit."""
    data = io.BytesIO()
    while piece := file.read(1 << 20):
        data.write(piece)
        if data.tell() > limit:
            raise _too_large(path, limit)
    return data.getvalue()


def _too_large(path: Path, limit: int) -> UsageError:
    return UsageError(f"{path}: larger than the limit of {limit // 1024:,} KiB")


def decode(data: bytes) -> str:
    """UTF-8, or what a byte order mark says. Other bytes do no harm in a comment."""
    text: str = webencodings.decode(data, "utf-8")[0]
    return text


def read_text(path: Path, limit: int) -> str:
    text = decode(read_bytes(path, limit))
    if "\0" in text:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require_readable(text: str, where: str) -> str:
    """For the parts of a file that count."""
    if UNREADABLE in text:
        raise UsageError(f"{where}: not UTF-8 text; save the file as UTF-8")
    return text


def write_whole(path: Path, *parts: bytes) -> None:
    """Replace a file in one step, and keep its mode. Readers see the old file or the new one."""
    target = path.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        with draft.open("wb", buffering=1 << 20) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there is no old file, or we are not in its group
            os.chown(draft, -1, target.stat().st_gid)
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path now, before there is anything to lose."""
    try:
        if path.exists():
            _check_replaceable(path, inputs)
        path.parent.mkdir(parents=True, exist_ok=True)
        probe = path.resolve().with_name(f".chipmark.{secrets.token_hex(4)}.tmp")
        write_whole(probe, b"probe")
        probe.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    streams = [Path("/dev/stdout"), Path("/dev/stderr")]
    if path.parent.resolve() == Path("/dev/fd").resolve() or _is_among(path, streams):
        raise UsageError(f"cannot write {path}: it is an output stream; give a file of its own")
    if not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    if _is_among(path, inputs):
        raise UsageError(f"cannot write {path}: that would overwrite an input of this command")
    if not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: it is read-only")


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return any(other.exists() and path.samefile(other) for other in others)


def save_text(path: Path, text: str) -> None:
    try:
        write_whole(path, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
