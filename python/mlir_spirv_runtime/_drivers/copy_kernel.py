"""A kernel that copies a buffer, since a GPU's cores move far more than its copy engine does.

It binds the source and then the target. Its one parameter is the count of threads that copy.
"""

from .._format.assembler import assemble
from .._format.description import EntryPoint

THREADS, THREAD_BYTES = 128, 16
ENTRY_POINT = EntryPoint("copy", (THREADS, 1, 1), 0, bindings=2, direct_parameters=1)

_SHADER, _LOGICAL, _GLSL450, _GL_COMPUTE, _LOCAL_SIZE = 1, 0, 1, 5, 17
_INPUT, _PUSH_CONSTANT, _STORAGE_BUFFER = 1, 9, 12
_NUM_WORKGROUPS, _GLOBAL_INVOCATION_ID = 24, 28
_BLOCK, _ARRAY_STRIDE, _BUILT_IN, _NON_WRITABLE = 2, 6, 11, 24
_BINDING, _DESCRIPTOR_SET, _OFFSET = 33, 34, 35


def binary() -> bytes:
    return assemble(
        [
            ("Capability", _SHADER),
            ("MemoryModel", _LOGICAL, _GLSL450),
            ("EntryPoint", _GL_COMPUTE, "main", b"copy", "ids", "grid"),
            ("ExecutionMode", "main", _LOCAL_SIZE, THREADS, 1, 1),
            ("String", "description", b'{"mlir_spirv_ext": 1}'),
            ("Decorate", "ids", _BUILT_IN, _GLOBAL_INVOCATION_ID),
            ("Decorate", "grid", _BUILT_IN, _NUM_WORKGROUPS),
            ("Decorate", "words", _BLOCK),
            ("MemberDecorate", "words", 0, _OFFSET, 0),
            ("Decorate", "quads", _ARRAY_STRIDE, THREAD_BYTES),
            ("Decorate", "block", _BLOCK),
            ("MemberDecorate", "block", 0, _OFFSET, 0),
            ("Decorate", "fixed block", _BLOCK),
            ("MemberDecorate", "fixed block", 0, _OFFSET, 0),
            ("Decorate", "source", _NON_WRITABLE),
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
            ("Constant", "u32", "threads", THREADS),
            ("TypeStruct", "words", "u32"),
            ("TypePointer", "words*", _PUSH_CONSTANT, "words"),
            ("TypePointer", "u32*", _PUSH_CONSTANT, "u32"),
            ("Variable", "words*", "parameters", _PUSH_CONSTANT),
            ("TypeRuntimeArray", "quads", "quad"),
            ("TypeStruct", "block", "quads"),
            ("TypePointer", "block*", _STORAGE_BUFFER, "block"),
            ("TypePointer", "quad*", _STORAGE_BUFFER, "quad"),
            ("TypePointer", "triple*", _INPUT, "triple"),
            ("TypeStruct", "fixed block", "quads"),
            ("TypePointer", "fixed block*", _STORAGE_BUFFER, "fixed block"),
            ("Variable", "fixed block*", "source", _STORAGE_BUFFER),
            ("Variable", "block*", "target", _STORAGE_BUFFER),
            ("Variable", "triple*", "ids", _INPUT),
            ("Variable", "triple*", "grid", _INPUT),
            ("Function", "void", "main", 0, "main type"),
            ("Label", "start"),
            ("Load", "triple", "xyz", "ids"),
            ("CompositeExtract", "u32", "x", "xyz", 0),
            ("CompositeExtract", "u32", "y", "xyz", 1),
            ("Load", "triple", "counts", "grid"),
            ("CompositeExtract", "u32", "columns", "counts", 0),
            ("IMul", "u32", "width", "columns", "threads"),
            ("IMul", "u32", "row", "y", "width"),
            ("IAdd", "u32", "thread", "row", "x"),
            # A thread past the end repeats the work of another.
            ("AccessChain", "u32*", "count*", "parameters", "0"),
            ("Load", "u32", "count", "count*"),
            ("UMod", "u32", "index", "thread", "count"),
            ("AccessChain", "quad*", "from", "source", "0", "index"),
            ("AccessChain", "quad*", "to", "target", "0", "index"),
            ("Load", "quad", "bytes", "from"),
            ("Store", "to", "bytes"),
            ("Return",),
            ("FunctionEnd",),
        ]
    )
