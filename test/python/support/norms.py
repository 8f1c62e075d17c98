"""The sources of a softmax and a layer norm, along the rows of a matrix."""

from benchmarks.product_sources import tensor


def softmax(rows, columns):
    type = tensor([rows, columns], "f32")
    return f"""func.func @main(%x: {type}) -> {type} {{
  %y = linalg.softmax dimension(1) ins(%x : {type}) outs(%x : {type}) -> {type}
  return %y : {type}
}}"""


def layer_norm(rows, columns):
    whole, row, column = (tensor(shape, "f32") for shape in ([rows, columns], [columns], [rows]))

    def mean(name: str, of: str) -> str:
        return f"""%{name}_sum = linalg.reduce {{ arith.addf }} ins({of} : {whole})
      outs(%zeros : {column}) dimensions = [1]
  %{name} = arith.divf %{name}_sum, %count : {column}"""

    def spread(name: str, type: str) -> str:
        return f"""%{name}s = linalg.broadcast ins(%{name} : {type}) outs(%x : {whole})
      dimensions = [{int(type == column)}]"""

    return f"""func.func @main(%x: {whole}, %gain: {row}, %shift: {row}) -> {whole} {{
  %zeros = arith.constant dense<0.0> : {column}
  %count = arith.constant dense<{columns}.0> : {column}
  %epsilon = arith.constant dense<1.0e-5> : {column}
  {mean("mean", "%x")}
  {spread("mean", column)}
  %centred = arith.subf %x, %means : {whole}
  %squares = arith.mulf %centred, %centred : {whole}
  {mean("variance", "%squares")}
  %padded = arith.addf %variance, %epsilon : {column}
  %factor = math.rsqrt %padded : {column}
  {spread("factor", column)}
  {spread("gain", row)}
  {spread("shift", row)}
  %normal = arith.mulf %centred, %factors : {whole}
  %scaled = arith.mulf %normal, %gains : {whole}
  %y = arith.addf %scaled, %shifts : {whole}
  return %y : {whole}
}}"""
