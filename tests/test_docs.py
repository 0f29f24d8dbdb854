"""The manual's examples run."""

import re
from pathlib import Path

import pytest

from chipmark.base.plugins.registry import Registry
from chipmark.base.run.plan import make_plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_env_example_loads():
    Path("site.yaml").write_text(example("docs/envs.md", "yaml"))
    jobs = {job.case.name: job for job in make_plan(Registry(), env="site.yaml").jobs}
    assert jobs["computation-FP32"].settings.m == 512
    assert jobs["interconnect-MPI_interserver"].variables == {"NCCL_SHM_DISABLE": "1"}


@pytest.mark.slow
def test_the_python_example_runs():
    names = {}
    exec(example("docs/envs.md", "python"), names)
    assert names["row"].value > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_comparison_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(example("docs/compare.md", "python"), names := {})
    assert "H200 SXM" in names["page"] and names["records"]


def test_the_contract_example_loads():
    Path("contract.yaml").write_text(example("docs/accept-a-cluster.md", "yaml"))
    assert len(make_plan(Registry(), require=Path("contract.yaml")).requirements) == 3
