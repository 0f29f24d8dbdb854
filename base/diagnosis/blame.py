"""From slow cells of a link matrix to the few hosts, devices or links that explain them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from chipmark.base.diagnosis.cells import Cell
from chipmark.base.grouping import grouped
from chipmark.base.results.parts import Part

# "Every partner" leaves room for a cell that noise lifts over the line.
MOST, NEARLY_ALL = 0.75, 0.9
MIN_LINKS = 2  # one slow link cannot tell its ends apart


Ends = Callable[[Cell], tuple[Part, Part]]


def blame(cells: list[Cell]) -> Iterator[tuple[tuple[Part, ...], list[Cell]]]:
    """Each culprit with its slow cells. A cell is given to one culprit only."""
    if not any(cell.slow for cell in cells):
        return
    for find in (_whole_hosts, _slow_insides, _devices, _links):
        for parts, explained in list(find(cells)):
            yield parts, explained
            gone = set(explained)
            cells = [cell for cell in cells if cell not in gone]


def _slow_share(cells: list[Cell]) -> float:
    return sum(cell.slow for cell in cells) / max(len(cells), 1)


def _whole_hosts(cells: list[Cell]) -> Iterator[tuple[tuple[Part, ...], list[Cell]]]:
    between = [cell for cell in cells if cell.source.host != cell.destination.host]
    return _slow_ends(between, lambda cell: cell.hosts)


def _devices(cells: list[Cell]) -> Iterator[tuple[tuple[Part, ...], list[Cell]]]:
    return _slow_ends(cells, lambda cell: (cell.source, cell.destination))


def _slow_ends(cells: list[Cell], ends: Ends) -> Iterator[tuple[tuple[Part, ...], list[Cell]]]:
    """Ends that send, or receive, slowly with every partner, or with every one of a class."""

    def links(some: Iterable[Cell]) -> int:
        return len({frozenset(ends(cell)) for cell in some})

    touched = {end for cell in cells if cell.slow for end in ends(cell)}
    around: dict[Part, list[Cell]] = {end: [] for end in sorted(touched, key=str)}
    for cell in cells:
        for end in touched.intersection(ends(cell)):
            around[end].append(cell)
    suspects: dict[Part, dict[Cell, None]] = {}
    for end, own in around.items():
        for scope in [own, *grouped(own, lambda cell: cell.wiring)]:
            for side in (0, 1):
                way = [cell for cell in scope if ends(cell)[side] == end]
                if _slow_share(way) >= MOST and links(c for c in way if c.slow) >= MIN_LINKS:
                    suspects.setdefault(end, {}).update((c, None) for c in scope if c.slow)

    # An end whose partners happen to be the slow ones is innocent.
    claims = Counter(cell for slow in suspects.values() for cell in slow)

    def evidence(end: Part) -> int:
        return links(cell for cell in suspects[end] if claims[cell] == 1)

    for end in sorted(suspects, key=evidence):
        if evidence(end) < MIN_LINKS:
            claims.subtract(suspects.pop(end).keys())
    for end, slow in suspects.items():
        yield (end,), [cell for cell in slow if claims[cell] == 1]
    # What is slow between two culprits needs no third one.
    for cell, count in claims.items():
        cell.slow = cell.slow and count < 2


def _slow_insides(cells: list[Cell]) -> Iterator[tuple[tuple[Part, ...], list[Cell]]]:
    """Hosts in which a whole class of links is slow, and no one device is on all of them."""
    inside = (cell for cell in cells if cell.source.host == cell.destination.host)
    for own in grouped(inside, lambda cell: cell.source.host):
        classes = grouped(own, lambda cell: cell.wiring)
        slow = [c for each in classes if _slow_share(each) >= NEARLY_ALL for c in each if c.slow]
        if slow and not frozenset.intersection(*(cell.link for cell in slow)):
            yield (Part(slow[0].source.host),), slow


def _links(cells: list[Cell]) -> Iterator[tuple[tuple[Part, ...], list[Cell]]]:
    """What is left. All the rails between two hosts count as one link."""
    for route in grouped(cells, lambda cell: frozenset(cell.hosts)):
        slow = [cell for cell in route if cell.slow]
        links, hosts = grouped(slow, lambda cell: cell.link), route[0].hosts
        rails = len({cell.link for cell in route})
        if hosts[0] != hosts[1] and len(links) >= MOST * rails:
            yield hosts, slow
        else:
            yield from ((tuple(sorted(link[0].link, key=str)), link) for link in links)
