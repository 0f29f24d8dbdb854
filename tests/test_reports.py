import csv
import io
import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from fleet import BF16, COPY, Fleet
from markdown_it import MarkdownIt

from chipmark.base.diagnosis.findings import judge
from chipmark.base.plugins.old_rows import with_declarations
from chipmark.base.reports.csv import as_csv
from chipmark.base.reports.flagperf import as_flagperf
from chipmark.base.reports.formats import FORMATS
from chipmark.base.reports.html import as_html
from chipmark.base.reports.junit import as_junit
from chipmark.base.reports.markdown import as_markdown
from chipmark.base.reports.table import as_table, print_table
from chipmark.base.results.model import Figure, Result

ODD = "=[red]<img src=x>|*a* `b` $\\frac$ & 显卡"


def troubled(name="Sim One", hosts=2):
    """A slow device, an error and every kind of chart."""
    fleet = Fleet(hosts, detailed=True)
    fleet.add_sweeps()
    fleet.slow_device("node1", 3, 0.3)
    failed = fleet.rows(COPY, "node0", 2)[0]
    failed.status, failed.value, failed.reason = "error", None, f"{name}\x1b[2J"
    for host in fleet.result.hosts:
        for device in host.devices:
            device.name = name
        host.devices[0].name = "Other"
    fleet.result = judge(fleet.result)
    return fleet.result


def test_the_table_of_512_devices_fits_a_screen_and_lists_each_failure():
    lines = as_table(troubled(hosts=64)).splitlines()
    assert len(lines) < 60
    assert any(line.startswith(f"FINDING: node0 device 2: {COPY} gave error") for line in lines)
    assert any(line.startswith("FINDING: node1 device 3") for line in lines)
    assert lines[-2:] == ["To drain: node[0-1]", "FAIL: 2 of 64 hosts need attention"]


def test_the_table_shows_marks_cards_links_and_why_a_run_stopped():
    fleet = Fleet(devices=2)
    fleet.add_sweeps()
    row = fleet.rows(BF16)[0]
    row.quick = row.approximate = True
    row.figures["card_total"] = Figure(value=1440, unit="TFLOPS", peak=2000)
    fleet.result.complete, fleet.result.stopped = False, "interrupted by SIGINT"
    text = as_table(with_declarations(fleet.result), verbose=True)
    assert re.search(r"computation-BF16\* +7\d\d\.\d +TFLOPS +~7\d\.\d%", text)
    wanted = ["its dies: 1440 TFLOPS (~72.0%)", "bidirectional (x2)", "one way", "from \\ to"]
    wanted += ["256 MiB", "at 1536x2816x", "TFLOPS/W", "interrupted by SIGINT", "FAIL"]
    assert [each for each in wanted if each not in text] == []


def test_names_stay_text_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "120")
    print_table(troubled(ODD))
    text = capsys.readouterr().out
    assert ODD in text
    assert "\x1b[2J" not in text


def test_csv_has_every_row_and_no_formula():
    result = troubled(ODD)
    lines = list(csv.DictReader(io.StringIO(as_csv(result))))
    rows = [line for line in lines if line["line"] == "row"]
    link = next(line for line in lines if line["to_host"] not in ("", line["host"]))
    assert (link["line"], link["label"]) == ("link", "one way") and link["value"] == link["one_way"]
    assert len(lines) - len(rows) == sum(len(row.pairs or ()) for row in result.results)
    assert len(rows) == len(result.results)
    assert (rows[1]["chip"], float(rows[1]["value"])) == (f"'{ODD}", result.results[1].value)
    accused = [(row["host"], row["device"]) for row in rows if row["findings"]]
    assert accused == [("node1", "3"), ("node0", "2")]


def test_markdown_renders_names_as_text():
    page = MarkdownIt().enable("table").render(as_markdown(troubled(ODD)))
    cells = [cell.text for cell in ElementTree.fromstring(f"<p>{page}</p>").iter("td")]
    assert f"{ODD} [2J" in cells
    assert "<img" not in page


def test_junit_fails_exactly_when_the_run_does():
    def faults(result):
        suite = ElementTree.fromstring(as_junit(result).encode())[0]
        return int(suite.get("failures")), int(suite.get("errors"))

    assert faults(troubled(ODD)) == (2, 1)
    assert faults(Fleet().result) == (0, 0)
    assert faults(Result(complete=True)) == (0, 1)


def test_flagperf_lines_keep_its_labels_and_units():
    fleet = Fleet(devices=1)
    fleet.rows(COPY)[0].value = 3000.456
    fleet.rows(BF16)[0].figures["card_total"] = Figure(value=1440, unit="TFLOPS")
    assert as_flagperf(fleet.result).splitlines()[1:4] == [
        "[FlagPerf Result]Rank 0 Sim One has 2 chips and overall GPU computation-BF16=1440.0TFLOPS",
        "[FlagPerf Result]Rank 0's main_memory-bindwidth=3000.46GB/s",
        "[FlagPerf Result]Rank 0's main_memory-bindwidth=2794.39GiB/s",
    ]


@pytest.mark.parametrize("form", FORMATS)
def test_report_judges_again_and_never_imports_torch(cli, tmp_path, form):
    fleet = Fleet(devices=4)
    fleet.slow_device("node0", 1, 0.3)
    path = fleet.save(tmp_path / "a.json")
    done = cli("report", path, "--format", form, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.code, BF16 in done.out) == (1, True)
    assert not re.search(r"\| +torch$", done.err, re.M)


def test_report_takes_a_baseline_and_guards_its_input(cli, tmp_path):
    fleet = Fleet(devices=1)
    fleet.save(tmp_path / "old.json")
    fleet.rows(BF16)[0].value *= 0.8
    fleet.save(tmp_path / "new.json")
    assert cli("report", "new.json").code == 0
    assert cli("report", "new.json", "--baseline", "old.json", "--out", "r.md").code == 1
    assert f"20% below the baseline {tmp_path / 'old.json'}" in (tmp_path / "r.md").read_text()
    assert cli("report", "new.json", "--out", "new.json").code == 2


def test_an_empty_result_gives_a_page():
    assert "nothing was measured" in as_html(Result())
    assert "nothing was measured" in as_markdown(Result())


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync disable-dev-shm-usage"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.mark.slow
def test_the_page_works_offline_in_a_browser(browser, tmp_path):
    page = tmp_path / "report.html"
    page.write_text(as_html(troubled(ODD)), encoding="utf-8")
    browser.get(page.as_uri())
    text = browser.find_element("tag name", "body").text
    assert text.startswith("FAIL: 2 of 2 hosts need attention")
    assert ODD in text
    images = browser.execute_script("return [...document.images].map(i => i.naturalWidth > 0)")
    assert images == [True] * 8
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
