"""Time and peak memory of reading results of 1, 1,024 and 10,000 devices, and many files."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))


def write_fleet(devices: int, path: Path) -> None:
    """Every default case, with samples, traces and pairs, and three faults."""
    from fleet import BETWEEN, INSIDE, Fleet

    fleet = Fleet(max(devices // 8, 1), min(devices, 8), "islands", detailed=True)
    fleet.add_sweeps()
    fleet.slow_device("node1", 3, 0.2)
    fleet.slow_links(INSIDE, 0.3, lambda *ends: set(ends) == {("node2", 0), ("node2", 1)})
    fleet.slow_links(BETWEEN, 0.5, lambda source, _: source[0] == "node3")
    fleet.save(path)


def write_jobs(count: int, folder: Path) -> None:
    """One file for each host: eight devices with a real H100's rows, and their links."""
    from fleet import Fleet

    import chipmark

    fleet = Fleet(1, 8, detailed=True)
    real = [row for row in chipmark.load(ROOT / "examples/h100.json").results if row.value]
    fleet.result.results = [row for row in fleet.result.results if row.members] + [
        row.model_copy(update=dict(member)) for row in real for member in fleet.members[0]
    ]
    text = fleet.result.model_dump_json()
    for number in range(count):
        (folder / f"node{number}.json").write_text(text.replace("node0", f"node{number}"))


def in_own_process(function, *arguments) -> None:
    """A child inherits its parent's peak memory, so the parent must stay small."""
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()


def measure(*arguments: str) -> tuple[float, float]:
    """Seconds and GiB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


def merge_jobs(count: int, targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        in_own_process(write_jobs, count, Path(scratch))
        files = list(Path(scratch).iterdir())
        print(f"{count:,} files, {sum(path.stat().st_size for path in files) / 2**20:.0f} MiB")
        seconds, memory = measure("-m", "chipmark", "report", *map(str, files))
    targets.limit("merged and judged", seconds, 20, "s")
    targets.limit("merged and judged, memory", memory, 1.5, "GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", type=int, nargs="*", default=[1, 1024, 10000])
    parser.add_argument("--keep", type=Path, help="a folder for the result files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for devices in options.devices:
            path = (options.keep or Path(scratch)) / f"fleet-{devices}.json"
            if not path.exists():
                in_own_process(write_fleet, devices, path)
            print(f"{devices:,} devices, {path.stat().st_size / 2**20:.1f} MiB", flush=True)
            jobs = {
                f"report --format {form}": ["-m", "chipmark", "report", str(path), "--format", form]
                for form in ("table", "html", "csv")
            }
            jobs["compare"] = ["-m", "chipmark", "compare", str(path), str(path)]
            jobs["chipmark.load"] = ["-c", f"import chipmark; chipmark.load({str(path)!r})"]
            for name, arguments in jobs.items():
                seconds, memory = measure(*arguments)
                print(f"  {name}: {seconds:.1f} s, {memory:.2f} GiB", flush=True)
    targets = Targets()
    merge_jobs(1024, targets)
    targets.exit()


if __name__ == "__main__":
    main()
