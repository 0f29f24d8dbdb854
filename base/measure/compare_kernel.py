"""The Triton kernel that compares a step's output without stopping the device."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=[5])
def compare(
    output: tl.tensor,
    reference: tl.tensor,
    kept: tl.tensor,
    first_bad: tl.tensor,
    count: tl.tensor,
    step: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Notes the first step that differs, and copies that step's differing words to `kept`."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    got = tl.load(output + at, mask=inside, other=0)
    differs = got != tl.load(reference + at, mask=inside, other=0)
    if tl.max(differs.to(tl.int32), 0) > 0:
        noted = tl.load(first_bad)
        if (noted == 0) | (noted == step):
            tl.store(first_bad, step)
            tl.store(kept + at, got, mask=differs)
