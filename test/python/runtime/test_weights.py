"""Named weights: in a program, in .safetensors files and on a device."""

import json
import os
import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal
from support.descriptions import allocate, binary_of, dispatch, kernel
from support.spies import calls_of

from mlir_spirv_runtime import ArgumentTypeError, ArgumentValueError, Device, Program, ProgramError
from mlir_spirv_runtime._format.elements import ELEMENTS

A, B = np.array([1, 2, 3], np.int32), np.array([10, 20, 30], np.int32)
ZEROS = np.zeros(3, np.int32)


def weight(name, element="i32", shape=(3,)):
    return {"name": name, "type": element, "shape": shape}


def sum_binary(target="vulkan1.2"):
    """Kernels f and g both add the weights a and b to their argument."""
    steps = [allocate(1), dispatch("add", [0, 2, 1]), dispatch("add", [1, 3, 1])]
    weights = [weight("a"), weight("b")]
    return binary_of(*(kernel(steps, name=name, weights=weights) for name in "fg"), target=target)


def getter(element, shape):
    """A kernel that returns the weight that is named after its type."""
    return kernel(
        [{"copy": 1, "to": 0}],
        name=f"get {element}",
        arguments=[],
        results=[{"type": element, "shape": shape}],
        weights=[weight(element, element, shape)],
    )


def write_safetensors(path, header, content):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content)


@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
def test_given_weights_add_to_the_programs_and_override_them(run_on, target, tmp_path):
    device, program = run_on(target), Program(sum_binary(target), {"a": A, "unused": 1})
    safetensors.numpy.save_file({"a": 2 * A, "b": B, "unused": np.ones(2)}, tmp_path / "w")
    for given, expected in [
        ({"b": B, "unused": None}, A + B),
        ({"a": B[::-1], "b": B.astype(">u4")}, B + B[::-1]),
        ({"b": device.to_device(B)}, A + B),
        (tmp_path / "w", 2 * A + B),
        (str(tmp_path / "w"), 2 * A + B),
    ]:
        assert_array_equal(device.load(program, weights=given)["f"](ZEROS), expected)


def test_kernels_share_one_upload(vulkan, monkeypatch):
    x = vulkan.to_device(ZEROS)
    uploads = calls_of(monkeypatch, vulkan._connection.driver(), "write")
    kernels = vulkan.load(Program(sum_binary(), {"a": A, "b": B}))
    assert_array_equal(kernels["f"](kernels["g"](x)).numpy(), 2 * (A + B))
    assert len(uploads) == 2


def test_a_device_array_outlives_its_closing_and_is_never_out(vulkan):
    b = vulkan.to_device(B)
    f = vulkan.load(Program(sum_binary()), {"a": A, "b": b})["f"]
    with pytest.raises(ArgumentValueError, match="shares its memory with a weight"):
        f(ZEROS, out=b)
    b.close()
    vulkan.to_device(ZEROS)
    assert_array_equal(f(ZEROS), A + B)


def test_refuses_missing_and_wrong_weights(vulkan, tmp_path):
    program = Program(sum_binary(), {"a": A})
    safetensors.numpy.save_file({"b": B.astype("f4")}, tmp_path / "floats")
    with Device.open("vulkan") as other:
        for given, error, message in [
            (None, ArgumentValueError, r"missing weight 'b' \(tensor<3xi32>\): pass weights="),
            ({"b": B.astype("f4")}, ArgumentTypeError, "'b'.*int32 or uint32, got float32"),
            (tmp_path / "floats", ArgumentTypeError, "'b'.*got float32"),
            ({"b": B[:2]}, ArgumentValueError, r"'b'.*has shape \(2,\)"),
            ({"b": vulkan.to_device(B[:2])}, ArgumentValueError, r"'b'.*has shape \(2,\)"),
            ({"b": other.to_device(B)}, ArgumentValueError, "'b'.*another Device"),
            ({"b": [1, 2, 3]}, ArgumentTypeError, "'b'.*got list"),
            ({"b": bytes(11)}, ArgumentValueError, "'b'.*expected 12 bytes, got 11"),
            ([B], ArgumentTypeError, "a mapping or the path"),
            (tmp_path / "none", FileNotFoundError, "none"),
        ]:
            with pytest.raises(error, match=message):
                vulkan.load(program, given)
    with pytest.raises(ArgumentValueError, match="'a'.*has shape"):
        Program(sum_binary(), {"a": A[:2]})


def test_a_program_wraps_its_weights_read_only():
    assert Program(sum_binary()).weights == {}
    blob = bytearray(B)
    program = Program(sum_binary(), {"a": A, "b": blob, "unused": b""})
    assert list(program.weights) == ["a", "b"]
    assert np.shares_memory(program.weights["a"], A)
    assert np.shares_memory(program.weights["b"], np.frombuffer(blob, np.uint8))
    assert_array_equal(pickle.loads(pickle.dumps(program)).weights["b"], B, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        program.weights["b"][0] = 0
    with pytest.raises(TypeError):
        program.weights["b"] = B


def test_names_that_match_nothing_are_refused(vulkan, tmp_path):
    program, others = Program(sum_binary(), {"a": A, "b": B}), {"linear.weight": B}
    safetensors.numpy.save_file(others, tmp_path / "w")
    for use in (
        lambda: vulkan.load(program, others),
        lambda: vulkan.load(program, tmp_path / "w"),
        lambda: Program(sum_binary(), others),
    ):
        with pytest.raises(ArgumentValueError, match="no name in .* the program has 'a', 'b'"):
            use()
    with pytest.raises(ArgumentValueError, match="takes no weights.*external_weights=True"):
        vulkan.load(Program(binary_of()), others)
    assert_array_equal(vulkan.load(program, {})["f"](ZEROS), A + B)


def test_a_sharded_checkpoint_loads_by_its_index_or_its_folder(vulkan, tmp_path):
    program, index = Program(sum_binary()), tmp_path / "model.safetensors.index.json"
    safetensors.numpy.save_file({"a": A, "b": ZEROS}, tmp_path / "1.safetensors")
    assert_array_equal(vulkan.load(program, tmp_path)["f"](ZEROS), A)
    safetensors.numpy.save_file({"b": B}, tmp_path / "2.safetensors")
    with pytest.raises(ArgumentValueError, match="holds 1.safetensors, 2.safetensors: pass"):
        vulkan.load(program, tmp_path)
    shards = {"a": "1.safetensors", "b": "2.safetensors", "unused": "absent.safetensors"}
    index.write_text(json.dumps({"weight_map": shards}))
    for path in (index, tmp_path):
        assert_array_equal(vulkan.load(program, path)["f"](ZEROS), A + B)
    for text, message in [
        (json.dumps({"weight_map": shards | {"a": "2.safetensors"}}), "2.safetensors lacks 'a'"),
        *((text, "is no index") for text in ["", "[]", '{"weight_map": {"a": 1}}']),
    ]:
        index.write_text(text)
        with pytest.raises(ProgramError, match=message):
            vulkan.load(program, index)


@pytest.mark.parametrize("shape", [(3, 5), (), (0, 2)])
def test_every_element_type_round_trips(vulkan, tmp_path, shape):
    generator, arrays = np.random.default_rng(0), {}
    for name, element in ELEMENTS.items():
        dtype = np.dtype(element.dtypes[-1])
        size = np.prod(shape, dtype=int) * dtype.itemsize
        codes = generator.integers(1 << min(element.bits, 8), size=size, dtype=np.uint8)
        arrays[name] = codes.view(dtype).reshape(shape)
    spirv = binary_of(*(getter(name, shape) for name in ELEMENTS))
    Program(spirv, arrays).save(tmp_path / "m.spv")

    stored = dict(safetensors.deserialize((tmp_path / "m.safetensors").read_bytes()))
    assert (stored["bf16"]["dtype"], stored["f8E4M3FN"]["dtype"]) == ("BF16", "F8_E4M3")
    loaded = Program.load(tmp_path / "m.spv")
    kernels = vulkan.load(Program(spirv), tmp_path / "m.safetensors")
    for name, array in arrays.items():
        assert (loaded.weights[name].dtype, loaded.weights[name].shape) == (array.dtype, shape)
        assert loaded.weights[name].tobytes() == array.tobytes() == stored[name]["data"]
        assert kernels[f"get {name}"]().tobytes() == array.tobytes(), name


def test_reads_narrow_types_that_other_tools_wrote(vulkan, tmp_path):
    header = {
        "f4E2M1FN": {"dtype": "F4", "shape": [4], "data_offsets": [0, 2]},
        "i4": {"dtype": "U8", "shape": [4], "data_offsets": [2, 6]},
    }
    write_safetensors(tmp_path / "w", header, bytes([0x21, 0xF4, 1, 2, 15, 8]))
    program = Program(binary_of(getter("f4E2M1FN", [4]), getter("i4", [4])))
    kernels = vulkan.load(program, tmp_path / "w")
    assert kernels["get f4E2M1FN"]().tolist() == [0.5, 1, 2, -6]
    assert_array_equal(kernels["get i4"](), np.array([1, 2, -1, -8], ml_dtypes.int4))

    write_safetensors(tmp_path / "w", header, bytes([0, 0, 0xFF, 0xF8, 7, 0]))  # Signs may spread.
    assert vulkan.load(program, tmp_path / "w")["get i4"]().tolist() == [-1, -8, 7, 0]
    write_safetensors(tmp_path / "w", header, bytes([0, 0, 1, 2, 0x73, 4]))
    with pytest.raises(ArgumentValueError, match="'i4'.*the byte 115, which is no i4"):
        vulkan.load(program, tmp_path / "w")
    write_safetensors(tmp_path / "w", header | {"__metadata__": {"i4": "int2"}}, bytes(6))
    with pytest.raises(ArgumentTypeError, match="'i4'.*got int2"):
        vulkan.load(program, tmp_path / "w")


@pytest.mark.parametrize("element", ["f6E2M3FN", "f6E3M2FN"])
def test_reads_packed_six_bit_floats(vulkan, tmp_path, element):
    codes = np.random.default_rng(0).permutation(64).tolist()
    packed = sum(code << 6 * position for position, code in enumerate(codes)).to_bytes(48, "little")
    entry = {"dtype": f"F6_{element[2:6]}", "shape": [8, 8], "data_offsets": [0, 48]}
    write_safetensors(tmp_path / "w", {element: entry}, packed)
    kernels = vulkan.load(Program(binary_of(getter(element, [8, 8]))), tmp_path / "w")
    assert list(kernels[f"get {element}"]().tobytes()) == codes


def test_load_refuses_damaged_weights(tmp_path):
    Program(sum_binary(), {"a": A, "b": B}).save(tmp_path / "m.spv")
    path = tmp_path / "m.safetensors"

    def assert_refused():
        with pytest.raises(ProgramError, match=r"m\.safetensors"):
            Program.load(tmp_path / "m.spv")

    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        assert_refused()
    entry = {"dtype": "I32", "shape": [3], "data_offsets": [0, 12]}
    for key in entry:
        for value in [None, "F32", 3, [], [4], [3.0], [-4, 8], [0, 8], [[], []]]:
            write_safetensors(path, {"a": entry | {key: value}}, bytes(12))
            assert_refused()


def test_a_failed_save_keeps_both_files(tmp_path):
    (tmp_path / "m.spv").write_bytes(b"old")
    (tmp_path / "m.safetensors").mkdir()
    program = Program(sum_binary(), {"a": A})
    with pytest.raises(IsADirectoryError):
        program.save(tmp_path / "m.spv")
    (tmp_path / "n.safetensors").write_bytes(b"old")
    (tmp_path / "n.spv").mkdir()
    with pytest.raises(IsADirectoryError):
        program.save(tmp_path / "n.spv")
    for path in ("/dev/stdout", tmp_path / "n.safetensors"):
        with pytest.raises(ArgumentValueError, match=r"need a \.safetensors file beside it"):
            program.save(path)
    assert [path.read_bytes() for path in tmp_path.iterdir() if path.is_file()] == [b"old"] * 2
