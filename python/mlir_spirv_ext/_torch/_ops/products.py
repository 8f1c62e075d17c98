"""Products of matrices. Each term is added by `fma`, in at least f32."""

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Dtype, Scalar, Size, Tensor, Unsupported, is_same, opmath
from .._builder.builder import Read
from .._table import decomposition, leaf, own_op


def contract(
    b: Builder, shape: Sequence[Size], over: Sequence[Size], dtype: Dtype, *factors: Read
) -> Tensor:
    """The factors are widened in the body, where matrix units can see their own types."""

    def step(total: Scalar, x: Scalar, y: Scalar) -> Scalar:
        return x.to(total.dtype).times_plus(y, total)

    return b.generic(shape, step, *factors, over=over, start=b.scalar(0, opmath(dtype)))


wide_product = own_op(
    "wide_product(Tensor x, Tensor y) -> Tensor",
    lambda x, y: x.new_empty([*x.shape[:-1], y.shape[-1]], dtype=opmath(x.dtype)),
)
"""The product of two batches of matrices, whose sums are not rounded to a small float."""


@leaf("mm bmm _int_mm spirv_ext::wide_product")
def _matmul(b: Builder, out: Any, x: Tensor, y: Tensor, *_: Any) -> Tensor:
    *batch, row, column, step = range(x.rank + 1)
    factors = (x, [*batch, row, step]), (y, [*batch, step, column])
    return contract(b, [*x.shape[:-1], y.shape[-1]], x.shape[-1:], out.dtype, *factors)


leaf("mv")(lambda b, out, x, y: contract(b, out.shape, y.shape, out.dtype, (x, [0, 1]), (y, [1])))
leaf("dot")(lambda b, out, x, y: contract(b, [], y.shape, out.dtype, (x, [0]), (y, [0])))


@leaf("addmm.default baddbmm.default addbmm")
def _add_product(
    b: Builder, out: Any, bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any
) -> Tensor:
    def finish(product: Scalar, bias: Scalar) -> Scalar:
        product, bias = product if is_same(alpha, 1) else product * alpha, product.like(bias)
        if not is_same(beta, 0):  # Then even a NaN in the bias is ignored.
            product = product + (bias if is_same(beta, 1) else bias * beta)
        return product.to(out.dtype)

    if x.rank == out.dim():
        product = _matmul(b, out, x, y)
    else:
        product = contract(b, out.shape, x.shape[::2], out.dtype, (x, [2, 0, 3]), (y, [2, 3, 1]))
    return b.map(out.shape, finish, product, bias)


@leaf("_grouped_mm transformers::grouped_mm_fallback")
def _grouped(b: Builder, out: Any, x: Tensor, y: Tensor, ends: Tensor | None, *rest: Any) -> Tensor:
    """Each run of rows has a matrix of its own, as the tokens of an expert do."""
    if ends is None:
        return _matmul(b, out, x, y)
    if (x.rank, y.rank) != (2, 3) or (rest and rest[0] is not None):
        raise Unsupported("with a bias, or with groups of anything but the first factor's rows")
    zero = b.scalar(0, torch.int32)
    groups = b.generic(
        x.shape[:1],
        lambda count, end: count + (end <= b.position(0)),
        (ends, [1]),
        over=ends.shape,
        start=zero,
    )

    def step(total: Scalar, x: Scalar, group: Scalar) -> Scalar:
        weight = b.extract(y, [group.min(y.shape[0] - 1), b.position(2), b.position(1)])
        return x.to(total.dtype).times_plus(weight, total)

    start = b.scalar(0, opmath(out.dtype))
    total = b.generic(out.shape, step, (x, [0, 2]), (groups, [0]), over=x.shape[1:], start=start)

    def kept(total: Scalar, group: Scalar) -> Scalar:
        return group.compare("lt", y.shape[0]).where(total, 0)

    return b.generic(out.shape, kept, (total, [0, 1]), (groups, [0]))


@decomposition("_trilinear")
def _trilinear(*arguments: Any) -> Any:
    product = 1
    for x, new_dims in zip(arguments[:3], arguments[3:6], strict=True):
        for dim in sorted(new_dims):
            x = x.unsqueeze(dim)
        product = product * x.to(opmath(x.dtype))
    return torch.sum(product, arguments[6])


@decomposition("_cdist_forward")
def _distances(x: Any, y: Any, power: float, _mode: Any) -> Any:
    differences = x.unsqueeze(-2) - y.unsqueeze(-3)
    return (
        torch.linalg.vector_norm(differences, power, -1)
        if differences.numel()
        else differences.sum(-1)
    )


@decomposition("_pdist_forward")
def _pair_distances(x: Any, power: float) -> Any:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return _distances(x[first, None], x[second, None], power, None)
