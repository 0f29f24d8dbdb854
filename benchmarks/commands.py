"""How long each command and the Python API take on the CPU, and whether a soak stays small.

python benchmarks/commands.py [--soak]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from targets import CHIPMARK, Targets

ONE = "run computation-FP32 --vendor cpu --set iters=5"
COMMANDS = [
    "--help",
    "list",
    "chip T4",
    "info",
    ONE,
    f"{ONE} --ranks 8",
    "run --vendor cpu --env quick",
    "run --vendor cpu --env quick --ranks 8",
    "run --vendor cpu",
]
API = "import chipmark; chipmark.run('computation-FP32', vendor='cpu', settings={'iters': 5})"


def timed(name: str, command: list[str], folder: str) -> None:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    print(f"{name:64} {time.perf_counter() - began:6.2f} s", flush=True)


def soak(folder: str, targets: Targets) -> None:
    out = Path(folder) / "soak.json"
    command = [*CHIPMARK, "run", "computation-FP32", "--env", "soak", "--out", str(out)]
    run = psutil.Popen(command, stdout=subprocess.DEVNULL)
    memory = []
    while time.sleep(30) or run.poll() is None:
        memory.append(sum(each.memory_info().rss for each in [run, *run.children(recursive=True)]))
    targets.limit("soak: exit status", run.wait(), 0, "")
    targets.ratio("soak: last memory / first", memory[-1], memory[0], 0.95, 1.05)
    targets.limit("soak: result file", out.stat().st_size / 1024, 20, "KiB")


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        if "--soak" in sys.argv:
            soak(folder, targets)
        else:
            for command in COMMANDS:
                timed(f"chipmark {command}", [*CHIPMARK, *command.split()], folder)
            timed("chipmark.run(), the same single case", [sys.executable, "-c", API], folder)
    targets.exit()


if __name__ == "__main__":
    main()
