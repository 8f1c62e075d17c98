"""Packs weights, and multiplies by them. A product decodes each weight as it loads it."""

import math
from typing import Any

import torch

from .._builder import Builder, Scalar, Tensor, opmath
from .._builder.builder import Read
from .._formats import FORMATS, Format
from .._table import leaf, own_op
from .products import contract

_PACKED = "Tensor elements, Tensor scales, Tensor? tensor_scale, str format, int rows, int columns"
_POWER_OF_TWO = torch.float8_e8m0fnu


def _trace_pack(blocks: Any, name: str) -> Any:
    format, count = FORMATS[name], blocks.shape[0]
    width = int(blocks.shape[1]) * format.bits // 8 if format.block else blocks.shape[1]
    shapes: Any = ([count, width], format.stored), ([count], format.scale), ([], torch.float32)
    return tuple(blocks.new_empty(shape, dtype=dtype) for shape, dtype in shapes)


def _trace_unpack(elements: Any, scales: Any, _: Any, name: str, rows: int, columns: int) -> Any:
    format = FORMATS[name]
    block = format.block or columns
    count = rows * -(-columns // block)
    if elements.shape != (count, block * format.bits // 8) or scales.shape != (count,):
        raise RuntimeError(f"these are not the parts of a {rows} x {columns} matrix in {name}")
    return elements.new_empty([rows, columns], dtype=torch.float32)


def _trace_linear(x: Any, _bias: Any, *packed: Any) -> Any:
    rows, columns = _trace_unpack(*packed).shape
    if not x.dim() or x.shape[-1] != columns or not x.is_floating_point():
        given = f"{x.dtype} of shape {[*x.shape]}"
        raise RuntimeError(f"a packed layer takes floats with {columns} features, not {given}")
    return x.new_empty([*x.shape[:-1], rows])


pack = own_op("pack(Tensor blocks, str format) -> (Tensor, Tensor, Tensor)", _trace_pack)
unpack = own_op(f"unpack({_PACKED}) -> Tensor", _trace_unpack)
packed_linear = own_op(f"packed_linear(Tensor x, Tensor? bias, {_PACKED}) -> Tensor", _trace_linear)


def _group(format: Format) -> tuple[int, int]:
    """The fewest elements that fill whole bytes, and the count of those bytes."""
    bits = math.lcm(format.bits, 8)
    return bits // format.bits, bits // 8


def _or_one(scale: Scalar) -> Scalar:
    return scale.eq(0).where(1, scale)


def _scale(b: Builder, format: Format, top: Scalar, tensor_scale: Scalar) -> Scalar:
    """The scale of a block whose largest magnitude is `top`."""
    if format.scale == _POWER_OF_TWO:  # It puts that in the element's highest binade.
        wanted = top * 2.0 ** -math.floor(math.log2(format.largest))
        op = f"arith.truncf {wanted.name} toward_zero : f32 to f8E8M0FNU"
        return Scalar(b, b.emit(op), _POWER_OF_TWO)
    if format.has_tensor_scale:  # None may round to 0, since the elements are divided by it.
        return (top / (tensor_scale * format.largest)).max(2.0**-9).min(448).to(format.scale)
    return _or_one(top / format.largest)


def _encode(b: Builder, format: Format, x: Scalar) -> Scalar:
    """Give an element as it is stored, or its bits if it has fewer than 8."""
    x = x.max(-format.largest).min(format.largest)
    if format.bits == 8:
        return (x.apply("roundeven") if format.element == "i8" else x).to(format.stored)
    small = b.emit(f"arith.truncf {x.name} : f32 to {format.element}")
    code = b.emit(f"arith.bitcast {small} : {format.element} to i{format.bits}")
    return Scalar(b, b.emit(f"arith.extui {code} : i{format.bits} to i32"), torch.int32)


@leaf("spirv_ext::pack")
def _pack(b: Builder, _outs: Any, blocks: Tensor, name: str) -> list[Tensor]:
    format, zero = FORMATS[name], b.scalar(0, torch.float32)
    blocks = b.convert(blocks, torch.float32)
    tops = b.reduce([1], zero, lambda top, x: top.max(abs(x)), blocks)
    tensor_scale = b.full([], 1, torch.float32)
    if format.has_tensor_scale:  # It lets the largest block have the largest scale.
        top = b.reshape(b.reduce([0, 1], zero, Scalar.max, tops), [])
        tensor_scale = b.map([], lambda top: _or_one(top / (format.largest * 448)), top)
    scales = b.map(tops.shape, lambda *both: _scale(b, format, *both), tops, tensor_scale)

    def element(x: Scalar, scale: Scalar, tensor_scale: Scalar) -> Scalar:
        return _encode(b, format, x / (scale.to(torch.float32) * tensor_scale))

    codes = b.map(blocks.shape, element, blocks, scales, tensor_scale)
    if format.bits == 8:
        return [codes, scales, tensor_scale]
    count, size = _group(format)
    codes = b.reshape(codes, [codes.shape[0], codes.shape[1] // count, count])

    def byte(*group: Scalar) -> Scalar:
        word = sum((code << format.bits * i for i, code in enumerate(group) if i), group[0])
        return (word >> b.position(2) * 8).to(torch.uint8)

    reads: list[Read] = [(codes, [0, 1, str(i)]) for i in range(count)]
    return [b.generic([*codes.shape[:2], size], byte, *reads), scales, tensor_scale]


def _matrix(
    b: Builder, elements: Tensor, scales: Tensor, tensor_scale: Any, name: str, *shape: int
) -> Tensor:
    format, (rows, columns) = FORMATS[name], shape
    block, (count, size) = format.block or columns, _group(format)
    blocks = [rows, -(-columns // block)]

    def weight(scale: Scalar, *stored: Scalar) -> Scalar:
        small = stored[0].name
        if count > 1:
            parts = [each.to(torch.int32) for each in stored[:size]]
            word = sum((part << 8 * i for i, part in enumerate(parts) if i), parts[0])
            code = word >> b.position(3) * format.bits
            small = b.emit(f"arith.trunci {code.name} : i32 to i{format.bits}")
            small = b.emit(f"arith.bitcast {small} : i{format.bits} to {format.element}")
        if format.scale == _POWER_OF_TWO:
            op = f"arith.scaling_extf {small}, {scale.name} : {format.element}, f8E8M0FNU to f32"
            return Scalar(b, b.emit(op), torch.float32)
        op = f"arith.{'sitofp' if format.element == 'i8' else 'extf'} {small} : {format.element}"
        value = Scalar(b, b.emit(f"{op} to f32"), torch.float32) * scale
        return value * stored[-1] if tensor_scale else value

    reads: list[Read]
    if count == 1:
        loops, reads = [*blocks, block], [(b.reshape(elements, [*blocks, block]), [0, 1, 2])]
    else:
        loops, groups = [*blocks, block // count, count], [*blocks, block // count, size]
        reads = [(b.reshape(elements, groups), [0, 1, 2, str(i)]) for i in range(size)]
    reads += [(tensor_scale, [])] if tensor_scale else []
    padded = b.generic(loops, weight, (b.reshape(scales, blocks), [0, 1]), *reads)
    padded = b.reshape(padded, [rows, blocks[1] * block])
    return b.slice(padded, 1, 0, columns) if columns % block else padded


leaf("spirv_ext::unpack")(lambda b, _out, *packed: _matrix(b, *packed))


@leaf("spirv_ext::packed_linear")
def _linear(b: Builder, out: Any, x: Tensor, bias: Tensor | None, *packed: Any) -> Tensor:
    matrix = _matrix(b, *packed)
    x = b.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    shape, factors = [x.shape[0], matrix.shape[0]], [(x, [0, 2]), (matrix, [1, 2])]
    total = contract(b, shape, x.shape[1:], opmath(out.dtype), *factors)
    return total if bias is None else b.map(shape, Scalar.__add__, total, bias)
