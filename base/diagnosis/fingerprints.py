"""Like devices get the same inputs. One whose output differs is wrong in the same way each time."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from chipmark.base.diagnosis.evidence import MIN_PEERS, WRONG_CAUSE, Evidence
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.grouping import grouped
from chipmark.base.results.model import Row
from chipmark.base.results.parts import Part, counted, some
from chipmark.base.settings.values import Settings

_SHARED_KEYS = frozenset(Settings.model_fields)


def against_other_outputs(rows: Iterable[Row], hardware: Hardware) -> Iterator[Evidence]:
    for usual, odd in _disagreements(rows, hardware):
        partners = tuple(map(Part.of, usual[:MIN_PEERS]))
        if _is_decided(usual, odd):
            for row in odd:
                text = f"{row.case}: {_reason(row, usual)}"
                yield Evidence(
                    "wrong-data", (Part.of(row),), text, [row], cause=WRONG_CAUSE, partners=partners
                )
            continue
        both, certain = (*partners, *map(Part.of, odd)), _is_certain(usual[0])
        text = (
            f"{odd[0].case} gives different outputs on {some(map(str, both), 4)}, "
            f"for the same inputs (seed {odd[0].settings.get('seed')})"
        )
        cause = "one of them is faulty: run a third identical device with them to see which"
        yield Evidence(
            "wrong-data" if certain else "undecided",
            (),
            text,
            odd[:1],
            cause=cause if certain else "a faulty device, or kernels that differ between devices",
            fault=certain,
            partners=both[: 2 * MIN_PEERS],
        )


def odd_outputs(rows: Iterable[Row], hardware: Hardware) -> Iterator[tuple[Row, str]]:
    """The rows that cannot be trusted, and why. In a tie, that is all of them."""
    for usual, odd in list(_disagreements(rows, hardware)):
        if _is_decided(usual, odd):
            yield from ((row, _reason(row, usual)) for row in odd)
        elif _is_certain(usual[0]):
            for own, others in ((usual, odd), (odd, usual)):
                yield from ((row, f"{_reason(row, others)}; either may be at fault") for row in own)


def _disagreements(
    rows: Iterable[Row], hardware: Hardware
) -> Iterator[tuple[list[Row], list[Row]]]:
    """Of each group that should agree and does not: the most that agree, and the others."""
    marked = (row for row in rows if row.status == "ok" and row.fingerprint and not row.members)
    for of_case in grouped(marked, lambda row: row.case):
        if len(set(map(_digest, of_case))) == 1:
            continue
        for alike in grouped(of_case, lambda row: _deciding(row, hardware)):
            usual, *others = sorted(grouped(alike, _digest), key=len, reverse=True)
            if others:
                yield usual, [row for each in others for row in each]


def _digest(row: Row) -> str | None:
    return row.fingerprint.digest if row.fingerprint else None


def _deciding(row: Row, hardware: Hardware) -> Hashable:
    """All that may change the bits of a healthy device's output."""
    device, host = hardware.device(row), hardware.hosts.get(row.host or "")
    sizes = [each for each in row.settings.items() if each[0] not in _SHARED_KEYS]
    kernel = (row.method, row.kernel, row.label, repr(sizes), row.settings.get("seed"))
    software = host and repr(host.software)
    return kernel, hardware.model(row), device and (device.units, device.cache_bytes), software


def _is_certain(row: Row) -> bool:
    return bool(row.fingerprint and row.fingerprint.certain)


def _is_decided(usual: list[Row], odd: list[Row]) -> bool:
    """Where kernels may differ between healthy devices, it takes a large majority."""
    return len(usual) > len(odd) if _is_certain(usual[0]) else len(usual) >= MIN_PEERS * len(odd)


def _reason(row: Row, others: list[Row]) -> str:
    return (
        f"with seed {row.settings.get('seed')} its output differs from that of "
        f"{counted(len(others), 'identical device')}, the same way in every step "
        f"(fingerprint {_digest(row)}, not {_digest(others[0])})"
    )
