"""Chip tables: a device gets its own chip's peaks, or none."""

import json
import random
import re
from pathlib import Path

import pytest

from chipmark import Device, UsageError
from chipmark.base.cli import catalogue
from chipmark.base.plugins.chips import find_chip, identify, read_chips
from chipmark.base.plugins.registry import Registry

TABLES = {name: vendor.chips() for name, vendor in Registry().vendors.items()}
GIB = 1 << 30
DOCS = (Path(__file__).parents[1] / "docs/vendors.md").read_text()
# Model-labelled: names as drivers report them, and the chip that each means.
NAMES = {
    "NVIDIA H100 80GB HBM3": "H100 SXM",
    "NVIDIA H100 PCIe": "H100 PCIe",
    "NVIDIA H100": None,
    "NVIDIA H20": "H20",
    "NVIDIA H200": "H200 SXM",
    "NVIDIA GH200 480GB": "GH200 96GB",
    "NVIDIA A10": "A10",
    "A100-PCIE-40GB": "A100 PCIe 40GB",
    "NVIDIA A100-SXM4-80GB MIG 3g.40gb": None,
    "NVIDIA RTX A400": None,
    "NVIDIA GeForce RTX 4090 Laptop GPU": None,
    "NVIDIA GeForce RTX 2080 SUPER": "GeForce RTX 2080 SUPER",
    "NVIDIA GeForce RTX 2080 Super": None,
    "GRID T4-8Q": None,
    "AMD Instinct MI300X": "MI300X",
    "AMD Instinct MI300X VF": None,
    "Intel(R) Data Center GPU Max 1550": "Max 1550",
    "Iluvatar BI-V150": "BI-V150",
    "Iluvatar BI-V150S": None,
    "Ascend910B3": "Ascend 910B3",
    "Ascend910B": None,
    "Apple M2 Pro": "Apple M2 Pro",
    "MetaX C550": "C550",
    "": None,
}


@pytest.fixture
def look_up(capsys):
    def chip(name, **options):
        catalogue.chip(name, json=True, **options)
        return json.loads(capsys.readouterr().out)

    return chip


@pytest.mark.parametrize("name", NAMES)
def test_a_reported_name_means_its_chip(look_up, name):
    found = look_up(name)
    assert found["chip"] == NAMES[name]
    assert bool(found["peaks"]) == bool(NAMES[name])


@pytest.mark.parametrize("vendor", sorted(set(TABLES) - {"cpu", "sim"}))
def test_every_chip_is_credited_and_found_by_each_name(vendor):
    assert TABLES[vendor]
    for chip in TABLES[vendor]:
        assert chip.source
        for name in (chip.chip, *chip.names):
            assert find_chip(name, TABLES[vendor], vendor) is chip


def test_a_changed_name_never_gets_a_neighbours_peak():
    draw = random.Random(5)
    named = [(vendor, name) for vendor in TABLES for chip in TABLES[vendor] for name in chip.names]
    for vendor, name in draw.choices(named, k=2000):
        cut, letter = draw.randrange(len(name)), draw.choice("0123456789ADGSXs-")
        changed = draw.choice(
            [
                name[:cut],
                name[:cut] + letter + name[cut:],
                name[:cut] + letter + name[cut + 1 :],
                name[:cut] + name[cut + 1 :],
                name + draw.choice([" Laptop GPU", " VF", " D", " Ti", "-16Q", " MIG 1g.10gb"]),
            ]
        )
        # A change may spell a real name, as "H200" cut short does. Nothing else may match.
        if chip := find_chip(changed, TABLES[vendor], vendor):
            own = [re.sub(f"(?i)^{vendor} ", "", each) for each in (chip.chip, *chip.names)]
            assert re.sub(f"(?i)^{vendor} ", "", " ".join(changed.split())) in own


def identified(vendor, name, gib, **facts):
    return identify(
        Device(index=0, name=name, memory_bytes=gib * GIB, **facts), TABLES[vendor], vendor
    )


@pytest.mark.parametrize(("gib", "flagged"), [(79, True), (39, False), (9, False)])
def test_a_slice_is_never_held_against_the_whole_card(gib, flagged):
    assert identified("nvidia", "NVIDIA H100 80GB HBM3", 79).peaks["BF16"] == 989.4
    device = identified("nvidia", "NVIDIA H100 80GB HBM3", gib, partial=flagged)
    assert (device.partial, device.peaks) == (True, {})


def test_a_die_gets_its_share_and_joined_dies_get_no_peak():
    die = identified("intel", "Intel(R) Data Center GPU Max 1550", 64)
    assert (die.dies, die.peaks["FP32"], die.approximate) == (2, 26, True)
    assert identified("intel", "Intel(R) Data Center GPU Max 1550", 128).peaks == {}


def test_the_docs_env_file_adds_a_chip(look_up, tmp_path):
    (tmp_path / "site.yaml").write_text(re.search(r"```yaml\n(.*?)```", DOCS, re.DOTALL)[1])
    found = look_up("Iluvatar BI-V150S", env="site.yaml")
    assert (found["chip"], found["peaks"]["FP16"]) == ("BI-V150S", 96)


def test_a_users_chip_replaces_a_built_in_one(look_up, tmp_path):
    (tmp_path / "site.yaml").write_text("chips: {NVIDIA H200: {BF16: 900}}")
    assert look_up("NVIDIA H200", env="site.yaml")["peaks"] == {"BF16": 900}


def test_a_users_chip_reaches_the_figures(cli, tmp_path):
    (tmp_path / "site.yaml").write_text("extends: quick\nchips: {Sim One: {memory_gbps: 4}}")
    row = cli("run", "sim-sleep", "--vendor", "sim", "--env", "site.yaml", "--json").row()
    assert (row["peak"], row["approximate"]) == (4, True)


@pytest.mark.parametrize(
    "text",
    [
        "chip,names,fp16\nA1,Acme A1|Acme A1 OAM,100\n",
        "\ufeffChip,Names,FP16\r\nA1,Acme A1|Acme A1 OAM,100\r\n,,\r\n",
        "chip, names, fp16\nA1, Acme A1 | Acme A1 OAM, 100 \n",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "chips.csv").write_bytes(text.encode())
    chip = find_chip("Acme A1 OAM", read_chips(tmp_path / "chips.csv"))
    assert (chip.chip, chip.peaks) == ("A1", {"FP16": 100})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("chip,fp61\nA1,100", "did you mean 'fp"),
        ("chip,fp16\nA1,-5", "fp16 is '-5'"),
        ("chip,fp16\nA1,100 TFLOPS", "fp16 is '100 TFLOPS'"),
        ("chip,fp16\nA1,1,307", "more cells"),
        ("chip,fp32,fp16\nA1,100", "fewer cells"),
        ("chip,fp16,fp16\nA1,1,2", "twice"),
        ("name,fp16\nA1,100", "must name the columns"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, text, advice):
    (tmp_path / "chips.csv").write_text(text)
    with pytest.raises(UsageError, match=advice):
        read_chips(tmp_path / "chips.csv")
