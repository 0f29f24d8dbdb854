"""`torch`, imported on first use.

Cases and vendors are also loaded where torch must stay out: in the supervisor, and in a worker
whose environment is not yet set up.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]


class _LazyTorch:
    def __getattr__(self, name: str) -> Any:
        # From Python 3.15, a dataclass looks up annotations such as "torch.Tensor" as it is made.
        if sys._getframe(1).f_globals.get("__name__") == "dataclasses":
            raise AttributeError(name)
        return getattr(import_module("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _LazyTorch()
