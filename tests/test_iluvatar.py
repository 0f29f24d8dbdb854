"""The iluvatar vendor on a fake CoreX tree. Its ixsmi is synthetic, in the recorded layout."""

import os

import pytest
from plugin_tools import VENDOR_HOOK, bare_machine, plugin, program, python_path, write

from chipmark import Device
from chipmark.base.plugins.registry import Registry
from chipmark.vendors.iluvatar import PACKAGES, Iluvatar
from chipmark.vendors.iluvatar.ixsmi import Ixsmi

IXSMI = """
import sys
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
for field in fields:
    if field not in DIES[0]:
        print(f'Field "{field}" is not a valid field to query.')
        sys.exit(2)
for die in DIES:
    print(", ".join(die[field] for field in fields))
"""
# Iluvatar's own hooks, but for torch's CPU device in the place of its CUDA one.
STAND_IN = """
import os
from chipmark.vendors.iluvatar import Iluvatar
class Dies(chipmark.Vendor):
    def devices(self):
        name, memory = "Iluvatar BI-V150", 32 << 30
        return [chipmark.Device(index=n, name=name, memory_bytes=memory) for n in range(3)]
    def select(self, device, share, sharers):
        pass
class StandIn(Iluvatar, Dies):
    name = "stand-in"
    device_type = "cpu"
    folder = Iluvatar().folder
    def software(self):
        import corex_marker
        return super().software() | {"libraries": os.environ["LD_LIBRARY_PATH"]}
"""


def die(index, release=4, serial=None):
    power = {"gpu.power.draw": f"{140 + index} W", "board.power.draw": "330 W"}
    return {
        "index": str(index),
        "name": "Iluvatar BI-V150",
        "uuid": f"GPU-0000000{index}-aaaa",
        "pci.bus_id": f"00000000:{0x1A + index:02X}:00.0",
        "serial": serial or f"SERIAL{index // 2}",
        "driver_version": f"{release}.2.0",
        "clocks.current.sm": "1500 MHz",
        "temperature.gpu": f"{50 + index} C",
        "memory.used": "6400 MiB",
        **(power if release == 4 else {"power.draw": "290 W" if index % 2 else "N/A"}),
    }


def corex_tree(folder, dies):
    program(folder / "bin/ixsmi", f"DIES = {dies!r}\n{IXSMI}")
    write(folder / PACKAGES / "corex_marker.py")
    return folder


@pytest.fixture
def ixsmi(tmp_path, monkeypatch):
    def start(dies):
        monkeypatch.setenv("PATH", str(corex_tree(tmp_path / "corex", dies) / "bin"))
        return Ixsmi()

    return start


def devices(count, **facts):
    return [Device(index=index, name="Iluvatar BI-V150", **facts) for index in range(count)]


@pytest.mark.parametrize("place", ["usr/local/corex", "usr/local/corex-4.4.0", "elsewhere"])
def test_corex_is_found_and_goes_first_on_every_path(tmp_path, monkeypatch, place):
    bare_machine(tmp_path, monkeypatch)
    assert not Iluvatar().detect()
    corex = corex_tree(tmp_path / place, [die(0)])
    if place == "elsewhere":
        monkeypatch.setenv("COREX_ROOT", str(corex))
    monkeypatch.setenv("PYTHONPATH", "/mine")
    assert [vendor.name for vendor in Registry().detected()] == ["iluvatar"]
    assert Iluvatar().environment() == {
        "PYTHONPATH": f"{corex / PACKAGES}:/mine",
        "LD_LIBRARY_PATH": str(corex / "lib64"),
        "PATH": f"{corex / 'bin'}:{os.environ['PATH']}",
    }


def test_corex_4_gives_the_power_of_die_and_card(ixsmi):
    tool = ixsmi([die(0), die(1)])
    reading = tool.read(tool.join(devices(2))[1])
    assert (reading.power_w, reading.card_power_w) == (141, 330)
    assert (reading.clock_mhz, reading.temperature_c, reading.memory_mib) == (1500, 51, 6400)


def test_corex_3_gives_a_cards_power_on_one_die_which_is_not_that_dies(ixsmi):
    tool = ixsmi([die(0, release=3), die(1, release=3)])
    readings = map(tool.read, tool.join(devices(2)))
    assert [(each.power_w, each.card_power_w) for each in readings] == [(None, 290)] * 2


def test_corex_3_gives_a_single_die_card_its_power(ixsmi):
    tool = ixsmi([die(0, 3, "A"), die(1, 3, "B")])
    assert [each.power_w for each in map(tool.read, tool.join(devices(2)))] == [None, 290]


@pytest.mark.parametrize("facts", [{"uuid": "00000002-aaaa"}, {"pci": "0000:1c:00.0"}])
def test_a_die_is_found_by_uuid_or_bus_whatever_its_number(ixsmi, facts):
    tool = ixsmi([die(index) for index in range(4)])
    (device,) = tool.join(devices(1, **facts))
    assert (device.card, tool.read(device).temperature_c) == ("SERIAL1", 52)


@pytest.mark.parametrize("mask", ["3, 0", "GPU-00000003-aaaa,GPU-00000000-aaaa"])
def test_an_old_torch_is_joined_through_the_visible_devices(ixsmi, mask):
    found = ixsmi([die(index) for index in range(4)]).join(devices(2), [mask])
    assert [(each.card, each.pci) for each in found] == [("SERIAL1", None), ("SERIAL0", None)]


def test_a_die_that_cannot_be_told_gets_no_other_dies_readings(ixsmi):
    tool = ixsmi([die(index) for index in range(4)])
    (device,) = tool.join(devices(1))
    assert (device.card, tool.read(device)) == (None, None)


@pytest.mark.parametrize("serial", ["N/A", "0000", "SAME"])
def test_a_placeholder_serial_makes_no_card(ixsmi, serial):
    found = ixsmi([die(index, serial=serial) for index in range(4)]).join(devices(4))
    assert [each.card for each in found] == [None] * 4


def test_a_run_on_a_card_and_a_lone_die(cli, tmp_path):
    corex = corex_tree(tmp_path / "corex", [die(0), die(1), die(2)])
    plugin(tmp_path / "site", "stand-in", STAND_IN + VENDOR_HOOK.format("StandIn()"))
    shape = [f"--set={side}=256" for side in "mnk"]
    done = cli(
        *("run", "computation-?P32", "computation-?P64", "computation-?F32", "computation-?P8"),
        *("--vendor", "stand-in", "--env", "iluvatar-bi150", "--set=tolerance=0.99", "--json"),
        *shape,
        env={"COREX_HOME": str(corex), **python_path(tmp_path / "site")},
    )
    (host,) = done.result["hosts"]
    assert host["software"]["libraries"].startswith(str(corex / "lib64"))
    assert host["software"]["driver"] == "4.2.0"
    assert [each["chip"] for each in host["devices"]] == ["BI-V150"] * 3

    first, second, lone = done.rows("computation-FP32")
    total = first["figures"]["card_total"]
    assert total["value"] == pytest.approx(first["value"] + second["value"], rel=1e-4)
    assert (first["peak"], total["peak"]) == (24, 48)
    assert "card_total" not in second["figures"] and "card_total" not in lone["figures"]
    for name in ("FP64", "TF32", "FP8"):
        reasons = {(row["status"], row["reason"]) for row in done.rows(f"computation-{name}")}
        assert reasons == {("skipped", f"this chip has no {name}")}


@pytest.mark.gpu
def test_its_cuda_hooks_run_on_an_nvidia_card(cli, tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    dies = [die(index) for index in range(torch.cuda.device_count())]
    for index, each in enumerate(dies):
        if uuid := getattr(torch.cuda.get_device_properties(index), "uuid", None):
            each["uuid"] = f"GPU-{uuid}"
    corex = corex_tree(tmp_path / "corex", dies)
    arguments = ("run", "--vendor", "iluvatar", "--env", "iluvatar-bi150", "--devices", 0, "--json")
    longer = "--set=computation-FP16.iters=2000"  # five steps end before ixsmi answers
    done = cli(*arguments, longer, env={"COREX_HOME": str(corex)})

    assert done.result["vendor"] == "iluvatar"
    assert {row["status"] for row in done.rows()} == {"ok", "skipped"}, done.err
    for name in ("FP64", "TF32", "FP8"):
        assert done.row(f"computation-{name}")["status"] == "skipped"
    for name in ("FP32", "BF16", "INT8"):
        row = done.row(f"computation-{name}")
        assert (row["status"], row["steps"]) == ("ok", 5)
    for name in ("main_memory-bandwidth", "main_memory-capacity", "interconnect-h2d"):
        assert done.row(name)["status"] == "ok"
    row = done.row("computation-FP16")
    assert (row["status"], row["steps"]) == ("ok", 2000)
    assert (row["settings"]["m"], row["telemetry"]["power_w"]["mean"]) == (6144, 140)


def test_the_users_own_corex_torch_is_not_shadowed(tmp_path, monkeypatch):
    bare_machine(tmp_path, monkeypatch)
    corex_tree(tmp_path / "usr/local/corex", [die(0)])
    monkeypatch.setattr(Iluvatar, "has_own_build", lambda _: True)
    assert Iluvatar().environment().keys() == {"LD_LIBRARY_PATH", "PATH"}
