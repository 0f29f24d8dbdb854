"""Which stored kernels compile in the background, and what an abort of the compiler costs."""

from unittest.mock import Mock

import pytest
from inprocess import Accelerator, make_bench

from chipmark import Case
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.results.model import Host, Result, Row
from chipmark.base.run.compiling import Compiler
from chipmark.base.run.tuning import store_winners, user_folder
from chipmark.cases.screening import pick_kernels

KERNEL = "triton 64x4"


class Compiled(Case):
    name = "compiled"

    def __init__(self):
        self.kernels = []

    def compilations(self, choice):
        yield lambda: self.kernels.append(choice["copy"])


class Card(Accelerator):
    device_type = "cuda"
    module = Mock()


class TrustingCard(Card):
    def trusts_triton(self):
        return True


@pytest.mark.parametrize(
    ("vendor", "triton", "compiled"),
    [(Card(), "3.6.0", [KERNEL]), (Card(), "3.9.0", []), (TrustingCard(), "3.9.0", [KERNEL])],
)
def test_a_stored_kernel_compiles_ahead_only_where_that_cannot_abort(
    monkeypatch, vendor, triton, compiled
):
    monkeypatch.setattr("chipmark.base.run.compiling._hash_triton", Mock())
    case, slot = Compiled(), make_bench().slot
    host = Host(name="a", devices=[slot.device], software={"triton": "3.6.0"})
    row = Row(case=case.name, host="a", device=0, value=1, choice={"copy": KERNEL})
    user_folder().mkdir(parents=True)
    store_winners(Result(vendor=vendor.name, hosts=[host], results=[row]), user_folder())
    Compiler(vendor, slot, [case], {"triton": triton}).wait()
    assert case.kernels == compiled


@pytest.mark.parametrize("same_software", [True, False])
def test_a_crash_in_a_stored_kernel_is_the_compilers_only_under_other_software(same_software):
    bench = make_bench()
    risk, at_risk = bench.supervisor.compiling.return_value, []
    work = Mock(step=lambda: at_risk.append(risk.__enter__.call_count > risk.__exit__.call_count))
    entry = StoredChoice("shipped", {"copy": KERNEL}, same_software)
    pick_kernels(bench, {"copy": {KERNEL: lambda: work}}, 2, [entry])
    assert at_risk == [not same_software]
