"""The supervisor's cost for 128 and 1,024 hosts of 8 devices, on the default plan.

    python benchmarks/scale.py [HOSTS...]

`chipmark run --hosts` runs unchanged. A stand-in for ssh hands each ticket to one process, whose
agents connect over loopback, speak the real protocol and answer with a real H100's rows.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import zmq
from targets import CHIPMARK, Targets

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from standin import Script, StandIn  # noqa: E402

import chipmark  # noqa: E402
from chipmark.base.results.model import Outcome, Pair  # noqa: E402
from chipmark.base.run import messages, sockets  # noqa: E402

H100 = chipmark.load(ROOT / "examples/h100.json")
OUTCOMES = {
    row.case: Outcome(**{name: getattr(row, name) for name in Outcome.model_fields})
    for row in H100.results
}
LINK = OUTCOMES["interconnect-h2d"].figures["d2h"].model_copy(update={"value": 370, "peak": None})
ON_NVSWITCH = {"switched": True, "active_links": 18}
SSH = """#!/bin/sh
cat > {0}/$$.new && mv {0}/$$.new {0}/$$.ticket
while [ -e {0}/$$.ticket ]; do sleep 0.2; done
"""


def behave(task: messages.Run) -> Script:
    if task.method == "choose":
        return Script(Outcome(value=1, choice=OUTCOMES[task.case].choice), 0)
    if task.method != "measure":
        return Script(Outcome(figures={"all_at_once": OUTCOMES[task.case].headline}), 0)
    if task.size == 1:
        return Script(OUTCOMES[task.case], 0)
    if task.position:
        return Script(Outcome(), 0)
    if task.pair is None:
        return Script(Outcome.of(LINK, figures={"one_way": LINK, "algorithm": LINK}), 0)
    inside = task.pair[0].host == task.pair[1].host
    names = ["one_way", "duplex", "latency"]
    figures = dict.fromkeys(
        names + [f"staged_{name}" for name in names if inside and task.alone], LINK
    )
    topology = "bridged" if inside else "between hosts"
    pairs = [
        Pair(source=a.rank, destination=b.rank, topology=topology, figures=figures)
        for a, b in (task.pair, task.pair[::-1])
    ]
    return Script(Outcome(pairs=pairs), 0)


def serve(folder: Path, run: subprocess.Popen) -> tuple[int, resource.struct_rusage]:
    """Be every agent until the run ends. Returns the bytes sent both ways, and the run's usage."""
    context, poller, agents = zmq.Context(), zmq.Poller(), {}
    context.max_sockets = 20_000
    sent = 0
    deadline = time.monotonic() + 900
    while not (ended := os.wait4(run.pid, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(run.pid, 9)
        for path in folder.glob("*.ticket"):
            ticket = messages.Ticket.model_validate_json(path.read_text())
            invitation = ticket.invitation.model_copy(update={"addresses": ["127.0.0.1"]})
            socket, _ = sockets.connect(context, invitation, 60, lambda: None)

            def send(_: float, message: messages.Message, socket: zmq.Socket = socket) -> None:
                nonlocal sent
                data = message.encode()
                sent += len(data)
                socket.send(data)

            host = H100.hosts[0].model_copy(
                update={"hostname": ticket.name, "machine": ticket.name}
            )
            host.devices = [
                host.devices[0].model_copy(
                    update={"index": n, "uuid": f"GPU-{ticket.name}-{n}", **ON_NVSWITCH}
                )
                for n in range(8)
            ]
            agents[socket] = StandIn(ticket.name, host, behave, send, time.monotonic)
            poller.register(socket, zmq.POLLIN)
            path.unlink()
            break  # the others must answer their pings meanwhile
        for socket, _ in poller.poll(0 if any(folder.glob("*.ticket")) else 50):
            while socket.get(zmq.EVENTS) & zmq.POLLIN:
                data = socket.recv()
                sent += len(data)
                for line in data.split(b"\n"):
                    agents[socket].take(messages.decode(line))
    context.destroy(0)
    run.returncode = os.waitstatus_to_exitcode(ended[1])
    return sent, ended[2]


def measure(hosts: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "ssh").write_text(SSH.format(folder))
        (folder / "ssh").chmod(0o755)
        command = [*CHIPMARK, "run", "--hosts", f"node[1-{hosts}]", "--out", folder / "out.json"]
        variables = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
        began = time.perf_counter()
        with (folder / "log").open("w") as log:
            run = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        sent, usage = serve(folder, run)
        lines = (folder / "log").read_text().splitlines()
        print(f"{hosts} hosts: {lines[-2] if run.returncode == 0 else lines[-8:]}")
        return {
            "status": run.returncode,
            "seconds": time.perf_counter() - began,
            "CPU seconds": usage.ru_utime + usage.ru_stime,
            "GiB": usage.ru_maxrss / 2**20,
            "MB sent": sent / 1e6,
            "MB saved": (folder / "out.json").stat().st_size / 1e6,
        }


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sizes, targets = [int(each) for each in sys.argv[1:]] or [128, 1024], Targets()
    small, large = (costs := [measure(hosts) for hosts in sizes])[0], costs[-1]
    targets.limit("exit status", large["status"], 0, "")
    targets.limit("supervisor's CPU", large["CPU seconds"], 90, "s")
    targets.limit("supervisor's memory", large["GiB"], 3, "GiB")
    for name in list(large)[1:]:
        targets.ratio(f"growth of {name}", large[name], small[name], 0, 1.5 * sizes[-1] / sizes[0])
    targets.exit()


if __name__ == "__main__":
    main()
