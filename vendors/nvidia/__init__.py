"""NVIDIA GPUs: NVML for facts and telemetry, cuBLASLt and Gluon for faster kernels."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from importlib import metadata

from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step
from chipmark.base.plugins.stacks import has_module, has_pci, torch_build
from chipmark.base.plugins.vendor import Attention, Vendor
from chipmark.base.results.model import Device, Topology
from chipmark.base.results.sensors import Reading
from chipmark.vendors.nvidia import counters, cublaslt, nvml

PCI_GPU = "10de:....:03"  # any display or 3D controller of theirs
HOPPER = (9, 0)
# Gluon is experimental, and a barrier that meant something else in another release would hang.
TESTED_TRITON = ("3.6.", "3.7.", "3.8.", "3.9.")


def _hopper_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    """Imported late, since a quick check has no time to start Triton."""
    from chipmark.vendors.nvidia.hopper_attention import attend

    return attend(q, k, v, causal)


class Nvidia(Vendor):
    name = "nvidia"
    title = "NVIDIA GPUs"
    tested_on = "H100, H200"
    device_type = "cuda"
    backend = "nccl"
    mpi_query = "MPIX_Query_cuda_support"
    visible_variables = ("CUDA_VISIBLE_DEVICES",)
    # From the table in Stas Bekman's ml-engineering, measured with mamf-finder 4.
    published = {
        ("H100 SXM", "BF16"): (853, 786),
        ("H100 SXM", "FP8"): (1535, 1364),
        ("H200 SXM", "BF16"): (850, 755),
        ("H200 SXM", "FP8"): (1525, 1354),
    }
    kernel_tiles = {name: best.tile for name, best in cublaslt.BEST.items()}
    tiled_scales = True
    repeatable = True  # as cuBLAS promises on one stream

    def detect(self) -> bool:
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return False
        # Other makers' builds answer as CUDA too, and their machines may hold an NVIDIA card.
        other_build = re.search(r"\+(corex|rocm|metax|das|xpu)|dtk", torch_build())
        if other_build or has_module("torch_xmlir"):
            return False
        # A card whose driver is broken still counts: the run must fail, not measure the CPU.
        return has_pci(PCI_GPU) or nvml.has_devices()

    def start(self) -> None:
        # Either one would overrule the precision that a case asks for.
        for name in ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE"):
            os.environ.pop(name, None)
        super().start()
        torch.cuda.init()

    def devices(self) -> list[Device]:
        count = torch.cuda.device_count()
        if torch.cuda.is_initialized():  # torch may ask NVML, which counts MIG slices differently
            count = torch._C._cuda_getDeviceCount()
        return [self.describe(index) for index in range(count)]

    def notes(self, devices: Sequence[Device]) -> list[str]:
        seen = sum(not device.linkable for device in devices)
        if seen and (slices := nvml.count_slices()) > seen:
            advice = "choose another with CUDA_VISIBLE_DEVICES=MIG-UUID"
            return [f"CUDA shows {seen} of {slices} MIG slices, so the rest are left out: {advice}"]
        return []

    def describe(self, index: int) -> Device:
        device = nvml.complete(super().describe(index))
        device.overclockable = bool(re.search("GeForce|TITAN|RTX", device.name))
        return device

    def software(self) -> dict[str, str]:
        versions = {
            "cuda": torch.version.cuda,
            "driver": nvml.driver_version(),
            "cublaslt": cublaslt.version(),
        }
        return {name: str(version) for name, version in versions.items() if version}

    def matmul_kernels(
        self, precision: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> Mapping[str, Step]:
        return cublaslt.kernels(precision, a, b, out)

    def attention_kernels(self, backward: bool) -> Mapping[str, Attention]:
        return {"triton gluon": _hopper_attention} if not backward and self.trusts_triton() else {}

    def trusts_triton(self) -> bool:
        installed = metadata.distributions(name="triton")
        tested = any(each.version.startswith(TESTED_TRITON) for each in installed)
        return tested and torch.cuda.get_device_capability() == HOPPER

    def peer_access(self, source: Device, destination: Device) -> bool | None:
        # In exclusive compute mode, no process may open a device that another worker holds.
        if nvml.is_exclusive(source) or nvml.is_exclusive(destination):
            return None
        return super().peer_access(source, destination)

    def topology(self, first: Device, second: Device) -> Topology | None:
        return "bridged" if nvml.linked(first, second) else super().topology(first, second)

    def sensors(self, device: Device) -> Reading | None:
        return nvml.read(device)

    def counters(self, device: Device) -> Mapping[str, int]:
        return counters.read(device)
