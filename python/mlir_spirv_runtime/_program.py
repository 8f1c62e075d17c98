"""A compiled program: a SPIR-V binary that carries its launch description."""

import os

from ._binary import check_complete, read_preamble
from ._description import parse_description
from ._errors import ArgumentTypeError, ProgramError
from ._files import write_file


class Program:
    """A SPIR-V binary from `mlir_spirv_ext.compile`, which `Device.load` turns into kernels.

    Raises:
        ProgramError: The bytes are not such a binary, or come from a newer version.
    """

    def __init__(self, spirv: bytes) -> None:
        if not isinstance(spirv, bytes | bytearray | memoryview):
            raise ArgumentTypeError(
                f"Program takes bytes, not {type(spirv).__name__}; Program.load reads a file"
            )
        self._spirv = bytes(spirv)
        self._preamble = read_preamble(self._spirv)
        self._description = parse_description(self._preamble.description)
        self._known_complete = False
        self._check_entry_points()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Program":
        """Read a saved program.

        Raises:
            OSError: The file cannot be read.
            ProgramError: It is not a whole program, or comes from a newer version.
        """
        with open(os.fspath(path), "rb") as file:
            spirv = file.read()
        try:
            program = cls(spirv)
            program._check_complete()
        except ProgramError as error:
            raise ProgramError(f"{os.fspath(path)}: {error}") from None
        return program

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the binary to a file. If that fails, an existing file is left as it was."""
        write_file(os.fsdecode(path), self._spirv)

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

    def __repr__(self) -> str:
        return f"<Program for {self.api}: {', '.join(self._description.kernels)}>"

    def _check_entry_points(self) -> None:
        for kernel in self._description.kernels.values():
            for name, size, *_ in kernel.dispatches:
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
            counts = (kernel.buffer_count for kernel in self._description.kernels.values())
            check_complete(self._spirv, self._preamble, bindings=max(counts, default=0))
            self._known_complete = True
