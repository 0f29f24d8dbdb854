"""A vendor that is told as data: where its stack lies, how to know it, and which tool reads it."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from pathlib import Path

from chipmark.base.lazy import torch
from chipmark.base.plugins import native
from chipmark.base.plugins.monitor import Monitor
from chipmark.base.plugins.stacks import first_folder, has_pci, prepend, torch_build
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Device
from chipmark.base.results.sensors import Reading


class Accelerator(Vendor):
    # Any one of these, or an installed `extension`, claims the machine.
    build_tag: str | None = None  # a regular expression, sought in torch's version
    pci: str | None = None  # one for `vendor:device:class`; data-centre parts only
    tool: str | None = None  # a program that only this vendor's driver brings

    homes: Sequence[str] = ()  # where the stack may lie: `$VARIABLE` or a path pattern
    home_variable: str | None = None  # is set to the one found
    search_paths: Mapping[str, Sequence[str]] = {}  # variable: folders, from the home
    setup_script: str | None = None  # from the home
    variables: Mapping[str, str] = {}

    torch_version_field: str | None = None  # of torch.version, which only its own builds fill
    tf32_switch: str | None = None  # its path from `torch`
    runtime: Sequence[str] = ()  # how the names of its runtime library may start
    bus_function: str = "cudaDeviceGetPCIBusId"  # in that library
    sensor_seconds = 0.25  # each reading starts a process

    @property
    def home(self) -> Path | None:
        own = [f"${self.home_variable}"] if self.home_variable else []
        return first_folder(*own, *self.homes)

    def has_own_build(self) -> bool:
        return bool(self.build_tag and re.search(self.build_tag, torch_build()))

    def detect(self) -> bool:
        masks = [os.environ.get(name) for name in self.visible_variables]
        if self.device_type == "cuda" and {"", "-1"} & set(masks):  # the user hid every device
            return False
        # Hardware counts even where torch cannot use it: the run must fail, not measure the CPU.
        return bool(
            super().detect()
            or self.has_own_build()
            or (self.pci and has_pci(self.pci))
            or (self.tool and shutil.which(self.tool, path=self.environment().get("PATH")))
        )

    def environment(self) -> Mapping[str, str]:
        variables, home = dict(self.variables), self.home
        if home is None:
            return variables
        if self.home_variable:
            variables[self.home_variable] = str(home)
        for name, folders in self.search_paths.items():
            variables |= prepend(name, *(home / folder for folder in folders))
        return variables

    def scripts(self) -> Sequence[Path]:
        script = self.home / self.setup_script if self.home and self.setup_script else None
        return [script] if script and script.is_file() else []

    def start(self) -> None:
        os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)  # it would overrule the cases
        # Several makers answer as torch.cuda, so a device that answers may be another's.
        field = self.torch_version_field
        if field and not getattr(torch.version, field, None) and not self.has_own_build():
            raise RuntimeError(
                f"torch {torch.__version__} is not a build for {self.title}: install the "
                "vendor's, or measure something else with --vendor"
            )
        super().start()

    def allow_tf32(self, allowed: bool) -> None:
        if self.tf32_switch is None:
            super().allow_tf32(allowed)
            return
        *path, name = self.tf32_switch.split(".")
        setattr(reduce(getattr, path, torch), name, allowed)

    def open_monitor(self) -> Monitor:
        """Its monitoring tool. The default one knows no device."""
        return Monitor()

    @cached_property
    def _monitor(self) -> Monitor:
        return self.open_monitor()

    def describe(self, index: int) -> Device:
        device = super().describe(index)
        for prefix in self.runtime:  # torch gives no bus ID before 2.8
            device.pci = device.pci or native.bus_of(
                native.loaded(prefix), self.bus_function, index
            )
        return device

    def devices(self) -> list[Device]:
        masks = (os.environ.get(name) for name in self.visible_variables)
        return self._monitor.join(super().devices(), list(filter(None, masks)))

    def software(self) -> dict[str, str]:
        field = self.torch_version_field or ""
        versions = {
            "torch": torch_build(),
            field: getattr(torch.version, field, None),
            "driver": self._monitor.driver,
        }
        if self.extension:
            versions[self.extension] = getattr(sys.modules[self.extension], "__version__", None)
        return {name: str(version) for name, version in versions.items() if version}

    def sensors(self, device: Device) -> Reading | None:
        return self._monitor.read(device)

    def counters(self, device: Device) -> Mapping[str, int]:
        return self._monitor.counters(device)
