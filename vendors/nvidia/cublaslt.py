"""cuBLASLt's own algorithms, which torch does not reach.

torch gives INT8 no workspace, which shuts out the fast Hopper kernels. The library's first choice
for FP32 is not its fastest. And on Hopper, larger tiles than its choice do more work for each
joule, which is what counts at the power limit.
"""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p
from functools import cache, partial
from typing import Any, NamedTuple

from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step
from chipmark.base.plugins import native
from chipmark.base.settings.values import MIB

ALGORITHMS = 8
WORKSPACE_BYTES = 64 * MIB
# Constants of cublasLt.h, cublas_api.h and library_types.h.
REAL_32F, REAL_16F, REAL_8I, REAL_32I, REAL_16BF, REAL_8F_E4M3 = 0, 2, 3, 10, 14, 28
COMPUTE_32F, COMPUTE_32I = 68, 72
TRANSPOSE_A, TRANSPOSE_B = 3, 4
MAX_WORKSPACE = 1
CONFIG_TILE, CONFIG_OPTION, CONFIG_STAGES, CONFIG_CLUSTER = 1, 5, 6, 8
STAGES_OF_64, STAGES_OF_128 = 35, 36
HOPPER_ALGORITHM = 66


class Types(NamedTuple):
    inputs: int
    output: int
    compute: int = COMPUTE_32F
    scale: int = REAL_32F
    scalar: Any = c_float  # the C type of alpha and beta


TYPES = {
    "FP32": Types(REAL_32F, REAL_32F),
    "FP16": Types(REAL_16F, REAL_16F),
    "BF16": Types(REAL_16BF, REAL_16BF),
    "FP8": Types(REAL_8F_E4M3, REAL_16BF),
    "INT8": Types(REAL_8I, REAL_32I, COMPUTE_32I, REAL_32I, c_int),
}


class Configuration(NamedTuple):
    """Of the Hopper algorithm, by the library's numbers."""

    tile: tuple[int, int]  # rows and columns of `out`; the library names them the other way round
    tile_id: int
    stages: int
    cluster: int
    option: int


# The highest sustained rates among the configurations of cuBLASLt 13.1.
BEST = {
    "FP16": Configuration((224, 192), 472, STAGES_OF_64, cluster=2, option=5),
    "BF16": Configuration((224, 192), 472, STAGES_OF_64, cluster=2, option=5),
    "FP8": Configuration((176, 128), 409, STAGES_OF_128, cluster=5, option=7),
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
    if precision not in BEST:
        matmul = _Matmul(precision, a, b, out)
        algorithms = enumerate(matmul.suggest())
        return {f"cuBLASLt #{n}": partial(matmul.run, each) for n, each in algorithms}
    rows, columns = BEST[precision].tile
    if out.shape[0] % rows or out.shape[1] % columns:
        return {}
    matmul = _Matmul(precision, a, b, out)
    algorithm = matmul.configure(BEST[precision])
    return {f"cuBLASLt {rows}x{columns}": partial(matmul.run, algorithm)} if algorithm else {}


class _Matmul:
    """cuBLASLt is column-major, so this computes out.T = b.T @ a.T."""

    def __init__(self, precision: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        self._types = TYPES[precision]
        inputs, output, compute, scale, scalar = self._types
        workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device=out.device)
        self._tensors = (a, b, out, workspace)  # the library holds only their addresses
        self._plan = self._create("MatmulDesc", compute, scale)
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

    def configure(self, wanted: Configuration) -> _Heuristic | None:
        """None where this chip or this release of the library lacks it."""
        inputs, output, compute, scale, _ = self._types
        algorithm, library = _Heuristic(), _library()
        types = (compute, scale, inputs, inputs, output, output)
        if library.cublasLtMatmulAlgoInit(_handle(), *types, HOPPER_ALGORITHM, byref(algorithm)):
            return None
        for attribute, value in (
            (CONFIG_TILE, c_uint32(wanted.tile_id)),
            (CONFIG_STAGES, c_uint32(wanted.stages)),
            (CONFIG_CLUSTER, c_uint16(wanted.cluster)),
            (CONFIG_OPTION, c_uint32(wanted.option)),
        ):
            self._set("MatmulAlgoConfig", byref(algorithm), attribute, value)
        layouts = (*self._layouts, self._layouts[-1])
        refused = library.cublasLtMatmulAlgoCheck(
            _handle(), self._plan, *layouts, byref(algorithm), byref(_Heuristic())
        )
        return None if refused else algorithm

    def run(self, algorithm: _Heuristic) -> None:
        _call("Matmul", _handle(), self._plan, *self._operands, byref(algorithm), *self._resources)

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        pointer = c_void_p()
        _call(f"{kind}Create", byref(pointer), *arguments)
        weakref.finalize(self, _call, f"{kind}Destroy", pointer)
        return pointer

    def _set(self, kind: str, pointer: Any, attribute: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        _call(f"{kind}SetAttribute", pointer, attribute, byref(value), size)

    def _layout(self, tensor: torch.Tensor, kind: int) -> c_void_p:
        columns, rows = tensor.shape if tensor.is_contiguous() else tensor.t().shape
        return self._create("MatrixLayout", kind, c_uint64(rows), c_uint64(columns), c_int64(rows))
