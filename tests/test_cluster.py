"""Several hosts, made of network namespaces, each with a real sshd."""

import json
import os
import shutil
from pathlib import Path

import pytest
from test_faults import reasons, statuses
from test_links import BETWEEN, BRIEF, MPIEXEC, TORCHRUN, value

import chipmark

SLURM_SH = Path(__file__).parent / "slurm.sh"
HOSTS_SH = Path(__file__).parent / "hosts.sh"
OPEN_MPI = {"MPI4PY_MPIABI": "openmpi"}
P2P, ALL_REDUCE = BETWEEN
TWO = ("--hosts", "node1,node2")
ABLE = os.geteuid() == 0 and all(
    map(shutil.which, ("ip", "/usr/sbin/sshd", "mpiexec.openmpi", "slurmd"))
)

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        not ABLE and not os.environ.get("CI"),
        reason="needs root, iproute2, openssh-server, openmpi-bin and Slurm",
    ),
]


def hosts(*flags, script='exec "$@"'):
    """Start a command on node1. In `script`, "$@" is that command."""
    return (HOSTS_SH, *flags, "bash", "-c", script, "bash")


def simulate(**sim):
    """An env file that gives every host the simulated vendor."""
    Path("sim.yaml").write_text(
        json.dumps({"vendor": "sim", "variables": {"SIM": json.dumps(sim)}})
    )
    return ("--env", "sim.yaml")


@pytest.mark.parametrize(
    ("backend", "mpi"),
    [("mpi", {}), ("mpi", OPEN_MPI), ("gloo", {})],
    ids=["mpich", "openmpi", "gloo"],
)
def test_interface_counters_confirm_the_counted_bytes(cli, backend, mpi):
    size, iters = 1 << 20, 30
    count = '"$@"; code=$?; cat /sys/class/net/eth0/statistics/tx_bytes > sent; exit $code'
    settings = (
        f"--set=size={size}",
        f"--set=iters={iters}",
        f"--set=backend={backend}",
        "--set=seconds=1e-6",
    )
    done = cli(
        "run",
        "computation-FP64",
        *BETWEEN,
        *TWO,
        "--vendor",
        "cpu",
        "--json",
        *settings,
        "--set=warmup=0",
        under=hosts("-r", "1gbit", script=count),
        env=mpi,
    )
    assert done.code == 0, done.err
    assert [row["host"] for row in done.rows("computation-FP64")] == ["node1", "node2"]
    p2p, all_reduce = done.row(P2P), done.row(ALL_REDUCE)
    assert not p2p["loopback"] and p2p["sockets"] and ("Open MPI" in p2p["transport"]) == bool(mpi)
    out = p2p["pairs"][0]["figures"]
    figures = [(out["one_way"], 1), (out["duplex"], 0.5), (all_reduce["figures"]["bus"], 1)]
    counted = sum(each["value"] * 1e9 * each["seconds"] * share for each, share in figures)
    assert counted == pytest.approx(3 * iters * size, rel=1e-3)
    # The wire also carries headers, and a step or two that each figure is planned by.
    assert counted < int(Path("sent").read_text()) < 1.2 * counted


def test_an_uneven_link_shows_both_directions_and_follows_the_slower(cli):
    done = cli(
        "run",
        P2P,
        *TWO,
        "--vendor",
        "cpu",
        "--json",
        "--set",
        "seconds=0.4",
        under=hosts("-r", "200mbit,50mbit"),
    )
    out, back = (value(pair, "one_way") for pair in done.row()["pairs"])
    assert out > 2 * back and done.row()["value"] == 2 * back


def test_of_four_hosts_the_one_with_a_slower_link_is_named(cli):
    settings = ("seconds=0.25", "size=256KiB", "backend=gloo", "tolerance=30%")
    flags = ("--hosts", "node[1-4]", *(f"--set={each}" for each in settings))
    done = cli(
        "run",
        P2P,
        *flags,
        "--vendor",
        "cpu",
        "--json",
        under=hosts("-n", "4", "-r", "200mbit,200mbit,50mbit,200mbit"),
    )
    assert len(done.row()["pairs"]) == 12
    assert [finding["host"] for finding in done.result["findings"]] == ["node3"]
    assert done.code == 1


def test_every_rail_is_covered_with_no_shared_folder(cli):
    # The script's text, with any licence key in it, must be on no command line.
    leaks = "$(grep -ls 'LICENCE[-]KEY' /proc/[0-9]*/cmdline | wc -l)"
    Path("env.sh").write_text(f"# LICENCE-KEY\nexport NCCL_ALGO=$(hostname)-{leaks}\n")
    Path("site.yaml").write_text("extends: sim.yaml\nsetup: env.sh")
    simulate(devices=2)
    hide = f'on node2 mount -t tmpfs none {Path.cwd()} && exec "$@"'
    done = cli("run", P2P, *TWO, "--env", "site.yaml", *BRIEF, under=hosts(script=hide))
    assert [host["variables"]["NCCL_ALGO"] for host in done.result["hosts"]] == [
        "node1-0",
        "node2-0",
    ]
    pairs = {(pair["source"], pair["destination"]) for pair in done.row()["pairs"]}
    assert pairs == {(0, 2), (2, 0), (1, 3), (3, 1)}


def test_an_unreachable_host_is_named_and_the_others_are_measured(cli):
    done = cli(
        "run",
        "sim-sleep",
        *TWO,
        *simulate(),
        *BRIEF[:3],
        under=hosts(script='ip route add prohibit 10.77.0.2; exec "$@"'),
    )
    by_host = {row["host"]: row for row in done.rows()}
    assert (done.code, by_host["node1"]["status"]) == (1, "ok")
    assert "node2 is unreachable" in by_host["node2"]["reason"] and "node2" in done.err


def test_another_version_on_one_host_is_refused(cli):
    init = Path(chipmark.__file__)
    Path("other.py").write_text(init.read_text().replace(chipmark.__version__, "0.0.10"))
    script = f'on node2 mount --bind other.py {init} && exec "$@"'
    done = cli("run", *TWO, "--vendor", "cpu", under=hosts(script=script))
    assert done.code == 2 and "node2 has chipmark version 0.0.10" in done.err


@pytest.mark.parametrize(
    ("mpiexec", "variables", "words"),
    [
        (MPIEXEC, {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}, "found no MPI library"),
        (MPIEXEC, OPEN_MPI, "launcher is from another MPI"),
        ("mpiexec.openmpi", {}, "launcher is from another MPI"),
    ],
    ids=["no library", "hydra with Open MPI", "Open MPI with MPICH"],
)
def test_a_missing_or_foreign_mpi_is_named(cli, mpiexec, variables, words):
    Path("site.yaml").write_text(f"mpiexec: {mpiexec}")
    done = cli(
        "run",
        *BETWEEN,
        f"--set={P2P}.backend=mpi",
        *TWO,
        "--vendor",
        "cpu",
        "--env",
        "site.yaml",
        *BRIEF,
        under=hosts(),
        env=variables,
    )
    assert done.code == 1 and words in done.row(P2P)["reason"]
    # Where MPI is only the default, the case goes on without it.
    assert done.row(ALL_REDUCE)["transport"] == "gloo"


# The namespaces end with the script and take every process along, so it looks for strays first.
NO_STRAY = """"$@"; code=$?
for _ in {1..99}; do pgrep -af '^[^ ]*(python|ssh |hydra|orted)' > stray || break; sleep 0.2; done
for node in node1 node2; do on $node ls /dev/shm >> stray; done
exit $code"""
RUN = ("run", "--out", "out.json", "--set", "iters=2", "--set", "size=64KiB", "--set", "timeout=5")


@pytest.mark.parametrize(
    ("kind", "mpi"),
    [("freeze", {}), ("kill", OPEN_MPI)],
    ids=["freeze-mpich", "kill-openmpi"],
)
def test_a_sick_rank_is_named_and_later_cases_run_in_a_new_launch(cli, kind, mpi):
    env = simulate(faults=[{"do": kind, "host": "node2", "case": P2P}])
    env += ("--set", "backend=mpi")
    done = cli(*RUN, "sim-sleep", *BETWEEN, *TWO, *env, under=hosts(script=NO_STRAY), env=mpi)
    assert (done.code, Path("stray").read_text()) == (1, "")
    assert "rank 1 on node2" in reasons()
    assert (statuses("sim-sleep"), statuses(ALL_REDUCE)) == (["ok", "ok"], ["ok"])


def test_a_cut_link_ends_the_case_and_leaves_no_worker_behind_it(cli):
    cut = {"do": "run", "command": "ip link set eth0 down", "host": "node2", "case": P2P}
    done = cli(
        *RUN,
        "--set=backend=mpi",
        "sim-sleep",
        *BETWEEN,
        *TWO,
        *simulate(faults=[cut]),
        under=hosts(script=NO_STRAY),
    )
    assert (done.code, Path("stray").read_text()) == (1, "")
    assert "node2" in reasons() and statuses("sim-sleep") == ["ok", "ok"]


def test_a_killed_supervisor_leaves_no_worker_on_any_host(cli):
    kill = {
        "do": "run",
        "command": "pkill -9 -f '^[^ ]*python[^ ]* -m chipmark run'",
        "host": "node2",
        "case": P2P,
    }
    cli(*RUN, "sim-sleep", P2P, *TWO, *simulate(faults=[kill]), under=hosts(script=NO_STRAY))
    assert Path("stray").read_text() == ""
    assert statuses("sim-sleep") == ["ok", "ok"] and not chipmark.load("out.json").complete


def test_a_disk_that_fills_keeps_a_valid_file(cli):
    Path("disk").mkdir()
    fill = {
        "do": "run",
        "command": "cat /dev/zero >> disk/fill",
        "case": "sim-sleep",
        "once": "full",
    }
    script = """cd "$PWD"; mount -t tmpfs -o size=256k none disk
TMPDIR=$PWD "$@"; code=$?; cp disk/out.json .; exit $code"""
    done = cli(
        *RUN,
        "computation-FP32",
        "sim-sleep",
        "--out",
        "disk/out.json",
        *simulate(faults=[fill]),
        under=hosts(script=script),
    )
    assert done.code == 1 and "No space left" in done.err
    assert statuses("computation-FP32") == ["ok"] and not chipmark.load("out.json").complete
    (spare,) = Path().glob("chipmark-*.json")
    assert len(chipmark.load(spare).results) == 2


def test_gloo_leaves_loopback_after_a_group_inside_a_host(cli):
    flags = ("--vendor", "cpu", "--ranks", "2", "--set", "backend=gloo")
    done = cli("run", "interconnect-MPI_*", *TWO, *flags, *BRIEF, under=hosts())
    assert [row["status"] for row in done.rows()] == ["ok"] * 3


def test_a_host_that_goes_down_costs_the_others_only_their_links_to_it(cli):
    down = {"do": "run", "host": "node3", "case": P2P}
    down["command"] = "setsid pkill -9 --ns $$ --nslist net -f 'ssh[d]|hydr[a]|chipmar[k]'"
    three = ("--hosts", "node1,node2,node3")
    cli(*RUN, *BETWEEN, *three, *simulate(faults=[down]), under=hosts("-n", "3"))
    p2p, *rest = chipmark.load("out.json").results
    assert {(pair.source, pair.destination) for pair in p2p.pairs if pair.figures} == {
        (0, 1),
        (1, 0),
    }
    assert {row.host: row.status for row in rest if row.case == ALL_REDUCE} == {
        "node1": "ok",
        "node3": "error",
    }


def test_a_host_that_lacks_a_device_is_an_error_and_the_others_run(cli):
    Path("env.sh").write_text("""[ $(hostname) = node2 ] || export SIM='{"devices": 2}'""")
    Path("site.yaml").write_text("vendor: sim\nsetup: env.sh\ndevices: 1")
    done = cli("run", "sim-sleep", *TWO, "--env", "site.yaml", *BRIEF, under=hosts())
    assert {row["host"]: row["status"] for row in done.rows()} == {"node1": "ok", "node2": "error"}


def test_a_small_dev_shm_is_named_when_a_group_fails(cli):
    script = 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"'
    env = simulate(devices=2, faults=[{"do": "raise", "device": 1}])
    cli(*RUN, "interconnect-MPI_intraserver", *env, under=hosts(script=script))
    assert "--shm-size" in reasons()


def test_torchrun_across_hosts(cli):
    launch = f"{' '.join(TORCHRUN).replace('--standalone', '--nnodes 2')} --master-addr node1"
    script = f"""on node2 {launch} --node-rank 1 "$@" &
{launch} --node-rank 0 "$@"; code=$?; wait; exit $code"""
    done = cli("run", *BETWEEN, "--vendor", "cpu", *BRIEF, under=hosts(script=script))
    assert done.code == 0, done.err
    assert [member["host"] for member in done.row(ALL_REDUCE)["members"]] == ["node1", "node2"]


def test_under_plain_srun_a_dead_worker_is_replaced(cli):
    env = simulate(faults=[{"do": "kill", "host": "node2", "case": "sim-sleep"}])
    srun = (*hosts(script=NO_STRAY), SLURM_SH, "srun", "--nodes", "2")
    done = cli(*RUN, "sim-sleep", ALL_REDUCE, *env, under=srun)
    assert (done.code, Path("stray").read_text()) == (1, ""), done.err
    assert (statuses("sim-sleep"), statuses(ALL_REDUCE)) == (["ok", "error"], ["ok"])


# A second network, eth1. The hosts' own names stay on eth0.
DATA_NETWORK = """ip link add eth1 type veth peer name eth1 netns $(cat /run/two-hosts/node2.pid)
for n in 1 2; do on node$n sh -c "ip address add 10.78.0.$n/24 dev eth1; ip link set eth1 up"; done
printf '10.78.0.1 node1-data\\n10.78.0.2 node2-data\\n' >> /etc/hosts
for n in 1 2; do ln -s node$n.pid /run/two-hosts/node$n-data.pid; done
exec "$@"
"""


@pytest.mark.parametrize("mpi", [{}, OPEN_MPI], ids=["mpich", "openmpi"])
def test_data_takes_the_network_that_the_user_named(cli, mpi):
    flags = ("--hosts", "node1-data,node2-data", "--vendor=cpu", f"--set={P2P}.backend=gloo")
    under = hosts("-l", "nsenter", script=DATA_NETWORK)
    done = cli("run", *BETWEEN, *flags, *BRIEF, under=under, env=mpi)
    ways = [(row["transport"][:3], row["interface"]) for row in done.rows()]
    assert ways == [("glo", "eth1"), ("mpi", "eth1")], done.err


def test_hosts_by_address_with_one_name_that_none_can_resolve(cli):
    script = 'for n in 1 2; do on node$n hostname ubuntu; done; exec "$@"'
    flags = ("--hosts", "10.77.0.1,10.77.0.2", "--vendor=cpu", f"--set={P2P}.backend=gloo")
    done = cli("run", *BETWEEN, *flags, *BRIEF, under=hosts(script=script))
    assert done.code == 0, done.err
    assert [(row["loopback"], row["interface"]) for row in done.rows()] == [(False, "eth0")] * 2
