"""A bench in the test's own process, for checks that need no supervisor."""

from unittest.mock import MagicMock, Mock

import torch

from chipmark import Bench, Device, Settings, Vendor
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.slots import Slot

MIB = 1 << 20


class Accelerator(Vendor):
    """torch's CPU device, posing as one with memory of its own."""

    name = "test"
    shared_memory = False

    def free_memory(self, device):
        return 96 * MIB


def make_bench(case=None, vendor=None, device=None, **settings):
    torch.manual_seed(0)
    device = device or Device(index=0, name="Test", cache_bytes=MIB)
    model = case.settings if case else Settings
    return Bench(
        vendor=vendor or Accelerator(),
        slot=Slot(rank=0, host="here", machine="here", device=device),
        settings=model.model_validate(settings),
        supervisor=MagicMock(),
        visible=[device],
        join=Mock(),
        triton=vendor is not None and vendor.device_type == "cuda",
    )


def run_case(case, vendor=None, device=None, stored=(), **settings):
    bench = make_bench(case, vendor, device, **{"iters": 2, **settings})
    if case.screens:
        bench.choice = case.choose(bench, [StoredChoice(**each) for each in stored]).choice
    outcome = case.measure(bench)
    outcome.notes += bench.notes
    return outcome
