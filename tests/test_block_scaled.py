"""Packing and scale layouts, against torch's own references. test_gpu.py runs BlockFP8."""

import pytest
import torch
from inprocess import make_bench

from chipmark import Skipped, Wrong
from chipmark.base.measure.block_scaled import BLOCK_SCALED, tile_scales, unpack_fp4
from chipmark.base.measure.precisions import Formats
from chipmark.cases.matmul import Product, Shape

pytestmark = [
    pytest.mark.skipif(not hasattr(torch.nn.functional, "scaled_mm"), reason="needs torch 2.10"),
    pytest.mark.slow,  # torch's references take seconds to import
]
formats = pytest.mark.parametrize("precision", BLOCK_SCALED, ids=lambda each: each.name)


@pytest.fixture
def reference():
    return pytest.importorskip("torch.testing._internal.common_quantized")


def test_fp4_is_packed_as_torch_packs_it(reference):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[torch.randint(8, (16, 64))]
    values *= torch.randint(2, values.shape) * 2 - 1
    packed = reference._bfloat16_to_float4_e2m1fn_x2(values.bfloat16())
    assert torch.equal(unpack_fp4(packed), values)


def test_scales_are_tiled_as_torch_tiles_them(reference):
    scales = torch.randint(256, (384, 12), dtype=torch.uint8)
    assert torch.equal(tile_scales(scales), reference.to_blocked(scales))


@formats
def test_torch_accepts_the_shapes_and_strides(precision):
    operands = precision.operands(
        (256, 384, 1024), "nt", torch.device("meta"), Formats(tiled_scales=True)
    )
    out = torch.empty(0, dtype=torch.bfloat16, device="meta")
    if precision.name == "MXFP4":  # torch's meta check forgets the packing; its CUDA code does not
        assert operands.a.shape == (256, 512) and operands.left.scales.shape == (256, 2 * 512 // 32)
        return
    precision.product(operands, out, False)()
    assert out.shape == (256, 384)


@formats
@pytest.mark.parametrize("forgets_scales", [False, True])
def test_the_proof_needs_the_random_scales(monkeypatch, reference, precision, forgets_scales):
    def values(data, scales, recipe):
        if data.dtype == torch.float4_e2m1fn_x2:
            codes = torch.stack([data.view(torch.uint8) & 15, data.view(torch.uint8) >> 4], 2)
            data = reference._floatx_unpacked_to_f32(codes.flatten(1), 2, 1)
        rows, columns = map(int, recipe.name.removeprefix("BlockWise").split("x"))
        scales = scales.t()[:, : data.shape[1] // columns] if rows > 1 else scales
        full = torch.kron(scales.float().contiguous(), torch.ones(rows, columns))
        return data.float() * (1 if forgets_scales else full)

    def scaled_mm(a, b, scale_a, recipe_a, scale_b, recipe_b, swizzle_a, swizzle_b, output_dtype):
        # ROCm refuses a call that names no layout.
        assert swizzle_a == swizzle_b == torch.nn.functional.SwizzleType.NO_SWIZZLE
        product = values(a, scale_a, recipe_a) @ values(b.t(), scale_b, recipe_b).t()
        return product.to(output_dtype)

    monkeypatch.setattr(torch.nn.functional, "scaled_mm", scaled_mm)
    product = Product(make_bench(), precision, Shape(128, 256, 384), "nt")
    assert len(product._operands.left.scales.float().unique()) > 1
    if forgets_scales:
        with pytest.raises(Wrong):
            product.verify(product.work())
    else:
        product.verify(product.work())


def test_other_sizes_are_skipped_with_the_reason():
    with pytest.raises(Skipped, match="multiples of 128"):
        Product(make_bench(), BLOCK_SCALED[0], Shape(128, 128, 100), "nt")


def test_a_stack_without_these_recipes_skips_them_and_passes(cli):
    cases = [f"computation-{precision.name}*" for precision in BLOCK_SCALED]
    done = cli("run", "computation-launch", *cases, "--vendor", "cpu", "--env", "quick", "--json")
    assert {row["status"] for row in done.rows()} == {"ok", "skipped"}
    assert (done.code, done.result["findings"]) == (0, [])
