"""Figures that would mislead: work on the CPU, emulation, a die's power, a stall, a slice."""

import threading
import warnings

import pytest
import torch
from boards import BF16
from inprocess import make_bench
from standin import Script, cluster, healthy

from chipmark import Reading, Skipped
from chipmark.base import machine
from chipmark.base.measure.telemetry import Sampler
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Device
from chipmark.base.results.sensors import Level, Telemetry
from chipmark.cases import probing
from chipmark.cases.p2p import rounds_in_host
from chipmark.vendors.cpu import Cpu


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(probing, "_fallen_back", set())
    bench = make_bench()
    bench.vendor.device_type = "xpu"
    return bench


def test_an_operator_without_a_kernel_for_the_device_is_skipped(bench):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm.out", lambda a, b, out: out, "XPU")
        with probing.on_the_device(bench, "mm.out"), probing.on_the_device(bench, "dot.out"):
            pass
        with (
            pytest.raises(Skipped, match="on the CPU"),
            probing.on_the_device(bench, "_int_mm.out"),
        ):
            pass


def test_a_fallback_that_warns_only_once_is_skipped_each_time(bench):
    with pytest.raises(Skipped), probing.on_the_device(bench, "dot"):
        warnings.warn("Aten Op fallback from XPU to CPU happends.", stacklevel=1)
    with pytest.raises(Skipped), probing.on_the_device(bench, "dot"):
        pass


@pytest.mark.parametrize(
    "words",
    [
        "_int_mm_out_cuda not compiled for CUDA",
        "scale_a must be swizzled to SWIZZLE_32_4_4 format",
        "NVFP4 block scaling on ROCm requires gfx1250 with ROCm 10.0 and SWIZZLE_128 scales",
        "0 active drivers ([]). There should only be one.",
    ],
)
def test_what_a_build_lacks_is_skipped(words):
    with pytest.raises(Skipped), probing.skip_if_lacking("this"):
        raise RuntimeError(words)


@pytest.mark.parametrize(
    ("line", "emulated"),
    [
        ("flags\t: avx2 f16c", {"FP16", "BF16", "FP8"}),
        ("flags\t: avx512_bf16 avx512_fp16", {"FP8"}),
        ("Features\t: asimdhp", {"BF16", "FP8"}),
    ],
)
def test_what_a_processor_emulates(monkeypatch, line, emulated):
    monkeypatch.setattr(machine, "read", lambda _: line)
    assert set(filter(Cpu().emulates, ("FP32", "FP16", "BF16", "FP8", "INT8"))) == emulated


def test_a_two_die_card_is_rated_by_its_total_over_the_cards_power(monkeypatch):
    def behave(task):
        script, watts = healthy(task), {"power_w": 130, "card_power_w": 340}
        levels = {name: Level(mean=value, peak=value) for name, value in watts.items()}
        script.outcome.telemetry = Telemetry(readings=9, **levels)
        return script

    hosts = cluster(1, 2, behave)
    for die in hosts.hosts[0].devices:
        die.card, die.dies = "A", 2
    first, second = hosts.run(monkeypatch, BF16).results
    assert first.figures["per_watt"].value == pytest.approx(200 / 340)
    assert "per_watt" not in second.figures


@pytest.mark.parametrize(("seconds", "kinds"), [(0.025, []), (0.5, ["slow-device"])])
def test_no_card_is_accused_on_a_figure_that_one_stall_explains(monkeypatch, seconds, kinds):
    def behave(task):
        script, slow = healthy(task), task.slot.rank == 2
        script.outcome.value, script.outcome.seconds = (
            (31, 3.2 * seconds) if slow else (100, seconds)
        )
        return script

    result = cluster(1, 4, behave).run(monkeypatch, BF16, settings={"iters": 5})
    assert [each.kind for each in result.findings] == kinds


def test_slices_of_a_card_skip_the_link_cases(monkeypatch):
    hosts = cluster(1)
    hosts.hosts[0].notes = ["CUDA shows 2 of 7 MIG slices"]
    for each in hosts.hosts[0].devices:
        each.linkable = False
    result = hosts.run(monkeypatch, "interconnect-*intra*", BF16)
    assert [row.status for row in result.results] == ["ok", "ok", "skipped", "skipped"]
    assert result.exit_status == 0 and "2 of 7" in result.notes[0].message


def test_a_reading_that_ends_after_the_load_is_not_recorded():
    ended = threading.Event()
    sampler = Sampler(lambda: ended.wait(5) and Reading(power_w=30), 0.01, 1)
    assert sampler.stop() is None
    ended.set()
    sampler._thread.join()
    assert sampler.summary() is None


@pytest.mark.parametrize(
    ("facts", "rounds"), [({"switched": True, "active_links": 18}, 8), ({}, 28)]
)
def test_pairs_run_at_once_only_where_they_share_no_link(facts, rounds):
    devices = (Device(index=n, name="GPU", **facts) for n in range(8))
    turns = rounds_in_host([Slot(rank=d.index, host="a", machine="a", device=d) for d in devices])
    ranks = [[slot.rank for pair in turn for slot in pair] for turn in turns]
    assert len(turns) == rounds and all(len(set(each)) == len(each) for each in ranks)
    assert len({(a.rank, b.rank) for turn in turns for a, b in turn}) == sum(map(len, turns)) == 28


def test_a_compiler_that_aborts_costs_only_the_triton_kernels(monkeypatch):
    def behave(task):
        aborts = task.method == "choose" and not task.without_triton
        return Script(dies=True, compiling=True) if aborts else healthy(task)

    (row,) = cluster(1, 1, behave).run(monkeypatch, "main_memory-bandwidth").results
    assert row.status == "ok" and "only torch's kernels" in row.notes[0]
