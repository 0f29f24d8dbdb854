"""What a case is, and what it may ask of the scheduler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from chipmark.base.measure.precisions import Precision
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.slots import Round, Slot, by_host, pairs_in_turn
from chipmark.base.plugins.vendor import Vendor
from chipmark.base.results.model import Better, Component, Declaration, Device, Outcome, Pair, Scope
from chipmark.base.settings import units
from chipmark.base.settings.values import GroupSettings, Settings

MIN_TRITON_SECONDS = 0.2  # starting Triton takes seconds, which a quick check does not have


class StoredChoice(NamedTuple):
    """A tuning entry, as a case sees it."""

    origin: str  # "user" or "shipped"
    choice: dict[str, Any]
    same_software: bool = True


class FlagPerf(NamedTuple):
    """A case's counterpart in FlagPerf."""

    label: str  # in its result lines
    keys: Mapping[str, str] = {}  # its setting: ours
    element_bytes: int = 1  # for a key that counts elements where ours counts bytes


class Scheduler(Protocol):
    """Runs a case on workers, and writes its rows. `seconds` replaces that setting."""

    settings: Settings
    slots: list[Slot]

    def seconds_each(self, parts: int) -> float:
        """The time for one of many figures. A soak is spread over them, not repeated for each."""

    def has_two(self, slots: Sequence[Slot], of: Literal["ranks", "hosts"]) -> bool:
        """Whether these slots can form a link. If not, they get a row that says what would."""

    def measure_devices(
        self, rounds: Sequence[Sequence[Slot]] | None = None, seconds: float | None = None
    ) -> None:
        """A row for each device: all at once, or round by round."""

    def add_figures(self, method: str, seconds: float | None = None) -> None:
        """Run another method of the case on all sound devices at once, for more figures."""

    def measure_groups(self, groups: Sequence[list[Slot]], seconds: float | None = None) -> None:
        """A row for each group, all at once. A host's odd device stays out."""

    def measure_pairs(
        self, groups: Sequence[list[Slot]], rounds: Sequence[Round], seconds: float | None = None
    ) -> None:
        """A row for each group, which holds the pairs within it."""


class Case:
    """A workload. `measure` runs in a worker; `schedule` runs in the supervisor, without torch."""

    name: str
    summary: str = ""
    unit: str
    better: Better | None = None  # by default from the unit
    method: int = 1  # raise it when figures stop being comparable with earlier ones
    scope: Scope = "device"
    settings: type[Settings] = Settings
    # The settings that change what is measured. By default, all that the case adds.
    workload_keys: Sequence[str] | None = None
    axes: Mapping[str, str] = {}  # of a sweep, with their units
    swept: str = "value"  # the figure of each point that reports show
    component: Component | None = None  # the hardware that limits the figure
    floor: float | None = None  # the share of its peak that any healthy device reaches
    by_default: bool = True
    variables: Mapping[str, str] = {}  # that its workers need as they start
    screens: bool = False  # it has `choose`, and so can be tuned
    adds_up: bool = False  # the figures of a card's dies may be summed
    first: bool = False  # it needs workers that have run nothing yet
    proves: Precision | None = None  # `check-vendor` runs it, with `check_settings`
    check_settings: Mapping[str, Any] = {}
    flagperf: FlagPerf | None = None

    def measure(self, bench: Bench) -> Outcome:
        """In a pair or group, every rank runs it and the first one's outcome counts."""
        raise NotImplementedError(f"{type(self).__name__} has no `measure`")

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        """Pick the `choice` that `measure` finds on its bench, trying `stored` ones first."""
        raise NotImplementedError(f"{type(self).__name__} has no `choose`")

    def compilations(self, choice: Mapping[str, Any]) -> Iterable[Callable[[], object]]:
        """Calls that compile this stored choice's kernels. They must take no device memory."""
        return ()

    def warm_ups(self, vendor: Vendor, device: Device) -> Iterable[Callable[[], object]]:
        """Calls that load what is slow to load. They run in threads, before anything is timed."""
        return ()

    def schedule(self, scheduler: Scheduler) -> None:
        """Say which ranks measure when. By default, that follows from the scope."""
        if self.scope == "device":
            scheduler.measure_devices()
            return
        groups = [scheduler.slots] if self.scope == "cluster" else by_host(scheduler.slots)
        groups = [group for group in groups if scheduler.has_two(group, "ranks")]
        if self.scope == "pair":
            rounds = pairs_in_turn(groups)
            scheduler.measure_pairs(groups, rounds, scheduler.seconds_each(len(rounds)))
        else:
            scheduler.measure_groups(groups)

    def sum_up_pairs(self, pairs: Sequence[Pair], slots: Mapping[int, Slot]) -> Outcome:
        """A group's headline from its sound pairs. By default, that of the worst."""
        figures = [pair.headline for pair in pairs if pair.headline]
        worst = min if (self.better or units.better(self.unit)) == "more" else max
        return Outcome.of(worst(figures, key=lambda each: each.value), label="worst pair")

    def kernel_margin(self, kernel: str | None) -> float:
        """The share of a shipped figure that is lost where other software has only this kernel."""
        return 0

    def timed_seconds(self, settings: Settings, seconds: float) -> float:
        """For `--dry-run`: a task's timed work, if one figure takes `seconds`."""
        return seconds

    def describe_workload(self, settings: Mapping[str, Any]) -> str:
        """For reports, from a row's settings."""
        given = (key for key in self.all_workload_keys() if settings.get(key) is not None)
        return " ".join(f"{key}={settings[key]}" for key in given)

    def declaration(self, settings: Mapping[str, Any]) -> Declaration:
        """What a row keeps of this case, when it is run with these settings."""
        return Declaration(
            scope=self.scope,
            better=self.better or units.better(self.unit),
            workload={key: settings[key] for key in self.all_workload_keys()},
            component=self.component,
            floor=self.floor,
            axes=dict(self.axes),
            swept=self.swept,
        )

    def all_workload_keys(self) -> Sequence[str]:
        if self.workload_keys is not None:
            return self.workload_keys
        return [key for key in self.settings.model_fields if key not in GroupSettings.model_fields]


def seconds_each(case: Case, settings: Settings, parts: int) -> float:
    default = float(case.settings.model_fields["seconds"].default)
    return max(min(settings.seconds, default), settings.seconds / max(parts, 1))
