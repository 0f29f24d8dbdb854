"""The fixed sizes of the model cases. A device that is too small or slow takes a smaller one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.measure.sustained import PERIOD_SECONDS
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case
from chipmark.base.settings.values import Seconds, Settings
from chipmark.cases import shapes
from chipmark.cases.matmul import enter_precision

BF16 = PRECISIONS["BF16"]
FULL = "full"
LONGEST_STEP_SECONDS = 1.0
MEMORY_SHARE = 0.7


class Exam(Protocol):
    @property
    def operations(self) -> int: ...

    @property
    def footprint(self) -> int: ...


class ModelSettings(Settings):
    seconds: Seconds = PERIOD_SECONDS


class ModelCase(Case):
    settings = ModelSettings
    screens = True  # so that like devices take the exam of the fastest among them
    adds_up = True

    def describe_workload(self, settings: Mapping[str, object]) -> str:
        return str(settings.get("exam", ""))


def pick_exam(bench: Bench, exams: Mapping[str, Exam]) -> tuple[str, float]:
    """The largest that suits the device, and the device's rate in plain products."""
    enter_precision(bench, BF16)
    speed = shapes.speed(bench, BF16, "nt", 0.03)
    *larger, smallest = exams
    # A processor's speed moves with its load, and a baseline needs the same exam each time.
    if bench.vendor.device_type == "cpu":
        return smallest, speed
    for name in larger:
        exam = exams[name]
        if (
            exam.operations < speed * LONGEST_STEP_SECONDS
            and exam.footprint < MEMORY_SHARE * bench.memory
        ):
            return name, speed
    return smallest, speed


def exam_label(what: str, exam: str) -> str:
    return what if exam == FULL else f"{what}, {exam} exam"
