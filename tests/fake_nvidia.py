"""NVML and sysfs of an eight-GPU HGX H100 host, for the real `nvidia` plugin.

Bus IDs and fabric values are those of the captures in NVIDIA/k8s-test-infra. The four switches
take 4, 5, 5 and 4 links of each GPU, as in NVIDIA/nccl-tests#256. The files' formats are Linux's.
"""

import inspect
import os
from types import SimpleNamespace

import pynvml
import torch
from plugin_tools import write

from chipmark.base import machine
from chipmark.vendors.nvidia import cublaslt, nvml

BUSES = (0x53, 0x64, 0x75, 0x86, 0x97, 0xA8, 0xB9, 0xCA)
SWITCHES = [5] * 4 + [6] * 5 + [7] * 5 + [8] * 4


def uuid(index):
    return f"{index + 1:08x}-0000-4000-8000-000000000000"


class Nvml:
    """A handle is the GPU's index. A query that is not defined here is not supported."""

    NVMLError = pynvml.NVMLError
    c_nvmlGpuFabricInfoV_t = pynvml.c_nvmlGpuFabricInfoV_t
    c_nvmlEccSramErrorStatus_v1_t = pynvml.c_nvmlEccSramErrorStatus_v1_t

    def __init__(self):
        self.down = set()  # (GPU, link)
        self.partner = None  # on a board without switches: the GPU at the far end of a link
        self.cluster, self.c2c, self.pids = bytes(16), False, [os.getpid()]
        self.widths = [16] * 8
        self.fields, self.xids = {}, []  # by field ID and link; the codes of events to come

    def __getattr__(self, name):
        assert hasattr(pynvml, name), f"the binding has no {name}"

        def unsupported(*_):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

        return unsupported

    def nvmlDeviceGetHandleByUUID(self, name):
        return [f"GPU-{uuid(index)}" for index in range(8)].index(name)

    def nvmlDeviceGetFieldValues(self, gpu, ids):
        values = (pynvml.c_nvmlFieldValue_t * len(ids))()
        for value, asked in zip(values, ids, strict=True):
            count = self.fields.get(asked if isinstance(asked, tuple) else (asked, 0))
            value.nvmlReturn = pynvml.NVML_ERROR_NOT_SUPPORTED if count is None else 0
            value.valueType = pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
            value.value.ullVal = count or 0
        return values

    def nvmlEventSetCreate(self):
        return "events"

    def nvmlEventSetWait_v2(self, events, milliseconds):
        if not self.xids:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
        return pynvml.c_nvmlEventData_t(eventData=self.xids.pop(0))

    def nvmlDeviceGetPciInfo(self, gpu):
        return _pci(BUSES[gpu])

    def nvmlDeviceGetNvLinkState(self, gpu, link):
        if link >= 18:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return int((gpu, link) not in self.down)

    def nvmlDeviceGetNvLinkRemoteDeviceType(self, gpu, link):
        kinds = (pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH, pynvml.NVML_NVLINK_DEVICE_TYPE_GPU)
        return kinds[self.partner is not None]

    def nvmlDeviceGetNvLinkRemotePciInfo(self, gpu, link):
        return _pci(BUSES[self.partner(gpu, link)] if self.partner else SWITCHES[link])

    def nvmlDeviceGetGpuFabricInfoV(self, gpu, reference):
        info = reference._obj
        info.state, info.clusterUuid[:] = pynvml.NVML_GPU_FABRIC_STATE_COMPLETED, self.cluster
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetC2cModeInfoV(self, gpu):
        return pynvml.c_nvmlC2cModeInfo_v1_t(isC2cEnabled=self.c2c)

    def nvmlDeviceGetCurrPcieLinkWidth(self, gpu):
        return self.widths[gpu]

    def nvmlDeviceGetMaxPcieLinkWidth(self, gpu):
        return 16

    def nvmlDeviceGetComputeRunningProcesses(self, gpu):
        return [SimpleNamespace(pid=pid) for pid in self.pids]


def _pci(bus):
    return pynvml.nvmlPciInfo_t(busId=f"00000000:{bus:02X}:00.0".encode(), bus=bus)


def function(sysfs, path, ids, width=16, node=0):
    """A PCI function at this path under /sys/devices."""
    folder = sysfs / "devices" / path
    vendor, device = ids.split(":")
    files = {"vendor": f"0x{vendor}", "device": f"0x{device}", "numa_node": node}
    for name, text in {
        **files,
        "max_link_width": width,
        "max_link_speed": "32.0 GT/s PCIe",
    }.items():
        write(folder / name, f"{text}\n")
    link = sysfs / "bus/pci/devices" / folder.name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.is_symlink() or link.symlink_to(folder)
    return folder


def install(root, monkeypatch, slots=(16,) * 8):
    """Each GPU shares a PCIe switch with one adapter. Returns the NVML, to plant faults in."""
    sysfs, library = root / "sys", Nvml()
    for index, bus in enumerate(BUSES):
        switch, node = (
            f"pci0000:{bus - 4:02x}/0000:{bus - 4:02x}:01.0/0000:{bus - 3:02x}:00.0",
            index // 4,
        )
        port = f"{switch}/0000:{bus - 2:02x}:00.0"
        function(sysfs, port, "1000:c030", slots[index], node)
        function(sysfs, f"{port}/0000:{bus:02x}:00.0", "10de:2330", 16, node)
        card = function(
            sysfs,
            f"{switch}/0000:{bus - 2:02x}:01.0/0000:{bus + 1:02x}:00.0",
            "15b3:1021",
            16,
            node,
        )
        adapter = sysfs / f"class/infiniband/mlx5_{index}"
        for name, text in {
            "state": "4: ACTIVE",
            "rate": "400 Gb/sec (4X NDR)",
            "link_layer": "InfiniBand",
        }.items():
            write(adapter / "ports/1" / name, f"{text}\n")
        (adapter / "device").symlink_to(card)

    def properties(index):
        name, memory = "NVIDIA H100 80GB HBM3", 81559 << 20
        return SimpleNamespace(name=name, uuid=uuid(index), total_memory=memory)

    monkeypatch.setattr(machine, "SYS", sysfs)
    monkeypatch.setattr(machine, "is_virtual", lambda: False)
    monkeypatch.setattr(nvml, "_library", lambda: library)
    monkeypatch.setattr(nvml, "_handle", inspect.unwrap(nvml._handle))
    monkeypatch.setattr(cublaslt, "version", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    return library
