"""AMD GPUs on ROCm, which answers as CUDA."""

import re
from collections.abc import Mapping

from chipmark.base.plugins import amdgpu
from chipmark.base.plugins.accelerator import Accelerator
from chipmark.base.plugins.monitor import Monitor
from chipmark.base.plugins.rocm_smi import RocmSmi
from chipmark.base.plugins.stacks import has_pci, torch_build, torch_has_library
from chipmark.base.results.model import Device
from chipmark.vendors.amd import xgmi
from chipmark.vendors.amd.amd_smi import AmdSmi

# Some drivers give one name to two chips.
BY_UNITS: dict[tuple[str, int | None], str] = {
    ("AMD Instinct MI250X/MI250", 110): "MI250X",
    ("AMD Instinct MI300X VF", 304): "MI300X",
}


class Amd(Accelerator):
    name = "amd"
    title = "AMD GPUs on ROCm"
    device_type = "cuda"
    backend = "nccl"
    mpi_query = "MPIX_Query_rocm_support"
    visible_variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    torch_version_field = "hip"

    build_tag = "rocm"
    pci = "1002:(....:12|738[8ce]|740[8cf])"  # Instinct. Up to MI250X they pose as displays

    homes = ("$ROCM_PATH", "/opt/rocm", "/opt/rocm-*")
    # Wheels bring their own libraries, which those of another release must not shadow.
    search_paths = {"PATH": ["bin"]}
    variables = {"HIPBLASLT_ALLOW_TF32": "1"}  # older torch ignores its TF32 switch without it
    runtime, bus_function = ("libamdhip64.so",), "hipDeviceGetPCIBusId"

    def has_own_build(self) -> bool:
        if re.search(r"\+das|dtk", torch_build()):  # Hygon's fork of ROCm
            return False
        return super().has_own_build() or (torch_has_library("libtorch_hip.so") and has_pci("1002"))

    def start(self) -> None:
        super().start()
        if getattr(self.module.get_device_properties(0), "gcnArchName", "").startswith("gfx94"):
            self.fp8 = "float8_e4m3fnuz"  # MI300's own

    def devices(self) -> list[Device]:
        devices = super().devices()
        for device in devices:
            device.overclockable = "Radeon" in device.name
            device.chip = BY_UNITS.get((device.name, device.units))
            amdgpu.identify(device)
            if not device.partial:
                xgmi.add_links(device)
        return devices

    def open_monitor(self) -> Monitor:
        monitor = RocmSmi("rocm-smi")
        return monitor if monitor.dies else AmdSmi()

    def counters(self, device: Device) -> Mapping[str, int]:
        return amdgpu.counters(device)
