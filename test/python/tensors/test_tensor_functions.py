"""Values of hand-written tensor functions, for which the compiler picks the schedule."""

import re
from functools import reduce

import numpy as np
import pytest
from support.checks import (
    assert_all_same,
    assert_moves_whole_words,
    assert_same,
    changed,
    each,
    held_by,
    noise,
    on_each_set_of_features,
    on_every_target,
    whole,
)

import mlir_spirv_ext
from conformance.formats import FORMATS
from conformance.inputs import moderate, nearest
from conformance.oracle import dtype_of
from conformance.sums import ordered_sum
from mlir_spirv_runtime import ArgumentValueError

F8, F4, E8 = "f8E4M3FN", "f4E2M1FN", "f8E8M0FNU"


def function(arguments, body, results, name="f"):
    """`<?x4xf32>` is short for a tensor type, and `results` lists values as `%r: type`."""
    names, types = zip(*(result.split(":") for result in results.split(",")), strict=True)
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(4))
    text = f"""func.func @{name}({arguments}) -> ({",".join(types)}) {{
      {constants}
      {body}
      return {",".join(names)} : {",".join(types)}
    }}\n"""
    return re.sub(r"(?<!\w)<((?:[?\d]+x)*(?:\$T|[fib]\w+))>", r"tensor<\1>", text)


def generic(maps, reduced=""):
    """The head of a `linalg.generic`, from maps such as "ik,k,i" and the loops that reduce."""
    loops = sorted(set(maps) - {","})
    maps = [f"affine_map<({','.join(loops)}) -> ({','.join(map)})>" for map in maps.split(",")]
    kinds = ['"reduction"' if loop in reduced else '"parallel"' for loop in loops]
    return (
        f"linalg.generic {{indexing_maps = [{','.join(maps)}], "
        f"iterator_types = [{','.join(kinds)}]}}"
    )


@on_every_target
def test_elementwise_at_any_length_moves_whole_words(build, target):
    types = [F4, "f6E2M3FN", F8, "bf16"]
    body = each("%y_$T = arith.truncf %x : <?xf32> to <?x$T>", types)
    body += "\n%less = arith.cmpf olt, %b, %y_bf16 : <?xbf16>"
    source = function(
        "%x: <?xf32>, %b: <?xbf16>", body, each("%y_$T: <?x$T>,", types) + "%less: <?xi1>"
    )
    assert_moves_whole_words(mlir_spirv_ext.compile(source, target=target))
    run = build(source, target)["f"]
    for length in (0, 1, 7, 8, 9, 255, 2049, 70001):
        x, b = moderate("f32", length, 1), moderate("bf16", length, 2)
        want = [x.astype(dtype_of(type)) for type in types]
        assert_all_same(run(x, b), [*want, b < want[-1]])


@on_every_target
def test_ranks_and_scalars(build, target):
    wide = held_by(target, "i32 i64")[-1]
    arguments = f"%point: <{F8}>, %none: <0x3xi8>, %many: <2x?x1x?x3x{F4}>, %s: {F8}, %n: {wide}"
    body = f"""
      %splat = tensor.splat %s : <{F8}>
      %sum = arith.addf %point, %splat : <{F8}>
      %scalar = tensor.extract %sum[] : <{F8}>
      %empty = arith.extsi %none : <0x3xi8> to <0x3xi16>
      %negated = arith.negf %many : <2x?x1x?x3x{F4}>
      %square = arith.muli %n, %n : {wide}
      %size = tensor.dim %many, %c3 : <2x?x1x?x3x{F4}>"""
    results = f"""%sum: <{F8}>, %scalar: {F8}, %empty: <0x3xi16>, %negated: <2x?x1x?x3x{F4}>,
        %negated: <2x?x1x?x3x{F4}>, %square: {wide}, %size: index, %point: <{F8}>"""
    run = build(function(arguments, body, results), target)["f"]
    point, none = np.array(1.5, dtype_of(F8)), np.zeros((0, 3), np.int8)
    total, square = np.array(3.5, point.dtype), np.array(-70001, dtype_of(wide)) ** 2
    for rows in (0, 3):
        many = noise(F4, 2, rows, 1, 5, 3)
        want = [total, total, none.astype(np.int16), -many, -many, square, np.int32(5), point]
        assert_all_same(run(point, none, many, 2.0, -70001), want)


@on_every_target
def test_a_round_trip_through_a_float_rounds(build, target):
    # Drivers cancel the two casts unless they are told not to.
    types = held_by(target, "i32 i64")
    body = """%f_$T = arith.sitofp %x_$T : <?x$T> to <?xf32>
      %y_$T = arith.fptosi %f_$T : <?xf32> to <?x$T>"""
    arguments, results = (each(f"%{name}_$T: <?x$T>", types, ",") for name in "xy")
    run = build(function(arguments, each(body, types), results + ", %f_i32: <?xf32>"), target)["f"]
    inputs = [np.array([2**24 + 1, -(2**30) - 65], dtype_of(type)) for type in types]
    rounded = np.float32([2**24, -(2**30) - 128])
    assert_all_same(run(*inputs), [*(rounded.astype(x.dtype) for x in inputs), rounded])


@on_every_target
def test_more_workgroups_than_one_axis_allows(build, target):
    # A sum along rows takes a workgroup for each.
    body = """
      %rows = tensor.dim %x, %c0 : <?x?xi8>
      %zero = arith.constant 0 : i8
      %start = tensor.splat %zero[%rows] : <?xi8>
      %sum = linalg.reduce { arith.addi } ins(%x : <?x?xi8>) outs(%start : <?xi8>)
          dimensions = [1]"""
    x = noise("i8", 65537, 3)
    run = build(function("%x: <?x?xi8>", body, "%sum: <?xi8>"), target)["f"]
    assert_same(run(x), x.sum(1, dtype=np.int8))


def test_elementwise_on_more_workgroups_than_one_axis_allows(vulkan):
    # Workgroups of the usual size would need a larger buffer than lavapipe has.
    target = """#spirv.target_env<#spirv.vce<v1.3, [Shader], []>, #spirv.resource_limits<
        max_compute_workgroup_invocations = 1, max_compute_workgroup_size = [1, 1, 1]>>"""
    source = function("%x: <?xi32>", "%y = arith.trunci %x : <?xi32> to <?xi8>", "%y: <?xi8>")
    program = mlir_spirv_ext.compile(source, target=target)
    assert b'"workgroup_size":[1,1,1]' in program.spirv
    x = noise("i32", 65536 * 16 + 5)
    assert_same(vulkan.load(program)["f"](x), x.astype(np.int8))


# Each makes %r of the matrix %x, of %m rows and %n columns, the row %v, %s, and an index %k of 1.
MOVES = {
    "transpose": (
        """%e = tensor.empty(%n, %m) : $X
        %r = linalg.transpose ins(%x : $X) outs(%e : $X) permutation = [1, 0]""",
        "$X",
        lambda x, v, s: x.T,
    ),
    "broadcast": (
        """%e = tensor.empty(%m, %n) : <?x3x?x$T>
        %r = linalg.broadcast ins(%x : $X) outs(%e : <?x3x?x$T>) dimensions = [1]""",
        "<?x3x?x$T>",
        lambda x, v, s: x[:, None].repeat(3, 1),
    ),
    "row where the index says": (
        f"""%r = {generic("j,ij")} ins(%v : <?x$T>) outs(%x : $X) {{
        ^bb0(%a: $T, %old: $T):
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          %above = arith.cmpi ult, %i, %j : index
          %b = arith.select %above, %a, %old : $T
          linalg.yield %b : $T
        }} -> $X""",
        "$X",
        lambda x, v, s: np.where(np.tri(*x.shape, dtype=bool), x, v),
    ),
    "reshape": (
        """%t = tensor.empty(%n, %m) : $X
        %u = linalg.transpose ins(%x : $X) outs(%t : $X) permutation = [1, 0]
        %flat = tensor.collapse_shape %u [[0, 1]] : $X into <?x$T>
        %r = tensor.expand_shape %flat [[0, 1, 2]] output_shape [%m, 1, %n]
            : <?x$T> into <?x1x?x$T>""",
        "<?x1x?x$T>",
        lambda x, v, s: x.T.reshape(len(x), 1, -1),
    ),
    "strided slice": (
        """%half = arith.divui %n, %c2 : index
        %r = tensor.extract_slice %x[%k, 1] [2, %half] [1, 2] : $X to <2x?x$T>""",
        "<2x?x$T>",
        lambda x, v, s: x[1:3, 1::2],
    ),
    "column": (
        "%r = tensor.extract_slice %x[0, %k] [%m, 1] [1, 1] : $X to <?x$T>",
        "<?x$T>",
        lambda x, v, s: x[:, 1],
    ),
    "insert": (
        """%a = tensor.insert_slice %v into %x[%k, 0] [1, %n] [1, 1] : <?x$T> into $X
        %two = tensor.from_elements %s, %s : <2x$T>
        %b = tensor.insert_slice %two into %a[0, 1] [2, 1] [2, 1] : <2x$T> into $X
        %r = tensor.insert %s into %b[%c2, %c0] : $X""",
        "$X",
        lambda x, v, s: changed(changed(x, 1, v), ([0, 2, 2], [1, 1, 0]), s),
    ),
    "pad": (
        """%r = tensor.pad %x low[%k, 2] high[0, 3] {
        ^bb0(%i: index, %j: index):
          tensor.yield %s : $T
        } : $X to $X""",
        "$X",
        lambda x, v, s: np.pad(x, [(1, 0), (2, 3)], constant_values=s),
    ),
    "concat": (
        """%f = linalg.fill ins(%s : $T) outs(%x : $X) -> $X
        %r = tensor.concat dim(1) %x, %f, %x : ($X, $X, $X) -> $X""",
        "$X",
        lambda x, v, s: np.concatenate([x, np.full_like(x, s), x], 1),
    ),
    "gather from a computed tensor": (
        """%negated = arith.negf %v : <?x$T>
        %r = tensor.generate %m {
        ^bb0(%i: index):
          %square = arith.muli %i, %i : index
          %j = arith.remui %square, %n : index
          %a = tensor.extract %negated[%j] : <?x$T>
          tensor.yield %a : $T
        } : <?x$T>""",
        "<?x$T>",
        lambda x, v, s: -v[np.arange(len(x)) ** 2 % len(v)],
    ),
    "constants": (
        """%table = arith.constant dense<[[0.5, -6.0], [1.5, -0.0], [3.0, 1.0]]> : <3x2x$T>
        %corner = tensor.extract_slice %x[0, 0] [3, 2] [1, 1] : $X to <3x2x$T>
        %which = arith.constant dense<[[true, false], [true, true], [false, true]]> : <3x2xi1>
        %r = arith.select %which, %table, %corner : <3x2xi1>, <3x2x$T>""",
        "<3x2x$T>",
        lambda x, v, s: np.array([[0.5, x[0, 1]], [1.5, -0.0], [x[2, 0], 1]]).astype(x.dtype),
    ),
}


@on_each_set_of_features
@pytest.mark.parametrize("type", [F4, "bf16"])
def test_moves(build, target, type):
    sizes = "%m = tensor.dim %x, %c0 : $X\n%n = tensor.dim %x, %c1 : $X\n"
    arguments = "%x: $X, %v: <?x$T>, %s: $T, %k: index"
    source = "".join(
        function(arguments, sizes + body, f"%r: {result}", f'"{name}"')
        for name, (body, result, _) in MOVES.items()
    )
    kernels = build(each(source.replace("$X", "tensor<?x?x$T>"), [type]), target)
    for shape in [(3, 2), (5, 7), (8, 16), (37, 129)]:
        x, v, s = noise(type, *shape), noise(type, shape[1], seed=1), dtype_of(type).type(-3)
        for name, (_, _, move) in MOVES.items():
            assert_same(kernels[name](x, v, s, 1), move(x, v, s), f"{name} {shape}")


@on_every_target
def test_named_ops_control_flow_and_calls(build, target):
    type = "<?x3xbf16>"
    square = function(f"%a: {type}", f"%r = arith.mulf %a, %a : {type}", f"%r: {type}", "square")
    body = """
      %sum = linalg.add ins(%x, %y : $X, $X) outs(%x : $X) -> $X
      %top = linalg.elementwise kind=#linalg.elementwise_kind<max_signed>
          ins(%sum, %y : $X, $X) outs(%x : $X) -> $X
      %mapped = linalg.map { arith.subf } ins(%top, %x : $X, $X) outs(%x : $X)
      %a, %b = scf.for %i = %c0 to %trips step %c1 iter_args(%p = %mapped, %q = %y) -> ($X, $X) {
        %odd = arith.index_cast %i : index to i1
        %next = scf.if %odd -> $X {
          %s = func.call @square(%p) : ($X) -> $X
          scf.yield %s : $X
        } else {
          %s = linalg.sub ins(%p, %q : $X, $X) outs(%x : $X) -> $X
          scf.yield %s : $X
        }
        scf.yield %q, %next : $X, $X
      }"""
    arguments = f"%x: {type}, %y: {type}, %trips: index"
    source = function(arguments, body.replace("$X", type), f"%a: {type}, %b: {type}")
    run = build(square.replace("func.func", "func.func private") + source, target)["f"]
    x, y = (moderate("bf16", 33, seed, 2).reshape(11, 3) for seed in (1, 2))
    p, q = np.maximum(x + y, y) - x, y
    for trips in range(5):
        assert_all_same(run(x, y, trips), [p, q])
        p, q = q, p * p if trips % 2 else p - q


def reduction(op, type, shape, dimensions, name):
    """Reduces `%x` into `%start`; `shape` has a `?` for each dynamic size."""
    source, kept = (
        "<" + "".join(f"{size}x" for d, size in enumerate(shape) if d not in dropped) + type + ">"
        for dropped in ((), dimensions)
    )
    body = f"""%r = linalg.reduce ins(%x : {source}) outs(%start : {kept})
          dimensions = {list(dimensions)} (%a: {type}, %b: {type}) {{
        %c = arith.{op.replace(" ", " %a, %b ", 1) if " " in op else op + " %a, %b"} : {type}
        linalg.yield %c : {type}
      }}"""
    return function(f"%x: {source}, %start: {kept}", body, f"%r: {kept}", name)


def fractions(type, *shape):
    return moderate(type, int(np.prod(shape)), 5, 3).reshape(shape)


REASSOC = "addf fastmath<reassoc>"
MATRICES = [(1, 1), (3, 0), (0, 3), (5, 67), (4, 256), (2, 4099), (130, 9)]
# The op, NumPy's, the type, its input, the declared shape, the dimensions, and the shapes to try.
REDUCTIONS = [
    ("addf", np.add, "f32", fractions, "??", (1,), MATRICES),
    ("addf", np.add, "bf16", fractions, "??", (0,), MATRICES),
    ("addf", np.add, "f8E5M2", fractions, ("?", 5), (1,), [(0, 5), (67, 5)]),
    (REASSOC, np.add, "f32", whole, "??", (1,), MATRICES),
    (REASSOC, np.add, "f32", whole, "??", (0, 1), MATRICES),
    ("maximumf", np.maximum, F8, noise, (7, 100), (1,), [(7, 100)]),
    ("minnumf", np.fmin, "bf16", fractions, "?", (0,), [(0,), (1,), (100001,)]),
    ("xori", np.bitwise_xor, "i4", noise, ("?", 3, "?"), (0, 2), [(5, 3, 21), (2, 3, 64)]),
    ("maxsi", np.maximum, "i16", noise, (3, "?", 5), (1,), [(3, 70, 5)]),
    ("ori", np.logical_or, "i1", lambda _, *s: noise("i8", *s) == 7, "??", (1,), MATRICES),
]


@on_each_set_of_features
def test_reductions(build, target):
    source = "".join(
        reduction(op, type, declared, dimensions, f"f{number}")
        for number, (op, _, type, _, declared, dimensions, _) in enumerate(REDUCTIONS)
    )
    kernels = build(source, target)
    for number, (op, combine, type, make, _, dimensions, shapes) in enumerate(REDUCTIONS):
        for shape in shapes:
            x = make(type, *shape)
            kept = [size for d, size in enumerate(shape) if d not in dimensions]
            start = whole(type, *kept, low=2, high=3)
            steps = np.moveaxis(x, dimensions, range(len(dimensions)))
            steps = steps.reshape(int(np.prod(steps.shape[: len(dimensions)])), *kept)
            with np.errstate(invalid="ignore"):
                if op.startswith("addf"):
                    want = ordered_sum(start, np.moveaxis(steps, 0, -1))
                else:
                    want = reduce(combine, steps, start).astype(x.dtype)
            assert_same(kernels[f"f{number}"](x, start), want, f"{op} {type} {shape}")


@on_each_set_of_features
def test_argmax_and_a_reduction_of_a_reduction(build, target):
    body = f"""
      %rows = tensor.dim %x, %c0 : <?x?x{F8}>
      %lowest = arith.constant -448.0 : {F8}
      %tops = tensor.splat %lowest[%rows] : <?x{F8}>
      %places = tensor.splat %c0[%rows] : <?xindex>
      %top, %place = {generic("ij,i,i", "j")} ins(%x : <?x?x{F8}>)
          outs(%tops, %places : <?x{F8}>, <?xindex>) {{
      ^bb0(%a: {F8}, %best: {F8}, %at: index):
        %j = linalg.index 1 : index
        %wins = arith.cmpf ogt, %a, %best : {F8}
        %b = arith.select %wins, %a, %best : {F8}
        %c = arith.select %wins, %j, %at : index
        linalg.yield %b, %c : {F8}, index
      }} -> (<?x{F8}>, <?xindex>)
      %below = {generic("i,ij")} ins(%top : <?x{F8}>) outs(%x : <?x?x{F8}>) {{
      ^bb0(%t: {F8}, %a: {F8}):
        %d = arith.subf %a, %t : {F8}
        linalg.yield %d : {F8}
      }} -> <?x?x{F8}>
      %start = tensor.splat %lowest : <{F8}>
      %all = linalg.reduce {{ arith.maximumf }} ins(%top : <?x{F8}>) outs(%start : <{F8}>)
          dimensions = [0]"""
    results = f"%top: <?x{F8}>, %place: <?xindex>, %below: <?x?x{F8}>, %all: <{F8}>"
    run = build(function(f"%x: <?x?x{F8}>", body, results), target)["f"]
    for shape in [(1, 1), (7, 33), (66, 160)]:
        x = fractions(F8, *shape)
        place = x.astype(np.float32).argmax(1).astype(np.int32)
        assert_all_same(run(x), [x.max(1), place, x - x.max(1)[:, None], x.max()])


@on_every_target
@pytest.mark.parametrize(
    ("type", "columns", "flags"),
    [
        (F8, "?", "reassoc,contract"),
        (F4, 1001, "reassoc"),
        ("bf16", 512, "fast"),
        (F8, "?", "none"),
    ],
)
def test_matrix_times_vector(build, target, type, columns, flags):
    matrix, vector = f"<?x{columns}x{type}>", f"<{columns}xf32>"
    body = f"""%r = {generic("ik,k,i", "k")} ins(%w, %x : {matrix}, {vector}) outs(%y : <?xf32>) {{
      ^bb0(%a: {type}, %b: f32, %sum: f32):
        %wide = arith.extf %a : {type} to f32
        %product = arith.mulf %wide, %b fastmath<{flags}> : f32
        %next = arith.addf %sum, %product fastmath<{flags}> : f32
        linalg.yield %next : f32
      }} -> <?xf32>"""
    source = function(f"%w: {matrix}, %x: {vector}, %y: <?xf32>", body, "%r: <?xf32>")
    run = build(source, target)["f"]
    for rows in (1, 6, 64):
        for k in [0, 1, 48, 333, 4096] if columns == "?" else [columns]:
            w, x, y = whole(type, rows, k), whole("f32", k, seed=1), whole("f32", rows) + 0.5
            assert_same(run(w, x, y), w.astype(np.float32) @ x + y, f"{rows}x{k}")


# An index into a vector of 200 from the loops of a 6x32 matrix.
INDEX_MAPS = [
    "(i * 32 + j) floordiv 16",
    "j floordiv 3 + i",
    "j mod 5",
    "199 - j - i * 32",
    "j * 2 + i * 3 + 1",
    "7",
]


@on_every_target
def test_indexing_maps_with_arithmetic(build, target):
    maps = [f"affine_map<(i, j) -> ({index})>" for index in INDEX_MAPS]
    maps += ["affine_map<(i, j) -> (i, j)>"] * len(maps)
    numbers = range(len(INDEX_MAPS))

    def listed(item):
        return ", ".join(item.format(n) for n in numbers)

    body = f"""%e = tensor.empty() : <6x32x{F4}>
      {listed("%r{}")} = linalg.generic
          {{indexing_maps = [{", ".join(maps)}], iterator_types = ["parallel", "parallel"]}}
          ins({listed("%v")} : {listed(f"<?x{F4}>")})
          outs({listed("%e")} : {listed(f"<6x32x{F4}>")}) {{
      ^bb0({listed("%a{}: " + F4)}, {listed("%b{}: " + F4)}):
        linalg.yield {listed("%a{}")} : {listed(F4)}
      }} -> ({listed(f"<6x32x{F4}>")})"""
    run = build(function(f"%v: <?x{F4}>", body, listed("%r{}: " + f"<6x32x{F4}>")), target)["f"]
    v, (i, j) = noise(F4, 200), np.indices((6, 32))
    indices = [
        (i * 32 + j) // 16,
        j // 3 + i,
        j % 5,
        199 - j - i * 32,
        j * 2 + i * 3 + 1,
        j * 0 + 7,
    ]
    assert_all_same(run(v), [v[index] for index in indices])
    with pytest.raises(ArgumentValueError, match="reads past the end"):
        run(v[:199])


@on_every_target
def test_one_scale_for_a_whole_tensor(build, target):
    body = f"""
      %zero = arith.constant dense<0.0> : <bf16>
      %sizes = math.absf %x : <?x?xbf16>
      %all = linalg.reduce {{ arith.maxnumf }} ins(%sizes : <?x?xbf16>) outs(%zero : <bf16>)
          dimensions = [0, 1]
      %top = tensor.extract %all[] : <bf16>
      %limit = arith.constant 256.0 : bf16
      %scale = arith.divf %top, %limit : bf16
      %scales = linalg.fill ins(%scale : bf16) outs(%x : <?x?xbf16>) -> <?x?xbf16>
      %scaled = arith.divf %x, %scales : <?x?xbf16>
      %q = arith.truncf %scaled : <?x?xbf16> to <?x?x{F8}>
      %codes = tensor.bitcast %q : <?x?x{F8}> to <?x?xi8>"""
    run = build(function("%x: <?x?xbf16>", body, "%codes: <?x?xi8>, %scale: bf16"), target)["f"]
    for shape in [(1, 1), (33, 77), (64, 512)]:
        x = fractions("bf16", *shape)
        scale = np.abs(x).max() / x.dtype.type(256)
        assert_all_same(run(x), [(x / scale).astype(dtype_of(F8)).view(np.int8), scale])


@on_every_target
def test_results_of_one_reduction_in_different_layouts(build, target):
    body = f"""%sum, %top = {generic("ijk,ij,ji", "k")} ins(%x : <3x5x?xi8>)
          outs(%a, %b : <3x5xi32>, <5x3xi8>) {{
      ^bb0(%term: i8, %total: i32, %best: i8):
        %wide = arith.extsi %term : i8 to i32
        %next = arith.addi %total, %wide : i32
        %better = arith.maxsi %term, %best : i8
        linalg.yield %next, %better : i32, i8
      }} -> (<3x5xi32>, <5x3xi8>)"""
    arguments = "%x: <3x5x?xi8>, %a: <3x5xi32>, %b: <5x3xi8>"
    run = build(function(arguments, body, "%sum: <3x5xi32>, %top: <5x3xi8>"), target)["f"]
    for length in (2, 4001):
        x, a, b = noise("i8", 3, 5, length), whole("i32", 3, 5), noise("i8", 5, 3)
        assert_all_same(run(x, a, b), [a + x.sum(2, np.int32), np.maximum(b, x.max(2).T)])


@on_every_target
def test_named_contractions(build, target):
    body = """
      %product = linalg.matmul ins(%a, %b : <?x?xi8>, <?x5xi8>) outs(%c : <?x5xi32>) -> <?x5xi32>
      %taps = arith.constant dense<[1, -2, 3]> : <3xi8>
      %start = arith.constant dense<7> : <9xi32>
      %filtered = linalg.conv_1d ins(%v, %taps : <11xi8>, <3xi8>) outs(%start : <9xi32>) -> <9xi32>
      %zero = arith.constant dense<0> : <i32>
      %dot = linalg.dot ins(%v, %v : <11xi8>, <11xi8>) outs(%zero : <i32>) -> <i32>"""
    arguments = "%a: <?x?xi8>, %b: <?x5xi8>, %c: <?x5xi32>, %v: <11xi8>"
    results = "%product: <?x5xi32>, %filtered: <9xi32>, %dot: <i32>"
    inputs = noise("i8", 6, 71), noise("i8", 71, 5), whole("i32", 6, 5), noise("i8", 11)
    a, b, c, v = (x.astype(np.int32) for x in inputs)
    want = [a @ b + c, np.correlate(v, np.int32([1, -2, 3])) + 7, v @ v]
    assert_all_same(build(function(arguments, body, results), target)["f"](*inputs), want)


@on_every_target
@pytest.mark.parametrize("type", [F8, "f6E3M2FN", F4])
def test_mx_quantise_and_back(build, target, type):
    headroom = 2.0 ** -np.floor(np.log2(FORMATS[type].max))
    quantise = f"""
      %blocks = tensor.dim %x, %c0 : <?x32xf32>
      %zero = arith.constant 0.0 : f32
      %headroom = arith.constant {headroom:.20f} : f32
      %zeros = tensor.splat %zero[%blocks] : <?xf32>
      %sizes = math.absf %x : <?x32xf32>
      %top = linalg.reduce {{ arith.maximumf }} ins(%sizes : <?x32xf32>) outs(%zeros : <?xf32>)
          dimensions = [1]
      %factor = tensor.splat %headroom[%blocks] : <?xf32>
      %lowered = arith.mulf %top, %factor : <?xf32>
      %scale = arith.truncf %lowered toward_zero : <?xf32> to <?x{E8}>
      %e = tensor.empty(%blocks) : <?x32x$T>
      %q = {generic("ij,i,ij")} ins(%x, %scale : <?x32xf32>, <?x{E8}>) outs(%e : <?x32x$T>) {{
      ^bb0(%a: f32, %s: {E8}, %unused: $T):
        %b = arith.scaling_truncf %a, %s {{spirv_ext.saturate}} : f32, {E8} to $T
        linalg.yield %b : $T
      }} -> <?x32x$T>"""
    restore = f"""
      %blocks = tensor.dim %q, %c0 : <?x32x$T>
      %e = tensor.empty(%blocks) : <?x32x{E8}>
      %s = linalg.broadcast ins(%scale : <?x{E8}>) outs(%e : <?x32x{E8}>) dimensions = [1]
      %x = arith.scaling_extf %q, %s : <?x32x$T>, <?x32x{E8}> to <?x32xf32>"""
    packed = f"%q: <?x32x$T>, %scale: <?x{E8}>"
    source = function("%x: <?x32xf32>", quantise, packed, "quantise")
    source += function(packed, restore, "%x: <?x32xf32>", "restore")
    kernels = build(each(source, [type]), target)
    for blocks in (0, 1, 3, 1027):
        x = (
            moderate("f32", blocks * 32, 1, 4).reshape(-1, 32)
            * moderate("f32", blocks, 2, 40)[:, None]
        )
        scale = np.ldexp(np.float32(headroom), np.frexp(np.abs(x).max(1))[1] - 1)
        q = (x / scale[:, None]).clip(-FORMATS[type].max, FORMATS[type].max).astype(dtype_of(type))
        assert_all_same(kernels["quantise"](x), [q, nearest(E8, scale)])
        restored = q.astype(np.float32) * scale[:, None]
        assert_same(kernels["restore"](q, nearest(E8, scale)), restored)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = arith.addi %x, %y : <?xi8>", "'arith.addi' at line 6 needs equal sizes"),
        (
            "%r = linalg.add ins(%x, %x : <?xi8>, <?xi8>) outs(%y : <?xi8>) -> <?xi8>",
            "'linalg.add' at line 6 needs equal sizes",
        ),
        (
            """%m = tensor.dim %x, %c0 : <?xi8>
            %n = tensor.dim %y, %c0 : <?xi8>
            %same = arith.cmpi eq, %m, %n : index
            cf.assert %same, "lengths differ"
            %r = arith.addi %x, %x : <?xi8>""",
            "lengths differ",
        ),
        ("%r = tensor.extract_slice %x[3] [%c3] [1] : <?xi8> to <?xi8>", "reaches past the end"),
        (
            """%n = tensor.dim %x, %c0 : <?xi8>
            %half = arith.divui %n, %c2 : index
            %pairs = tensor.expand_shape %x [[0, 1]] output_shape [%half, 2] : <?xi8> into <?x2xi8>
            %r = tensor.collapse_shape %pairs [[0, 1]] : <?x2xi8> into <?xi8>""",
            "'tensor.expand_shape' at line 8 needs a size",
        ),
        (
            """%four = tensor.cast %x : <?xi8> to <4xi8>
            %r = tensor.cast %four : <4xi8> to <?xi8>""",
            "'tensor.cast' at line 6 needs equal sizes",
        ),
    ],
)
def test_shapes_that_do_not_fit_raise(build, body, message):
    run = build(function("%x: <?xi8>, %y: <?xi8>", body, "%r: <?xi8>"))["f"]
    with pytest.raises(ArgumentValueError, match=message):
        run(noise("i8", 5), noise("i8", 6))
