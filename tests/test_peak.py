"""The checks of computation-peak, on stand-ins for its kernels. test_gpu.py runs the real ones."""

from types import SimpleNamespace

import pytest
from inprocess import run_case

from chipmark import Device, Figure, Skipped, Wrong
from chipmark.base.measure.timing import Timer
from chipmark.cases import peak

DEVICE = Device(index=0, name="Test", units=1, peaks={"BF16": 1e6, "FP32": 1e6})


class Launch:
    def __init__(self, function):
        self.function = function

    def __getitem__(self, grid):
        return self.function


def kernels(monkeypatch, share_of_rounds=1.0, sick_unit=False):
    def dots(a, b, out, rounds, laps, *_, **__):
        out[:] = a.double() @ b.double().t() * rounds * laps * share_of_rounds
        out[-1, 3, 3] += sick_unit

    def chains(start, terms, out, rounds, block, unroll, **_):
        factor, offset = terms.tolist()
        value = start.double()
        for _ in range(14):  # 2^14 rounds, by squaring
            factor, offset = factor * factor, offset * factor + offset
        out[:] = value * factor + offset

    stand_ins = SimpleNamespace(
        repeat_dot=Launch(dots), repeat_fma=Launch(chains), DOT_ACCUMULATES=True
    )
    monkeypatch.setattr(peak, "triton_kernels", lambda bench: stand_ins)


def test_a_unit_that_the_table_lacks_counts_only_if_it_outruns_the_vector_unit(monkeypatch):
    def burst(timer, work):
        return Figure(value=400 if work.unit == "TOPS" else 50, unit=work.unit)

    kernels(monkeypatch)
    monkeypatch.setattr(Timer, "burst", burst)
    outcome = run_case(peak.InstructionRate(), device=DEVICE)
    assert outcome.label.startswith("instruction rate, BF16")
    units = {"BF16_matrix", "INT8_matrix", "FP32_vector", "FP64_vector"}
    assert set(outcome.figures) == {f"{unit}_burst" for unit in units}


@pytest.mark.parametrize(
    ("matrix", "vector", "datasheet", "shown"),
    [
        (64.76, 30.63, 66.9, True),  # an H200 with Triton 3.6
        (33.10, 30.57, 66.9, False),  # the same card with Triton 3.9
        (32.38, 15.31, 66.9, True),  # the first, if its clock were halved
        (36.00, 34.00, 37.0, True),  # a chip whose two units have one rate
    ],
)
def test_a_slow_fp64_instruction_is_not_shown_as_the_matrix_unit(
    monkeypatch, matrix, vector, datasheet, shown
):
    def burst(timer, work):
        (out,) = work.outputs()
        rate = matrix if out.dim() == 3 else vector
        return Figure(value=rate, unit=work.unit)

    kernels(monkeypatch)
    monkeypatch.setattr(Timer, "burst", burst)
    device = Device(index=0, name="Test", units=1, peaks={"FP64": datasheet})
    outcome = run_case(peak.InstructionRate(), device=device)
    assert ("FP64_matrix_burst" in outcome.figures) == shown
    assert outcome.figures["FP64_vector_burst"].value == vector
    assert any(f"ran at {matrix:.2f} TFLOPS" in note for note in outcome.notes) != shown


def test_screening_times_a_tile_of_128_rows_too():
    assert all(tiles[1][0] == 128 for name, tiles in peak.TILES.items() if name != "FP64")


@pytest.mark.parametrize("fault", [{"share_of_rounds": 0.9}, {"sick_unit": True}])
def test_dropped_rounds_and_a_sick_unit_are_wrong(monkeypatch, fault):
    kernels(monkeypatch, **fault)
    with pytest.raises(Wrong, match="BF16_matrix"):
        run_case(peak.InstructionRate(), device=DEVICE)


def test_without_a_compiler_it_is_skipped_with_the_reason(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("Failed to find C compiler")

    stand_ins = SimpleNamespace(
        repeat_dot=Launch(fail), repeat_fma=Launch(fail), DOT_ACCUMULATES=True
    )
    monkeypatch.setattr(peak, "triton_kernels", lambda bench: stand_ins)
    with pytest.raises(Skipped, match="C compiler"):
        run_case(peak.InstructionRate(), device=DEVICE)
