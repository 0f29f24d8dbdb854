"""One self-contained page: no script, and nothing to fetch."""

from __future__ import annotations

from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from chipmark.base.reports import charts, drawing, verdict
from chipmark.base.reports.burn_in import burn_in_charts
from chipmark.base.reports.grids import sweep_grid
from chipmark.base.reports.sweeps import sweeps
from chipmark.base.reports.table import details, marks
from chipmark.base.reports.ticket import ticket_grids
from chipmark.base.results.headings import sick_hosts
from chipmark.base.results.model import Host, Result
from chipmark.base.results.overview import headlines
from chipmark.base.results.parts import some
from chipmark.base.results.records import findings_by_row
from chipmark.base.results.summary import summarise
from chipmark.base.settings.hosts import fold_hosts
from chipmark.base.settings.values import format_size
from chipmark.base.text import printable

MAX_LISTED_DEVICES = 1024  # the CSV has every one


def as_html(result: Result) -> str:
    summaries, accusing = summarise(result), findings_by_row(result)
    with drawing.style():
        sections = {
            "Measured against peak": list(charts.against_peak(summaries)),
            "Spread across devices": list(charts.across_devices(summaries, accusing)),
            "Links": list(charts.link_maps(result, accusing)),
            "Sweeps": list(charts.sweep_charts(result)),
            "Burn-in": list(burn_in_charts(result, accusing)),
            "Clock and power over time": list(charts.over_time(summaries, accusing)),
        }
    machines: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for host in result.hosts:
        machines.setdefault(_describe(host), []).append(host.name)
    devices = [(host.name, device) for host in result.hosts for device in host.devices]
    sick = sick_hosts(result)
    healthy = [host.name for host in result.hosts if host.name not in sick]
    return render(
        "report.html",
        result=result,
        verdict=verdict,
        summaries=summaries,
        headlines=headlines(summaries, detailed=True),
        grids=list(filter(None, [verdict.requirements_grid(result), *ticket_grids(result)])),
        named_sweeps=[sweep_grid(each) for each in sweeps(result) if each.row.named_points],
        healthy=healthy,
        healthy_names=fold_hosts(healthy),
        details=[details(each, summaries) for each in summaries],
        marks=marks(summaries),
        sections=sections,
        machines=[(some(names), facts) for facts, names in machines.items()],
        devices=devices[:MAX_LISTED_DEVICES],
        device_count=len(devices),
    )


def render(template: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("chipmark.base.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: (
            value if isinstance(value, Markup) else printable("" if value is None else str(value))
        ),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(**values)


def _describe(host: Host) -> tuple[tuple[str, str], ...]:
    """Equal for hosts that are alike."""
    chips = Counter(device.name for device in host.devices)
    facts = {
        "devices": ", ".join(f"{count} x {name}" for name, count in chips.items()),
        "processor": host.processor,
        "memory": host.memory_bytes and format_size(host.memory_bytes >> 30 << 30),
        "system": host.system,
        "software": ", ".join(f"{name} {version}" for name, version in host.software.items()),
        "RDMA": ", ".join(host.rdma),
        "variables": " ".join(f"{name}={value}" for name, value in host.variables.items()),
    }
    return tuple((name, str(text)) for name, text in facts.items() if text)
