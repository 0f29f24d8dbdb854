"""Error counters: reading them, and what a rise means."""

import fake_nvidia
import pytest
from plugin_tools import write

from chipmark import Device, Result
from chipmark.base import machine, network, pci
from chipmark.base.diagnosis.findings import judge
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Host, Port, Row
from chipmark.base.run.error_log import ErrorLog
from chipmark.base.run.messages import Counted
from chipmark.vendors.amd import Amd
from chipmark.vendors.nvidia import Nvidia, counters

CASE = "computation-BF16"


def judged(*readings, seconds=3, port=None):
    """The verdict after these readings: one before the case, and the others in it."""
    device = Device(index=0, name="Sim", uuid="GPU-1", serial="1651", firmware="96.00")
    host = Host(name="a", devices=[device], software={"driver": "580"})
    slot = Slot(rank=0, host="a", machine="a", device=device)
    log = ErrorLog([host], [slot])
    for index, totals in enumerate(readings):
        parts = {"ports": {port: totals}} if port else {"device": totals}
        log.take(slot, Counted(task=0, case=CASE if index else None, **parts), CASE)
    row = Row(case=CASE, host="a", rank=0, device=0, uuid="GPU-1", value=1, unit="TFLOPS")
    times = {"seconds": seconds, "case_seconds": {CASE: seconds}}
    return judge(Result(complete=True, hosts=[host], results=[row], **times))


@pytest.mark.parametrize(
    ("name", "before", "after", "verdict"),
    [
        ("ecc_uncorrected", 0, 0, None),
        ("ecc_uncorrected", 0, 1, "fault"),
        ("ecc_uncorrected", 2, 2, "fault"),
        ("ecc_uncorrected_lifetime", 2, 2, None),
        ("ecc_corrected", 5_000_000, 5_000_000, None),
        ("ecc_corrected", 4, 9, "note"),
        ("ecc_corrected", 0, 2_000_000, "fault"),
        ("remaps_corrected", 8, 8, None),
        ("remap_pending", 1, 1, "fault"),
        ("recovery_action", 0, 1, "fault"),
        ("pcie_replays", 900, 905, "note"),
        ("pcie_replays", 900, 950, "fault"),
        ("link_recoveries", 3, 3, None),
        ("link_recoveries", 3, 4, "fault"),
        ("xid_79", None, 1, "fault"),
        ("program_xid_13", None, 1, "note"),
        ("pcie_fatal", None, 7, None),  # it could not be read at first, so nothing is known to rise
        ("acme_hiccups", 0, 9, "note"),
    ],
)
def test_what_counts_as_a_fault(name, before, after, verdict):
    result = judged({} if before is None else {name: before}, {name: after})
    assert [each.kind for each in result.findings] == ["errors"] * (verdict == "fault")
    assert [each.kind for each in result.notes] == ["errors"] * (verdict == "note")


def test_a_finding_has_the_part_the_counter_the_case_and_what_a_supplier_asks_for():
    (finding,) = judged({"ecc_uncorrected": 0}, {"ecc_uncorrected": 2}).findings
    assert finding.message.startswith(f"a device 0: ecc_uncorrected rose by 2 in {CASE}")
    (place,) = finding.places
    assert (place.serial, place.firmware, place.driver) == ("1651", "96.00", "580")
    assert finding.cases == [CASE] and CASE in finding.retest


def test_a_limit_on_a_rate_grows_with_the_time():
    readings = {"symbol_error": 0}, {"symbol_error": 500}
    assert not judged(*readings, port="mlx5_3/1", seconds=8 * 3600).findings
    (finding,) = judged(*readings, port="mlx5_3/1").findings
    assert finding.places[0].ports == ["mlx5_3/1"] and "port mlx5_3/1" in finding.message


def test_every_port_has_a_reader():
    devices = [Device(index=n, name="Sim", adapter=f"mlx5_{n}") for n in range(2)]
    host = Host(name="a", ports=[Port(name=f"mlx5_{n}/1", active=True) for n in range(3)])
    slots = [Slot(rank=d.index, host="a", machine="a", device=d) for d in devices]
    assert ErrorLog([host], slots).ports == {0: ["mlx5_0/1", "mlx5_2/1"], 1: ["mlx5_1/1"]}


def test_nvml_counters_and_xid_events(tmp_path, monkeypatch):
    library = fake_nvidia.install(tmp_path, monkeypatch)
    counters._xid_events.cache_clear()
    device = Nvidia().describe(0)
    assert Nvidia().counters(device) == {}
    library.fields = {(4, 0): 0, (94, 0): 12, (162, 3): 1, (162, 17): 2, (82, 0): 61}
    library.xids = [79, 13, 13]
    assert Nvidia().counters(device) == {
        "ecc_uncorrected": 0,
        "pcie_replays": 12,
        "link_recoveries": 3,
        "xid_79": 1,
        "program_xid_13": 2,
    }
    assert Nvidia().sensors(device).memory_temperature_c == 61


def test_the_kernels_counters_of_ports_and_of_pcie(tmp_path, monkeypatch):
    fake_nvidia.install(tmp_path, monkeypatch)
    assert pci.errors("0000:53:00.0") == network.port_errors("mlx5_0/1") == {}
    card = pci.folder("0000:53:00.0")
    write(card / "aer_dev_correctable", "RxErr 2\nBadTLP 0\nTOTAL_ERR_COR 2\n")
    write(card.parent / "aer_dev_correctable", "RxErr 0\nBadTLP 5\nTOTAL_ERR_COR 5\n")
    write(card / "aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0\n")
    assert pci.errors("0000:53:00.0") == {"pcie_corrected": 7, "pcie_fatal": 0}
    port = machine.SYS / "class/infiniband/mlx5_0/ports/1/counters"
    write(port / "link_downed", "1\n")
    write(port / "symbol_error", "N/A (no PMA)\n")
    assert network.port_errors("mlx5_0/1") == {"link_downed": 1}


def test_amds_counters(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "SYS", tmp_path)
    card = fake_nvidia.function(tmp_path, "pci0000:00/0000:83:00.0", "1002:74a1")
    device = Device(index=0, name="MI300X", pci="0000:83:00.0")
    assert Amd().counters(device) == {}
    write(card / "ras/umc_err_count", "ue: 2\nce: 5\nde: 1\n")
    write(card / "ras/gfx_err_count", "ue: 0\nce: 1\n")
    write(card / "ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n0x2 : 0x00001000 : P\n")
    totals = Amd().counters(device)
    assert (totals["ecc_uncorrected"], totals["ecc_corrected"], totals["sram_corrected"]) == (
        2,
        5,
        1,
    )
    assert (totals["bad_pages"], totals["remap_pending"], totals["remap_failed"]) == (1, 1, 0)


def test_a_run_names_a_rising_counter_and_a_biased_device(cli):
    fault = {"do": "count", "name": "ecc_uncorrected", "case": "sim-square", "device": 1}
    totals = {"ecc_uncorrected": 0, "ecc_corrected": 7}
    sim = {"devices": 3, "counters": totals, "faults": [fault, {"do": "biased", "device": 2}]}
    arguments = "sim-sleep sim-square --vendor sim --set iters=5 --set tolerance=0.99 --json"
    done = cli("run", *arguments.split(), sim=sim)
    found = {each["device"]: (each["kind"], each["cases"]) for each in done.result["findings"]}
    assert found == {1: ("errors", ["sim-square"]), 2: ("wrong-data", ["sim-square"])}
    healthy = next(each for each in done.result["hosts"][0]["counters"] if each["device"] == 0)
    assert healthy["totals"] == totals and healthy["rises"] == {}
