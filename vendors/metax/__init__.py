"""MetaX GPUs on MACA, which answers as CUDA."""

from chipmark.base.plugins.accelerator import Accelerator
from chipmark.vendors.metax.mxsml import Mxsml


class MetaX(Accelerator):
    name = "metax"
    title = "MetaX GPUs on MACA"
    device_type = "cuda"
    backend = "nccl"
    visible_variables = ("CUDA_VISIBLE_DEVICES", "MACA_VISIBLE_DEVICES")
    torch_version_field = "maca"

    build_tag = r"\+metax"
    pci = "9999:....:(03|12)"
    tool = "mx-smi"

    home_variable = "MACA_PATH"
    homes = ("/opt/maca",)
    search_paths = {"PATH": ["bin", "mxgpu_llvm/bin"], "LD_LIBRARY_PATH": ["lib", "mxgpu_llvm/lib"]}
    runtime, bus_function = ("libmcruntime.so",), "mcDeviceGetPCIBusId"
    sensor_seconds = 0.1

    def open_monitor(self) -> Mxsml:
        return Mxsml()
