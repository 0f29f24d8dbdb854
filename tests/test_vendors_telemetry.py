"""Telemetry from monitoring tools. The fixtures are synthetic, in the tools' recorded layouts."""

import json

import pytest
from plugin_tools import program

from chipmark import Device, Reading
from chipmark.base.plugins.registry import Registry

ANSWER = """
import sys
command = " ".join(sys.argv[1:])
print(next((text for words, text in ANSWERS.items() if words in command), "unrecognized arguments"))
"""
AVERAGE_POWER = "Average Graphics Package Power (W)"


@pytest.fixture
def monitor(tmp_path, monkeypatch):
    """A vendor's monitor. Its tool gives the first answer whose key is in the command line."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ZE_FLAT_DEVICE_HIERARCHY", raising=False)

    def start(vendor, tool, answers):
        texts = {
            key: each if isinstance(each, str) else json.dumps(each, indent=4)
            for key, each in answers.items()
        }
        program(tmp_path / tool, f"ANSWERS = {texts!r}\n{ANSWER}")
        return Registry().vendor(vendor).open_monitor()

    return start


def on_buses(*buses):
    return [
        Device(index=index, name="Chip", pci=bus and f"0000:{bus}:00.0")
        for index, bus in enumerate(buses)
    ]


def rocm_card(bus, watts, serial="N/A", power=AVERAGE_POWER):
    return {
        "Temperature (Sensor edge) (C)": "N/A",
        "Temperature (Sensor junction) (C)": "71.0",
        "sclk clock speed:": "(1700Mhz)",
        "Max Graphics Package Power (W)": "560.0",
        power: watts,
        "Serial Number": serial,
        "PCI Bus": f"0000:{bus}:00.0",
        "VRAM Total Memory (B)": str(64 << 30),
        "VRAM Total Used Memory (B)": str(3 << 30),
    }


@pytest.mark.parametrize("power", [AVERAGE_POWER, "Current Socket Graphics Package Power (W)"])
def test_rocm_smi_is_joined_by_bus(monitor, power):
    cards = {
        "card0": rocm_card("C1", "410.0", power=power),
        "card1": rocm_card("0A", "95.0", power=power),
        "system": {"Driver version": "6.10.5"},
    }
    tool = monitor("amd", "rocm-smi", {"--json": f"WARNING: low power\n{json.dumps(cards)}"})
    first, second = tool.join(on_buses("0a", "c1"))
    assert tool.read(second) == Reading(
        clock_mhz=1700, power_w=410, temperature_c=71, memory_mib=3072
    )
    assert (tool.read(first).power_w, first.card, tool.driver) == (95, None, "6.10.5")


def test_the_power_on_one_of_two_dies_is_the_cards(monitor):
    cards = {"card0": rocm_card("c1", "500.0", "S1"), "card1": rocm_card("c6", "N/A", "S1")}
    tool = monitor("amd", "rocm-smi", {"--json": cards})
    dies = tool.join(on_buses("c1", "c6"))
    assert [(die.card, tool.read(die).power_w, tool.read(die).card_power_w) for die in dies] == [
        ("S1", None, 500)
    ] * 2


def test_partitions_get_neither_the_peaks_nor_the_power_of_their_gpu(monitor):
    tool = monitor("amd", "rocm-smi", {"--json": {"card0": rocm_card("c1", "700.0")}})
    part, _ = tool.join(on_buses("c1", "c1"))
    assert part.partial
    assert tool.read(part) == Reading(clock_mhz=1700, card_power_w=700, temperature_c=71)


@pytest.mark.parametrize("wrap", [lambda gpus: gpus, lambda gpus: {"gpu_data": gpus}])
def test_amd_smi_serves_where_rocm_smi_is_gone(monitor, wrap):
    metrics = {
        "gpu": 0,
        "power": {"socket_power": {"value": 612, "unit": "W"}},
        "clock": {"gfx_0": {"clk": {"value": 2100, "unit": "MHz"}}},
        "temperature": {"edge": "N/A", "hotspot": {"value": 80, "unit": "C"}},
        "mem_usage": "N/A",
    }
    answers = {"list": [{"gpu": 0, "bdf": "0000:0c:00.0"}], "metric": wrap([metrics])}
    tool = monitor("amd", "amd-smi", answers)
    (device,) = tool.join(on_buses("0c"))
    assert tool.read(device) == Reading(clock_mhz=2100, power_w=612, temperature_c=80)


@pytest.mark.parametrize("name", ["hy-smi", "rocm-smi"])
def test_hygons_tool_has_its_own_keys_and_may_lack_a_flag(monitor, name):
    card = {
        AVERAGE_POWER: "230.0",
        "Temperature (Sensor edge) (C)": "58.0",
        "": "",
        "vram Total Memory (MiB)": "65520",
        "vram Total Used Memory (MiB)": "900",
    }
    cards = {f"card{n}": card | {"Serial Number": f"S{n}"} for n in (10, 2, 1)}
    tool = monitor("dcu", name, {"--showclocks": "unrecognized arguments", "--json": cards})
    (device,) = tool.join(on_buses(None), ["2"])
    assert device.card == "S10"
    assert tool.read(device) == Reading(power_w=230, temperature_c=58, memory_mib=900)


def xpu_smi(pci_device_id, **dumps):
    heading = (
        "Timestamp, DeviceId, GPU Power (W), GPU Frequency (MHz), "
        "GPU Core Temperature (Celsius Degree), GPU Memory Used (MiB)\n09:00:00.000,    "
    )
    cards = [
        {"device_id": n, "pci_bdf_address": f"0000:{n + 1}a:00.0", "pci_device_id": pci_device_id}
        for n in range(2)
    ]
    return {"discovery": {"device_list": cards}} | {k: heading + v for k, v in dumps.items()}


def test_xpu_smi_gives_null_for_what_needs_root(monitor):
    tool = monitor(
        "intel", "xpu-smi", xpu_smi("0xbda", **{"-d 1 -m": "1, 250.50, 1550,  N/A, 812.25"})
    )
    (device,) = tool.join(on_buses(None), ["1"])
    assert (device.pci, device.card) == (None, None)
    assert tool.read(device) == Reading(clock_mhz=1550, power_w=250.5, memory_mib=812.25)


def test_each_tile_of_an_intel_card_is_read_on_its_own(monitor):
    tool = monitor(
        "intel", "xpu-smi", xpu_smi("0xbd5", **{"-d 1 -t 0": "1, 280.00, 1600, 61.00, 9"})
    )
    tiles = tool.join(on_buses(*[None] * 4))
    assert [tile.card for tile in tiles] == ["0000:1a:00.0"] * 2 + ["0000:2a:00.0"] * 2
    assert (tool.read(tiles[2]).power_w, tool.read(tiles[3])) == (280, None)


def test_xpu_smi_2_has_other_flags_and_headings(monitor):
    dump = "timestamp, index, power.draw (W), clocks.current.graphics (MHz)\n9:00, 1, 410.5, 1600"
    tool = monitor("intel", "xpu-smi", xpu_smi("0xbd5") | {"--device 1 --metrics": dump})
    (tile,) = tool.join([Device(index=0, name="Max", pci="0000:2a:00.0", uuid="8680d50b-02")])
    assert tool.read(tile) == Reading(clock_mhz=1600, card_power_w=410.5)


def test_hy_smi_leaves_out_commas(monitor):
    text = '{"card0": {"Serial Number": "S0" "Temperature (Sensor edge) (C)": "58.0"\n"": ""}}'
    tool = monitor("dcu", "hy-smi", {"--json": text})
    assert tool.read(tool.join(on_buses(None))[0]) == Reading(temperature_c=58)


TOOLS = [
    ("amd", "rocm-smi"),
    ("amd", "amd-smi"),
    ("dcu", "hy-smi"),
    ("intel", "xpu-smi"),
    ("iluvatar", "ixsmi"),
]


@pytest.mark.parametrize(("vendor", "name"), TOOLS)
@pytest.mark.parametrize(
    "output", ["No driver", '{"card0": {"cut', '{"card0": "N/A"}', '{"device_list": [{}]}']
)
def test_a_tool_that_talks_nonsense_costs_only_the_telemetry(monitor, vendor, name, output):
    tool = monitor(vendor, name, {"": output})
    (device,) = tool.join(on_buses("0a"))
    assert (device.pci, tool.read(device)) == ("0000:0a:00.0", None)


def test_a_tool_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("chipmark.base.plugins.tools.TOOL_SECONDS", 0.2)
    program(tmp_path / "ixsmi", "import time; time.sleep(3600)")
    assert Registry().vendor("iluvatar").open_monitor().dies == {}
