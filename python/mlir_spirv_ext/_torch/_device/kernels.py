"""What PyTorch's dispatcher calls for tensors on the device."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import torch

from .._table import DECOMPOSITIONS, LEAVES
from . import copies, internals, tensors
from .eager import operator
from .programs import unsupported

_aten = torch.ops.aten
_Kernel = Callable[..., Any]
_OWN: dict[Any, _Kernel] = {
    op: internals.on_metadata(op)
    for op in (
        _aten.as_strided.default,
        _aten.view.default,
        _aten._reshape_alias.default,
        _aten.unfold.default,
        _aten.view_as_real.default,
        _aten.view_as_complex.default,
        _aten.is_set_to.default,
        _aten.set_.source_Storage,
        _aten.set_.source_Storage_storage_offset,
        _aten.set_.source_Tensor,
    )
}
# PyTorch's own kernels of these need no more than views and copies. They share or read storage.
_LEFT_TO_PYTORCH = """_unsafe_view unsafe_split unsafe_split_with_sizes as_strided_copy lift
as_strided_scatter resize_as empty_permuted _assert_tensor_metadata"""
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


def _kernel(*ops: Any) -> Callable[[_Kernel], _Kernel]:
    def add(kernel: _Kernel) -> _Kernel:
        _OWN.update(dict.fromkeys(ops, internals.opaque(kernel)))
        return kernel

    return add


_kernel(_aten.copy_.default)(copies.copy)
_kernel(_aten._copy_from.default)(lambda source, target, _=False: copies.copy(target, source))
_kernel(_aten._local_scalar_dense.default)(lambda x: copies.to_host(x).item())
_kernel(_aten.equal.default)(lambda x, y: x.shape == y.shape and bool((x == y).all()))
_kernel(_aten.set_.default)(lambda x: x.set_(x.new_empty(0)))
_kernel(_aten.record_stream.default)(lambda *_: None)


@_kernel(_aten.empty_strided.default)
def _empty_strided(
    shape: Any, strides: Any, dtype: Any = None, device: Any = None, **_: Any
) -> Any:
    if device and device.index:
        raise RuntimeError(f"there is no {device}: MLIR_SPIRV_DEVICE chooses the one device")
    return tensors.empty_strided(shape, strides, dtype or torch.get_default_dtype())


@lru_cache(4096)
def _strides(shape: tuple[int, ...], memory_format: Any) -> Any:
    return torch.empty(shape, device="meta", memory_format=memory_format).stride()


@_kernel(_aten.empty.memory_format)
def _empty(shape: Any, memory_format: Any = None, **options: Any) -> Any:
    return _empty_strided(shape, _strides(tuple(shape), memory_format), **options)


@_kernel(_aten.resize_.default)
def _resize(x: Any, shape: Any, memory_format: Any = None) -> Any:
    if list(x.shape) == list(shape) and memory_format is None:
        return x
    strides = _strides(tuple(shape), memory_format)
    offset, storage = x.storage_offset(), x.untyped_storage()
    count = offset + torch.Size(shape).numel()
    if count * x.itemsize > storage.nbytes():
        old, storage = storage, x.new_empty(count).untyped_storage()
        tensors.bytes_in(storage)[: old.nbytes()] = tensors.bytes_in(old)
    return _OWN[_aten.set_.source_Storage_storage_offset](x, storage, offset, shape, strides)


@_kernel(_aten._to_copy.default)
def _to_copy(x: Any, non_blocking: bool = False, pin_memory: Any = None, **options: Any) -> Any:
    """PyTorch's own would ask for pinned memory."""
    options["device"] = options.get("device") or x.device
    keeps_form = options.get("memory_format") in (None, torch.preserve_format)
    if options["device"] != x.device or not keeps_form:
        return torch.empty_like(x, **options).copy_(x)
    return operator(_aten._to_copy.default)(x, dtype=options.get("dtype"))[0]


@_kernel(_aten._has_compatible_shallow_copy_type.default)
def _may_swap_data(*pair: Any) -> bool:
    """`Module.to` then keeps each parameter's identity, and with it tied weights and optimisers."""
    is_plain = all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in pair)
    devices = {x.device.type for x in pair}
    is_dense = all(x.layout == torch.strided for x in pair)
    return is_dense and (len(devices) == 1 or (is_plain and devices == {"cpu", internals.NAME}))


@_kernel(_aten.native_batch_norm.default, _aten._native_batch_norm_legit.default)
def _batch_norm(x: Any, gain: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    """It changes the running statistics."""
    trains, *numbers = settings
    if mean is None:
        return _aten._native_batch_norm_legit.no_stats(x, gain, bias, *settings)
    if not trains:
        return _aten._native_batch_norm_legit_no_training(x, gain, bias, mean, variance, *numbers)
    *results, new_mean, new_variance = _aten._native_batch_norm_legit_functional(
        x, gain, bias, mean, variance, *settings
    )
    mean.data.copy_(new_mean)
    variance.data.copy_(new_variance)
    return tuple(results)


def _signature(op: Any, ignored: set[str]) -> list[str]:
    formals = internals.schema(op).arguments
    return [str(each.type) for each in formals if not (each.is_out or each.name in ignored)]


def _pure_twin(op: Any) -> Any:
    """The op that returns what this one writes, in place or to its `out`."""
    name = internals.schema(op).name.replace("::__i", "::__")
    base = name if name.endswith("__") else name.removesuffix("_")
    twins = [*internals.overloads(f"{base}_functional"), *internals.overloads(base)]
    for ignored in set(), _FACTORY_OPTIONS:
        for twin in twins:
            is_pure = not internals.schema(twin).is_mutable
            if is_pure and _signature(twin, ignored) == _signature(op, ignored):
                return twin
    raise unsupported(op)


def _check_cast(op: Any, dtype: Any, target: Any) -> None:
    if not tensors.is_here(target):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {op.overloadpacket} writes to "
            f"{target.device}, and reads from {tensors.device()}"
        )
    if dtype != target.dtype and not torch.can_cast(dtype, target.dtype):
        raise RuntimeError(
            f"result type {dtype} can't be cast to the desired output type {target.dtype}"
        )


def _in_place(op: Any) -> _Kernel:
    run = operator(twin := _pure_twin(op)).run
    # The dispatcher leaves out an argument that has its default, which the twin may not know.
    pairs = zip(internals.schema(op).arguments, internals.schema(twin).arguments, strict=False)
    needed = [
        own.default_value for own, its in pairs if not (its.has_default_value() or its.kwarg_only)
    ]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        target = args[0]
        ((made, storage),) = run((*args, *needed[len(args) :]), kwargs, replaces=True)
        _check_cast(op, made.dtype, target)
        if made.shape != target.shape:
            raise RuntimeError(
                f"output with shape {[*target.shape]} doesn't match the broadcast shape "
                f"{[*made.shape]}"
            )
        copies.assign(target, made, storage)
        return target

    return kernel


def _into_out(op: Any, names: list[str]) -> _Kernel:
    twin = _pure_twin(op)
    call = _OWN.get(twin) or _kernel_of(twin)  # The dispatcher's kernel may call this one.
    options = {formal.name for formal in internals.schema(twin).arguments if formal.kwarg_only}

    def kernel(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in names]
        if "dtype" in options and kwargs.get("dtype") is None:
            kwargs["dtype"] = targets[0].dtype
        results = call(*args, **kwargs)
        for target, result in zip(targets, results if names[1:] else [results], strict=True):
            _check_cast(op, result.dtype, target)
            target.resize_(result.shape).copy_(result)
        return tuple(targets) if names[1:] else targets[0]

    return kernel


def _pure(op: Any) -> _Kernel:
    call, returns = operator(op), internals.schema(op).returns
    if len(returns) != 1:
        return lambda *args, **kwargs: tuple(call(*args, **kwargs)) or None
    if isinstance(returns[0].type, torch.ListType):
        return call

    def kernel(*args: Any, **kwargs: Any) -> Any:
        ((made, storage),) = call.run(args, kwargs)
        return made.tensor(storage)

    return kernel


def _returns_tensors(op: Any) -> bool:
    return all("Tensor" in str(each.type) for each in internals.schema(op).returns)


@cache
def _kernel_of(op: Any) -> _Kernel:
    formals = internals.schema(op).arguments
    written = [each for each in formals if each.alias_info and each.alias_info.is_write]
    is_plain = all(isinstance(each.type, torch.TensorType) for each in written)
    if is_plain and _returns_tensors(op) and not op.is_view:
        if not written:
            return _pure(op)
        if all(each.is_out for each in written):
            return _into_out(op, [each.name for each in written])
        if [each.name for each in written] == [formals[0].name]:
            return _in_place(op)
    raise unsupported(op)


@internals.opaque
def _fallback(op: Any, *args: Any, **kwargs: Any) -> Any:
    return _kernel_of(op)(*args, **kwargs)


def _direct(op: Any) -> _Kernel:
    return internals.opaque(lambda *args, **kwargs: _kernel_of(op)(*args, **kwargs))


def _is_one_kernel(op: Any) -> bool:
    """Whether to take an op whole, where PyTorch would call several, or `empty` and its `out`."""
    formals = internals.schema(op).arguments
    is_like = any(x.name == "device" for x in formals) and "Tensor" in str(formals[0].type)
    return _returns_tensors(op) and not (
        op.is_view
        or is_like
        or op in _OWN
        or any(each.is_out for each in formals)
        or torch.Tag.inplace_view in op.tags
        or internals.is_composite(op)
    )


_aten_kernels = torch.library.Library("aten", "IMPL")
_fallbacks = torch.library.Library("_", "IMPL")


def register() -> None:
    _fallbacks.fallback(_fallback, "PrivateUse1")
    known = {name.partition(".")[0] for name in (*LEAVES, *DECOMPOSITIONS)}
    known = {
        name.removesuffix("_") if name[-2] != "_" else name
        for name in known | internals.decomposed_names()
    }
    known -= {f"aten::{name}" for name in _LEFT_TO_PYTORCH.split()}
    for name in known:
        if name.startswith("aten::") and "_foreach_" not in name:
            for op in filter(
                _is_one_kernel, internals.overloads(name) + internals.overloads(f"{name}_")
            ):
                _aten_kernels.impl(op, _direct(op), "PrivateUse1")
    for op, kernel in _OWN.items():
        _aten_kernels.impl(op, kernel, "PrivateUse1")
    # Pinning asks the accelerator for memory, as a `DataLoader` may. No copy here would gain by it.
    _aten_kernels.impl(_aten._pin_memory.default, lambda x, _device=None: x.clone(), "CPU")
    internals.allocate_storages_by(tensors.allocate)
