"""model-training: one decoder layer of an 8B-class model in BF16, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from chipmark.base.lazy import torch
from chipmark.base.measure.figures import significant
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.vendor import Attention
from chipmark.base.results.model import Figure, Outcome
from chipmark.base.settings import units
from chipmark.cases.attention import HEAD_SIZE
from chipmark.cases.attention_kernels import (
    attention_kernels,
    backward,
    by_torch,
    ranking,
    require_close,
)
from chipmark.cases.exams import BF16, FULL, ModelCase, exam_label, pick_exam
from chipmark.cases.matmul import enter_precision, poison, random_operand
from chipmark.cases.probing import on_the_device, skip_if_lacking

HEADS_PER_KEY = 4
NORM_EPSILON = 1e-5
BOUND = 3e-2
# These gradients do not pass through attention's backward pass, so they repeat bit for bit.
REPEATING = ("output", "down", "gate", "up")


class Size(NamedTuple):
    batch: int
    tokens: int
    hidden: int
    inner: int  # of the gated MLP

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        hidden, inner, keys = self.hidden, self.inner, self.hidden // HEADS_PER_KEY
        attention = {"qkv": (hidden + 2 * keys, hidden), "projection": (hidden, hidden)}
        return attention | {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.matrices.values()))

    @property
    def operations(self) -> int:
        """The backward pass counts as twice the forward one."""
        return 3 * self.batch * self.tokens * 2 * (self.parameters + self.tokens * self.hidden)

    @property
    def footprint(self) -> int:
        return 24 * self.parameters + 16 * self.batch * self.tokens * (self.inner + 3 * self.hidden)

    def __str__(self) -> str:
        return f"{self.batch} x {self.tokens:,} tokens, hidden size {self.hidden:,}"


EXAMS = {
    FULL: Size(4, 4096, 4096, 14336),
    "medium": Size(2, 2048, 2048, 7168),
    "small": Size(1, 32, 512, 512),
}


def layer(
    x: torch.Tensor, weights: Mapping[str, torch.Tensor], attention: Attention
) -> torch.Tensor:
    functional, (batch, tokens, hidden) = torch.nn.functional, x.shape
    heads = hidden // HEAD_SIZE
    qkv = functional.linear(_norm(x, weights["first norm"]), weights["qkv"])
    parts = qkv.view(batch, tokens, -1, HEAD_SIZE).split([heads, *[heads // HEADS_PER_KEY] * 2], 2)
    q, k, v = (each.transpose(1, 2) for each in parts)
    attended = attention(q, k, v, True).transpose(1, 2).reshape(x.shape)
    x = x + functional.linear(attended, weights["projection"])
    normed = _norm(x, weights["second norm"])
    gate, up = (functional.linear(normed, weights[name]) for name in ("gate", "up"))
    return x + functional.linear(functional.silu(gate) * up, weights["down"])


def _norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    if hasattr(torch, "rms_norm"):  # from torch 2.4
        return torch.rms_norm(x, gain.shape, gain, NORM_EPSILON)
    return x * x.float().square().mean(-1, keepdim=True).add(NORM_EPSILON).rsqrt().to(x) * gain


class ModelTraining(ModelCase):
    name = "model-training"
    summary = "one 8B-class decoder layer in BF16, forward and backward"
    unit = "TFLOPS"
    component = "compute"

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        exam, speed = pick_exam(bench, EXAMS)
        bench.supervisor.expect(50 * EXAMS[exam].operations / speed)
        # One sequence ranks and checks the kernels as well as a whole batch does.
        kernels = ranking(bench, _Layer(bench, EXAMS[exam]._replace(batch=1)).work, backward=True)
        return Outcome(value=speed, choice={"exam": exam, "kernel": kernels[0]})

    def measure(self, bench: Bench) -> Outcome:
        enter_precision(bench, BF16)
        exam, name = bench.choice["exam"], bench.choice["kernel"]
        size, kernel = EXAMS[exam], attention_kernels(bench, backward=True)[name]
        figure = bench.sustained(_Layer(bench, size).work(kernel))
        steps = figure.value / units.figure(self.unit, size.operations, 1)  # in a second
        tokens = Figure(value=significant(steps * size.batch * size.tokens), unit="tokens/s")
        return Outcome.of(
            figure,
            label=exam_label("forward and backward, sustained", exam),
            kernel=name,
            peak=bench.peak(BF16.name),
            emulated=bench.vendor.emulates(BF16.name),
            figures={"tokens": tokens},
            settings={"exam": str(size)},
            choice=bench.choice,
        )


class _Layer:
    def __init__(self, bench: Bench, size: Size) -> None:
        bench.require_memory(size.footprint)
        self._bench, self._size = bench, size

        def random(*sides: int) -> torch.Tensor:
            return random_operand(bench, BF16, *sides)

        with skip_if_lacking(BF16.name):
            self._x, self._gradient = (random(size.batch, size.tokens, size.hidden) for _ in "xg")
            self._weights = {
                **{
                    name: random(*sides) / math.sqrt(sides[1])
                    for name, sides in size.matrices.items()
                },
                **{name: 1 + random(size.hidden) / 10 for name in ("first norm", "second norm")},
            }

    def work(self, attention: Attention) -> Work:
        results: dict[str, torch.Tensor] = {}

        def step() -> None:
            results.clear()
            results.update(_pass(self._x, self._gradient, self._weights, attention))

        def check() -> None:
            for name, expected in self._in_float32.items():
                what = name if name == "output" else f"the gradient of {name}"
                require_close(what, results[name], expected, BOUND)

        with skip_if_lacking("a decoder layer"), on_the_device(self._bench, "a decoder layer"):
            step()
        work = Work(step, self._size.operations, "TFLOPS", check)
        work.poison = lambda: list(map(poison, results.values()))
        work.outputs, work.rounding = lambda: [results[name] for name in REPEATING], 4 * BOUND
        return work

    @cached_property
    def _in_float32(self) -> dict[str, torch.Tensor]:
        """On the device, one sequence at a time. The host would take minutes."""
        self._bench.supervisor.expect(self._size.operations / 1e12)
        weights = {name: each.float() for name, each in self._weights.items()}
        totals: dict[str, torch.Tensor] = {}
        for x, gradient in zip(self._x.split(1), self._gradient.split(1), strict=True):
            for name, each in _pass(x.float(), gradient.float(), weights, by_torch).items():
                if name not in totals:
                    totals[name] = each
                elif name in weights:
                    totals[name] += each
                else:
                    totals[name] = torch.cat([totals[name], each])
        return totals


def _pass(
    x: torch.Tensor,
    gradient: torch.Tensor,
    weights: Mapping[str, torch.Tensor],
    attention: Attention,
) -> dict[str, torch.Tensor]:
    """The output, and the gradients of the input and of each weight."""
    leaves = {
        name: each.detach().requires_grad_() for name, each in {"input": x, **weights}.items()
    }
    out = layer(leaves["input"], leaves, attention)
    gradients = backward(out, gradient, list(leaves.values()))()
    return {"output": out.detach(), **dict(zip(leaves, gradients, strict=True))}
