"""The package that `new-vendor` writes, and the example of docs/adding-a-chip.md."""

import ast
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from plugin_tools import ACME, distribution, needs_python_backend, program, python_path, write

import chipmark
from chipmark import UsageError, Vendor
from chipmark.base.authoring.device_checks import CHECK_PREFIX, CHECKS
from chipmark.base.authoring.scaffold import write_package
from chipmark.base.plugins.accelerator import Accelerator

CASE_GUIDE = (Path(__file__).parents[1] / "docs/adding-a-case.md").read_text()
GUIDE = (Path(__file__).parents[1] / "docs/adding-a-chip.md").read_text()


def test_the_new_package_installs_and_passes_its_own_tests(cli, tmp_path, monkeypatch):
    assert cli("new-vendor", "acme").code == 0
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--no-build-isolation", "--target=site", "./chipmark-acme"], check=True)
    monkeypatch.setenv("PYTHONPATH", python_path(tmp_path / "site")["PYTHONPATH"])

    listed = {each["name"]: each for each in cli("list", "--json").result["vendors"]}
    assert not listed["acme"]["detected"]
    assert cli("chip", "Acme Example OAM", "--json").result["peaks"]["FP16"] == 100
    own_tests = [sys.executable, "-m", "pytest", "-q", "chipmark-acme/tests"]
    done = subprocess.run(own_tests, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["acme", "Big-Chip", "x_2"])
def test_the_new_class_is_short(tmp_path, name):
    (module,) = write_package(name, tmp_path).glob("*/__init__.py")
    (node,) = [each for each in ast.parse(module.read_text()).body if type(each) is ast.ClassDef]
    assert node.end_lineno - node.lineno < 30
    assert f'name = "{name.lower()}"' in module.read_text()


@pytest.mark.parametrize("name", ["", "9lives", "../up", "two words", "a--b", "NVIDIA", "x" * 41])
def test_a_name_that_cannot_work_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="name"):
        write_package(name, tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_left_alone(tmp_path):
    mine = write(tmp_path / "chipmark-acme/README.md", "mine")
    with pytest.raises(UsageError, match="exists"):
        write_package("acme", tmp_path)
    assert mine.read_text() == "mine"


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


@pytest.fixture
def example(tmp_path):
    """The guide's blocks, put together as it says."""
    module, method, _ = blocks(GUIDE)
    case = "\n\n".join(blocks(CASE_GUIDE))
    hook = "\n\n@chipmark.hookimpl"
    source = module.replace(hook, f"\n{textwrap.indent(method, '    ')}{hook}") + case
    write(tmp_path / "site/chipmark_acme/__init__.py", source)
    write(tmp_path / "site/chipmark_acme/chips.csv", re.search(r"```csv\n(.*?)```", GUIDE, re.S)[1])
    distribution(tmp_path / "site", "chipmark-acme", module="chipmark_acme")
    return python_path(tmp_path / "site", ACME)


@needs_python_backend
def test_the_example_passes_its_checks_with_its_kernel(cli, example):
    done = cli("check-vendor", "acme", "--json", env=example)
    assert done.code == 0, done.out
    checks = {each["check"]: each for each in done.result["checks"]}
    assert {name for name, each in checks.items() if each["status"] != "ok"} == {
        "telemetry",
        "counters",
        "graph",
        "attention",
        "FP64",
    }
    assert Path("gemm-ran").exists()
    assert "peaks of A1" in checks["devices"]["detail"]


@needs_python_backend
def test_the_examples_cases_run(cli, example):
    arguments = ("activation-*", "host-broadcast", "--vendor", "acme", "--env", "quick", "--json")
    done = cli("run", *arguments, "--set", "tolerance=0.99", env=example)
    assert [row["status"] for row in done.rows()] == ["ok"] * 5
    assert len(done.rows("activation-sweep")[0]["points"]) == 3


def test_the_examples_monitor_reads_its_tool(tmp_path, monkeypatch):
    cards = [
        {"id": 4, "bus": "0000:3b:00.0", "serial": "S", "milliwatts": 9000, "double_bit_errors": 2}
    ]
    program(tmp_path / "bin/acme-smi", f"print({json.dumps(cards)!r})")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    exec(blocks(GUIDE)[2], names := {})
    vendor = names["WatchedAcme"]()
    (device,) = vendor.devices()
    assert (device.serial, vendor.sensors(device).power_w) == ("S", 9)
    assert vendor.counters(device) == {"ecc_uncorrected": 2}


def test_the_guides_name_every_field_and_use_public_names():
    fields = [
        *chipmark.Device.model_fields,
        *chipmark.Reading.model_fields,
        *chipmark.Figure.model_fields,
    ]
    assert [name for name in fields if f"`{name}`" not in GUIDE + CASE_GUIDE] == []
    imports = re.findall(r"from (chipmark\S*) import", "".join(blocks(GUIDE + CASE_GUIDE)))
    assert set(imports) == {"chipmark.base.lazy"}


def test_the_guide_names_every_hook_and_check():
    hooks = {*vars(Vendor), *Vendor.__annotations__, *Accelerator.__annotations__}
    names = [*hooks, *(name.removeprefix(CHECK_PREFIX) for name in CHECKS)]
    assert [name for name in names if name[0] != "_" and not re.search(f"`{name}[`(]", GUIDE)] == []
