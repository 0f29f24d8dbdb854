from types import SimpleNamespace

import pytest
import torch
from inprocess import MIB, Accelerator, make_bench, run_case

from chipmark import Device, Skipped, Vendor, Work, Wrong
from chipmark.base import machine
from chipmark.base.plugins.case import StoredChoice
from chipmark.cases import bandwidth, patterns
from chipmark.cases.bandwidth import MemoryBandwidth
from chipmark.cases.capacity import MemoryCapacity
from chipmark.cases.host_link import HostLink
from chipmark.cases.screening import pick_kernels

RATED = Device(index=0, name="Test", cache_bytes=MIB, peaks={"memory_gbps": 1000})


def test_each_operation_counts_the_bytes_it_reads_and_writes():
    outcome = run_case(MemoryBandwidth(), device=RATED, size="8MiB")
    for name, passes in {"copy": 2, "read": 1, "write": 1, "triad": 3, "dot": 2}.items():
        figure = outcome.figures[name]
        assert figure.value == pytest.approx(passes * 8 * MIB * 2 / figure.seconds / 1e9, rel=1e-4)
    assert (outcome.value, outcome.peak) == (outcome.figures["copy"].value, 1000)


def test_a_buffer_that_fits_the_cache_is_labelled_and_gets_no_peak():
    outcome = run_case(MemoryBandwidth(), device=RATED, size="1MiB")
    assert "cache-resident" in outcome.label and outcome.peak is None
    assert run_case(MemoryBandwidth(), device=RATED).settings["size"] >= 8 * MIB


@pytest.mark.parametrize("operation", bandwidth.PASSES)
def test_a_kernel_that_skips_part_of_the_buffer_is_wrong(monkeypatch, operation):
    honest = bandwidth._Buffers._by_torch

    def lazy(buffers, name):
        work = honest(buffers, name)
        if name == operation:
            cut = SimpleNamespace(
                **{key: getattr(buffers, key)[:-2000] for key in ("a", "b", "out")}
            )
            cut._work, cut._bench = buffers._work, buffers._bench
            work.step = honest(cut, name).step
        return work

    monkeypatch.setattr(bandwidth._Buffers, "_by_torch", lazy)
    with pytest.raises(Wrong, match=operation):
        run_case(MemoryBandwidth(), size="4MiB")


def test_without_a_c_compiler_torch_runs_and_is_named(monkeypatch):
    class NoCompiler:
        def __getitem__(self, grid):
            raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(bandwidth, "tuned_kernels", lambda _: SimpleNamespace(stream=NoCompiler()))
    outcome = run_case(MemoryBandwidth(), size="4MiB")
    assert {figure.kernel for figure in outcome.figures.values()} == {"torch"}
    assert "C compiler" in outcome.notes[0]


@pytest.mark.parametrize("size", [4, 1000, MIB, 3 * MIB + 8])
def test_a_pattern_catches_one_flipped_bit_and_another_key(size):
    def filled(key):
        return patterns.fill(patterns.allocate(size, "cpu"), key)

    patterns.check(filled(5), 5, "buffer")
    assert torch.equal(filled(~5), ~filled(5))
    flipped = filled(5)
    flipped[-1] ^= 128
    for buffer in (flipped, filled(6), filled(5).zero_()):
        with pytest.raises(Wrong):
            patterns.check(buffer, 5, "buffer")


def test_capacity_is_what_could_be_allocated_and_not_what_was_promised(monkeypatch):
    allocate, held = patterns.allocate, []

    def scarce(size, device):
        if sum(held) + size > 72 * MIB:
            raise RuntimeError("CUDA out of memory")
        held.append(size * (size > 4 * MIB))
        return allocate(size, device)

    monkeypatch.setattr(patterns, "allocate", scarce)
    assert run_case(MemoryCapacity()).value == pytest.approx(64 / 1024, abs=0.001)


def test_memory_that_aliases_is_wrong(monkeypatch):
    only = patterns.allocate(32 * MIB, "cpu")
    monkeypatch.setattr(patterns, "allocate", lambda size, device: only[:size])
    with pytest.raises(Wrong, match="memory chunk 0"):
        run_case(MemoryCapacity())


@pytest.mark.parametrize(
    ("cgroup", "folder", "limit", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    ],
)
def test_shared_memory_counts_cgroups_and_checks_a_part(
    monkeypatch, tmp_path, cgroup, folder, limit, usage
):
    files = {
        "self/cgroup": cgroup,
        f"fs/cgroup/{folder}/{limit}": 256 * MIB,
        f"fs/cgroup/{folder}/{usage}": 192 * MIB,
        f"fs/cgroup/{folder}/memory.stat": f"anon 5\ninactive_file {64 * MIB}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "SYS", tmp_path)
    monkeypatch.setattr(machine, "PROC", tmp_path)
    outcome = run_case(MemoryCapacity(), Vendor())
    assert outcome.value == 0.125
    assert "32 MiB of it was checked" in outcome.notes[0]


@pytest.mark.parametrize(("local", "near"), [("0-1,6", [1, 6]), ("2-3", []), ("", [])])
def test_numa_binding_stays_within_the_allowed_cpus(monkeypatch, tmp_path, local, near):
    folder = tmp_path / "bus/pci/devices/0000:3b:00.0"
    folder.mkdir(parents=True)
    (folder / "local_cpulist").write_text(local)
    monkeypatch.setattr(machine, "SYS", tmp_path)
    monkeypatch.setattr(machine, "allowed_cpus", lambda: [1, 5, 6])
    assert machine.cpus_near(Device(index=0, name="Test", pci="0000:3b:00.0")) == near


def test_the_host_link_gives_each_figure_and_says_when_it_is_unbound():
    outcome = run_case(HostLink(), size="1MiB")
    assert set(outcome.figures) == {"h2d", "d2h", "duplex", "pageable", "latency"}
    duplex = outcome.figures["duplex"]
    assert duplex.value == pytest.approx(2 * MIB * 2 / duplex.seconds / 1e9, rel=1e-4)
    assert "not bound" in outcome.notes[0]
    with pytest.raises(Skipped):
        run_case(HostLink(), Vendor())


def test_a_host_copy_that_stops_arriving_is_wrong():
    class Tires(Accelerator):
        copies = 0

        def copy(self, destination, source):
            self.copies += 1
            if self.copies == 1:
                destination.copy_(source)

    with pytest.raises(Wrong, match="host to device"):
        run_case(HostLink(), Tires(), size="1MiB")


@pytest.mark.parametrize("stored_kernel", ["trusted", "other"])
def test_one_wrong_output_of_a_stored_kernel_accuses_only_if_it_is_the_trusted_one(stored_kernel):
    faults = [Wrong("flipped")]

    def check():
        if faults:
            raise faults.pop()

    kernels = dict.fromkeys(("trusted", "other"), lambda: Work(list, 1, "GB/s", check))
    bench, stored = make_bench(), [StoredChoice("user", {"copy": stored_kernel})]
    if stored_kernel == "trusted":
        with pytest.raises(Wrong, match="copy: flipped"):
            pick_kernels(bench, {"copy": kernels}, 1, stored)
    else:
        assert pick_kernels(bench, {"copy": kernels}, 1, stored).choice["copy"] == "trusted"
        assert bench.notes == ["did not use the user tuning entry: flipped"]


def test_a_stored_choice_without_a_kernels_name_is_not_used():
    kernels = {"trusted": lambda: Work(list, 1, "GB/s", list)}
    outcome = pick_kernels(
        make_bench(), {"copy": kernels}, 1, [StoredChoice("user", {"copy": None})]
    )
    assert outcome.choice == {"copy": "trusted", "origin": "screening"}


def test_a_wrong_timer_while_the_trusted_kernel_is_ranked_is_no_mere_note():
    class WrongTimer(Accelerator):
        def elapsed(self, start, end):
            return 0

    kernels = {"trusted": lambda: Work(list, 1, "GB/s", list)}
    with pytest.raises(Wrong, match="copy: the device's timer"):
        pick_kernels(make_bench(vendor=WrongTimer()), {"copy": kernels}, 2, [])
