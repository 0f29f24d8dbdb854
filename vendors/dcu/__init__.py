"""Hygon DCUs on DTK, a fork of ROCm, which answers as CUDA."""

from collections.abc import Mapping

from chipmark.base.plugins import amdgpu
from chipmark.base.plugins.accelerator import Accelerator
from chipmark.base.plugins.monitor import Monitor
from chipmark.base.plugins.rocm_smi import RocmSmi
from chipmark.base.plugins.stacks import first_folder, prepend
from chipmark.base.results.model import Device


class Dcu(Accelerator):
    name = "dcu"
    title = "Hygon DCUs on DTK"
    device_type = "cuda"
    backend = "nccl"
    visible_variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    torch_version_field = "hip"

    build_tag = r"\+das|dtk"
    pci = "1d94:....:(0b40|12)"  # Hygon's processors are full of other functions
    tool = "hy-smi"

    homes = ("$DTKROOT", "/opt/dtk", "/opt/dtk-*")
    setup_script = "env.sh"
    runtime, bus_function = ("libgalaxyhip.so", "libamdhip64.so"), "hipDeviceGetPCIBusId"

    def environment(self) -> Mapping[str, str]:
        driver = first_folder("/opt/hyhal")
        return prepend("PATH", driver / "bin") if driver else {}

    def open_monitor(self) -> Monitor:
        monitor = RocmSmi("hy-smi")
        return monitor if monitor.dies else RocmSmi("rocm-smi")

    def counters(self, device: Device) -> Mapping[str, int]:
        return amdgpu.counters(device)
