"""The plan: everything that the user asked for, layered and checked before anything runs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from chipmark.base.errors import UsageError, nearest, unknown
from chipmark.base.files import read_text, require_readable
from chipmark.base.plugins.case import MIN_TRITON_SECONDS, Case
from chipmark.base.plugins.chips import Chip, chips_from_env
from chipmark.base.plugins.registry import Registry
from chipmark.base.results.model import Bound, Declaration
from chipmark.base.run.messages import Boot
from chipmark.base.settings.env import Env, load_envs, relative_to, shipped_envs, split_commas
from chipmark.base.settings.hosts import check_hosts, read_hostfile
from chipmark.base.settings.requirements import read_requirements, required_cases
from chipmark.base.settings.values import Settings, validated
from chipmark.base.settings.yaml_file import MAX_BYTES, lower_keys

MAX_RANKS = 256  # on one host
START_SECONDS = 120
MIN_START_SECONDS = 25  # under a short `timeout`: importing torch takes a while


@dataclass
class Job:
    case: Case
    given: dict[str, Any] = field(default_factory=dict)  # only what the user set
    variables: dict[str, str] = field(default_factory=dict)
    round: int = 0
    of_round: dict[str, Any] = field(default_factory=dict)  # settings that this round changes

    @cached_property
    def settings(self) -> Settings:
        return self.case.settings.model_validate(self.given | self.of_round)

    @cached_property
    def values(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    @cached_property
    def declaration(self) -> Declaration:
        return self.case.declaration(self.values)


@dataclass
class Plan:
    jobs: list[Job]
    required: list[str]
    env: str
    env_file: str | None  # its full path, unless it ships with chipmark
    vendor: str | None
    setup: tuple[str, str] | None  # the script's path and text: hosts share no file system
    variables: dict[str, str]
    chips: list[Chip]
    hosts: list[str]
    devices: list[int] | None
    ranks: int | None
    mpiexec: str | None
    inputs: list[Path]  # the files that it was read from
    plugins: Sequence[str]  # modules that the workers load beside the installed plugins
    directory: str = "."
    duration: float | None = None  # of a burn-in, in seconds
    deadline: float | None = None  # seconds after which the run is stopped
    requirements: Sequence[Bound] = ()
    requirements_file: Path | None = None

    @property
    def worker_seconds(self) -> float:
        """How long a worker may stand still as it starts."""
        limits = [job.settings.timeout for job in self.jobs if job.settings.timeout]
        return max(*limits, MIN_START_SECONDS) if limits else START_SECONDS

    @property
    def agent_seconds(self) -> float:
        return max(self.worker_seconds, START_SECONDS)

    def boot(self, job: Job, address: str | None) -> Boot:
        return Boot(
            vendor=self.vendor,
            setup=self.setup,
            variables=self.variables | job.variables,
            chips=self.chips,
            plugins=list(self.plugins),
            to_compile=[
                each.case.name for each in self.jobs if each.settings.seconds >= MIN_TRITON_SECONDS
            ],
            directory=self.directory,
            address=address,
        )


def make_plan(
    registry: Registry,
    cases: Sequence[str] = (),
    *,
    env: str = "default",
    vendor: str | None = None,
    settings: Mapping[str, Any] | None = None,
    devices: str | Sequence[int] | None = None,
    ranks: int | None = None,
    hosts: str | Sequence[str] | None = None,
    hostfile: Path | None = None,
    duration: float | str | None = None,
    require: Path | None = None,
) -> Plan:
    envs = load_envs(env, registry.setting_keys)

    def strongest(key: str, flag: Any = None) -> tuple[Any, str]:
        """A top-level value and where it was set."""
        found = [(getattr(each, key), str(path)) for path, each in envs] + [(flag, f"--{key}")]
        return next((pair for pair in reversed(found) if pair[0] is not None), (None, ""))

    jobs = {
        name: Job(case, variables=dict(case.variables)) for name, case in registry.cases.items()
    }
    patterns, where = (cases, "") if cases else strongest("run")
    selected = [case for each in patterns or [] for case in match_cases(registry, each, where)]
    required = [name for name in selected if name.lower() in map(_case_pattern, patterns)]
    if patterns is None:
        selected = [name for name, case in registry.cases.items() if case.by_default]
    bounds = read_requirements(require, registry.cases) if require else []
    contracted = [] if cases else required_cases(bounds)
    skipped = {
        case
        for path, each in envs
        for pattern in each.skip or []
        for case in match_cases(registry, pattern, str(path))
    }
    selected = [name for name in dict.fromkeys(selected) if name in required or name not in skipped]
    selected += [name for name in contracted if name not in selected]
    if not selected:
        raise UsageError(f"{env}: selects no case")

    for pattern, values, where in _layers(registry, envs, settings or {}):
        matched = [jobs[name] for name in match_cases(registry, pattern, where)]
        _apply(matched, values, where, selected)
        _check_backends(registry, matched, where)

    vendor_name, where = strongest("vendor", vendor)
    script, script_source = strongest("setup")
    count, count_source = strongest("ranks", ranks)
    if count is not None and count not in range(1, MAX_RANKS + 1):
        raise UsageError(f"{count_source}: ranks must be a whole number from 1 to {MAX_RANKS}")
    if hosts is not None and hostfile is not None:
        raise UsageError("give --hosts or --hostfile, not both")
    names, names_source = strongest("hosts", read_hostfile(hostfile) if hostfile else hosts)
    setup = relative_to(Path(script_source).parent, script) if script else None
    return Plan(
        jobs=sorted((jobs[name] for name in selected), key=_order),
        required=required,
        env=env,
        env_file=None if env.lower() in shipped_envs() else str(envs[-1][0].absolute()),
        vendor=vendor_name and registry.vendor(vendor_name, where).name,
        setup=_read_script(setup) if setup else None,
        variables={name: value for _, each in envs for name, value in each.variables.items()},
        chips=[chip for path, each in envs for chip in chips_from_env(each.chips, str(path))],
        hosts=[] if names is None else check_hosts(split_commas(names), names_source),
        devices=_device_indices(*strongest("devices", devices)),
        ranks=count,
        mpiexec=strongest("mpiexec")[0],
        inputs=[*(path for path, _ in envs), *filter(None, [setup, hostfile, require])],
        plugins=registry.extra,
        directory=str(Path.cwd()),
        requirements=bounds,
        requirements_file=require and require.absolute(),
        duration=None if duration is None else seconds_in(duration, "--for"),
    )


def seconds_in(duration: float | str, where: str) -> float:
    return validated(Settings, {"seconds": duration}, where).seconds


def _order(job: Job) -> tuple[bool, bool, bool]:
    """Single-device cases come before any that one sick device can spoil for the others."""
    case = job.case
    return not case.first, case.scope != "device", case.scope in ("host", "cluster")


def match_cases(registry: Registry, pattern: str, where: str) -> list[str]:
    names = [name for name in registry.cases if fnmatchcase(name.lower(), _case_pattern(pattern))]
    if not names:
        raise unknown("case", pattern, registry.cases, where)
    return names


def _case_pattern(text: str) -> str:
    # FlagPerf writes `case:CHIP`. chipmark asks the device which chip it is.
    return text.partition(":")[0].strip().lower()


def _layers(
    registry: Registry, envs: list[tuple[Path, Env]], overrides: Mapping[str, Any]
) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Case pattern, values and their source, weakest first."""
    for path, env in envs:
        yield "*", lower_keys(env.settings, f"{path}: settings"), f"{path}: settings"
        lower_keys(env.cases, f"{path}: cases")
        # A case's own entry beats a pattern, wherever it stands.
        for pattern in sorted(env.cases, key=lambda name: not set(name) & set("*?[")):
            where = f"{path}: {pattern}"
            yield pattern, lower_keys(env.cases[pattern], where), where
    keys = registry.setting_keys
    from_variables = {}
    for name, value in os.environ.items():
        key = name.removeprefix("CHIPMARK_").lower()
        if name.startswith("CHIPMARK_") and value and key in ("vendor", "env", "ranks", "devices"):
            raise UsageError(f"{name} is not read: only settings are; use --{key}")
        # Only near misses are refused: Kubernetes sets CHIPMARK_PORT for a service of that name.
        if name.startswith("CHIPMARK_") and value and nearest(key, keys, cutoff=0.75):
            from_variables[key] = value
    yield "*", from_variables, "CHIPMARK_* variables"
    by_pattern: dict[str, dict[str, Any]] = {"*": {}}
    for name, value in overrides.items():
        pattern, _, key = name.strip().rpartition(".")
        by_pattern.setdefault(pattern or "*", {})[key.lower()] = value
    for pattern, values in by_pattern.items():
        yield pattern, values, "--set"


def _apply(jobs: list[Job], values: dict[str, Any], where: str, selected: list[str]) -> None:
    variables = validated(Env, {"variables": values.pop("variables", None)}, where).variables
    for job in jobs:
        job.variables.update(variables)
        if "seconds" in values and "iters" not in values:
            job.given.pop("iters", None)  # a weaker layer's count must not overrule this one
    for key, value in values.items():
        takers = [job for job in jobs if key in job.case.settings.model_fields]
        if not takers:
            keys = {key for job in jobs for key in job.case.settings.model_fields}
            raise unknown("setting", key, keys, where)
        refusals = []
        for job in takers:
            try:
                checked = validated(job.case.settings, {**job.given, key: value}, where)
            except UsageError as error:
                if job.case.name in selected:
                    raise
                refusals.append(error)
            else:
                job.given = checked.model_dump(mode="json", exclude_unset=True)
        if len(refusals) == len(takers):
            raise refusals[0]


def _check_backends(registry: Registry, jobs: list[Job], where: str) -> None:
    known = {"mpi", *(vendor.backend for vendor in registry.vendors.values())}
    for job in jobs:
        if job.given.get("backend", "mpi") not in known:
            raise unknown("backend", job.given["backend"], known, where)


def _read_script(path: Path) -> tuple[str, str]:
    text = read_text(path, MAX_BYTES)
    require_readable(re.sub(r"(?m)(^|\s)#.*", "", text), str(path))
    return str(path.absolute()), text


def _device_indices(
    devices: int | str | Sequence[int | str] | None, where: str
) -> list[int] | None:
    if devices is None:
        return None
    from ClusterShell.RangeSet import RangeSet, RangeSetException

    texts = [
        str(each) for each in ([devices] if isinstance(devices, int) else split_commas(devices))
    ]
    with suppress(RangeSetException):
        if texts and all(re.fullmatch(r"\d{1,4}(-\d{1,4})?", text) for text in texts):
            return list(dict.fromkeys(int(each) for text in texts for each in RangeSet(text)))
    raise UsageError(f"{where}: devices are numbers such as 0,2 or 0-3, not {devices!r}")
