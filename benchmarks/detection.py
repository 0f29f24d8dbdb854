"""Finding sick hardware on one NVIDIA GPU: planted bits, false alarms, and the checks' cost.

    python benchmarks/detection.py [--gpu-burn FOLDER]

FOLDER holds your own build of wilicc/gpu-burn.
"""

import argparse
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from targets import Targets, run_chipmark

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from inprocess import make_bench

from chipmark import Wrong
from chipmark.base.measure.checking import Checker, Trust
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.cases.matmul import Product, Shape, enter_precision
from chipmark.vendors.nvidia import Nvidia

FLIPS, HEALTHY_STEPS = 1000, 200_000
SHAPE = Shape(1536, 2816, 8192)


def bench_on_gpu(**settings):
    vendor = Nvidia()
    return make_bench(vendor=vendor, device=vendor.devices()[0], **settings)


def flip_is_caught(bench, product: Product, chance: random.Random) -> bool:
    """One bit of one timed step, through the timing loop that every case uses."""
    work = product.work()
    step, check, steps = work.step, work.check, [None]
    when, byte = chance.randrange(3, 23), chance.randrange(product.out.nbytes)

    def proved() -> None:
        check()
        steps[0] = steps[0] or 0

    def spoilt() -> None:
        step()
        if steps[0] is not None:
            steps[0] += 1
            if steps[0] == when:
                product.out.view(-1).view(torch.uint8)[byte] ^= 1 << chance.randrange(8)

    work.step, work.check = spoilt, proved
    try:
        bench.timer.sustained(work)
    except Wrong as error:
        place = list(divmod(byte // product.out.element_size(), SHAPE.n))
        return f"step {when} " in str(error) and f"at {place}" in str(error)
    return False


def detection(targets: Targets) -> None:
    bench, chance = bench_on_gpu(check_every="step", iters=20, seconds=1e-9), random.Random(0)
    caught = alarms = steps = 0
    for index, precision in enumerate(PRECISIONS.values()):
        enter_precision(bench, precision)
        product = Product(bench, precision, SHAPE, "nt")
        flips = len(range(index, FLIPS, len(PRECISIONS)))
        caught += sum(flip_is_caught(bench, product, chance) for _ in range(flips))
        small = Product(bench, precision, SHAPE._replace(k=512), "nt")
        checker = Checker(small.work(), Trust(repeatable=True, triton=True), 0)
        checker.prove(bench.synchronize, lambda check: check(), 2)
        checker.stop_waiting()
        for _ in range(-(-HEALTHY_STEPS // len(PRECISIONS))):
            checker.step_and_compare()
        try:
            checker.conclude()
        except Wrong:
            alarms += 1
        steps += checker.steps * checker.bit_for_bit
    targets.ratio("flipped bits caught and placed", caught, FLIPS, 1)
    targets.ratio("healthy steps compared", steps, HEALTHY_STEPS, 1)
    targets.limit("false alarms", alarms, 0, "")


def cost_of_checks(targets: Targets) -> float:
    """Returns the checked BF16 rate."""
    cases = [f"computation-{name}" for name in PRECISIONS]
    plain = run_chipmark(*cases, "--set", "seconds=2")[0]
    checked = run_chipmark(*cases, "--set", "seconds=2", "--set", "check_every=step")[0]
    for case, row in checked.items():
        targets.ratio(
            f"{case}, {row['checked']} / window", row["value"], plain[case]["value"], 0.97
        )
        seen = row["telemetry"]
        targets.ratio(
            f"{case}, power / limit", seen["power_w"]["mean"], seen["power_limit_w"], 0.95
        )
    return checked["computation-BF16"]["value"]


def cost_of_counters(targets: Targets) -> None:
    vendor = Nvidia()
    device, began = vendor.devices()[0], time.perf_counter()
    for _ in range(3 * 20):  # before a case, and after its two tasks
        counters = vendor.counters(device)
    print(f"  {counters}")
    targets.limit("counters in a default run", time.perf_counter() - began, 1, "s")


def gpu_burn(folder: str, ours: float, targets: Targets) -> None:
    command = ["./gpu_burn", "-tc", "-stts", "1", "12"]
    text = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    rates = [float(each) / 1e3 for each in re.findall(r"\((\d+) Gflop/s\)", text)]
    targets.ratio("checked BF16 / gpu_burn -tc", ours, rates[-1], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-burn")
    options, targets = parser.parse_args(), Targets()
    checked = cost_of_checks(targets)
    if options.gpu_burn:
        gpu_burn(options.gpu_burn, checked, targets)
    cost_of_counters(targets)
    detection(targets)
    targets.exit()


if __name__ == "__main__":
    main()
