"""Small formats for a model: packed weights, and stochastic rounding."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ._builder.types import SIGNED
from ._device import internals
from ._formats import FORMATS
from ._ops.packing import pack, packed_linear, unpack
from ._ops.random import round_at_random

_SMALL_FLOATS = "bfloat16 float16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"


class PackedWeight(torch.nn.Module):  # type: ignore[misc]
    """A matrix of outputs x inputs. Its parts are buffers, so a `state_dict` has them as they are.

    Given to a function of PyTorch's, it stands for its values.
    """

    def __init__(self, matrix: Any, format: str) -> None:
        super().__init__()
        self.format, self.shape, self.dtype = format, matrix.shape, matrix.dtype
        block = FORMATS[format].block or matrix.shape[1]
        padded = torch.nn.functional.pad(matrix.detach(), (0, -matrix.shape[1] % block))
        elements, scales, tensor_scale = pack(padded.reshape(-1, block), format)
        self.register_buffer("elements", elements)
        self.register_buffer("scales", scales)
        self.register_buffer(
            "tensor_scale", tensor_scale if FORMATS[format].has_tensor_scale else None
        )

    @property
    def device(self) -> Any:
        return self.elements.device

    def parts(self) -> tuple[Any, ...]:
        return self.elements, self.scales, self.tensor_scale, self.format, *self.shape

    def dequantize(self) -> Any:
        """Return the matrix in f32."""
        return unpack(*self.parts())

    def extra_repr(self) -> str:
        return self.format

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, lambda x: x.dequantize().to(x.dtype), (args, kwargs))
        return function(*args, **kwargs or {})

    def _apply(self, convert: Callable[[Any], Any], recurse: bool = True) -> Any:
        """`model.to(dtype)` casts every buffer of floats. As integers, these only move."""
        self.dtype = convert(torch.empty(0, dtype=self.dtype, device=self.device)).dtype
        return super()._apply(lambda x: convert(x.view(SIGNED[x.itemsize])).view(x.dtype), recurse)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """PyTorch would cast the parts of another format."""
        for name, own in self.named_buffers():
            if (dtype := state.get(prefix + name, own).dtype) != own.dtype:
                rest[-1].append(f"{prefix}{name} is {dtype}, but in {self.format} is {own.dtype}")
                return
        super()._load_from_state_dict(state, prefix, *rest)


class PackedLinear(torch.nn.Linear):  # type: ignore[misc]
    """What `quantize_` makes of a linear layer. Its `weight` is a `PackedWeight`."""

    def forward(self, input: Any) -> Any:
        return packed_linear(input, self.bias, *self.weight.parts())


def _is_transposed(layer: Any) -> bool:
    """GPT-2's layers in `transformers` have their weight as inputs x outputs."""
    return type(layer) is getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)


def linear_weights(model: Any) -> dict[str, Any]:
    """Return the weights that `quantize_` would pack, by name, as outputs x inputs."""
    owners = Counter(id(x) for layer in model.modules() for x in layer.parameters(recurse=False))
    output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    matrices = {}
    for name, weight in model.named_parameters():
        path, _, attribute = name.rpartition(".")
        layer = model.get_submodule(path)
        is_linear = type(layer).forward is torch.nn.Linear.forward or _is_transposed(layer)
        is_own = owners[id(weight)] == 1 and layer is not output
        if attribute == "weight" and is_linear and is_own and weight.numel():
            matrices[name] = weight.detach().t() if _is_transposed(layer) else weight.detach()
    return matrices


def quantize_(model: Any, format: str) -> Any:
    """Pack the weights of a model's linear layers in place, and return the model.

    A weight that another layer shares stays as it is, as does a language model's output layer.

    Args:
        model: A `torch.nn.Module`, on the CPU or on "spirv".
        format: "FP8", "MXFP8", "MXFP6", "MXFP4", "NVFP4" or "INT8".

    Raises:
        ValueError: The format is unknown, a weight is not finite, or no layer can be packed. The
            model is then unchanged.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if not (matrices := linear_weights(model)):
        raise ValueError("the model has no linear layer that is still to be packed")
    for name, matrix in matrices.items():
        if not matrix.is_floating_point():
            raise ValueError(f"the matrix {name!r} holds {matrix.dtype}, and not floats")
        if not (matrix.is_meta or matrix.float().isfinite().all()):
            raise ValueError(f"the matrix {name!r} holds an infinity or a NaN")
    for name, weight in [(name, PackedWeight(x, format)) for name, x in matrices.items()]:
        layer = model.get_submodule(name.rpartition(".")[0])
        del layer.weight
        layer.__class__, layer.weight = PackedLinear, weight
        layer.out_features, layer.in_features = weight.shape
    return model


def stochastic_round(x: Any, dtype: Any) -> Any:
    """Round each element to one of its two neighbours in `dtype`, so that the mean is exact.

    The bits come from the generator of the tensor's device, and follow `torch.manual_seed`.
    """
    if not torch.is_tensor(x) or x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        given = x.dtype if torch.is_tensor(x) else type(x).__name__
        raise TypeError(f"x must be a tensor of float32, float16 or bfloat16, not {given}")
    if dtype not in [getattr(torch, name) for name in _SMALL_FLOATS.split()]:
        raise TypeError(f"dtype must be one of {', '.join(_SMALL_FLOATS.split())}, not {dtype}")
    return round_at_random(x, dtype)


def _keep_weight(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[2:5])
    ctx.settings = inputs[5:]


def _linear_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    """Gradients pass through a packed layer, to adapters and biases. The weight is frozen."""
    of_x = grad @ unpack(*ctx.saved_tensors, *ctx.settings).to(grad.dtype)
    of_bias = grad.reshape(-1, grad.shape[-1]).sum(0) if ctx.needs_input_grad[1] else None
    return of_x, of_bias, *[None] * 6


@internals.opaque
def _by_way_of_device(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Tensors on the CPU are copied to the device and back."""
    moved = tree_map_only(torch.Tensor, lambda x: x.to(internals.NAME), args)
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, op(*moved, **kwargs))


torch.library.register_autograd(packed_linear, _linear_backward, setup_context=_keep_weight)
torch.library.register_autograd(round_at_random, lambda _, grad: (grad.float(), None))
for _op in pack, unpack, packed_linear:
    torch.library.register_kernel(_op, "cpu", partial(_by_way_of_device, _op))
torch.library.register_kernel(
    round_at_random,
    "cpu",
    lambda *args: _by_way_of_device(round_at_random, *args, torch.default_generator),
)
