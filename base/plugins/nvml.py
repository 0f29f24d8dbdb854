"""NVML's queries, for NVIDIA's library and for those that copy its names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chipmark.base.results.sensors import Reading
from chipmark.base.settings.values import MIB

CLOCK_SM, TEMPERATURE_GPU = 1, 0


def query(binding: Any, name: str, *arguments: Any) -> Any:
    """`binding` is a pynvml module. None for what the driver or the binding lacks."""
    if binding is None or None in arguments:
        return None
    try:
        return getattr(binding, f"nvml{name}")(*arguments)
    except (binding.NVMLError, AttributeError, TypeError):
        return None


def read_sensors(ask: Callable[..., Any], handle: Any) -> Reading:
    memory = ask("DeviceGetMemoryInfo", handle)
    limit = ask("DeviceGetEnforcedPowerLimit", handle) or ask(
        "DeviceGetPowerManagementLimit", handle
    )
    return Reading(
        clock_mhz=ask("DeviceGetClockInfo", handle, CLOCK_SM),
        power_w=watts(ask("DeviceGetPowerUsage", handle)),
        temperature_c=ask("DeviceGetTemperature", handle, TEMPERATURE_GPU),
        memory_mib=memory and memory.used / MIB,
        power_limit_w=watts(limit),
        default_power_limit_w=watts(ask("DeviceGetPowerManagementDefaultLimit", handle)),
        pcie_width=ask("DeviceGetCurrPcieLinkWidth", handle),
        pcie_max_width=ask("DeviceGetMaxPcieLinkWidth", handle),
        pcie_gen=ask("DeviceGetCurrPcieLinkGeneration", handle),
        pcie_max_gen=ask("DeviceGetMaxPcieLinkGeneration", handle),
    )


def watts(milliwatts: int | None) -> float | None:
    return milliwatts / 1000 if milliwatts else None
