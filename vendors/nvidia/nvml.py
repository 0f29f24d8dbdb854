"""NVML queries. Any of them may be unsupported, and then gives None."""

from __future__ import annotations

import ctypes
import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any
from uuid import UUID

from chipmark.base.machine import belongs_to_this_run, format_pci, pci_address
from chipmark.base.plugins.nvml import query, read_sensors, watts
from chipmark.base.results.model import Device
from chipmark.base.results.sensors import Reading

# Constants of nvml.h. Old releases of the Python binding lack some of their names.
THROTTLE_REASONS = {
    0x02: "clock_setting",
    0x04: "power_cap",
    0x08: "hw_slowdown",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
}
FIELD_MEMORY_TEMPERATURE, FIELD_POWER_INSTANT = 82, 186
VALUE_MEMBERS = {2: "ulVal", 3: "ullVal", 4: "sllVal", 5: "siVal", 6: "usVal"}  # by value type
P2P_OVER_NVLINK, P2P_STATUS_OK = 2, 0
VIRTUALIZATION_VGPU = 2
MAX_LINKS, REMOTE_SWITCH, FABRIC_COMPLETED = 36, 2, 3
FIELD_LINK_STATE, LINK_SLEEPING = 165, 2
COMPUTE_MODE_EXCLUSIVE_PROCESS = 3


@cache
def _library() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def ask(name: str, *arguments: Any) -> Any:
    return query(_library(), name, *arguments)


def fields(handle: Any, ids: Sequence[int | tuple[int, int]]) -> list[int | None]:
    """Each is a field's ID, or that and a link's number."""
    values = ask("DeviceGetFieldValues", handle, ids) if ids else None
    if values is None:
        return [None] * len(ids)
    return [
        None if each.nvmlReturn else getattr(each.value, VALUE_MEMBERS.get(each.valueType, "uiVal"))
        for each in values
    ]


def structure(name: str) -> Any:
    """A new one, if the binding is recent enough to have it."""
    make = getattr(_library(), name, None)
    return make and make()


def has_devices() -> bool:
    return bool(ask("DeviceGetCount"))


def driver_version() -> str | None:
    version: str | None = ask("SystemGetDriverVersion")
    return version


@cache
def _handle(uuid: str | None) -> Any:
    return ask("DeviceGetHandleByUUID", uuid)


def handle_of(device: Device) -> Any:
    return _handle(device.uuid)


def _driver_uuid(index: int) -> str | None:
    """torch before 2.5 gives no UUID, but its device numbers are the CUDA driver's."""
    cuda, device, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), (ctypes.c_char * 16)()
    failed = cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(uuid, device)
    return None if failed else str(UUID(bytes=uuid.raw))


def complete(device: Device) -> Device:
    """Join torch's device with NVML's by UUID: the two number devices differently."""
    uuid = device.uuid.removeprefix("GPU-") if device.uuid else _driver_uuid(device.index)
    in_mig = " MIG " in device.name or "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", "")
    device.uuid = uuid and f"{'MIG' if in_mig and _handle(f'MIG-{uuid}') else 'GPU'}-{uuid}"
    handle = _handle(device.uuid)
    if pci := ask("DeviceGetPciInfo", handle):
        device.pci = pci_address(pci.busId)
    device.linkable = not in_mig
    device.partial = in_mig or ask("DeviceGetVirtualizationMode", handle) == VIRTUALIZATION_VGPU
    if handle is not None:
        device.serial = ask("DeviceGetSerial", handle)
        device.firmware = ask("DeviceGetVbiosVersion", handle)
        _add_links(device, handle)
        device.fabric = _fabric(handle)
        c2c = ask("DeviceGetC2cModeInfoV", handle)
        device.on_pcie = not (c2c and c2c.isC2cEnabled)
    return device


def _add_links(device: Device, handle: Any) -> None:
    """A link that the chip lacks gives an error, and so may one between two that it has."""
    states = {link: ask("DeviceGetNvLinkState", handle, link) for link in range(MAX_LINKS)}
    known = {link: state for link, state in states.items() if state is not None}
    if not known:
        return
    active = [link for link, state in known.items() if state or _sleeps(handle, link)]
    device.active_links, device.down_links = len(active), len(known) - len(active)
    kinds = {link: ask("DeviceGetNvLinkRemoteDeviceType", handle, link) for link in active}
    if REMOTE_SWITCH in kinds.values():
        device.switched = True
        return
    remotes = (ask("DeviceGetNvLinkRemotePciInfo", handle, link) for link in active)
    addresses = [
        remote and format_pci(remote.domain, remote.bus, remote.device) for remote in remotes
    ]
    # A virtual machine may hide what the links lead to.
    if all(address and not address.endswith("ff:ff.0") for address in addresses):
        device.switched, device.links_to = False, dict(Counter(addresses))


def _sleeps(handle: Any, link: int) -> bool:
    return fields(handle, [(FIELD_LINK_STATE, link)]) == [LINK_SLEEPING]


def _fabric(handle: Any) -> str | None:
    """As NCCL decides it. A board without NVLink between hosts has a UUID of zeros."""
    info = structure("c_nvmlGpuFabricInfoV_t")
    if info is None or ask("DeviceGetGpuFabricInfoV", handle, ctypes.byref(info)) is None:
        return None
    cluster = bytes(info.clusterUuid)
    joined = info.state == FABRIC_COMPLETED and info.status == 0 and any(cluster)
    return f"{UUID(bytes=cluster)}/{info.cliqueId}" if joined else None


def is_exclusive(device: Device) -> bool:
    return bool(ask("DeviceGetComputeMode", _handle(device.uuid)) == COMPUTE_MODE_EXCLUSIVE_PROCESS)


def linked(first: Device, second: Device) -> bool:
    handles = _handle(first.uuid), _handle(second.uuid)
    status = ask("DeviceGetP2PStatus", *handles, P2P_OVER_NVLINK)
    return first.uuid != second.uuid and status == P2P_STATUS_OK


def read(device: Device) -> Reading | None:
    handle = _handle(device.uuid)
    if handle is None:
        return None
    reasons = ask("DeviceGetCurrentClocksEventReasons", handle)
    if reasons is None:  # its name in older drivers
        reasons = ask("DeviceGetCurrentClocksThrottleReasons", handle)
    processes = ask("DeviceGetComputeRunningProcesses", handle)
    # From Ampere on, the plain query averages over a second, and so lags behind the timed region.
    milliwatts, memory_celsius = fields(handle, [FIELD_POWER_INSTANT, FIELD_MEMORY_TEMPERATURE])
    reading = read_sensors(ask, handle)
    reading.power_w = watts(milliwatts) or reading.power_w
    reading.memory_temperature_c = memory_celsius or None
    if reasons is not None:
        reading.throttle = [name for bit, name in THROTTLE_REASONS.items() if reasons & bit]
    if processes is not None:
        reading.processes, reading.other_processes = len(processes), _others(processes)
    return reading


def count_slices() -> int:
    """The MIG slices of all GPUs."""
    gpus = (ask("DeviceGetHandleByIndex", index) for index in range(ask("DeviceGetCount") or 0))
    return sum(
        ask("DeviceGetMigDeviceHandleByIndex", gpu, index) is not None
        for gpu in gpus
        for index in range(ask("DeviceGetMaxMigDeviceCount", gpu) or 0)
    )


def _others(processes: Any) -> int | None:
    """A CUDA-aware MPI opens every card. In a container, NVML's process IDs are the host's."""
    pids = {process.pid for process in processes or ()}
    if os.getpid() not in pids:
        return None
    return sum(not belongs_to_this_run(pid) for pid in pids - {os.getpid()})
