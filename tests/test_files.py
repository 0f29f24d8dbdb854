"""Result files and tuning entries: whole after any crash, and readable by every later release."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chipmark
from chipmark.base.files import write_whole
from chipmark.base.plugins.registry import Registry
from chipmark.base.results.files import save
from chipmark.base.results.model import Figure, Host, Result, Row
from chipmark.base.results.tuning import Entry
from chipmark.base.run.tuning import look_up, store_winners, user_folder

STORED = Path(__file__).parent / "formats"
NVIDIA = Registry().vendors["nvidia"]
H100 = "NVIDIA H100 80GB HBM3"


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize("path", sorted(STORED.glob("result-*.json")), ids=lambda path: path.name)
def test_every_stored_result_format_opens_whole(path):
    assert contains(chipmark.load(path).model_dump(mode="json"), json.loads(path.read_text()))


def test_a_loaded_result_loses_nothing_when_unset_fields_are_left_out():
    path = STORED / "result-1.json"
    dumped = chipmark.load(path).model_dump(mode="json", exclude_unset=True)
    assert contains(dumped, json.loads(path.read_text()))


def test_the_stored_tuning_format_opens_whole():
    text = (STORED / "tuning-1.json").read_text()
    assert contains(Entry.model_validate_json(text).model_dump(), json.loads(text))


numbers = st.floats(allow_nan=False, allow_infinity=False)
figures = st.builds(
    Figure, value=numbers, unit=st.text(max_size=5), samples=st.lists(numbers, max_size=3)
)
rows = st.fixed_dictionaries(
    {"case": st.text(), "host": st.text(), "value": numbers, "added_later": st.integers(0, 9)},
    optional={"figures": st.dictionaries(st.text(), figures, max_size=2)},
).map(lambda fields: Row(**fields))


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(rows, max_size=3))
def test_a_result_survives_the_round_trip(results):
    save(Result(results=results), Path("a.json"))
    assert chipmark.load("a.json").results == results


def test_a_result_with_a_bom_and_crlf_is_the_same():
    text = json.dumps(json.loads((STORED / "result-1.json").read_text()), indent=1)
    Path("a.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert chipmark.load("a.json").results == chipmark.load(STORED / "result-1.json").results


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 1, "results": [{"case": "a', "cut off"),
        ('{"format": 2}', "newer"),
        ("[1]", "not a chipmark result"),
        ('{"format": 1, "results": [{"case": "a", "status": "fine"}]}', "results.0.status"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=range(5),
)
def test_a_bad_result_gets_one_line(text, words):
    Path("a.json").write_text(text)
    with pytest.raises(chipmark.UsageError, match=rf"^a\.json: .*{words}.*$"):
        chipmark.load("a.json")


def test_a_result_past_the_size_limit_is_refused_unread():
    with Path("a.json").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(chipmark.UsageError, match="limit"):
        chipmark.load("a.json")


def test_a_write_that_dies_midway_leaves_the_old_file(monkeypatch):
    write_whole(Path("a.json"), b"old")
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_whole(Path("a.json"), b"new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.json", "old")]


def tuned(*statuses, k=1):
    devices = [chipmark.Device(index=index, name=H100) for index in range(len(statuses))]
    rows = [
        Row(case="computation-BF16", host="a", device=n, status=status, value=1, choice={"k": k})
        for n, status in enumerate(statuses)
    ]
    user_folder().mkdir(parents=True, exist_ok=True)
    result = Result(vendor="nvidia", hosts=[Host(name="a", devices=devices)], results=rows)
    return store_winners(result, user_folder())


def test_a_choice_that_was_wrong_on_any_device_is_never_stored():
    assert tuned("ok", "wrong") == tuned("wrong", "ok") == []


def test_tunes_at_once_leave_one_whole_entry_ahead_of_the_shipped_one():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda k: tuned("ok", k=k), range(32)))
    found = look_up(NVIDIA, H100, "computation-BF16", {"torch": "1.0"}, pytest.fail)
    assert [(each.origin, each.same_software) for each in found] == [
        ("user", False),
        ("shipped", False),
    ]
    assert len(list(user_folder().iterdir())) == 1
