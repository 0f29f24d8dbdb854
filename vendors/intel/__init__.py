"""Intel GPUs, through torch's own XPU device."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from chipmark.base.plugins.accelerator import Accelerator
from chipmark.base.plugins.stacks import torch_build, torch_has_library
from chipmark.base.results.model import Device
from chipmark.vendors.intel.xpu_smi import XpuSmi


class Intel(Accelerator):
    name = "intel"
    title = "Intel GPUs"
    device_type = "xpu"
    backend = "xccl"
    visible_variables = ("ZE_AFFINITY_MASK",)
    tf32_switch = "backends.mkldnn.allow_tf32"

    build_tag = r"\+xpu"
    pci = "8086:(0bd[0-9ab]|0b69|0b6e|56c[01]):03"  # Data Center GPU Max and Flex

    homes = ("$ONEAPI_ROOT", "/opt/intel/oneapi")
    setup_script = "setvars.sh"
    variables = {"PYTORCH_ENABLE_XPU_FALLBACK": "0", "PYTORCH_XPU_FALLBACK_OP": ""}

    def has_own_build(self) -> bool:
        return super().has_own_build() or torch_has_library("libtorch_xpu.so")

    def scripts(self) -> Sequence[Path]:
        # Wheels bring their own runtime, which oneAPI's would shadow.
        needless = "+xpu" in torch_build() or "SETVARS_COMPLETED" in os.environ
        return [] if needless else super().scripts()

    def describe(self, index: int) -> Device:
        device, facts = super().describe(index), self.module.get_device_properties(index)
        device.units = getattr(facts, "gpu_subslice_count", None)
        device.cache_bytes = getattr(facts, "last_level_cache_size", None) or None
        # Level Zero builds the UUID from the IDs of maker, chip and revision, and the PCI address.
        if match := re.match(r"8680\w{4}-\w{4}-(\w\w)(\w\w)-(\w\w)(\w\w)-0(\d)", device.uuid or ""):
            low, high, bus, slot, function = match.groups()
            device.pci = device.pci or f"{high}{low}:{bus}:{slot}.{function}"
        return device

    def free_memory(self, device: Device) -> int:
        try:
            return super().free_memory(device)
        except (AttributeError, RuntimeError):  # not every torch and GPU can tell
            return (device.memory_bytes or 0) - int(self.module.memory_reserved(device.index))

    def open_monitor(self) -> XpuSmi:
        return XpuSmi()
