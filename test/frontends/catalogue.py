"""What a layer is: a function, its seeded inputs, and how close its results must be."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

# A size that is a letter varies in a dynamic export, which runs at each of these. A static export
# takes the first.
SIZES = (
    {"b": 3, "n": 7, "m": 5, "h": 9, "w": 10, "n_or_1": 7},
    {"b": 2, "n": 70, "m": 33, "h": 16, "w": 13, "n_or_1": 70},
    {"b": 1, "n": 4, "m": 6, "h": 8, "w": 8, "n_or_1": 1},
)

EXACT = {"rtol": 0.0, "atol": 0.0}
# A few roundings in f32, of values near 1.
ROUNDED = {"rtol": 2e-6, "atol": 1e-6}
# Sums of up to some hundred terms near 1, which the frameworks take in another order.
SUMMED = {"rtol": 1e-5, "atol": 1e-5}
# One unit in the last place: a result in f32 that is near a tie may round either way.
ULP_BF16 = {"rtol": 2**-7, "atol": 1e-6}
ULP_F16 = {"rtol": 2**-10, "atol": 1e-6}


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str, ...]
    dtype: type
    draw: Callable

    @property
    def dynamic_axes(self):
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, str)]

    def sample(self, random, sizes):
        shape = tuple(sizes.get(size, size) for size in self.shape)
        return np.asarray(self.draw(random, shape)).astype(self.dtype)


def normal(*shape, dtype=np.float32, scale=1.0):
    return Input(shape, dtype, lambda random, shape: scale * random.standard_normal(shape))


def uniform(*shape, low=0.1, high=3.0):
    return Input(shape, np.float32, lambda random, shape: random.uniform(low, high, shape))


def integers(*shape, below, low=0, dtype=np.int64):
    return Input(shape, dtype, lambda random, shape: random.integers(low, below, shape))


def ties(*shape):
    """Small whole floats: many are equal, and their sums are exact in any order."""
    return integers(*shape, low=-4, below=5, dtype=np.float32)


def mask(*shape):
    return integers(*shape, below=2, dtype=np.bool_)


def complexes(*shape):
    return Input(
        shape, np.complex64, lambda random, shape: random.normal(size=(*shape, 2)) @ [1, 1j]
    )


def bf16(*shape):
    return normal(*shape, dtype=ml_dtypes.bfloat16)


def f16(*shape):
    return normal(*shape, dtype=np.float16)


def fp8(*shape):
    return normal(*shape, dtype=ml_dtypes.float8_e4m3fn)


@dataclass(frozen=True)
class Layer:
    name: str
    function: Callable
    inputs: tuple[Input, ...]
    tolerance: dict[str, float]
    options: dict[str, str]
    """The options of `compile` that give the framework's meaning."""

    @property
    def seed(self):
        return zlib.crc32(self.name.encode())

    @property
    def can_vary(self):
        return any(each.dynamic_axes for each in self.inputs)

    def samples(self, dynamic):
        """The inputs of each run."""
        random = np.random.default_rng(self.seed)
        runs = SIZES if dynamic else SIZES[:1]
        return [[each.sample(random, sizes) for each in self.inputs] for sizes in runs]


class Catalogue(dict[str, Layer]):
    def adder(self, tolerance):
        """Give `add(name, function, *inputs, **options)`, for layers of this tolerance."""

        def add(name, function, *inputs, **options):
            assert name not in self, f"two layers are named {name}"
            self[name] = Layer(name, function, inputs, tolerance, options)

        return add
