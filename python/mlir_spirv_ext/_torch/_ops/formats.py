"""Products of quantised matrices. Decoding is fused into the loads of the product."""

from typing import Any

import torch

from .._builder import Builder, Scalar, Tensor, Unsupported, is_same
from .._table import leaf
from .products import contract


def _unpack_fp4(b: Builder, x: Tensor) -> Tensor:
    """Each byte along a row has two elements, the first in its low half."""

    def element(pair: Scalar) -> Scalar:
        code = pair.bitcast(torch.uint8) >> b.position(2) * 4
        bits = b.emit(f"arith.trunci {code.name} : i8 to i4")
        value = b.emit(f"arith.bitcast {bits} : i4 to f4E2M1FN")
        return Scalar(b, b.emit(f"arith.extf {value} : f4E2M1FN to f32"), torch.float32)

    pairs = b.generic([*x.shape, 2], element, (x, [0, 1]))
    return b.reshape(pairs, [x.shape[0], 2 * x.shape[1]])


def _scaled_by_blocks(b: Builder, x: Tensor, scales: Tensor) -> Tensor:
    """Apply scales that vary along each row."""
    rows, columns = x.shape
    block = {torch.float8_e4m3fn: 16, torch.float8_e8m0fnu: 32}.get(scales.dtype)
    flat = b.reshape(scales, [scales.count])

    def element(value: Scalar) -> Scalar:
        row, column = b.position(0), b.position(1) // (block or 128)
        if block is None:
            scale = b.extract(
                scales, [row if is_same(scales.shape[0], rows) else row // 128, column]
            )
        else:
            # PyTorch keeps these in tiles of 128 rows by 4 blocks, with rows 32 apart side by side.
            tile = row // 128 * ((columns + 4 * block - 1) // (4 * block)) + column // 4
            scale = b.extract(flat, [tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4])
        return value.to(torch.float32) * scale

    return b.map(x.shape, element, x)


@leaf("_scaled_mm")
def _scaled_mm(b: Builder, out: Any, x: Tensor, y: Tensor, *settings: Any) -> Tensor:
    x_scale, y_scale, bias, result_scale, *_ = settings
    y = b.permute(y, [1, 0])
    x, y = (_unpack_fp4(b, m) if m.dtype == torch.float4_e2m1fn_x2 else m for m in (x, y))
    if is_same(x_scale.count, 1) and is_same(y_scale.count, 1):
        x_scale, y_scale = b.reshape(x_scale, []), b.reshape(y_scale, [])
    elif x_scale.dtype != torch.float32:
        x, y = _scaled_by_blocks(b, x, x_scale), _scaled_by_blocks(b, y, y_scale)
        x_scale = y_scale = None
    elif not (is_same(x_scale.count, x.shape[0]) and is_same(y_scale.count, y.shape[0])):
        x, y = _scaled_by_blocks(b, x, x_scale), _scaled_by_blocks(b, y, b.permute(y_scale, [1, 0]))
        x_scale = y_scale = None

    def finish(total: Scalar, x_scale: Any, y_scale: Any, bias: Any, result_scale: Any) -> Scalar:
        total = total if x_scale is None else total * (x_scale * y_scale)
        total = total if bias is None else total + bias
        return total / result_scale if result_scale is not None and out.itemsize == 1 else total

    product = contract(b, out.shape, x.shape[1:], torch.float32, (x, [0, 2]), (y, [1, 2]))
    return b.map(out.shape, finish, product, x_scale, y_scale, bias, result_scale)


@leaf("_weight_int8pack_mm")
def _int8_mm(b: Builder, out: Any, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    product = contract(b, out.shape, x.shape[1:], out.dtype, (x, [0, 2]), (weight, [1, 2]))
    return b.map(out.shape, lambda total, scale: total * scale, product, scales)


@leaf("_weight_int4pack_mm_for_cpu")
def _int4_mm(b: Builder, out: Any, x: Tensor, packed: Tensor, group: int, scales: Tensor) -> Tensor:
    """PyTorch packs these weights for the vectors of this machine's processor.

    They lie in blocks of outputs, and in each block input by input. A byte pairs the two halves of
    a block, or neighbours in a block that is not full or for a processor without such vectors.
    """
    (outputs, _), inputs = packed.shape, x.shape[1]
    capability = torch.backends.cpu.get_cpu_capability()
    if capability not in ("AVX512", "AVX2", "DEFAULT", "NO AVX"):
        raise Unsupported(f"for weights that are packed for {capability}")
    block, flat = 64 if capability == "AVX512" else 32, b.reshape(packed, [packed.count])

    def weight(output: Scalar, step: Scalar) -> Scalar:
        first, lane = output - output % block, output % block
        width = (output.like(outputs) - first).min(block)
        in_halves = width.eq(block if capability.startswith("AVX") else 0)
        byte = in_halves.where(lane % (block // 2), lane // 2)
        half = in_halves.where(lane // (block // 2), lane % 2)
        code = (
            b.extract(flat, [first * (inputs // 2) + step * (width // 2) + byte]) >> half * 4 & 15
        )
        scale, zero = (b.extract(scales, [step // group, output, i]) for i in (0, 1))
        return (code.to(torch.float32) - 8).times_plus(scale, zero.to(torch.float32))

    weights = b.tabulate([outputs, inputs], weight)
    return contract(b, out.shape, [inputs], out.dtype, (x, [0, 2]), (weights, [1, 2]))
