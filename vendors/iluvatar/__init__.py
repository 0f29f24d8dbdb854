"""Iluvatar GPUs (BI-V150) on CoreX, which answers as CUDA."""

import os
from collections.abc import Mapping

from chipmark.base.plugins.accelerator import Accelerator
from chipmark.base.plugins.monitor import Monitor
from chipmark.vendors.iluvatar.ixml import Ixml
from chipmark.vendors.iluvatar.ixsmi import Ixsmi

PACKAGES = "lib64/python3/dist-packages"  # CoreX's own torch


class Iluvatar(Accelerator):
    name = "iluvatar"
    title = "Iluvatar GPUs on CoreX"
    device_type = "cuda"
    backend = "nccl"
    visible_variables = ("CUDA_VISIBLE_DEVICES",)
    # Trying would mislead: CoreX turns FP64 into zeros, and FP8 into INT8.
    lacks = {name: f"this chip has no {name}" for name in ("FP64", "TF32", "FP8")}

    build_tag = r"\+corex"
    pci = "1e3e:"
    tool = "ixsmi"

    homes = ("$COREX_HOME", "$COREX_ROOT", "/usr/local/corex", "/usr/local/corex-*")
    search_paths = {
        "PYTHONPATH": [PACKAGES],
        "LD_LIBRARY_PATH": ["lib64", "lib"],
        "PATH": ["bin", f"{PACKAGES}/bin"],
    }
    runtime = ("libcudart.so",)

    def environment(self) -> Mapping[str, str]:
        variables = dict(super().environment())
        added = variables.get("PYTHONPATH") != os.environ.get("PYTHONPATH")
        if added and self.has_own_build():  # the user's own CoreX torch must not be shadowed
            variables.pop("PYTHONPATH", None)
        return variables

    def open_monitor(self) -> Monitor:
        monitor = Ixml()
        return monitor if monitor.dies else Ixsmi()
