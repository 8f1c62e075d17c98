"""Times products and a transpose beside cuBLAS and PyTorch. Each is checked first."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

import mlir_spirv_ext
from conformance.sums import add_product, fuse_product, ordered_product
from examples.catalog import DTYPES, Array, mx_dequantize, mx_quantize
from mlir_spirv_runtime import Device

from . import product_sources
from .peers import cuda_case, to_cuda
from .report import Settings, Table, print_profile
from .timing import Case, launcher

_SIDE, _ROWS, _COLUMNS = 4096, 16384, 4096
_CHECKED_LINES = 24
_TINY, _TINY_SHARE = 1e-30, 1e-4
_DTYPES: dict[str, Any] = DTYPES | {
    "f32": np.dtype("f4"),
    "f16": np.dtype("f2"),
    "i8": np.dtype("i1"),
}
_FAST: dict[str, Any] = {"matmul": "fast"}
_CONTRACT: dict[str, Any] = {"fastmath": "contract"}


class Product(NamedTuple):
    name: str
    first: str
    second: str
    options: dict[str, Any]
    sizes: tuple[int, int, int] = (_SIDE, _SIDE, _SIDE)
    is_dynamic: bool = False
    fuses: bool = False
    has_tiny_operands: bool = False


_ODD = 4097, 3001, 4099
_TABLES = {
    ("Products without matrix units", torch.float32): [
        Product("f32, strict", "f32", "f32", {}),
        Product("f32, strict fma", "f32", "f32", {}, fuses=True),
        Product("f32, strict fma, tiny", "f32", "f32", {}, fuses=True, has_tiny_operands=True),
        Product("f32, contract", "f32", "f32", _CONTRACT),
        Product("f16, strict", "f16", "f16", {}),
        Product("fp8, strict", "f8E4M3FN", "f8E4M3FN", {}),
        Product("f32, strict, odd sizes", "f32", "f32", {}, _ODD, True),
    ],
    ("Products on matrix units", torch.float16): [
        Product("f16", "f16", "f16", _FAST),
        Product("bf16", "bf16", "bf16", _FAST),
        Product("f16 x fp8", "f16", "f8E4M3FN", _FAST),
        Product("bf16 x MXFP4", "bf16", "MXFP4", _FAST),
        Product("fp8 x fp8", "f8E4M3FN", "f8E4M3FN", _FAST),
        Product("i8", "i8", "i8", {}),
        Product("f16, dynamic", "f16", "f16", _FAST, is_dynamic=True),
        Product("f16, odd sizes", "f16", "f16", _FAST, _ODD, True),
    ],
}


@cache
def _normal(shape: tuple[int, ...], seed: int = 0) -> Array:
    generator = torch.Generator("cuda").manual_seed(seed)
    return np.asarray(torch.randn(shape, device="cuda", generator=generator).cpu())


def _ends(array: Any) -> Array:
    return np.concatenate([array[:_CHECKED_LINES], array[-_CHECKED_LINES:]])


@cache
def _operand(
    element: str, shape: tuple[int, int], seed: int, has_tiny: bool
) -> tuple[list[Array], Array]:
    """Return the arguments, and the values of the first and last rows."""
    if element == "MXFP4":
        # The rows repeat, since NumPy is slow to quantize.
        blocks = _normal((256, shape[1]), seed).reshape(256, -1, 32)
        codes, scales = mx_quantize(blocks, "f4E2M1FN")
        arrays = [np.tile(x.reshape(256, -1), (shape[0] // 256, 1)) for x in (codes, scales)]
        return arrays, _ends(mx_dequantize(codes, scales).reshape(256, -1))
    values = _normal(shape, seed)
    if has_tiny:
        values = values.copy()
        count = round(values.size * _TINY_SHARE)
        values.flat[np.random.default_rng(seed).choice(values.size, count, replace=False)] = _TINY
    array = (np.clip(32 * values, -128, 127) if element == "i8" else values).astype(
        _DTYPES[element]
    )
    return [array], _ends(array).astype(np.float32)


def _relative_error(got: Array, a: Array, b: Array) -> float:
    """Over the sum of the magnitudes of the products."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    return float((np.abs(got - a @ b.T) / (np.abs(a) @ np.abs(b).T)).max())


def _our_product(
    device: Device, name: str, product: Product, added: Mapping[str, Any], profiles: bool
) -> Case:
    m, n, k = product.sizes
    rows, columns, depth = ("?" if product.is_dynamic else str(size) for size in product.sizes)
    source = product_sources.product(
        rows, columns, depth, product.first, product.second, product.fuses
    )
    options = {**product.options, **added}
    kernel = device.load(mlir_spirv_ext.compile(source, device.target, **options))["main"]
    first, a = _operand(product.first, (m, k), 1, product.has_tiny_operands)
    second, b = _operand(product.second, (n, k), 2, product.has_tiny_operands)
    arguments = [device.to_device(array) for array in (*first, *second)]
    out = kernel(*arguments)
    got = _ends(_ends(out.numpy()).T).T
    error = _relative_error(got, a, b)
    if product.first == "i8":
        is_right = error == 0
    elif options.keys() - {"sums"}:
        is_right = error <= (k + 1) * 2.0**-22
    else:
        order, step = options.get("sums", "tree"), fuse_product if product.fuses else add_product
        is_right = np.array_equal(got, ordered_product(a, b.T, np.zeros_like(got), order, step))
    if profiles:
        print_profile(name, kernel, *arguments, out=out)
    moved = sum(array.nbytes for array in (*arguments, out))
    return Case(name, moved, launcher(kernel, *arguments, out=out), 2 * m * n * k, error, is_right)


def _peer_product(dtype: Any, sizes: tuple[int, int, int]) -> Case:
    m, n, k = sizes
    a, b = (torch.tensor(_normal(*each)).cuda().to(dtype) for each in (((m, k), 1), ((n, k), 2)))
    name = f"cuBLAS {str(dtype).removeprefix('torch.')}"
    work: Callable[[], Any] = partial(torch.mm, a, b.T)
    if dtype.itemsize == 1:
        one = torch.ones((), device="cuda")
        name, work = (
            "cuBLASLt fp8",
            partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.float32),
        )
    a_ends, b_ends, got = (_ends(x.float().cpu().numpy()) for x in (a, b, work()))
    case = cuda_case(name, work, a, b)
    error = _relative_error(_ends(got.T).T, a_ends, b_ends)
    return Case(name, case.bytes_moved, case.launch, 2 * m * n * k, error)


def _transposes(device: Device) -> list[Case]:
    matrix = _normal((_ROWS, _COLUMNS))
    theirs, ours = to_cuda(matrix), device.to_device(matrix)
    program = mlir_spirv_ext.compile(product_sources.transpose(_ROWS, _COLUMNS), device.target)
    kernel = device.load(program)["main"]
    out = kernel(ours)
    is_right = np.array_equal(out.numpy(), matrix.T)
    return [
        cuda_case("PyTorch", theirs.T.contiguous, theirs, theirs),
        Case("transpose", 2 * out.nbytes, launcher(kernel, ours, out=out), is_right=is_right),
    ]


def _products(
    device: Device, dtype: Any, products: list[Product], settings: Settings
) -> list[Case]:
    dtypes = [dtype, torch.float8_e4m3fn] if dtype == torch.float16 else [dtype]
    return [_peer_product(each, products[0].sizes) for each in dtypes] + [
        _our_product(device, name, product, added, settings.profiles)
        for product in products
        if settings.chooses(product.name)
        for name, added in settings.variants(product.name)
    ]


def tables(device: Device, settings: Settings) -> Iterator[Table]:
    """Each table starts with its peer."""
    torch.backends.cuda.matmul.allow_tf32 = False
    for (title, dtype), products in _TABLES.items():
        if any(settings.chooses(product.name) for product in products):
            yield title, partial(_products, device, dtype, products, settings)
    if settings.chooses("transpose"):
        yield "Transpose", partial(_transposes, device)
