"""Requirements files: a contract's least figures, and its number of devices."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from chipmark.base.errors import UsageError, unknown
from chipmark.base.results.model import Bound
from chipmark.base.settings.values import Count, Strict, validated
from chipmark.base.settings.yaml_file import lower_keys, read_yaml

DEVICES_PER_HOST = "devices_per_host"


class Requirements(Strict):
    devices_per_host: Count | None = None
    figures: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)


def read_requirements(path: Path, cases: Iterable[str]) -> list[Bound]:
    values = lower_keys(read_yaml(path), str(path))
    values["figures"] = lower_keys(values.get("figures"), f"{path}: figures")
    wanted = validated(Requirements, values, str(path))
    count, known = wanted.devices_per_host, {case.lower(): case for case in cases}
    bounds = [Bound(name=DEVICES_PER_HOST, bound=count, unit="devices")] if count else []
    for name, bound in wanted.figures.items():
        case, dot, figure = (name, "", "") if name in known else name.partition(".")
        if case not in known:
            raise unknown("case", case, known.values(), str(path))
        bounds.append(Bound(name=known[case] + dot + figure, bound=bound))
    if not bounds:
        raise UsageError(f"{path}: requires nothing; give `devices_per_host` or `figures`")
    return bounds


def required_cases(bounds: Iterable[Bound]) -> list[str]:
    names = (bound.name.partition(".")[0] for bound in bounds if bound.name != DEVICES_PER_HOST)
    return list(dict.fromkeys(names))
