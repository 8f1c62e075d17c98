"""All that the device needs of PyTorch's private interfaces, which hold from 2.11 to 2.13."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo.source import LocalSource
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_Function = TypeVar("_Function", bound=Callable[..., Any])

NAME = "spirv"
UNTRACEABLE = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)
_OF_ACCELERATOR = """synchronize empty_cache memory_allocated max_memory_allocated memory_reserved
reset_peak_memory_stats"""
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_create_tensor = torch._C._acc.create_empty_tensor
_create_storage = torch._C._construct_storage_from_data_pointer
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
# No memory lies at these addresses. They only tell storages apart, as tied weights need.
_addresses = itertools.count(1 << 62, 1 << 8)


def is_slot_free() -> bool:
    """PyTorch has room for one device from outside."""
    return bool(torch._C._get_privateuse1_backend_name() == "privateuseone")


def register_device(module: Any) -> None:
    class Guard(torch._C._acc.DeviceGuard):  # type: ignore[misc]
        # C++ calls this where an exception would abort. It runs no bytecode, so Ctrl-C cannot land.
        type_ = itertools.repeat(torch._C._autograd.DeviceType.PrivateUse1).__next__

    module._is_in_bad_fork = lambda: False  # Without it, `torch.manual_seed` passes the device by.
    module._initialized = True  # Without it, `checkpoint` draws other numbers when it recomputes.
    _setup_privateuseone_for_python_backend(NAME, module, device_guard=Guard())
    # It is now the accelerator, but C++ cannot ask Python for these.
    for name in _OF_ACCELERATOR.split():
        setattr(torch.accelerator, name, getattr(module, name))
    # The engine has no thread for a device that came after its first use. It needs none, and on
    # the caller's thread Ctrl-C reaches a backward pass.
    torch.autograd.set_multithreading_enabled(False)


def allocate_storages_by(allocate: Callable[[int], Any]) -> None:
    """Replace the methods of a storage that would look for its allocator or its memory in C++.

    `torch.load`, `deepcopy` and `pickle` call them. For other devices they stay as they are.
    """
    storage = torch.UntypedStorage
    construct = storage.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is None or torch.device(kwargs["device"]).type != NAME:
            return construct(cls, *args, **kwargs)
        if args and not isinstance(args[0], int):
            return allocate(len(args[0])).copy_(construct(cls, *args))
        return allocate(*args or [0])

    def replace(name: str, ours: Callable[..., Any]) -> None:
        theirs = getattr(storage, name)
        setattr(storage, name, lambda x, *a: (ours if x.device.type == NAME else theirs)(x, *a))

    storage.__new__ = staticmethod(new)
    replace("new", lambda _: allocate(0))
    replace("_write_file", lambda x, *rest: x.cpu()._write_file(*rest))
    replace("_set_from_file", lambda x, *rest: x.copy_(storage(len(x))._set_from_file(*rest)))


def new_storage(size: int, device: Any) -> Any:
    return _create_storage(next(_addresses), device, size)


def new_tensor(
    storage: Any, dtype: Any, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    tensor = _create_tensor((0,), dtype)
    _set_storage(_ON_CPU, tensor, storage, offset, shape, strides)
    return tensor


def on_metadata(op: Any) -> Callable[..., Any]:
    """The CPU's kernel of an op that touches no element, and so serves any device."""
    return partial(op._handle.redispatch_boxed, _ON_CPU)


def opaque(function: _Function) -> _Function:
    """Keep Dynamo from tracing a kernel that runs between two graphs."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def schema(op: Any) -> Any:
    return op._schema


def overloads(name: str) -> list[Any]:
    """The ops that the dispatcher has under a name such as "aten::add"."""
    namespace, _, base = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), base, None)
    ops = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return [op for op in ops if torch._C._dispatch_has_kernel(op.name())]


def is_composite(op: Any) -> bool:
    """Whether autograd sees only the ops that it calls."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE))


def decompose(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Call PyTorch's own kernel of a composite op, even while that is replaced."""
    return op._op_dk(_COMPOSITE, *args, **kwargs)


@contextmanager
def replacing_composite(op: Any, kernel: Callable[..., Any]) -> Iterator[None]:
    """Only traces see the replacement: they dispatch in Python."""
    try:
        with patch.dict(op.py_kernels, {_COMPOSITE: kernel}):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def decomposed_names() -> set[str]:
    table = torch._decomp.decomposition_table
    return {op._schema.name for op in table if isinstance(op, torch._ops.OpOverload)}


def without_autocast() -> Any:
    key = torch._C.DispatchKey.AutocastPrivateUse1
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key))


class Tracer:
    """Makes fake tensors with symbolic sizes, and tells for which sizes a trace holds."""

    def __init__(self) -> None:
        self._shapes = ShapeEnv(duck_shape=False)
        self.mode = fake_tensor.FakeTensorMode(shape_env=self._shapes, allow_non_fake_inputs=True)
        self.sizes: list[Any] = []

    def size(self, value: int) -> Any:
        source = LocalSource(f"t{len(self.sizes)}")
        symbol = self._shapes.create_symbol(value, source, DimDynamic.DYNAMIC)
        self.sizes.append(self._shapes.create_symintnode(symbol, hint=value, source=source))
        return self.sizes[-1]

    def unknown(self, kind: type) -> Any:
        """A number about which nothing may be assumed."""
        with self._shapes.ignore_fresh_unbacked_symbols():
            if kind is float:
                return self._shapes.create_unbacked_symfloat()
            return self._shapes.create_unbacked_symint()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Also sets aside the modes of the program that called the op."""
        # A trace that fails is tried again or reported, so PyTorch need not log it.
        log = logging.getLogger(fake_tensor.__name__)
        with (
            patch.object(log, "disabled", True),
            torch.utils._python_dispatch._disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableAutocast(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch._dispatch.python.enable_python_dispatcher(),
            self._shapes.ignore_fresh_unbacked_symbols(),
        ):
            yield

    def guard(self) -> Callable[[Sequence[int]], bool]:
        text = self._shapes.produce_guards_expression(self.sizes, ignore_static=False)
        code = compile(text or "True", "<guard>", "eval")
        return partial(ShapeEnv.evaluate_guards_expression, None, code)
