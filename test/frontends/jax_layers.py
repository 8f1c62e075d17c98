"""The layers that are exported from JAX."""

from functools import partial

import catalogue
import jax
import jax_blocks as blocks
import numpy as np
from catalogue import bf16, complexes, f16, fp8, mask, normal, ties, uniform
from jax import lax, nn, random
from jax import numpy as jnp

LAYERS = catalogue.Catalogue()
exact = LAYERS.adder(catalogue.EXACT)
rounded = LAYERS.adder(catalogue.ROUNDED)
summed = LAYERS.adder(catalogue.SUMMED)
ulp_bf16 = LAYERS.adder(catalogue.ULP_BF16)
ulp_f16 = LAYERS.adder(catalogue.ULP_F16)

integers = partial(catalogue.integers, dtype=np.int32)
X = normal("b", "n")
POSITIVE = uniform("b", "n")
TIES = ties("b", "n")
ROWS = normal("n", 16)
TOKENS = normal("b", "n", 16)
IMAGE = normal("b", 8, 10, 4)
INTS = integers("b", "n", low=-50, below=50)
WORDS = integers("n", below=2**32, dtype=np.uint32)
BYTES = integers("b", "n", below=256, dtype=np.uint8)
KEY = integers(2, below=2**32, dtype=np.uint32)
PICKS = integers("m", below=4)
STEP = integers(low=1, below=4)
COMPLEX = complexes("b", "n")

# Elementwise functions, softmax and norms
exact("relu", nn.relu, X)
exact("clip_round", lambda x: (x.clip(-1, 2), (x / 2).round(), jnp.sign(x)), TIES)
exact("is_finite", lambda x, y: (jnp.isfinite(x / y), jnp.isnan(x / y)), TIES, TIES)
rounded("gelu", lambda x: (nn.gelu(x), nn.gelu(x, approximate=False)), X)
rounded("silu_softplus", lambda x: (nn.silu(x), nn.softplus(x), nn.elu(x)), X)
rounded("powers", lambda x, y: (x**y, y**3, jnp.cbrt(x), jnp.log1p(x)), POSITIVE, X)
rounded("trigonometry", lambda x, y: (jnp.sin(x), jnp.arctan2(x, y), jnp.tanh(y)), X, X)
summed("special", lambda x: (lax.lgamma(x), lax.erf_inv(x / 4)), POSITIVE)
rounded("broadcast", lambda x, y, z: x * y + z, X, normal("b", 1), normal("n"))
rounded("softmax", nn.softmax, TOKENS)
rounded("log_softmax", nn.log_softmax, X)
rounded("logsumexp", partial(nn.logsumexp, axis=1, keepdims=True), X)
rounded("layer_norm", nn.standardize, TOKENS)
rounded("rms_norm", blocks.rms_norm, TOKENS, normal(16))

# Reductions, products and windows
summed("sum_mean", lambda x: (x.sum(), x.mean((0, 2), keepdims=True)), TOKENS)
summed("var_norm", lambda x: (x.var(1), jnp.linalg.norm(x, axis=0)), X)
exact("max_min", lambda x: (x.max(1), x.min()), X)
exact("argmax_argmin", lambda x: (x.argmax(1), x.argmin(0)), TIES)
exact("any_all", lambda x: ((x > 1).any(1), (x > -1).all(0)), X)
summed("matmul", jnp.matmul, X, normal("n", "m"))
summed("dense_3d", lambda x, w, bias: x @ w + bias, TOKENS, normal(16, 9), normal(9))
summed("einsum", partial(jnp.einsum, "bqd,bkd->bqk"), TOKENS, TOKENS)
exact(
    "int8_matmul",
    partial(jnp.matmul, preferred_element_type=np.int32),
    integers("b", 16, low=-128, below=128, dtype=np.int8),
    integers(16, 5, low=-128, below=128, dtype=np.int8),
)
summed("conv1d", jnp.convolve, normal(12), normal(4))
summed("conv2d", blocks.convolve, IMAGE, normal(3, 3, 4, 6))
summed("conv2d_strided", partial(blocks.convolve, strides=(2, 2)), IMAGE, normal(3, 2, 4, 6))
summed("conv2d_dilated", partial(blocks.convolve, rhs_dilation=(2, 2)), IMAGE, normal(3, 3, 4, 6))
summed("conv2d_grouped", partial(blocks.convolve, feature_group_count=2), IMAGE, normal(3, 3, 2, 6))
summed(
    "conv2d_depthwise", partial(blocks.convolve, feature_group_count=4), IMAGE, normal(3, 3, 1, 4)
)
summed(
    "conv_transpose",
    lambda x, k: lax.conv_transpose(x, k, (2, 2), "SAME"),
    IMAGE,
    normal(3, 3, 4, 2),
)
exact("max_pool", blocks.max_pool, IMAGE)
rounded("avg_pool", blocks.average_pool, IMAGE)
exact("resize_nearest", lambda x: jax.image.resize(x, (11, 13), "nearest"), normal(5, 6))
summed("resize_bilinear", lambda x: jax.image.resize(x, (11, 13), "bilinear"), normal(5, 6))

# Slices, shapes and gathers
exact("slices", lambda x: (x[:, 1:], x[:, -3:], x[:, -1]), X)
exact("slice_steps", lambda x: (x[:, ::2], x[:, 12:2:-3]), ROWS)
exact("reshape_transpose", lambda x: x.reshape(-1, 4, 4).transpose(2, 0, 1), TOKENS)
exact("concatenate", lambda x, y: jnp.concatenate([x, y, x], 1), X, normal("b", "m"))
exact("stack_split", lambda x: jnp.stack(jnp.split(x, 4, -1)), ROWS)
exact("roll_flip", lambda x: (jnp.roll(x, 3, 1), jnp.flip(x)), ROWS)
exact("roll_by_data", lambda x, shift: jnp.roll(x, shift, 1), ROWS, STEP)
exact("tile_repeat", lambda x: (jnp.tile(x, (1, 2)), jnp.repeat(x, 3, 1)), ROWS)
exact("tril", jnp.tril, X)
exact("pad_constant", lambda x: jnp.pad(x, ((1, 2), (0, 3)), constant_values=1.5), X)
exact("pad_modes", lambda x: [jnp.pad(x, 2, mode) for mode in ("reflect", "edge", "wrap")], ROWS)
exact("pad_interior", lambda x: lax.pad(x, 0.0, ((0, 1, 1), (-1, 2, 2))), X)
exact("where", jnp.where, mask("b", "n"), X, normal("n"))
exact("one_hot", lambda i: nn.one_hot(i, 4), PICKS)
exact("embedding", lambda table, i: table[i], normal(50, 8), integers("b", "n", low=-50, below=50))
exact("take_out_of_bounds", partial(jnp.take, axis=0), normal(4, 8), integers("n", below=7))
exact("take_along_axis", partial(jnp.take_along_axis, axis=1), X, integers("b", "m", below=4))
exact("index_pairs", lambda x, i, j: x[:, i, j], TOKENS, PICKS, PICKS)
exact("diagonal", jnp.diagonal, normal(6, 6))
exact("dynamic_slice", lambda x, i: lax.dynamic_slice(x, (i, 5 * i), (2, 12)), ROWS, STEP)
exact(
    "gather_windows",
    jax.vmap(lambda x, i: lax.dynamic_slice(x, (i,), (5,))),
    ROWS,
    integers("n", below=16),
)
exact(
    "cache_update",
    partial(lax.dynamic_update_slice_in_dim, axis=1),
    TOKENS,
    normal("b", 1, 16),
    STEP,
)
exact(
    "cache_update_clamped",
    lambda x, y, i: lax.dynamic_update_slice(x, y, (-i, 20 * i)),
    ROWS,
    normal(2, 3),
    STEP,
)

# Scans, scatters and sorts
summed("cumsum", partial(jnp.cumsum, axis=1), X)
exact("cumsum_rows", partial(jnp.cumsum, axis=1), integers("n", 16, below=99))
summed("cumprod", partial(jnp.cumprod, axis=1), uniform("b", "n", low=0.8, high=1.25))
exact("cummax_reversed", partial(lax.cummax, axis=1, reverse=True), X)
exact("associative_scan", partial(lax.associative_scan, jnp.add, axis=1), INTS)
exact("slice_assign", lambda x, y: x.at[:, 2:6].set(y), ROWS, normal("n", 4))
exact("scatter_set", lambda x, i: x.at[i].set(2.5), ROWS, PICKS)
exact("scatter_add", lambda x, i, y: x.at[i].add(y), ROWS, PICKS, normal("m", 16))
exact("scatter_max", lambda x, i, j, y: x.at[i, j].max(y), ROWS, PICKS, PICKS, normal("m"))
exact("segment_sum", partial(jax.ops.segment_sum, num_segments=4), ties("m", 3), PICKS)
exact("bincount", partial(jnp.bincount, length=4), PICKS)
exact("sort", jnp.sort, X)
exact("argsort_stable", jnp.argsort, TIES)
exact("sort_two_keys", lambda x, y: lax.sort((x, y), dimension=0, num_keys=2), TIES, INTS)
exact("top_k", lambda x: lax.top_k(x, 3), X)
exact("median", partial(jnp.median, axis=1), TIES)
exact("searchsorted", lambda x, y: jnp.searchsorted(jnp.sort(x), y), normal(9), X)
exact("nonzero", partial(jnp.nonzero, size=5), mask("n"))

# Loops and branches
summed("scan_rnn", blocks.recurrent, normal(5, "b", 8), normal(8, 8, scale=0.3))
exact("scan_reversed", lambda x: lax.scan(lambda s, row: (s + row, s), x[0], x, reverse=True), ROWS)
exact("greedy_decode", blocks.greedy_decode, normal(9, 9), STEP)
exact("fori_loop", lambda x, count: lax.fori_loop(0, count, lambda i, x: x * 2 + i, x), X, STEP)
exact("nested_loops", blocks.nested_loops, ROWS)
exact("swap_in_loop", blocks.swap_in_loop, X, X)
exact("heat", blocks.heat, normal(8, 10))
exact("while_loop", blocks.halve_until_small, X)
exact("while_scalar", blocks.collatz_steps, integers(low=20, below=99))
exact("while_batched", jax.vmap(blocks.collatz_steps), integers("n", low=1, below=30))
exact("cond", lambda x: [lax.cond(y.sum() > 0, jnp.abs, jnp.flip, x) for y in (x, -x)], TIES)
exact("switch", lambda x, i: lax.switch(i, [jnp.abs, jnp.negative, jnp.flip], x), X, STEP)

# Integers and random numbers
exact("int_division", lambda x, y: (x // y, x % y), INTS, integers("n", low=1, below=9))
exact("uint32_arithmetic", lambda x, y: (x * y, x // (y >> 20 | 1), x < y, x.max()), WORDS, WORDS)
exact("uint32_bits", lambda x: (lax.population_count(x), lax.clz(x), x.astype(float)), WORDS)
exact("uint8_arithmetic", lambda x, y: (x + y, jnp.maximum(x, y), x.astype(float)), BYTES, BYTES)
exact("bitcast", lambda x: lax.bitcast_convert_type(x, np.uint32) >> 23, X)
exact("float_to_int", lambda x: ((x * 20).astype(np.int8), (x * x).astype(np.uint32)), X)
exact("random_bits", lambda key: random.bits(key, (3, 7)), KEY)
exact("random_integers", lambda key: random.randint(key, (9,), -5, 100), KEY)
exact("random_permutation", lambda key: random.permutation(key, 9), KEY)
exact("random_categorical", random.categorical, KEY, ROWS)
exact("dropout", lambda key, x: jnp.where(random.bernoulli(key, 0.5, x.shape), 2 * x, 0), KEY, X)
summed("random_normal", lambda key: random.normal(key, (3, 7)), KEY)

# Complex numbers and small floats
rounded("complex_arithmetic", lambda x, y: (x * y.conj() + x, x / y), COMPLEX, COMPLEX)
rounded("complex_polar", lambda z: (jnp.abs(z), jnp.angle(z), jnp.exp(z)), COMPLEX)
summed("complex_matmul", jnp.matmul, COMPLEX, complexes("n", 4))
summed("fft", jnp.fft.fft, complexes("b", 16))
summed("rfft", jnp.fft.rfft, ROWS)
exact("bf16_casts", lambda x, y: (x.astype(jnp.bfloat16), y.astype(float)), X, bf16("n"))
exact("f16_product", jnp.multiply, f16("b", "n"), f16("n"))
exact(
    "fp8_casts",
    lambda x, y: (x.astype(jnp.float8_e4m3fn), y.astype(float)),
    normal("n", scale=300),
    fp8("n"),
)
summed("fp8_matmul", partial(jnp.matmul, preferred_element_type=float), fp8("b", 16), fp8(16, 5))
ulp_bf16("bf16_sum", lambda x: x.sum(-1), bf16("b", 1024))
ulp_bf16("bf16_matmul", jnp.matmul, bf16("b", "n"), bf16("n", "m"), accumulate="f32")
ulp_f16("f16_exp", jnp.exp, f16("b", "n"))

# Attention, gradients and whole blocks
HEADS = normal("b", "n", 2, 8)
LABELS = integers("n", below=16)
summed("attention_causal", partial(nn.dot_product_attention, is_causal=True), HEADS, HEADS, HEADS)
summed("attention_grouped", nn.dot_product_attention, normal("b", "n", 4, 8), HEADS, HEADS)
summed("rotary", blocks.rotary, ROWS)
summed("decode_step", blocks.decode_step, ROWS, normal(16), STEP)
summed("transformer_block", blocks.transformer_block, ROWS, normal(4, 16, 16, scale=0.25))
summed("stacked_blocks", blocks.stacked_blocks, ROWS, normal(3, 4, 16, 16, scale=0.125))
summed("cross_entropy", blocks.cross_entropy, ROWS, LABELS)
summed(
    "mlp_gradient", jax.value_and_grad(blocks.mlp_loss), normal(2, 16, 16, scale=0.25), ROWS, LABELS
)
summed(
    "conv_gradient",
    jax.grad(lambda x, k: jnp.sin(blocks.convolve(x, k)).mean(), (0, 1)),
    IMAGE,
    normal(3, 3, 4, 2),
)
