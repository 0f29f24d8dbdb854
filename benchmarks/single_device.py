"""The single-device cases beside plain torch loops, in one run on one NVIDIA GPU or on the CPU.

    python benchmarks/single_device.py [--runs 5] [--long 60] [--keep DIR]

The plain loop is FlagPerf's method: one 8192^3 product after another, on a host clock.
"""

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from targets import CHIPMARK, Targets, run_chipmark

Rows = dict[str, dict[str, Any]]

# Precision: the floor, and the aim beyond it, as multiples of the plain loop.
OVER_PLAIN = {
    "FP64": (1.05, 1.10),
    "FP32": (1.02, 1.10),
    "TF32": (1.02, None),
    "FP16": (1.05, 1.10),
    "BF16": (1.05, 1.10),
    "FP8": (0.99, 1.05),
    "INT8": (1.45, 1.60),
}
OF_MEMORY_PEAK = {"copy": 0.89, "read": 0.94, "write": 0.97}
OF_DATASHEET = {
    "BF16_matrix": 0.94,
    "TF32_matrix": 0.94,
    "FP32_vector": 0.97,
    "FP16_matrix": 0.89,
    "INT8_matrix": 0.89,
}


def plain_loop(precision: str, side: int, device: str, seconds: float) -> float:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
    step: Callable[[], object]
    if precision == "INT8":
        a, b = torch.randint(-128, 128, (2, side, side), dtype=torch.int8, device=device)
        step = partial(torch._int_mm, a, b.t())
    elif precision == "FP8":
        a, b = torch.randn(2, side, side, device=device).to(torch.float8_e4m3fn)
        one = torch.ones((), device=device)
        step = partial(torch._scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16)
    else:
        dtypes = {"FP64": torch.float64, "FP16": torch.float16, "BF16": torch.bfloat16}
        step = partial(
            torch.mm, *torch.randn(2, side, side, device=device, dtype=dtypes.get(precision))
        )

    return 2 * side**3 / seconds_a_step(step, device, seconds) / 1e12


def seconds_a_step(step: Callable[[], object], device: str, seconds: float) -> float:
    import torch

    def timed(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / count

    timed(1)
    pace = timed(max(int(seconds / 4 / timed(2)), 1))
    return timed(max(int(seconds / pace), 2))


def against_probes(targets: Targets, rows: Rows) -> None:
    """A few lines of plain torch for each model case, and the figures that such lines gave."""
    import torch

    functional, options = torch.nn.functional, {"device": "cuda", "dtype": torch.bfloat16}
    attend = partial(
        functional.scaled_dot_product_attention,
        *torch.randn(3, 2, 16, 8192, 128, **options),
        is_causal=True,
    )
    weights, source = torch.randn(28672, 8192, **options), torch.rand(1 << 30, device="cuda")
    probes = {
        "model-attention": (attend, 2 * 2 * 16 * 8192**2 * 128 / 1e12, 1),
        "model-decode": (partial(functional.linear, weights[:1], weights), weights.nbytes / 1e9, 1),
        "main_memory-bandwidth": (
            partial(torch.empty_like(source).copy_, source),
            2 * source.nbytes / 1e9,
            1.005,
        ),
    }
    for case, (step, amount, least) in probes.items():
        plain = amount / seconds_a_step(step, "cuda", 1)
        targets.ratio(f"{case} / plain torch", rows[case]["value"], plain, least)
    for case, floor in {
        "model-attention": 550,
        "model-training": 574,
        "model-decode": 2946,
    }.items():
        targets.ratio(f"{case} / its floor on an H100", rows[case]["value"], floor, 1)
    unmasked = rows["model-attention"]["figures"]["non_causal"]["value"]
    targets.ratio("no mask / FlashAttention-3's paper (aim)", unmasked, 648, 1)


def against_cudnn(targets: Targets, row: dict[str, Any]) -> None:
    """torch's fastest attention on an H100, at the size of our own exam."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from chipmark.cases.attention import EXAMS, FULL, HEAD_SIZE

    size = EXAMS[FULL]
    qkv = torch.randn(3, *size, HEAD_SIZE, device="cuda", dtype=torch.bfloat16)
    attend = partial(torch.nn.functional.scaled_dot_product_attention, *qkv)
    for name, figure in {"causal": row, "no mask": row["figures"]["non_causal"]}.items():
        causal = figure is row
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            seconds = seconds_a_step(partial(attend, is_causal=causal), "cuda", 3)
        theirs = size.operations / (2 if causal else 1) / seconds / 1e12
        targets.ratio(f"attention, {name} / cuDNN", figure["value"], theirs, 1)


def cold(*arguments: str) -> tuple[Rows, float]:
    """With no compiled Triton kernel left from an earlier run."""
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        return run_chipmark(*arguments)


def on_gpu(targets: Targets, runs: int, long: float, keep: str | None) -> None:
    began = time.perf_counter()
    subprocess.run([*CHIPMARK, "health"])
    targets.limit("health", time.perf_counter() - began, 12, "s")
    targets.limit("quick run, cold", cold("--env", "quick")[1], 15, "s")
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as env:
        print("skip: [model-*]", file=env, flush=True)
        targets.limit("without the model cases, cold", cold("--env", env.name)[1], 30, "s")
    history = []
    for number in range(runs):
        rows, seconds = cold(*(["--out", f"{keep}/run{number}.json"] if keep else []))
        targets.limit("default run, cold", seconds, 40, "s")
        history.append(rows)
    against_probes(targets, rows)
    against_cudnn(targets, rows["model-attention"])
    for precision, (floor, aim) in OVER_PLAIN.items():
        ours = rows[f"computation-{precision}"]["value"]
        plain = plain_loop(precision, 8192, "cuda", 2)
        targets.ratio(f"{precision} / plain loop", ours, plain, floor)
        if aim:
            targets.ratio(f"{precision} / plain loop (aim)", ours, plain, aim)
    for name, share in OF_MEMORY_PEAK.items():
        figure = rows["main_memory-bandwidth"]["figures"][name]
        targets.ratio(f"memory {name} / datasheet", figure["value"], figure["peak"], share)
    for name, share in OF_DATASHEET.items():
        figure = rows["computation-peak"]["figures"][f"{name}_burst"]
        targets.ratio(f"{name} burst / datasheet", figure["value"], figure["peak"], share)
    capacity = rows["main_memory-capacity"]
    targets.ratio("capacity / free", capacity["value"], capacity["figures"]["free"]["value"], 0.99)
    for case in (case for case, row in rows.items() if row["status"] == "ok" and runs > 1):
        values = [each[case]["value"] for each in history]
        spread = 100 * (max(values) - min(values)) / statistics.fmean(values)
        targets.limit(f"{case}, range of {runs} runs", spread, 1, "%")
    if long:
        against_long_runs(targets, history, long)


def against_long_runs(targets: Targets, history: list[Rows], seconds: float) -> None:
    cases = [f"computation-{name}" for name in OVER_PLAIN]
    for case, row in run_chipmark(*cases, "--set", f"seconds={seconds}")[0].items():
        usual = statistics.median(each[case]["value"] for each in history)
        targets.ratio(f"{case} / a run of {seconds:g} s", usual, row["value"], 0.99, 1.01)


def on_cpu(targets: Targets) -> None:
    targets.limit("quick run", run_chipmark("--env", "quick")[1], 20, "s")
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    targets.limit("quick run, largest process", largest, 2, "GiB")
    targets.limit("quick run, 8 ranks", run_chipmark("--env", "quick", "--ranks", "8")[1], 35, "s")
    for command in ("--help", "list"):
        began = time.perf_counter()
        subprocess.run([*CHIPMARK, command], check=True, capture_output=True)
        targets.limit(f"chipmark {command}", time.perf_counter() - began, 0.5, "s")
    ours = run_chipmark("computation-FP32")[0]["computation-FP32"]["value"]
    targets.ratio("FP32 / plain loop", ours, plain_loop("FP32", 4096, "cpu", 2.5), 0.95)


def main() -> None:
    from chipmark.base.plugins.registry import Registry

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument(
        "--long", type=float, default=0, help="seconds for a long run of each product"
    )
    parser.add_argument("--keep", help="a folder for the default runs' result files")
    options, targets = parser.parse_args(), Targets()
    if Registry().detected()[0].device_type == "cuda":
        on_gpu(targets, options.runs, options.long, options.keep)
    else:
        on_cpu(targets)
    targets.exit()


if __name__ == "__main__":
    main()
