"""chipmark beside the tools that it replaces, in one sitting on one NVIDIA GPU.

    python benchmarks/peers.py --flagperf DIR --search --babelstream FILE --nvbandwidth FILE

Each peer is optional, and is the user's own copy: DIR is FlagPerf's `base` folder.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml
from targets import Targets, run_chipmark

Rows = dict[str, dict[str, Any]]

# FlagPerf's own counts take over an hour. These give each case about three seconds.
FLAGPERF_ITERS = {
    "computation-FP64": 150,
    "computation-FP32": 150,
    "computation-TF32": 150,
    "computation-FP16": 1800,
    "computation-BF16": 1800,
    "main_memory-bandwidth": 1000,
    "interconnect-h2d": 6,
}
FLAGPERF_CAPACITY_SECONDS = 300  # a fixed wait in its capacity case
# The shapes of mamf-finder's published H100 figures: for MAMF, and for MSMF.
PUBLISHED = {
    "BF16": {"mamf": (2816, 1536, 40960), "msmf": (2816, 1536, 8192)},
    "FP8": {"mamf": (1280, 16896, 16384), "msmf": (1536, 2816, 12288)},
}


def output(*command: str, cwd: Path | None = None) -> str:
    began = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout[-500:], done.stderr[-1000:])
    print(f"  ({time.perf_counter() - began:.1f} s)")
    return done.stdout


def flagperf(base: Path, rows: Rows, seconds: float, targets: Targets) -> None:
    at_full_counts = float(FLAGPERF_CAPACITY_SECONDS)
    for case, iters in FLAGPERF_ITERS.items():
        with tempfile.TemporaryDirectory() as copy:
            folder = shutil.copytree(base / "benchmarks", Path(copy) / "benchmarks") / case
            layers = (folder / "case_config.yaml", folder / "nvidia/A100/case_config.yaml")
            config = {
                key: v for path in layers for key, v in yaml.safe_load(path.read_text()).items()
            }
            layers[1].write_text(
                yaml.dump({**config, "ITERS": iters, "WARMUP": min(iters // 4, 500)})
            )
            launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "main.py"]
            text = output(*launch, "--vendor=nvidia/A100", "--node_size=1", cwd=folder)
        theirs = float(re.findall(r"Result\].*=([\d.]+)(?:TFLOPS|GB/s)", text)[0])
        targets.ratio(f"{case} / FlagPerf", rows[case]["value"], theirs, 1)
        if "M" in config:
            step = 2 * config["M"] * config["N"] * config["K"] / 1e12
        else:
            step = config["Melements"] * 4 * 2**20 * (2 if "memory" in case else 1) / 1e9
        at_full_counts += (config["ITERS"] + config["WARMUP"]) * step / theirs
    targets.ratio("FlagPerf's seconds (calculated) / ours", at_full_counts, seconds, 100)


def search(targets: Targets) -> None:
    """Against the published shapes, timed on this card by the same definitions."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from inprocess import make_bench

    from chipmark.base.measure.precisions import PRECISIONS
    from chipmark.cases.matmul import Shape
    from chipmark.cases.single_calls import Flush, SingleCalls
    from chipmark.vendors.nvidia import Nvidia

    bench = make_bench(vendor=Nvidia(), device=Nvidia().devices()[0])
    for precision, shapes in PUBLISHED.items():
        rows, seconds = run_chipmark("computation-search", "--set", f"precision={precision}")
        targets.limit(f"{precision} search", seconds, 40, "s")
        for name, shape in shapes.items():
            calls = SingleCalls(bench, PRECISIONS[precision], Shape(*shape), Flush(bench))
            theirs = calls.mamf(10, 0.25, 20) if name == "mamf" else calls.msmf(2, 4)[0]
            ours = rows["computation-search"]["figures"][name]
            targets.ratio(f"{precision} {name} at {ours['kernel']}", ours["value"], theirs, 1)


def babelstream(program: str, rows: Rows, targets: Targets) -> None:
    text = output(program, "--arraysize", str(1 << 29), "--numtimes", "50")
    for name, megabytes in re.findall(r"^(Copy|Triad|Dot) +([\d.]+)", text, re.MULTILINE):
        ours = rows["main_memory-bandwidth"]["figures"][name.lower()]["value"]
        targets.ratio(f"memory {name.lower()} / BabelStream", ours, float(megabytes) / 1e3, 1)


def nvbandwidth(program: str, targets: Targets, turns: int = 3) -> None:
    """In turns, since other tenants of a host move its link by a quarter within seconds."""
    tests = {"host_to_device_memcpy_ce": "h2d", "device_to_host_memcpy_ce": "d2h"}
    readings: dict[str, list[tuple[float, float]]] = {name: [] for name in tests.values()}
    for _ in range(turns):
        figures = run_chipmark("interconnect-h2d")[0]["interconnect-h2d"]["figures"]
        for test in json.loads(output(program, "--json", "-t", *tests))["nvbandwidth"]["testcases"]:
            name = tests[test["name"]]
            readings[name].append((figures[name]["value"], float(test["bandwidth_matrix"][0][0])))
    for name, pairs in readings.items():
        print(f"  {name}, ours and theirs: {pairs}")
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        targets.ratio(f"{name} / nvbandwidth", ours, theirs, 0.99)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in ("flagperf", "babelstream", "nvbandwidth"):
        parser.add_argument(f"--{peer}")
    parser.add_argument("--search", action="store_true", help="against mamf-finder's shapes")
    parser.add_argument("--result", type=Path, help="a default run that has just ended")
    options, targets = parser.parse_args(), Targets()
    if options.result:
        result = json.loads(options.result.read_text())
        rows, seconds = {row["case"]: row for row in result["results"]}, result["seconds"]
    else:
        rows, seconds = run_chipmark()
    if options.babelstream:
        babelstream(options.babelstream, rows, targets)
    if options.nvbandwidth:
        nvbandwidth(options.nvbandwidth, targets)
    if options.search:
        search(targets)
    if options.flagperf:
        flagperf(Path(options.flagperf), rows, seconds, targets)
    targets.exit()


if __name__ == "__main__":
    main()
