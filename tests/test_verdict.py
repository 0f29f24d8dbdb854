"""Whole runs on simulated fleets of real boards: who is named, and whether a retest can fail."""

import shlex
from pathlib import Path

import pytest
from boards import ALL_REDUCE, BETWEEN, BF16, BOARDS, H2D, INSIDE, Fleet, named, random_fleet
from standin import Script

import chipmark
from chipmark import Outcome
from chipmark.base.cli.main import app
from chipmark.base.diagnosis import references
from chipmark.base.diagnosis.findings import judge

pytestmark = pytest.mark.slow
CARD, HOST = ("node1", 2), ("node1", None)
LINK = {CARD, ("node1", 3)}


@pytest.mark.parametrize("board", BOARDS)
def test_a_healthy_fleet_passes_despite_one_off_low_readings(monkeypatch, board):
    result = Fleet(board, 5 if board == "NVL72" else 3, hiccups=0.02).run(monkeypatch)
    assert result.findings == [] and result.exit_status == 0


@pytest.mark.parametrize("seed", range(12))
def test_exactly_the_planted_faults_are_named(monkeypatch, seed):
    fleet, planted = random_fleet(seed)
    assert named(fleet.run(monkeypatch)) == dict.fromkeys(planted, 1)


def failing(case, status, **script):
    def plant(fleet):
        outcome = status and Outcome(status=status, reason="planted")
        fleet.failing[(case, *CARD)] = Script(outcome, **script)

    return plant


def slow(case, chosen, by=0.2):
    return lambda fleet: fleet.slow_down(case, by, chosen)


def slow_beside_its_neighbours(fleet):
    fleet.slow.append(
        lambda task, *ends: (
            0.7 if (task.case, ends) == (BF16, (CARD,)) and task.start_together else 1
        )
    )


def most_cards_slow(fleet):
    fleet.slow_down(BF16, 0.5, lambda end: end not in (("node0", 0), ("node2", 0)))


def change_host(change):
    return lambda fleet: change(fleet.hosts["node1"])


def throttled(fleet):
    fleet.sensed[CARD] = {"throttle": {"hw_thermal": 0.5}}


FAULTS = {
    "slow card": ("slow-device", {CARD}, slow(BF16, lambda end: end == CARD)),
    "slow host link": ("slow-device", {CARD}, slow(H2D, lambda end: end == CARD)),
    "slow under load": ("slow-device", {CARD}, slow_beside_its_neighbours),
    "slow link": ("slow-link", LINK, slow(INSIDE, lambda *ends: set(ends) == LINK)),
    "slow links of a card": ("slow-device", {CARD}, slow(INSIDE, lambda *ends: CARD in ends)),
    "slow board": ("slow-host", {HOST}, slow(INSIDE, lambda a, b: a[0] == "node1")),
    "slow all-reduce": ("slow-host", {HOST}, slow(ALL_REDUCE, lambda end: end == HOST)),
    "slow adapter": ("slow-device", {CARD}, slow(BETWEEN, lambda *ends: CARD in ends)),
    "slow network": ("slow-host", {HOST}, slow(BETWEEN, lambda a, b: "node1" in (a[0], b[0]))),
    "slow rail": ("slow-link", {(None, None)}, slow(BETWEEN, lambda a, b: a[1] == 2)),
    "lost link": ("wiring", {CARD}, lambda fleet: fleet.lose_link(*CARD)),
    "port down": (
        "wiring",
        {HOST},
        change_host(lambda host: setattr(host.ports[7], "active", False)),
    ),
    "slow port": ("wiring", {HOST}, change_host(lambda host: setattr(host.ports[7], "gbps", 200))),
    "missing card": ("missing-devices", {HOST}, change_host(lambda host: host.devices.pop())),
    "host down": ("missing-devices", {HOST}, lambda fleet: fleet.down.add("node1")),
    "old driver": ("driver", {HOST}, change_host(lambda host: host.software.update(driver="535"))),
    "hot card": ("sensors", {CARD}, throttled),
    "wrong data": ("wrong-data", {CARD}, failing(BF16, "wrong")),
    "wrong copies": ("wrong-data", {CARD}, failing(INSIDE, "wrong")),
    "hang": ("timeout", {CARD}, failing(BF16, None)),
    "hang in a group": ("timeout", {CARD}, failing(ALL_REDUCE, None, progress=0)),
    "crash between hosts": ("error", {CARD}, failing(BETWEEN, None, dies=True)),
    "skipped by one": ("skipped", {CARD}, failing(BF16, "skipped")),
}


def retest(fleet, monkeypatch, command):
    """Its exit status, typed in another folder."""
    Path("elsewhere").mkdir(exist_ok=True)
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        fleet.cluster().install(patch)
        return app(shlex.split(command)[1:], standalone_mode=False)


@pytest.fixture
def fleet(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "simulated")
    monkeypatch.setattr("gc.freeze", lambda: None)
    Path("site.yaml").write_text("extends: quick")
    return Fleet("HGX", 3)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_retest_fails_until_the_fault_is_repaired(monkeypatch, fleet, fault):
    kind, culprit, plant = FAULTS[fault]
    plant(fleet)
    env = "site.yaml" if len(fault) % 2 else "default"
    result = fleet.run(monkeypatch, env=env)
    assert named(result) == {frozenset(culprit): 1}, [each.message for each in result.findings]
    (found,) = result.findings
    assert found.kind == kind and found.cause
    assert (found.uuid == "GPU-node1-2") == (culprit == {CARD})
    assert judge(chipmark.load(result.path)).findings == result.findings
    assert retest(fleet, monkeypatch, found.retest) == 1, found.retest
    # The retest's own finding, where it has one, leads to a command that fails too.
    (second,) = Path("elsewhere/results").iterdir()
    for again in chipmark.load(second).findings[:1]:
        assert retest(fleet, monkeypatch, again.retest) == 1
    fleet.repair()
    assert retest(fleet, monkeypatch, found.retest) == 0, found.retest


def rdma_switched_off(fleet):
    fleet.on_sockets = set(fleet.names)


def host_without_rdma(fleet):
    fleet.on_sockets = {"node1"}
    fleet.hosts["node1"].rdma, fleet.hosts["node1"].ports = [], []


def outside_the_fabric(*indices):
    def plant(fleet):
        for index in indices:
            fleet.hosts["node1"].devices[index].fabric = None

    return plant


def under_the_shipped_figure(fleet):
    fleet.slow_down(BF16, 0.2, lambda end: True)


@pytest.mark.parametrize(
    ("board", "kind", "plant"),
    [
        ("HGX", "sockets", rdma_switched_off),
        ("HGX", "sockets", host_without_rdma),
        ("HGX", "slow-host", slow(INSIDE, lambda *ends: True, by=0.7)),
        ("HGX", "reference", under_the_shipped_figure),
        ("NVL72", "wiring", outside_the_fabric(2)),
        ("NVL72", "wiring", outside_the_fabric(0, 1, 2, 3)),
    ],
)
def test_every_retest_of_a_network_or_fleet_wide_fault_fails(
    monkeypatch, fleet, board, kind, plant
):
    shipped = references._shipped_entries("nvidia")
    monkeypatch.setattr(references, "_shipped_entries", lambda vendor: shipped)
    fleet = Fleet(board, 4)
    plant(fleet)
    findings = fleet.run(monkeypatch).findings
    assert {each.kind for each in findings} == {kind}
    commands = sorted({each.retest for each in findings})
    assert {retest(fleet, monkeypatch, each) for each in commands} == {1}, commands
    fleet.repair()
    assert {retest(fleet, monkeypatch, each) for each in commands} == {0}, commands


def test_the_retest_of_a_slow_majority_and_of_a_baseline_fails_too(monkeypatch, fleet):
    healthy = fleet.run(monkeypatch, BF16)
    most_cards_slow(fleet)
    commands = [fleet.run(monkeypatch, BF16).findings[0].retest]
    fleet.repair()
    fleet.slow_down(BF16, 0.15, lambda end: True)
    (found,) = fleet.run(monkeypatch, BF16, baseline=healthy.path).findings
    assert found.kind == "baseline" and retest(fleet, monkeypatch, found.retest) == 1
    fleet.repair()
    most_cards_slow(fleet)
    assert retest(fleet, monkeypatch, commands[0]) == 1
    fleet.repair()
    assert [retest(fleet, monkeypatch, each) for each in (*commands, found.retest)] == [0, 0]


def test_wrong_data_comes_first(monkeypatch, fleet):
    fleet.slow_down(BF16, 0.9, lambda end: end == ("node0", 0))
    fleet.down.add("node2")
    failing(H2D, "wrong")(fleet)
    kinds = [each.kind for each in fleet.run(monkeypatch).findings]
    assert kinds == ["wrong-data", "missing-devices", "slow-device"]


def test_under_slurm_the_retest_is_an_srun_line(monkeypatch, fleet):
    for name, host in fleet.hosts.items():
        host.variables = {
            "SLURM_JOB_ID": "7",
            "SLURM_GPUS_ON_NODE": "8",
            "SLURMD_NODENAME": f"n-{name}",
        }
    fleet.slow_down(BF16, 0.2, lambda end: end == CARD)
    (found,) = fleet.run(monkeypatch, BF16).findings
    assert found.retest.startswith("srun --nodelist=n-node1 --nodes=1 --exclusive")
    assert "--gpus-per-node=8 chipmark run" in found.retest and "--hosts" not in found.retest


def test_a_run_on_part_of_the_baseline_passes(monkeypatch, fleet):
    whole = fleet.run(monkeypatch)
    part = fleet.run(monkeypatch, hosts="node0,node2", devices="1,5", baseline=whole.path)
    assert part.findings == []


def test_a_host_outside_its_racks_fabric_is_named(monkeypatch):
    fleet = Fleet("NVL72", 4)
    for device in fleet.hosts["node1"].devices:
        device.fabric = None
    assert named(fleet.run(monkeypatch)) == {frozenset([HOST]): 1}
