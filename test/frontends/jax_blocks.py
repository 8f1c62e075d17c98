"""The JAX layers that take more than a line."""

import jax
from jax import lax
from jax import numpy as jnp


def rms_norm(x, gain):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * gain


def rotary(x):
    half = x.shape[-1] // 2
    angles = jnp.outer(jnp.arange(x.shape[0]), 100.0 ** (-jnp.arange(half) / half))
    pairs = lax.complex(x[:, :half], x[:, half:]) * jnp.exp(1j * angles)
    return jnp.concatenate([pairs.real, pairs.imag], -1)


def transformer_block(x, weights):
    q, k, v = (jax.nn.standardize(x) @ weights[i] for i in range(3))
    is_visible = jnp.tri(x.shape[0], dtype=bool)
    x = x + jax.nn.softmax(jnp.where(is_visible, q @ k.T / 4, -jnp.inf)) @ v
    return x + jax.nn.gelu(jax.nn.standardize(x) @ weights[3])


def stacked_blocks(x, weights):
    return lax.scan(lambda x, each: (transformer_block(x, each), None), x, weights)[0]


def decode_step(cache, token, position):
    cache = lax.dynamic_update_slice(cache, token[None], (position, 0))
    scores = jnp.where(jnp.arange(cache.shape[0]) <= position, cache @ token / 4, -jnp.inf)
    return jax.nn.softmax(scores) @ cache, cache


def greedy_decode(logits_after, token):
    def step(token, _):
        token = logits_after[token].argmax()
        return token, token

    return lax.scan(step, token, length=6)[1]


def recurrent(inputs, weights):
    def step(state, x):
        state = jnp.tanh(state @ weights + x)
        return state, state

    return lax.scan(step, jnp.zeros(inputs.shape[1:]), inputs)


def halve_until_small(x):
    def halve(state):
        return state[0] / 2, state[1] + 1

    return lax.while_loop(lambda state: jnp.abs(state[0]).max() > 0.01, halve, (x, 0))


def collatz_steps(start):
    def step(state):
        value, count = state
        return lax.cond(value % 2 == 0, lambda: value // 2, lambda: 3 * value + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (start, 0))[1]


def nested_loops(x):
    def outer(i, x):
        return lax.fori_loop(0, i, lambda j, x: x.at[j].add(x[i]), x)

    return lax.fori_loop(0, 4, outer, x)


def swap_in_loop(x, y):
    return lax.fori_loop(0, 5, lambda _, pair: (pair[1], pair[0] + pair[1][::-1]), (x, y))


def heat(x):
    def step(_, x):
        return x.at[1:-1, 1:-1].set((x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4)

    return lax.fori_loop(0, 3, step, x)


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def mlp_loss(weights, x, labels):
    return cross_entropy(jax.nn.relu(x @ weights[0]) @ weights[1], labels)


def convolve(x, kernel, strides=(1, 1), padding="SAME", **settings):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, **settings
    )


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def average_pool(x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
