"""The built-in vendors' device hooks, on a stand-in for torch with only what each stack has."""

import sys
from functools import reduce
from types import SimpleNamespace as Fake

import pytest

from chipmark.base.plugins.chips import identify
from chipmark.base.plugins.registry import Registry

GIB = 1 << 30


def device_module(count=2, **facts):
    properties = Fake(name="Chip", total_memory=64 * GIB, **facts)
    return Fake(
        is_available=lambda: count > 0,
        device_count=lambda: count,
        current_device=lambda: 0,
        get_device_properties=lambda index: properties,
    )


@pytest.fixture
def started(monkeypatch):
    monkeypatch.setenv("PATH", "")  # no monitoring tool

    def start(name, module, version=None, **rest):
        vendor = Registry().vendor(name)
        torch = Fake(__version__="2.8.0", version=Fake(**version or {}), **rest)
        setattr(torch, vendor.device_type, module)
        monkeypatch.setitem(sys.modules, "torch", torch)
        monkeypatch.setattr("chipmark.base.plugins.accelerator.torch_build", lambda: "2.8.0")
        if vendor.extension:
            monkeypatch.setitem(sys.modules, vendor.extension, Fake(__version__="1.2"))
        vendor.start()
        return vendor

    return start


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        *(
            (name, "backends.cuda.matmul.allow_tf32")
            for name in ("amd", "dcu", "metax", "kunlunxin")
        ),
        ("intel", "backends.mkldnn.allow_tf32"),
        ("ascend", "npu.matmul.allow_hf32"),
        ("cambricon", "backends.mlu.matmul.allow_tf32"),
        ("mthreads", "backends.mudnn.allow_tf32"),
    ],
)
def test_the_precision_switch_is_the_vendors_own(started, name, switch):
    backends = Fake(cuda=Fake(matmul=Fake()), mlu=Fake(matmul=Fake()), mkldnn=Fake(), mudnn=Fake())
    module = Fake(**vars(device_module()), matmul=Fake())
    vendor = started(name, module, {"hip": "6.4", "maca": "3.3"}, backends=backends)
    for allowed in (True, False):
        vendor.allow_tf32(allowed)
        assert reduce(getattr, switch.split("."), sys.modules["torch"]) is allowed


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("amd", "HIP out of memory. Tried to allocate 2.00 GiB"),
        ("intel", "XPU out of memory. Tried to allocate 2.00 GiB"),
        ("intel", "Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)"),
        ("apple", "MPS backend out of memory (MPS allocated: 9.00 GB)"),
        ("apple", "Invalid buffer size: 64.00 GB"),
        ("ascend", "NPU out of memory. Tried to allocate 2.00 GiB"),
        ("cambricon", "MLU out of memory. Tried to allocate 2.00 GiB"),
        ("mthreads", "MUSA out of memory. Tried to allocate 2.00 GiB"),
    ],
)
def test_out_of_memory_is_told_from_other_errors(name, text):
    vendor = Registry().vendor(name)
    assert vendor.is_out_of_memory(RuntimeError(text))
    assert not vendor.is_out_of_memory(RuntimeError("an illegal memory access was encountered"))


@pytest.mark.parametrize("name", ["amd", "dcu", "metax"])
def test_another_makers_cuda_device_is_refused(started, name):
    with pytest.raises(RuntimeError, match="is not a build for"):
        started(name, device_module(), {"cuda": "12.9", "hip": None})


def test_a_missing_driver_is_an_error_with_the_cause(started):
    with pytest.raises(RuntimeError, match="driver is missing or does not match"):
        started("mthreads", device_module(count=0))


@pytest.mark.parametrize(("uuid", "count"), [("0000-00-00", 1), ("1234-56-78", 2)])
def test_a_uuid_that_tells_no_device_apart_is_dropped(started, uuid, count):
    module = device_module(count, uuid=uuid, cube_core_num=24, multi_processor_count=48)
    vendor = started("ascend", module)
    assert [(each.uuid, each.units) for each in vendor.devices()] == [(None, 24)] * count
    assert vendor.software() == {"torch": "2.8.0", "torch_npu": "1.2"}


@pytest.mark.parametrize(
    ("arch", "fp8"), [("gfx942:sramecc+:xnack-", "float8_e4m3fnuz"), ("gfx950", "float8_e4m3fn")]
)
def test_amds_fp8_type_follows_the_chip(started, arch, fp8):
    assert started("amd", device_module(gcnArchName=arch), {"hip": "6.4"}).fp8 == fp8


@pytest.mark.parametrize(
    ("name", "field"), [("amd", "is_integrated"), ("intel", "is_integrated_gpu")]
)
@pytest.mark.parametrize("integrated", [True, False])
def test_an_integrated_gpu_shares_the_hosts_memory(started, name, field, integrated):
    vendor = started(name, device_module(**{field: integrated}), {"hip": "6.4"})
    assert vendor.shared_memory is integrated


def test_intel_without_mem_get_info_counts_what_torch_holds(started):
    module = device_module(gpu_subslice_count=64, last_level_cache_size=GIB // 8)
    module.memory_reserved = lambda index: 4 * GIB
    vendor = started("intel", module)
    device = vendor.devices()[0]
    assert (device.units, device.cache_bytes, vendor.free_memory(device)) == (
        64,
        GIB // 8,
        60 * GIB,
    )


def test_apple_needs_only_the_calls_that_mps_has(started):
    calls = []
    mps = Fake(
        synchronize=lambda: calls.append("synchronize"),
        recommended_max_memory=lambda: 5000,
        driver_allocated_memory=lambda: 1000,
    )
    vendor = started("apple", mps, backends=Fake(mps=Fake(is_available=lambda: True)))
    (device,) = vendor.devices()
    vendor.select(device, 0, 1)
    with vendor.side_queue(device)():
        assert vendor.elapsed(vendor.mark(device), vendor.mark(device)) >= 0
    assert calls == ["synchronize"] * 2
    assert (vendor.shared_memory, vendor.free_memory(device)) == (True, 4000)


def test_intels_uuid_gives_the_bus(started):
    intel = started("intel", device_module(1, uuid="8680d50b-2f00-0100-9a00-000000000002"))
    assert intel.devices()[0].pci == "0001:9a:00.0"


@pytest.mark.parametrize(
    ("name", "lacks"), [("Ascend310P3", True), ("Ascend910A", True), ("Ascend910B3", False)]
)
def test_early_ascends_lack_fp32(started, name, lacks):
    module = device_module(1)
    module.get_device_properties(0).name = name
    ascend = started("ascend", module)
    ascend.devices()
    assert ("FP32" in ascend.lacks, "TF32" in ascend.lacks) == (lacks, lacks)


@pytest.mark.parametrize(("units", "chip"), [(110, "MI250X"), (104, "MI250")])
def test_an_ambiguous_amd_name_is_settled_by_the_units(started, units, chip):
    module = device_module(1, multi_processor_count=units)
    module.get_device_properties(0).name = "AMD Instinct MI250X/MI250"
    amd = started("amd", module, {"hip": "6.4"})
    assert identify(amd.devices()[0], amd.chips(), "amd").chip == chip
