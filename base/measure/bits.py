"""Tensors as bits: comparing them, and saying how they differ."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from chipmark.base.errors import Wrong
from chipmark.base.lazy import torch

PIECE = 1 << 24  # values looked at together, so that a large tensor needs little more memory
FINGERPRINT_COLUMNS = 4099  # a prime, so that no kernel's tile falls into one column


def words(tensor: torch.Tensor) -> torch.Tensor:
    """Its bits as whole numbers, for which NaN equals itself and zero has no sign."""
    flat = tensor.detach().contiguous().view(-1).view(torch.uint8)
    aligned = len(flat) % 4 == flat.storage_offset() % 4 == 0
    return flat.view(torch.int32) if aligned else flat


def require_same(got: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    if not torch.equal(words(got), words(expected)):
        raise Wrong(f"{what}: {difference(got, expected)}")


def difference(got: torch.Tensor, expected: torch.Tensor) -> str:
    """How many values differ, and the first of them. At least one must."""
    mine, theirs = (each.detach().reshape(-1) for each in (got, expected))
    count, first = 0, None
    for start in range(0, len(mine), PIECE):
        a, b = (each[start : start + PIECE].contiguous() for each in (mine, theirs))
        differs = (a.view(torch.uint8) != b.view(torch.uint8)).view(len(a), -1).any(1)
        found = int(differs.sum())
        if found and first is None:
            first = start + int(differs.to(torch.uint8).argmax())
        count += found
    if first is None:
        return "it differed once, and was right when it was read again"
    place, rest = list[int](), first
    for side in reversed(got.shape):
        rest, index = divmod(rest, side)
        place.insert(0, index)
    kind = str(got.dtype).removeprefix("torch.")
    return (
        f"{count:,} of {len(mine):,} {kind} values differ; the first, at {place}, "
        f"is {mine[first].item()!r} and should be {theirs[first].item()!r}"
    )


def within_rounding(got: torch.Tensor, expected: torch.Tensor, share: float) -> bool:
    """Whether adding in another order could explain every difference."""
    if not got.is_floating_point():
        return False
    pieces = (each.detach().reshape(-1).split(PIECE) for each in (got, expected))
    for mine, theirs in zip(*pieces, strict=True):
        mine, theirs = mine.cpu().double(), theirs.cpu().double()
        allowed = share * (theirs.abs() + theirs.square().mean().sqrt())
        if not bool(((mine - theirs).abs() <= allowed).all()):
            return False
    return True


def fingerprint(tensors: Iterable[torch.Tensor]) -> str:
    """A change in any one word changes it. The sums are made on the device, and wrap around."""
    digest = 0
    for flat in map(words, tensors):
        whole = len(flat) // FINGERPRINT_COLUMNS * FINGERPRINT_COLUMNS
        sums = flat[:whole].view(-1, FINGERPRINT_COLUMNS).sum(0, dtype=torch.int32)
        for part in (sums, flat[whole:]):
            digest = zlib.crc32(repr(part.cpu().tolist()).encode(), digest)
    return f"{digest:08x}"
