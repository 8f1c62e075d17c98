"""Odd integer widths, `spirv_ext.mix` and `spirv` ops in `gpu.func` kernels."""

import numpy as np
import pytest
from support.checks import assert_all_same, each, held_by, noise, on_every_target, zeros
from support.gpu_kernels import ONE, kernel, scoped, stores

from conformance.oracle import bits_of


@on_every_target
def test_integers_of_unusual_widths(build, target):
    wide = held_by(target, "i32 i64")[-1]
    widths = [n for n in (2, 3, 24, 31, 33, 48) if n < bits_of(wide)]
    body = "%v = memref.load %x[%i] : memref<?x$T>\n"
    for n in widths:
        body += f"""%a{n} = arith.trunci %v : $T to i{n}
          %b{n} = arith.muli %a{n}, %a{n} : i{n}
          %c_{n} = arith.minsi %a{n}, %b{n} : i{n}
          %r{n} = arith.extsi %c_{n} : i{n} to $T
          %d{n} = math.ctlz %b{n} : i{n}
          %z{n} = arith.extui %d{n} : i{n} to $T\n"""
    body += stores(" ".join(f"%r{n} %z{n}" for n in widths), "$T")
    x, out = noise(wide, 50), zeros(wide, 50, 2 * len(widths))
    source = kernel("%x: memref<?x$T>, %out: memref<?x?x$T>", body, (50, 1, 1))
    build(each(source, [wide]), target)["k"](x, out, grid=ONE)

    def expected(v, n):
        a, b = ((y + 2 ** (n - 1)) % 2**n - 2 ** (n - 1) for y in (v, v * v))
        return min(a, b), n - (b % 2**n).bit_length()

    assert out.tolist() == [[y for n in widths for y in expected(v, n)] for v in x.tolist()]


@on_every_target
def test_mix(build, target):
    fast = "fastmath<fast> : $V"
    forms = [
        "%r = spirv_ext.mix %x, %y, %a : $V",
        f"""%d = arith.subf %y, %x {fast}
        %p = arith.mulf %a, %d {fast}
        %r = arith.addf %p, %x {fast}""",
        f"""%one = arith.constant dense<1.0> : $V
        %rest = arith.subf %one, %a {fast}
        %p = arith.mulf %x, %rest {fast}
        %q = arith.mulf %y, %a {fast}
        %r = arith.addf %q, %p {fast}""",
    ]
    if target == "opencl":
        forms.append("%r = spirv.CL.mix %x, %y, %a : $V")
    body = "".join(
        f"%{name} = vector.load %in[%c{row}, %c0] : memref<3x4xf32>, $V\n"
        for row, name in enumerate("xya")
    )
    for row, form in enumerate(forms):
        body += scoped(f"{form}\nvector.store %r, %out[%c{row}, %c0] : memref<?x4xf32>, $V")
    source = kernel("%in: memref<3x4xf32>, %out: memref<?x4xf32>", body)
    x, y, a = data = np.float32([[1, -8, 16, 3], [5, 4, 2, 7], [0, 0.25, 0.5, 1]])
    out = zeros("f32", len(forms), 4)
    kernels = build(source.replace("$V", "vector<4xf32>"), target, assume_unit_interval=True)
    kernels["k"](data, out, grid=ONE)
    assert_all_same(out, [x + (y - x) * a] * len(forms))


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2", "vulkan1.4"])
def test_hand_written_find_msb(build, target):
    body = """
      %v = vector.load %x[%c0] : memref<4xi32>, vector<3xi32>
      %s = memref.load %x[%c3] : memref<4xi32>
      %w = spirv.GL.FindUMsb %v : vector<3xi32>
      %r = spirv.GL.FindUMsb %s : i32
      vector.store %w, %x[%c0] : memref<4xi32>, vector<3xi32>
      memref.store %r, %x[%c3] : memref<4xi32>"""
    x = np.int32([0, 1, -1, 1000])
    build(kernel("%x: memref<4xi32>", body), target)["k"](x, grid=ONE)
    assert x.tolist() == [-1, 0, 31, 9]
