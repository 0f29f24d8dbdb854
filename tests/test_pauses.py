"""A pause of the host, at any one step, must not change what is chosen or measured."""

import itertools

import pytest
import torch
from inprocess import Accelerator, make_bench
from test_timing import Device

from chipmark import Work
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.cases.computation import Computation
from chipmark.cases.links import LinkCase, fit_message

PAUSE = 0.08  # a container that has used up its CPU quota waits for up to 0.1 s
real_mm = torch.mm


class Host:
    """Pretend time, with a pause in one of the steps."""

    def __init__(self, monkeypatch, paused_step):
        self.now, self.steps, self.paused_step = 0.0, 0, paused_step
        monkeypatch.setattr("time.perf_counter", lambda: self.now)
        monkeypatch.setattr("time.monotonic", lambda: self.now)
        monkeypatch.setattr("time.sleep", lambda seconds: None)

    def step(self, seconds):
        self.steps += 1
        self.now += seconds + PAUSE * (self.steps == self.paused_step)


def outcomes_of_every_pause(monkeypatch, choose):
    """What `choose` gives with no pause, and with one in each of its steps."""
    calm = Host(monkeypatch, None)
    expected = choose(calm)
    return {expected, *(choose(Host(monkeypatch, n + 1)) for n in range(calm.steps))}


class Plain(Accelerator):
    def __init__(self, host):
        self.host = host


class Faster(Plain):
    def matmul_kernels(self, precision, a, b, out):
        return {"offered": lambda: (self.host.step(0.001), real_mm(a, b, out=out))}


def choice_of(monkeypatch, vendor, seconds_of, **settings):
    def mm(a, b, out):
        vendor.host.step(seconds_of(a, b))
        return real_mm(a, b, out=out)

    monkeypatch.setattr(torch, "mm", mm)
    case = Computation(PRECISIONS["FP32"])
    return case.choose(make_bench(case, vendor, iters=2, **settings), []).choice


def test_the_fastest_kernel_wins(monkeypatch):
    def choose(host):
        settings = {"m": 32, "n": 32, "k": 32, "seconds": 0.01}
        return choice_of(monkeypatch, Faster(host), lambda a, b: 0.004, **settings)["kernel"]

    assert outcomes_of_every_pause(monkeypatch, choose) == {"offered"}


def test_the_shape_and_the_layout_suit_the_device(monkeypatch):
    def seconds_of(a, b):
        plain = a.is_contiguous() and b.is_contiguous()
        return a.numel() * b.shape[1] / (1e9 if plain else 2e8)

    def choose(host):
        choice = choice_of(monkeypatch, Plain(host), seconds_of)
        return choice["m"], choice["layout"]

    ((side, layout),) = outcomes_of_every_pause(monkeypatch, choose)
    assert side >= 128 and layout == "nn"


def test_the_message_suits_the_link(monkeypatch):
    def choose(host):
        bench = make_bench(LinkCase, iters=2)

        def prepare(size):
            return Work(lambda: host.step(0.001 + size / 1e8), size, "GB/s", lambda: None)

        return fit_message(bench, bench.timer, prepare)

    assert outcomes_of_every_pause(monkeypatch, choose) == {4 << 20}


@pytest.mark.parametrize("pause", [PAUSE, 20])
@pytest.mark.parametrize("paused_step", range(1, 8))
def test_a_burst_is_never_taken_for_the_sustained_rate(monkeypatch, paused_step, pause):
    device, steps = Device(monkeypatch, limit_after=0.2, seconds=1), itertools.count(1)

    def step():
        device.step()
        device.now += pause * (next(steps) == paused_step)

    device.work.step = step
    figure = device.timer.sustained(device.work)
    assert figure.value == pytest.approx(0.5) and figure.seconds > 0.5
