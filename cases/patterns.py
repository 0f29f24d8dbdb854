"""Random bytes that depend on their address and on a key, for checking memory and copies."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

from chipmark.base.errors import Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step, Work

BLOCK_WORDS = 1 << 18


@lru_cache(16)
def _noise(device: torch.device, seed: int) -> torch.Tensor:
    """The same on every rank."""
    generator = torch.Generator().manual_seed(seed)
    words = torch.randint(-(2**31), 2**31, (BLOCK_WORDS,), dtype=torch.int32, generator=generator)
    return words.to(device)


def _blocks(buffer: torch.Tensor, key: int) -> Iterator[tuple[torch.Tensor, ...]]:
    """The buffer as rows, the noise, and a word for each row. `~key` gives every bit flipped."""
    words = buffer.view(torch.int32)
    whole, rest = divmod(len(words), BLOCK_WORDS)
    numbers = torch.arange(whole + 1) + max(key, ~key) % 40_009 * 50_021
    salts = (numbers * 2_654_435_761 % 2**31).to(torch.int32)[:, None]
    salts = (~salts if key < 0 else salts).to(words.device)
    noise = _noise(words.device, torch.initial_seed())
    if whole:
        yield words[: whole * BLOCK_WORDS].view(whole, BLOCK_WORDS), noise, salts[:whole]
    if rest:
        yield words[None, whole * BLOCK_WORDS :], noise[:rest], salts[whole:]


def fill(buffer: torch.Tensor, key: int) -> torch.Tensor:
    for rows, noise, salts in _blocks(buffer, key):
        torch.bitwise_xor(noise, salts, out=rows)
    return buffer


def check(buffer: torch.Tensor, key: int, what: str) -> None:
    """Works in place, so it needs no memory, and uses the data up."""
    for rows, noise, salts in _blocks(buffer, key):
        rows.bitwise_xor_(noise).bitwise_xor_(salts)
        if int(rows.max()) or int(rows.min()):
            damage = _damage(rows, noise, salts)
            raise Wrong(f"{what}: the data read back differs from what was written: {damage}")


def _damage(flipped: torch.Tensor, noise: torch.Tensor, salts: torch.Tensor) -> str:
    """`flipped` has the wrong bits of each word."""
    counts = [int(row.count_nonzero()) for row in flipped]
    row = next((index for index, count in enumerate(counts) if count), 0)
    column = int(flipped[row].cpu().ne(0).to(torch.uint8).argmax())
    written = int(noise[column]) ^ int(salts[row])
    got, written = ((written ^ int(flipped[row, column])) % 2**32, written % 2**32)
    offset = 4 * (flipped.storage_offset() + row * BLOCK_WORDS + column)
    return (
        f"{sum(counts):,} of {flipped.numel():,} words; the first, at byte {offset:,}, "
        f"is {got:#010x} and should be {written:#010x}"
    )


def allocate(size: int, device: torch.device | str) -> torch.Tensor:
    return torch.empty(whole_words(size), dtype=torch.uint8, device=device)


def whole_words(size: int) -> int:
    return size // 4 * 4


def transfer(step: Step, size: int, arrivals: list[tuple[torch.Tensor, int, str]]) -> Work:
    """A step that moves `size` bytes. Each arrival is a buffer, its source's key and a name."""
    check_all, wipe_all = partial(_check_all, arrivals), partial(_wipe_all, arrivals)
    return Work(step, size, "GB/s", check_all, wipe_all, exact=True)


def _check_all(arrivals: list[tuple[torch.Tensor, int, str]]) -> None:
    for arrival in arrivals:
        check(*arrival)


def _wipe_all(arrivals: list[tuple[torch.Tensor, int, str]]) -> None:
    for buffer, _, _ in arrivals:
        buffer.zero_()
