"""Our kernels on device arrays. Each is checked against NumPy before it is timed."""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from examples.catalog import BLOCK, DTYPES, MX_FORMATS, Array, mx_dequantize, mx_quantize
from mlir_spirv_runtime import Device, Program

from .programs import FLAG_SETS
from .timing import Case, launcher

_CHECKED_ROWS = 64


def _ends(array: Any) -> Array:
    """The first and last rows of an array, on the host."""
    host = np.asarray(array)
    return np.concatenate([host[:_CHECKED_ROWS], host[-_CHECKED_ROWS:]])


def _assert_same(actual: Any, expected: Array) -> None:
    np.testing.assert_array_equal(_ends(actual).astype(np.float32), expected.astype(np.float32))


def polynomial(x: Array, a: Any, b: Any) -> Array:
    """What examples/polynomial.mlir gives without flags."""
    for _ in range(256):
        x = ((x * a + b) * x + a) * x + b
    return x


class Workloads:
    """The cases for `side` x `side` normally distributed elements."""

    def __init__(self, device: Device, folder: Path, side: int) -> None:
        self._device = device
        self._folder = folder
        self._side = side
        self._random = np.random.default_rng(0)
        self._host = self._random.standard_normal(side * side, np.float32)
        self._wide = device.to_device(self._host)
        self._output = device.empty(self._host.shape, np.float32)

    def _kernel(self, program: str, name: str) -> Any:
        return self._device.load(Program.load(self._folder / f"{program}.spv"))[name]

    @staticmethod
    def _case(name: str, kernel: Any, *arguments: Any, out: Any) -> Case:
        arrays = (*arguments, *(out if isinstance(out, tuple) else (out,)))
        moved = sum(getattr(array, "nbytes", 0) for array in arrays)
        return Case(name, moved, launcher(kernel, *arguments, out=out))

    def _encoded(self, small: str) -> Any:
        return self._kernel(f"casts-{small}", "encode")(self._wide)

    def casts(self, small: str) -> tuple[Case, Case]:
        """Encoding and decoding."""
        encode, decode = (self._kernel(f"casts-{small}", name) for name in ("encode", "decode"))
        narrow = encode(self._wide)
        expected = _ends(self._host).astype(DTYPES[small])
        _assert_same(decode(narrow, out=self._output), expected)
        return (
            self._case(small, encode, self._wide, out=narrow),
            self._case(small, decode, narrow, out=self._output),
        )

    def microscaling(self, name: str) -> list[Case]:
        quantize, dequantize = (self._kernel(f"mx-{name}", k) for k in ("quantize", "dequantize"))
        blocks, output = self._wide.reshape((-1, BLOCK)), self._output.reshape((-1, BLOCK))
        packed = quantize(blocks)
        expected = mx_quantize(_ends(self._host.reshape(-1, BLOCK)), MX_FORMATS[name])
        _assert_same(dequantize(*packed, out=output), mx_dequantize(*expected))
        return [
            self._case(f"{name} quantize", quantize, blocks, out=packed),
            self._case(f"{name} dequantize", dequantize, *packed, out=output),
        ]

    def nvfp4(self) -> Case:
        dequantize = self._kernel("nvfp4", "dequantize")
        elements = self._encoded("f4E2M1FN").reshape((-1, 16))
        scales = np.abs(self._host[: elements.shape[0]]).astype(DTYPES["f8E4M3FN"])
        arguments = (elements, self._device.to_device(scales), 0.5)
        output = self._output.reshape((-1, 16))
        _assert_same(
            dequantize(*arguments, out=output), mx_dequantize(_ends(elements), _ends(scales)) / 2
        )
        return self._case("NVFP4 dequantize", dequantize, *arguments, out=output)

    def stochastic(self) -> list[Case]:
        """A plain cast, and stochastic rounding with its generator and a new seed each time."""
        kernel, seeds = self._kernel("stochastic", "round"), itertools.count()
        narrow, x = kernel(self._wide, 0), _ends(self._host)
        np.testing.assert_allclose(_ends(narrow).astype(np.float32), x, rtol=1 / 8, atol=2**-9)
        assert (_ends(narrow) != x.astype(narrow.dtype)).any()

        def launch(count: int) -> list[float]:
            return list(kernel.time(self._wide, next(seeds), out=narrow, repeat=count))

        plain = self.casts("f8E4M3FN")[0]
        return [plain, Case("f8E4M3FN, stochastic", plain.bytes_moved, launch)]

    def matvec(self, name: str) -> Case:
        side = self._side
        x = self._random.standard_normal(side, np.float32)
        rows = _ends(self._host.reshape(side, side))
        arguments: tuple[Any, ...]
        if name in MX_FORMATS:
            elements, scales = self._kernel(f"mx-{name}", "quantize")(
                self._wide.reshape((-1, BLOCK))
            )
            vector = self._device.to_device(x.reshape(-1, BLOCK))
            arguments = (elements.reshape((side, -1, BLOCK)), scales.reshape((side, -1)), vector)
            weights = mx_dequantize(*mx_quantize(rows.reshape(-1, BLOCK), MX_FORMATS[name]))
        else:
            arguments = (self._encoded(name).reshape((side, side)), self._device.to_device(x))
            weights = rows.astype(DTYPES[name])
        kernel = self._kernel(f"matvec-{name}", "matvec")
        y = kernel(*arguments)
        expected = weights.astype(np.float64).reshape(-1, side) @ x
        np.testing.assert_allclose(_ends(y), expected, atol=1e-5 * side**0.5)
        return self._case(name, kernel, *arguments, out=y)

    def flags(self, element: str) -> list[Case]:
        """One kernel, bound by arithmetic, under each set of flags."""
        dtype = DTYPES.get(element) or np.dtype(element.replace("f", "float"))
        host = self._random.uniform(-0.5, 0.5, self._side**2 // 64).astype(dtype)
        a, b = dtype.type(0.25), dtype.type(0.125)
        expected = polynomial(_ends(host), a, b)
        x = self._device.to_device(host)
        cases = []
        for flags in FLAG_SETS:
            kernel = self._kernel(f"flags-{element}-{flags}", "iterate")
            y = kernel(x, a, b)
            np.testing.assert_allclose(
                _ends(y).astype(np.float32),
                expected.astype(np.float32),
                rtol=0.1 if flags in ("contract", "fast") else 0,
            )
            cases.append(self._case(flags, kernel, x, a, b, out=y))
        return cases

    def launch_seconds(self) -> dict[str, float]:
        """The median wall time of launching a tiny cast and waiting for it."""
        encode, round = (
            self._kernel("casts-f8E4M3FN", "encode"),
            self._kernel("stochastic", "round"),
        )
        x = self._device.to_device(self._host[:1024])
        out = encode(x)
        launches: dict[str, Callable[[int], object]] = {
            "allocating its result": lambda _: encode(x),
            "with `out`": lambda _: encode(x, out=out),
            "with the same seed": lambda _: round(x, 0, out=out),
            "with a new seed": lambda seed: round(x, seed, out=out),
        }
        medians = {}
        for name, launch in launches.items():
            seconds = []
            for number in range(5000):
                start = time.perf_counter()
                launch(number)
                seconds.append(time.perf_counter() - start)
            medians[name] = statistics.median(seconds)
        return medians
