from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chipmark import UsageError
from chipmark.base.plugins.registry import Registry
from chipmark.base.run.plan import make_plan
from chipmark.base.settings.env import shipped_envs
from chipmark.base.settings.hosts import read_hostfile
from chipmark.base.settings.values import parse_count, parse_size

REGISTRY = Registry()
FP16 = "computation-FP16"
CLEAN = """\
extends: quick
run: [computation-FP16, "main_memory-*"]
settings: {iters: 1000, size: 256000000}
cases:
  computation-FP16: {m: 64}
"""
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def plan(text=None, cases=(), **flags):
    if text is not None:
        Path("site.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        flags["env"] = "site.yaml"
    return make_plan(REGISTRY, cases, **flags)


def given_by_case(made):
    return {job.case.name: job.given for job in made.jobs}


@pytest.mark.parametrize("name", shipped_envs())
def test_shipped_envs_load(name):
    assert plan(env=name).jobs


def test_each_layer_beats_the_one_before(monkeypatch):
    def iters(text, **flags):
        return plan(text, [FP16], **flags).jobs[0].settings.iters

    text = "settings: {iters: 2}\n"
    assert iters(text) == 2
    text += "cases: {computation-FP16: {iters: 3}, 'computation-*': {iters: 9}}"
    assert iters(text) == 3
    monkeypatch.setenv("CHIPMARK_ITERS", "4")
    assert iters(text) == 4
    assert iters(text, settings={"iters": "5"}) == 5
    assert iters(text, settings={f"{FP16}.iters": 6, "iters": "5"}) == 6
    assert iters(text, settings={"seconds": 1}) is None
    assert iters(text, settings={"iters": "null"}) is None


def test_names_match_in_any_case_with_globs_and_flagperf_chips():
    made = plan(cases=["COMPUTATION-fp16:BI150", "*-p2p_*"])
    assert len(made.jobs) == 3
    assert made.required == [FP16]


def test_on_request_cases_stay_out_of_a_default_run_and_capacity_comes_first():
    names = list(given_by_case(plan()))
    assert names[0] == "main_memory-capacity"
    assert "computation-peak" in names and "computation-search" not in names
    assert "computation-peak" in given_by_case(plan(cases=["computation-peak"], env="quick"))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("1000,", "1e3,").replace("256000000", "256 MB"),
        CLEAN.replace("1000,", "'1_000',"),
        "---\n# site\n\n" + CLEAN.replace("\n", "  # why\n\n") + "variables:\n",
        CLEAN.replace("{m: 64}", "{<<: {m: 64}}"),
    ],
)
def test_an_env_as_people_save_it_gives_the_same_plan(saved):
    assert given_by_case(plan(saved)) == given_by_case(plan(CLEAN))


def test_variables_stay_as_typed():
    made = plan(
        f"variables: {{A: 010, B: on, c: 1.10}}\ncases: {{{FP16}: {{variables: {{D: 1}}}}}}", [FP16]
    )
    assert made.variables == {"A": "010", "B": "on", "c": "1.10"}
    assert made.jobs[0].variables == {"D": "1"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("setings: {}", "did you mean 'settings'"),
        ("settings: {itres: 5}", "did you mean 'iters'"),
        ("run: [computation-FP61]", "did you mean 'computation-FP"),
        ("cases: {computaton-FP16: {}}", "did you mean 'computation-FP16'"),
        ("cases: {computation-FP16: {size: 1MiB}}", "unknown setting 'size'"),
        ("vendor: nvida", "did you mean 'nvidia'"),
        ("extends: quik", "did you mean 'quick'"),
        ("extends: site.yaml", "loop"),
        ("settings: {iters: -5}", "greater than or equal to 1"),
        ("settings: {iters: 2.5}", "whole number"),
        ("settings: {seconds: nan}", "seconds"),
        ("settings: {size: lots}", "such as 256MiB"),
        ("settings: {backend: ncl}", "did you mean 'nccl'"),
        ("settings: {precision: FP7}", "choose from"),
        ("run: computation-search\nsettings: {m: '1:999:1', n: '1:999:1'}", "limit of 100,000"),
        ("settings: {iters: 5, iters: 6}", "line 1: duplicate key 'iters'"),
        ("settings: {iters: 5, ITERS: 6}", "duplicate key"),
        ("settings: 5", "settings"),
        ("settings:\n\titers: 5", "line 2"),
        ("run: [*-FP16]", "quote a pattern"),
        ("- a\n- b", "key: value"),
        ("hosts: ['-oProxyCommand=x']", "not a host name"),
        ("hosts: 'a;reboot'", "not a host name"),
        ("devices: 0,x", "numbers such as"),
        ("ranks: 0", "ranks"),
        ("iters: 5", "under `settings`"),
        ("settings: {rounds: 0}", ": rounds is '0'"),
        ("extends: ~nobody-here/x", "no env file"),
        ("variables: {'A B': 1}", "variables"),
        ("chips: {Mine: {bf61: 1}}", "did you mean 'bf16'"),
        (b"vendor: \xff\xfe\xe9", "UTF-8"),
        ("#" * 70_000, "limit of 64 KiB"),
        ("a: " + "[" * 500, "limit of 10"),
        ("b: " + "[" * 5000, "nest"),
        ("a: &a 1\nb: [" + "*a," * 101 + "]", "limit of 100"),
        ("a: &a [*a]", "expand past"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "expand past",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_env_gets_one_line_that_names_the_file_and_the_cause(text, words):
    with pytest.raises(UsageError) as refusal:
        plan(text)
    assert words in str(refusal.value)
    assert "site.yaml" in str(refusal.value) and "\n" not in str(refusal.value)


def test_a_mistyped_variable_is_refused_but_a_strangers_is_not(monkeypatch):
    monkeypatch.setenv("CHIPMARK_SERVICE_HOST", "10.0.0.1")
    assert plan().jobs
    monkeypatch.setenv("CHIPMARK_ITER", "5")
    with pytest.raises(UsageError, match="did you mean 'iters'"):
        plan()


def test_a_host_file_as_people_save_it():
    text = "\ufeff# rack 1\r\nNode1 slots=8\r\n\r\n  node2:8 # spare\r\nnode1\r\n"
    text += "10.0.0.3 slots=4 max_slots=8"
    Path("hosts").write_bytes(text.encode())
    assert read_hostfile(Path("hosts")) == ["Node1", "node2", "10.0.0.3"]
    Path("hosts").write_text("node1\n$(reboot)\n")
    with pytest.raises(UsageError, match="line 2"):
        read_hostfile(Path("hosts"))


UNITS = {
    "": 1,
    "B": 1,
    "kB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
    "KiB": 2**10,
    "MiB": 2**20,
    "G": 2**30,
}


@seeded
@given(
    st.integers(1, 10**6), st.sampled_from(list(UNITS)), st.sampled_from(["", " "]), st.booleans()
)
def test_sizes_parse_in_any_spelling(count, unit, gap, upper):
    text = f"{count}{gap}{unit}"
    assert parse_size(text.upper() if upper else text.lower()) == count * UNITS[unit]


@seeded
@given(st.integers(1, 999), st.integers(0, 6))
def test_counts_parse_with_an_exponent(digits, exponent):
    assert parse_count(f"{digits}e{exponent}") == digits * 10**exponent


@seeded
@given(
    st.sampled_from(["iters", "seconds", "size", "m", "tolerance", "rounds"]),
    st.text("0123456789e.-:,% MiBx", max_size=8),
)
def test_any_value_is_taken_or_refused_in_one_line(key, text):
    try:
        assert all(job.settings for job in make_plan(REGISTRY, ["*"], settings={key: text}).jobs)
    except UsageError as refusal:
        assert str(refusal).startswith("--set") and "\n" not in str(refusal)
