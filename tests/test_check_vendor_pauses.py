"""A pause of the host changes no verdict of the timed checks. The clock here is simulated."""

from types import SimpleNamespace

import pytest

from chipmark import Wrong
from chipmark.base.authoring import device_checks, load

PRODUCT_SECONDS, LAUNCH_SECONDS, PAUSE_SECONDS = 0.004, 1e-5, 0.2
PAUSE_CALLS = 8  # a disturbance slows this many calls in a row


class Machine:
    """Stands for torch, the clock and the vendor. A product takes as long on the chip's host."""

    device_type = "acme"

    def __init__(self, fault, first_pause):
        self.fault, self.paused = fault, range(first_pause, first_pause + PAUSE_CALLS)
        self.now = self.busy_until = self.calls = 0

    def call(self, seconds):
        self.now += seconds + PAUSE_SECONDS * (self.calls in self.paused)
        self.calls += 1

    def queue(self, on_host, steps):
        if self.fault == "blocks":
            self.call(steps * PRODUCT_SECONDS * (10 if on_host else 1))
        elif on_host or self.fault == "placement":
            self.call(steps * PRODUCT_SECONDS)
        else:
            self.busy_until = max(self.busy_until, self.now) + steps * PRODUCT_SECONDS
            self.call(steps * LAUNCH_SECONDS)

    def wait(self):
        self.call(max(self.busy_until - self.now, LAUNCH_SECONDS))

    def synchronize(self):
        if self.fault != "synchronize":
            self.wait()

    def mark(self, device):
        return self.now if self.fault == "timer" else max(self.busy_until, self.now)

    def elapsed(self, start, end):
        return end - start


def passes(monkeypatch, check, fault, first_pause):
    machine = Machine(fault, first_pause)

    class Load(load.Load):
        def __init__(self, device, side):
            self.on_host, self.side, self.steps, self.bytes = device == "cpu", side, 1, 0

        def queue(self):
            machine.queue(self.on_host, self.steps)

        def read_back(self):
            machine.wait()

    tensor = SimpleNamespace(device=SimpleNamespace(type="acme"))
    torch = SimpleNamespace(device=str, ones=lambda size, device: tensor)
    monkeypatch.setattr(device_checks, "torch", torch)
    monkeypatch.setattr(device_checks, "Load", Load)
    monkeypatch.setattr(load, "time", SimpleNamespace(perf_counter=lambda: machine.now))
    bench = SimpleNamespace(
        vendor=machine,
        device="acme",
        memory=1 << 30,
        slot=SimpleNamespace(device=None),
        synchronize=machine.synchronize,
    )
    try:
        getattr(device_checks, check)(bench)
    except Wrong:
        return False
    return True


@pytest.mark.parametrize("check", ["placement", "synchronize", "timer"])
@pytest.mark.parametrize("broken", [False, True])
def test_the_verdict_is_the_same_wherever_the_host_pauses(monkeypatch, check, broken):
    fault = check if broken else None
    wrong = [at for at in range(100) if passes(monkeypatch, check, fault, at) == broken]
    assert wrong == []


def test_a_chip_that_blocks_the_host_but_outruns_it_passes(monkeypatch):
    assert [at for at in range(100) if not passes(monkeypatch, "placement", "blocks", at)] == []
