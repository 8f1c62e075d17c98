"""Whatever it is given, the compiler answers with a cause and a place, and the process lives."""

import re
import runpy
import subprocess
import sys

import pytest
from mlir import ir
from support.drivers import ROOT
from support.modules import bytecode

import mlir_spirv_ext as spirv_ext
from mlir_spirv_ext import CompileError

DEMO = (ROOT / "examples/demo.mlir").read_text()


def kernel(body):
    """The body starts at line 3."""
    return f"""gpu.module @m {{
gpu.func @k(%m: memref<?xf8E5M2>, %i: index) kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
{body}
gpu.return }} }}"""


def chain(count, calls_each):
    """Each function calls the next."""
    functions = [
        f"func.func {'private' * bool(n)} @f{n}(%x0: f32) -> f32 {{\n"
        + "".join(f"%x{i + 1} = call @f{n + 1}(%x{i}) : (f32) -> f32\n" for i in range(calls_each))
        + f"return %x{calls_each} : f32 }}\n"
        for n in range(count)
    ]
    last = f"func.func private @f{count}(%x: f32) -> f32 {{ return %x : f32 }}"
    return "".join(functions) + last


def identity(type):
    return f"func.func @f(%x: {type}) -> {type} {{ return %x : {type} }}"


REFUSED = {
    "empty": ("", "no kernel"),
    "comment": ("// nothing\n", "no kernel"),
    "private": (identity("f32").replace("@f", "private @f"), "no kernel"),
    "prose": ("\n  hello, world", ":2:3: error: .*hello"),
    "truncated": (DEMO[:200], r":4:\d+: error: "),
    "nul": (b"\0\x1b[2J", r":1:\d: error: "),
    "surrogate": ("\ud800", ":1:1: error: "),
    "utf-16": (DEMO.encode("utf-16"), ":1:1: error: .*not UTF-8"),
    "latin-1": ("\nfunc.func @größe()".encode("latin-1"), r":2:\d+: error: .*not UTF-8"),
    "undefined": (kernel("%y = arith.addi %i, %j : index"), ":3:21: error: .*undeclared"),
    "crlf": (kernel(" oops").replace("\n", "\r\n"), ":3:2: error: .*oops"),
    "unverified": (kernel("%y = memref.load %m[] : memref<?xf8E5M2>"), ":3:6: error: .*indices"),
    "recursive": (chain(2, 1).replace("call @f2", "call @f1"), ":5:7: error: .*recursive"),
    "bodiless": (chain(1, 1).rpartition("{")[0], ":2:7: error: .*no body"),
    "op": (kernel("%c = gpu.cluster_id x"), ":3:6: error: .*gpu.cluster_id"),
    "f80": (identity("tensor<4xf80>"), ":1:14: error: .*f80"),
    "complex": (identity("complex<i32>"), ":1:14: error: .*complex"),
    "unranked": (identity("tensor<*xf32>"), ":1:14: error: .*no rank"),
    "memref": (identity("memref<4xf32, strided<[0]>>"), ":1:14: error: .*cannot overlap"),
    "vector": (identity("vector<4xf32>"), ":1:1: error: .*tensors, memrefs and scalars"),
    "attribute": (kernel("gpu.barrier {spirv_ext.oops}"), ":3:1: error: .*spirv_ext.oops"),
}


@pytest.mark.parametrize(("source", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_cause_and_place(source, message, capfd):
    with pytest.raises(CompileError, match=rf"^<source>.*{message}") as refusal:
        spirv_ext.compile(source)
    assert str(refusal.value).replace("\n", "").isprintable()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "metal"}, "unknown target 'metal'; expected vulkan1.1"),
        ({"target": 12}, "unknown target '12'"),
        ({"target": "#spirv.target_env<"}, "invalid target"),
        ({"target": "opencl overflow=saturate"}, "unknown target"),
        ({"overflow": "wrap"}, "unknown overflow 'wrap'; expected 'ieee' or 'saturate'"),
        ({"denormals": True}, "unknown denormals 'True'"),
    ],
)
def test_unknown_values_of_options(options, message):
    with pytest.raises(CompileError, match=f"^error: {message}"):
        spirv_ext.compile(DEMO, **options)


def test_mistakes_in_the_call(tmp_path):
    with pytest.raises(TypeError, match="not NoneType"):
        spirv_ext.compile(None)
    with pytest.raises(TypeError, match="merge_truncations must be True or False"):
        spirv_ext.compile(DEMO, merge_truncations="false")
    with pytest.raises(TypeError, match="takes bytes"):
        spirv_ext.deserialize(DEMO)
    with pytest.raises(FileNotFoundError):
        spirv_ext.compile(tmp_path / "missing.mlir")
    with pytest.raises(CompileError, match=r"pass Path\('kernels.mlir'\)"):
        spirv_ext.compile("kernels.mlir")


def test_an_invalid_module_without_locations():
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        module.body.append(ir.Operation.create("arith.addf"))
    with pytest.raises(CompileError, match="^error: 'arith.addf' op"):
        spirv_ext.compile(module)


def test_a_long_line_is_cut_around_its_error():
    with pytest.raises(CompileError) as refusal:
        spirv_ext.compile("module {} " * 10_000 + "oops" + " module {}" * 10_000)
    first, line, caret = str(refusal.value).split("\n")
    assert first.startswith("<source>:1:100001: error: ")
    assert line[caret.index("^") :].startswith("oops")
    assert len(line) < 500


def test_truncated_bytecode():
    whole = bytecode(DEMO)
    for size in range(1, len(whole), 7):
        with pytest.raises(CompileError, match="^<source>.* error: "):
            spirv_ext.compile(whole[:size])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda binary: b"", "not a SPIR-V binary"),
        (lambda binary: binary[:-1], "whole words"),
        (lambda binary: b"text" + binary[4:], "magic number"),
        (lambda binary: binary[:24], "cut short"),
        (lambda binary: binary[:-4], "OpFunctionEnd"),
    ],
)
def test_malformed_binaries(change, message):
    with pytest.raises(CompileError, match=f"error: .*{message}") as refusal:
        spirv_ext.deserialize(change(spirv_ext.compile(DEMO).spirv))
    assert "internal check" not in str(refusal.value)


def test_a_binary_cut_anywhere_in_its_last_function():
    # Cut inside control flow, it makes MLIR's reader corrupt the heap.
    whole = spirv_ext.compile(DEMO).spirv
    for size in range(len(whole) - 400, len(whole), 4):
        with pytest.raises(CompileError, match="^<binary>: error: "):
            spirv_ext.deserialize(whole[:size])


def unrolled(count):
    vector = "vector<4096xf8E5M2>"
    sums = "".join(f"%v{n + 1} = arith.addf %v{n}, %v0 : {vector}\n" for n in range(count))
    return kernel(
        f"%v0 = vector.load %m[%i] : memref<?xf8E5M2>, {vector}\n{sums}"
        f"vector.store %v{count}, %m[%i] : memref<?xf8E5M2>, {vector}"
    )


RUNAWAYS = {
    "regions": (lambda: "module {" * 300 + "}" * 300, "nested more than 256"),
    "call-depth": (lambda: chain(5000, 1), "more than 256 calls deep"),
    "inlining": (lambda: chain(60, 2), "more than 500000 ops"),
    "vector": (
        lambda: kernel("%v = vector.load %m[%i] : memref<?xf8E5M2>, vector<1000000xf8E5M2>"),
        "at most 4096",
    ),
    "unrolling": (lambda: unrolled(5000), "500000"),
    "elements": (lambda: identity("tensor<65536x65536xf32>"), r"fewer than 2\^31"),
    "overflowing-size": (lambda: identity(f"tensor<{2**62}x4xf32>"), r"fewer than 2\^31"),
    "workgroup-memory": (
        lambda: kernel(
            "%w = memref.alloca() : memref<1000000000xf8E5M2>\n"
            "%x = memref.load %w[%i] : memref<1000000000xf8E5M2>\n"
            "memref.store %x, %m[%i] : memref<?xf8E5M2>"
        ),
        "at most 16 MiB",
    ),
}
UNDER_CAPS = """
import resource, sys
import mlir_spirv_ext
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    mlir_spirv_ext.compile(sys.stdin.read())
except mlir_spirv_ext.CompileError as error:
    print(error)
"""


@pytest.mark.parametrize(("source", "message"), RUNAWAYS.values(), ids=RUNAWAYS)
def test_limits_refuse_under_a_cap_on_memory_and_time(source, message):
    output = subprocess.check_output([sys.executable, "-c", UNDER_CAPS], input=source(), text=True)
    assert re.match(rf"<source>:\d+:\d+: error: .*{message}", output), output
    assert len(output) < 2000


@pytest.mark.parametrize("start", ["module {", "module attributes {a.b = "])
def test_nesting_without_end(start):
    source = start + (start if start.endswith("{") else "[") * 1_000_000
    output = subprocess.check_output([sys.executable, "-c", UNDER_CAPS], input=source, text=True)
    assert re.match("<source>: error: .*nested too deeply", output), output


@pytest.mark.parametrize("kind", ["text", "bytecode", "spirv"])
def test_mutated_inputs(kind, tmp_path):
    command = [
        sys.executable,
        ROOT / "tools/fuzz_inputs.py",
        kind,
        "--count=250",
        "--save",
        tmp_path,
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "accepted" in process.stdout
    assert "refused" in process.stdout


def test_a_recovered_assertion_is_a_fault_of_the_mutated_inputs(tmp_path, monkeypatch):
    def fail(*_):
        raise spirv_ext.CompileError("error: an internal check of MLIR failed")

    monkeypatch.setattr(spirv_ext, "compile", fail)
    monkeypatch.setattr(sys, "argv", ["", "text", "--count=1", f"--save={tmp_path}"])
    assert runpy.run_path(str(ROOT / "tools/fuzz_inputs.py"))["main"]() == 1
    assert [path.name for path in tmp_path.iterdir()] == ["assertion-0-0.text"]
