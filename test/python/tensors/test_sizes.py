"""The host and the device agree on sizes and offsets, or the kernel does not launch."""

import itertools
import operator
import random

import numpy as np
import pytest
from support.checks import on_every_target

from mlir_spirv_runtime import ArgumentValueError

X = np.arange(16, dtype=np.int32)
RELATIONS = ["eq", "ne", *map("".join, itertools.product("su", ["lt", "le", "gt", "ge"]))]


def sliced(body, type="index"):
    """`x[n + 4 : n + 4 + (n + 4)]`, for the `%n` that `body` makes of `%a` and `%b`."""
    return f"""func.func @f(%x: tensor<?xi32>, %a: $T, %b: $T) -> tensor<?xi32> {{
      %c4 = arith.constant 4 : $T
      {body}
      %sum = arith.addi %n, %c4 : $T
      %k = arith.index_cast %sum : $T to index
      %r = tensor.extract_slice %x[%k][%k][1] : tensor<?xi32> to tensor<?xi32>
      return %r : tensor<?xi32> }}""".replace("$T", type).replace(
        "arith.index_cast %sum : index to index", "affine.apply affine_map<(i) -> (i)>(%sum)"
    )


def check(kernel, reference, least=-3):
    for a, b in itertools.product(range(least, 4), repeat=2):
        k = reference(a, b) + 4
        assert kernel(X, a, b).tolist() == X[k : 2 * k].tolist(), (a, b)


@on_every_target
@pytest.mark.parametrize(
    ("op", "reference", "least"),
    [
        ("arith.minsi %a, %b : index", min, -3),
        ("arith.maxsi %a, %b : index", max, -3),
        ("arith.minui %a, %b : index", min, 0),
        ("index.maxu %a, %b", max, 0),
        ("affine.min affine_map<(a, b) -> (a, -b, 2)>(%a, %b)", lambda a, b: min(a, -b, 2), -3),
        (
            "affine.max affine_map<(a)[b] -> (a, b floordiv 2)>(%a)[%b]",
            lambda a, b: max(a, b // 2),
            -3,
        ),
    ],
)
def test_extrema(build, target, op, reference, least):
    check(build(sliced(f"%n = {op}"), target)["f"], reference, least)


@pytest.mark.parametrize("relation", RELATIONS)
def test_a_choice(build, relation):
    body = f"%c = arith.cmpi {relation}, %a, %b : i32\n %n = arith.select %c, %a, %c4 : i32"
    holds = getattr(operator, relation[-2:])
    least = 0 if relation[0] == "u" else -3
    check(build(sliced(body, "i32"))["f"], lambda a, b: a if holds(a, b) else 4, least)


@pytest.mark.parametrize(
    ("body", "a", "b", "n"),
    [
        ("%p = arith.muli %a, %a : i32\n %n = arith.divui %p, %b : i32", 2**16, 2**30, 0),
        ("%p = arith.muli %a, %a : i32\n %n = arith.remui %p, %b : i32", 2**16, 3, 0),
        ("%p = arith.muli %a, %a : i32\n %n = arith.minsi %p, %b : i32", 2**16, 1, 0),
        ("%n = arith.ceildivsi %a, %b : i32", 2**31 - 1, 2**30, 2),
        ("%n = arith.minsi %a, %b : i32", 2**31 - 1, -2, -2),
        ("%n = arith.minui %a, %b : i32", -1, 2, 2),
    ],
)
def test_the_host_wraps_around_as_the_types_say(build, body, a, b, n):
    assert build(sliced(body, "i32"))["f"](X, a, b).tolist() == X[n + 4 :][: n + 4].tolist()


def test_a_division_by_zero_does_not_launch(build):
    body = "%p = arith.muli %b, %b : i32\n %n = arith.divui %a, %p : i32"
    with pytest.raises(ArgumentValueError, match="has a size or an offset"):
        build(sliced(body, "i32"))["f"](X, 5, 2**16)


def test_an_assertion_on_sizes(build):
    body = """%n = arith.addi %a, %b : index
      %ordered = arith.cmpi slt, %a, %b : index
      %small = arith.cmpi sle, %n, %c4 : index
      %both = arith.andi %ordered, %small : i1
      cf.assert %both, "out of order" """
    f = build(sliced(body))["f"]
    assert f(X, -3, 0).tolist() == [1]
    for a, b in (1, 1), (2, 3):
        with pytest.raises(ArgumentValueError, match="out of order"):
            f(X, a, b)


# `$n` is an earlier value, `$p` a positive one.
STEPS = {
    "addi $n, $n": operator.add,
    "subi $n, $n": operator.sub,
    "muli $n, $n": operator.mul,
    "minsi $n, $n": min,
    "maxsi $n, $n": max,
    "floordivsi $n, $p": operator.floordiv,
    "ceildivsi $n, $p": lambda a, b: -(-a // b),
}


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic(build, seed):
    generator = random.Random(seed)
    lines, steps, names = ["%c3 = arith.constant 3 : i32"], [], ["%a", "%b", "%c3", "%c4"]
    for number in range(3):
        form = generator.choice(list(STEPS))
        operands = names[-1] if number else "%a", generator.choice(names)
        if "$p" in form:
            operands = operands[0], generator.choice(["%c3", "%c4"])
        elif generator.random() < 0.5:
            operands = operands[::-1]
        names.append(f"%v{number}")
        lines.append(f"{names[-1]} = arith.{form.split()[0]} {', '.join(operands)} : i32")
        steps.append((names[-1], STEPS[form], operands))
    f = build(sliced("\n".join(lines).replace("%v2", "%n"), "i32"))["f"]
    x = np.arange(1000, dtype=np.int32)
    for a, b in itertools.product(range(-3, 4), repeat=2):
        values = {"%a": a, "%b": b, "%c3": 3, "%c4": 4}
        for name, function, operands in steps:
            values[name] = function(*map(values.get, operands))
        k = values["%v2"] + 4
        if k >= 0:
            assert f(x, a, b).tolist() == x[k : 2 * k].tolist(), (a, b, lines)
        else:
            with pytest.raises(ArgumentValueError):
                f(x, a, b)


def test_the_host_compares_negative_indices_as_unsigned(build):
    source = """func.func @f(%x: tensor<?xi32>, %a: index, %b: index) -> tensor<?xi32> {
      %less = arith.cmpi ult, %a, %b : index
      %size = arith.index_castui %less : i1 to index
      %y = tensor.extract_slice %x[0] [%size] [1] : tensor<?xi32> to tensor<?xi32>
      return %y : tensor<?xi32>
    }"""
    f, x = build(source)["f"], np.int32([7])
    for a, b in [(1, 2), (2, 1), (-1, 2), (2, -1), (-2, -1), (-1, -2)]:
        assert len(f(x, a, b)) == (a % 2**32 < b % 2**32)


def test_a_kernel_takes_a_size_that_might_have_wrapped_around(build):
    source = """func.func @f(%x: tensor<3x?xi32>, %a: index, %b: index) -> tensor<3x?xi32> {
      %c1 = arith.constant 1 : index
      %span = arith.subi %a, %b : index
      %size = arith.ceildivsi %span, %c1 : index
      %y = tensor.extract_slice %x[0, 1] [3, %size] [1, 1] : tensor<3x?xi32> to tensor<3x?xi32>
      return %y : tensor<3x?xi32>
    }"""
    x = X[:15].reshape(3, 5)
    assert build(source)["f"](x, 7, 4).tolist() == x[:, 1:4].tolist()
