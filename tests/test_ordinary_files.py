"""Files as users really save them, and surroundings that are not as they should be."""

import gzip
import os
from pathlib import Path

import pytest

import chipmark
from chipmark import UsageError
from chipmark.base.plugins.chips import read_chips
from chipmark.base.plugins.registry import Registry
from chipmark.base.results.tuning import read_entry
from chipmark.base.run.plan import make_plan
from chipmark.base.settings.hosts import read_hostfile

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/h100.json"


def saved(data, name="file"):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(name)


@pytest.mark.parametrize(
    "data",
    [
        "node[1-2]",
        "node1,node2",
        "node1 node2",
        "node1 cpu=8\nnode2:8 ifhn=10.0.0.2",
        "node1 8 node2 8",
        "node1\r\nnode2\r\n".encode("utf-16"),
        "# Zürich\nnode1\nnode2".encode("latin-1"),
    ],
)
def test_host_files(data):
    assert read_hostfile(saved(data)) == ["node1", "node2"]


def test_users_and_addresses_in_host_files():
    hosts = read_hostfile(saved("me@node[1-2]\nfd00::1\n[fd00::2]:8"))
    assert hosts == ["me@node1", "me@node2", "fd00::1", "fd00::2"]
    with pytest.raises(UsageError, match="a port or a count"):
        read_hostfile(saved("node1:2222\nnode1:2223"))


@pytest.mark.parametrize(
    "data",
    [
        "# Zürich\ndevices: 0-3\nsettings:\n  seconds: 8h".encode("latin-1"),
        "devices:\t0,1,2-3\t\nsettings:\n  seconds: 08:00:00\t# a night",
        "devices: [0-3]\nsettings: {seconds: 480m}".encode("utf-16"),
        "devices: 0-3\nsettings: {seconds: 0-08:00:00}",
    ],
)
def test_env_files(data):
    plan = make_plan(Registry(), env=str(saved(data, "env.yaml")))
    assert (plan.devices, plan.jobs[0].settings.seconds) == ([0, 1, 2, 3], 8 * 3600)


def test_a_value_in_another_encoding_is_refused_and_not_changed():
    with pytest.raises(UsageError, match="line 1: not UTF-8"):
        make_plan(
            Registry(), env=str(saved("variables: {A: Zürich}".encode("latin-1"), "env.yaml"))
        )


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: data.decode().encode("utf-16")])
def test_results(pack):
    assert (
        chipmark.load(saved(pack(EXAMPLE.read_bytes()))).results == chipmark.load(EXAMPLE).results
    )


def test_a_cut_gzip_file_is_named():
    with pytest.raises(UsageError, match="cut off"):
        chipmark.load(saved(gzip.compress(EXAMPLE.read_bytes())[:-99]))


@pytest.mark.parametrize("separator", ",;\t")
def test_chip_tables(separator):
    (chip,) = read_chips(saved("chip,bought,BF16\nA1,in May,200\n".replace(",", separator)))
    assert (chip.chip, chip.bf16) == ("A1", 200)


def test_a_tuning_entry_with_a_byte_order_mark():
    entry = next((ROOT / "vendors/nvidia/tuned").glob("*.json"))
    assert read_entry(saved(b"\xef\xbb\xbf" + entry.read_bytes())) == read_entry(entry) != None  # noqa: E711


def test_an_ending_picks_the_format_or_is_refused():
    assert chipmark.report(EXAMPLE, out="x.prom").startswith("# HELP")
    with pytest.raises(UsageError, match="cannot tell the format"):
        chipmark.report(EXAMPLE, out="x.pdf")


@pytest.mark.parametrize(
    ("shell", "arguments", "code", "said"),
    [
        ('"$@" >&-', ["report", EXAMPLE], 0, ""),
        ('"$@" >&-', ["report", EXAMPLE, "--format", "csv"], 0, ""),
        ('"$@" >/dev/full', ["report", EXAMPLE, "--format", "csv"], 2, "No space left"),
        ('ulimit -v 1000000; "$@"', ["report", EXAMPLE], 0, ""),
        ('mkdir a; cd a; rmdir ../a; "$@"', ["run"], 2, "working directory"),
        ('"$@"', ["run", "--out", "x.html"], 2, "chipmark report"),
    ],
)
def test_it_works_or_says_why_in_one_line(cli, shell, arguments, code, said):
    done = cli(*arguments, under=["sh", "-c", shell, "sh"])
    assert done.code == code and said in done.err and done.err.count("\n") == bool(said), done.err


def test_a_setup_script_and_an_env_file_near_their_limits(cli):
    saved(f"# {'é' * 31000}\ntrue", "setup.sh")
    saved(f"setup: setup.sh\nvariables: {{LONG: {'x' * 63000}}}", "env.yaml")
    Path("home").symlink_to("home")  # no user can read it, not even root
    variables = {"HOME": os.path.abspath("home"), "XDG_DATA_HOME": ""}  # noqa: PTH100
    arguments = "run computation-FP32 --vendor sim --env env.yaml --set iters=1 --hosts localhost"
    done = cli(*arguments.split(), env=variables)
    assert done.code == 0, done.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nvendor: cpu\n```", "line 1: .*remove the lines with ```"),
        ("vendor:\xa0cpu\nranks: 2", "line 2: .*no-break space"),
        ("run: [*-BF16]", "line 1: .*quote a pattern"),
        ("chips: {Acme: {fp32: '19,5'}}", "fp32 is '19,5': expected a plain number"),
    ],
)
def test_text_pasted_into_an_env_file_is_refused_with_its_cause(text, cause):
    Path("e.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=cause):
        make_plan(Registry(), env="e.yaml")
