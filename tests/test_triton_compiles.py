"""The installed Triton compiles the shipped kernels for Hopper. That needs no GPU."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from chipmark.base.plugins.registry import Registry
from chipmark.vendors import nvidia

pytestmark = pytest.mark.slow
TUNED = Path(nvidia.__file__).parent / "tuned"


@pytest.fixture
def assembly(monkeypatch):
    """Compile a kernel as `compile_ahead` would, and give its PTX."""
    triton = pytest.importorskip("triton", minversion="3.6")
    from triton.backends.compiler import GPUTarget

    if torch.cuda.is_available():
        pytest.skip("test_gpu.py runs the kernels")
    driver = Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # as in a worker
    return lambda kernel, *a, **k: kernel.warmup(*a, grid=(1,), **k).asm["ptx"]


@pytest.mark.parametrize(
    ("case", "instructions"),
    [
        ("computation-peak", ["wgmma.mma_async", "fma.rn.f32", "fma.rn.f64"]),
        ("main_memory-bandwidth", ["ld.global", "st.global"]),
        ("model-decode", ["fma.rn.f32"]),
    ],
)
@pytest.mark.parametrize("chip", ["H100", "H200"])
def test_the_shipped_kernels_use_the_instructions_that_they_count(
    assembly, chip, case, instructions
):
    (entry,) = TUNED.glob(f"*{chip}*_{case}.json")
    calls = Registry().cases[case].compilations(json.loads(entry.read_text())["choice"])
    code = "".join(assembly(*call.args, **call.keywords) for call in calls)
    assert [each for each in instructions if each not in code] == []


def test_the_attention_kernel_compiles_wherever_it_is_offered(assembly, monkeypatch):
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: nvidia.HOPPER)
    if not nvidia.Nvidia().attention_kernels(False):
        pytest.skip("the kernel is not offered with this Triton")
    from chipmark.vendors.nvidia.hopper_attention import _forward, _in_blocks

    tensor = torch.zeros(1, 4, 512, 128, dtype=torch.bfloat16)
    inputs = [_in_blocks(tensor, rows) for rows in (64, 128, 128)]
    code = assembly(_forward, *inputs, tensor, 4, 1, num_warps=4)
    assert "cp.async.bulk.tensor" in code and "wgmma.mma_async" in code
