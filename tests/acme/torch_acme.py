"""A pretend torch extension, which adds the device type `acme` through PrivateUse1.

Values live on the host, but it behaves as an accelerator does: its tensors do not mix with the
host's, a matrix product ends well after its call returns, and memory runs out. It lacks much that
torch.cuda has: streams, UUIDs, bus IDs, pinned memory and FP64.
"""

import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

MEMORY = 600 << 20
aten = torch.ops.aten
PRODUCTS = (aten.mm, aten._int_mm, aten._scaled_mm)
COPIES = (aten.copy_, aten._to_copy)


class Chip:
    index = 0
    busy_until = 0.0
    lag = 4  # a product's time on the device, over its time on the host
    allow_tf32 = False


def synchronize(index=None):
    time.sleep(max(Chip.busy_until - time.perf_counter(), 0))


def gemm(a, b, out):
    """The maker's own kernel, which is done as soon as the host is."""
    torch.mm(a.held, b.held, out=out.held)
    Path("gemm-ran").touch()  # on a busy machine it may not win, and then no result names it


class Event:
    def __init__(self, enable_timing=False):
        self.moment = None

    def record(self):
        self.moment = max(Chip.busy_until, time.perf_counter())

    def elapsed_time(self, end):
        return (end.moment - self.moment) * 1000


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, device):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=device, **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, *args, **(kwargs or {}))


def _run(operator, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    places = {each.device for each in tensors if each.dim() or isinstance(each, OnDevice)}
    if len(places) > 1 and operator.overloadpacket not in COPIES:
        raise RuntimeError(f"{operator}: expected all tensors to be on the same device")
    device = kwargs.get("device") or tensors[0].device
    if device.type != "cpu":
        device = torch.device("acme", Chip.index if device.index is None else device.index)
        if kwargs.get("dtype") == torch.float64:
            raise TypeError("acme does not support float64")
    if kwargs.get("device"):
        kwargs["device"] = torch.device("cpu")
    if operator is aten.empty.memory_format and torch.Size(args[0]).numel() > MEMORY:
        raise RuntimeError("ACME_ERROR_NO_ROOM")
    if device.type == "cpu" or operator is aten._local_scalar_dense.default:
        synchronize()

    given = {id(getattr(each, "held", each)): each for each in tensors}
    args, kwargs = tree_map(lambda each: getattr(each, "held", each), (args, kwargs))
    if operator.overloadpacket is aten.mm and Chip.allow_tf32 and args[0].dtype == torch.float32:
        args = [(each.view(torch.int32) + 0x1000 & -0x2000).view(each.dtype) for each in args]
    began = time.perf_counter()
    result = operator(*args, **kwargs)
    if operator.overloadpacket in PRODUCTS:
        Chip.busy_until = max(Chip.busy_until, began) + Chip.lag * (time.perf_counter() - began)

    def wrap(each):
        if not isinstance(each, torch.Tensor) or id(each) in given:
            return given.get(id(each), each)
        return each if device.type == "cpu" else OnDevice(each, device)

    return tree_map(wrap, result)


_setup_privateuseone_for_python_backend(
    "acme",
    SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        device_count=lambda: 2,
        current_device=lambda: Chip.index,
        set_device=lambda index: setattr(Chip, "index", index),
        get_device_properties=lambda index: SimpleNamespace(name="Acme A1", total_memory=MEMORY),
        mem_get_info=lambda index: (MEMORY, MEMORY),
        empty_cache=lambda: None,
        synchronize=synchronize,
        Event=Event,
        matmul=Chip,
    ),
)
# Operators that make a tensor from nothing have no OnDevice argument to go through.
_library = torch.library.Library("aten", "IMPL")
for _operator in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(_operator, lambda *a, _op=_operator, **k: _run(_op, *a, **k), "PrivateUse1")
_library.impl("_copy_from", lambda a, b, _=False: _run(aten.copy_.default, b, a), "PrivateUse1")
