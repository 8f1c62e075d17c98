"""Kernels print, and assert."""

import ctypes
import itertools

import numpy as np
import pytest
from support.checks import on_both_apis, on_each_set_of_features
from support.gpu_kernels import kernel

import mlir_spirv_ext
from mlir_spirv_ext import CompileError
from mlir_spirv_runtime import KernelAssertionError, ProgramError
from mlir_spirv_runtime._format.elements import ELEMENTS
from mlir_spirv_runtime._format.json_node import Node
from mlir_spirv_runtime._format.prints import Print, parse_print

CHECKED = kernel(
    "%x: memref<?xi32>",
    """%v = memref.load %x[%i] : memref<?xi32>
    %table = memref.get_global @limits : memref<2xi32>
    %low = memref.load %table[%c0] : memref<2xi32>
    %high = memref.load %table[%c1] : memref<2xi32>
    gpu.printf "x[%u] = %d\\n", %i, %v : index, i32
    %is_large = arith.cmpi sge, %v, %low : i32
    cf.assert %is_large, "too small"
    %is_small = arith.cmpi sle, %v, %high : i32
    cf.assert %is_small, "too large"
    """,
    (2, 1, 1),
    beside='memref.global "private" constant @limits : memref<2xi32> = dense<[-5, 5]>',
)


@on_both_apis
def test_a_kernel_prints_even_if_an_assertion_fails(build, target, capsys):
    k = build(CHECKED, target)["k"]
    for x, failure in ([1, -2, 3, 4], None), ([9, 0], "too large"), ([9, -9], "too small"):
        capsys.readouterr()
        if failure:
            with pytest.raises(KernelAssertionError, match=rf"k: .* line \d+ fails: {failure}"):
                k(np.int32(x), grid=1)
        else:
            k(np.int32(x), grid=2)
        lines = sorted(capsys.readouterr().out.splitlines())
        assert lines == [f"x[{i}] = {v}" for i, v in enumerate(x)]


@on_both_apis
def test_submitted_work_prints_at_the_next_wait(build, run_on, target, capsys):
    k, device = build(CHECKED, target)["k"], run_on(target)
    capsys.readouterr()
    for x in [1, 1], [7, 7]:
        k.submit(np.int32(x), grid=1)
    assert not capsys.readouterr().out
    with pytest.raises(KernelAssertionError, match="too large"):
        device.synchronize()
    device.synchronize()
    assert [line[-1] for line in capsys.readouterr().out.splitlines()] == list("1177")


@on_each_set_of_features
def test_each_type_prints_by_value(build, target, capsys):
    cases = [
        ("f8E4M3FN", -0.4375, "%g", "-0.4375"),
        ("f4E2M1FN", -6, "%.1f", "-6.0"),
        ("f8E8M0FNU", 2**-20, "%e", "9.536743e-07"),
        ("bf16", 3.140625, "%f", "3.140625"),
        ("f16", -np.inf, "%6G", "  -INF"),
        ("f32", 2**-149, "%g", "1.4013e-45"),
        ("i1", 1, "%d", "1"),
        ("i4", -3, "%d", "-3"),
        ("i8", -1, "%#x", "0xff"),
        ("i8", 65, "%c%%", "A%"),
        ("i16", -2, "%u", "65534"),
        ("i64", -(2**40), "%lld", "-1099511627776"),
        *[("f64", 0.1, "%.17g", "0.10000000000000001")] * (target != "vulkan1.1"),
    ]
    types, values, formats, texts = zip(*cases, strict=True)
    names = [f"%x{n}" for n in range(len(cases))]
    body = f'gpu.printf "é {"|".join(formats)}", {", ".join(names)} : {", ".join(types)}'
    k = build(kernel(", ".join(map("{}: {}".format, names, types)), body), target)["k"]
    capsys.readouterr()
    k(*values, grid=1)
    assert capsys.readouterr().out == f"é {'|'.join(texts)}"


def test_vector_print_writes_what_mlir_runners_do(build, capsys):
    body = """%v = vector.load %x[%c0, %c0] : memref<2x2xbf16>, vector<2x2xbf16>
      vector.print str "100% "
      vector.print %v : vector<2x2xbf16>
      vector.print punctuation <open>
      vector.print %n : i8 punctuation <comma>
      %odd = arith.trunci %n : i8 to i5
      vector.print %odd : i5 punctuation <comma>
      vector.print %c3 : index punctuation <close>"""
    k = build(kernel("%x: memref<2x2xbf16>, %n: i8", body))["k"]
    capsys.readouterr()
    k(np.array([[1, -0.5], [256, 0]], "bfloat16"), -7, grid=1)
    assert capsys.readouterr().out == "100% ( ( 1, -0.5 ), ( 256, 0 ) )\n( -7, -7, 3 )"


@on_both_apis
def test_functions_print_in_the_order_of_their_steps(build, target, capsys):
    source = """func.func @f(%x: tensor<?xi32>, %n: index) -> tensor<?xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0 : i32
      vector.print str "start\\n"
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<?xi32> {
        %z = arith.addi %y, %y : tensor<?xi32>
        %v = tensor.extract %z[%c0] : tensor<?xi32>
        gpu.printf "%d: %d\\n", %i, %v : index, i32
        %is_positive = arith.cmpi sgt, %v, %zero : i32
        cf.assert %is_positive, "not positive"
        scf.yield %z : tensor<?xi32>
      }
      return %r : tensor<?xi32>
    }"""
    f = build(source, target)["f"]
    capsys.readouterr()
    assert f(np.int32([3, 1]), 3).tolist() == [24, 8]
    assert capsys.readouterr().out == "start\n0: 6\n1: 12\n2: 24\n"
    with pytest.raises(KernelAssertionError, match="not positive"):
        f(np.int32([-1]), 1)
    assert capsys.readouterr().out == "start\n0: -2\n"


def test_the_body_of_a_linalg_op_prints(build, capsys):
    source = """func.func @f(%x: tensor<?xi32>) -> tensor<?xi32> {
      %r = linalg.map ins(%x : tensor<?xi32>) outs(%x : tensor<?xi32>) (%a: i32, %old: i32) {
        %b = arith.muli %a, %a : i32
        vector.print %b : i32
        linalg.yield %b : i32
      }
      return %r : tensor<?xi32>
    }"""
    f = build(source)["f"]
    capsys.readouterr()
    assert f(np.int32([1, 2, 3])).tolist() == [1, 4, 9]
    assert sorted(capsys.readouterr().out.split()) == ["1", "4", "9"]


def test_output_past_the_buffer_is_lost_with_a_warning(build, capsys):
    k = build(kernel("", 'gpu.printf "%d %d\\n", %i, %i : index, index', (64, 1, 1)))["k"]
    capsys.readouterr()
    with pytest.warns(RuntimeWarning, match="k printed more than its buffer holds"):
        k(grid=1500)
    pairs = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert len({a for a, b in pairs if a == b}) == len(pairs) == (2**18 - 2) // 3
    k(grid=1)
    assert len(capsys.readouterr().out.splitlines()) == 64


def test_formats_are_filled_as_the_c_library_fills_them():
    snprintf, text = ctypes.CDLL(None).snprintf, ctypes.create_string_buffer(512)
    integers = [ctypes.c_int(n) for n in (0, 7, 65, -300, -(2**31))]
    floats = [ctypes.c_double(x) for x in (0.0, -0.0, 2.5, -1e-5, 1e20, np.inf, -np.nan)]
    flags = ["".join(some) for n in range(3) for some in itertools.combinations("-+ #0", n)]
    letters = [*"diuoxXfFeEgG", "hhd", "hx"]
    for parts in itertools.product("%", flags, ["", "9"], ["", ".", ".3"], letters):
        format, is_float = "".join(parts), parts[-1].lower() in "feg"
        ours = Print(format, (ELEMENTS["f64" if is_float else "i32"],))
        for x in floats if is_float else integers:
            snprintf(text, len(text), format.encode(), x)
            assert ours.fill([x.value if is_float else x.value % 2**32]) == text.value, format


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('gpu.printf "%s", %i : index', "can have only the conversions"),
        ('gpu.printf "%f", %i : index', "needs a float for '%f'"),
        ('gpu.printf "%d %d", %i : index', "needs an integer for '%d'"),
        ('gpu.printf "none", %i : index', "has more values than its format takes"),
        ('%x = arith.constant 1 : i128\ngpu.printf "%d", %x : i128', "i128"),
    ],
)
def test_a_bad_format_is_refused(op, message):
    with pytest.raises(CompileError, match=message):
        mlir_spirv_ext.compile(kernel("", op))


@pytest.mark.parametrize("types", [[], ["f32"], ["i32", "i32"]])
def test_a_description_whose_types_do_not_suit_a_format_is_refused(types):
    with pytest.raises(ProgramError, match="do not suit its format"):
        parse_print(Node({"format": "%d%%", "types": types}, "prints[0]"))
