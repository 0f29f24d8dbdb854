"""Bit-for-bit checks: single upsets, kernels that do not repeat, and fingerprints."""

import itertools
import random

import pytest
import torch
from inprocess import Accelerator, make_bench
from standin import Script, cluster, healthy

from chipmark import Work, Wrong
from chipmark.base.measure import bits
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.results.model import Fingerprint
from chipmark.cases import patterns
from chipmark.cases.matmul import Product, Shape

EXACT = [name for name in PRECISIONS if name != "TF32"]  # a CPU has no TF32


class Repeatable(Accelerator):
    repeatable = True


def product(name, vendor=None, **settings):
    bench = make_bench(vendor=vendor or Repeatable(), **{"iters": 12, **settings})
    matrices = Product(bench, PRECISIONS[name], Shape(32, 48, 64), "nt")
    return bench, matrices.work(), matrices.out


def plant(work, change, when):
    """`when` gets the number of steps since the first check, which proves the output."""
    step, check, counter = work.step, work.check, []

    def checked():
        counter[:] = counter or [itertools.count(1)]
        check()

    def spoilt():
        step()
        if counter and when(next(counter[0])):
            change()

    work.step, work.check = spoilt, checked


def flip(out, byte, bit):
    return lambda: out.view(-1).view(torch.uint8)[byte].bitwise_xor_(1 << bit)


@pytest.mark.parametrize("name", EXACT)
def test_any_flipped_bit_in_any_timed_step_is_caught_and_placed(name):
    chance = random.Random(name)
    for _ in range(15):
        bench, work, out = product(name, check_every="step", seed=7, seconds=1e-9)
        byte, when = chance.randrange(out.numel() * out.element_size()), chance.randrange(3, 15)
        plant(work, flip(out, byte, chance.randrange(8)), lambda step, when=when: step == when)
        with pytest.raises(Wrong) as caught:
            bench.timer.sustained(work)
        place = list(divmod(byte // out.element_size(), 48))
        assert f"step {when} with seed 7" in str(caught.value)
        assert "1 of 1,536" in str(caught.value) and f"at {place}" in str(caught.value)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("every", ["step", "window"])
def test_a_healthy_product_passes_and_says_how_it_was_checked(name, every):
    bench, work, _ = product(name, check_every=every)
    assert bench.timer.sustained(work).checked == f"every {every}"


def test_the_default_run_compares_an_output_in_every_window():
    caught = 0
    for when in range(3, 13):
        bench, work, out = product("BF16", iters=10, seconds=0.3)
        bench.timer.slowest = lambda value: value if isinstance(value, int) else 1.0  # no settling
        plant(work, flip(out, 0, 0), lambda step, when=when: step == when)
        try:
            bench.timer.sustained(work)
        except Wrong:
            caught += 1
    assert caught >= 5


@pytest.mark.parametrize(("vendor", "first"), [(Repeatable, 1), (Accelerator, 1), (Accelerator, 9)])
@pytest.mark.parametrize("every", ["step", "window"])
def test_a_kernel_that_rounds_differently_each_time_is_never_accused(vendor, first, every):
    bench, work, out = product("FP32", vendor(), check_every=every)
    plant(work, lambda: out.mul_(1 + 2e-7 * torch.randn(out.shape)), lambda step: step >= first)
    figure = bench.sustained(work)
    assert figure.checked == "last step" and bench.timer.fingerprint is None


def test_more_than_rounding_is_caught_on_any_vendor_and_from_the_first_step():
    for first in (1, 9):
        bench, work, out = product("FP32", Accelerator(), check_every="step", seconds=1e-9)
        plant(work, lambda out=out: out[3, 4].add_(1), lambda step, first=first: step == first)
        with pytest.raises(Wrong, match=r"at \[3, 4\]"):
            bench.timer.sustained(work)


def test_a_transfer_that_is_damaged_once_is_caught_with_its_place():
    source, target, steps = patterns.allocate(4096, "cpu"), patterns.allocate(4096, "cpu"), []
    patterns.fill(source, 1)

    def step():
        target.copy_(source)
        steps.append(None)
        target[401] ^= 4 * (len(steps) == 40)

    bench = make_bench(iters=30, check_every="step", seconds=1e-9)
    bench.timer.pace = lambda work: 1.0
    bench.timer.sustained(patterns.transfer(step, 4096, [(target, 1, "there")]))
    with pytest.raises(Wrong, match="1 of 1,024 words; the first, at byte 400,"):
        bench.timer.sustained(patterns.transfer(step, 4096, [(target, 1, "there")]))


def test_a_work_without_outputs_is_checked_at_its_end():
    work = Work(lambda: torch.ones(9).sum(), 1, "GB/s", lambda: None)
    assert make_bench(iters=3, check_every="step").timer.sustained(work).checked == "last step"


def test_memory_patterns_follow_the_seed():
    def pattern(seed):
        torch.manual_seed(seed)
        return patterns.fill(patterns.allocate(64, "cpu"), 1).tolist()

    assert pattern(1) == pattern(1) != pattern(2)


def test_one_bit_changes_the_fingerprint():
    data = torch.randn(3, 5000)
    digests = {bits.fingerprint([data]), bits.fingerprint([data.clone()])}
    for byte in (0, 30_001, 59_999):
        flip(data, byte, 1)()
        digests.add(bits.fingerprint([data]))
    assert len(digests) == 4


def with_digests(monkeypatch, digests, certain=True, **options):
    def behave(task):
        outcome = healthy(task).outcome
        outcome.settings = {"seed": task.settings.get("seed", 0)}
        outcome.fingerprint = Fingerprint(digest=digests(task), certain=certain)
        return Script(outcome)

    devices = options.pop("devices", 4)
    return cluster(1, devices, behave).run(monkeypatch, "computation-BF16", **options)


def test_a_device_that_is_wrong_in_the_same_way_each_time_is_named(monkeypatch):
    assert with_digests(monkeypatch, lambda task: "same").exit_status == 0
    (finding,) = with_digests(monkeypatch, lambda task: str(task.slot.rank == 2)).findings
    assert (finding.kind, finding.device) == ("wrong-data", 2)
    assert "--devices 0,1,2,3" in finding.retest


def test_of_two_devices_that_disagree_neither_is_singled_out(monkeypatch):
    (finding,) = with_digests(monkeypatch, lambda task: str(task.slot.rank), devices=2).findings
    assert finding.kind == "wrong-data" and finding.device is None
    assert "device 0" in finding.message and "device 1" in finding.message


def test_kernels_that_may_differ_between_devices_give_only_a_note(monkeypatch):
    result = with_digests(monkeypatch, lambda task: str(task.slot.rank), certain=False)
    assert result.exit_status == 0 and "different outputs" in result.notes[0].message
