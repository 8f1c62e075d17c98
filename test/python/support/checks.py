"""What the tests of whole kernels share."""

import io

import numpy as np
import pytest

import mlir_spirv_ext
from conformance.formats import FORMATS
from conformance.inputs import nearest, random_codes
from conformance.oracle import bits_of, dtype_of
from conformance.sweeps import TARGETS
from mlir_spirv_runtime._format.binary import instructions
from support.drivers import spirv_tool

on_every_target = pytest.mark.parametrize("target", TARGETS)
# For tests of schedules that are slow to compile. `vulkan1.4` adds only float controls.
on_each_set_of_features = pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2", "opencl"])
on_both_apis = pytest.mark.parametrize("target", ["vulkan1.1", "opencl"])

INDICES = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (*range(9), 16, 32, 64))


def held_by(target, types):
    return [type for type in types.split() if bits_of(type) <= 32 or target != "vulkan1.1"]


def each(template, types, separator="\n"):
    """A copy of `template` for each type, which `$T` stands for."""
    return separator.join(template.replace("$T", type) for type in types)


def noise(type, *shape, seed=0):
    """Any codes at all, NaN included."""
    return random_codes(type, int(np.prod(shape)), seed).reshape(shape)


def whole(type, *shape, low=-4, high=5, seed=0):
    """Small whole numbers, whose f32 sums are exact in any order."""
    drawn = np.random.default_rng(seed).integers(low, high, int(np.prod(shape)))
    return nearest(type, drawn).reshape(shape)


def normal(type, *shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype_of(type))


def zeros(type, *shape):
    return np.zeros(shape, dtype_of(type))


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def descending(x, axis):
    """The stable order from the largest down, NaN being above all."""
    return np.argsort(-np.nan_to_num(x.astype(np.float64), nan=1e9, posinf=1e8), axis, "stable")


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def disassemble(source, target="vulkan1.2", **options):
    binary = mlir_spirv_ext.compile(source, target=target, **options).spirv
    return spirv_tool("spirv-dis", given=binary).decode()


def explanation(source, target=None, **options):
    program = mlir_spirv_ext.compile(source, target, explain_to=(told := io.StringIO()), **options)
    assert program.spirv == mlir_spirv_ext.compile(source, target, **options).spirv
    return told.getvalue()


def assert_same(got, want, label=""):
    """Equal in dtype, shape and bits, but for which NaN."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if any(got.dtype == format.dtype for format in FORMATS.values()):
        with np.errstate(invalid="ignore"):
            got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_array_equal(got, want, label)
        got, want = (np.signbit(x) & (x == 0) for x in (got, want))
    np.testing.assert_array_equal(got.astype(np.int64), want.astype(np.int64), label)


def assert_all_same(got, want):
    for number, (a, b) in enumerate(zip(got, want, strict=True)):
        assert_same(a, b, f"array {number}")


def assert_moves_whole_words(program):
    """No atomic, and no store of a type narrower than 32 bits."""
    code = list(instructions(program.spirv))
    type_int, type_float, type_pointer, store, atomics = 21, 22, 32, 62, range(227, 243)
    narrow = {x[0] for opcode, x in code if opcode in (type_int, type_float) and x[1] < 32}
    assert any(opcode == store for opcode, _ in code)
    assert not any(opcode in atomics for opcode, _ in code)
    assert not any(opcode == type_pointer and x[2] in narrow for opcode, x in code)
