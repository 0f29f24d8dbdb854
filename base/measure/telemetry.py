"""Sampling a device's sensors while a case is timed."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from chipmark.base.results.sensors import SENSORS, Reading, Telemetry

MAX_READINGS = 1000  # the pause grows with the region, so that a soak's memory stays flat
MAX_TRACE, TRACE_SECONDS = 30, 0.1  # points, and the least time between two


class Sampler:
    """Reads in a thread from construction to `stop`. Sensors that fail or hang cost no figure."""

    def __init__(self, read: Callable[[], Reading | None], pause: float, seconds: float) -> None:
        self._read = read
        self._pause = max(pause, seconds / MAX_READINGS)
        self._readings: list[tuple[float, Reading]] = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def _sample(self) -> None:
        start = time.perf_counter()
        while True:
            moment = time.perf_counter() - start
            try:
                reading = self._read()
            except Exception:
                reading = None
            # One that ends after the region may have seen an idle device.
            if reading and not self._stopped.is_set():
                self._readings.append((moment, reading))
            if self._stopped.wait(self._pause):
                return

    def stop(self) -> Telemetry | None:
        self._stopped.set()
        return self.summary()

    def summary(self) -> Telemetry | None:
        return summarise(self._readings[:])


def summarise(timed: list[tuple[float, Reading]]) -> Telemetry | None:
    if not timed:
        return None

    def values(name: str) -> list[Any]:
        return [value for _, each in timed if (value := getattr(each, name)) is not None]

    fields = {name: each.summarise(values(name)) for name, each in SENSORS.items() if values(name)}
    if throttles := values("throttle"):
        counts = Counter(reason for reasons in throttles for reason in reasons)
        fields["throttle"] = {name: round(n / len(throttles), 3) for name, n in counts.items()}
    points = min(MAX_TRACE, math.ceil(timed[-1][0] / TRACE_SECONDS) + 1)
    trace = [
        (round(moment, 2), each.clock_mhz, each.power_w, each.temperature_c)
        for moment, each in timed[:: math.ceil(len(timed) / points)]
    ]
    return Telemetry(readings=len(timed), trace=trace, **fields)
