"""The ways to compute attention: torch's back ends, and the vendor's own."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.vendor import Attention
from chipmark.cases.matmul import TORCH
from chipmark.cases.probing import tuned_kernels
from chipmark.cases.screening import compile_risk, is_triton, optional_kernel, quick_rate

BACK_ENDS = {"cuDNN": "CUDNN_ATTENTION", "flash": "FLASH_ATTENTION"}


def attention_kernels(bench: Bench, backward: bool) -> dict[str, Attention]:
    """torch's own choice comes first."""
    kernels: dict[str, Attention] = {TORCH: by_torch}
    if bench.vendor.device_type != "cpu" and hasattr(torch.nn, "attention"):  # from torch 2.3
        module = import_module("torch.nn.attention")
        for name, member in BACK_ENDS.items():
            if back_end := getattr(module.SDPBackend, member, None):
                kernels[f"torch {name}"] = partial(_forced, partial(module.sdpa_kernel, back_end))
    with optional_kernel(bench, "the vendor's kernels"):
        for name, kernel in bench.vendor.attention_kernels(backward).items():
            if not is_triton(name) or tuned_kernels(bench):
                kernels[name] = kernel
    return kernels


def by_torch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    attend: Any = torch.nn.functional.scaled_dot_product_attention
    groups = q.shape[1] // k.shape[1]
    if groups > 1 and q.is_cuda and torch.__version__ >= "2.5" and q.dtype != torch.float32:
        attend = partial(attend, enable_gqa=True)
    elif groups > 1:
        k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
    out: torch.Tensor = attend(q, k, v, is_causal=causal)
    return out


def _forced(
    back_end: Callable[[], Any], q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    with back_end():
        return by_torch(q, k, v, causal)


def ranking(bench: Bench, make: Callable[[Attention], Work], backward: bool) -> list[str]:
    """From the fastest kernel that passes its check. If torch's choice is wrong, the device is."""
    kernels, rates = attention_kernels(bench, backward), dict[str, float]()
    if len(kernels) == 1 and bench.vendor.device_type == "cpu":
        return [TORCH]
    works: dict[str, Work] = {}
    for name, kernel in kernels.items():
        try:
            with warnings.catch_warnings(), compile_risk(bench, name):
                warnings.simplefilter("ignore")  # torch lists why a back end does not apply
                works[name] = make(kernel)
            rates[name] = quick_rate(bench, works[name])
        except Exception as error:
            if name == TORCH and (len(kernels) == 1 or not isinstance(error, Skipped)):
                raise
            if not name.startswith(TORCH):
                with optional_kernel(bench, f"kernel {name}"):
                    raise
    names = sorted(rates, key=lambda each: -rates[each])
    for place, name in enumerate(names):
        try:
            works[name].check()
        except Wrong as error:
            if name == TORCH:
                raise
            bench.notes.append(f"did not use kernel {name}: {error}")
        else:
            return names[place:]
    raise Skipped("no attention kernel runs here")


def backward(
    out: torch.Tensor, gradient: torch.Tensor, inputs: Sequence[torch.Tensor], keep: bool = False
) -> Callable[[], Sequence[torch.Tensor]]:
    """A call that gives the inputs' gradients.

    The gradient goes in through a hook: as an argument it makes torch import sympy, for seconds.
    """
    out.register_hook(lambda _: gradient)
    return partial(torch.autograd.grad, out.sum(), inputs, retain_graph=keep)


def require_close(name: str, got: torch.Tensor, expected: torch.Tensor, bound: float) -> None:
    error = float((got.to(expected.device).to(expected.dtype) - expected).norm() / expected.norm())
    if not error <= bound:
        raise Wrong(f"relative error {error:.1e} in {name}, where {bound:g} is allowed")
