"""The link cases on one machine. Peer copies run on the simulated vendor: they need two devices."""

import itertools
import os
import shutil
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from faults import running
from inprocess import make_bench

from chipmark import Settings, Wrong
from chipmark.base.measure.transports import StagedTransport
from chipmark.cases.collective_work import BUS_FACTORS, FIRST_EXPONENT, _summand, collective
from chipmark.cases.p2p import tournament

P2P, ALL_REDUCE = "interconnect-P2P_intraserver", "interconnect-MPI_intraserver"
BETWEEN = ("interconnect-P2P_interserver", "interconnect-MPI_interserver")
BRIEF = ("--json", "--set", "iters=2", "--set", "size=256KiB")
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python")
needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="needs an MPI")


def value(holder, name):
    return holder["figures"][name]["value"]


def test_one_host_needs_no_mpi(cli):
    no_mpi = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}
    done = cli("run", "interconnect-*", "--vendor", "cpu", "--ranks", "3", *BRIEF, env=no_mpi)
    assert done.code == 0, done.err
    p2p, all_reduce = done.row(P2P), done.row(ALL_REDUCE)
    assert {(pair["source"], pair["destination"]) for pair in p2p["pairs"]} == set(
        itertools.permutations(range(3), 2)
    )
    assert {pair["path"] for pair in p2p["pairs"]} == {"send/recv"}
    assert value(p2p, "one_way") == min(value(pair, "one_way") for pair in p2p["pairs"])
    for row in (p2p, all_reduce):
        assert row["value"] == 2 * value(row, "one_way") and "x2" in row["label"]
        assert (row["transport"], len(row["members"]), row["shared"]) == ("gloo", 3, True)
    algorithm = 256 * 1024 * 2 / all_reduce["seconds"] / 1e9
    assert value(all_reduce, "one_way") == pytest.approx(algorithm * 4 / 3, rel=1e-4)
    assert all_reduce["peak"] is None
    for each in done.row("interconnect-collectives")["messages"]:
        factor = {"all_reduce": 4 / 3, "broadcast": 1}.get(each["operation"], 2 / 3)
        assert each["bus_bandwidth"] == pytest.approx(
            each["algorithm_bandwidth"] * factor, rel=1e-4
        )


@pytest.mark.slow
def test_a_run_without_mpi_listens_on_loopback_only():
    addresses = set()
    arguments = ("run", ALL_REDUCE, "--vendor", "cpu", "--ranks", "2", "--set", "seconds=1")
    with running(*arguments) as run:
        while time.sleep(0.05) or run.poll() is None:
            for process in psutil.Process(run.pid).children(recursive=True):
                try:
                    connections = process.net_connections()
                except psutil.Error:
                    continue
                addresses |= {each.laddr.ip for each in connections if each.status == "LISTEN"}
    assert addresses == {"127.0.0.1"}


def test_peer_copies_give_matrices_and_the_odd_card_stays_out_of_the_headlines(cli):
    sim = {"devices": 3, "names": ["Big", "Big", "Display"], "cards": ["a", "a", "b"]}
    cases = (P2P, ALL_REDUCE, "interconnect-h2d")
    done = cli("run", *cases, "--vendor", "sim", *BRIEF, sim=sim)
    row = done.row(P2P)
    pairs = {(pair["source"], pair["destination"]): pair for pair in row["pairs"]}
    assert len(pairs) == 6 and pairs[0, 1]["topology"] == "same card"
    assert (pairs[2, 1]["path"], pairs[2, 1]["peer_access"]) == ("direct", True)
    # Two steps are noisy, and a pair that looks slow is measured again.
    assert set(pairs[0, 1]["figures"]) - {"again"} == {
        prefix + name for prefix in ("", "staged_") for name in ("one_way", "duplex", "latency")
    }
    assert row["value"] == 2 * min(value(pairs[each], "one_way") for each in ((0, 1), (1, 0)))
    assert [member["device"] for member in done.row(ALL_REDUCE)["members"]] == [0, 1]
    assert all("all_at_once" in row["figures"] for row in done.rows("interconnect-h2d"))


def test_without_peer_access_the_path_is_staged(cli):
    row = cli("run", P2P, "--vendor", "sim", *BRIEF, sim={"devices": 2, "peer_access": False}).row()
    assert [(pair["path"], pair["peer_access"]) for pair in row["pairs"]] == [("staged", False)] * 2


@pytest.mark.parametrize(
    ("fault", "status"), [("drop", "wrong"), ("flip", "wrong"), ("block", "timeout")]
)
def test_a_bad_pair_gets_no_figure_and_the_others_finish(cli, fault, status):
    sim = {"devices": 3, "faults": [{"do": fault, "device": 1}]}  # the copier of pair 1-2
    done = cli("run", P2P, "--vendor", "sim", *BRIEF, "--set", "timeout=3", sim=sim)
    row = done.row()
    assert (done.code, row["status"], row["value"]) == (1, status, None)
    for pair in row["pairs"]:
        bad = {pair["source"], pair["destination"]} == {1, 2}
        assert (pair["status"], bool(pair["figures"])) == ((status, False) if bad else ("ok", True))
    assert ("IOMMU" in row["reason"]) == (fault == "block")


@pytest.mark.parametrize("operation", BUS_FACTORS)
def test_a_collective_that_moves_nothing_is_wrong(operation):
    bench = make_bench()
    idle = SimpleNamespace(collective=lambda *_: lambda: None)
    bench.group = SimpleNamespace(rank=1, size=2, transport=idle)
    work = collective(bench, operation, 4096)
    work.poison()
    work.step()
    with pytest.raises(Wrong, match=operation):
        work.check()


def rank_of(ranks, rank, move):
    bench = SimpleNamespace(settings=Settings(), device="cpu", synchronize=list)
    transport = SimpleNamespace(collective=lambda _, source, target: lambda: move(source, target))
    bench.group = SimpleNamespace(rank=rank, size=ranks, transport=transport)
    return bench


def sent_by_all(operation, ranks, size):
    sources = []
    for rank in range(ranks):
        bench = rank_of(ranks, rank, lambda source, _: sources.append(source.clone()))
        collective(bench, operation, size).step()
    return torch.stack(sources)


@pytest.mark.parametrize("fault", [False, True])
def test_one_misrouted_chunk_of_512_ranks_is_caught(fault):
    arrived = sent_by_all("all_to_all", 512, 4 * 512)[:, 511].clone()
    if fault:
        arrived[510] = arrived[509]
    work = collective(rank_of(512, 511, lambda _, out: out.copy_(arrived)), "all_to_all", 4 * 512)
    work.step()
    with pytest.raises(Wrong) if fault else nullcontext():
        work.check()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [False, True])
def test_one_missing_contribution_of_4096_ranks_is_caught(fault):
    others = torch.stack(
        [_summand(rank_of(4096, rank, None), 4) for rank in range(1 + fault, 4096)]
    )

    def reduce(_, target):
        target.add_(others.sum(0) * (1 if target[0] >= 1 else 2.0**FIRST_EXPONENT))

    work = collective(rank_of(4096, 0, reduce), "all_reduce", 16)
    work.step()
    with pytest.raises(Wrong) if fault else nullcontext():
        work.check()


def test_staging_copies_both_ways_and_is_labelled():
    doubling = SimpleNamespace(
        name="mpi", close=None, collective=lambda _, a, b: lambda: b.copy_(2 * a)
    )
    staged = StagedTransport(doubling, make_bench().vendor, lambda: None)
    source, target = torch.rand(8), torch.zeros(8)
    staged.collective("all_gather", source, target)()
    assert torch.equal(target, 2 * source) and "staged" in staged.name


@pytest.mark.parametrize("count", [2, 3, 8, 13])
def test_every_host_meets_every_other_once_in_disjoint_pairs(count):
    rounds = [[(a[0], b[0]) for a, b in each] for each in tournament([[n] for n in range(count)])]
    assert all(len(set(sum(each, ()))) == 2 * len(each) for each in rounds)
    met = sorted(tuple(sorted(pair)) for each in rounds for pair in each)
    assert met == list(itertools.combinations(range(count), 2))


@needs_mpi
def test_localhost_twice_is_labelled_loopback(cli):
    hosts = ("--hosts", "localhost,localhost", "--vendor", "cpu")
    done = cli("run", "computation-FP32", *BETWEEN, "interconnect-collectives", *hosts, *BRIEF)
    assert done.code == 0, done.err
    assert [row["host"] for row in done.rows("computation-FP32")] == ["localhost", "localhost#2"]
    for row in map(done.row, BETWEEN):
        assert not row["sockets"] and row["loopback"] and row["transport"].startswith("mpi (")
        assert "ring" in row["settings"]["mpi"].values() or "4" in row["settings"]["mpi"].values()
    assert set(done.row("interconnect-collectives")["figures"]) == set(BUS_FACTORS)


@needs_mpi
def test_device_buffers_are_staged_for_an_mpi_that_cannot_take_them(cli):
    done = cli(
        "run",
        P2P,
        ALL_REDUCE,
        "--vendor",
        "sim",
        *BRIEF,
        "--set",
        "backend=mpi",
        sim={"devices": 2},
    )
    assert [(row["status"], "staged" in row["transport"]) for row in done.rows()] == [
        ("ok", True)
    ] * 2


@pytest.mark.parametrize(
    ("launcher", "transport"),
    [
        pytest.param((MPIEXEC, "-n", 2), "mpi", marks=needs_mpi),
        ((*TORCHRUN, "--nproc-per-node", 2), "gloo"),
    ],
    ids=["mpiexec", "torchrun"],
)
def test_under_the_users_own_launcher_there_is_one_result(cli, launcher, transport):
    done = cli(
        "run", "computation-FP32", P2P, ALL_REDUCE, "--vendor", "cpu", *BRIEF, under=launcher
    )
    assert done.code == 0, done.err
    assert [row["rank"] for row in done.rows("computation-FP32")] == [0, 1]
    assert done.row(ALL_REDUCE)["transport"].startswith(transport)


@needs_mpi
def test_a_launch_that_leaves_devices_out_says_which_flag_to_change(cli):
    done = cli("run", "sim-sleep", "--vendor", "sim", under=(MPIEXEC, "-n", 2), sim={"devices": 4})
    assert done.code != 0 and "--ntasks-per-node" in done.err


def test_backend_mpi_under_srun_without_pmi_says_which_flag_to_add(cli):
    srun = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    done = cli("run", "--vendor", "cpu", "--set", "backend=mpi", env=srun)
    assert done.code == 2 and "--mpi=pmi2" in done.err


@needs_mpi
def test_tasks_that_each_see_one_device_of_their_own(cli):
    Path("env.sh").write_text("export SIM_FIRST=${PMI_RANK:-$OMPI_COMM_WORLD_RANK}")
    Path("site.yaml").write_text("vendor: sim\nsetup: env.sh")
    done = cli("run", P2P, "--env", "site.yaml", *BRIEF, under=(MPIEXEC, "-n", 2))
    assert len(done.result["hosts"][0]["devices"]) == 2 and not done.row()["shared"]
    assert done.row()["pairs"][0]["path"] == "send/recv"


def test_two_launches_on_one_host_do_not_clash_and_wait_for_a_slow_rank_0(cli):
    def rank(job, number):
        place = {"RANK": str(number), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        place |= {"MASTER_ADDR": "localhost", "MASTER_PORT": str(os.getpid() + job)}
        late = ("sh", "-c", f'sleep {9 * (number == 0)}; exec "$@"', "sh")
        return cli("run", ALL_REDUCE, "--vendor", "sim", *BRIEF, env=place, under=late).code

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rank, (0, 0, 1, 1), (0, 1, 0, 1))) == [0] * 4
