"""What only a real NVIDIA GPU can show. One is enough."""

import json
import shutil

import pytest
import torch
from inprocess import make_bench, run_case

from chipmark import Device, Wrong
from chipmark.base.measure.checking import Checker, Trust
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.plugins import native
from chipmark.cases.attention_kernels import by_torch
from chipmark.cases.bandwidth import MemoryBandwidth
from chipmark.cases.computation import Computation
from chipmark.cases.copies import Route, copying, latency
from chipmark.cases.matmul import Product, Shape, enter_precision
from chipmark.cases.patterns import allocate, fill
from chipmark.vendors.nvidia import Nvidia, cublaslt, nvml

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]


@pytest.fixture
def bench():
    vendor = Nvidia()
    return make_bench(vendor=vendor, device=vendor.devices()[0], iters=2)


@pytest.mark.parametrize("layout", PRECISIONS["FP32"].layouts)
@pytest.mark.parametrize("name", ["FP32", "INT8"])
def test_every_cublaslt_kernel_is_right(bench, name, layout):
    enter_precision(bench, PRECISIONS[name])
    product = Product(bench, PRECISIONS[name], Shape(384, 640, 1024), layout)
    assert product.offered or layout != "nt"
    for kernel in product.offered:
        product.verify(product.work(kernel))


@pytest.mark.parametrize("name", cublaslt.BEST)
def test_the_large_tiles_are_right_and_as_exact_as_torchs_kernel(bench, name):
    (rows, columns), precision = cublaslt.BEST[name].tile, PRECISIONS[name]
    assert not Product(bench, precision, Shape(2 * rows + 16, 2 * columns, 256), "nt").offered
    product = Product(bench, precision, Shape(12 * rows, 22 * columns, 65536), "nt")
    if not product.offered:
        pytest.skip("needs a Hopper GPU and a recent cuBLASLt")
    expected, errors = product.a[:64].double() @ product.b.double(), []
    for kernel in ("torch", *product.offered):
        product.verify(product.work(kernel))
        errors.append(float((product.out[:64] - expected).norm()))
    assert errors[1] < 1.02 * errors[0]  # FP8's fast accumulation would be far worse


@pytest.mark.parametrize("kernel", ["cuBLASLt 176x128", "gone"])
def test_an_entry_from_other_software_gives_a_shape_that_suits_its_kernel(bench, kernel):
    shape, vendor = Shape(2112, 2816, 65536), bench.vendor
    if not Product(bench, PRECISIONS["FP8"], shape, "nt").offered:
        pytest.skip("needs a Hopper GPU and a recent cuBLASLt")
    choice = {**shape._asdict(), "layout": "nt", "kernel": kernel}
    stored = [{"origin": "shipped", "choice": choice, "same_software": False}]
    if kernel == "gone":
        vendor.matmul_kernels = lambda *_: {}
    outcome = run_case(Computation(PRECISIONS["FP8"]), vendor, bench.slot.device, stored)
    expected = ("torch", False) if kernel == "gone" else (kernel, True)
    assert (outcome.kernel, outcome.settings["m"] == shape.m) == expected


def test_tuning_finds_the_large_tile(bench, cli, tmp_path):
    if not Product(bench, PRECISIONS["FP8"], Shape(2112, 2816, 1024), "nt").offered:
        pytest.skip("needs a Hopper GPU and a recent cuBLASLt")
    cli("tune", "computation-FP8", "--set", "seconds=1")
    (entry,) = (tmp_path / "data/chipmark/tuned").glob("*.json")
    assert json.loads(entry.read_text())["choice"]["kernel"] == "cuBLASLt 176x128"


def test_a_torch_that_gives_no_uuid_still_finds_its_device(bench):
    known = bench.slot.device
    found = nvml.complete(Device(index=0, name=known.name))
    assert (found.uuid, found.pci) == (known.uuid, known.pci)


def test_triton_streams_are_right_at_a_ragged_size(bench):
    choice = dict.fromkeys(("copy", "read", "write", "triad", "dot"), "triton 2048x8")
    stored = [{"origin": "user", "choice": choice}]
    outcome = run_case(MemoryBandwidth(), bench.vendor, bench.slot.device, stored, size=4_000_004)
    assert {figure.kernel for figure in outcome.figures.values()} == {"triton 2048x8"}


@pytest.mark.parametrize("staged", [False, True])
def test_the_copy_routes_of_a_pair_work_within_one_device(bench, staged):
    size, devices = 64 << 20, [bench.slot.device] * 2
    routes = [
        Route(
            "route",
            key,
            fill(allocate(size, "cuda"), key),
            allocate(size, "cuda"),
            devices,
            bench.vendor.pinned(size) if staged else None,
        )
        for key in (1, 2)
    ]
    bench.synchronize()
    for work in (copying(bench.vendor, *routes), latency(bench.vendor, routes[0])):
        assert bench.host_timer().sustained(work).value > 0


def test_tf32_overrides_do_not_change_what_is_measured_and_a_ragged_size_is_explained(cli):
    overrides = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "NVIDIA_TF32_OVERRIDE": "0"}
    visible = {"CUDA_VISIBLE_DEVICES": Nvidia().devices()[0].uuid}
    cases = [f"computation-{name}" for name in ("FP8", "INT8", "FP32", "TF32")]
    ragged = [f"--set=computation-*8.{side}=1001" for side in "mnk"]
    done = cli("run", *cases, *ragged, "--env", "quick", "--json", env=overrides | visible)
    assert [row["status"] for row in done.rows()] == ["skipped", "skipped", "ok", "ok"]
    assert "1001" in done.rows()[0]["reason"] and "\n" not in done.rows()[0]["reason"]
    assert done.row("computation-FP32")["uuid"] == visible["CUDA_VISIBLE_DEVICES"]
    assert done.row("computation-FP32")["telemetry"]["clock_mhz"]["mean"] > 0


def test_without_a_c_compiler_memory_is_still_measured(cli, tmp_path):
    broken = {"CC": "/nowhere/cc", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    row = cli("run", "main_memory-bandwidth", "--json", env=broken).row()
    assert row["status"] == "ok" and row["figures"]["read"]["kernel"] == "torch"


def test_a_cuda_build_with_no_gpu_in_sight_runs_on_the_cpu(cli):
    done = cli(
        "run", "computation-FP32", "--env", "quick", "--json", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert (done.result["vendor"], done.code) == ("cpu", 0)


def test_nccl_runs_with_two_ranks_on_one_gpu(cli):
    done = cli(
        "run",
        "interconnect-[PM]*intraserver",
        "--ranks",
        "2",
        "--devices",
        "0",
        "--env",
        "quick",
        "--json",
    )
    assert [(row["status"], row["transport"], row["shared"]) for row in done.rows()] == [
        ("ok", "nccl", True)
    ] * 2


@pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs an MPI")
@pytest.mark.parametrize("backend", ["nccl", "mpi"])
def test_the_between_servers_cases_run_on_device_buffers(cli, backend):
    hosts = ("--hosts", "localhost,localhost", "--devices", "0", "--set", f"backend={backend}")
    done = cli("run", "interconnect-*interserver", *hosts, "--env", "quick", "--json")
    assert [(row["status"], row["reason"]) for row in done.rows()] == [("ok", None)] * 2
    assert all(row["transport"].startswith(backend) for row in done.rows())


@pytest.mark.parametrize("name", PRECISIONS)
def test_triton_finds_and_places_one_flipped_bit(bench, name):
    enter_precision(bench, PRECISIONS[name])
    product = Product(bench, PRECISIONS[name], Shape(384, 640, 1024), "nt")
    checker = Checker(product.work(), Trust(repeatable=True, triton=True), seed=3)
    checker.prove(bench.synchronize, lambda check: check(), 2)
    assert checker.stop_waiting()
    for step in range(20):
        checker.step()
        if step in (7, 9):
            product.out[300, step : step + 1].view(torch.uint8)[0] ^= 1
        checker.compare()
    with pytest.raises(Wrong, match=r"step 10 with seed 3 .* 1 of 245,760 .* at \[300, 7\]"):
        checker.conclude()


@pytest.fixture
def kernel():
    offered = Nvidia().attention_kernels(False)
    return offered.get("triton gluon") or pytest.skip("needs a Hopper GPU and Triton 3.6 to 3.9")


@pytest.mark.parametrize("causal", [True, False])
def test_the_gluon_attention_repeats_bit_for_bit_on_a_full_card(kernel, causal):
    q, k, v = torch.randn(3, 2, 32, 4096, 128, device="cuda").bfloat16()
    out = kernel(q, k, v, causal)
    assert (out - by_torch(q, k, v, causal)).abs().max() < 0.05
    assert all(torch.equal(out, kernel(q, k, v, causal)) for _ in range(1000))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(("tokens", "spread"), [(128, 1), (256, 1), (1152, 1), (1152, 8)])
def test_the_gluon_attention_is_right_in_every_row(kernel, tokens, spread, causal):
    """Widely spread scores make a row's largest one move, so that its sums are scaled again."""
    q, k, v = (
        torch.randn(3, tokens, heads, 128, device="cuda").bfloat16().transpose(1, 2)
        for heads in (8, 2, 2)
    )
    q *= spread
    out = kernel(q, k, v, causal)
    expected = by_torch(q.double().cpu(), k.double().cpu(), v.double().cpu(), causal)
    errors = (out.cpu() - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < 0.01


def test_counters_and_identity_are_read(bench):
    device = bench.slot.device
    assert bench.vendor.counters(device).keys() >= {"ecc_uncorrected", "pcie_replays"}
    assert device.serial and device.firmware
    assert native.bus_of(native.loaded("libcudart.so"), "cudaDeviceGetPCIBusId", 0) == device.pci


def test_the_cases_on_request_run_or_say_why_not(cli):
    cases = ("computation-*FP[48]", "computation-launch", "computation-shapes", "*-latency")
    done = cli("run", *cases, "--env", "quick", "--set", "shapes=64x64x64,1x4096x4096", "--json")
    statuses = {row["case"].partition("-")[2]: row["status"] for row in done.rows()}
    assert set(statuses.values()) <= {"ok", "skipped"}
    # This test's own process may hold the card too.
    assert [each for each in done.result["findings"] if "another process" not in str(each)] == []
    assert {statuses[name] for name in ("BlockFP8", "launch", "shapes", "latency")} == {"ok"}
    assert done.row("computation-launch")["figures"]["in_graph"]["value"] > 0


def test_an_all_reduce_is_forced_through_the_network(cli):
    row = cli(
        "run", "interconnect-adapters", "--ranks", "2", "--devices", "0", "--env", "quick", "--json"
    ).row()
    assert (row["status"], row["transport"], row["sockets"]) == ("ok", "nccl", True)
