"""`--for` and `soak`: rounds, trends, and what a kill leaves."""

import json
import shlex
from pathlib import Path

import pytest
from faults import running, wait_for
from standin import Script, cluster, healthy

import chipmark
from chipmark import Outcome
from chipmark.base.reports.html import as_html
from chipmark.base.results.sensors import Level, Telemetry
from chipmark.base.run.recorder import Recorder

BF16, ALL_REDUCE, P2P = (
    "computation-BF16",
    "interconnect-MPI_intraserver",
    "interconnect-P2P_intraserver",
)


def burn(monkeypatch, change=lambda task, outcome: None, cases=(BF16,), devices=1, **options):
    """Each task takes 10 s of pretend time."""

    def behave(task):
        outcome = healthy(task).outcome
        outcome.choice = {"kernel": "torch"}
        outcome.settings = task.settings
        outcome.telemetry = Telemetry(
            readings=9, throttle={}, temperature_c=Level(mean=60, peak=61)
        )
        return change(task, outcome) or Script(outcome, 10, announces=10)

    hosts = cluster(1, devices, behave)
    monkeypatch.setattr(Recorder, "seconds", property(lambda _: hosts.time))
    return hosts.run(monkeypatch, *cases, **{"duration": "10m", **options}), hosts


def test_rounds_have_new_seeds_and_end_when_the_time_is_up(monkeypatch):
    result, hosts = burn(monkeypatch, cases=(BF16, P2P, ALL_REDUCE), devices=2)
    assert result.exit_status == 0 and 600 <= hosts.time < 625
    assert [row.case for row in result.results] == [BF16, BF16, P2P, ALL_REDUCE]
    own = [task for task in hosts.tasks if task.case == BF16 and task.slot.rank == 0]
    assert [task.method for task in own].count("choose") == 1
    assert [task.settings["seed"] for task in own[1:]] == list(range(len(own) - 1))
    assert all(task.settings["check_every"] == "step" for task in hosts.tasks)
    assert all(len(row.rounds) > 15 and row.overrides == [] for row in result.results)


def test_the_file_stops_growing(monkeypatch):
    sizes = []
    for duration in ("10m", "00:30:00"):
        result, _ = burn(monkeypatch, duration=duration)
        sizes.append(Path(result.path).stat().st_size)
    (row,) = result.results
    assert sizes[1] < 1.1 * sizes[0] and sum(each.count for each in row.rounds) > 170
    assert row.value == 100 and row.seconds == 3 * sum(each.count for each in row.rounds)


@pytest.mark.parametrize(
    ("late", "throttle", "named"),
    [
        (96, {}, False),
        (97, {"sw_thermal": 1}, False),
        (92, {"sw_thermal": 1}, True),
        (80, {}, True),
    ],
)
def test_a_lone_card_that_fades_or_throttles_is_named(monkeypatch, late, throttle, named):
    def change(task, outcome):
        if task.round > 40:
            outcome.value, outcome.telemetry.throttle = late, throttle

    result, _ = burn(monkeypatch, change)
    assert [each.kind for each in result.findings] == ["slow-device"] * named
    if named:
        assert f"faded from 100.0 to {late}" in result.findings[0].message
        assert "--for 600" in result.findings[0].retest


def test_one_slow_round_is_no_trend_but_one_hardware_slowdown_is_a_fault(monkeypatch):
    def change(task, outcome):
        if task.round == 20:
            outcome.value, outcome.telemetry.throttle = 50, dict(throttle)

    throttle = {}
    assert burn(monkeypatch, change)[0].findings == []
    throttle = {"hw_thermal": 0.5}
    result = burn(monkeypatch, change)[0]
    assert [each.kind for each in result.findings] == ["sensors"]
    assert 'alt="Burn-in' in as_html(result)


def test_a_failure_stands_although_later_rounds_pass(monkeypatch):
    def change(task, outcome):
        if task.round == 7 and task.slot.rank == 1:
            return Script(Outcome(status="wrong", reason="a bit", settings=task.settings))
        return None

    result, hosts = burn(monkeypatch, change, devices=2)
    (finding,) = result.findings
    assert (finding.kind, finding.device) == ("wrong-data", 1) and "round 8" in finding.message
    assert f"{BF16}.seed=7" in shlex.split(finding.retest) and hosts.time >= 600


def test_a_hung_device_costs_the_others_one_deadline(monkeypatch):
    def change(task, outcome):
        return Script(None) if task.round >= 3 and task.slot.rank == 1 else None

    result, _ = burn(monkeypatch, change, devices=2)
    assert [row.status for row in result.results] == ["ok", "timeout"]
    assert sum(each.count for each in result.results[0].rounds) > 50


def test_a_burn_in_with_nothing_to_run_ends_at_once(monkeypatch):
    result, hosts = burn(monkeypatch, cases=(P2P,), duration="8h")
    assert hosts.time < 60 and result.exit_status == 1


def test_a_soak_of_links_is_saved_in_pieces(monkeypatch):
    result, hosts = burn(monkeypatch, cases=(ALL_REDUCE,), devices=2, duration=None, env="soak")
    assert 360 <= hosts.time < 380 and len(result.results[0].rounds) > 30
    assert {task.settings["seconds"] for task in hosts.tasks} == {2.5}


@pytest.mark.parametrize("duration", ["soon", "-5", "0"])
def test_a_bad_duration_is_refused(duration):
    with pytest.raises(chipmark.UsageError, match="--for"):
        chipmark.run(duration=duration)


def test_a_real_burn_in_finds_one_upset_in_its_second_round(cli):
    sim = {"faults": [{"do": "upset", "seed": 1, "step": 20}]}
    done = cli(
        "run",
        "sim-square",
        "--vendor=sim",
        "--for=3s",
        "--set=seconds=0.1",
        "--json",
        sim=sim,
    )
    (finding,) = done.result["findings"]
    assert (done.code, finding["kind"]) == (1, "wrong-data") and "round 2: " in done.err
    assert all(fact in finding["message"] for fact in ("in round 2", "seed 1", "at [7]"))


@pytest.mark.slow
def test_a_killed_soak_keeps_the_running_case():
    def saved():
        return Path("r.json").exists() and json.loads(Path("r.json").read_text())["results"]

    with running(
        "run", "sim-sleep", "--vendor", "sim", "--set", "seconds=11", "--out", "r.json"
    ) as run:
        assert wait_for(saved)
        run.kill()
    (row,) = saved()
    assert row["value"] == pytest.approx(1, rel=0.3) and "cut short" in row["notes"][0]
