"""Lets MLIR's LLVM and a driver's LLVM live in one process.

GCC marks the static data of templates STB_GNU_UNIQUE. glibc binds such a symbol to the first
definition of its name in the process, whatever its version and despite RTLD_LOCAL. So a second
GCC-built libLLVM, such as conda-forge's under lavapipe or PoCL, shares tables with the first, and
aborts as it loads: "Option 'basic' already exists!".

This module makes those symbols of a loaded libLLVM ordinary ones, as they are when Clang builds
it, just before a second LLVM may load. It edits only this process's private mapping of the symbol
table, never a file.

PoCL also puts its LLVM in the global scope, where every library loaded later would bind to it. So
the other users of LLVM are loaded before OpenCL.
"""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import mmap
import os
import platform
import struct
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .manifests import may_bring_llvm

_SWITCH = "MLIR_SPIRV_ISOLATE_LLVM"
_MODULES_WITH_LLVM = ("mlir._mlir_libs", "llvmlite.binding")
_LLVM_LIBRARIES = ("libLLVM.", "libLLVM-", "libclang-cpp.")
_SYMBOL = np.dtype({"names": ["name", "info"], "formats": ["u4", "u1"], "itemsize": 24})
_SHT_DYNSYM = 11
_DT_STRTAB = 5
_STB_WEAK = 2
_STB_GNU_UNIQUE = 10

_lock = threading.Lock()
_isolated: set[str] = set()
_prepared_apis: set[str] = set()


class _Mapping(NamedTuple):
    start: int
    end: int
    protection: int


class _LinkMap(ctypes.Structure):
    """What a handle from glibc's dlopen points to; see <link.h>."""

    _fields_ = (
        ("base", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.POINTER(ctypes.c_uint64)),
    )


class _ImportWatcher:
    """Finds nothing, but sees a module with another LLVM coming."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _MODULES_WITH_LLVM:
            _isolate_loaded_libraries()


def is_needed_before(api: str) -> bool:
    """Whether the drivers of `api` are yet to load, and may bring an LLVM."""
    return api not in _prepared_apis and os.environ.get(_SWITCH) != "0" and may_bring_llvm(api)


def prepare_for_drivers(api: str) -> None:
    _isolate_loaded_libraries()
    if not _prepared_apis:
        sys.meta_path.insert(0, _ImportWatcher)
    _prepared_apis.add(api)


def preload_compiler() -> None:
    """Bind the native libraries of MLIR and of the passes, if installed, but import neither."""
    suffixes = tuple(set(importlib.machinery.EXTENSION_SUFFIXES) - {".so"})
    _isolate_loaded_libraries()
    for package, pattern in [("mlir", "_mlir_libs/*"), ("mlir_spirv_ext", "*")]:
        for folder in _package_folders(package):
            for path in sorted(Path(folder).glob(pattern)):
                if path.name.endswith(suffixes):
                    with contextlib.suppress(OSError):  # Its import will say what is wrong.
                        ctypes.CDLL(str(path))


def _package_folders(name: str) -> list[str]:
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
        return list(spec.submodule_search_locations or ()) if spec else []
    return []


def _isolate_loaded_libraries() -> None:
    if platform.libc_ver()[0] != "glibc" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return
    try:
        # Ctrl-C reaches only the main thread, so on another it cannot leave a library half edited.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_isolate_each).result()
    except OSError as error:
        warnings.warn(
            f"cannot keep two copies of LLVM apart, so loading the second may abort: {error}. "
            f"{_SWITCH}=0 turns this step off",
            RuntimeWarning,
            stacklevel=2,
        )


def _isolate_each() -> None:
    with _lock:
        for path, mappings in _llvm_mappings().items():
            if path not in _isolated:
                _isolated.add(path)
                _isolate(path, mappings)


def _llvm_mappings() -> dict[str, list[_Mapping]]:
    flags = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}
    libraries: dict[str, list[_Mapping]] = {}
    with open("/proc/self/maps", errors="surrogateescape") as lines:
        for line in lines:
            addresses, permissions, *_, path = line.rstrip("\n").split(maxsplit=5)
            if os.path.basename(path).startswith(_LLVM_LIBRARIES):
                start, end = (int(address, 16) for address in addresses.split("-"))
                protection = sum(flags.get(letter, 0) for letter in permissions)
                libraries.setdefault(path, []).append(_Mapping(start, end, protection))
    return libraries


def _symbol_sections(path: str) -> list[tuple[int, int]]:
    """Return the address and size of the dynamic symbols, and those of their names."""
    with open(path, "rb") as file:
        offset, count = struct.unpack("40xQ12xH", file.read(62))
        file.seek(offset)
        sections = list(struct.iter_unpack("4xI8xQ8xQI20x", file.read(64 * count)))
    for kind, address, size, link in sections:
        if kind == _SHT_DYNSYM:
            return [(address, size), sections[link][1:3]]
    raise OSError(f"{path} has no section of dynamic symbols")


@contextlib.contextmanager
def _writable(mappings: list[_Mapping], addresses: list[int]) -> Iterator[None]:
    libc = ctypes.CDLL(None, use_errno=True)

    def protect(start: int, end: int, protection: int) -> None:
        if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), protection):
            raise OSError(ctypes.get_errno(), "mprotect failed")

    with contextlib.ExitStack() as restore:
        for start, end, protection in mappings:
            if any(start <= address < end for address in addresses):
                protect(start, end, protection | mmap.PROT_WRITE)
                restore.callback(protect, start, end, protection)
        yield


def _isolate(path: str, mappings: list[_Mapping]) -> None:
    library = _LinkMap.from_address(ctypes.CDLL(path, os.RTLD_NOLOAD)._handle)
    (symbols_at, symbols_size), (names_at, names_size) = (
        (library.base + address, size) for address, size in _symbol_sections(path)
    )
    table = memoryview((ctypes.c_char * symbols_size).from_address(symbols_at))
    symbols = np.frombuffer(table, _SYMBOL)
    # The standard library's symbols are the same in every LLVM, and must stay shared.
    unique = {
        index: names_at + int(symbols["name"][index])
        for index in np.flatnonzero(symbols["info"] >> 4 == _STB_GNU_UNIQUE).tolist()
    }
    unique = {index: name for index, name in unique.items() if b"4llvm" in ctypes.string_at(name)}
    if not unique:
        return

    entry = 0
    while library.dynamic[entry] != _DT_STRTAB:
        entry += 2
    edited = [ctypes.addressof(library.dynamic.contents) + 8 * (entry + 1), *unique.values()]
    edited += [symbols_at + index * _SYMBOL.itemsize for index in unique]
    with _writable(mappings, edited):
        # glibc's table of unique symbols points at these names. So give the library a lasting copy
        # for its lookups, and blank the originals, which nothing in that table then matches.
        malloc = ctypes.CDLL(None).malloc
        malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
        copy = malloc(names_size)
        if not copy:
            raise MemoryError
        ctypes.memmove(copy, names_at, names_size)
        library.dynamic[entry + 1] += copy - names_at
        for index, name in unique.items():
            symbols["info"][index] = _STB_WEAK << 4 | symbols["info"][index] & 0xF
            ctypes.memset(name, 0, 1)
