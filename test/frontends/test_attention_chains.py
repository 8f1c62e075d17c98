"""With `matmul="fast"`, a product, a softmax and a product become attention, whoever wrote them."""

import io
import math

import jax
import numpy as np
import pytest
import torch
from jax import numpy as jnp
from torch.nn import functional as F

import mlir_spirv_ext
import mlir_spirv_ext.jax
from mlir_spirv_ext.torch import to_mlir

FOUND = "become attention"
Q, K, MASK = (2, 3, 20, 16), (2, 3, 20, 16), (2, 1, 20, 20)


def with_finite_mask(q, k, v, m):
    """As GPT-2 has it. The first query has no key, and so gets the mean of all values."""
    is_kept = (m > 0) & (torch.arange(q.shape[2])[:, None] > 0)
    return (q @ k.mT / 4).where(is_kept, torch.finfo(q.dtype).min).softmax(-1) @ v


def twice(q, k, v, m):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v + weights[..., :16]


def with_other_total(q, k, v, m):
    scores = q @ k.mT / 4
    peaks = scores.amax(-1, True)
    return (scores - peaks).exp() / (scores + m - peaks).exp().sum(-1, True) @ v


def with_zeroed_rows(q, k, v, m):
    scores = q @ k.mT / 4
    return torch.where((scores > -1).all(-1, True), 0, scores.softmax(-1)) @ v


CHAINS = {
    "biased": lambda q, k, v, m: (q @ k.mT * 0.25 + m).softmax(-1, torch.float32).to(v.dtype) @ v,
    "filled": lambda q, k, v, m: (q / 4 @ k.mT).masked_fill(m > 1, -math.inf).softmax(-1) @ v,
    "finite-mask": with_finite_mask,
    "scale-from-data": lambda q, k, v, m: (q @ k.mT * m[0, 0, 0, 0]).softmax(-1) @ v,
    "transposed": lambda q, k, v, m: v.mT @ (k @ q.mT / 4).softmax(-2),
    "shared-keys": lambda q, k, v, m: (q @ k[:, :1].mT / 4).softmax(-1) @ v[:, :1],
    "safe": lambda q, k, v, m: torch.ops.aten._scaled_dot_product_attention_math(
        q, k, v, torch.where((m > 0) & (m[..., :1] > 0), 0, -math.inf).to(q.dtype)
    )[0],
}
NEAR_MISSES = {
    "over-queries": lambda q, k, v, m: (q @ k.mT).softmax(-2) @ v,
    "over-heads": lambda q, k, v, m: (q @ k.mT).softmax(1) @ v,
    "transposed-weights": lambda q, k, v, m: (q @ k.mT).softmax(-1).mT @ v,
    "weights-used-twice": twice,
    "other-total": with_other_total,
    "zeroed-rows": with_zeroed_rows,
    "mild-filler": lambda q, k, v, m: (q @ k.mT).masked_fill(m > 0, -5).softmax(-1) @ v,
    "scale-by-key": lambda q, k, v, m: (q @ k.mT * m[0, 0, 0]).softmax(-1) @ v,
    "capped": lambda q, k, v, m: (q @ k.mT).tanh().softmax(-1) @ v,
    "gated-weights": lambda q, k, v, m: (q @ k.mT).softmax(-1) * m @ v,
    "shuffled-scores": lambda q, k, v, m: (
        (q @ k.mT).view(2, 20, 3, 20).softmax(-1).transpose(1, 2) @ v
    ),
}


def inputs(dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape).to(dtype) for shape in (Q, K, K, MASK)]


def compile_fast(source, device):
    stream = io.StringIO()
    program = mlir_spirv_ext.compile(source, device.target, matmul="fast", explain_to=stream)
    return device.load(program)["main"], stream.getvalue()


def assert_near(result, expected, bound):
    np.testing.assert_allclose(np.float32(result), np.float32(expected), 0, bound)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_written_in_pytorch(vulkan, name):
    function, given, length = CHAINS[name], inputs(), torch.export.Dim.DYNAMIC
    shapes = [{0: length, 2: length}] * 3 + [{0: length, 2: length, 3: length}]
    source = to_mlir(
        lambda q, k, v, m: function(q, k, v, m), given, shapes if name == "filled" else None
    )
    kernel, explanation = compile_fast(source, vulkan)
    assert FOUND in explanation
    assert_near(kernel(*given), function(*given), 2e-5)
    if name == "filled":
        assert kernel(*(x[:0] for x in given)).shape == (0, *Q[1:])
    assert "'matrix-attention'" in compile_fast(to_mlir(function, inputs(torch.float16)), vulkan)[1]


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_as_it_is(vulkan, name):
    function, given = NEAR_MISSES[name], inputs()
    kernel, explanation = compile_fast(to_mlir(function, given), vulkan)
    assert FOUND not in explanation
    assert_near(kernel(*given), function(*given), 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_the_attention_of_jax(vulkan, dtype):
    def function(q, k, v, m):
        return jax.nn.dot_product_attention(q, k, v, m, m > 0, is_causal=True)

    shapes, generator = (
        [(2, 20, 4, 16), *[(2, 70, 2, 16)] * 2, (2, 1, 20, 70)],
        np.random.default_rng(0),
    )
    given, stream = [generator.standard_normal(x).astype(dtype) for x in shapes], io.StringIO()
    run = mlir_spirv_ext.jax.jit(function, device=vulkan, matmul="fast", explain_to=stream)
    assert_near(run(*given), function(*given), 2e-5 if dtype is np.float32 else 3e-2)
    assert FOUND in stream.getvalue() and "the schedule 'attention'" in stream.getvalue()


@pytest.mark.parametrize(
    ("settings", "text"),
    [({}, "linalg.batch_matmul"), ({"decomposition_table": {}}, "tm_tensor.attention")],
)
def test_the_attention_of_torch_mlir(vulkan, settings, text):
    from torch_mlir import fx

    # With a depth of 12, the root of the scale is no power of two.
    given = [x[..., :12].contiguous() for x in inputs(torch.float16)[:3]]
    module = torch.nn.Module()
    module.forward = lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    source = str(fx.export_and_import(module, *given, output_type="linalg-on-tensors", **settings))
    kernel, explanation = compile_fast(source, vulkan)
    assert text in source and "'matrix-attention'" in explanation
    assert_near(kernel(*given), module(*given), 5e-3)
