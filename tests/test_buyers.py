"""What a buyer sends on: comparisons in every format, and whether a run was standard."""

import csv
import io
import re
from pathlib import Path

import pytest
from fleet import BF16, Fleet

import chipmark
from chipmark.base.reports.formats import COMPARISON_FORMATS
from chipmark.base.results.changes import standard_line
from chipmark.base.results.model import Declaration, Point, Row
from chipmark.base.results.sensors import Telemetry

EXAMPLES = [Path(__file__).parents[1] / f"examples/{name}.json" for name in ("h100", "h200")]


def with_shapes(rate):
    result = Fleet(devices=1).result
    declared = Declaration(scope="device", axes={"shape": ""}, workload={"shapes": ["a", "b"]})
    points = [Point(shape="qkv:8x8x8", value=rate), Point(shape="1x8x8", value=3.0)]
    first = {name: getattr(result.results[0], name) for name in ("host", "rank", "device", "uuid")}
    result.results.append(
        Row(
            case="computation-shapes",
            value=40,
            unit="TFLOPS",
            declared=declared,
            points=points,
            **first,
        )
    )
    return result


@pytest.mark.parametrize("form", COMPARISON_FORMATS)
def test_a_comparison_is_headed_by_chip_and_has_prices(form):
    text = chipmark.report(chipmark.compare(*EXAMPLES, price=[25000, 32000]), format=form)
    assert all(each in text for each in ("H100 SXM", "H200 SXM", "Standard run"))
    assert re.search("per.price", text) and ("<img" in text) == (form == "html")


def test_the_figure_per_price_is_the_figure_over_the_price():
    text = chipmark.report(chipmark.compare(*EXAMPLES, price=[2, 4]), format="csv")
    lines = {
        line["figure"]: line for line in csv.DictReader(io.StringIO(text)) if line["case"] == BF16
    }
    assert float(lines["per price"]["H200 SXM"]) == float(lines["headline"]["H200 SXM"]) / 4
    with pytest.raises(chipmark.UsageError, match="2 numbers"):
        chipmark.compare(*EXAMPLES, price=[25, 0, 32, 0])


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "html", "junit", "prometheus"])
def test_each_of_the_users_shapes_has_a_line_in_every_report(form):
    assert "qkv:8x8x8" in chipmark.report(with_shapes(600), format=form)


def test_one_slower_shape_shows_in_a_comparison_and_fails_its_gate():
    comparison = chipmark.compare(with_shapes(600), with_shapes(300), fail_on_regression=5)
    assert re.search(r"qkv:8x8x8 +TFLOPS +600.0 +300.0 +0.50", str(comparison))
    assert "qkv:8x8x8" in comparison.regressions[0]


def raised_limit(result):
    result.results[0].telemetry = Telemetry(
        readings=1, power_limit_w=800, default_power_limit_w=700
    )


def looser(result):
    result.results[0].overrides, result.results[0].settings = ["tolerance"], {"tolerance": 0.5}


CHANGES = {
    "tolerance=0.5": looser,
    "power limit raised to 800 W from 700 W": raised_limit,
    "peaks of Sim from the env file": lambda result: result.own_chips.append("Sim"),
    "variables NCCL_ALGO": lambda result: result.hosts[0].variables.update(NCCL_ALGO="Tree"),
    "only 2 of 3 devices": lambda r: r.hosts[0].devices.append(
        chipmark.Device(index=2, name="Sim")
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_was_changed_is_listed(change):
    result = Fleet(devices=2).result
    assert standard_line(result).startswith("Standard run")
    CHANGES[change](result)
    assert standard_line(result) == f"Not a standard run: {change}."


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "html", "junit"])
def test_every_report_repeats_it(form):
    result = Fleet(devices=1).result
    looser(result)
    assert "tolerance=0.5" in chipmark.report(result, format=form)


def test_a_result_is_short_in_python():
    result = chipmark.load(EXAMPLES[0])
    assert len(repr(result)) < 300 and len(str(result)) < 2500 and BF16 in str(result)
    assert f">{BF16}</td>" in result._repr_html_()
    (record,) = (each for each in result.records() if each["case"] == BF16)
    assert record["burst"] > record["value"] > 600 and record["per_watt_unit"] == "TFLOPS/W"


def test_one_card_takes_one_screen_and_its_normal_skips_one_line():
    text = chipmark.report(EXAMPLES[0])
    assert len(text.splitlines()) <= 28 and text.count("Skipped") == 1 and "skipped:" not in text
    assert re.search(r"burst [\d.]+ TFLOPS", chipmark.report(EXAMPLES[0], verbose=True))


def test_one_hot_card_does_not_mark_the_fleets_line():
    fleet = Fleet(2, detailed=True)
    fleet.rows(BF16)[3].telemetry.throttle = {"hw_thermal": 0.9}
    assert "hw thermal" not in chipmark.report(fleet.result, verbose=True)


def test_looking_up_chips_and_settings(cli):
    assert re.search(r"^nvidia\n.*H100 SXM", cli("chip").out, re.S | re.M)
    assert "H100 SXM, H100 PCIe, H100 NVL" in cli("chip", "h100").out
    assert re.search(
        r"seconds +1.0 +how long.*\n.* k +automatic +the inner size", cli("list", BF16).out, re.S
    )
