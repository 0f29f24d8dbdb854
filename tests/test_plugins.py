"""A broken plugin is reported by its package, and costs only itself."""

import pytest
from plugin_tools import VENDOR_HOOK, plugin

import chipmark
from chipmark.base.errors import UsageError
from chipmark.base.plugins.registry import Registry, misspelt


def vendor(name, *lines):
    body = "".join(f"    {line}\n" for line in (f"name = {name!r}", "automatic = False", *lines))
    return f"class Mine(chipmark.Vendor):\n{body}"


def registered(name, *lines):
    return vendor(name, *lines) + VENDOR_HOOK.format("Mine()")


CASE = """
class Mine(chipmark.Case):
    name, unit = {!r}, "GB/s"
    {}
@chipmark.hookimpl
def chipmark_cases():
    return [Mine()]
"""
BROKEN = {
    "import error": ("import no_such_module", "ModuleNotFoundError"),
    "syntax error": ("def (", "SyntaxError"),
    "exit": ("raise SystemExit(1)", "SystemExit"),
    "no hook": (vendor("mine"), "has no hook"),
    "hook raises": (VENDOR_HOOK.format("1 / 0"), "ZeroDivisionError"),
    "class for instance": (vendor("mine") + VENDOR_HOOK.format("Mine"), "not an instance"),
    "no name": (VENDOR_HOOK.format("chipmark.Vendor()"), "needs a `name`"),
    "misspelt hook": (
        registered("mine").replace("chipmark_vendors", "chipmark_vendor"),
        "did you mean 'chipmark_vendors'",
    ),
    "unmarked hook": (registered("mine") + "def chipmark_cases(): pass", "mark chipmark_cases"),
    "misspelt method": (
        registered("mine", "def synchronise(self, device): pass"),
        "Mine.synchronise is no hook; did you mean 'synchronize'",
    ),
    "misspelt attribute": (registered("mine", "devicetype = 'x'"), "did you mean 'device_type'"),
    "misspelt in a case": (CASE.format("mine", "def mesure(self): pass"), "did you mean 'measure'"),
    "duplicate vendor": (registered("CPU"), "duplicate vendor cpu, which chipmark already has"),
    "duplicate case": (CASE.format("computation-fp32", ""), "duplicate case computation-fp32"),
    "detect raises": (
        registered("mine", "automatic = True", "def detect(self): return 1 / 0"),
        "mine.detect: ZeroDivisionError",
    ),
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site")
    return tmp_path / "site"


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_plugin_is_named_and_the_rest_works(site, fault):
    source, advice = BROKEN[fault]
    plugin(site, "bad-plugin", source)
    plugin(site, "good-plugin", registered("good", "def helper(self): pass", "_device = 0"))
    registry = Registry()
    assert registry.detected()
    (problem,) = registry.problems
    assert problem.startswith("plugin bad-plugin: ") and advice in problem
    assert registry.owner(registry.vendor("good")) == "good-plugin"
    assert registry.owner(registry.vendor("cpu")) == "chipmark"
    assert type(registry.cases["computation-FP32"]).__module__.startswith("chipmark.")


def test_asking_for_a_vendor_that_did_not_load_says_why(site):
    plugin(site, "bad-plugin", "import no_such_module")
    with pytest.raises(UsageError, match=r"unknown vendor 'mine'.*bad-plugin.*no_such_module"):
        Registry().vendor("mine")


def test_a_plugins_banner_stays_out_of_standard_output(site, capsys):
    plugin(site, "loud-plugin", "print('Welcome')\n" + registered("loud"))
    assert "loud" in Registry().vendors
    assert capsys.readouterr() == ("", "Welcome\n")


def test_no_built_in_has_a_misspelt_hook():
    registry = Registry()
    for kind, items in ((chipmark.Vendor, registry.vendors), (chipmark.Case, registry.cases)):
        assert [text for item in items.values() for text in misspelt(item, kind)] == []
