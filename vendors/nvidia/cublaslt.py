"""cuBLASLt's own algorithms, which torch does not reach.

They pay in two places: torch gives INT8 no workspace, which shuts out the fast Hopper kernels,
and the library's first choice for FP32 is not its fastest.
"""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import Any

from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step
from chipmark.base.plugins import native
from chipmark.base.settings.values import MIB

ALGORITHMS = 8
WORKSPACE_BYTES = 64 * MIB
# Constants of cublasLt.h, cublas_api.h and library_types.h.
REAL_32F, REAL_8I, REAL_32I = 0, 3, 10
COMPUTE_32F, COMPUTE_32I = 68, 72
TRANSPOSE_A, TRANSPOSE_B = 3, 4
MAX_WORKSPACE = 1
# Precision: compute type, input type, output type, and the C type of alpha and beta.
TYPES: dict[str, tuple[int, int, int, Any]] = {
    "FP32": (COMPUTE_32F, REAL_32F, REAL_32F, c_float),
    "INT8": (COMPUTE_32I, REAL_8I, REAL_32I, c_int),
}


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


@cache
def _library() -> Any:
    """The copy that torch has loaded; None where torch links it statically."""
    return native.loaded("libcublasLt.so")


def version() -> int | None:
    number: int | None = _library() and _library().cublasLtGetVersion()
    return number


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{function}")(*arguments):
        raise RuntimeError(f"cublasLt{function} returned status {status}")


@cache
def _handle() -> c_void_p:
    handle = c_void_p()
    _call("Create", byref(handle))
    return handle


def kernels(precision: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Step]:
    if precision not in TYPES or not _library():
        return {}
    matmul = _Matmul(precision, a, b, out)
    return {f"cuBLASLt #{n}": partial(matmul.run, each) for n, each in enumerate(matmul.suggest())}


class _Matmul:
    """cuBLASLt is column-major, so this computes out.T = b.T @ a.T."""

    def __init__(self, precision: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        compute, inputs, output, scalar = TYPES[precision]
        workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device=out.device)
        self._tensors = (a, b, out, workspace)  # the library holds only their addresses
        self._plan = self._create("MatmulDesc", compute, output)
        for attribute, operand in ((TRANSPOSE_A, b), (TRANSPOSE_B, a)):
            self._set("MatmulDesc", self._plan, attribute, c_int(not operand.is_contiguous()))
        self._layouts = [
            self._layout(b, inputs),
            self._layout(a, inputs),
            self._layout(out, output),
        ]
        first, second, result = (
            (c_void_p(tensor.data_ptr()), layout)
            for tensor, layout in zip((b, a, out), self._layouts, strict=True)
        )
        self._operands = (byref(scalar(1)), *first, *second, byref(scalar(0)), *result, *result)
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        self._resources = (c_void_p(workspace.data_ptr()), c_size_t(WORKSPACE_BYTES), stream)

    def suggest(self) -> list[_Heuristic]:
        preference = self._create("MatmulPreference")
        self._set("MatmulPreference", preference, MAX_WORKSPACE, c_size_t(WORKSPACE_BYTES))
        found, count = (_Heuristic * ALGORITHMS)(), c_int()
        layouts = (*self._layouts, self._layouts[-1])
        # It fails for a layout or size that no algorithm takes, and the count then stays 0.
        _library().cublasLtMatmulAlgoGetHeuristic(
            _handle(), self._plan, *layouts, preference, ALGORITHMS, found, byref(count)
        )
        return list(found[: count.value])

    def run(self, algorithm: _Heuristic) -> None:
        _call("Matmul", _handle(), self._plan, *self._operands, byref(algorithm), *self._resources)

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        pointer = c_void_p()
        _call(f"{kind}Create", byref(pointer), *arguments)
        weakref.finalize(self, _call, f"{kind}Destroy", pointer)
        return pointer

    def _set(self, kind: str, pointer: c_void_p, attribute: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        _call(f"{kind}SetAttribute", pointer, attribute, byref(value), size)

    def _layout(self, tensor: torch.Tensor, kind: int) -> c_void_p:
        columns, rows = tensor.shape if tensor.is_contiguous() else tensor.t().shape
        return self._create("MatrixLayout", kind, c_uint64(rows), c_uint64(columns), c_int64(rows))
