"""The command for users' own devices, and the checks that it makes over all f32 inputs."""

import os
import subprocess
import sys
from functools import partial
from operator import methodcaller

import numpy as np
import pytest
from support.drivers import ROOT

import mlir_spirv_ext
from conformance import exhaustive
from conformance.sweeps import SWEEPS
from conformance.workers import run_tasks

WITHOUT_MLIR = """
import runpy, sys
sys.modules["mlir"] = sys.modules["mlir_spirv_ext"] = None
runpy.run_module("conformance", run_name="__main__", alter_sys=True)
"""


def conformance(*arguments, start=("-m", "conformance")):
    command = [sys.executable, *start, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_a_compiled_directory_runs_without_mlir_and_goes_on_after_a_failure(tmp_path):
    chosen = ["--target", "vulkan1.2", "--only", "f8E4M3*-encode"]
    assert conformance("compile", tmp_path, *chosen).returncode == 0
    programs = tmp_path / "vulkan1.2"
    (programs / "f8E4M3FNUZ-encode.spv").unlink()
    # The same signature, but this program saturates its first result too.
    wrong = mlir_spirv_ext.compile(SWEEPS["f8E4M3-encode"].mlir(), overflow="saturate")
    wrong.save(programs / "f8E4M3-encode.spv")

    output = tmp_path / "tables.md"
    arguments = ["run", tmp_path, *chosen, "--jobs", 1, "--output", output]
    run = conformance(*arguments, start=("-c", WITHOUT_MLIR))

    assert run.returncode == 1, run.stderr
    assert "passed f8E4M3FN-encode" in run.stdout
    assert "gives 240 (0x77), not inf (0x78)" in run.stdout
    assert "| `vulkan1.2` | 2 |" in output.read_text()
    assert "| f8E4M3-encode, f8E4M3FNUZ-encode |" in output.read_text()


def test_what_a_device_cannot_hold_is_skipped(tmp_path):
    chosen = ["--target", "vulkan1.2", "--only", "i[48]-unary"]
    assert conformance("compile", tmp_path, *chosen).returncode == 0
    path = tmp_path / "vulkan1.2/i4-unary.spv"
    spirv = path.read_bytes()
    path.write_bytes(spirv[:4] + bytes([0, 9, 1, 0]) + spirv[8:])  # It now needs SPIR-V 1.9.

    run = conformance("run", tmp_path, *chosen, "--jobs", 1)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "lacks what the program needs: SPIR-V 1.9" in run.stdout
    assert "| `vulkan1.2` | 1 | 1 |" in run.stdout
    assert run.stdout.endswith("all passed, 1 skipped\n")

    run = conformance("run", tmp_path, *chosen[:3], "i4-unary", "--jobs", 1)
    assert run.returncode == 1
    assert "nothing ran" in run.stdout


def test_a_share_of_the_exhaustive_sweeps_in_one_step():
    chosen = ["--target", "vulkan1.2", "--only", "f4E2M1FN-encode-all", "--only", "f32-exp-all"]
    run = conformance("check", "--exhaustive", "--fraction", 1 / 256, "--jobs", 1, *chosen)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "| `f4E2M1FN-encode-all` | passed, 16,777,216 inputs |" in run.stdout
    assert "| `math.exp` | 3 |" in run.stdout


@pytest.mark.parametrize(
    ("command", "glob", "name"),
    [
        ("sums", "f32-depthwise*", "f32-depthwise-static"),
        ("attention", "*-rows", "f32-masked-rows"),
    ],
)
def test_sums_and_attention_in_one_step(command, glob, name):
    run = conformance(command, "--target", "device", "--only", glob, "--jobs", 1)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"passed {name} on device" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "--only", "f9-*"], "no sweep for these targets matches f9-*"),
        (["sums", "--only", "f9-*"], "no sum matches f9-*"),
        (["check", "--jobs", "0"], "--jobs must be at least 1"),
        (["run", "docs"], "docs holds nothing for vulkan1.1"),
    ],
)
def test_a_mistaken_command_says_why(arguments, message):
    run = conformance(*arguments)
    assert run.returncode == 2
    assert message in run.stderr


def test_a_crashed_worker_costs_only_its_own_task():
    tasks = [partial(abs, -1), partial(os._exit, 3), partial(abs, "x"), partial(abs, -2)]
    results = [type(result).__name__ for _, result in run_tasks(methodcaller("__call__"), tasks, 1)]
    assert results == ["int", "BrokenProcessPool", "TypeError", "int"]


def test_the_chunks_cover_every_pattern_once():
    assert exhaustive.chunk_starts(1) == list(range(0, 1 << 32, exhaustive.CHUNK))


@pytest.mark.parametrize("position", [0, 1, 2, 4095, 4096, 5000, (1 << 16) - 1])
def test_one_wrong_code_in_a_chunk_is_found(position):
    (sweep,) = (sweep for sweep in exhaustive.ENCODES if sweep.type == "f16")
    start = 0xC0000000
    got = np.arange(start, start + (1 << 16), dtype=np.uint32).view(np.float32).astype(np.float16)
    right = exhaustive.judge_chunk(sweep, "vulkan1.2", start, got, "")
    assert (right.checked, right.wrong) == (len(got), 0)
    got.view(np.uint16)[position] ^= 1
    assert exhaustive.judge_chunk(sweep, "vulkan1.2", start, got, "").wrong == 1
