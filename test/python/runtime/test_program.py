"""Saving, loading and validating programs."""

import contextlib
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from support.descriptions import (
    description_of,
    description_span,
    instruction,
    paths_in,
    with_strings,
)

import mlir_spirv_ext
from mlir_spirv_runtime import DeviceError, Error, Program, ProgramError

SOURCE = """
func.func @quantize(%x: tensor<?x4xf32>) -> tensor<?x4xf8E4M3FN> {
  %y = arith.truncf %x : tensor<?x4xf32> to tensor<?x4xf8E4M3FN>
  return %y : tensor<?x4xf8E4M3FN>
}
func.func @"größe"(%x: tensor<?xi32>, %y: tensor<?xi32>, %unused: f32) -> tensor<?xi32> {
  %z = arith.addi %x, %y : tensor<?xi32>
  return %z : tensor<?xi32>
}
"""
OP_EXTENSION, OP_EXECUTION_MODE, OP_CAPABILITY = 10, 16, 17


@pytest.fixture(scope="module")
def program():
    return mlir_spirv_ext.compile(SOURCE)


def edited(program, path, value):
    """The binary, with one item of its description replaced."""
    node = description = description_of(program)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    return with_strings(program, json.dumps(description).encode())


def test_lists_kernels(program):
    assert program.api == "vulkan"
    assert program.kernels == {
        "quantize": "(tensor<?x4xf32>) -> tensor<?x4xf8E4M3FN>",
        "größe": "(tensor<?xi32>, tensor<?xi32>, f32) -> tensor<?xi32>",
    }


def test_needs_only_the_standard_library(program, tmp_path):
    program.save(tmp_path / "a.spv")
    script = """
import sys
from mlir_spirv_runtime import Program
assert "quantize" in Program.load(sys.argv[1]).kernels
assert not {"numpy", "ml_dtypes", "vulkan", "pyopencl", "mlir"} & set(sys.modules)
from mlir_spirv_runtime import Device
Device.open("vulkan")
assert not {"pyopencl", "mlir"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.spv"], check=True)


def test_save_follows_links_and_keeps_permissions(program, tmp_path):
    file, link = tmp_path / "file.spv", tmp_path / "link.spv"
    file.write_bytes(b"old")
    file.chmod(0o640)
    link.symlink_to("file.spv")
    program.save(link)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o640
    assert Program.load(file).spirv == program.spirv
    assert sorted(tmp_path.iterdir()) == [file, link]


def test_new_file_follows_the_umask(program, tmp_path):
    (tmp_path / "plain").touch()
    program.save(str(tmp_path / "a.spv"))
    assert (tmp_path / "a.spv").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_failed_save_leaves_the_old_file(program, tmp_path):
    program.save(tmp_path / "new.spv")
    (tmp_path / "old.spv").write_bytes(b"old")
    script = """
import resource
from mlir_spirv_runtime import Program
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
Program.load("new.spv").save("old.spv")
"""
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert b"File too large: 'old.spv'" in run.stderr
    assert (tmp_path / "old.spv").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["new.spv", "old.spv"]


def test_save_to_standard_output(program, capfdbinary):
    os.write(1, b"before")
    program.save("/dev/stdout")
    assert capfdbinary.readouterr().out == b"before" + program.spirv


def test_save_names_the_path_that_fails(program, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/a\.spv"):
        program.save(tmp_path / "missing" / "a.spv")
    with pytest.raises(IsADirectoryError):
        program.save(tmp_path)


def test_refuses_what_is_not_a_program(program):
    with pytest.raises(ProgramError, match="empty"):
        Program(b"")
    with pytest.raises(ProgramError, match=r"not a .*SPIR-V binary"):
        Program(SOURCE.encode())
    with pytest.raises(ProgramError, match="no launch description"):
        Program(with_strings(program))
    with pytest.raises(ProgramError, match="not valid JSON"):
        Program(with_strings(program, b'{"mlir_spirv_ext":' + b"[" * 100_000))
    with pytest.raises(TypeError, match=r"Program\.load reads a file"):
        Program("kernels.spv")


def test_load_refuses_every_truncation(program, tmp_path):
    path = tmp_path / "cut.spv"
    program.save(path)
    for size in reversed([*range(24), *range(24, len(program.spirv), 4)]):
        os.truncate(path, size)
        with pytest.raises(ProgramError, match=r"cut\.spv: "):
            Program.load(path)


def test_device_refuses_a_truncated_program(program, vulkan):
    with pytest.raises(ProgramError, match="truncated"):
        vulkan.load(Program(program.spirv[:-4]))


def test_description_continues_over_strings(program):
    text = json.dumps(description_of(program), ensure_ascii=False).encode()
    middle = text.index("ö".encode()) + 1
    spirv = with_strings(program, text[:middle], text[middle:], b"another tool's string")
    assert Program(spirv).kernels == program.kernels


def nested(depth):
    return ["add", 0, nested(depth - 1)] if depth else 0


QUANTIZE = ("kernels", 0)
DISPATCH = (*QUANTIZE, "dispatches", 0)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("mlir_spirv_ext",), 4, "format version 4.*upgrade"),
        (("api",), "metal", "api is 'metal'"),
        (("api",), "opencl", "no opencl entry point"),
        (("kernels", 1, "name"), "quantize", "repeats the name"),
        (QUANTIZE, {}, r'kernels\[0\] has no "kind"'),
        ((*QUANTIZE, "kind"), "gpu", "no results and one dispatch"),
        ((*QUANTIZE, "arguments", 0, "type"), "f9", r"kernels\[0\].arguments\[0\].type is 'f9'"),
        ((*QUANTIZE, "arguments", 0, "shape"), [True, 4], "must be an integer"),
        ((*QUANTIZE, "arguments", 0, "written"), True, "needs a gpu.func or format version 3"),
        ((*QUANTIZE, "constants"), ["*"], "not base64"),
        ((*QUANTIZE, "parameters"), [["dim", 0, 2]], "less than 2"),
        ((*QUANTIZE, "parameters"), [["dim", 1, 0]], "less than 1"),
        ((*QUANTIZE, "parameters"), [["bits", 0, 0]], 'cannot take "bits"'),
        ((*QUANTIZE, "parameters"), [["add", 1]], "number of operands"),
        ((*QUANTIZE, "parameters"), [nested(300)], "nested too deeply"),
        ((*DISPATCH, "entry_point"), "other", "no vulkan entry point 'other'"),
        ((*DISPATCH, "workgroup_size"), [3, 5, 7], "differ on the workgroup size"),
    ],
)
def test_refuses_an_invalid_description(program, path, value, message):
    with pytest.raises(ProgramError, match=message):
        Program(edited(program, path, value))


def test_refuses_a_description_with_too_few_buffers(program, vulkan):
    with pytest.raises(ProgramError, match="no buffer for binding 2"):
        vulkan.load(Program(edited(program, ("kernels", 1, "results"), [])))


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        (["add", ["dim", 0, 0], -10], -3),
        (["mul", ["dim", 0, 0], ["dim", 0, 1]], 28),
        (["floordiv", -7, 2], -4),
        (["ceildiv", -7, 2], -3),
        (["ceildiv", 7, 2], 4),
        (["mod", -7, 4], 1),
    ],
)
def test_checks_evaluate_expressions(program, vulkan, expression, holds):
    checks = [
        {"left": expression, "relation": "<=", "right": holds, "message": "first"},
        {"left": expression, "relation": "==", "right": 99, "message": "second"},
    ]
    kernels = vulkan.load(Program(edited(program, (*QUANTIZE, "checks"), checks)))
    with pytest.raises(ValueError, match=rf"quantize: second \({holds} == 99"):
        kernels["quantize"](np.zeros((7, 4), np.float32))


def test_device_names_all_that_it_lacks(program, vulkan):
    needs = (
        instruction(OP_CAPABILITY, 4464)
        + instruction(OP_CAPABILITY, 4212)
        + instruction(OP_EXTENSION, text=b"SPV_EXT_float8")
        + instruction(OP_EXECUTION_MODE, 1, 4459, 32)
    )
    spirv = edited(program, (*DISPATCH, "workgroup_memory"), 1 << 30)
    spirv = spirv[:4] + bytes([0, 9, 1, 0]) + spirv[8:20] + needs + spirv[20:]
    with pytest.raises(DeviceError) as error:
        vulkan.load(Program(spirv))
    for lack in [
        "SPIR-V 1.9",
        "capability DenormPreserve",
        "capability 4212",
        "extension SPV_EXT_float8",
        "DenormPreserve for f32",
        "1073741824 bytes of workgroup memory for 'quantize'",
    ]:
        assert lack in str(error.value)


def test_device_refuses_too_many_buffers(opencl):
    program = mlir_spirv_ext.compile(SOURCE, target="opencl")
    spirv = edited(program, (*QUANTIZE, "constants"), ["AAAA"] * 1000)
    with pytest.raises(DeviceError, match="1002 buffers for 'quantize'"):
        opencl.load(Program(spirv))


def test_mutated_binaries_load_or_raise(program, tmp_path):
    generator = random.Random(0)
    path, (_, header_end) = tmp_path / "mutant.spv", description_span(program)
    refused = 0
    for _ in range(3000):
        spirv = bytearray(program.spirv)
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(generator.choice([header_end, len(spirv)]))
            size = generator.choice([1, 1, 4])
            spirv[place : place + size] = generator.choice(
                [generator.randbytes(size), bytes(size), b"", bytes([generator.choice(b'0[]",-')])]
            )
        path.write_bytes(spirv)
        try:
            assert Program.load(path).spirv == spirv
        except ProgramError:
            refused += 1
    assert 1000 < refused < 3000


def test_any_value_anywhere_in_a_description_loads_or_raises(program):
    values = [None, True, -1, 0, 1 << 70, 1.5, "", "\ud800", "dim", [], [[]], {}, ["value", 0]]
    accepted = []
    paths = list(paths_in(description_of(program)))
    for path in paths:
        for value in values:
            with contextlib.suppress(Error):
                accepted.append(Program(edited(program, path, value)).kernels)
    assert 0 < len(accepted) < len(paths) * len(values) // 4
