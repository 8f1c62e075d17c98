"""Quantise a model's weights to each small format, run it, and print what each format costs."""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from mlir_spirv_runtime import Device

from .catalog import WEIGHT_FORMATS
from .command import (
    InputError,
    add_device_options,
    first_line,
    positive,
    print_left_alone,
    running_on,
)
from .weight_errors import print_weight_errors

_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_SAMPLE = Path(__file__).with_name("sample.txt")
_WINDOW, _TOKENS = 128, 1024


def _shard_names(index: Path) -> list[str]:
    try:
        return sorted({str(name) for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{index} is not an index of shards") from error


def _download(model: str) -> list[Path]:
    try:
        return [Path(hf_hub_download(model, _WEIGHTS))]
    except EntryNotFoundError:
        index = Path(hf_hub_download(model, _INDEX))
        return [Path(hf_hub_download(model, name)) for name in _shard_names(index)]


def _files(model: str) -> list[Path]:
    path = Path(model)
    if path.is_dir():
        if (path / _INDEX).exists():
            return [path / name for name in _shard_names(path / _INDEX)]
        return sorted(path.glob("*.safetensors"))
    if path.exists() or path.suffix == ".safetensors":
        return [path]
    try:
        return _download(model)
    except (EntryNotFoundError, OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"{model} is no file, and no model with safetensors: {cause}") from error


def _why_it_cannot_run(model: str) -> str | None:
    try:
        is_local = Path(model).exists() or model.endswith(".safetensors")
        path = Path(model, "config.json") if is_local else hf_hub_download(model, "config.json")
        config = json.loads(Path(path).read_bytes())
        names = config.get("architectures") or []
    except (AttributeError, EntryNotFoundError, OSError, ValueError):
        return "it has no config.json that can be read"
    if not any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names):
        return "it does not predict the next token"
    if config.get("quantization_config"):
        return "it is quantised already"
    if not all(map(find_spec, ("torch", "transformers"))):
        return "that needs torch and transformers"
    return None


def quantize_model(
    device: Device,
    model: str,
    *,
    text: Path = _SAMPLE,
    tokens: int = _TOKENS,
    window: int = _WINDOW,
    formats: Sequence[str] = WEIGHT_FORMATS,
    save: Path | None = None,
    chart: Path | None = None,
) -> None:
    """Print the table for a Hugging Face model, a folder, or a .safetensors file."""
    if reason := _why_it_cannot_run(model):
        files = _files(model)
        if save or chart:
            raise InputError(f"--save and --chart need to run {model}, but {reason}")
        print_weight_errors(device, model, files)
        print(f"The model was not run: {reason}.", file=sys.stderr)
        return
    if chart and not find_spec("matplotlib"):
        raise InputError("--chart needs matplotlib")
    try:
        content = text.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{text} is not UTF-8: {error}") from error
    if save:
        save.mkdir(parents=True, exist_ok=True)

    import torch

    from . import compare_formats, report
    from .language_model import LanguageModel

    torch.spirv.set_device(device)
    loaded = LanguageModel(model)
    ids = loaded.tokenizer.encode(content, verbose=False)
    rows = compare_formats.measure(loaded, ids[:tokens], window, formats, save)
    print(f"Linear layers: {len(loaded.matrices):,}. Weights: {loaded.linear_weights:,}.")
    print(f"Text: {len(ids[:tokens]):,} of its {len(ids):,} tokens. Device: {device.name}\n")
    report.print_table(rows, loaded.linear_weights)
    print_left_alone(loaded.left_alone, loaded.module.num_parameters() - loaded.linear_weights)
    if chart:
        report.draw(rows, loaded.linear_weights, model, chart)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.quantize_model", description=__doc__)
    add = parser.add_argument
    add("model", help="a name such as distilbert/distilgpt2, a folder, or a .safetensors file")
    add("--text", type=Path, default=_SAMPLE, help="a UTF-8 file to predict, not the built-in text")
    add("--tokens", type=positive, default=_TOKENS, help="the most tokens to read (%(default)s)")
    add(
        "--window", type=positive, default=_WINDOW, help="tokens that share a context (%(default)s)"
    )
    add("--formats", nargs="+", choices=WEIGHT_FORMATS, default=WEIGHT_FORMATS)
    add("--save", type=Path, metavar="FOLDER", help="write each format's packed weights there")
    add("--chart", type=Path, metavar="FILE", help="draw divergence against size, as .svg or .png")
    add_device_options(parser)
    arguments = parser.parse_args()
    options = {key: value for key, value in vars(arguments).items() if key not in ("api", "device")}
    with running_on(arguments) as device:
        quantize_model(device, **options)


if __name__ == "__main__":
    main()
