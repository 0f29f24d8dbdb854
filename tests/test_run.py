"""`chipmark run` and `chipmark.run()` on one host, as a user runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import chipmark

SLEEP = ("run", "sim-sleep", "--vendor", "sim", "--json", "--set", "iters=3")


def test_a_quick_run_on_the_cpu(cli):
    done = cli("run", "--vendor", "cpu", "--env", "quick", env={"COLUMNS": "80"})
    assert done.code == 0, done.out + done.err
    assert max(map(len, done.out.splitlines())) <= 80
    (path,) = Path("results").iterdir()
    result = chipmark.load(path)
    rows = {row.case: row for row in result.results}
    assert result.complete and result.vendor == "cpu" and not result.findings
    for name in (
        "computation-FP64",
        "computation-FP32",
        "computation-BF16",
        "main_memory-bandwidth",
    ):
        assert rows[name].value > 0 and rows[name].quick and name in done.out
    assert not rows["main_memory-capacity"].quick
    assert "--ranks 2" in rows["interconnect-P2P_intraserver"].reason
    assert "--hosts" in rows["interconnect-MPI_interserver"].reason


@pytest.mark.slow
def test_the_python_api_and_two_runs_keep_two_files():
    results = [chipmark.run("computation-fp32", vendor="cpu", settings={"iters": 2}) for _ in "ab"]
    assert len(list(Path("results").iterdir())) == 2
    (row,) = results[0].results
    assert (row.status, row.steps, row.settings["iters"], results[0].exit_status) == ("ok", 2, 2, 0)
    assert chipmark.load(results[0].path).results == results[0].results


def test_a_plugins_dataclass_of_tensors_does_not_import_torch():
    script = """
from __future__ import annotations
import dataclasses, sys
from chipmark.base.lazy import torch
@dataclasses.dataclass
class Buffers:
    a: torch.Tensor
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
def test_the_supervisor_and_the_look_ups_never_import_torch():
    script = """
import sys, chipmark
from chipmark.base.cli.main import app
chipmark.run("main_memory-capacity", vendor="cpu", settings={"size": "1MiB"}, out="a.json")
for command in ("--help", "list", "chip T4", "report a.json", "compare a.json a.json"):
    app(command.split(), standalone_mode=False)
import chipmark.base.run.agent
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_case_asked_for_by_name_must_not_be_skipped(cli):
    done = cli(
        "run",
        "computation-TF32",
        "computation-FP32",
        "--vendor",
        "cpu",
        "--json",
        "--set",
        "iters=1",
    )
    assert [row["status"] for row in done.rows()] == ["skipped", "ok"]
    assert done.code == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["computation-FP61"], "did you mean"),
        (["--vendor", "iluvatar"], "found: "),
        (["--set", "iters"], "KEY=VALUE"),
        (["--vendor", "cpu", "--devices", "3"], "no device 3"),
        (["--out", "/proc/nowhere/result.json"], "cannot write"),
        (["--out", "."], "cannot write"),
        (["--baseline", "missing.json"], "missing.json"),
    ],
)
def test_a_bad_command_is_refused_in_one_line_and_loses_nothing(cli, arguments, words):
    Path("old.json").write_text("earlier")
    done = cli("run", "--out", "old.json", *arguments)
    assert (done.code, done.out) == (2, "")
    assert words in done.err and len(done.err.splitlines()) == 1
    assert Path("old.json").read_text() == "earlier"


def test_devices_and_ranks(cli):
    done = cli(*SLEEP, "--devices", "2,0", "--ranks", "3", sim={"devices": 3})
    assert [(row["rank"], row["device"], row["shared"]) for row in done.rows()] == [
        (0, 2, True),
        (1, 0, False),
        (2, 2, True),
    ]


def test_like_chips_run_one_shape_and_the_vendor_may_not_set_loop_counts(cli):
    sim = {"devices": 2, "defaults": {"k": 96, "iters": 1}, "reading": {"power_w": 250}}
    rows = cli(
        "run", "computation-FP32", "--vendor", "sim", "--env", "quick", "--json", sim=sim
    ).rows()
    assert rows[0]["settings"] == rows[1]["settings"]
    assert (rows[0]["settings"]["k"], rows[0]["settings"]["iters"]) == (96, None)
    assert rows[0]["telemetry"]["power_w"]["mean"] == 250


def test_setup_and_variables_reach_fresh_workers_and_only_safe_ones_are_recorded(cli):
    Path("site").mkdir()
    Path("site/env.sh").write_bytes(
        b"\xef\xbb\xbfecho hello\r\nexport FROM_SCRIPT=yes MINE=script\r\n"
    )
    Path("site/my.yaml").write_text(
        """
setup: env.sh
variables: {MINE: top, NCCL_ALGO: Ring, NCCL_TOKEN: hunter2}
cases:
  computation-FP32: {variables: {MINE: "own; $(x)"}}
"""
    )
    fault = {"do": "run", "command": 'echo "$FROM_SCRIPT $MINE" >> seen'}
    done = cli(*SLEEP, "computation-FP32", "--env", "site/my.yaml", sim={"faults": [fault]})
    assert done.code == 0, done.err
    assert set(Path("seen").read_text().splitlines()) == {"yes top", "yes own; $(x)"}
    assert done.result["hosts"][0]["variables"]["NCCL_ALGO"] == "Ring"
    assert "hunter2" not in done.out


def test_workers_let_triton_fuse_multiply_adds(cli):
    sim = {"faults": [{"do": "run", "command": "echo $TRITON_DEFAULT_FP_FUSION > seen"}]}
    done = cli(*SLEEP, sim=sim, env={"TRITON_DEFAULT_FP_FUSION": "0"})
    assert (done.code, Path("seen").read_text()) == (0, "1\n")


def test_variables_are_set_before_the_worker_starts(cli):
    Path("sitecustomize.py").write_text("open('started', 'w')")
    path = f"{Path.cwd()}:{os.environ['PYTHONPATH']}"
    Path("my.yaml").write_text(json.dumps({"variables": {"PYTHONPATH": path}}))
    assert cli(*SLEEP, "--env", "my.yaml").code == 0
    assert Path("started").exists()


def test_the_working_directory_is_not_imported_and_the_users_search_path_wins(cli):
    for name in ("random", "torch", "pydantic"):
        Path(f"{name}.py").write_text("raise SystemExit('imported from the working directory')")
    Path("my.yaml").write_text("variables: {LD_LIBRARY_PATH: /b}")
    sim = {"faults": [{"do": "run", "command": "echo $LD_LIBRARY_PATH > seen"}]}
    done = cli(*SLEEP, "--env", "my.yaml", sim=sim, env={"LD_LIBRARY_PATH": "/a:/b"})
    assert done.code == 0, done.err
    assert Path("seen").read_text() == "/b\n"


def test_a_setup_script_that_fails_is_named(cli):
    Path("env.sh").write_text("module load nothing\n")
    Path("my.yaml").write_text("setup: env.sh")
    done = cli(*SLEEP, "--env", "my.yaml")
    assert done.code == 1 and "env.sh failed" in done.row()["reason"]


@pytest.mark.parametrize(("peak", "status"), [(1.1, "ok"), (0.1, "wrong")])
def test_a_users_chip_gives_a_percentage_and_a_figure_far_above_it_is_no_pass(cli, peak, status):
    Path("my.yaml").write_text(f"chips: {{Sim One: {{memory_gbps: {peak}, grade: A}}}}")
    row = cli(*SLEEP, "--env", "my.yaml").row()
    assert row["status"] == status
    if status == "ok":
        assert row["percent_of_peak"] == pytest.approx(100 * row["value"] / peak, abs=0.1)
    else:
        assert row["value"] is None


def test_info(cli):
    (host,) = cli("info", "--vendor", "sim", "--json", sim={"devices": 2}).result["hosts"]
    assert [device["name"] for device in host["devices"]] == ["Sim One"] * 2
    assert "torch" in host["software"]


def test_tuning_stores_what_later_runs_use_and_a_damaged_entry_is_passed_over(cli):
    case = ("computation-FP32", "--vendor", "sim", "--set", "seconds=0.05")
    cheat = {"faults": [{"do": "kernel", "cheat": True}]}
    assert cli("tune", *case, sim=cheat).code == 0
    (entry,) = Path("data/chipmark/tuned").iterdir()
    stored = json.loads(entry.read_text())
    assert stored["choice"]["kernel"] == "torch" and "torch" in stored["software"]
    assert cli("run", *case, "--json").row()["choice"] == {**stored["choice"], "origin": "user"}

    entry.write_text(entry.read_text()[:50])
    done = cli("run", *case, "--json")
    assert done.row()["choice"]["origin"] == "screening" and "it is damaged" in done.err
