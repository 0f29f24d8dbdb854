"""Scheduling, deadlines and blame, in process and on a pretend clock."""

import pytest
from standin import Script, cluster, healthy

import chipmark
from chipmark import Outcome
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Row
from chipmark.base.run.messages import Hello, Log
from chipmark.base.run.placement import launch_advice
from chipmark.base.run.sick_hosts import SickHosts

SEARCH, COPY = "computation-search", "main_memory-bandwidth"
PAIRS, IN_HOST = "interconnect-P2P_intraserver", "interconnect-MPI_intraserver"
RAILS, ALL_REDUCE = "interconnect-P2P_interserver", "interconnect-MPI_interserver"
FAULTS = {
    "dies": (Script(dies=True), "error", "was killed"),
    "freezes": (Script(silent=True), "timeout", "stopped answering"),
    "hangs": (Script(progress=1), "timeout", "hung"),
    "raises": (Script(Outcome(status="error", reason="planted"), raises=True), "error", "planted"),
}


def with_fault(script, case, ranks, others=healthy):
    def behave(task):
        if task.case != case:
            return healthy(task)
        return script if task.slot.rank in ranks else others(task)

    return behave


def stuck_beside(host):
    """Every rank waits for ever in a pair that has this host."""

    def behave(task):
        return Script() if task.pair and host in (s.host for s in task.pair) else healthy(task)

    return behave


def statuses(result, case):
    return [row.status for row in result.results if row.case == case]


def test_a_healthy_fleet_runs_the_default_plan_on_one_worker_for_each_rank(monkeypatch):
    fleet = cluster(4, devices=3)
    result = fleet.run(monkeypatch)
    assert result.exit_status == 0 and {row.status for row in result.results} == {"ok"}
    assert [agent.starts for agent in fleet.agents.values()] == [3] * 4
    assert chipmark.load(result.path).results == result.results


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sick_worker_costs_one_row_and_is_replaced(monkeypatch, fault):
    script, status, words = FAULTS[fault]
    fleet = cluster(2, behave=with_fault(script, SEARCH, [3]))
    result = fleet.run(monkeypatch, SEARCH, COPY)
    assert statuses(result, SEARCH) == ["ok", "ok", "ok", status]
    assert words in result.results[3].reason and statuses(result, COPY) == ["ok"] * 4
    assert [agent.starts for agent in fleet.agents.values()] == [2, 3]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_sick_rank_of_a_group_is_named_and_no_other(monkeypatch, fault):
    script, status, words = FAULTS[fault]
    fleet = cluster(1, 4, with_fault(script, IN_HOST, [2], others=lambda task: Script()))
    failed, later = fleet.run(monkeypatch, IN_HOST, "interconnect-collectives").results
    assert (failed.status, later.status) == (status, "ok")
    assert failed.reason.startswith("rank 2 on node1") and words in failed.reason
    assert failed.reason.count("rank") == 1


@pytest.mark.parametrize(
    ("announces", "timeout", "status"),
    [(3000, None, "ok"), (0, None, "timeout"), (3000, 60, "timeout")],
)
def test_the_deadline_follows_announced_work_unless_the_user_set_one(
    monkeypatch, announces, timeout, status
):
    script = Script(Outcome(value=1), seconds=200, announces=announces)
    fleet = cluster(1, 1, lambda task: script)
    assert statuses(fleet.run(monkeypatch, SEARCH, settings={"timeout": timeout}), SEARCH) == [
        status
    ]


def test_a_pause_of_the_supervisor_is_no_fault(monkeypatch):
    def behave(task):
        fleet.time += 600  # Ctrl-Z
        return Script(Outcome(value=1), seconds=5)

    fleet = cluster(2, behave=behave)
    assert fleet.run(monkeypatch, SEARCH).exit_status == 0


def test_a_row_says_when_its_device_was_not_loaded_with_its_neighbours(monkeypatch):
    def notes(ready_after):
        late = Script(Outcome(value=100), ready_after=ready_after)
        result = cluster(2, behave=with_fault(late, SEARCH, [0])).run(monkeypatch, SEARCH)
        return ["not loaded together" in " ".join(row.notes) for row in result.results]

    assert notes(8) == [False] * 4
    assert notes(30) == [True, True, False, False]


def test_waiting_for_a_hung_neighbour_does_not_use_up_the_timeout(monkeypatch):
    fleet = cluster(1, behave=with_fault(Script(ready_after=1e6), SEARCH, [0]))
    result = fleet.run(monkeypatch, SEARCH, settings={"timeout": 3})
    assert statuses(result, SEARCH) == ["timeout", "ok"]


def test_a_hung_pair_restarts_only_its_own_workers(monkeypatch):
    def behave(task):
        return Script() if {slot.rank for slot in task.pair} == {0, 1} else healthy(task)

    fleet = cluster(2, 4, behave)
    bad, good = fleet.run(monkeypatch, PAIRS).results
    assert [pair.status for pair in bad.pairs].count("ok") == 10 and good.status == "ok"
    assert [agent.starts for agent in fleet.agents.values()] == [6, 4]


def test_a_sick_host_that_still_answers_is_set_aside_and_its_partners_are_not(monkeypatch):
    fleet = cluster(6, 8, stuck_beside("node3"))
    result = fleet.run(monkeypatch, RAILS, ALL_REDUCE, settings={"rounds": "all"})
    assert sum(task.slot.host == "node3" for task in fleet.tasks) == 3
    group, aside = sorted(result.results[1:], key=lambda row: row.status == "error")
    assert (group.status, len(group.members)) == ("ok", 40)
    assert aside.host == "node3" and "set aside" in aside.reason


def test_a_host_that_met_two_sick_ones_is_not_set_aside():
    def pair(*hosts):
        device = chipmark.Device(index=0, name="")
        return [Slot(rank=0, host=host, machine=host, device=device) for host in hosts]

    sick = SickHosts()
    for slots, failed in ((pair("a", "x"), True), (pair("a", "b"), False), (pair("a", "y"), True)):
        sick.count(slots, slots * failed, "hung")
    assert sick.set_aside == {}


@pytest.mark.parametrize(("how", "later"), [("cut", ["ok", "ok", "error"]), ("closed", ["ok"] * 4)])
def test_a_lost_host_costs_the_others_nothing_and_a_dead_agent_is_replaced(monkeypatch, how, later):
    def behave(task):
        if task.case == SEARCH:
            getattr(fleet, how).add("node2")
        return healthy(task)

    fleet = cluster(2, behave=behave)
    result = fleet.run(monkeypatch, SEARCH, COPY)
    assert statuses(result, SEARCH) == ["ok", "ok", "error", "error"]
    assert sorted(statuses(result, COPY), reverse=True) == later and result.complete


def test_hosts_with_one_name_and_one_uuid_are_still_different_machines(monkeypatch):
    fleet = cluster(3, 1, with_fault(Script(Outcome(value=50, unit="GB/s")), SEARCH, [1]))
    for host in fleet.hosts:
        host.hostname, host.devices[0].uuid = "ubuntu", "the same"
    result = fleet.run(monkeypatch, SEARCH)
    assert not any(row.shared for row in result.results)
    assert [finding.host for finding in result.findings] == ["node2"]


def test_a_host_with_other_software_is_not_given_a_kernel_that_it_may_lack(monkeypatch):
    def behave(task):
        kernel = task.slot.host if task.method == "choose" else task.choice["kernel"]
        return Script(Outcome(value=100 + task.slot.rank, unit="GB/s", choice={"kernel": kernel}))

    fleet = cluster(3, 1, behave)
    for host, version in zip(fleet.hosts, ("2.8", "2.11", "2.11"), strict=True):
        host.software = {"torch": version, "driver": host.name}
    rows = fleet.run(monkeypatch, COPY).results
    assert [row.choice["kernel"] for row in rows] == ["node1", "node3", "node3"]


def test_a_task_does_not_grow_with_its_group(monkeypatch):
    fleets = [cluster(hosts, 8) for hosts in (2, 32)]
    for fleet in fleets:
        fleet.run(monkeypatch, ALL_REDUCE)
    small, large = (max(len(task.encode()) for task in fleet.tasks) for fleet in fleets)
    assert large < small + 20


def test_a_finished_row_is_serialised_once(monkeypatch):
    dumped, dump = [], Row.model_dump_json
    monkeypatch.setattr(Row, "model_dump_json", lambda row: dumped.append(row) or dump(row))
    result = cluster(2).run(monkeypatch, SEARCH, COPY, IN_HOST)
    assert len(dumped) == len(result.results)


@pytest.mark.parametrize(
    ("uuids", "cpus", "advice"),
    [
        (("ab", "ab"), 8, []),
        (("a", "b"), 8, ["--gpus-per-node"]),
        (("ab", "ab"), 1, ["--cpus-per"]),
    ],
)
def test_a_launch_that_hobbles_its_tasks_is_told_what_to_change(uuids, cpus, advice):
    hellos = []
    for seen in uuids:
        host = cluster(1).hosts[0]
        host.devices = [chipmark.Device(index=0, name="", uuid=uuid) for uuid in seen]
        hellos.append(Hello(vendor="sim", host=host, cpus=cpus, on_processor=False))
    said = list(launch_advice(hellos))
    assert len(said) == len(advice) and all(map(str.__contains__, said, advice))


def test_a_worker_that_floods_its_output_still_meets_its_deadline(monkeypatch):
    fleet = cluster(1, 1, lambda task: Script())
    quiet = fleet.receive

    def flood(seconds):
        fleet.time += 0.01
        return quiet(0) or (b"node1", Log(text="noise"))

    fleet.receive = flood
    assert statuses(fleet.run(monkeypatch, SEARCH), SEARCH) == ["timeout"]


@pytest.mark.parametrize(("overclockable", "status"), [(False, "wrong"), (True, "ok")])
def test_a_desktop_card_may_run_further_above_its_peak(monkeypatch, overclockable, status):
    fleet = cluster(1, 1, lambda task: Script(Outcome(value=130, peak=100)))
    fleet.hosts[0].devices[0].overclockable = overclockable
    assert statuses(fleet.run(monkeypatch, SEARCH), SEARCH) == [status]
