"""Weights as plain bytes, checked against their types. Only arrays make this import NumPy."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import ArgumentTypeError, ArgumentValueError
from .elements import ELEMENTS, Value

if TYPE_CHECKING:
    from numpy.typing import NDArray

ITEM_BYTES = {
    dtype: (element.bits + 7) // 8 for element in ELEMENTS.values() for dtype in element.dtypes
}


class Blob(NamedTuple):
    """Row-major, little-endian elements, with a byte for each that is narrower: as in NumPy."""

    dtype: str
    shape: tuple[int, ...]
    content: bytes | memoryview

    def array(self) -> "NDArray[Any]":
        """Return a read-only array on the same memory."""
        from .values import from_bytes

        return from_bytes(self.content, self.shape, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.dtype, self.shape, bytes(self.content))  # A view cannot be pickled.


class BlobArrays(Mapping[str, "NDArray[Any]"]):
    """Shows blobs as arrays."""

    def __init__(self, blobs: Mapping[str, Blob]) -> None:
        self._blobs = blobs

    def __getitem__(self, name: str) -> "NDArray[Any]":
        return self._blobs[name].array()

    def __contains__(self, name: object) -> bool:
        return name in self._blobs

    def __iter__(self) -> Iterator[str]:
        return iter(self._blobs)

    def __len__(self) -> int:
        return len(self._blobs)

    def __repr__(self) -> str:
        return f"<weights: {', '.join(self._blobs) or 'none'}>"


def spell_weight(name: str, weight: Value) -> str:
    return f"weight {name!r} ({weight.spell('tensor')})"


def unmatched_error(source: str, wanted: Mapping[str, Value]) -> ArgumentValueError:
    """For weights of which a program uses none. It would run with others than its user thinks."""
    if not wanted:
        return ArgumentValueError(
            f"the program takes no weights, so it cannot use {source}: compile it with "
            "external_weights=True"
        )
    names = ", ".join(map(repr, list(wanted)[:3])) + ", ..." * (len(wanted) > 3)
    return ArgumentValueError(f"no name in {source} is that of a weight; the program has {names}")


def check_weight(name: str, weight: Value, dtype: str, shape: tuple[int, ...]) -> None:
    if dtype not in weight.element.dtypes:
        expected = " or ".join(weight.element.dtypes)
        raise ArgumentTypeError(
            f"{spell_weight(name, weight)}: expected dtype {expected}, got {dtype}"
        )
    if shape != weight.shape:
        raise ArgumentValueError(f"{spell_weight(name, weight)}: the array has shape {shape}")


def to_blob(name: str, weight: Value, given: Any) -> Blob:
    """Check an array or a bytes-like object, and wrap it with no copy if it is contiguous."""
    if hasattr(given, "__dlpack__"):
        from .dlpack import to_numpy

        try:
            given = to_numpy(given)
        except ArgumentTypeError as error:
            raise ArgumentTypeError(f"{spell_weight(name, weight)}: {error}") from None
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(given, numpy.ndarray | numpy.generic):
        check_weight(name, weight, given.dtype.name, given.shape)
        array = numpy.ascontiguousarray(given, given.dtype.newbyteorder("="))
        codes = array.reshape(-1).view(numpy.uint8)
        return Blob(given.dtype.name, given.shape, memoryview(codes).toreadonly())

    try:
        view = memoryview(given)
    except TypeError:
        raise ArgumentTypeError(
            f"{spell_weight(name, weight)}: expected an array, got {type(given).__name__}"
        ) from None
    dtype, shape = weight.element.dtypes[0], weight.shape or ()
    size = math.prod(shape) * ITEM_BYTES[dtype]
    if view.nbytes != size:
        raise ArgumentValueError(
            f"{spell_weight(name, weight)}: expected {size} bytes, got {view.nbytes}"
        )
    content = view.cast("B").toreadonly() if size and view.c_contiguous else view.tobytes()
    return Blob(dtype, shape, content)
