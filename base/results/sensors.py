"""The sensor fields: one reading of them, and their summary over a timed region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Generic, TypeVar

from pydantic import ConfigDict, Field

from chipmark.base.results.record import Record

THROTTLE_REASONS = (
    "power_cap",
    "power_brake",
    "sw_thermal",
    "hw_thermal",
    "hw_slowdown",
    "clock_setting",
)


class Level(Record):
    mean: float
    peak: float


def level(values: Sequence[float]) -> Level:
    return Level(mean=round(fmean(values), 1), peak=round(max(values), 1))


@dataclass(frozen=True)
class Sensor:
    unit: str
    plausible: tuple[float, float]  # `check-vendor` takes any other value for a wrong unit
    summarise: Callable[[Sequence[Any]], Any] = level


Varying = TypeVar("Varying", float, Level)
_WATTS = (0.5, 5000)


class Sensors(Record, Generic[Varying]):
    """What a device does not report is None, never 0."""

    clock_mhz: Annotated[Varying | None, Sensor("MHz", (20, 10_000))] = None
    power_w: Annotated[Varying | None, Sensor("watts", _WATTS)] = None
    card_power_w: Annotated[Varying | None, Sensor("watts", _WATTS)] = None  # of all its dies
    temperature_c: Annotated[Varying | None, Sensor("degrees Celsius", (1, 130))] = None
    memory_temperature_c: Annotated[Varying | None, Sensor("degrees Celsius", (1, 130))] = None
    memory_mib: Annotated[Varying | None, Sensor("MiB", (0, 1 << 20))] = None  # in use
    power_limit_w: Annotated[float | None, Sensor("watts", _WATTS, min)] = None
    default_power_limit_w: Annotated[float | None, Sensor("watts", _WATTS, max)] = None
    # An idle link is narrow and slow, so its best state under load counts.
    pcie_width: Annotated[int | None, Sensor("lanes", (1, 32), max)] = None
    pcie_max_width: Annotated[int | None, Sensor("lanes", (1, 32), max)] = None
    pcie_gen: Annotated[int | None, Sensor("PCIe generations", (1, 8), max)] = None
    pcie_max_gen: Annotated[int | None, Sensor("PCIe generations", (1, 8), max)] = None
    # On the device, chipmark's workers included.
    processes: Annotated[int | None, Sensor("processes", (0, 10_000), min)] = None
    other_processes: Annotated[int | None, Sensor("processes", (0, 10_000), min)] = None


SENSORS: dict[str, Sensor] = {
    name: field.metadata[0] for name, field in Sensors.model_fields.items()
}


class Reading(Sensors[float]):
    """One look at a device."""

    model_config = ConfigDict(extra="forbid")

    throttle: Sequence[str] | None = None  # of THROTTLE_REASONS


class Telemetry(Sensors[Level]):
    """The readings of a timed region."""

    readings: int
    throttle: dict[str, float] | None = None  # reason: share of the readings
    # Seconds, MHz, watts and degrees, thinned out to a bounded length.
    trace: list[tuple[float, float | None, float | None, float | None]] = Field(
        default_factory=list
    )
