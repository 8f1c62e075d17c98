"""The sources of products and of a transpose, as a front end would write them."""

from collections.abc import Sequence

Shape = Sequence[int | str]


def tensor(shape: Shape, element: str) -> str:
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def _widened(name: str, element: str, total: str) -> str:
    if element == total:
        return f"%wide_{name} = arith.bitcast %{name} : {element} to {total}"
    cast = "extsi" if element == "i8" else "extf"
    return f"%wide_{name} = arith.{cast} %{name} : {element} to {total}"


def product(
    m: int | str, n: int | str, k: int | str, first: str, second: str, fuses: bool = False
) -> str:
    """A[m, k] times the transpose of B[n, k], as a linear layer has its weights.

    `second` may be MXFP4, whose scales are then a third argument. With `fuses`, each step is one
    `math.fma`.
    """
    total, suffix = ("i32", "i") if first == "i8" else ("f32", "f")
    is_scaled = second == "MXFP4"
    second = "f4E2M1FN" if is_scaled else second
    inputs = {"a": tensor([m, k], first), "b": tensor([n, k], second)}
    maps, elements = ["m, k", "n, k"], [f"%x: {first}", f"%y: {second}"]
    widening = _widened("y", second, total)
    if is_scaled:
        inputs["scales"] = tensor([n, int(k) // 32], "f8E8M0FNU")
        maps.append("n, k floordiv 32")
        elements.append("%scale: f8E8M0FNU")
        widening = f"%wide_y = arith.scaling_extf %y, %scale : {second}, f8E8M0FNU to f32"
    result = tensor([m, n], total)
    sizes = ", ".join(name for name, size in (("%m", m), ("%n", n)) if size == "?")
    arguments = ", ".join(f"%{name}: {type}" for name, type in inputs.items())
    all_maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in (*maps, "m, n"))
    step = f"""%product = arith.mul{suffix} %wide_x, %wide_y : {total}
    %next = arith.add{suffix} %total, %product : {total}"""
    if fuses:
        step = f"%next = math.fma %wide_x, %wide_y, %total : {total}"
    return f"""func.func @main({arguments}) -> {result} {{
  %c0 = arith.constant 0 : index
  %m = tensor.dim %a, %c0 : {inputs["a"]}
  %n = tensor.dim %b, %c0 : {inputs["b"]}
  %zero = arith.constant {"0" if suffix == "i" else "0.0"} : {total}
  %zeros = tensor.splat %zero{f"[{sizes}]" if sizes else ""} : {result}
  %c = linalg.generic {{indexing_maps = [{all_maps}],
                       iterator_types = ["parallel", "parallel", "reduction"]}}
      ins({", ".join(f"%{name}" for name in inputs)} : {", ".join(inputs.values())})
      outs(%zeros : {result}) {{
  ^step({", ".join(elements)}, %total: {total}):
    {_widened("x", first, total)}
    {widening}
    {step}
    linalg.yield %next : {total}
  }} -> {result}
  return %c : {result}
}}"""


def transpose(rows: int, columns: int) -> str:
    before, after = tensor([rows, columns], "f32"), tensor([columns, rows], "f32")
    return f"""func.func @main(%x: {before}) -> {after} {{
  %room = tensor.empty() : {after}
  %y = linalg.transpose ins(%x : {before}) outs(%room : {after}) permutation = [1, 0]
  return %y : {after}
}}"""
