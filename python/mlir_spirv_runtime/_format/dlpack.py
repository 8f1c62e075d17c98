"""Exchanges arrays with other libraries through DLPack.

NumPy does the exchange, but before release 2.5 it refuses bf16, fp8 and complex32. So those
cross it as unsigned integers, and only the type code in the capsule is changed here.
"""

import ctypes
from typing import Any

import numpy as np

from .._errors import ArgumentTypeError
from .values import Array

HOST = (1, 0)  # kDLCPU, and its only index.
_UNSIGNED = 1
# DLPack's code and width for each dtype that NumPy lacks.
_CODES = {
    "bfloat16": (4, 16),
    "complex32": (5, 32),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
# Where DLTensor.dtype lies in each kind of capsule, on a 64-bit host.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: object) -> "ctypes.Array[ctypes.c_uint8]":
    """Return the code and the width, in the capsule's own memory."""
    name = _capsule_name(capsule)
    return (ctypes.c_uint8 * 2).from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])


class _AsUnsigned:
    """Passes on another library's capsule, and keeps the dtype that it had to hide."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.dtype: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        if self._producer.__dlpack_device__() != HOST:
            options["dl_device"] = HOST
        capsule = self._producer.__dlpack__(**options)
        code = _type_code(capsule)
        self.dtype = _DTYPES.get((code[0], code[1]))
        if self.dtype:
            code[0] = _UNSIGNED
        return capsule


def to_numpy(given: object) -> Array:
    """Return any library's array as NumPy's, on the same memory if that is the host's."""
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    kind = type(given).__name__
    if not hasattr(given, "__dlpack__"):
        raise ArgumentTypeError(f"expected an array, got {kind}")
    # PyTorch may only note a negation or a conjugation in a flag, which DLPack would lose.
    plain: Any = given
    if hasattr(plain, "resolve_neg"):
        plain = plain.resolve_conj().resolve_neg()
    producer = _AsUnsigned(plain)
    try:
        array = np.from_dlpack(producer)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentTypeError(f"cannot read this {kind} through DLPack: {error}") from None
    if plain.__dlpack_device__() != HOST or plain is not given:
        array.flags.writeable = False  # A write would reach only the copy.
    return array.view(producer.dtype) if producer.dtype else array


def to_capsule(array: Array, **options: Any) -> Any:
    """Do what `array.__dlpack__` does, for the dtypes above too."""
    code = _CODES.get(array.dtype.name)
    if code is None:
        return np.asarray(array).__dlpack__(**options)
    capsule = np.asarray(array).view(f"u{array.itemsize}").__dlpack__(**options)
    _type_code(capsule)[0] = code[0]
    return capsule


class HostArray(np.ndarray[Any, Any]):
    """A NumPy array that `from_dlpack` takes even in a dtype that NumPy lacks."""

    def __dlpack__(self, **options: Any) -> Any:
        return to_capsule(self, **options)


def exportable(array: Array) -> Array:
    return array.view(HostArray) if array.dtype.name in _CODES else array
