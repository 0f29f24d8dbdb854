"""The settings that cases share, and how typed values are read."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, TypeVar

import pytimeparse2
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import to_jsonable_python

from chipmark.base.errors import UsageError, unknown

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MAX_COUNT = 10**9
UNSET = ("", "~", "null", "none")


def parse_count(value: Any) -> Any:
    """A whole number, also as `1e3` or `1_000`."""
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    if not isinstance(value, str):
        return value
    try:
        number = Decimal(value)
        if number.is_finite() and abs(number.adjusted()) < 19 and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError("expected a whole number, such as 1000 or 1e3")


def parse_size(value: Any) -> Any:
    """Bytes from `4096`, `256MiB` or `1.5 GB`. A bare `M` is binary, as in nccl-tests."""
    if not isinstance(value, str):
        return parse_count(value)
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?(b?)\s*", value, re.I)
    if not match:
        raise ValueError("expected a size, such as 256MiB or 1 GB")
    number, prefix, binary, suffix = match.groups()
    base = 1000 if suffix and not binary else 1024
    return int(Decimal(number) * base ** (" kmgt".index(prefix.lower()) if prefix else 0))


def parse_duration(value: Any) -> Any:
    """Seconds from `90`, `90s`, `20m`, `8h`, or Slurm's `08:00:00` and `2-08:00:00`."""
    if not isinstance(value, str):
        return value
    seconds = pytimeparse2.parse(re.sub(r"^(\d+)-(?=\d+:\d+:)", r"\1d ", value.strip()))
    if seconds is None:
        raise ValueError("expected a duration, such as 90, 90s, 20m, 8h or 08:00:00")
    return seconds


def lower_case(value: Any) -> str:
    return str(value).strip().lower()


def parse_fraction(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


def format_size(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size:.0f} B"


Count = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=MAX_COUNT)]
Whole = Annotated[int, BeforeValidator(parse_count), Field(ge=0)]
Share = Annotated[float, BeforeValidator(parse_fraction), Field(gt=0, lt=1)]
Size = Annotated[int, BeforeValidator(parse_size), Field(ge=4, le=1 << 50)]
Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=10**7)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value
            for key, value in values.items()
            if key not in cls.model_fields or str(value).strip().lower() not in UNSET
        }


class Settings(Strict):
    """What every case takes. A case subclasses this to add keys or change defaults."""

    iters: Annotated[Count | None, Field(description="time exactly this many steps")] = None
    warmup: Annotated[
        Whole, Field(le=MAX_COUNT, description="untimed steps before the timed ones")
    ] = 1
    seconds: Annotated[Seconds, Field(description="how long the headline is timed")] = 2.5
    timeout: Annotated[
        Seconds | None, Field(description="seconds before a part counts as hung")
    ] = None
    tolerance: Annotated[Share, Field(description="how far under its peers a part may be")] = 0.10
    seed: Annotated[Whole, Field(le=10**12, description="of the random inputs")] = 0
    check_every: Annotated[
        Literal["window", "step"],
        BeforeValidator(lower_case),
        Field(description="`step` or `window`: which outputs are compared bit for bit"),
    ] = "window"

    @property
    def most_steps(self) -> int:
        """No loop of a measurement may be longer than `iters`."""
        return self.iters or MAX_COUNT


class GroupSettings(Settings):
    """For a case whose ranks form a group."""

    backend: Annotated[
        Annotated[str, BeforeValidator(lower_case)] | None,
        Field(description="nccl, gloo, mpi, ..."),
    ] = None


def describe_settings(model: type[Settings]) -> dict[str, dict[str, Any]]:
    """A case that only changes a default keeps the key's meaning."""
    return {
        key: {
            "default": to_jsonable_python(field.default, fallback=str),
            "meaning": field.description
            or GroupSettings.model_fields.get(key, field).description
            or "",
        }
        for key, field in model.model_fields.items()
    }


def chosen_backend(settings: Settings) -> str | None:
    return settings.backend if isinstance(settings, GroupSettings) else None


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], values: Any, where: str) -> Model:
    """Build a model from a user's values, or say in one line which one is bad."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
    # A mistyped key also shows as a missing one, and the typo is the better message.
    problem = min(problems, key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in problem["loc"] if not re.search(r"[\[(]", str(part)))
    if problem["type"] == "extra_forbidden":
        raise unknown("key", key, model.model_fields, where)
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if problem["type"] == "float_parsing":
        message = "expected a plain number with no comma or unit, such as 1248.5"
    if problem["type"] == "missing":
        raise UsageError(f"{where}: {key} is missing")
    raise UsageError(f"{where}: {key or 'value'} is {str(problem['input'])[:60]!r}: {message}")
