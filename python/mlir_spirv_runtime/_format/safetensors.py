"""Reads and writes weights in .safetensors files, and in checkpoints of several such files.

The `safetensors` library writes the files, and parses and validates their headers. It gives fp8 and
narrower types only to PyTorch, so the bytes of a weight are read here.
"""

import errno
import glob
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import safetensors

from .._errors import ArgumentValueError, ProgramError
from .blobs import ITEM_BYTES, Blob, check_weight, spell_weight
from .elements import Value

_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
# These are only read: they cannot hold a count of elements that leaves a byte part filled.
_PACKED = {"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}
# The complex dtypes that the format lacks are stored as their parts, along one more dimension.
_PARTS = {"complex128": "float64", "complex32": "float16", "bcomplex32": "bfloat16"}


class _Entry(NamedTuple):
    code: str
    shape: tuple[int, ...]
    start: int  # From the end of the file, so it is not positive.
    size: int


class WeightFile:
    """The header of one file.

    Raises:
        ProgramError: The file is damaged, here or in `read`.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:  # Its errors name the path and have a number.
            self._identity = os.fstat(file.fileno())
        self.entries: dict[str, _Entry] = {}
        try:
            with safetensors.safe_open(path, "numpy") as header:
                self.metadata: dict[str, str] = header.metadata() or {}
                start = 0
                for name in reversed(header.offset_keys()):  # The format allows no gaps.
                    tensor = header.get_slice(name)
                    code, shape = tensor.get_dtype(), tuple(tensor.get_shape())
                    size = math.prod(shape) * _bits(code) // 8
                    start -= size
                    self.entries[name] = _Entry(code, shape, start, size)
        except safetensors.SafetensorError as error:
            raise ProgramError(f"{path} is not a whole .safetensors file: {error}") from None

    def read(self, wanted: Mapping[str, Value]) -> Iterator[tuple[str, Blob]]:
        """Yield those of the wanted weights that the file has, one at a time.

        Raises:
            ArgumentTypeError, ArgumentValueError: A weight has another dtype or shape.
        """
        with open(self.path, "rb") as file:
            for name in filter(self.entries.__contains__, wanted):
                (code, _, start, size), weight = self.entries[name], wanted[name]
                dtype, shape = self.check(name, weight)
                file.seek(self._identity.st_size + start)
                content: bytes | memoryview = file.read(size)
                if len(content) < size or not os.path.samestat(
                    self._identity, os.fstat(file.fileno())
                ):
                    raise ProgramError(f"{self.path} changed while it was read")
                if code in _PACKED:
                    content = _unpack(content, _bits(code))
                elif 1 < weight.element.bits < 8 and name not in self.metadata:
                    _check_high_bits(name, weight, content)
                yield name, Blob(dtype, shape, content)

    def check(self, name: str, weight: Value) -> tuple[str, tuple[int, ...]]:
        """Return the dtype and shape that an entry stands for, or raise unless they fit."""
        code, shape, _, _ = self.entries[name]
        # Tools that rewrite a file drop its metadata, and then the weight's own type decides.
        noted = self.metadata.get(name, "")
        dtype = noted if noted in ITEM_BYTES else weight.element.dtypes[0]
        logical = shape[:-1] if dtype in _PARTS else shape
        if _stored_as(dtype, logical) != (_DTYPES.get(code), shape):
            dtype, logical = _PACKED.get(code) or _DTYPES.get(code, code), shape
        check_weight(name, weight, dtype, logical)
        return dtype, logical


def read_checkpoint(path: str, wanted: Mapping[str, Value]) -> Iterator[tuple[str, Blob]]:
    """Read the wanted weights from a file, an index of shards, or a folder with either."""
    if os.path.isdir(path):
        path = _checkpoint_in(path)
    if not path.endswith(".json"):
        yield from WeightFile(path).read(wanted)
        return
    with open(path, "rb") as file:
        try:
            shard_of = json.load(file)["weight_map"]
            places = {
                name: os.path.join(os.path.dirname(path), shard) for name, shard in shard_of.items()
            }
        except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
            raise ProgramError(
                f'{path} is no index: it needs a "weight_map" from names to files'
            ) from None
    for place in dict.fromkeys(places[name] for name in wanted if name in places):
        shard = WeightFile(place)
        its_own = {name: weight for name, weight in wanted.items() if places.get(name) == place}
        if lacking := its_own.keys() - shard.entries.keys():
            raise ProgramError(f"{place} lacks {min(lacking)!r}, which {path} says that it has")
        yield from shard.read(its_own)


def write(path: str, blobs: Mapping[str, Blob], metadata: Mapping[str, str]) -> None:
    """Write a file. Its metadata also names each dtype that the format lacks."""
    if "__metadata__" in blobs:
        raise ProgramError("a .safetensors file cannot hold a weight named '__metadata__'")
    tensors = {}
    for name, (dtype, shape, content) in blobs.items():
        stored, sizes = _stored_as(dtype, shape)
        address = np.frombuffer(content, np.uint8).ctypes.data
        tensors[name] = safetensors.TensorSpec(
            dtype=stored, shape=sizes, data_ptr=address, data_len=len(content)
        )
    stand_ins = {name: blob.dtype for name, blob in blobs.items() if blob.dtype not in _CODES}
    try:
        safetensors.serialize_file(tensors, path, {**stand_ins, **metadata})
    except safetensors.SafetensorError as error:
        if number := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from None
        raise OSError(errno.EIO, str(error)) from None


def _checkpoint_in(folder: str) -> str:
    for pattern in ("*.safetensors.index.json", "*.safetensors"):
        found = sorted(glob.glob(pattern, root_dir=folder))
        if len(found) > 1:
            raise ArgumentValueError(f"{folder} holds {', '.join(found)}: pass the path of one")
        if found:
            return os.path.join(folder, found[0])
    raise FileNotFoundError(errno.ENOENT, "No .safetensors file in the folder", folder)


def _bits(code: str) -> int:
    width = re.search(r"\d+", code)
    return int(width[0]) if width else 8


def _stored_as(dtype: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    if dtype in _PARTS:
        return _PARTS[dtype], (*shape, 2)
    return dtype if dtype in _CODES else "uint8", shape


def _unpack(packed: bytes | memoryview, bits: int) -> memoryview:
    """Give each element a byte. The first lies in the lowest bits, and may run into the next byte."""
    group = math.lcm(bits, 8)
    rows = np.frombuffer(packed, np.uint8).reshape(-1, group // 8)
    codes = np.empty((len(rows), group // bits), np.uint8)
    for lane in range(group // bits):
        byte, shift = divmod(lane * bits, 8)
        codes[:, lane] = rows[:, byte] >> shift
        if shift + bits > 8:
            codes[:, lane] |= rows[:, byte + 1] << 8 - shift
    codes &= (1 << bits) - 1
    return codes.reshape(-1).data.toreadonly()


def _check_high_bits(name: str, weight: Value, content: bytes | memoryview) -> None:
    """Bytes that hold more than one narrow element are some other data. A sign may fill them."""
    codes, limit = np.frombuffer(content, np.uint8), 1 << weight.element.bits
    end = 256 - limit // 2 if weight.element.integers and weight.element.integers.start else 256
    if (stray := codes[(codes >= limit) & (codes <= end - 1)]).size:
        raise ArgumentValueError(
            f"{spell_weight(name, weight)}: the file has the byte {stray[0]}, which is no "
            f"{weight.element.name}"
        )
