"""A compiled program: a SPIR-V binary that carries its launch description."""

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ._errors import ArgumentTypeError, ProgramError
from ._format.binary import check_complete, read_preamble, split_weights_digest
from ._format.blobs import Blob, BlobArrays, to_blob, unmatched_error
from ._format.description import parse_description
from ._format.files import append_to, write_files

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Program:
    """A SPIR-V binary from `mlir_spirv_ext.compile`, which `Device.load` turns into kernels.

    Args:
        spirv: The binary.
        weights: Some or all of its named weights, as NumPy arrays or as the bytes of such arrays.
            They are not copied. Names that the program does not use are ignored, unless all are.

    Raises:
        ProgramError: The bytes are not such a binary, or come from a newer version.
        ArgumentTypeError, ArgumentValueError: A weight has the wrong dtype, shape or size.
    """

    def __init__(self, spirv: bytes, weights: Mapping[str, Any] | None = None) -> None:
        if not isinstance(spirv, bytes | bytearray | memoryview):
            raise ArgumentTypeError(
                f"Program takes bytes, not {type(spirv).__name__}; Program.load reads a file"
            )
        if not isinstance(weights, Mapping | None):
            raise ArgumentTypeError(f"weights must be a mapping, not {type(weights).__name__}")
        self._spirv = bytes(spirv)
        self._preamble, description = read_preamble(self._spirv)
        self._description = parse_description(description)
        self._known_complete = False
        self._check_entry_points()
        self._blobs: dict[str, Blob] = {
            name: to_blob(name, weight, weights[name])
            for name, weight in self._description.weights.items()
            if weights and name in weights
        }
        if weights and not self._blobs:
            raise unmatched_error("the given weights", self._description.weights)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Program":
        """Read a saved program, with the weights in the .safetensors file beside it, if any.

        Raises:
            OSError: The file cannot be read.
            ProgramError: It is not a whole program, or comes from a newer version; or the weights
                are not those that it was saved with.
        """
        with open(os.fspath(path), "rb") as file:
            spirv = file.read()
        try:
            program = cls(spirv)
            program._check_complete()
            program._spirv, digest = split_weights_digest(spirv)
        except ProgramError as error:
            raise ProgramError(f"{os.fspath(path)}: {error}") from None
        if wanted := program._description.weights:
            from ._format.saved_weights import load_weights  # Only weights need packages.

            program._blobs = load_weights(os.fsdecode(path), digest, wanted)
        return program

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the binary to a file, and any weights to a .safetensors file of the same stem.

        If that fails, existing files are left as they were.

        Raises:
            ArgumentValueError: The file for the weights exists, and is not this program's.
        """
        if self._blobs:
            from ._format.saved_weights import save_with_weights

            save_with_weights(os.fsdecode(path), self._spirv, self._blobs)
        else:
            write_files({os.fsdecode(path): partial(append_to, content=self._spirv)})

    @property
    def spirv(self) -> bytes:
        """The binary."""
        return self._spirv

    @property
    def api(self) -> str:
        """The API that runs the program: "vulkan" or "opencl"."""
        return self._description.api

    @property
    def kernels(self) -> dict[str, str]:
        """Each kernel's name and its signature, such as `(tensor<?xf32>) -> tensor<?xbf16>`."""
        return {name: kernel.signature for name, kernel in self._description.kernels.items()}

    @property
    def weights(self) -> Mapping[str, "NDArray[Any]"]:
        """The weights that the program holds outside its binary, as read-only arrays."""
        return BlobArrays(self._blobs)

    def __repr__(self) -> str:
        return f"<Program for {self.api}: {', '.join(self._description.kernels)}>"

    def _check_entry_points(self) -> None:
        for kernel in self._description.kernels.values():
            for name, size, *_ in kernel.entry_points:
                entry = self._preamble.entry_points.get(name)
                if entry is None or entry.api != self.api:
                    raise ProgramError(f"the binary has no {self.api} entry point {name!r}")
                if self._preamble.workgroup_sizes.get(entry.function, size) != size:
                    raise ProgramError(
                        f"the binary and its launch description differ on the workgroup size "
                        f"of {name!r}"
                    )

    def _check_complete(self) -> None:
        if not self._known_complete:
            counts = (kernel.max_bindings for kernel in self._description.kernels.values())
            check_complete(self._spirv, self._preamble, bindings=max(counts, default=0))
            self._known_complete = True
