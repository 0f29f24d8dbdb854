"""A sound vendor for the pretend device, and one for each way of breaking it.

Run as a script, it tries each broken vendor's checks in one process, and prints what they said.
"""

import json
import time
from types import SimpleNamespace

import chipmark
from chipmark.base.lazy import torch
from chipmark.cases.attention_kernels import by_torch


class Acme(chipmark.Vendor):
    name = "acme"
    device_type = "acme"
    extension = "torch_acme"

    def pinned(self, size):
        return torch.empty(size, dtype=torch.uint8)

    def allow_tf32(self, allowed):
        self.module.matmul.allow_tf32 = allowed

    def is_out_of_memory(self, error):
        return "NO_ROOM" in str(error)

    def sensors(self, device):
        return chipmark.Reading(clock_mhz=1500, power_w=250, temperature_c=60, memory_mib=300)


def flip_a_bit(self, destination, source):
    destination.copy_(source)
    destination[1000:1001].bitwise_xor_(4)


def drop_the_tail_between_devices(self, destination, source):
    end = -4 if "cpu" not in (destination.device.type, source.device.type) else None
    destination[:end].copy_(source[:end])


def work_on_the_host(self):
    Acme.start(self)
    self.module.matmul.lag = 0


def reading(**values):
    return {"sensors": lambda self, device: chipmark.Reading(**values)}


def described(**facts):
    return {"describe": lambda self, index: Acme.describe(self, index).model_copy(update=facts)}


def timer_times(factor):
    return {"elapsed": lambda self, start, end: factor * Acme.elapsed(self, start, end)}


def offering(kernel):
    return {"attention_kernels": lambda self, backward: {"own": kernel}}


def forward_only(q, k, v, causal):
    return by_torch(*(each.detach().cpu() for each in (q, k, v)), causal)


# Fault: the check that must catch it, words of its advice, and the hooks that differ from Acme's.
FAULTS = {
    "synchronize does not wait": ("synchronize", "must wait", {"synchronize": lambda *_: None}),
    "timer in milliseconds": ("timer", "must give seconds", timer_times(1000)),
    "timer divided twice": ("timer", "must give seconds", timer_times(0.001)),
    "timer ignores the queue": ("timer", "`mark`", {"mark": lambda *_: time.perf_counter()}),
    "tensors on the CPU": ("placement", "`torch_device`", {"torch_device": lambda *_: "cpu"}),
    "device type left out": ("placement", "`device_type`", {"device_type": "cpu"}),
    "operators fall back": ("placement", "falls back to the CPU", {"start": work_on_the_host}),
    "copy flips a bit": ("copy", "1 of", {"copy": flip_a_bit}),
    "attention is wrong": ("attention", "wrong output", offering(lambda q, k, v, causal: q)),
    "attention has no backward pass": ("attention", "no backward pass", offering(forward_only)),
    "copy does nothing": ("copy", "fix `copy`", {"copy": lambda *_: None}),
    "peer copy drops its tail": (
        "copy",
        "to device 1",
        {"copy": drop_the_tail_between_devices, "peer_access": lambda *_: True},
    ),
    "pinned floats": ("copy", "`pinned`", {"pinned": lambda self, size: torch.empty(size)}),
    "out of memory unknown": (
        "out-of-memory",
        "ACME_ERROR_NO_ROOM",
        {"is_out_of_memory": chipmark.Vendor.is_out_of_memory},
    ),
    "all is out of memory": ("out-of-memory", "any error", {"is_out_of_memory": lambda *_: True}),
    "milliwatts": ("telemetry", "must be in watts", reading(power_w=250_000)),
    "hertz": ("telemetry", "must be in MHz", reading(clock_mhz=1.5e9)),
    "gigahertz": ("telemetry", "must be in MHz", reading(clock_mhz=1.5)),
    "kelvin": ("telemetry", "must be in degrees Celsius", reading(temperature_c=333)),
    "memory in bytes": ("telemetry", "must be in MiB", reading(memory_mib=300 << 20)),
    "zero for unknown": ("telemetry", "give None", reading(power_w=0)),
    "text for a number": ("telemetry", "valid number", reading(power_w="250 W")),
    "unknown throttle": ("telemetry", "power_cap", reading(throttle=["hot"])),
    "reading as a dict": ("telemetry", "chipmark.Reading", {"sensors": lambda *_: {"power_w": 1}}),
    "memory in MiB": ("devices", "must give bytes", described(memory_bytes=600)),
    "one index for all": ("devices", "same index", described(index=0)),
    "bus ID in capitals": ("devices", "as sysfs does", described(pci="00000000:3B:00.0")),
    "free memory in MiB": ("devices", "free bytes", {"free_memory": lambda *_: 600}),
    "absent back end": ("backend", "set `backend`", {"backend": "accl"}),
}


def attempt(check, hooks):
    from chipmark.base.authoring.device_checks import CHECK_PREFIX, CHECKS
    from chipmark.base.measure.group import Ranks
    from chipmark.base.plugins.slots import Slot
    from chipmark.base.run.groups import form_group

    vendor = type("Broken", (Acme,), hooks)()
    vendor.start()
    visible = vendor.devices()
    alone = Ranks(torch.distributed.HashStore(), 0, 1, "rank 0", lambda: None)
    bench = chipmark.Bench(
        vendor=vendor,
        slot=Slot(rank=0, host="here", machine="here", device=visible[0]),
        settings=chipmark.Settings(),
        supervisor=SimpleNamespace(expect=lambda seconds: None),
        visible=visible,
        join=lambda bench: form_group(bench, alone, "127.0.0.1", None),
    )
    try:
        return f"passed: {CHECKS[CHECK_PREFIX + check].measure(bench).label}"
    except chipmark.Wrong as error:
        return f"failed: {error}"
    finally:
        torch.acme.matmul.lag = 4


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({fault: attempt(check, hooks) for fault, (check, _, hooks) in FAULTS.items()}))
