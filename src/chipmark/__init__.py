"""Checked benchmarks of computation, memory and interconnect, for any accelerator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from chipmark.base.errors import Skipped as Skipped
    from chipmark.base.errors import UsageError as UsageError
    from chipmark.base.errors import Wrong as Wrong
    from chipmark.base.measure.work import Work as Work
    from chipmark.base.plugins.accelerator import Accelerator as Accelerator
    from chipmark.base.plugins.bench import Bench as Bench
    from chipmark.base.plugins.case import Case as Case
    from chipmark.base.plugins.monitor import Die as Die
    from chipmark.base.plugins.monitor import Monitor as Monitor
    from chipmark.base.plugins.registry import hookimpl as hookimpl
    from chipmark.base.plugins.vendor import Vendor as Vendor
    from chipmark.base.reports.api import compare as compare
    from chipmark.base.reports.api import report as report
    from chipmark.base.results.files import load as load
    from chipmark.base.results.model import Device as Device
    from chipmark.base.results.model import Figure as Figure
    from chipmark.base.results.model import Outcome as Outcome
    from chipmark.base.results.model import Result as Result
    from chipmark.base.results.sensors import Reading as Reading
    from chipmark.base.run.runner import run as run
    from chipmark.base.settings.values import Settings as Settings

# Names load on first use, which keeps `chipmark --help` quick.
_MODULES = {
    "Accelerator": "plugins.accelerator",
    "Bench": "plugins.bench",
    "Case": "plugins.case",
    "Device": "results.model",
    "Die": "plugins.monitor",
    "Figure": "results.model",
    "Monitor": "plugins.monitor",
    "Outcome": "results.model",
    "Reading": "results.sensors",
    "Result": "results.model",
    "Settings": "settings.values",
    "Skipped": "errors",
    "UsageError": "errors",
    "Vendor": "plugins.vendor",
    "Work": "measure.work",
    "Wrong": "errors",
    "compare": "reports.api",
    "hookimpl": "plugins.registry",
    "load": "results.files",
    "report": "reports.api",
    "run": "run.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'chipmark' has no attribute {name!r}")
    return getattr(import_module(f"chipmark.base.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
