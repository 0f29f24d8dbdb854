"""A simulated accelerator on torch's CPU device, with faults that a test can plant.

The SIM variable holds JSON: `devices` (a count), `names`, `cards`, `peer_access`, `reading`,
`sysfs` and `faults`. A fault has `do`, and may be limited by `case`, `device`, `host` and
`once` (a file).
"""

import itertools
import json
import os
import signal
import socket
import time
from pathlib import Path

import chipmark
from chipmark.base import machine
from chipmark.base.lazy import torch

MIB = 1 << 20


def option(name, default=None):
    return json.loads(os.environ.get("SIM", "{}")).get(name, default)


if option("sysfs"):
    machine.SYS = Path(option("sysfs"))


class Simulated(chipmark.Vendor):
    name = "sim"
    automatic = False
    shared_memory = False
    repeatable = True
    case = None
    index = None

    def devices(self):
        count, first = option("devices", 1), int(os.environ.get("SIM_FIRST", 0))
        return [
            chipmark.Device(
                index=index,
                name=option("names", ["Sim One"] * count)[index],
                uuid=f"SIM-{socket.gethostname()}-{first + index}",
                card=option("cards", [None] * count)[index],
                memory_bytes=64 * MIB,
                cache_bytes=MIB,
            )
            for index in range(count)
        ]

    def select(self, device, share, sharers):
        self.index = device.index
        torch.set_num_threads(1)
        self.faults = option("faults", [])

    def defaults(self, case, device):
        self.case = case
        return option("defaults", {})

    def planted(self, *kinds):
        here = {"case": self.case, "device": self.index, "host": socket.gethostname()}
        for fault in self.faults:
            if fault["do"] in kinds and all(fault.get(k, v) == v for k, v in here.items()):
                if "once" not in fault:
                    return fault
                if not Path(fault["once"]).exists():
                    Path(fault["once"]).write_text(str(os.getpid()))
                    return fault
        return None

    def synchronize(self, device):
        match self.planted("kill", "freeze", "hang", "raise", "run"):
            case {"do": "kill"}:
                os.kill(os.getpid(), signal.SIGKILL)
            case {"do": "freeze"}:
                os.kill(os.getpid(), signal.SIGSTOP)
            case {"do": "hang"}:
                time.sleep(3600)
            case {"do": "raise"}:
                raise RuntimeError("planted fault")
            case {"do": "run", "command": command}:
                os.system(command)

    def free_memory(self, device):
        return 60 * MIB

    def peer_access(self, source, destination):
        return option("peer_access", True)

    def copy(self, destination, source):
        if self.planted("block"):
            time.sleep(3600)
        if not self.planted("drop"):
            destination.copy_(source)
        if self.planted("flip"):
            destination[len(destination) // 2] ^= 1

    def matmul_kernels(self, precision, a, b, out):
        fault = self.planted("kernel")
        if fault is None:
            return {}
        return {"offered": lambda: out.zero_() if fault.get("cheat") else torch.mm(a, b, out=out)}

    def counters(self, device):
        totals = dict(option("counters", {}))
        if fault := self.case and self.planted("count"):
            self.counted = getattr(self, "counted", 0) + 1
            self.risen = {fault["name"]: self.counted}
        return {name: n + getattr(self, "risen", {}).get(name, 0) for name, n in totals.items()}

    def sensors(self, device):
        if self.planted("sensors"):
            raise RuntimeError("planted fault")
        return option("reading") and chipmark.Reading(**option("reading"))


class SleepSettings(chipmark.Settings):
    seconds: float = 0.3


class Sleep(chipmark.Case):
    """A case whose true rate is known, 1 GB/s, however busy the machine is."""

    name = "sim-sleep"
    unit = "GB/s"
    settings = SleepSettings
    by_default = False
    adds_up = True

    def measure(self, bench):
        planted = getattr(bench.vendor, "planted", lambda kind: None)
        seconds = 0.02 * (planted("slow") or {"by": 1})["by"]
        work = chipmark.Work(lambda: time.sleep(seconds), 0.02e9, "GB/s", check=lambda: None)
        return chipmark.Outcome.of(bench.sustained(work), peak=bench.peak("memory_gbps"))


class Square(chipmark.Case):
    """A case whose output repeats. `upset` spoils one step, and `biased` all of them alike."""

    name = "sim-square"
    unit = "GB/s"
    settings = SleepSettings
    by_default = False

    def measure(self, bench):
        data, out, steps = torch.rand(1000), torch.empty(1000), itertools.count()
        upset, biased = (bench.vendor.planted(kind) for kind in ("upset", "biased"))
        spoilt = upset["step"] if upset and upset["seed"] == bench.settings.seed else None

        def step():
            time.sleep(0.002)
            torch.square(data, out=out)
            if next(steps) == spoilt or biased:
                out.view(torch.int32)[7] ^= 1

        def check():
            if not torch.allclose(out, data * data):
                raise chipmark.Wrong("wrong square")

        work = chipmark.Work(step, 0.002e9, "GB/s", check, outputs=lambda: [out])
        return chipmark.Outcome.of(bench.sustained(work))


@chipmark.hookimpl
def chipmark_vendors():
    return [Simulated()]


@chipmark.hookimpl
def chipmark_cases():
    return [Sleep(), Square()]
