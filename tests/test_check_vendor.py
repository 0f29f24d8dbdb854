"""`chipmark check-vendor` passes sound plugins, and catches each planted fault."""

import json
import subprocess
import sys

import pytest
from acme.acme_vendors import FAULTS
from plugin_tools import ACME, VENDOR_HOOK, needs_python_backend, plugin, python_path

from chipmark.base.authoring.host_checks import check_host
from chipmark.base.errors import UsageError
from chipmark.base.plugins.registry import Registry
from chipmark.base.run.plan import make_plan

ON_THE_CPU = """
import os, pathlib, time
from chipmark.base.lazy import torch
class Broken(chipmark.Vendor):
    name = "broken"
    automatic = False
"""


def verdicts(done, status):
    checks = done.result["checks"]
    return {each["check"]: each["detail"] for each in checks if each["status"] == status}


@pytest.fixture
def broken(tmp_path, monkeypatch):
    """Install a vendor on the CPU device, with these lines in its class."""

    def install(*lines):
        body = "".join(f"    {line}\n" for line in lines)
        plugin(tmp_path / "site", "bad-plugin", ON_THE_CPU + body + VENDOR_HOOK.format("Broken()"))
        monkeypatch.setenv("PYTHONPATH", python_path(tmp_path / "site")["PYTHONPATH"])

    return install


@pytest.fixture(scope="module")
def caught():
    done = subprocess.run(
        [sys.executable, ACME / "acme_vendors.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@needs_python_backend
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_device_hook_is_caught(caught, fault):
    assert caught[fault].startswith("failed")
    assert FAULTS[fault][1] in caught[fault]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "check", "advice"),
    [
        ("import torch", "plugin", "bad-plugin imports torch as it loads"),
        ("def detect(self): return torch.cuda.is_available()", "detect", "imports torch before"),
        ("def synchronise(self, device): pass", "plugin", "did you mean 'synchronize'"),
        ("lacks = {'fp64': 'none'}", "plugin", "did you mean 'FP64'"),
        ("def environment(self): return {'THREADS': 4}", "environment", "must give strings"),
        ("def scripts(self): return [pathlib.Path('gone.sh')]", "scripts", "not gone.sh"),
        ("def chips(self): return 1 / 0", "chips", "ZeroDivisionError"),
        ("def detect(self): os._exit(3)", "detect", "status 3"),
    ],
)
def test_a_broken_host_hook_is_caught(broken, line, check, advice):
    broken(line)
    found, _ = check_host("broken", 60)
    (failure,) = [each for each in found if each.status == "failed"]
    assert failure.check == check
    assert advice in failure.detail


def test_a_plugin_that_hangs_as_it_loads_is_given_up(cli, broken):
    broken("time.sleep(3600)")
    done = cli("check-vendor", "broken", "--timeout", 1, "--json")
    assert done.code == 1
    assert "hung" in verdicts(done, "failed")["plugin"]


def test_a_device_hook_that_hangs_ends_the_checks(cli, broken):
    broken("def free_memory(self, device): time.sleep(3600)")
    done = cli("check-vendor", "broken", "--timeout", 4, "--json")
    assert done.code == 1
    assert list(verdicts(done, "failed")) == ["devices", "the rest"]
    assert "hung" in verdicts(done, "failed")["devices"]


def test_lower_precision_and_a_wrong_kernel_are_caught(cli, broken):
    broken(
        "def allow_tf32(self, allowed):",
        "    mm = vars(self).setdefault('mm', torch.mm)",
        "    low = lambda x: x.bfloat16().float() if x.dtype == torch.float32 else x",
        "    __import__('torch').mm = lambda a, b, out: mm(low(a), low(b), out=out)",
        "def matmul_kernels(self, precision, a, b, out):",
        "    return {'lazy': lambda: None} if precision == 'INT8' else {}",
    )
    done = cli("check-vendor", "broken", "--json")
    failed = verdicts(done, "failed")
    assert (done.code, done.result["ok"]) == (1, False)
    assert "where FP32 allows" in failed["FP32"] and "`allow_tf32`" in failed["FP32"]
    assert "kernel lazy" in failed["INT8"] and "`matmul_kernels`" in failed["INT8"]
    assert "FP64" in verdicts(done, "ok")


def test_a_wrong_timer_leaves_the_precisions_unjudged(cli, broken):
    broken("def elapsed(self, start, end): return 1000 * (end - start)")
    done = cli("check-vendor", "broken", "--json")
    assert list(verdicts(done, "failed")) == ["timer", "the rest"]


def test_a_vendor_that_is_not_here_fails_with_the_reason(cli):
    done = cli("check-vendor", "cambricon")
    assert done.code == 1
    assert "FAILED   start" in done.out and "cambricon is not on this machine" in done.out


def test_an_unknown_vendor_is_a_bad_command(cli):
    done = cli("check-vendor", "nvidea")
    assert done.code == 2
    assert "did you mean 'nvidia'" in done.err


def test_the_checks_are_no_cases_to_a_user():
    with pytest.raises(UsageError, match="unknown case"):
        make_plan(Registry(), ["check*"])


def test_the_cpu_vendor_passes(cli, tmp_path):
    done = cli("check-vendor", "cpu")
    assert done.code == 0, done.out
    assert "ok       FP32" in done.out and done.out.endswith("Nothing to fix.\n")
    assert not (tmp_path / "results").exists()


@pytest.mark.gpu
def test_the_nvidia_vendor_passes(cli):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs CUDA")
    done = cli("check-vendor", "nvidia", "--json")
    assert (done.code, verdicts(done, "failed")) == (0, {})
    assert {"telemetry", "out-of-memory", "backend", "TF32"} <= set(verdicts(done, "ok"))
