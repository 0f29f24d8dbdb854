"""Moore Threads GPUs on MUSA, through torch_musa."""

from chipmark.base.plugins.accelerator import Accelerator
from chipmark.vendors.mthreads.mtml import Mtml


class MooreThreads(Accelerator):
    name = "mthreads"
    title = "Moore Threads GPUs on MUSA"
    device_type = "musa"
    extension = "torch_musa"
    backend = "mccl"
    visible_variables = ("MUSA_VISIBLE_DEVICES",)
    tf32_switch = "backends.mudnn.allow_tf32"

    pci = "1ed5:....:(0302|0380|12)"  # not a desktop's VGA card

    home_variable = "MUSA_HOME"
    homes = ("/usr/local/musa",)
    search_paths = {"PATH": ["bin"], "LD_LIBRARY_PATH": ["lib"]}
    runtime, bus_function = ("libmusart.so",), "musaDeviceGetPCIBusId"
    sensor_seconds = 0.1

    def open_monitor(self) -> Mtml:
        return Mtml()
