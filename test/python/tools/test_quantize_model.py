"""The figures that examples/quantize_model.py prints, against NumPy, and its errors."""

import json
import sys

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError
from safetensors.numpy import save_file

from examples import quantize_model
from examples.catalog import BLOCK, DTYPES, MX_FORMATS, mx_dequantize, mx_quantize

RANDOM = np.random.default_rng(0)
MATRICES = {
    "whole blocks": RANDOM.standard_normal((40, 64), np.float32),
    "ragged": RANDOM.standard_normal((7, 45)).astype(ml_dtypes.bfloat16),
    "long rows": RANDOM.standard_normal((3, 333)).astype(np.float16),
    "past the range of f8E4M3FN": np.float32([[450, -470, 1e-3]]),
}
OTHERS = {
    "bias": np.ones(5, np.float32),
    "mask": np.ones((1, 1, 4, 4), np.float32),
    "positions": np.ones((1, 9), np.int64),
    "empty": np.ones((4, 0), np.float32),
}
WEIGHTS = sum(matrix.size for matrix in MATRICES.values())


def round_trip(matrix, name):
    """The bytes of a matrix in a format, and its values there."""
    if name not in MX_FORMATS:
        largest = float(ml_dtypes.finfo(DTYPES[name]).max)
        narrow = matrix.clip(-largest, largest).astype(DTYPES[name])
        return narrow.nbytes, narrow.astype(np.float32)
    rows, columns = matrix.shape
    blocks = np.pad(matrix, ((0, 0), (0, -columns % BLOCK))).reshape(-1, BLOCK)
    values = mx_dequantize(*mx_quantize(blocks, MX_FORMATS[name]))
    return len(blocks) * (17 if name == "MXFP4" else 33), values.reshape(rows, -1)[:, :columns]


def check_figures(output):
    stored = sum(matrix.nbytes for matrix in MATRICES.values())
    assert output.startswith(f"Matrices: {len(MATRICES)}. Weights: {WEIGHTS:,}, in {stored:,} ")
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    assert [row[0] for row in rows[1:]] == ["bf16", "f8E4M3FN", "f8E5M2", *MX_FORMATS]

    wide = [matrix.astype(np.float32) for matrix in MATRICES.values()]
    exact = np.concatenate(wide, axis=None, dtype=np.float64)
    for name, *cells in rows[1:]:
        size, bits, rms, largest, speed = (float(cell.replace(",", "")) for cell in cells)
        sizes, values = zip(*(round_trip(matrix, name) for matrix in wide), strict=True)
        error = np.concatenate(values, axis=None) - exact
        assert size == sum(sizes)
        assert bits == pytest.approx(8 * size / WEIGHTS, abs=0.005)
        assert rms == pytest.approx(100 * np.linalg.norm(error) / np.linalg.norm(exact), rel=5e-4)
        assert largest == pytest.approx(np.abs(error).max(), rel=5e-4)
        assert speed > 0


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["quantize_model", *map(str, arguments)])
        quantize_model.main()
        return capsys.readouterr().out

    return command


@pytest.fixture
def file(tmp_path):
    save_file(MATRICES | OTHERS, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stand in for the hub, with one model in shards."""
    shards = {name: f"shard-{i}.safetensors" for i, name in enumerate(MATRICES)}
    for name, shard in shards.items():
        save_file({name: MATRICES[name]}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    save_file(MATRICES, tmp_path / "not-in-the-index.safetensors")

    def download(model, name):
        if model != "someone/sharded" or not (tmp_path / name).exists():
            raise EntryNotFoundError("404 Client Error.\n\nMore advice.")
        return str(tmp_path / name)

    monkeypatch.setattr(quantize_model, "hf_hub_download", download)


@pytest.mark.parametrize("api", ["vulkan", "opencl"])
def test_a_file(command, file, api):
    check_figures(command(file, "--api", api))


def test_every_tensor_that_is_left_alone_is_listed(command, tmp_path):
    others = OTHERS | {
        "experts": np.ones((2, 3, 4), np.float32),
        "fp8": np.ones((2, 2), DTYPES["f8E4M3FN"]),
    }
    save_file(MATRICES | others, tmp_path / "mixed.safetensors")
    listing = command(tmp_path / "mixed.safetensors").partition("Tensors left alone: ")[2]
    assert listing.startswith(f"6, with {sum(each.size for each in others.values())} weights.")
    assert all(name in listing for name in others)


def test_shards_on_the_hub_and_in_a_folder(command, hub, tmp_path):
    check_figures(command("someone/sharded"))
    check_figures(command(tmp_path))


def test_matrices_and_rows_past_the_largest_array(vulkan, file, monkeypatch, capsys):
    limit, sizes, to_device = 1000, [], vulkan.to_device
    monkeypatch.setattr(type(vulkan), "max_array_bytes", limit)
    monkeypatch.setattr(vulkan, "to_device", lambda x: sizes.append(x.nbytes) or to_device(x))
    quantize_model.quantize_model(vulkan, str(file))
    check_figures(capsys.readouterr().out)
    assert max(sizes) <= limit


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("absent.safetensors", None, "cannot read .*absent.safetensors"),
        ("cut.safetensors", b"\x40\0\0\0\0\0\0\0{", "cannot read .*cut.safetensors"),
        ("vectors.safetensors", OTHERS, "holds no f32, f16 or bf16 matrix"),
        ("nan.safetensors", {"w": np.float32([[1, np.nan]])}, "'w' holds an infinity or a NaN"),
    ],
)
def test_a_bad_file_is_one_line(command, tmp_path, name, content, message):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif content is not None:
        save_file(content, tmp_path / name)
    with pytest.raises(SystemExit, match=rf"^error: .*{message}.*\Z"):
        command(tmp_path / name)


def test_an_unknown_model_or_a_bad_index_is_one_line(command, hub, tmp_path):
    with pytest.raises(SystemExit, match=r"^error: someone/absent is no file.*404.*\Z"):
        command("someone/absent")
    (tmp_path / "model.safetensors.index.json").write_text("[]")
    with pytest.raises(SystemExit, match=r"^error: .*is not an index of shards\Z"):
        command(tmp_path)
