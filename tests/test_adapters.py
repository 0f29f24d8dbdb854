"""interconnect-adapters, with a simulated adapter in place of the kernel's sysfs."""

from pathlib import Path

from test_links import ALL_REDUCE, BRIEF, needs_mpi

ADAPTERS = "interconnect-adapters"
RUN = ("run", "--vendor", "sim", *BRIEF)


def adapter():
    """An active port. Returns the simulation, and the port's counter."""
    port = Path("sys/class/infiniband/mlx5_0/ports/1").absolute()
    (port / "counters").mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE")
    (port / "counters/port_xmit_data").write_text("0")
    return {"devices": 2, "sysfs": str(Path("sys").absolute())}, port / "counters/port_xmit_data"


def test_the_row_names_the_adapter_whose_counter_moved(cli):
    sim, counter = adapter()
    count = f"date +%s%N > next$$; mv next$$ {counter}"
    done = cli(*RUN, ADAPTERS, sim=sim | {"faults": [{"do": "run", "command": count}]})
    row = done.row()
    assert (done.code, row["interface"], row["sockets"]) == (0, "mlx5_0", False)
    assert "through adapters" in row["label"]


def test_sockets_are_labelled_and_only_this_case_loses_its_peer_copies(cli):
    faults = [
        {"do": "run", "case": case, "command": f"echo $NCCL_P2P_DISABLE > {case}"}
        for case in (ADAPTERS, ALL_REDUCE)
    ]
    row = cli(*RUN, ADAPTERS, ALL_REDUCE, sim={"devices": 2, "faults": faults}).row(ADAPTERS)
    assert row["sockets"] and "through sockets" in row["label"]
    assert "none was tested" in row["notes"][0]
    assert (Path(ADAPTERS).read_text(), Path(ALL_REDUCE).read_text()) == ("1\n", "\n")


@needs_mpi
def test_shared_memory_gets_no_figure(cli):
    many = ("--set", "backend=mpi", "--set", "size=8MiB", "--set", "iters=50")
    row = cli(*RUN, ADAPTERS, *many, sim={"devices": 2}).row()
    assert (row["status"], row["value"]) == ("skipped", None) and "no adapter" in row["reason"]
