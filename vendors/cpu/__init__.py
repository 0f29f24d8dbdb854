"""The host's own processor: every default hook already serves it."""

import re

from chipmark.base import machine
from chipmark.base.plugins.vendor import Vendor

# The flags of /proc/cpuinfo, on x86-64 and on Arm, that bring arithmetic in a precision.
FLAGS = {
    "FP16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "BF16": {"avx512_bf16", "amx_bf16", "bf16"},
    "FP8": {"amx_fp8", "f8fma", "f8dp4"},
}


class Cpu(Vendor):
    name = "cpu"
    title = "Any processor that torch runs on"
    tested_on = "x86-64 Linux"
    fallback = True

    def emulates(self, precision: str) -> bool:
        line = re.search(
            r"^(?:flags|Features)\s*:(.*)", machine.read(machine.PROC / "cpuinfo"), re.M
        )
        needed = FLAGS.get("FP8" if precision.endswith("FP8") else precision)
        return bool(line and needed and needed.isdisjoint(line[1].split()))
