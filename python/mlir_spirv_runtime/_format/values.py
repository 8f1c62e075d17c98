"""Converts between NumPy's values and the bytes that a kernel sees."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  # It teaches NumPy the names of its dtypes.
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._errors import ArgumentTypeError, ArgumentValueError
from .elements import ELEMENTS, INDEX_LIMIT, Element

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

DTYPES = {name: tuple(map(np.dtype, element.dtypes)) for name, element in ELEMENTS.items()}
_BITS = {dtype: ELEMENTS[name].bits for name, dtypes in DTYPES.items() for dtype in dtypes}
_ONLY_INT = {int}
_MAX_RANK = 64  # NumPy's own limit.


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def device_dtype(dtype_like: DTypeLike) -> DType:
    """Return the dtype in native byte order, or raise if no kernel can take it."""
    if isinstance(dtype_like, np.dtype) and dtype_like in _BITS:
        return dtype_like
    try:
        dtype = native(np.dtype(dtype_like))
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None
    if dtype not in _BITS:
        raise ArgumentTypeError(f"a device array cannot have dtype {dtype}")
    return dtype


def to_sizes(sizes: int | Sequence[int], what: str) -> Shape:
    """Return a shape or a grid as a tuple of Python integers."""
    if type(sizes) is tuple and _ONLY_INT.issuperset(map(type, sizes)):  # Five times as fast.
        return sizes
    given = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    items = given if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(item, int | np.integer) for item in items):
        raise ArgumentTypeError(f"{what} must be an integer or a tuple of integers, not {sizes!r}")
    return tuple(map(int, items))


def storage_bits(dtype: DType) -> int:
    return _BITS[dtype] if _BITS[dtype] in (2, 4) else 8 * dtype.itemsize


@lru_cache(maxsize=1024)
def byte_count(shape: Shape, dtype: DType) -> int:
    """Return the size of an array on the device, or raise if no array can have this shape."""
    if len(shape) > _MAX_RANK:
        raise ArgumentValueError(f"an array cannot have more than {_MAX_RANK} dimensions")
    if min(shape, default=0) < 0:
        raise ArgumentValueError(f"shape {shape} has a negative size")
    count = math.prod(shape)
    if max((count, *shape)) >= INDEX_LIMIT:
        raise ArgumentValueError(
            f"shape {shape} is past the 32-bit index type: an array holds fewer than 2^31 elements"
        )
    return (count * storage_bits(dtype) + 7) // 8


def pack(array: Array) -> Bytes:
    """Return the bytes of an array in the device's layout, without a copy if they already are."""
    dtype = native(array.dtype)
    codes: Bytes = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
    bits = storage_bits(dtype)
    if dtype.kind == "b" and codes.max(initial=0) > 1:  # To NumPy, any byte but 0 is true.
        codes = np.minimum(codes, 1)
    if bits >= 8:
        return codes
    per_byte, mask = 8 // bits, np.uint8((1 << bits) - 1)
    packed: Bytes = codes[0::per_byte] & mask
    for lane in range(1, per_byte):
        lane_codes = codes[lane::per_byte]
        packed[: lane_codes.size] |= (lane_codes & mask) << (lane * bits)
    return packed


def unpack(packed: Bytes, shape: Shape, dtype: DType) -> Array:
    bits = storage_bits(dtype)
    if bits >= 8:
        return packed.view(dtype).reshape(shape)
    per_byte = 8 // bits
    codes = np.empty(math.prod(shape), np.uint8)
    for lane in range(per_byte):
        lane_codes = codes[lane::per_byte]
        np.right_shift(packed[: lane_codes.size], lane * bits, out=lane_codes)
    codes &= (1 << bits) - 1
    return codes.view(dtype).reshape(shape)


def from_bytes(content: bytes | memoryview, shape: Shape, dtype: str) -> Array:
    return np.frombuffer(content, np.uint8).view(dtype).reshape(shape)


def scalar_converter(element: Element) -> Callable[[Any], int]:
    """Return `scalar_bits` for one type, with a short cut for Python's own numbers."""
    if integers := element.integers:
        least, limit, mask = integers.start, integers.stop, (1 << element.bits) - 1
        return lambda value: (
            value & mask
            if type(value) is int and least <= value < limit
            else scalar_bits(value, element)
        )
    if element.name in ("f32", "f64"):
        to_bytes = struct.Struct("<f" if element.bits == 32 else "<d").pack
        return lambda value: (
            int.from_bytes(to_bytes(value), "little")
            if type(value) is float and abs(value) < 2.0**127
            else scalar_bits(value, element)
        )
    return lambda value: scalar_bits(value, element)


def scalar_bits(value: object, element: Element) -> int:
    """Return the bits of a scalar argument as an unsigned integer."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic) and value.dtype in _BITS:
        if element.integers is None and value.dtype == DTYPES[element.name][0]:
            return int.from_bytes(np.asarray(value).tobytes(), "little")  # Keeps a NaN's payload.
        value = value.item()

    if element.integers is None:
        if element.is_complex and isinstance(value, int | float | complex):
            part = ELEMENTS[element.name.removeprefix("complex<").removesuffix(">")]
            return _float_bits(value.real, part) | _float_bits(value.imag, part) << part.bits
        if not isinstance(value, int | float):
            raise ArgumentTypeError(f"expected a number, got {type(value).__name__}")
        return _float_bits(value, element)
    if not isinstance(value, int):
        raise ArgumentTypeError(f"expected an integer, got {type(value).__name__}")
    least, limit = element.integers.start, element.integers.stop
    if not least <= value < limit:
        raise ArgumentValueError(f"the value must lie between {least} and {limit - 1}")
    return value & ((1 << element.bits) - 1)


def _float_bits(number: float, element: Element) -> int:
    """Round once, as `arith.truncf` and `arith.sitofp` do."""
    if isinstance(number, int):
        number = _integer_to_double(number, is_final=element.bits == 64)
    dtype = DTYPES[element.name][0]
    # ml_dtypes differs from the compiler on NaN where a format has none, and on zero likewise.
    if element.bits < 8 and math.isnan(number):
        number = math.inf  # Which saturates.
    if number == 0 and element.name == "f8E8M0FNU":
        return 0
    with np.errstate(all="ignore"):
        return int.from_bytes(np.array(number).astype(dtype).tobytes(), "little")


def _integer_to_double(number: int, *, is_final: bool) -> float:
    """Round to nearest; or to odd, which a later rounding to fewer bits cannot tell from exact."""
    magnitude = abs(number)
    excess = magnitude.bit_length() - 53
    if excess > 0 and not is_final and magnitude % (1 << excess):
        magnitude = (magnitude >> excess | 1) << excess
    try:
        rounded = float(magnitude)
    except OverflowError:
        rounded = math.inf
    return -rounded if number < 0 else rounded
