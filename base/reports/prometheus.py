"""Metrics in base units, for node_exporter's textfile collector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from chipmark.base.results.changes import changes
from chipmark.base.results.headings import sick_hosts
from chipmark.base.results.model import Result, Row
from chipmark.base.results.parts import Part, hosts_of, links_of
from chipmark.base.settings import units
from chipmark.base.text import printable

HELP = {
    "pass": "1 if the run passed, and 0 if it failed",
    "standard": "1 if the run had the default settings, on every device",
    "run_timestamp_seconds": "When the run started",
    "host_healthy": "0 if a finding names the host or one of its devices",
    "device_healthy": "0 if a finding names the device",
    "findings": "The findings of each kind",
    "errors": "The running total of one of a part's error counters",
    "operations_per_second": "A measured rate of computation",
    "bytes_per_second": "A measured bandwidth",
    "link_bytes_per_second": "The measured bandwidth of one link, one way",
    "bytes": "A measured capacity",
    "seconds": "A measured latency",
    "figure": "A measured figure that has no base unit",
    "temperature_celsius": "The mean temperature during a case",
    "power_watts": "The mean power during a case",
    "clock_hertz": "The mean clock during a case",
}
SENSORS = {
    "temperature_c": ("temperature_celsius", 1),
    "power_w": ("power_watts", 1),
    "clock_mhz": ("clock_hertz", 1e6),
}


class _Metrics:
    def __init__(self) -> None:
        self._samples: dict[str, dict[tuple[tuple[str, str], ...], float]] = {}

    def add(self, name: str, value: float, part: Part | None = None, **more: object) -> None:
        labels = {**(part._asdict() if part else {}), **more}
        key = tuple((k, "" if v is None else printable(str(v))) for k, v in labels.items())
        self._samples.setdefault(name, {})[key] = value

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, samples in self._samples.items():
            family = GaugeMetricFamily(f"chipmark_{name}", HELP[name])
            for labels, value in samples.items():
                family.add_sample(family.name, dict(labels), value)
            yield family


def as_prometheus(result: Result) -> str:
    metrics = _Metrics()
    metrics.add("pass", result.exit_status == 0)
    metrics.add("standard", not any(changes(result)))
    with suppress(ValueError):
        started = datetime.fromisoformat(result.started or "")
        metrics.add("run_timestamp_seconds", started.timestamp())
    _add_health(metrics, result)
    for row in result.results:
        if row.status == "ok" and row.value is not None:
            _add_figures(metrics, row)
    registry = CollectorRegistry()
    registry.register(metrics)
    return generate_latest(registry).decode()


def _add_health(metrics: _Metrics, result: Result) -> None:
    sick = sick_hosts(result)
    kinds = Counter(
        (Part.of(place), finding.kind) for finding in result.findings for place in finding.places
    )
    for (part, kind), count in kinds.items():
        metrics.add("findings", count, part, kind=kind)
    for name in (*(host.name for host in result.hosts), *sick):
        metrics.add("host_healthy", name not in sick, host=name)
    accused = {part for part, _ in kinds}
    for host in result.hosts:
        for part in (Part(host.name, device.index, device.uuid) for device in host.devices):
            metrics.add("device_healthy", part not in accused, part)
        for each in host.counters:
            for name, total in each.totals.items():
                part = Part(host.name, each.device, each.uuid)
                metrics.add("errors", total, part, port=each.port, counter=name)


def _add_figures(metrics: _Metrics, row: Row) -> None:
    part = Part.of(row) if len(hosts_of(row)) == 1 else Part("")
    figures = {name: (each.value, each.unit) for name, each in row.figures.items()}
    figures |= {name: (value, row.unit or "") for name, value in row.named_points.items()}
    for name, (value, unit) in {**figures, "headline": (row.value or 0, row.unit or "")}.items():
        if base := units.in_base_unit(unit):
            metrics.add(base[0], value * base[1], part, case=row.case, figure=name)
        else:
            metrics.add("figure", value, part, case=row.case, figure=name, unit=unit)
    for field, (name, scale) in SENSORS.items():
        if level := getattr(row.telemetry, field, None):
            metrics.add(name, level.mean * scale, part, case=row.case)
    for pair, source, destination in links_of(row):
        base = units.in_base_unit(pair.headline.unit) if pair.headline else None
        if pair.headline and base and base[0] == "bytes_per_second":
            labels = {
                "case": row.case,
                "to_host": destination.host,
                "to_device": destination.device,
            }
            metrics.add(f"link_{base[0]}", pair.headline.value * base[1], source, **labels)
