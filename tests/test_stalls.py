"""Brief figures in stored files, which nobody can measure again: one stall accuses no part."""

from statistics import harmonic_mean

import pytest
from fleet import BF16, COPY, H2D, INSIDE, Fleet
from standin import cluster, healthy
from test_findings import shipped_h100

from chipmark import Figure, Outcome
from chipmark.base.diagnosis.findings import judge
from chipmark.base.results.headings import verdict as last_line


def time_again(figure, seconds, shares):
    """Each window runs at its share of the healthy speed. `seconds` is the healthy time."""
    speed = harmonic_mean(shares)
    figure.samples = [figure.value * share for share in shares]
    figure.value, figure.seconds = figure.value * speed, seconds / speed


def kinds(fleet, baseline=None):
    result = judge(fleet.result, baseline and baseline.result)
    return [each.kind for each in result.findings], [each.kind for each in result.notes]


NOTE, SLOW = ([], ["undecided"]), (["slow-device"], [])


@pytest.mark.parametrize(
    ("hosts", "case", "seconds", "quick", "shares", "verdict"),
    [
        (2, BF16, 0.05, True, [0.5, 1], NOTE),
        (8, BF16, 0.1, True, [1, 0.7], NOTE),
        (8, BF16, 0.1, True, [1, 0.2], NOTE),
        (8, H2D, 0.4, False, [1, 1, 0.58, 1, 1], NOTE),
        (2, BF16, 0.05, True, [0.5, 0.5], SLOW),
        (8, BF16, 0.1, True, [0.85, 0.5], SLOW),
        (8, BF16, 0.1, True, [0.7], SLOW),
        (8, BF16, 1, False, [0.92, 0.92, 0.75, 0.92, 0.92], SLOW),
    ],
)
def test_a_device_against_those_of_other_hosts(hosts, case, seconds, quick, shares, verdict):
    fleet = Fleet(hosts, devices=1)
    fleet.result.results = rows = fleet.rows(case)
    for row in rows:
        row.value, row.quick = rows[0].value, quick
    time_again(rows[1], seconds, shares)
    assert kinds(fleet) == verdict


@pytest.mark.parametrize(
    ("shares", "verdict"), [([1, 0.3], NOTE), ([0.5, 0.5], (["baseline"], []))]
)
def test_a_quick_check_against_a_baseline(shares, verdict):
    fleet = Fleet(devices=1)
    (row,) = fleet.rows(BF16)
    row.quick = True
    time_again(row, 0.1, shares)
    assert kinds(fleet, baseline=Fleet(devices=1)) == verdict


@pytest.mark.parametrize(
    ("shares", "verdict"), [([1, 0.3], NOTE), ([0.5, 0.5], (["reference"], []))]
)
def test_a_quick_check_against_the_shipped_figure(shares, verdict):
    fleet = shipped_h100(1)
    (row,) = fleet.rows()
    row.quick = True
    time_again(row, 0.1, shares)
    assert kinds(fleet) == verdict


@pytest.mark.parametrize(
    ("shares", "again", "verdict"),
    [
        ([1, 0.6], False, NOTE),
        ([0.75, 0.75], False, (["slow-link"], [])),
        ([1, 0.6], True, (["slow-link"], [])),
    ],
)
def test_the_only_link_of_a_host_against_those_of_other_hosts(shares, again, verdict):
    fleet = Fleet(6, devices=2)
    fleet.result.results = fleet.rows(INSIDE)
    figures = fleet.rows(INSIDE, "node1")[0].pairs[0].figures
    time_again(figures["one_way"], 0.15, shares)
    if again:
        figures["again"] = figures["one_way"]
    assert kinds(fleet) == verdict


@pytest.mark.parametrize(
    ("shares", "verdict"), [([1, 0.2], NOTE), ([0.3, 0.3], (["reference"], []))]
)
def test_a_quick_check_against_the_peak(shares, verdict):
    fleet = Fleet(devices=1)
    (row,) = fleet.rows(COPY)
    row.quick = True
    time_again(row, 0.1, shares)
    assert kinds(fleet) == verdict


@pytest.mark.parametrize(
    ("shares", "claim"),
    [([1, 1], "as good as the baseline"), ([1, 0.3], "undecided against the baseline")],
)
def test_a_stalled_figure_is_not_called_as_good_as_the_baseline(tmp_path, shares, claim):
    fleet, baseline = Fleet(devices=1), Fleet(devices=1).result
    baseline.path = str(tmp_path / "baseline.json")
    (row,) = fleet.rows(BF16)
    row.quick = True
    time_again(row, 0.1, shares)
    assert last_line(judge(fleet.result, baseline)).endswith(claim)


@pytest.mark.parametrize("stalled", range(3))
def test_the_retest_is_not_held_against_the_stalled_figure(stalled):
    fleet = Fleet(3, devices=1)
    for host in fleet.result.hosts:
        host.file = f"/jobs/{host.name}.json"
    time_again(fleet.rows(BF16)[stalled], 0.1, [1, 0.5])
    (note,) = judge(fleet.result).notes
    others = [f"/jobs/node{number}.json" for number in range(3) if number != stalled]
    assert note.retest.partition("--baseline ")[2] in others


@pytest.mark.parametrize(("stalls", "verdict"), [(1, ([], ["recovered"])), (9, SLOW)])
def test_a_run_still_measures_such_a_device_again(monkeypatch, stalls, verdict):
    left = iter(range(stalls))

    def behave(task):
        script, figure = healthy(task), Figure(value=100, unit="GB/s")
        timed = task.slot.rank == 2 and task.method != "choose"
        stalled = timed and next(left, None) is not None
        time_again(figure, 0.1, [1, 0.5 if stalled else 1])
        script.outcome = Outcome.of(figure, choice={})
        return script

    result = cluster(1, 4, behave).run(monkeypatch, BF16, settings={"seconds": 0.1})
    assert ([e.kind for e in result.findings], [e.kind for e in result.notes]) == verdict
