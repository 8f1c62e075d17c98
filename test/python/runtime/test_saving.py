"""A saved binary and its weights stay together, and saving destroys nothing else."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.descriptions import binary_of, kernel
from support.drivers import validate

from mlir_spirv_runtime import ArgumentValueError, Program, ProgramError

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def program(value):
    """All have the same binary."""
    steps, weights = [{"copy": 2, "to": 1}], [{"name": "w", "type": "i32", "shape": [1]}]
    return Program(binary_of(kernel(steps, weights=weights)), {"w": np.int32([value])})


def value_at(path):
    return Program.load(path).weights["w"].item()


def assert_refuses_to_save(path):
    before = {each: each.read_bytes() for each in Path().iterdir()}
    with pytest.raises(ArgumentValueError, match=r"\.safetensors, which is not this program's"):
        program(9).save(path)
    assert {each: each.read_bytes() for each in Path().iterdir()} == before


def test_a_program_replaces_its_own_files_and_keeps_their_permissions():
    program(1).save("m.spv")
    assert os.stat("m.safetensors").st_mode == os.stat("m.spv").st_mode
    os.chmod("m.safetensors", 0o640)
    program(2).save("m.spv")
    assert (value_at("m.spv"), os.stat("m.safetensors").st_mode & 0o777) == (2, 0o640)
    assert Program.load("m.spv").spirv == program(2).spirv
    validate(Path("m.spv").read_bytes(), "vulkan1.2")
    os.remove("m.spv")
    program(2).save("m.spv")  # Nothing is lost: the weights are the same.
    assert sorted(os.listdir()) == ["m.safetensors", "m.spv"]


@pytest.mark.parametrize("binary", ["none", "with a digest", "without"])
def test_a_checkpoint_is_never_replaced(binary):
    if binary != "none":
        (program(1) if binary == "with a digest" else Program(program(1).spirv)).save("model.spv")
    for tensors, metadata in [
        ({"encoder.weight": np.ones(3)}, None),
        ({"w": np.int32([1]), "more": np.ones(3)}, None),
        ({"w": np.int32([1])}, {"format": "pt"}),
        ({"w": np.int32([1, 2])}, None),
    ]:
        save_file(tensors, "model.safetensors", metadata)
        assert_refuses_to_save("model.spv")
    Path("model.safetensors").write_text("not even weights")
    assert_refuses_to_save("model.spv")


def test_binaries_of_one_stem_never_take_each_others_weights():
    program(1).save("net.v1")
    assert_refuses_to_save("net.v2")
    shutil.copy("net.v1", "net.v2")
    assert_refuses_to_save("net.v2")
    assert value_at("net.v1") == value_at("net.v2") == 1


def test_a_copied_binary_refuses_the_weights_that_it_finds():
    program(1).save("a.spv")
    program(2).save("b.spv")
    shutil.copy("b.spv", "a.spv")
    with pytest.raises(ProgramError, match="a.safetensors does not hold the weights that a.spv"):
        Program.load("a.spv")
    assert_refuses_to_save("a.spv")
    Program(program(2).spirv).save("a.spv")
    assert not Program.load("a.spv").weights


def test_without_metadata_the_content_decides():
    program(1).save("m.spv")
    save_file(load_file("m.safetensors"), "m.safetensors")
    assert value_at("m.spv") == 1
    save_file({"w": np.int32([2])}, "m.safetensors")
    with pytest.raises(ProgramError, match="does not hold the weights"):
        Program.load("m.spv")


def test_weights_follow_a_link_to_the_binary():
    os.mkdir("v1")
    program(1).save("v1/m.spv")
    os.symlink("v1/m.spv", "latest.spv")
    save_file({"w": np.int32([7])}, "latest.safetensors")
    program(2).save("latest.spv")
    assert value_at("latest.spv") == value_at("v1/m.spv") == 2
    assert load_file("latest.safetensors")["w"] == 7
    # A cache of downloads links each file to a store, under another name.
    for name, stored in [("m.spv", "v1/one"), ("m.safetensors", "v1/two")]:
        os.rename(f"v1/{name}", stored)
        os.symlink(stored, name)
    assert value_at("m.spv") == 2


def test_a_pair_of_an_earlier_release_can_be_saved_over():
    for suffix in ("spv", "safetensors"):
        shutil.copy(SAVED / f"format-2-vulkan1.2.{suffix}", f"m.{suffix}")
    assert list(Program.load("m.spv").weights) == ["weight"]
    program(1).save("m.spv")
    assert value_at("m.spv") == 1


def test_ctrl_c_between_the_two_files_leaves_a_pair(monkeypatch):
    def replace_once(*paths):
        monkeypatch.setattr(os, "replace", replace)
        replace(*paths)
        raise KeyboardInterrupt

    program(1).save("m.spv")
    replace = os.replace
    monkeypatch.setattr(os, "replace", replace_once)
    with pytest.raises(KeyboardInterrupt):
        program(2).save("m.spv")
    assert (value_at("m.spv"), len(os.listdir())) == (2, 2)
