"""What a worker reports about its host."""

from __future__ import annotations

import platform
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from typing import get_args

import psutil

from chipmark.base import machine, network, pci
from chipmark.base.lazy import torch
from chipmark.base.measure.transports import MPI_TUNING
from chipmark.base.plugins.chips import Chip, identify, pcie_peak
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Device, Host, Topology

# Results get passed around, so only variables that are known to hold no secret are recorded.
RECORDED_VARIABLES = (
    "CUDA_DEVICE_ORDER",
    "GLOO_SOCKET_IFNAME",
    "MKL_NUM_THREADS",
    "NCCL_ALGO",
    "NCCL_IB_DISABLE",
    "NCCL_IB_HCA",
    "NCCL_MNNVL_ENABLE",
    "NCCL_NET",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_PROTO",
    "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_IFNAME",
    "OMP_NUM_THREADS",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_TUNABLEOP_ENABLED",
    "SLURMD_NODENAME",
    "SLURM_GPUS_ON_NODE",
    "SLURM_JOB_ID",
    "UCX_NET_DEVICES",
    "UCX_TLS",
    *MPI_TUNING,
)


def describe_host(vendor: Vendor, user_chips: Sequence[Chip], variables: Mapping[str, str]) -> Host:
    chips = [*vendor.chips(), *user_chips]
    software = {"python": platform.python_version(), "torch": str(torch.__version__)}
    with suppress(metadata.PackageNotFoundError):
        software["triton"] = metadata.version("triton")
    recorded = (*RECORDED_VARIABLES, *vendor.visible_variables)
    adapters = network.rdma_adapters()
    devices = [_wired(identify(each, chips, vendor.name), adapters) for each in vendor.devices()]
    return Host(
        name=socket.gethostname(),
        hostname=socket.gethostname(),
        machine=machine.identity(),
        system=platform.platform(),
        processor=machine.processor_name(),
        memory_bytes=psutil.virtual_memory().total,
        software=software | vendor.software(),
        variables={name: variables[name] for name in recorded if name in variables},
        rdma=list(adapters),
        ports=network.ports(),
        cards_on_bus=pci.count_alike(devices[0].pci) if devices else None,
        devices=devices,
        notes=list(vendor.notes(devices)),
    )


def _wired(device: Device, adapters: Mapping[str, str]) -> Device:
    """With its slot and its rail, unless the vendor has given them."""
    device.passed_through = pci.folder(device.pci) is not None and machine.is_virtual()
    if device.slot_width is None and device.on_pcie:
        device.slot_width, device.slot_gen = pci.slot(device.pci)
    # A guest's port is emulated, and may claim less than the real one carries.
    if (peak := device.peaks.get("host_link_gbps")) and not device.passed_through:
        in_slot = pcie_peak(peak, device.slot_width, device.slot_gen)
        device.peaks = {**device.peaks, "host_link_gbps": in_slot}
    paths = {name: pci.path_between(device.pci, address) for name, address in adapters.items()}
    known = [(get_args(Topology).index(path), name) for name, path in paths.items() if path]
    if known and device.adapter is None:
        device.adapter = min(known)[1]
        device.adapter_path = paths[device.adapter]
    return device
