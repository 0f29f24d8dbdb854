import time
from unittest.mock import Mock

import pytest
import torch
from inprocess import Accelerator, make_bench, run_case

from chipmark import Device, Skipped, Wrong
from chipmark.base.errors import CaseEnded
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.measure.timing import Timer
from chipmark.cases import matmul_screening, shapes
from chipmark.cases.computation import Computation
from chipmark.cases.matmul import Product, Shape
from chipmark.cases.search import ShapeSearch
from chipmark.cases.search_shapes import whole_wave_sizes
from chipmark.cases.single_calls import Flush, ShapeRates, SingleCalls

SMALL = {"m": 96, "n": 160, "k": 128}
real_mm = torch.mm


def case(name):
    return Computation(PRECISIONS[name])


def through(dtype):
    """A matrix product that rounds its inputs to a lesser type."""
    return lambda a, b, out: real_mm(a.to(dtype).to(a.dtype), b.to(dtype).to(b.dtype), out=out)


def as_tf32(a, b, out):
    cut = [
        (each.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32) for each in (a, b)
    ]
    return real_mm(*cut, out=out)


class Offers(Accelerator):
    def __init__(self, kernel):
        self.kernel = kernel

    def matmul_kernels(self, precision, a, b, out):
        return {"offered": lambda: self.kernel(a, b, out=out)}


@pytest.fixture
def slow_torch(monkeypatch):
    monkeypatch.setattr(torch, "mm", lambda a, b, out: (time.sleep(0.05), real_mm(a, b, out=out)))


@pytest.mark.parametrize("name", ["FP64", "FP32", "FP16", "BF16", "FP8", "INT8"])
def test_the_figure_is_the_operations_over_the_time(name):
    try:
        outcome = run_case(case(name), **SMALL)
    except Skipped:
        assert torch.__version__ < "2.6" and name in ("FP16", "FP8", "INT8")
        return
    assert outcome.value == pytest.approx(2 * 96 * 160 * 128 * 2 / outcome.seconds / 1e12, rel=1e-4)
    assert outcome.unit == ("TOPS" if name == "INT8" else "TFLOPS")
    assert outcome.figures["burst"].value > 0
    assert ("fast_accumulation" in outcome.figures) == (name == "FP8")


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("FP64", through(torch.float32)),
        ("FP64", lambda a, b, out: out.zero_()),
        ("FP32", as_tf32),
        ("FP32", through(torch.float16)),
        ("TF32", through(torch.float16)),
        ("TF32", through(torch.bfloat16)),
        ("BF16", through(torch.float8_e4m3fn)),
        ("FP32", lambda a, b, out: None),
    ],
)
def test_less_exact_than_its_name_is_wrong(monkeypatch, name, kernel):
    monkeypatch.setattr(torch, "mm", kernel)
    with pytest.raises(Wrong):
        run_case(case(name), **SMALL)


def test_tf32_is_measured_only_where_it_is_really_tf32(monkeypatch):
    with pytest.raises(Skipped, match="as exact as FP32"):
        run_case(case("TF32"), **SMALL)
    monkeypatch.setattr(torch, "mm", as_tf32)
    assert run_case(case("TF32"), **SMALL).value > 0


@pytest.mark.parametrize("damage", [0.0, float("nan")])
def test_damage_outside_the_sample_is_found(damage):
    product = Product(make_bench(), PRECISIONS["FP32"], Shape(256, 256, 64), "nt")
    product.work().check()
    product.out[1:5, 1:5] = damage
    with pytest.raises(Wrong, match="part of the product"):
        product.check()


def test_int8_must_be_exact(monkeypatch):
    monkeypatch.setattr(torch, "_int_mm", lambda a, b, out: out.copy_(a.int() @ b.int() | 1))
    with pytest.raises(Wrong):
        run_case(case("INT8"), **SMALL)


@pytest.mark.parametrize("name", PRECISIONS)
def test_inputs_are_random(name):
    assert len(PRECISIONS[name].random((64, 64), "cpu", "float8_e4m3fn").float().unique()) > 100


def test_a_vendor_kernel_wins_only_if_it_is_right(slow_torch):
    assert run_case(case("FP32"), Offers(real_mm), **SMALL).kernel == "offered"
    outcome = run_case(case("FP32"), Offers(through(torch.float16)), **SMALL)
    assert outcome.kernel == "torch"
    assert "did not use kernel offered" in outcome.notes[0]


def test_a_wrong_kernel_is_reported_even_if_it_is_slow():
    def slow_and_wrong(a, b, out):
        time.sleep(0.05)
        out.zero_()

    outcome = run_case(case("FP32"), Offers(slow_and_wrong), **SMALL)
    assert outcome.kernel == "torch" and "did not use kernel offered" in outcome.notes[0]


@pytest.mark.parametrize(
    ("message", "ending"),
    [
        ("Expected self.size(1) to be divisible by 16", Skipped),
        ("gemm of double is not supported on CoreX", Skipped),
        ("CUDA error: operation not supported", RuntimeError),
        ("'NoneType' object has no attribute 'shape'", RuntimeError),
        ("CUDA error: uncorrectable ECC error encountered", RuntimeError),
    ],
)
def test_only_a_lack_is_skipped_and_never_a_fault(monkeypatch, message, ending):
    def refuse(a, b, out):
        raise RuntimeError(message)

    monkeypatch.setattr(torch, "mm", refuse)
    with pytest.raises(ending, match=message[-12:]):
        run_case(case("FP64"), **SMALL)


def test_a_shape_that_cannot_fit_is_explained():
    with pytest.raises(CaseEnded, match="set a smaller size"):
        run_case(case("FP32"), m=10**6, n=10**6, k=10**6)


def test_whole_waves_fill_every_unit():
    assert shapes.whole_waves(132, (128, 256), 1)[0] == (1536, 2816)
    for units in (16, 40, 108, 142, 304):
        m, n = shapes.whole_waves(units, (128, 256), 2)[0]
        assert 0.96 * 2 * units <= (m // 128) * (n // 256) <= 2 * units


def test_shapes_follow_speed_and_memory():
    bench = make_bench(device=Device(index=0, name="Test", units=132))
    for operations in (1e7, 1e13):
        for shape in shapes.candidates(bench, PRECISIONS["BF16"], operations):
            assert shape.operations <= operations
            assert shape.footprint(PRECISIONS["BF16"]) < bench.memory


def test_a_fixed_cost_for_each_call_is_not_taken_for_the_devices_speed(slow_torch):
    assert shapes.speed(make_bench(), PRECISIONS["FP32"], "nt", 0.1) > 4 * 2 * 128**3 / 0.02


def stored(**choice):
    choice = {"m": 64, "n": 32, "k": 48, "layout": "nt", "kernel": "offered", **choice}
    return [{"origin": "user", "choice": choice, "same_software": True}]


def test_a_stored_choice_is_used_unless_the_user_gave_a_shape():
    outcome = run_case(case("FP32"), Offers(real_mm), stored=stored())
    assert (outcome.choice["origin"], outcome.settings["k"], outcome.kernel) == (
        "user",
        48,
        "offered",
    )
    assert run_case(case("FP32"), Offers(real_mm), stored=stored(), **SMALL).settings["k"] == 128


@pytest.mark.parametrize(
    ("vendor", "entry"),
    [(Offers(as_tf32), stored()), (Accelerator(), stored()), (Offers(real_mm), stored(m="x"))],
)
def test_a_stored_choice_that_fails_is_passed_over_and_reported(vendor, entry):
    outcome = run_case(case("FP32"), vendor, stored=entry)
    assert outcome.choice["origin"] == "screening"
    assert "did not use the user tuning entry" in outcome.notes[0]


class Roomy(Accelerator):
    def free_memory(self, device):
        return 1 << 30


class OwnTile(Roomy):
    tile = (35, 35)
    kernel_tiles = {"FP32": (48, 48)}  # noqa: RUF012

    def matmul_kernels(self, precision, a, b, out):
        fits = all(side % 48 == 0 for side in out.shape)
        return {"offered": lambda: real_mm(a, b, out=out)} if fits else {}


@pytest.fixture
def small_waves(monkeypatch):
    monkeypatch.setattr(shapes, "MIN_OUTPUT", 1)
    monkeypatch.setattr(shapes, "MAX_K", 1024)
    monkeypatch.setattr(shapes, "MAX_SIDE", 256)
    return Device(index=0, name="Test", units=4)


def test_tuning_finds_a_kernel_that_leads_only_when_sustained(monkeypatch, small_waves):
    bench = make_bench(case("FP32"), OwnTile(), small_waves, iters=2)
    bench.tuning = True
    monkeypatch.setattr(
        matmul_screening, "quick_rate", lambda _, work: 1 if work.kernel == "offered" else 2
    )
    monkeypatch.setattr(
        Timer, "sustained", lambda _, work, seconds: Mock(value=1 + (work.kernel == "offered"))
    )
    choice = case("FP32").choose(bench, []).choice
    assert (choice["kernel"], choice["m"] * choice["n"] % (4 * 48 * 48)) == ("offered", 0)


def test_fast_accumulation_runs_at_a_shape_that_suits_torch(monkeypatch, small_waves):
    vendor, real_work, fast_shapes = OwnTile(), Product.work, []
    vendor.tile, vendor.kernel_tiles = (32, 32), {"FP8": (48, 48)}

    def work(product, kernel="torch", fast_accumulation=False):
        fast_shapes.extend([product.shape] * fast_accumulation)
        return real_work(product, "torch", fast_accumulation)

    monkeypatch.setattr(Product, "work", work)
    outcome = run_case(case("FP8"), vendor, small_waves, stored(m=96, n=96))
    assert (outcome.settings["m"], fast_shapes) == (96, [(64, 64, 48)])


@pytest.mark.parametrize(("kernel", "kept"), [("offered", True), ("gone", False)])
def test_a_shape_is_screened_again_if_its_kernel_is_gone(monkeypatch, small_waves, kernel, kept):
    monkeypatch.setattr(matmul_screening, "quick_rate", lambda _, work: work.amount)
    (entry,) = stored(m=48, n=48, kernel=kernel)
    outcome = run_case(case("FP32"), OwnTile(), small_waves, [entry | {"same_software": False}])
    assert (outcome.settings["k"] == 48) == kept and not outcome.notes


def test_an_exhaustive_search_times_every_shape():
    outcome = run_case(ShapeSearch(), Roomy(), precision="fp32", m="0:192:64", n="64,128", k=32)
    assert [(each.m, each.n) for each in outcome.shapes] == [
        (64, 64),
        (64, 128),
        (128, 64),
        (128, 128),
    ]
    means = [each.mean for each in outcome.shapes]
    assert outcome.figures["mean"].value == max(means)
    assert outcome.value == outcome.figures["mamf"].value and outcome.figures["msmf"].value > 0
    assert min(means) <= outcome.figures["geomean"].value <= max(means)


def test_a_lucky_sample_does_not_win_a_guided_search(monkeypatch):
    lucky = iter([50, 1000])
    monkeypatch.setattr(SingleCalls, "burst", lambda *_: ShapeRates(*[next(lucky, 50)] * 3))
    monkeypatch.setattr(SingleCalls, "mamf", lambda *_: 100)
    assert run_case(ShapeSearch(), Roomy(), precision="FP32", seconds=0.5).value == 100


def timed_as(monkeypatch, times):
    """Single calls of a product with 1e12 operations, which take these seconds."""
    bench = make_bench(ShapeSearch(), Roomy())
    calls = SingleCalls(bench, PRECISIONS["FP32"], Shape(8, 8, 8), Flush(bench))
    calls._work.amount, calls._cycle = 1e12, 0.1
    monkeypatch.setattr(calls, "_time", times)
    return calls


def test_mamf_is_the_median_of_the_five_fastest_calls_at_the_top_clock(monkeypatch):
    bursts = iter([(1980, [1, 2, 4, 9]), (1500, [0.1] * 4), (1930, [3, 5, 8, 9])])

    def times(calls, clock):
        megahertz, seconds = next(bursts)
        clock.append(megahertz)
        return seconds

    assert timed_as(monkeypatch, times).mamf(3, 0, 4) == pytest.approx(1 / 3)


@pytest.mark.parametrize(("late", "steady"), [(1.005, True), (1.02, False)])
def test_msmf_leaves_out_the_settling_and_needs_a_steady_window(monkeypatch, late, steady):
    calls = timed_as(monkeypatch, lambda calls: [0.5] * 10 + [1] * 20 + [late] * 20)
    assert calls.msmf(1, 4) == (pytest.approx(2 / (1 + late), rel=1e-4), steady)


def test_the_seeds_hold_the_published_sizes_of_an_h100():
    sizes = set(whole_wave_sizes(make_bench(device=Device(index=0, name="H100", units=132))))
    assert {(2816, 1536), (1536, 2816), (1280, 16896)} <= sizes


def test_a_slow_device_flushes_twice_its_cache(monkeypatch):
    bench = make_bench(vendor=Roomy(), device=Device(index=0, name="Slow", cache_bytes=6 << 20))
    monkeypatch.setattr(Timer, "windows", lambda *_: [0.05])
    assert Flush(bench).buffer.nbytes == 12 << 20


def test_a_search_checks_its_products(monkeypatch):
    monkeypatch.setattr(torch, "mm", through(torch.float16))
    with pytest.raises(Wrong):
        run_case(ShapeSearch(), Roomy(), precision="FP32", m=64, n=64, k=64)


def test_one_wrong_output_of_torchs_kernel_is_not_blamed_on_the_stored_choice(monkeypatch):
    calls = []

    def wrong_once(a, b, out):
        calls.append(real_mm(a, b, out=out))
        return out.mul_(2) if len(calls) == 2 else out

    monkeypatch.setattr(torch, "mm", wrong_once)
    with pytest.raises(Wrong, match="relative error"):
        run_case(case("FP32"), stored=stored(kernel="torch"))
