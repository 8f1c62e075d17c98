"""Updates in loops and branches run in place, and may be given their argument as `out`."""

import numpy as np
import pytest
from support.checks import INDICES, assert_all_same, on_both_apis

from mlir_spirv_runtime import ArgumentValueError

ROWS, WIDTH = 40, 64
T, ROW = f"tensor<{ROWS}x{WIDTH}xi32>", f"tensor<{WIDTH}xi32>"


def put(result, row, into, at):
    where = f"[{at}, 0] [1, {WIDTH}] [1, 1]"
    return f"{result} = tensor.insert_slice {row} into {into}{where} : {ROW} into $T\n"


def get(result, source, at):
    where = f"[{at}, 0] [1, {WIDTH}] [1, 1]"
    return f"{result} = tensor.extract_slice {source}{where} : $T to {ROW}\n"


def if_odd(result, number, body, updated, otherwise):
    return f"""{result}.odd = arith.index_cast {number} : index to i1
      {result} = scf.if {result}.odd -> $T {{ {body} scf.yield {updated} : $T }}
      else {{ scf.yield {otherwise} : $T }}\n"""


def loop(result, counter, carried, start, body, updated, end="%n"):
    return f"""{result} = scf.for {counter} = %c0 to {end} step %c1
      iter_args({carried} = {start}) -> $T {{ {body} scf.yield {updated} : $T }}\n"""


def set_rows(rows):
    def change(x, _y, h, n):
        x[rows(n)] = h

    return change


def accumulate(x, _y, _h, n):
    x[: n + 1] = x[: n + 1].cumsum(0)


def exchange(x, y, _h, n):
    x[:n], y[:n] = y[:n].copy(), x[:n].copy()


def alternate(x, y, h, n):
    x[1:n:2] = y[0:n:2] = h


# Each body makes `%r` of `%x`, and may make `%s` of `%y`. The function does the same in place.
CASES = {
    "if": (
        if_odd("%r", "%n", put("%u", "%h", "%x", "%n"), "%u", "%x"),
        set_rows(lambda n: [n] * (n % 2)),
    ),
    "for": (
        loop("%r", "%i", "%a", "%x", put("%u", "%h", "%a", "%i"), "%u"),
        set_rows(np.arange),
    ),
    "if in for": (
        loop("%r", "%i", "%a", "%x", if_odd("%v", "%i", put("%u", "%h", "%a", "%i"), "%u", "%a"), "%v"),
        set_rows(lambda n: np.arange(1, n, 2)),
    ),
    "for in if": (
        if_odd("%r", "%n", loop("%v", "%i", "%a", "%x", put("%u", "%h", "%a", "%i"), "%u"), "%v", "%x"),
        set_rows(lambda n: np.arange(n * (n % 2))),
    ),
    "update, then for, in for": (
        loop(
            "%r", "%i", "%a", "%x",
            put("%t", "%h", "%a", "%i")
            + loop("%v", "%j", "%b", "%t", put("%u", "%h", "%b", "%j"), "%u", end="%i"),
            "%v",
        ),
        set_rows(np.arange),
    ),
    "reads what it updates": (
        loop(
            "%r", "%i", "%a", "%x",
            "%j = arith.addi %i, %c1 : index\n" + get("%p", "%a", "%i") + get("%q", "%a", "%j")
            + f"%sum = arith.addi %p, %q : {ROW}\n" + put("%u", "%sum", "%a", "%j"),
            "%u",
        ),
        accumulate,
    ),
    "while on data": (
        f"""%r, %end = scf.while (%a = %x, %i = %c0) : ($T, index) -> ($T, index) {{
          %first = tensor.extract %a[%i, %c0] : $T
          %number = arith.index_cast %first : i32 to index
          %row = arith.divui %number, %c64 : index
          %more = arith.cmpi slt, %row, %n : index
          scf.condition(%more) %a, %i : $T, index
        }} do {{ ^bb0(%b: $T, %j: index):
          {put("%u", "%h", "%b", "%j")}
          %next = arith.addi %j, %c1 : index
          scf.yield %u, %next : $T, index }}""",
        set_rows(np.arange),
    ),
    "two exchange rows": (
        f"""%r, %s = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %y) -> ($T, $T) {{
          {get("%p", "%a", "%i")}{get("%q", "%b", "%i")}
          {put("%u", "%q", "%a", "%i")}{put("%v", "%p", "%b", "%i")}
          scf.yield %u, %v : $T, $T }}""",
        exchange,
    ),
    "two take turns": (
        f"""%r, %s = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %y) -> ($T, $T) {{
          %odd = arith.index_cast %i : index to i1
          %v, %u = scf.if %odd -> ($T, $T) {{
            {put("%t", "%h", "%a", "%i")} scf.yield %b, %t : $T, $T
          }} else {{ {put("%t", "%h", "%b", "%i")} scf.yield %t, %a : $T, $T }}
          scf.yield %u, %v : $T, $T }}""",
        alternate,
    ),
}  # fmt: skip


def function(body):
    return f"""func.func @f(%x: $T, %y: $T, %h: {ROW}, %n: index) -> ($T, $T) {{
      {INDICES}
      {body}
      return %r, {"%s" if "%s " in body else "%y"} : $T, $T }}""".replace("$T", T)


def inputs():
    x = np.arange(ROWS * WIDTH, dtype=np.int32).reshape(ROWS, WIDTH)
    return x, -x, np.full(WIDTH, 7, np.int32)


@pytest.fixture
def whole_writes(monkeypatch):
    """`whole_writes(device)` lists from then on each copy of a whole tensor, and each dispatch
    with a buffer of that size that is none of the caller's."""

    def watch(device):
        found, driver = [], device._connection.driver()
        submit = driver.submit

        def spy(launch, settings, memories):
            for dispatch in launch.dispatches:
                if dispatch.pipeline.is_copy:
                    named = dispatch.regions[1:]
                else:
                    named = [region for region in dispatch.regions if region.slot not in range(5)]
                if any(
                    (size or memories[slot].size) >= 4 * ROWS * WIDTH for slot, _, size in named
                ):
                    found.append(dispatch)
            submit(launch, settings, memories)

        monkeypatch.setattr(driver, "submit", spy)
        return found

    return watch


@on_both_apis
@pytest.mark.parametrize(("body", "change"), CASES.values(), ids=CASES)
def test_an_update_copies_nothing(build, run_on, whole_writes, target, body, change):
    device, kernel = run_on(target), build(function(body), target)["f"]
    found = whole_writes(device)
    for n in 0, 5, 6:
        *want, h = inputs()
        change(*want, h, n)
        arrays = tuple(map(device.to_device, inputs()[:2]))
        assert_all_same([each.numpy() for each in kernel(*arrays, h, n)], want)
        assert_all_same([each.numpy() for each in arrays], inputs()[:2])
        assert len(found) == 2  # Each argument to its result.
        found.clear()
        kernel(*arrays, h, n, out=arrays)
        assert_all_same([each.numpy() for each in arrays], want)
        assert not found


def test_an_argument_that_the_loop_still_reads_is_kept(build, vulkan):
    body = "%j = arith.addi %i, %c1 : index\n" + get("%p", "%x", "%i") + put("%u", "%p", "%a", "%j")
    kernel = build(function(loop("%r", "%i", "%a", "%x", body, "%u")))["f"]
    x, y, h = inputs()
    assert_all_same(kernel(x, y, h, 5), [np.r_[x[:1], x[:5], x[6:]], y])
    resident = vulkan.to_device(x)
    with pytest.raises(ArgumentValueError, match="shares its memory"):
        kernel(resident, y, h, 5, out=(resident, None))


def test_tensors_that_trade_places_are_not_copied_in_the_loop(build, vulkan, whole_writes):
    body = f"""%r, %s = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %y) -> ($T, $T) {{
      {if_odd("%v", "%i", put("%u", "%h", "%a", "%i"), "%u", "%a")}
      scf.yield %b, %v : $T, $T }}"""
    kernel, found = build(function(body))["f"], whole_writes(vulkan)
    x, y, h = inputs()
    got = kernel(x, y, h, 9)
    y[1:9:2] = h
    assert_all_same(got, [y, x])
    copies = [each for each in found if each.pipeline.is_copy]
    assert len(copies) == 4  # In, and out.
