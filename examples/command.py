"""What the examples' commands share: options, the list of tensors left alone, and errors."""

import argparse
import os
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from safetensors import SafetensorError

from mlir_spirv_ext import CompileError
from mlir_spirv_runtime import Device, Error


class InputError(Exception):
    """Something that the user named cannot be found, read or used."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def print_left_alone(reasons: Mapping[str, str], weights: int) -> None:
    print(f"\nTensors left alone: {len(reasons):,}, with {weights:,} weights.")
    for reason in sorted(set(reasons.values())):
        names = ", ".join(name for name in reasons if reasons[name] == reason)
        print(
            textwrap.fill(
                f"  {reason}: {names}",
                100,
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
        )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--api", choices=("vulkan", "opencl"))
    parser.add_argument("--device", default="", help="a part of its name; by default, a GPU")


@contextmanager
def running_on(arguments: argparse.Namespace) -> Iterator[Device]:
    """With neither option, `MLIR_SPIRV_DEVICE` names the device."""
    api, which = arguments.api, arguments.device
    if not (api or which):
        api, _, name = os.environ.get("MLIR_SPIRV_DEVICE", "").partition(":")
        which = int(name) if name.isdecimal() else name
    try:
        with Device.open(api or "vulkan", which) as device:
            yield device
    except (InputError, CompileError, Error, OSError, SafetensorError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
