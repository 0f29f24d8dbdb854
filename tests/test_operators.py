"""Accepting a cluster and keeping it healthy: contracts, many files, tickets and probes."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from boards import BETWEEN, BF16, H2D, INSIDE, Fleet
from faults import wait_for
from fleet import Fleet as Stored
from plugin_tools import write
from prometheus_client.parser import text_string_to_metric_families
from standin import cluster

import chipmark
from chipmark.base.plugins.registry import Registry
from chipmark.base.reports.api import judged
from chipmark.base.results.counters import Counters
from chipmark.base.results.headings import verdict
from chipmark.base.run.estimate import case_seconds, total_seconds
from chipmark.base.run.plan import make_plan


def contract(text):
    write(Path("contract.yaml"), text)
    return "contract.yaml"


def parts(result):
    return [(each.kind, [(p.host, p.device) for p in each.places]) for each in result.findings]


def test_a_contract_that_is_met_passes_and_shows_the_worst_figure():
    require = contract(
        f"Devices_Per_Host: 8\nfigures:\n  {BF16.upper()}: 600\n  {BETWEEN}.one_way: 1"
    )
    fleet = Stored(2).result
    result = judged([fleet], require=require)
    assert verdict(result).endswith("meets 3 requirements")
    assert result.requirements[1].worst == min(r.value for r in fleet.results if r.case == BF16)
    assert re.search(rf"{BF16} +at least 600 TFLOPS +7[\d.]+ TFLOPS +met", chipmark.report(result))


def test_the_parts_that_miss_a_bound_are_named():
    fleet = Stored(3)
    fleet.slow_device("node1", 3, 0.07)
    good = min(r.value for r in fleet.result.results if r.case == BF16 and r.host != "node1")
    result = judged([fleet.result], require=contract(f"figures: {{{BF16}: {0.98 * good}}}"))
    assert parts(result) == [("requirement", [("node1", 3)])]
    assert result.requirements[0].missed_by == ["node1 device 3"]


def test_a_bound_on_a_time_is_a_maximum_and_holds_for_every_link():
    fleet = Stored(1).result
    (row,) = (row for row in fleet.results if row.case == INSIDE)
    for pair in row.pairs:
        slow = {pair.source, pair.destination} == {2, 5}
        pair.figures["latency"] = chipmark.Figure(value=30 if slow else 9, unit="us")
    result = judged([fleet], require=contract(f"figures: {{{INSIDE}.latency: 12}}"))
    assert parts(result) == [("requirement", [("node0", 2), ("node0", 5)])]
    assert (result.requirements[0].better, result.requirements[0].worst) == ("less", 30)


@pytest.mark.parametrize("name", ["model-decode", f"{BF16}.nonsense"])
def test_a_required_figure_that_was_not_measured_fails(name):
    result = judged([Stored(1).result], require=contract(f"figures: {{{name}: 1}}"))
    assert result.exit_status == 1 and "was not measured" in result.findings[0].message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("figures: {computation-BF61: 1}", "did you mean 'computation-BF16'"),
        ("figures: {computation-BF16: fast}", "number"),
        ("device_per_host: 8", "devices_per_host"),
        ("", "requires nothing"),
    ],
)
def test_a_bad_contract_is_refused(text, cause):
    with pytest.raises(chipmark.UsageError, match=cause):
        chipmark.run(require=contract(text))


def test_a_run_measures_what_the_contract_names_and_its_retest_can_fail_and_pass(monkeypatch):
    require = contract(f"devices_per_host: 2\nfigures: {{{BF16}: 101, computation-launch: 200}}")
    result = cluster(2).run(monkeypatch, env="health", require=require)
    assert {row.case for row in result.results} >= {BF16, "computation-launch"}
    assert all("again" in row.figures for row in result.results if row.case == BF16)
    words = shlex.split(result.findings[0].retest)
    assert words[2:4] == [BF16, "computation-launch"] and "--devices" not in words
    assert words[words.index("--require") + 1] == str(Path(require).absolute())
    assert judged([result], require=contract("devices_per_host: 3")).requirements[0].worst == 2


@pytest.fixture
def jobs(monkeypatch):
    """One file for each of four nodes. Every card of node2 is slow."""
    fleet = Fleet("HGX", 4)
    fleet.slow_down(BF16, 0.2, lambda end: end[0] == "node2")
    return [
        fleet.run(monkeypatch, BF16, H2D, hosts=[name], out=f"{name}.json").path
        for name in fleet.hosts
    ]


def test_files_are_judged_as_one_fleet_with_the_hosts_that_never_reported(jobs):
    assert all(chipmark.load(path).exit_status == 0 for path in jobs)
    write(Path("hosts"), "NODE[0-3].cluster.example\nnode7 slots=8\n")
    text = chipmark.report(*jobs, hostfile="hosts", out="fleet.json")
    merged = chipmark.load("fleet.json")
    assert json.loads(text)["format"] == 1 and len(merged.results) == 4 * 8 * 2
    lines = chipmark.report(merged).splitlines()
    assert lines[-2:] == ["To drain: node[2,7]", "FAIL: 2 of 5 hosts need attention"]
    slow = next(each for each in judged(jobs).findings if each.host == "node2")
    assert re.search(r"--baseline \S+/node[013].json", slow.retest)


def test_a_later_run_replaces_an_earlier_one_and_a_killed_job_is_named(jobs, monkeypatch):
    repaired = Fleet("HGX", 4).run(monkeypatch, BF16, hosts=["node2"])
    repaired.started = "2999"
    result = judged([repaired, *jobs])
    assert (
        result.exit_status == 0 and len(result.results) == 64 and "node2" in result.notes[0].message
    )
    repaired.complete = False
    assert parts(judged([*jobs, repaired])) == [("incomplete", [("node2", None)])]


def test_two_servers_of_one_name_do_not_hide_each_other(jobs):
    text = (
        Path(jobs[2])
        .read_text()
        .replace('["node2"]', '["node1"]')
        .replace('"name":"node2"', '"name":"node1"')
    )
    Path(jobs[2]).write_text(text.replace('"host":"node2"', '"host":"node1"'))
    result = judged(jobs)
    assert len(result.hosts) == 4 and [each.host for each in result.findings] == ["node1#2"]


def test_a_ticket_has_one_hosts_identity_figures_counters_and_retest():
    fleet = Stored(3, detailed=True)
    fleet.slow_device("node1", 3, 0.3)
    host = fleet.result.hosts[1]
    host.devices[3].serial = "1651224008723"
    host.counters = [Counters(device=3, totals={"ecc_corrected": 4, "remap_failed": 0})]
    for form in ("table", "markdown", "html"):
        text = chipmark.report(fleet.result, host="NODE1", format=form)
        wanted = [
            "1651224008723",
            "ecc_corrected",
            "identical parts",
            "expected",
            "Traces",
            "--hosts node1",
        ]
        assert [each for each in wanted if each not in text] == []
        assert "1 of 8 devices needs attention" in text
    assert judged([fleet.result], host="node0").exit_status == 0
    with pytest.raises(chipmark.UsageError, match="did you mean"):
        judged([fleet.result], host="node11")


def weekly(*changes):
    results = []
    for change in changes:
        fleet = Stored(2)
        change(fleet)
        results.append(fleet.result)
    return {
        (each.host, each.device): each.state
        for each in chipmark.compare(*results, by="device").devices
        if each.state != "healthy"
    }


def test_by_device_shows_what_became_of_each():
    def before(fleet):
        fleet.slow_device("node0", 1, 0.3)
        fleet.slow_device("node0", 2, 0.3)

    def after(fleet):
        fleet.slow_device("node0", 2, 0.3)
        fleet.slow_device("node1", 4, 0.3)
        text = fleet.result.model_dump_json().replace(
            fleet.result.hosts[0].devices[5].uuid, "GPU-new"
        )
        fleet.result = chipmark.Result.model_validate_json(text)
        fleet.result.hosts[1].devices.pop()

    assert weekly(before, after) == {
        ("node0", 1): "repaired",
        ("node0", 2): "still bad",
        ("node0", 5): "replaced",
        ("node1", 4): "new fault",
        ("node1", 7): "gone",
        ("node1", None): "new fault",
    }


@pytest.mark.parametrize(
    ("losses", "named"), [((0, 0.02, 0.04, 0.07), True), ((0, 0.06, 0, 0.06), False)]
)
def test_a_card_that_slides_from_week_to_week_is_named(losses, named):
    weeks = [lambda fleet, by=by: fleet.slow_device("node1", 6, by) for by in losses]
    assert weekly(*weeks) == ({("node1", 6): "sliding"} if named else {})


def test_the_dry_runs_bound_grows_with_the_work(cli):
    def bound(**options):
        plan = make_plan(Registry(), **options)
        return total_seconds(plan, case_seconds(plan))

    assert 60 < bound(devices="0") < bound() < bound(hosts="n[1-64]") < 3600
    assert 8 * 3600 < bound(duration="8h") < 8.3 * 3600 and bound(env="soak") > 14 * 360
    done = cli("run", "--hosts", "node[01-64]", "--set", "iters=5", "--dry-run")
    assert done.code == 0 and "64 hosts: node[01-64]" in done.out and "iters=5" in done.out
    assert re.fullmatch(r"sbatch --time=00:\d\d:00", done.out.splitlines()[-1])
    assert not Path("results").exists()


@pytest.fixture
def brief_health():
    write(Path("brief.yaml"), "run: [sim-square]\nsettings: {seconds: 0.05}")
    return ("health", "--vendor", "sim", "--env", "brief.yaml")


def test_health_prints_one_line_and_saves_nothing_even_with_no_path_or_home(cli):
    done = cli(
        "health", "--vendor", "cpu", env={"PATH": "", "HOME": "/nowhere", "CHIPMARK_ITERS": "2"}
    )
    assert (done.code, done.err, list(Path().iterdir())) == (0, "", [])
    assert re.fullmatch(r"PASS: 1 device healthy .{1,57}\n", done.out)


def test_health_names_the_fault_and_writes_metrics(cli, brief_health):
    done = cli(*brief_health, "--out", "x.prom", sim={"counters": {"remap_pending": 1}})
    assert (done.code, done.out) == (1, "FAIL: device 0: remap_pending was 1 before the run\n")
    assert "chipmark_pass 0.0" in Path("x.prom").read_text()


def test_health_ends_at_its_deadline(cli, brief_health):
    done = cli(*brief_health, "--deadline", "4s", sim={"faults": [{"do": "hang"}]}, timeout=20)
    assert done.code == 1 and done.out.startswith("FAIL: no verdict within 4 s")


@pytest.fixture
def metrics():
    fleet = Stored(2, detailed=True)
    fleet.slow_device("node1", 3, 0.3)
    fleet.result.started = "2026-01-02T03:04:05+00:00"
    fleet.result.hosts[0].counters = [Counters(port='odd"\\name', totals={"link_downed": 0})]
    chipmark.report(fleet.result, out="metrics/chipmark.prom")
    return fleet.result, Path("metrics/chipmark.prom").read_text()


def test_metrics_are_in_base_units_and_labelled_by_device(metrics):
    result, text = metrics
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    row = next(row for row in result.results if row.case == BF16)
    labels = {"host": "node0", "device": "0", "uuid": row.uuid, "case": BF16, "figure": "headline"}
    (value,) = (
        each.value for each in samples["chipmark_operations_per_second"] if each.labels == labels
    )
    assert value == pytest.approx(row.value * 1e12)
    sick = [each.labels for each in samples["chipmark_device_healthy"] if not each.value]
    assert [(each["host"], each["device"]) for each in sick] == [("node1", "3")]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Debian's promtool")
def test_promtool_and_node_exporter_accept_the_metrics(metrics):
    check = subprocess.run(
        ["promtool", "check", "metrics"], input=metrics[1].encode(), capture_output=True
    )
    assert (check.returncode, check.stderr) == (0, b"")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--web.listen-address={address}",
    ]

    def scrape():
        with suppress(OSError):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return opener.open(f"http://{address}/metrics").read().decode()

    command = ["prometheus-node-exporter", *flags, "--collector.textfile.directory=metrics"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as exporter:
        try:
            page = wait_for(scrape, 20)
        finally:
            exporter.kill()
    assert "node_textfile_scrape_error 0" in page and "\nchipmark_pass 0\n" in page
