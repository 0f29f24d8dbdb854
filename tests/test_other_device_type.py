"""Cases on a device type that is neither cuda nor cpu. A Python back end has no autograd."""

from plugin_tools import ACME, VENDOR_HOOK, needs_python_backend, plugin, python_path

pytestmark = needs_python_backend


def test_every_case_runs_on_a_privateuse1_device(cli, tmp_path):
    plugin(
        tmp_path / "site", "acme", "from acme_vendors import Acme" + VENDOR_HOOK.format("Acme()")
    )
    (tmp_path / "env.yaml").write_text(
        "run: ['computation-*', model-decode, 'main_memory-*', 'interconnect-*']\n"
        "skip: [computation-*X*, computation-NV*, computation-Block*, interconnect-adapters]\n"
        "settings: {seconds: 0.05, iters: 2, size: 1MiB, m: 128, n: 128, k: 128, shapes: 8x8x8}\n"
    )
    arguments = ("run", "--vendor", "acme", "--env", "env.yaml", "--json")
    longer = "--set=computation-FP32.iters=1000"  # two steps may end before the first reading
    done = cli(*arguments, longer, env=python_path(tmp_path / "site", ACME))

    others = {
        row["case"]: (row["status"], row["reason"]) for row in done.rows() if not row["value"]
    }
    assert {case: status for case, (status, _) in others.items()} == {
        "computation-FP64": "skipped",
        "computation-peak": "skipped",
        "main_memory-latency": "skipped",
        "interconnect-P2P_interserver": "skipped",
        "interconnect-MPI_interserver": "skipped",
    }, others
    assert [row["device"] for row in done.rows("computation-TF32")] == [0, 1]
    assert done.row("interconnect-MPI_intraserver")["transport"] == "gloo, staged through the host"
    assert done.rows("computation-FP32")[0]["telemetry"]["power_w"]["mean"] == 250
