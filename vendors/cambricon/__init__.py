"""Cambricon MLUs on Neuware, through torch_mlu."""

from chipmark.base.plugins.accelerator import Accelerator
from chipmark.vendors.cambricon.cndev import Cndev


class Cambricon(Accelerator):
    name = "cambricon"
    title = "Cambricon MLUs on Neuware"
    device_type = "mlu"
    extension = "torch_mlu"
    backend = "cncl"
    visible_variables = ("MLU_VISIBLE_DEVICES",)
    tf32_switch = "backends.mlu.matmul.allow_tf32"
    lacks = {"FP64": "torch_mlu casts FP64 to FP32"}

    pci = "cabc:"
    tool = "cnmon"

    home_variable = "NEUWARE_HOME"
    homes = ("/usr/local/neuware",)
    search_paths = {"PATH": ["bin"], "LD_LIBRARY_PATH": ["lib64"]}
    # Or the CPU's figure would pass for the chip's.
    variables = {"ENABLE_FALLBACK_TO_CPU": "0", "ENABLE_MLU_FAIL_FALLBACK": "0"}
    runtime, bus_function = ("libcnrt.so",), "cnrtDeviceGetPCIBusId"
    sensor_seconds = 0.1

    def open_monitor(self) -> Cndev:
        return Cndev()
