"""Joins an exported model to its weights, packed or not, in one program.

The model is exported once, with its weights as arguments. A small `@main` names each packed weight,
dequantises it and calls the model. The compiler moves that into the loads of the products, so the
device never holds a weight in f32.
"""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch_mlir import fx

import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime import Device, Kernel

from .catalog import Array
from .command import InputError, first_line
from .language_model import LanguageModel
from .large_tables import PieceByPiece, split
from .packing import FORMATS, Packed

# PyTorch warns of its own use of this, at every export.
warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


class Export:
    """`step(forward, *inputs)` as MLIR, where `forward` calls the model."""

    def __init__(
        self, device: Device, model: LanguageModel, step: Callable[..., Any], inputs: Sequence[Any]
    ) -> None:
        self._device, self._model = device, model
        self._pieces = {
            key: [tensor] if key in model.layers else split(tensor.data, device.max_array_bytes)
            for key, tensor in (*model.module.named_parameters(), *model.module.named_buffers())
        }

        def function(pieces: Any, inputs: Any) -> Any:
            tables = PieceByPiece()
            tensors = {key: tables.join(each) for key, each in pieces.items()}

            def forward(**named: Any) -> Any:
                return torch.func.functional_call(model.module, tensors, (), named)

            with tables:
                return step(forward, *inputs)

        try:
            exported = torch.export.export(_Function(function), (self._pieces, tuple(inputs)))
            module = fx.export_and_import(
                exported, output_type="linalg-on-tensors", func_name="model"
            )
        except Exception as error:  # The front end has no one class of errors.
            raise InputError(f"torch-mlir cannot export the model: {first_line(error)}") from error
        (signature,) = (op.type for op in module.body.operations if hasattr(op, "arguments"))
        self._types = [str(each) for each in signature.inputs]
        self._results = [str(each) for each in signature.results]
        self._source = str(module).replace("func.func @model", "func.func private @model")

    def load(self, matrices: Mapping[str, Packed]) -> Kernel:
        """Return the step as a kernel, with `matrices` in the place of the weights so named."""
        main = _Main()
        for key, packed in matrices.items():
            if key not in self._model.layers or packed.shape != self._model.matrix(key).shape:
                raise InputError(f"the model has no linear weight {key} of shape {packed.shape}")
        values: list[str] = []
        for key, pieces in self._pieces.items():
            if key in matrices:
                values.append(main.dequantized(matrices[key], self._model.is_transposed(key)))
            else:
                for piece in pieces:
                    element = re.sub(r"tensor<(\d+x)*|>$", "", self._types[len(values)])
                    values.append(main.weight(piece.numpy(), element))
        parameters = [f"%input{i}: {each}" for i, each in enumerate(self._types[len(values) :])]
        values += [each.partition(":")[0] for each in parameters]
        results = ", ".join(self._results)
        returned = ", ".join(f"%result#{i}" for i in range(len(self._results)))
        signature = f"({', '.join(self._types)}) -> ({results})"
        main.lines += [
            f"%result:{len(self._results)} = call @model({', '.join(values)}) : {signature}",
            f"return {returned} : {results}",
        ]
        function = "\n".join(
            [f"func.func @main({', '.join(parameters)}) -> ({results}) {{", *main.lines, "}"]
        )
        # Aliases must stand before the module, so every piece goes to the top level.
        model = re.sub(r"^module {$|^}$(?!\n#-})", "", self._source, flags=re.MULTILINE)
        decoders = [FORMATS[name].source for name in {each.format for each in matrices.values()}]
        source = "\n".join([*decoders, function, model])
        program = spirv_ext.compile(source, self._device.target, demote_f64=True)
        return self._device.load(program, main.weights)["main"]


def _tensor(shape: Sequence[object], element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


class _Main:
    """The lines of `@main` so far, and the weights that they name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.weights: dict[str, Array] = {}

    def _add(self, op: str) -> str:
        self.lines.append(f"%{len(self.lines)} = {op}")
        return f"%{len(self.lines) - 1}"

    def weight(self, array: Array, element: str) -> str:
        name = f"weight{len(self.weights)}"
        self.weights[name] = array
        return self._add(f"arith.constant dense_resource<{name}> : {_tensor(array.shape, element)}")

    def dequantized(self, packed: Packed, is_transposed: bool) -> str:
        format = FORMATS[packed.format]
        values, types = [], []
        for key, element in format.parts.items():
            part = packed.parts[key]
            value, static = self.weight(part, element), _tensor(part.shape, element)
            if part.ndim:
                types.append(_tensor(["?", format.block or "?"][: part.ndim], element))
                values.append(self._add(f"tensor.cast {value} : {static} to {types[-1]}"))
            else:
                types.append(element)
                values.append(self._add(f"tensor.extract {value}[] : {static}"))
        blocks = _tensor(["?", format.block or "?"])
        value = self._add(
            f"call @dequantize({', '.join(values)}) : ({', '.join(types)}) -> {blocks}"
        )

        rows, columns = packed.shape
        width = packed.parts["elements"].size // rows
        padded, matrix = _tensor([rows, width]), _tensor(packed.shape)
        shape = self._add(f"arith.constant dense<[{rows}, {width}]> : tensor<2xindex>")
        value = self._add(
            f"tensor.reshape {value}({shape}) : ({blocks}, tensor<2xindex>) -> {padded}"
        )
        value = self._add(
            f"tensor.extract_slice {value}[0, 0] [{rows}, {columns}] [1, 1] : {padded} to {matrix}"
        )
        if not is_transposed:
            return value
        turned = _tensor([columns, rows])
        empty = self._add(f"tensor.empty() : {turned}")
        return self._add(
            f"linalg.transpose ins({value} : {matrix}) outs({empty} : {turned}) permutation = [1, 0]"
        )
