"""Replaces the launch description of a binary, to test the runtime apart from the compiler."""

import functools
import json
import struct

import mlir_spirv_ext
from mlir_spirv_runtime import Program

OP_STRING = 7


def instruction(opcode, *words, text=None):
    operands = struct.pack(f"<{len(words)}I", *words)
    if text is not None:
        operands += text + b"\0" * (4 - len(text) % 4)
    return struct.pack("<HH", opcode, 1 + len(operands) // 4) + operands


def description_span(program):
    start = program.spirv.index(b'{"mlir_spirv_ext":') - 8
    return start, start + 4 * struct.unpack_from("<H", program.spirv, start + 2)[0]


def description_of(program):
    start, end = description_span(program)
    return json.loads(program.spirv[start + 8 : end].rstrip(b"\0"))


def with_strings(program, *texts):
    start, end = description_span(program)
    (id_bound,) = struct.unpack_from("<I", program.spirv, 12)
    strings = (instruction(OP_STRING, id_bound + i, text=text) for i, text in enumerate(texts))
    header = program.spirv[:12] + struct.pack("<I", id_bound + len(texts))
    return header + program.spirv[16:start] + b"".join(strings) + program.spirv[end:]


def paths_in(node, path=()):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield (*path, key)
        yield from paths_in(node[key], (*path, key))


def _elementwise(name, scalars, buffers, body):
    """A gpu.func on arrays of i32, with one workgroup for each element."""
    arguments = [f"%{buffer}: memref<65536xi32>" for buffer in buffers]
    arguments += [f"%{scalar}: i32" for scalar in scalars]
    return f"""gpu.func @{name}({", ".join(arguments)})
        kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
      %i = gpu.block_id x
      {body.replace("[%i]", "[%i] : memref<65536xi32>")}
      gpu.return
    }}"""


WIDE_PARAMETERS = 40
# Each entry point's scalars, buffers and body.
_ENTRY_POINTS = {
    "fill": (["k"], ["y"], "memref.store %k, %y[%i]"),
    "offset": (
        ["k"],
        ["x", "y"],
        """%a = memref.load %x[%i]
        %b = arith.addi %a, %k : i32
        memref.store %b, %y[%i]""",
    ),
    "add": (
        [],
        ["x", "y", "z"],
        """%a = memref.load %x[%i]
        %b = memref.load %y[%i]
        %c = arith.addi %a, %b : i32
        memref.store %c, %z[%i]""",
    ),
    # Fails assertion k if an element is negative. All that write the flag write one value.
    "require": (
        ["k"],
        ["x", "flag"],
        """%a = memref.load %x[%i]
        %zero = arith.constant 0 : i32
        %fails = arith.cmpi slt, %a, %zero : i32
        scf.if %fails {
          %first = arith.constant 0 : index
          %old = memref.load %flag[%first] : memref<65536xi32>
          %least = arith.minui %old, %k : i32
          memref.store %least, %flag[%first] : memref<65536xi32>
        }""",
    ),
    "wide": (
        [f"k{number}" for number in range(WIDE_PARAMETERS)],
        ["y"],
        "%s0 = arith.constant 0 : i32\n"
        + "".join(f"%s{n + 1} = arith.addi %s{n}, %k{n} : i32\n" for n in range(WIDE_PARAMETERS))
        + f"memref.store %s{WIDE_PARAMETERS}, %y[%i]",
    ),
}
N = ["dim", 0, 0]
VECTOR = {"type": "i32", "shape": [None]}
SCALAR = {"type": "i32"}
RESULT = {"type": "i32", "shape": [N]}


@functools.cache
def _entry_points(target):
    functions = (_elementwise(name, *parts) for name, parts in _ENTRY_POINTS.items())
    return mlir_spirv_ext.compile("gpu.module @m {" + "\n".join(functions) + "}", target=target)


def dispatch(name, buffers, *parameters, count=N):
    number = list(_ENTRY_POINTS).index(name)
    return {"dispatch": number, "buffers": buffers, "parameters": parameters, "workgroups": count}


def allocate(buffer, count=N, element="i32"):
    return {"allocate": buffer, "type": element, "count": count}


def kernel(steps, **fields):
    """A kernel of version 2: by default `f`, from one vector to another of its size."""
    defaults = {"name": "f", "kind": "tensor", "arguments": [VECTOR], "results": [RESULT]}
    return defaults | {"steps": steps} | fields


def binary_of(*kernels, target="vulkan1.2"):
    """The entry points above, described by these kernels and their own."""
    program = _entry_points(target)
    description = description_of(program) | {"mlir_spirv_ext": 2}
    compiled = {kernel["name"]: kernel["dispatches"][0] for kernel in description["kernels"]}
    entry_points = [
        {"name": compiled[name]["entry_point"], "workgroup_size": [1, 1, 1], "workgroup_memory": 0}
        for name in _ENTRY_POINTS
    ]
    description["kernels"] += [{"entry_points": entry_points} | kernel for kernel in kernels]
    text = json.dumps(description).encode()
    return with_strings(program, *(text[i : i + 200_000] for i in range(0, len(text), 200_000)))


def load(device, steps, given=None, **fields):
    """The kernel `f` of these steps, with the `given` weights."""
    target = "opencl" if device.api == "opencl" else "vulkan1.2"
    return device.load(Program(binary_of(kernel(steps, **fields), target=target)), given)["f"]
