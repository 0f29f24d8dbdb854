"""Huawei Ascend NPUs on CANN, through torch_npu."""

import re

from chipmark.base.plugins.accelerator import Accelerator
from chipmark.base.results.model import Device
from chipmark.vendors.ascend.dcmi import Dcmi

# The 310P and the first 910, in all its grades, compute FP32 products in FP16.
WITHOUT_FP32 = r"310|910(A|Pro|Premium|B$)"


class Ascend(Accelerator):
    name = "ascend"
    title = "Huawei Ascend NPUs on CANN"
    device_type = "npu"
    extension = "torch_npu"
    backend = "hccl"
    visible_variables = ("ASCEND_RT_VISIBLE_DEVICES",)
    tf32_switch = "npu.matmul.allow_hf32"  # HF32 stands in for TF32, and faces the same check
    lacks = {"FP64": "torch_npu casts FP64 to FP32"}

    pci = "19e5:d...:12"  # the zip engine of a Kunpeng processor has the same class
    tool = "npu-smi"

    homes = ("$ASCEND_HOME_PATH", "/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit")
    setup_script = "set_env.sh"
    variables = {"TORCH_NPU_FALLBACK_CPU_DISABLE": "1", "TRITON_ALL_BLOCKS_PARALLEL": "1"}
    sensor_seconds = 0.1

    def open_monitor(self) -> Dcmi:
        return Dcmi()

    def peer_access(self, source: Device, destination: Device) -> None:
        """torch_npu waits on the host around each peer copy, so pairs go through HCCL."""

    def describe(self, index: int) -> Device:
        if re.search(WITHOUT_FP32, self.module.get_device_properties(index).name):
            self.lacks = self.lacks | dict.fromkeys(
                ("FP32", "TF32"), "this chip computes FP32 in FP16"
            )
        # Its multiprocessors are the vector cores; matrix products run on the cube cores.
        cubes = getattr(self.module.get_device_properties(index), "cube_core_num", None)
        return super().describe(index).model_copy(update={"units": cubes or None})
