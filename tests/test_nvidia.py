"""The nvidia vendor's reading of NVML, on a stand-in. test_gpu.py runs the real one."""

from types import SimpleNamespace

import pytest
import torch

from chipmark import Device
from chipmark.vendors.nvidia import Nvidia, nvml


class NotSupported(Exception):
    pass


class Library:
    NVMLError = NotSupported
    c_nvmlGpuFabricInfoV_t = None  # an older binding

    def __init__(self, answers):
        self.answers = answers

    def __getattr__(self, name):
        def query(handle=None, *_):
            if name == "nvmlDeviceGetHandleByUUID":
                return handle
            if (name[4:], handle) not in self.answers:
                raise NotSupported
            return self.answers[name[4:], handle]

        return query


@pytest.fixture
def library(monkeypatch):
    def install(answers):
        monkeypatch.setattr(nvml, "_library", lambda: None if answers is None else Library(answers))
        nvml._handle.cache_clear()

    yield install
    nvml._handle.cache_clear()


def test_devices_are_joined_by_uuid_and_a_missing_reading_is_null(library):
    library(
        {
            ("DeviceGetPciInfo", "GPU-b"): SimpleNamespace(busId="00000000:3B:00.0"),
            ("DeviceGetPowerUsage", "GPU-a"): 1,
            ("DeviceGetPowerUsage", "GPU-b"): 650_000,
            ("DeviceGetCurrentClocksThrottleReasons", "GPU-b"): 0x84,
        }
    )
    device = nvml.complete(Device(index=0, name="NVIDIA H200", uuid="b"))
    assert (device.uuid, device.pci, device.partial) == ("GPU-b", "0000:3b:00.0", False)
    reading = Nvidia().sensors(device)
    assert (reading.power_w, reading.throttle) == (650, ["power_cap", "power_brake"])
    assert reading.clock_mhz is None and reading.processes is None


def test_without_the_library_there_are_no_readings(library):
    library(None)
    assert Nvidia().sensors(nvml.complete(Device(index=0, name="Tesla T4", uuid="a"))) is None


def test_a_slice_or_a_virtual_gpu_is_partial(library, monkeypatch):
    library({("DeviceGetVirtualizationMode", "GPU-v"): 2})
    assert nvml.complete(Device(index=0, name="NVIDIA A10", uuid="v")).partial
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-m")
    assert nvml.complete(Device(index=0, name="NVIDIA H200", uuid="m")).partial


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that sees no GPU")
def test_a_card_that_torch_cannot_use_is_an_error_and_not_the_cpu(cli, tmp_path, monkeypatch):
    binding = "NVMLError = OSError\nnvmlInit = lambda: None\nnvmlDeviceGetCount = lambda: 1"
    (tmp_path / "pynvml.py").write_text(binding)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = cli("run", "computation-FP32", "--json")
    assert (done.code, done.row()["status"]) == (1, "error")
    assert "driver" in done.row()["reason"] and "--vendor cpu" in done.row()["reason"]


def test_nvlink_is_a_class_of_its_own(library):
    library({("DeviceGetP2PStatus", "GPU-a"): 0, ("DeviceGetP2PStatus", "GPU-c"): 5})
    a, b, c = (Device(index=0, name="NVIDIA H200", uuid=f"GPU-{each}") for each in "abc")
    assert (Nvidia().topology(a, b), Nvidia().topology(c, b)) == ("bridged", None)


def test_in_exclusive_compute_mode_pairs_are_measured_by_messages(library, monkeypatch):
    monkeypatch.setattr(torch.cuda, "can_device_access_peer", lambda *_: True)
    library({("DeviceGetComputeMode", "GPU-a"): 0, ("DeviceGetComputeMode", "GPU-b"): 3})
    shared, exclusive = (Device(index=0, name="", uuid=f"GPU-{name}") for name in "ab")
    assert Nvidia().peer_access(shared, shared) and Nvidia().peer_access(shared, exclusive) is None


@pytest.mark.parametrize(
    ("capability", "triton", "backward", "offered"),
    [
        ((9, 0), ["3.6.0"], False, True),
        ((9, 0), ["3.6.0"], True, False),
        ((9, 0), ["3.9.0"], False, True),
        ((9, 0), ["3.5.1"], False, False),
        ((9, 0), ["3.10.0"], False, False),
        ((9, 0), [], False, False),
        ((10, 0), ["3.6.0"], False, False),
    ],
)
def test_the_gluon_kernel_is_offered_only_where_it_was_proved(
    monkeypatch, capability, triton, backward, offered
):
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: capability)
    installed = [SimpleNamespace(version=each) for each in triton]
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: installed)
    assert bool(Nvidia().attention_kernels(backward)) == offered
