import itertools
import threading

import pytest

from chipmark import Reading, Settings, Work, Wrong
from chipmark.base.measure.figures import MAX_SAMPLES
from chipmark.base.measure.telemetry import MAX_TRACE, Sampler, summarise
from chipmark.base.measure.timing import Clock, Timer


class Device:
    """Steps take 1 ms of pretend time, and 2 ms once the power limit sets in."""

    def __init__(self, monkeypatch, limit_after=float("inf"), timer_scale=1, **settings):
        self.now = self.busy = 0.0
        self.limit_after = limit_after
        self.events = []
        monkeypatch.setattr("time.perf_counter", lambda: self.now)
        monkeypatch.setattr("time.sleep", self.rest)
        clock = Clock(lambda: None, lambda: self.now, lambda a, b: (b - a) * timer_scale)
        self.timer = Timer(clock, Settings(**settings), expect=lambda seconds: None)
        self.work = Work(self.step, 1e9, "TFLOPS", self.log("check"), self.log("poison"))

    def log(self, event):
        return lambda: self.events.append(event)

    def rest(self, seconds):
        self.now, self.busy = self.now + seconds, 0

    def step(self):
        spent = 0.002 if self.busy > self.limit_after else 0.001
        self.now, self.busy = self.now + spent, self.busy + spent
        self.events.append("step")


def test_sustained_is_measured_after_the_power_limit_sets_in(monkeypatch):
    device = Device(monkeypatch, limit_after=0.3)
    assert device.timer.burst(device.work).value == pytest.approx(1.0)
    assert device.timer.sustained(device.work).value == pytest.approx(0.5)


@pytest.mark.parametrize("iters", [1, 5, 37])
def test_iters_times_exactly_that_many_steps_between_poison_and_check(monkeypatch, iters):
    device = Device(monkeypatch, iters=iters)
    figure = device.timer.sustained(device.work)
    assert device.events[-iters - 2 :] == ["poison", *["step"] * iters, "check"]
    assert figure.steps == iters
    assert len(device.events) <= 4 * iters + 4


def test_warmup_steps_are_run_but_not_timed(monkeypatch):
    device = Device(monkeypatch, iters=2, warmup=50)
    assert device.timer.sustained(device.work).seconds == pytest.approx(0.002)
    assert device.events.index("poison") >= 50


def test_a_soak_keeps_a_bounded_number_of_samples(monkeypatch):
    device = Device(monkeypatch, seconds=360)
    figure = device.timer.sustained(device.work)
    assert figure.seconds == pytest.approx(360, rel=0.01)
    assert len(figure.samples) == MAX_SAMPLES


@pytest.mark.parametrize("scale", [1000, 0.001, 0])
def test_a_timer_in_the_wrong_unit_gives_no_figure(monkeypatch, scale):
    device = Device(monkeypatch, timer_scale=scale)
    with pytest.raises(Wrong, match="timer"):
        device.timer.sustained(device.work)


def test_a_step_that_feeds_on_itself_is_restored_in_time(monkeypatch):
    device = Device(monkeypatch, iters=100)
    device.work.max_steps = 7
    assert device.timer.sustained(device.work).steps == 100
    timed = "".join(event[0] for event in device.events).partition("p")[2]
    assert "s" * 8 not in timed


def test_missing_readings_are_null_and_the_trace_is_bounded():
    readings = [
        (n, Reading(power_w=100 + n % 2 * 100, throttle=["power_cap"] * (n % 2)))
        for n in range(1000)
    ]
    telemetry = summarise(readings)
    assert (telemetry.power_w.mean, telemetry.power_w.peak) == (150, 200)
    assert telemetry.throttle == {"power_cap": 0.5}
    assert telemetry.clock_mhz is None and telemetry.pcie_width is None
    assert len(telemetry.trace) <= MAX_TRACE


def test_sensors_that_hang_or_raise_cost_nothing():
    assert Sampler(threading.Event().wait, 0.01, 1).stop() is None
    assert Sampler(lambda: 1 / 0, 0.01, 1).stop() is None


@pytest.mark.parametrize(
    ("pauses", "value", "disturbed"), [({2000}, 1, False), (range(0, 10**6, 2000), 0.2, True)]
)
def test_a_pause_is_measured_again_and_a_second_one_is_told(monkeypatch, pauses, value, disturbed):
    device, steps = Device(monkeypatch), itertools.count(1)

    def step():
        device.step()
        device.now += 20 * (next(steps) in pauses)

    device.work.step = step
    figure = device.timer.sustained(device.work)
    assert figure.value <= value + 1e-6 and bool(figure.disturbed) == disturbed
    assert disturbed or figure.value == pytest.approx(1)


def test_other_load_on_the_processor_is_told_and_fading_is_no_disturbance(monkeypatch):
    busy = Device(monkeypatch)
    busy.timer.waiting = lambda: busy.now / 2
    assert "other load" in busy.timer.sustained(busy.work).disturbed
    fading = Device(monkeypatch, limit_after=2.5)
    figure = fading.timer.sustained(fading.work)
    assert figure.disturbed is None and figure.samples[-1] == pytest.approx(figure.samples[0] / 2)
