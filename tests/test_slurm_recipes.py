"""The manual's recipes for operators, under a real Slurm."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import test_cluster
from test_cluster import HOSTS_SH, SLURM_SH

import chipmark

DOCS = Path(__file__).parents[1] / "docs"
pytestmark = test_cluster.pytestmark


def install(sim):
    """A `chipmark` command for two nodes, of which node2 is simulated as `sim`."""
    # The nodes share this machine's cores, so their speeds must not decide.
    settings = "{seconds: 0.05, tolerance: 0.99}"
    Path("brief.yaml").write_text(f"vendor: sim\nrun: [sim-square]\nsettings: {settings}")
    command = Path("chipmark").absolute()
    command.write_text(
        f"""#!/bin/sh
[ "$SLURMD_NODENAME" = node2 ] && export SIM={shlex.quote(json.dumps(sim))}
export PYTHONPATH={os.environ["PYTHONPATH"]}
exec {sys.executable} -m chipmark "$@" --env {Path("brief.yaml").absolute()}
"""
    )
    command.chmod(0o755)
    return command


def in_slurm(cli, script, **env):
    done = cli(under=(HOSTS_SH, "-l", "nsenter", SLURM_SH, "bash", "-c", script), env=env)
    assert done.code == 0, done.err
    return done.out


def test_the_prolog_drains_the_sick_node_with_our_reason(cli):
    command = install({"counters": {"remap_pending": 1}})
    contract = Path("contract.yaml").absolute()
    contract.write_text("devices_per_host: 1")
    recipe = re.search(r"```sh\n(#!/bin/sh.*?)```", (DOCS / "keep-it-healthy.md").read_text(), re.S)
    prolog = Path("prolog").absolute()
    prolog.write_text(
        recipe[1]
        .replace("/opt/chipmark/bin/chipmark", str(command))
        .replace("/etc/chipmark/contract.yaml", str(contract))
    )
    prolog.chmod(0o755)
    script = """sbatch --quiet --nodelist node2 --wrap 'touch ran-on-node2'
    srun --nodelist node1 touch ran-on-node1
    until sinfo -R --noheader | grep -q node2; do sleep 0.2; done
    sinfo -R --noheader --format '%N %E'"""
    drained = in_slurm(cli, script, SLURM_EXTRA=f"Prolog={prolog}")
    assert drained == "node2 chipmark FAIL: device 0: remap_pending was 1 before the run\n"
    assert [path.name for path in Path().glob("ran-on-*")] == ["ran-on-node1"]


def test_the_files_of_a_job_array_are_judged_as_one_fleet(cli):
    install({"counters": {"remap_pending": 1}})
    script = """sbatch --array 0-1 --exclusive \\
        --wrap './chipmark run --out jobs/$SLURMD_NODENAME.json'
    while squeue --noheader | grep -q .; do sleep 0.2; done"""
    in_slurm(cli, script)
    Path("nodes.txt").write_text("node[1-3]")
    files = sorted(Path("jobs").glob("*.json"))
    assert [chipmark.load(path).exit_status for path in files] == [0, 1]
    done = cli("report", *files, "--hostfile", "nodes.txt")
    assert done.out.splitlines()[-2:] == [
        "To drain: node[2-3]",
        "FAIL: 2 of 3 hosts need attention",
    ]
