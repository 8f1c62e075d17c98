"""Compiled code on disk: it is found again, and whatever is wrong with it is only a miss."""

import os
from concurrent.futures import ThreadPoolExecutor

import pyopencl
import pytest
from support.spies import Overlay

import mlir_spirv_ext
from mlir_spirv_runtime._drivers.opencl import driver as opencl_driver
from mlir_spirv_runtime._drivers.vulkan import pipelines
from mlir_spirv_runtime._drivers.vulkan.api import ffi
from mlir_spirv_runtime._format import disk_cache
from mlir_spirv_runtime._format.disk_cache import DiskCache

DOUBLE = "func.func @f(%x: i32) -> i32 { %y = arith.addi %x, %x : i32\n return %y : i32 }"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("MLIR_SPIRV_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "mlir-spirv-ext"


def test_a_damaged_or_misplaced_entry_is_a_miss(root):
    cache = DiskCache("kind")
    cache.store((b"other", 1), b"code")
    (other,) = root.glob("kind/*")
    cache.store((b"key", 1), b"code")
    (path,) = set(root.glob("kind/*")) - {other}
    assert (cache.load((b"key", 1)), cache.load((b"key", 2))) == (b"code", None)
    whole = path.read_bytes()
    for damaged in [b"", whole[:-1], whole[:-1] + b"x", whole + b"x", other.read_bytes()]:
        path.write_bytes(damaged)
        assert cache.load((b"key", 1)) is None
    cache.store((b"key", 1), b"code")
    assert cache.load((b"key", 1)) == b"code"


def test_a_folder_that_others_control_is_not_used(root, monkeypatch):
    cache = DiskCache("kind")
    cache.store((1,), b"code")
    assert (root / "kind").stat().st_mode & 0o777 == 0o700
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: root.stat().st_uid + 1)
        assert cache.load((1,)) is None
    (root / "kind").chmod(0o777)
    cache.store((2,), b"code")
    assert (cache.load((1,)), len(list(root.glob("kind/*")))) == (None, 1)


@pytest.mark.parametrize("folder", ["", "/dev/null/cache"])
def test_without_a_folder_nothing_is_kept(root, monkeypatch, folder):
    monkeypatch.setenv("MLIR_SPIRV_CACHE_DIR", folder)
    DiskCache("kind").store((1,), b"code")
    assert (DiskCache("kind").load((1,)), root.exists()) == (None, False)


def test_the_entries_used_longest_ago_give_way(root, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MAX_BYTES", 250_000)
    cache = DiskCache("kind")
    for number in range(5):
        cache.store((number,), bytes(65_000))
        for path in root.glob("kind/*"):
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.load((0,))
    assert [number for number in range(5) if cache.load((number,))] == [0, 3, 4]


def test_a_reader_sees_one_writers_entry_whole():
    def use(number):
        DiskCache("kind").store((1,), bytes([number]) * 100_000)
        return len(set(DiskCache("kind").load((1,))))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, range(40))) == {1}


def test_vulkan_is_given_back_the_cache_of_the_same_code_and_driver(vulkan, monkeypatch):
    """lavapipe puts only a header into a cache, so some bytes stand in for its code."""

    def create_for(cleanup, kind, device, **fields):
        if kind == "PipelineCache":
            given.append(bytes(ffi.buffer(fields["pInitialData"]))[32:])
        return create(cleanup, kind, device, **fields)

    given, create, content = [], pipelines.create_for, pipelines._cache_content
    monkeypatch.setattr(pipelines, "create_for", create_for)
    monkeypatch.setattr(pipelines, "_cache_content", lambda *cache: content(*cache) + b"code")
    double, square = (mlir_spirv_ext.compile(DOUBLE.replace("addi", op)) for op in ("addi", "muli"))
    assert [vulkan.load(each)["f"](3) for each in (double, double, square)] == [6, 6, 9]
    monkeypatch.setattr(vulkan._connection.driver()._physical, "identity", ("a newer driver",))
    assert vulkan.load(double)["f"](3) == 6
    assert given == [b"", b"code", b"", b""]


def test_opencl_builds_from_its_binary_unless_it_refuses_that(opencl, monkeypatch):
    def create(context, *source):
        kinds.append("binary" if len(source) == 2 else "SPIR-V")
        return pyopencl.Program(context, *source)

    kinds, program = [], mlir_spirv_ext.compile(DOUBLE, "opencl")
    monkeypatch.setattr(opencl_driver, "cl", Overlay(pyopencl, Program=create))
    monkeypatch.setattr(opencl_driver, "_is_pocl", lambda _: False)
    assert [opencl.load(program)["f"](3) for _ in range(2)] == [6, 6]
    monkeypatch.setattr(DiskCache, "load", lambda *_: bytes(64))
    assert opencl.load(program)["f"](3) == 6
    assert kinds == ["SPIR-V", "binary", "binary", "SPIR-V"]
