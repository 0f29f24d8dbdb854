import json
import shlex
from pathlib import Path

import pytest
from fleet import BF16, COPY, H2D, Fleet

import chipmark
from chipmark.base.diagnosis.findings import judge
from chipmark.base.plugins.registry import Registry
from chipmark.base.results.model import Figure

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.json"))
H100 = "NVIDIA H100 80GB HBM3"


def findings(fleet, baseline=None):
    fleet.result = judge(fleet.result, baseline and baseline.result)
    return fleet.result.findings


def notes(fleet):
    assert findings(fleet) == []
    assert fleet.result.exit_status == 0
    return [note.kind for note in fleet.result.notes]


def scaled(fleet, case, factor):
    for row in fleet.rows(case):
        row.value *= factor
    return fleet


def test_a_slow_card_is_one_finding_with_all_that_is_known():
    fleet = Fleet(2)
    fleet.slow_device("node1", 5, 0.2, [BF16, COPY])
    fleet.sense("node1", 5, throttle={"power_brake": 0.8, "hw_slowdown": 0.8})
    (found,) = findings(fleet)
    assert (found.host, found.device) == ("node1", 5)
    assert (found.uuid, found.pci) == ("SIM-node1-5", "0000:15:00.0")
    assert found.shortfall == pytest.approx(0.2, abs=0.04)
    assert found.cause.startswith("power brake")
    assert set(found.cases) >= {BF16, COPY}
    assert "--hosts node1 --devices 5" in found.retest
    assert fleet.result.exit_status == 1
    before = fleet.result.model_dump()
    fleet.result = judge(fleet.result)
    assert fleet.result.model_dump() == before


def test_a_card_that_recovers_alone_is_not_accused():
    fleet = Fleet()
    fleet.slow_device("node0", 1, 0.3, alone=0)
    assert notes(fleet) == ["recovered"]


def test_two_devices_cannot_decide():
    fleet = Fleet(devices=2)
    fleet.slow_device("node0", 1, 0.18)
    assert notes(fleet) == ["undecided"]
    assert "too few to decide" in fleet.result.notes[0].message


@pytest.mark.parametrize("excuse", ["shared", "tolerance", "other chip"])
def test_what_is_no_peer_or_within_tolerance_passes(excuse):
    fleet = Fleet()
    fleet.slow_device("node0", 1, 0.2)
    for row in fleet.rows(BF16):
        row.shared = excuse == "shared"
        row.settings["tolerance"] = 0.3 if excuse == "tolerance" else 0.1
    if excuse == "other chip":
        fleet.result.hosts[0].devices[1].name = "Display card"
    assert notes(fleet) == []


@pytest.mark.parametrize(
    ("readings", "cause", "alone_a_fault"),
    [
        ({"throttle": {"power_brake": 0.5}}, "power brake", True),
        ({"throttle": {"hw_thermal": 0.5}}, "hardware thermal", True),
        ({"processes": 2}, "another process", True),
        ({"power_limit_w": 400}, "lowered to 400 W", False),
        ({"pcie_width": 8}, "x8 of x16", False),
        ({"pcie_gen": 4}, "generation 4 of 5", False),
    ],
)
def test_causes_come_from_the_telemetry(readings, cause, alone_a_fault):
    fleet = Fleet(devices=4)
    fleet.sense("node0", 2, **readings)
    assert len(findings(fleet)) == alone_a_fault
    fleet.slow_device("node0", 2, 0.5, [H2D])
    (found,) = findings(fleet)
    assert found.device == 2
    assert cause in found.cause


def test_a_lone_card_on_half_its_lanes_is_found():
    fleet = Fleet(devices=1)
    fleet.sense("node0", 0, pcie_width=8)
    fleet.slow_device("node0", 0, 0.5, [H2D])
    assert "x8" in findings(fleet)[0].cause


def test_own_workers_are_no_other_process():
    fleet = Fleet(devices=1)
    fleet.result.results += [row.model_copy(update={"rank": 1}) for row in fleet.rows()]
    fleet.sense("node0", 0, processes=2)
    assert notes(fleet) == []


def test_memory_that_another_job_holds_is_found():
    fleet = Fleet(devices=1, detailed=True)
    sizes = {"free": Figure(value=30, unit="GiB"), "total": Figure(value=80, unit="GiB")}
    (row,) = fleet.rows("main_memory-capacity")
    row.figures |= {**sizes, "checked": row.headline}
    assert "holds 50 of 80 GiB" in findings(fleet)[0].cause


def test_a_uniformly_slow_fleet_is_one_finding_against_a_baseline(tmp_path):
    fleet = scaled(Fleet(4), BF16, 0.85)
    assert findings(fleet) == []
    (found,) = findings(fleet, Fleet(4))
    assert (found.kind, found.host, len(found.places)) == ("baseline", None, 32)
    again = chipmark.load(fleet.save(tmp_path / "a.json"))
    again = judge(again)
    assert again.findings == [found]


@pytest.mark.parametrize("change", [{"method": 2}, {"overrides": ["m"]}])
def test_unlike_runs_are_not_held_against_each_other(change):
    fleet = scaled(Fleet(), BF16, 0.5)
    for name, value in change.items():
        for row in fleet.rows(BF16):
            setattr(row, name, value)
    (found,) = findings(fleet, Fleet())
    assert (found.kind, found.cases) == ("not-compared", [BF16])


def shipped_h100(factor):
    entries = (Registry().vendors["nvidia"].folder / "tuned").glob("*.json")
    entries = [json.loads(path.read_text()) for path in entries]
    (entry,) = [each for each in entries if (each["device"], each["case"]) == (H100, BF16)]
    fleet = Fleet(devices=1)
    fleet.result.vendor, fleet.result.hosts[0].devices[0].name = "nvidia", H100
    fleet.result.results = fleet.rows(BF16)
    fleet.result.results[0].value = entry["value"] * factor
    fleet.result.results[0].expected = {"shipped": entry["value"]}
    fleet.result.results[0].kernel = entry["choice"]["kernel"]
    return fleet


@pytest.mark.parametrize(
    ("case", "value", "kernel", "torch", "passes"),
    [
        ("model-attention", 312, "torch", "2.4", True),  # a healthy H100 on the flash back end
        ("model-attention", 200, "torch", "2.4", False),
        ("model-attention", 520, "torch", None, False),
        ("model-attention", 520, "triton gluon", "2.10", False),
        ("computation-FP8", 1100, "torch", "2.4", True),
        ("computation-FP8", 1000, "torch", "2.4", False),
        ("computation-INT8", 874, "torch", "2.4", True),  # cuBLASLt cannot be called
        ("computation-INT8", 700, "torch", "2.4", False),
        ("computation-INT8", 874, "cuBLASLt #7", "2.4", False),
    ],
)
def test_software_without_the_shipped_kernel_is_not_taken_for_a_slow_card(
    case, value, kernel, torch, passes
):
    result = chipmark.load(ROOT / "examples/h100.json")
    (row,) = [each for each in result.results if each.case == case]
    row.expected, row.value, row.kernel = {"shipped": row.value}, value, kernel
    if torch:
        result.hosts[0].software["torch"] = torch
    assert [each.kind for each in judge(result, None).findings] == ([] if passes else ["reference"])


def test_the_shipped_figure_catches_a_lone_slow_card():
    assert findings(shipped_h100(0.86)) == []
    (found,) = findings(shipped_h100(0.84))
    assert (found.kind, found.device, found.shortfall) == ("reference", 0, 0.16)


@pytest.mark.parametrize("excuse", ["shared", "sized", "partial"])
def test_only_a_standard_run_fails_a_shipped_figure(excuse):
    fleet = shipped_h100(0.5)
    (row,) = fleet.rows()
    row.shared = excuse == "shared"
    row.overrides = ["k"] * (excuse == "sized")
    fleet.result.hosts[0].devices[0].partial = excuse == "partial"
    assert findings(fleet) == []


def test_memory_copy_is_held_against_a_well_sourced_peak_only():
    fleet = scaled(Fleet(devices=1), COPY, 0.6)
    assert [each.kind for each in findings(fleet)] == ["reference"]
    fleet.rows(COPY)[0].approximate = True
    assert findings(fleet) == []


def test_a_host_with_fewer_devices_or_another_driver():
    fleet = Fleet(3)
    fleet.result.hosts[1].devices.pop()
    fleet.result.hosts[2].software["driver"] = "535.1"
    found = {(each.kind, each.host) for each in findings(fleet)}
    assert found == {("missing-devices", "node1"), ("driver", "node2")}


def test_the_retest_command_keeps_names_as_words():
    fleet = Fleet()
    fleet.result.env = fleet.result.path = "/a b; $(touch x)'.yaml"
    fleet.slow_device("node0", 1, 0.3)
    words = shlex.split(findings(fleet)[0].retest)
    assert words[words.index("--env") + 1] == words[-1] == fleet.result.env


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_real_healthy_cards_pass(path):
    result = chipmark.load(path)
    result = judge(result)
    assert result.findings == []


def test_a_run_names_its_slow_device_and_the_retest_agrees(cli):
    sim = {"devices": 3, "faults": [{"do": "slow", "by": 3, "device": 2}]}
    settings = ["--set", "tolerance=40%", "--out", "a.json", "--json"]
    done = cli("run", "sim-sleep", "--vendor", "sim", *settings, sim=sim)
    (found,) = done.result["findings"]
    assert (done.code, found["device"]) == (1, 2)
    assert {"again", "alone"} <= set(done.rows()[2]["figures"])
    again = cli(*shlex.split(found["retest"])[1:], "--json", sim=sim)
    assert [(each["kind"], each["device"]) for each in again.result["findings"]] == [
        ("baseline", 2)
    ]


@pytest.mark.parametrize(("devices", "slow"), [(2, [1]), (3, [0, 2]), (8, [0, 1, 2, 5, 7])])
def test_slow_devices_are_named_even_as_a_majority(devices, slow):
    fleet = Fleet(devices=devices)
    for device in slow:
        fleet.slow_device("node0", device, 0.5)
    assert sorted(each.device for each in findings(fleet)) == slow


def test_a_majority_with_a_lower_power_limit_is_not_accused():
    fleet = Fleet(devices=3)
    for device in (0, 1):
        fleet.slow_device("node0", device, 0.4)
        fleet.sense("node0", device, power_limit_w=300)
    assert findings(fleet) == []


@pytest.mark.parametrize("devices", [1, 4])
def test_a_card_that_fades_late_in_a_soak_is_not_cleared_by_a_short_run(devices):
    fleet = Fleet(devices=devices)
    for row in fleet.rows(BF16):
        row.seconds, row.samples = 360, [row.value * (1 - n / 1000) for n in range(40)]
    assert findings(fleet) == []
    row.samples[-6:], row.value = [row.value / 2] * 6, 0.92 * row.value
    row.figures["alone"] = Figure(value=720, unit=row.unit)
    (found,) = findings(fleet)
    assert found.device == devices - 1 and "faded" in found.message


def test_a_disturbed_figure_gets_a_note_and_sets_no_bar():
    fleet = Fleet(devices=2)
    row = fleet.rows(BF16)[0]
    row.value, row.spread, row.samples = 1100, 0.6, [700, 2000, 600, 1900, 700]
    assert "disturbed" in notes(fleet)


@pytest.mark.parametrize(("factor", "count"), [(0.8, 0), (1 / 3, 1)])
def test_a_quick_check_is_held_against_references_with_a_wider_tolerance(factor, count):
    shipped, quick = shipped_h100(factor), scaled(Fleet(devices=1), BF16, factor)
    shipped.rows()[0].quick = quick.rows(BF16)[0].quick = True
    assert len(findings(shipped)) == len(findings(quick, Fleet(devices=1))) == count


def test_a_stored_shipped_figure_is_kept_and_none_is_added():
    fleet = shipped_h100(0.5)
    for stored in ({"shipped": fleet.rows()[0].value}, {}):
        fleet.rows()[0].expected = stored
        assert findings(fleet) == [] and fleet.rows()[0].expected == stored


@pytest.mark.parametrize(("generation", "count"), [(5, 1), (3, 0)])
def test_a_host_link_far_under_what_its_slot_carries_is_found(generation, count):
    fleet = scaled(Fleet(devices=1), H2D, 12 / 55)
    fleet.sense("node0", 0, pcie_gen=generation, pcie_max_gen=generation)
    assert len(findings(fleet)) == count


@pytest.mark.parametrize("facts", [{"slot_width": 8}, {"on_pcie": False}, {"passed_through": True}])
def test_a_narrow_link_is_no_fault_in_a_narrow_slot_or_where_it_says_nothing(facts):
    fleet = scaled(Fleet(devices=1), H2D, 0.5)
    fleet.sense("node0", 0, pcie_width=8)
    vars(fleet.result.hosts[0].devices[0]).update(facts)
    assert findings(fleet) == []


def test_a_slow_host_link_of_an_unbound_worker_is_a_note():
    fleet = Fleet()
    fleet.slow_device("node0", 2, 0.3, [H2D])
    fleet.rows(H2D, device=2)[0].settings["numa_bound"] = False
    assert notes(fleet) == ["undecided"] and "NUMA" in fleet.result.notes[0].cause


def test_an_old_file_that_lacks_one_host_of_its_baseline_fails_but_a_few_hosts_pass():
    assert [(f.kind, f.host) for f in findings(Fleet(3), Fleet(4))] == [
        ("missing-devices", "node3")
    ]
    assert findings(Fleet(2), Fleet(8)) == []


def test_a_host_with_fewer_cards_than_its_baseline_fails_unless_the_job_hides_them():
    fleet = Fleet(devices=2)
    assert [each.kind for each in findings(fleet, Fleet(devices=3))] == ["missing-devices"]
    fleet.result.hosts[0].variables["CUDA_VISIBLE_DEVICES"] = "0,1"
    fleet.result.hosts[0].cards_on_bus = 3
    assert findings(fleet) == []
