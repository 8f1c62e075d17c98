"""spirv-ext-compile, spirv-ext-opt and spirv-ext-translate, as processes."""

import inspect
import os
import pty
import resource
import signal
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support.drivers import ROOT

import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime import Program

SCRIPTS = Path(sysconfig.get_path("scripts"))
DEMO = ROOT / "examples/demo.mlir"
TEXT = DEMO.read_bytes()
# Each of the options changes the binary of this source.
SENSITIVE = b"""
func.func @casts(%x: tensor<4xf32>) -> tensor<4xf8E4M3FN> {
  %y = arith.truncf %x : tensor<4xf32> to tensor<4xbf16>
  %z = arith.truncf %y : tensor<4xbf16> to tensor<4xf8E4M3FN>
  return %z : tensor<4xf8E4M3FN>
}
func.func @square(%x: bf16) -> bf16 {
  %y = arith.mulf %x, %x : bf16
  return %y : bf16
}
func.func @blend(%x: f32, %y: f32, %a: f32) -> f32 {
  %d = arith.subf %y, %x fastmath<fast> : f32
  %p = arith.mulf %d, %a fastmath<fast> : f32
  %r = arith.addf %x, %p fastmath<fast> : f32
  return %r : f32
}
"""
COMMANDS = pytest.mark.parametrize(
    "command", ["compile", "opt", "translate --deserialize-spirv"], ids=lambda c: c.split()[0]
)


def command_line(command, *arguments):
    name, *flags = command.split()
    return [SCRIPTS / f"spirv-ext-{name}", *flags, *arguments]


def run(command, *arguments, input=b"", status=0, stdout=subprocess.PIPE):
    process = subprocess.run(
        command_line(command, *arguments),
        input=input,
        stdout=stdout,
        stderr=subprocess.PIPE,
        timeout=120,
        check=False,
    )
    process.stderr = process.stderr.decode(errors="replace")
    assert "Traceback" not in process.stderr
    assert process.returncode == status, process.stderr
    return process


def valid_input(command):
    return spirv_ext.compile(TEXT).spirv if "deserialize" in command else TEXT


def test_compile_from_file_to_file_and_from_pipe_to_pipe(tmp_path):
    expected = spirv_ext.compile(TEXT).spirv
    output = tmp_path / "größe 模型.spv"
    process = run("compile", DEMO, "-o", output)
    assert (output.read_bytes(), process.stdout, process.stderr) == (expected, b"", "")
    assert run("compile - -o -", input=TEXT).stdout == expected


@pytest.mark.parametrize(
    ("flag", "option"),
    [
        ("--overflow=saturate", {"overflow": "saturate"}),
        ("--denormals flush", {"denormals": "flush"}),
        ("--merge-truncations", {"merge_truncations": True}),
        ("--assume-unit-interval=true", {"assume_unit_interval": True}),
    ],
)
def test_a_flag_is_its_option(flag, option):
    binary = run(f"compile --target opencl {flag} -", input=SENSITIVE).stdout
    assert binary == spirv_ext.compile(SENSITIVE, "opencl", **option).spirv
    assert binary != spirv_ext.compile(SENSITIVE, "opencl").spirv


def test_help_lists_every_option():
    listed = run("compile --help").stdout.decode()
    for name in inspect.signature(spirv_ext.compile).parameters.keys() - {
        "source",
        "print_stages_to",
    }:
        assert f"--{name.removesuffix('_to').replace('_', '-')}" in listed


def test_compile_shows_stages_and_timing():
    process = run("compile --mlir-print-ir-after-all --mlir-timing", input=TEXT)
    assert process.stdout == spirv_ext.compile(TEXT).spirv
    assert "IR Dump After EmulateFloats" in process.stderr
    assert "Execution time report" in process.stderr


def test_the_commands_chain_through_bytecode():
    pipeline = "--pass-pipeline=builtin.module(spirv-ext-pipeline{target=vulkan1.4})"
    process = run(f"opt - {pipeline} --emit-bytecode --mlir-timing", input=TEXT)
    assert process.stdout.startswith(b"ML\xefR")
    assert "Execution time report" in process.stderr
    binary = run("translate --serialize-spirv", input=process.stdout).stdout
    assert binary == spirv_ext.compile(TEXT, "vulkan1.4").spirv
    text = run("translate --deserialize-spirv -", input=binary).stdout.decode()
    assert text == spirv_ext.deserialize(binary)


def test_opt_takes_the_flags_of_tests():
    source = TEXT + b"// -----\n// expected-error @+1 {{no kernel}}\nmodule {}\n"
    flags = "--split-input-file --verify-diagnostics --mlir-print-ir-after-all"
    process = run(f"opt {flags} --spirv-ext-pipeline", input=source)
    assert b"spirv.module" in process.stdout
    assert "IR Dump After" in process.stderr


@COMMANDS
def test_version(command):
    version = run(command, "--version").stdout.decode()
    assert f"mlir-spirv-ext {spirv_ext.__version__}\n" in version


@COMMANDS
def test_bad_input_leaves_the_output_alone(command, tmp_path):
    source, output = tmp_path / "größe.in", tmp_path / "out"
    source.write_bytes(valid_input(command)[:-7])
    output.write_text("precious")
    assert run(command, source, "-o", output, status=1).stderr.startswith(f"{source}:")
    assert output.read_text() == "precious"
    assert sorted(tmp_path.iterdir()) == [source, output]


@COMMANDS
def test_a_failed_write_leaves_the_output_alone(command, tmp_path):
    output = tmp_path / "out"
    output.write_text("precious")
    process = subprocess.run(
        command_line(command, "-o", output),
        input=valid_input(command),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        check=False,
    )
    assert (process.returncode, output.read_text()) == (1, "precious")
    assert b"File too large" in process.stderr
    assert list(tmp_path.iterdir()) == [output]


@COMMANDS
def test_output_follows_a_link_and_keeps_permissions(command, tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to("real")
    run(command, "-o", link, input=valid_input(command))
    assert link.is_symlink()
    assert (real.stat().st_mode & 0o777, real.stat().st_size > 0) == (0o600, True)


def test_compile_saves_external_weights(tmp_path):
    types = {"f32": 4, "bf16": 2, "f8E4M3FN": 1, "f8E3M4": 1, "i4": 1, "i64": 8, "complex<f64>": 16}
    types |= {"ui8": 1, "ui32": 4}
    all_types = ", ".join(f"tensor<3x{type}>" for type in types)
    source = f"func.func @f() -> ({all_types}) {{\n"
    for n, type in enumerate(types):
        source += f"%w{n} = arith.constant dense_resource<w{n}> : tensor<3x{type}>\n"
    source += f"return {', '.join(f'%w{n}' for n in range(len(types)))} : {all_types} }}"
    blobs = [bytes([n + 1] * 3 * size) for n, size in enumerate(types.values())]
    resources = ", ".join(f'w{n}: "0x10000000{blob.hex()}"' for n, blob in enumerate(blobs))
    source += f"{{-# dialect_resources: {{builtin: {{{resources}}}}} #-}}"
    run("compile --external-weights -o", tmp_path / "m.spv", input=source.encode())
    for program in (
        Program.load(tmp_path / "m.spv"),
        spirv_ext.compile(source, external_weights=True),
    ):
        assert [np.asarray(program.weights[f"w{n}"]).tobytes() for n in range(len(types))] == blobs
        assert [program.weights[f"w{n}"].dtype for n in (5, 7, 8)] == ["int64", "uint8", "uint32"]
    (tmp_path / "n.safetensors").write_text("precious")
    refusal = run(
        "compile --external-weights -o", tmp_path / "n.spv", input=source.encode(), status=1
    )
    assert "n.safetensors, which is not this program's" in refusal.stderr
    assert (tmp_path / "n.safetensors").read_text() == "precious"
    refusal = run("compile --external-weights", input=source.encode(), status=1)
    assert "the weights need a .safetensors file" in refusal.stderr


@COMMANDS
def test_files_that_cannot_be_used(command, tmp_path):
    missing, input = tmp_path / "missing/file", valid_input(command)
    assert str(missing) in run(command, missing, status=1).stderr
    assert str(missing) in run(command, "-o", missing, input=input, status=1).stderr
    with open("/dev/full", "wb") as full:
        assert "No space left" in run(command, input=input, stdout=full, status=1).stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("compile --target metal", 1, "error: unknown target 'metal'; expected vulkan1.1"),
        ("compile --target \udcff", 1, "error: unknown target"),
        ("compile --overflow wrap", 2, "invalid choice: 'wrap'"),
        ("compile --merge-truncations=maybe", 2, "'maybe'"),
        (
            "compile --emulate-unsupported-float-types=false",
            1,
            "<stdin>:4:8: error: cannot compile",
        ),
        ("compile --fast", 2, "unrecognized arguments: --fast"),
        ("compile same.mlir -o ./same.mlir", 2, "would replace the input"),
        ("compile /dev/zero", 1, "larger than 2 GiB"),
        ("opt --fast", 1, "--fast"),
        ("opt --spirv-ext-pipeline=overflow=wrap", 1, "unknown overflow 'wrap'"),
        ("translate", 1, "must be specified"),
        ("translate --serialize-spirv", 1, "expected one 'spirv.module'"),
    ],
)
def test_bad_arguments(command, status, message):
    assert message in run(command, input=TEXT, status=status).stderr


def test_compile_writes_no_binary_to_a_terminal():
    controller, terminal = pty.openpty()
    with open(controller), open(terminal):
        assert "-o" in run("compile", DEMO, stdout=terminal, status=2).stderr


@COMMANDS
def test_a_broken_pipe_ends_it_in_silence(command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer):
        process = run(command, input=valid_input(command), stdout=writer, status=-signal.SIGPIPE)
    assert process.stderr == ""


@COMMANDS
def test_ctrl_c_ends_it_in_silence(command):
    with subprocess.Popen(
        command_line(command),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        # A suite that runs in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as process:
        # More than a pipe holds, so the command is reading once this returns.
        process.stdin.write(b" " * (4 << 20))
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, b"")
