"""Rows and pairs that gave no figure, or a disturbed one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from chipmark.base.diagnosis.evidence import (
    BASELINE,
    WRONG_CAUSE,
    Evidence,
    Kind,
    disturbed_by,
    owner,
)
from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.results.model import Pair, Result, Row
from chipmark.base.results.parts import Part, counted, ends_of, hosts_of, links_of, place_name, some

MEANINGS: dict[str, tuple[Kind, str]] = {
    "wrong": ("wrong-data", WRONG_CAUSE),
    "timeout": ("timeout", "a hung device, link or driver: see the kernel's log"),
    "error": ("error", "the device or its software failed: see the error, and the kernel's log"),
}


def failures(result: Result, hardware: Hardware) -> Iterator[Evidence]:
    skipped = {row.case for row in result.results if row.status == "skipped"}
    ran = Counter(
        (row.case, hardware.model(row))
        for row in result.results
        if row.case in skipped and row.status == "ok" and not row.members
    )
    for row in result.results:
        if any(pair.status in MEANINGS for pair in row.pairs or ()):
            yield from _failed_pairs(row)
        elif row.status in MEANINGS and (row.host is None or row.host in hardware.hosts):
            yield _failed(row, row, _culprits(row))
        elif row.status == "skipped" and row.device is not None:
            yield from _skipped(row, ran[row.case, hardware.model(row)])
    yield from _disturbed(result)


def _failed(row: Row, failure: Row | Pair, parts: tuple[Part, ...]) -> Evidence:
    kind, cause = MEANINGS[failure.status]
    text = f"{row.case} gave {failure.status}: {failure.reason}"
    return Evidence(kind, parts, text, [row], cause=cause, whole_host=bool(row.rounds))


def _culprits(row: Row) -> tuple[Part, ...]:
    blamed = [each for each in row.members or [] if each.rank in (row.culprits or ())]
    if len(blamed) == 1:
        return (Part.of(blamed[0]),)
    hosts = {member.host for member in blamed}
    return (Part(hosts.pop()),) if len(hosts) == 1 else owner(row)


def _failed_pairs(row: Row) -> Iterator[Evidence]:
    """The rank that is known to have failed, or the end with more failures, or else the link."""
    ends = ends_of(row)
    links = {frozenset((a, b)): pair for pair, a, b in links_of(row) if pair.status in MEANINGS}
    counts = Counter(end for link in links for end in link)
    counts.update(host for link in links for host in {Part(end.host) for end in link})

    def culprit(link: frozenset[Part], pair: Pair) -> tuple[Part, ...]:
        hosts = {Part(end.host) for end in link}
        # In a host one process copies for both ends, so its failure does not tell them apart.
        if len(hosts) > 1 and len(pair.culprits or ()) == 1:
            return tuple(ends[rank] for rank in pair.culprits or () if rank in ends)
        for sides in (link, hosts):
            least, most = (pick(sides, key=counts.__getitem__) for pick in (min, max))
            if counts[most] > counts[least]:
                return (most,)
        return tuple(sorted(link, key=str))

    culprits = {link: culprit(link, pair) for link, pair in links.items()}
    between_hosts = len(hosts_of(row)) > 1
    named = Counter(parts[0].host for parts in set(culprits.values()) if len(parts) == 1)
    for link, parts in culprits.items():
        if between_hosts and len(parts) == 1 and named[parts[0].host] > 1:
            parts = (Part(parts[0].host),)
        found = _failed(row, links[link], parts)
        found.partners = tuple(end for end in sorted(link, key=str) if end not in parts)
        yield found


def _skipped(row: Row, peers: int) -> Iterator[Evidence]:
    baseline = next((name for name in row.expected if name.startswith(BASELINE)), None)
    if peers or baseline:
        others = counted(peers, "identical device") if peers else f"the {baseline}"
        text = f"{row.case} was skipped, although {others} ran it: {row.reason}"
        cause = "the device is in a bad state, or its software differs"
        yield Evidence("skipped", (Part.of(row),), text, [row], cause=cause)


def _disturbed(result: Result) -> Iterator[Evidence]:
    rows = [
        row for row in result.results if row.status == "ok" and not row.shared and disturbed_by(row)
    ]
    if rows:
        cases = some(dict.fromkeys(row.case for row in rows), 3)
        text = (
            f"{counted(len(rows), 'figure')} may be too low ({cases}): "
            f"on {place_name(rows[0])} it was disturbed by {disturbed_by(rows[0])}"
        )
        yield Evidence(
            "disturbed", (), text, rows, cause="measure again on an idle machine", fault=False
        )
