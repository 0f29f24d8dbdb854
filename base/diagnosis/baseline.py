"""An earlier result, as what to expect of each row, link and host."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import TypeVar

from chipmark.base.diagnosis import cells, inventories
from chipmark.base.diagnosis.evidence import BASELINE, Evidence, best_value, disturbed_by
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.peers import bars, peer_groups
from chipmark.base.results.conditions import conditions
from chipmark.base.results.model import Host, Result, Row
from chipmark.base.results.parts import Part, counted, hosts_of, some

Value = TypeVar("Value")


class Baseline:
    """A part must do what it did before, or what its peers did if that is more.

    So a part that was slow in the baseline fails against it until it is repaired.
    """

    def __init__(self, earlier: Result) -> None:
        self.name = BASELINE + (str(Path(earlier.path).absolute()) if earlier.path else "result")
        self._earlier, hardware = earlier, Hardware(earlier)
        self._figures: dict[Hashable, float] = {}  # of one part, and of any part of its kind
        self._quick = {row.case for row in earlier.results if row.quick}
        self._ran: dict[Hashable, float] = {}
        for group in peer_groups(earlier.results, hardware).values():
            for row, bar in zip(group, bars(group, hardware), strict=True):
                known = [bar.value] * bar.decisive + [best_value(row)] * (not disturbed_by(row))
                if known:
                    own, *kinds = self._keys(row, hardware)
                    self._figures[own] = max(known, key=row.speed)
                    self._figures.update(dict.fromkeys(kinds, bar.value))
                self._ran[row.case, hardware.model(row)] = bar.value
        for row_cells in cells.by_case(earlier.results, hardware).values():
            cells.hold_against_peers(row_cells, hardware)
            for cell in row_cells:
                own, kind = _link_keys(cell, hardware)
                self._figures[own] = max(cell.value, cell.bar or cell.value, key=cell.row.speed)
                usual = self._figures.get(kind, self._figures[own])
                self._figures[kind] = cell.bar or min(usual, cell.value, key=cell.row.speed)

    def _keys(self, row: Row, hardware: Hardware) -> list[Hashable]:
        kind = (row.case, hardware.model(row), conditions(row), row.shared)
        device = hardware.device(row)
        slot = device and device.slot_width if row.declared.component == "host link" else None
        return [(kind, hardware.identity(row)), (kind, "slot", slot), (kind, "slot", None)]

    def expected(self, row: Row, hardware: Hardware) -> dict[str, float]:
        if row.status == "skipped" and not row.members:
            figure = self._ran.get((row.case, hardware.model(row)))
        elif row.status == "ok" and not row.pairs and self._is_long_enough(row):
            figure = next(filter(None, map(self._figures.get, self._keys(row, hardware))), None)
        else:
            figure = None
        return {self.name: figure} if figure else {}

    def expected_of_pairs(self, row: Row, hardware: Hardware) -> list[dict[str, float] | None]:
        found = {}
        for cell in cells.of_row(row, hardware) if self._is_long_enough(row) else ():
            if figure := next(
                filter(None, map(self._figures.get, _link_keys(cell, hardware))), None
            ):
                found[id(cell.pair)] = {self.name: figure}
        return [found.get(id(pair)) for pair in row.pairs or []]

    def _is_long_enough(self, row: Row) -> bool:
        """A quick check reads above the sustained figure, so it is no bar for a full run."""
        return row.quick or row.case not in self._quick

    def with_inventories(self, hosts: list[Host]) -> list[Host]:
        expected = inventories.of_baseline(hosts, self._earlier)
        return [
            host.model_copy(update={"expected": _replaced(host.expected, self.name, inventory)})
            for host, inventory in zip(hosts, expected, strict=True)
        ]

    def applied_to(self, result: Result) -> Result:
        """A copy of a stored result that expects this baseline too."""
        hardware, rows = Hardware(result), []
        for row in result.results:
            figure = self.expected(row, hardware).get(self.name)
            pairs = row.pairs and [
                pair.model_copy(
                    update={"expected": {**(pair.expected or {}), **(expected or {})} or None}
                )
                for pair, expected in zip(
                    row.pairs, self.expected_of_pairs(row, hardware), strict=True
                )
            ]
            expected = _replaced(row.expected, self.name, figure)
            rows.append(row.model_copy(update={"expected": expected, "pairs": pairs}))
        changes = {
            "results": rows,
            "hosts": self.with_inventories(result.hosts),
            "baselines": list(dict.fromkeys([*result.baselines, self.name])),
            "baseline_cases": {**result.baseline_cases, self.name: self.cases},
            "asked_hosts": self._asked_hosts(result),
        }
        return result.model_copy(update=changes)

    @property
    def cases(self) -> list[str]:
        return sorted({row.case for row in self._earlier.results if row.status == "ok"})

    def _asked_hosts(self, result: Result) -> list[str] | None:
        """Release 0.1 did not record them. A run on most of the baseline's hosts meant them all."""
        now, before = ({host.name for host in each.hosts} for each in (result, self._earlier))
        if result.asked_hosts is None and now < before and 2 * len(now) > len(before):
            return sorted(before)
        return result.asked_hosts


def _link_keys(cell: cells.Cell, hardware: Hardware) -> list[Hashable]:
    row = cell.row
    case = (row.case, conditions(row)._replace(ranks=""))
    ends = hardware.identity(cell.source), hardware.identity(cell.destination)
    return [(case, *ends), (case, cell.wiring, cell.rail)]


def _replaced(expected: dict[str, Value], name: str, value: Value | None) -> dict[str, Value]:
    others = {key: each for key, each in expected.items() if key != name}
    return others if value is None else {**others, name: value}


def not_compared(result: Result) -> Iterator[Evidence]:
    """A baseline that could not be used is a fault. What it never measured is a note."""
    sound = [row for row in result.results if row.status == "ok" and row.value is not None]
    for name in result.baselines:
        left = [row for row in sound if not _is_held_against(row, name)]
        had = result.baseline_cases.get(name, ())
        # A group of another size is no misuse: a run may be on a few of the baseline's hosts.
        unlike = [row for row in left if row.case in had and not row.members]
        rows = unlike or left
        if not rows:
            continue
        text = (
            f"{counted(len(rows), 'row')} could not be compared with the {name}: "
            f"{some(dict.fromkeys(row.case for row in rows))}"
        )
        cause = (
            "the baseline has no figure for the same case, chip, method and sizes, "
            "or only a quick or disturbed one: measure a new baseline"
        )
        fault = bool(unlike) or len(left) == len(sound)
        yield Evidence(
            "not-compared",
            (),
            text,
            rows,
            cause=cause,
            fault=fault,
            partners=tuple(Part(host) for host in hosts_of(rows[0])),
            baseline=name.removeprefix(BASELINE),
        )


def _is_held_against(row: Row, name: str) -> bool:
    return name in row.expected or any(name in (pair.expected or ()) for pair in row.pairs or [])
