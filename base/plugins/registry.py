"""Finding vendors and cases. Hooks only register; the runner then calls one vendor object."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from chipmark.base.errors import UsageError, describe, nearest, unknown
from chipmark.base.plugins.case import Case
from chipmark.base.plugins.vendor import Vendor

GROUP = BUILT_IN = "chipmark"
hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class Hooks:
    @hookspec
    def chipmark_vendors(self) -> Iterable[Vendor]:
        """The vendors that this plugin adds."""
        return ()

    @hookspec
    def chipmark_cases(self) -> Iterable[Case]:
        """The cases that this plugin adds."""
        return ()


class Registry:
    """Every plugin that loads. One that does not is named in `problems`, and costs only itself."""

    def __init__(self, extra: Sequence[str] = ()) -> None:
        """`extra` names modules to load beside the installed plugins."""
        self.extra = extra
        self.vendors: dict[str, Vendor] = {}
        self.cases: dict[str, Case] = {}
        self.problems: list[str] = []
        self.owners: dict[str, str] = {}  # "vendor nvidia": the package that brought it
        self.early_torch: list[str] = []  # packages that import torch as they load
        # Built-ins are named here, not in the metadata, so that a bare checkout runs too.
        for module in ("chipmark.cases", "chipmark.vendors", *extra):
            self._add(BUILT_IN, EntryPoint(module, module, GROUP).load)
        for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
            self._add(point.dist.name if point.dist else point.name, point.load)

    @property
    def setting_keys(self) -> set[str]:
        return {key for case in self.cases.values() for key in case.settings.model_fields}

    def vendor(self, name: str, where: str = "") -> Vendor:
        for known, vendor in self.vendors.items():
            if known.lower() == name.strip().lower():
                return vendor
        raise UsageError(
            "; ".join([str(unknown("vendor", name, self.vendors, where)), *self.problems])
        )

    def owner(self, vendor: Vendor) -> str:
        """The package that brought it."""
        return self.owners[f"vendor {vendor.name.lower()}"]

    def detected(self) -> list[Vendor]:
        """The vendors that claim this machine."""
        claimants = []
        for vendor in self.vendors.values():
            try:
                if vendor.automatic and vendor.detect():
                    claimants.append(vendor)
            except Exception as error:
                owner = self.owner(vendor)
                self.problems.append(f"plugin {owner}: {vendor.name}.detect: {describe(error)}")
        return [vendor for vendor in claimants if not vendor.fallback] or claimants

    def _add(self, package: str, load: Callable[[], Any]) -> None:
        had_torch = "torch" in sys.modules
        try:
            with redirect_stdout(sys.stderr):  # a banner would spoil --json
                plugin = load()
            hooks = [name for name in vars(Hooks) if name.startswith(GROUP)]
            manager = pluggy.PluginManager(GROUP)
            manager.add_hookspecs(Hooks)
            manager.register(plugin)
            for caller in manager.get_hookcallers(plugin) or []:
                if caller.name not in hooks:
                    raise unknown("hook", caller.name, hooks)
            if not manager.get_hookcallers(plugin):
                raise UsageError(f"has no hook; mark {' or '.join(hooks)} with @chipmark.hookimpl")
            for hook in hooks:
                if hasattr(plugin, hook) and not getattr(manager.hook, hook).get_hookimpls():
                    raise UsageError(f"mark {hook} with @chipmark.hookimpl")
            for vendors in manager.hook.chipmark_vendors():
                self._keep(package, Vendor, vendors, self.vendors)
            for cases in manager.hook.chipmark_cases():
                self._keep(package, Case, cases, self.cases)
        except (Exception, SystemExit) as error:
            self.problems.append(f"plugin {package}: {describe(error)}")
        if "torch" in sys.modules and not had_torch:
            self.early_torch.append(package)

    def _keep(self, package: str, kind: type, items: Iterable[Any], known: dict[str, Any]) -> None:
        for item in items:
            if not isinstance(item, kind):
                raise UsageError(f"{item!r} is not an instance of chipmark.{kind.__name__}")
            name = getattr(item, "name", None)
            if not name or not isinstance(name, str):
                raise UsageError(f"{type(item).__name__} needs a `name`")
            if isinstance(item, Case) and not hasattr(item, "unit"):
                raise UsageError(f"{type(item).__name__} needs a `unit`")
            key = f"{kind.__name__.lower()} {name.lower()}"
            if key in self.owners:
                self.problems.append(
                    f"plugin {package}: duplicate {key}, which {self.owners[key]} already has"
                )
            else:
                self.owners[key] = package
                known[name] = item
                if package != BUILT_IN:  # a test checks those, which spares every process the time
                    self.problems += [f"plugin {package}: {each}" for each in misspelt(item, kind)]


@cache
def installed() -> Registry:
    """Loaded once, for rules that only look things up."""
    return Registry()


def misspelt(item: object, kind: type) -> Iterator[str]:
    """A hook under a slightly wrong name, such as `synchronise`, would silently never be called."""
    hooks = {*dir(kind), *kind.__annotations__}
    own = {name for each in type(item).__mro__ if each not in kind.__mro__ for name in vars(each)}
    unused = hooks - own - set(vars(item))
    for name in sorted(own - hooks):
        if not name.startswith("_") and (meant := nearest(name, unused, cutoff=0.85)):
            yield f"{type(item).__name__}.{name} is no hook; did you mean {meant!r}?"
