"""A kernel that copies a buffer, since a GPU's cores move far more than its copy engine does."""

from contextlib import ExitStack
from typing import Any

from ..._format.assembler import assemble
from ..._format.description import EntryPoint
from ..commands import Pipeline
from .physical_device import PhysicalDevice
from .pipelines import create_module, create_pipeline

LEAST_BYTES = 1 << 20
PIECE_BYTES = 64 << 20  # Every device can bind so much, and launch its workgroups.
_THREADS, _THREAD_BYTES = 128, 16
WORKGROUP_BYTES = _THREADS * _THREAD_BYTES

_SHADER, _LOGICAL, _GLSL450, _GL_COMPUTE, _LOCAL_SIZE = 1, 0, 1, 5, 17
_INPUT, _STORAGE_BUFFER, _GLOBAL_INVOCATION_ID = 1, 12, 28
_BLOCK, _ARRAY_STRIDE, _BUILT_IN, _BINDING, _DESCRIPTOR_SET, _OFFSET = 2, 6, 11, 33, 34, 35


def create_copy_kernel(cleanup: ExitStack, physical: PhysicalDevice, device: Any) -> Pipeline:
    """It binds the source and then the target."""
    entry_point = EntryPoint("copy", (_THREADS, 1, 1), 0, bindings=2, direct_parameters=0)
    pipeline = create_pipeline(physical, device, create_module(_binary()), entry_point)
    cleanup.callback(pipeline.destroy)
    return Pipeline(entry_point, pipeline.handle)


def _binary() -> bytes:
    return assemble(
        [
            ("Capability", _SHADER),
            ("MemoryModel", _LOGICAL, _GLSL450),
            ("EntryPoint", _GL_COMPUTE, "main", b"copy", "ids"),
            ("ExecutionMode", "main", _LOCAL_SIZE, _THREADS, 1, 1),
            ("String", "description", b'{"mlir_spirv_ext": 1}'),
            ("Decorate", "ids", _BUILT_IN, _GLOBAL_INVOCATION_ID),
            ("Decorate", "quads", _ARRAY_STRIDE, _THREAD_BYTES),
            ("Decorate", "block", _BLOCK),
            ("MemberDecorate", "block", 0, _OFFSET, 0),
            ("Decorate", "source", _DESCRIPTOR_SET, 0),
            ("Decorate", "source", _BINDING, 0),
            ("Decorate", "target", _DESCRIPTOR_SET, 0),
            ("Decorate", "target", _BINDING, 1),
            ("TypeVoid", "void"),
            ("TypeFunction", "main type", "void"),
            ("TypeInt", "u32", 32, 0),
            ("TypeVector", "triple", "u32", 3),
            ("TypeVector", "quad", "u32", 4),
            ("Constant", "u32", "0", 0),
            ("TypeRuntimeArray", "quads", "quad"),
            ("TypeStruct", "block", "quads"),
            ("TypePointer", "block*", _STORAGE_BUFFER, "block"),
            ("TypePointer", "quad*", _STORAGE_BUFFER, "quad"),
            ("TypePointer", "triple*", _INPUT, "triple"),
            ("Variable", "block*", "source", _STORAGE_BUFFER),
            ("Variable", "block*", "target", _STORAGE_BUFFER),
            ("Variable", "triple*", "ids", _INPUT),
            ("Function", "void", "main", 0, "main type"),
            ("Label", "start"),
            ("Load", "triple", "xyz", "ids"),
            ("CompositeExtract", "u32", "thread", "xyz", 0),
            # A thread past the end repeats the work of another.
            ("ArrayLength", "u32", "count", "source", 0),
            ("UMod", "u32", "index", "thread", "count"),
            ("AccessChain", "quad*", "from", "source", "0", "index"),
            ("AccessChain", "quad*", "to", "target", "0", "index"),
            ("Load", "quad", "words", "from"),
            ("Store", "to", "words"),
            ("Return",),
            ("FunctionEnd",),
        ]
    )
