"""The model cases, the user's own shapes, launches and latency: right figures, and real checks."""

import itertools
import sys
from types import SimpleNamespace

import pytest
import torch
from inprocess import Accelerator, make_bench, run_case

from chipmark import Device, Skipped, UsageError, Wrong
from chipmark.base.settings.values import validated
from chipmark.cases import attention, attention_kernels, decode, exams, latency, training
from chipmark.cases.launch import Launch
from chipmark.cases.own_shapes import OwnShapes, OwnShapesSettings

CASES = [attention.ModelAttention(), training.ModelTraining(), decode.ModelDecode()]
SDPA = torch.nn.functional.scaled_dot_product_attention


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_healthy_device_passes_a_labelled_smaller_exam(case):
    outcome = run_case(case)
    assert outcome.value > 0 and outcome.label.endswith("small exam")
    assert outcome.checked == "every window"


def test_operations_are_counted_as_the_literature_does():
    assert attention.Size(2, 16, 8192).operations == 4 * 2 * 16 * 8192**2 * 128
    layer = training.EXAMS["full"]
    assert layer.parameters == 218_103_808  # Llama 3 8B's, without the norms
    forward = 2 * 16384 * layer.parameters + attention.Size(4, 32, 4096).operations / 2
    assert layer.operations == 3 * forward


def test_tokens_a_second_follow_from_the_same_time():
    outcome = run_case(training.ModelTraining())
    expected = 32 * outcome.steps / outcome.seconds
    assert outcome.figures["tokens"].value == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("memory", "speed", "exam"),
    [(80e9, 600e12, "full"), (8e9, 600e12, "medium"), (80e9, 5e12, "medium"), (1e9, 1e11, "small")],
)
def test_the_exam_follows_memory_and_speed(monkeypatch, memory, speed, exam):
    bench = make_bench()
    bench.memory, bench.vendor.device_type = memory, "acme"
    monkeypatch.setattr(exams.shapes, "speed", lambda *_: speed)
    assert exams.pick_exam(bench, training.EXAMS)[0] == exam


class WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 0.9 if gradient.dtype == torch.bfloat16 else gradient


FAULTS = {
    "no mask": lambda q, k, v, is_causal: SDPA(q, k, v, is_causal=q.dtype != torch.bfloat16),
    "wrong gradient": lambda q, k, v, **mask: SDPA(q, k, WrongGradient.apply(v), **mask),
}


@pytest.mark.parametrize("case", CASES[:2], ids=lambda case: case.name)
@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_attention_is_caught(monkeypatch, case, fault):
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", FAULTS[fault])
    with pytest.raises(Wrong, match="relative error"):
        run_case(case)


def test_a_vendors_kernel_wins_only_if_it_is_right(monkeypatch):
    class Offering(Accelerator):
        def attention_kernels(self, backward):
            return {
                "cheat": lambda q, k, v, causal: v * 1,
                "acme": lambda q, k, v, causal: SDPA(q, k, v, is_causal=causal),
            }

    rates = iter([1, 3, 2])
    monkeypatch.setattr(attention_kernels, "quick_rate", lambda *_: next(rates))
    outcome = run_case(attention.ModelAttention(), Offering())
    assert outcome.kernel == "acme" and "did not use kernel cheat" in outcome.notes[0]


def test_a_vendors_wrong_backward_pass_is_not_blamed_on_the_device(monkeypatch):
    class Offering(Accelerator):
        def attention_kernels(self, backward):
            return {
                "faulty": lambda q, k, v, causal: FAULTS["wrong gradient"](
                    q, k, v, is_causal=causal
                ),
                "acme": lambda q, k, v, causal: SDPA(q, k, v, is_causal=causal),
            }

    rates = iter([1, 3, 2])
    monkeypatch.setattr(attention_kernels, "quick_rate", lambda *_: next(rates))
    outcome = run_case(attention.ModelAttention(), Offering())
    assert (outcome.kernel, outcome.figures["backward"].kernel) == ("faulty", "acme")
    assert "did not use kernel faulty for the backward pass" in outcome.notes[0]


class ForwardOnly(Accelerator):
    def __init__(self, name="acme"):
        self.kernel = name

    def attention_kernels(self, backward):
        def attend(q, k, v, causal):
            return SDPA(q, k, v, is_causal=causal).detach()

        return {} if backward else {self.kernel: attend}


def test_a_kernel_without_a_backward_pass_serves_the_forward_figures_only(monkeypatch):
    rates = itertools.count(1)
    monkeypatch.setattr(attention_kernels, "quick_rate", lambda *_: next(rates))
    outcome = run_case(attention.ModelAttention(), ForwardOnly())
    kernels = [each.kernel for each in (outcome, *outcome.figures.values())]
    assert (kernels, outcome.notes) == (["acme", "acme", "torch"], [])
    assert run_case(training.ModelTraining(), ForwardOnly()).kernel == "torch"


@pytest.mark.parametrize(
    ("triton", "seconds", "offered"), [(True, 1, True), (False, 1, False), (True, 0.1, False)]
)
def test_a_triton_kernel_is_left_out_after_a_crash_and_in_a_quick_check(
    monkeypatch, triton, seconds, offered
):
    monkeypatch.setitem(sys.modules, "chipmark.cases.triton_kernels", object())
    bench = make_bench(CASES[0], ForwardOnly("triton acme"), seconds=seconds)
    bench.triton = triton
    assert ("triton acme" in attention_kernels.attention_kernels(bench, False)) == offered


def test_decode_sweeps_the_rows_and_catches_unread_weights(monkeypatch):
    monkeypatch.setitem(decode.EXAMS, "small", decode.Size(2, 64, 256))
    monkeypatch.setitem(decode.EXAMS, "medium", decode.Size(2, 64, 256))
    monkeypatch.setattr(decode, "SLOWEST_POINT_SECONDS", 100)
    assert [point["rows"] for point in run_case(CASES[2], seconds=4).sweep] == [1, *decode.ROWS]
    mm = torch.mm
    monkeypatch.setattr(torch, "mm", lambda x, w, out: mm(x[:, :-64], w[:-64], out=out))
    with pytest.raises(Wrong):
        run_case(CASES[2])


@pytest.mark.parametrize(
    "typed", ["qkv:64x32x16,1x8x8", " qkv : 64 X 32 x 16, 1x8x8,", ["qkv:64x32x16", "1x8x8"]]
)
def test_each_of_the_users_shapes_gets_a_line(typed):
    outcome = run_case(OwnShapes(), shapes=typed, precision="fp32")
    assert [point["shape"] for point in outcome.sweep] == ["qkv:64x32x16", "1x8x8"]
    first, second = (point["value"] for point in outcome.sweep)
    assert outcome.value == pytest.approx((first * second) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("typed", ["64x32", "0x1x1", "a:b:1x1x1", ",".join(["1x1x1"] * 201)])
def test_a_bad_list_of_shapes_is_refused(typed):
    with pytest.raises(UsageError, match="shapes"):
        validated(OwnShapesSettings, {"shapes": typed}, "--set")


def test_without_shapes_it_says_how_to_give_them():
    with pytest.raises(Skipped, match="--set shapes="):
        run_case(OwnShapes())


def test_a_lost_launch_is_caught():
    class Forgetful(Accelerator):
        def graph(self, step):
            return lambda: None

    assert run_case(Launch()).figures.keys() == {"round_trip"}
    with pytest.raises(Wrong, match="launches"):
        run_case(Launch(), Forgetful())


@pytest.mark.parametrize("skipped", [0, 1])
def test_latency_follows_one_cycle_through_every_line(monkeypatch, skipped):
    def chase(chain, position, loads, num_warps):
        at, links = int(position), chain.tolist()
        for _ in range(loads - skipped):
            at = links[at]
        position[0] = at

    monkeypatch.setattr(latency, "triton_kernels", lambda _: SimpleNamespace(chase={(1,): chase}))
    device = Device(index=0, name="Test", cache_bytes=8192)
    if skipped:
        with pytest.raises(Wrong, match="wrong place"):
            run_case(latency.MemoryLatency(), device=device, size="64KiB")
    else:
        outcome = run_case(latency.MemoryLatency(), device=device, size="64KiB")
        assert [point["bytes"] for point in outcome.sweep] == [16384, 32768, 65536]
