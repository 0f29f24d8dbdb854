"""Facts about this machine that need no torch: cores, memory, PCI and RDMA."""

from __future__ import annotations

import os
import platform
import re
import shutil
from hashlib import sha256
from pathlib import Path

import psutil

from chipmark.base.grouping import grouped
from chipmark.base.results.model import Device

SYS = Path("/sys")
PROC = Path("/proc")
SHM = Path("/dev/shm")
RUN_VARIABLE = "_CHIPMARK_RUN"  # marks the workers of one run; empty in one that began before it
PROCESSOR_UUID = "CPU-"  # starts a UUID that names its own machine


def read(path: Path) -> str:
    """A kernel file's text, or nothing where this kernel or container lacks it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def bind(cpus: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)


def parse_cpu_list(text: str) -> set[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}


def cores() -> list[list[int]]:
    """The allowed CPUs, grouped by physical core."""

    def siblings(cpu: int) -> str:
        return read(SYS / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)

    return grouped(allowed_cpus(), siblings)


def _cgroups(controller: str) -> list[Path]:
    """This process's cgroup folders and all above them, in version 1 and 2."""
    folders = []
    for line in read(PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [SYS / "fs/cgroup" / controllers / each for each in (own, *own.parents)]
    return folders


def cpu_quota() -> float:
    """How many CPUs' worth of time the cgroups allow."""
    quotas = [float(len(allowed_cpus()))]
    for folder in _cgroups("cpu"):
        old = f"{read(folder / 'cpu.cfs_quota_us')} {read(folder / 'cpu.cfs_period_us')}"
        if match := re.fullmatch(r"(\d+) (\d+)", read(folder / "cpu.max") or old):
            quotas.append(int(match[1]) / int(match[2]))
    return min(quotas)


def free_memory() -> int:
    """The bytes that this process may still have, cgroups counted."""
    room = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        limit = read(folder / "memory.max") or read(folder / "memory.limit_in_bytes")
        used = read(folder / "memory.current") or read(folder / "memory.usage_in_bytes")
        if limit.isdigit() and used.isdigit():
            # Idle page cache counts as used, but the kernel gives it back.
            cache = re.findall(
                r"^(?:total_)?inactive_file (\d+)", read(folder / "memory.stat"), re.M
            )
            room.append(int(limit) - int(used) + max(map(int, cache), default=0))
    return max(min(room), 0)


def shm_hint() -> str:
    """For a failed link case. NCCL and MPI run out of a container's default 64 MB."""
    small = SHM.exists() and shutil.disk_usage(SHM).total < 256 << 20
    return "; /dev/shm is small: give the container --shm-size 1g" if small else ""


def identity() -> str:
    """Two servers may have one name, and two containers with networks of their own one kernel."""
    network = PROC / "self/ns/net"
    parts = [platform.node(), _boot(), network.stat().st_ino if network.exists() else ""]
    return sha256(repr(parts).encode()).hexdigest()[:16]


def _boot() -> str:
    return read(PROC / "sys/kernel/random/boot_id") or platform.node()


def processor_name() -> str:
    match = re.search(r"^model name\s*:\s*(.+)", read(PROC / "cpuinfo"), re.M)
    return match[1] if match else platform.processor() or platform.machine()


def processor() -> Device:
    """The allowed cores as one device. Containers on the same cores get the same UUID."""
    cpus = allowed_cpus()
    caches: dict[tuple[str, str], int] = {}
    for cpu in cpus:
        for folder in (SYS / f"devices/system/cpu/cpu{cpu}/cache").glob("index*"):
            size = int(read(folder / "size").rstrip("K") or 0) * 1024
            caches[read(folder / "level"), read(folder / "shared_cpu_list")] = size
    last_level = max((level for level, _ in caches), default=None)
    return Device(
        index=0,
        name=processor_name(),
        uuid=f"{PROCESSOR_UUID}{_boot()}-{cpus[0]}-{cpus[-1]}",
        memory_bytes=psutil.virtual_memory().total,
        cache_bytes=sum(size for (level, _), size in caches.items() if level == last_level) or None,
    )


def pci_address(text: str) -> str:
    """A bus ID as sysfs spells it. Vendors' tools use capitals and a longer domain."""
    domain, _, rest = text.strip().lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


def format_pci(domain: int, bus: int, device: int, function: int = 0) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def cpus_near(device: Device) -> list[int]:
    """The allowed CPUs on the device's NUMA node; none where that is unknown."""
    if device.pci is None:
        return []
    local = parse_cpu_list(read(SYS / "bus/pci/devices" / device.pci / "local_cpulist"))
    return [cpu for cpu in allowed_cpus() if cpu in local]


def seconds_without_cpu() -> float:
    """How long this thread has been ready to run while other work had the processor."""
    fields = read(PROC / "thread-self/schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0


def belongs_to_this_run(pid: int) -> bool:
    try:
        run = psutil.Process(pid).environ().get(RUN_VARIABLE)
    except psutil.Error:
        return False
    return run is not None and (not run or os.environ.get(RUN_VARIABLE) in (run, ""))


def is_virtual() -> bool:
    return bool(re.search(r"^flags\s*:.* hypervisor", read(PROC / "cpuinfo"), re.M))
