"""What the cases with a buffer or a message share: the setting `size`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case, FlagPerf
from chipmark.base.settings.values import MIB, Settings, Size, format_size


def flagperf_counterpart(label: str) -> FlagPerf:
    """FlagPerf counts in 2^20 values of FP32."""
    return FlagPerf(label, {"melements": "size"}, element_bytes=4 * MIB)


class SizedSettings(Settings):
    size: Annotated[Size | None, Field(description="of a buffer or message, such as 256MiB")] = None


def given_size(bench: Bench) -> int | None:
    return bench.settings_as(SizedSettings).size


class SizedCase(Case):
    workload_keys = ("size",)

    def describe_workload(self, settings: Mapping[str, Any]) -> str:
        size = settings.get("size")
        if not isinstance(size, int) or not 0 < size < 1 << 63:
            return ""
        return f"{format_size(size)} {'buffers' if self.scope == 'device' else 'messages'}"
