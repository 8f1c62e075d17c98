"""Keeps a saved binary and the .safetensors file beside it together.

Both hold a digest of the weights. So a binary takes no weights but its own, and saving replaces none
but those of the program that it replaces. Release 0.1 wrote no digest; its pairs go by their names
and types.
"""

import errno
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from .._errors import ArgumentTypeError, ArgumentValueError, Error, ProgramError
from . import safetensors
from .binary import is_spirv, read_preamble, split_weights_digest, with_weights_digest
from .blobs import Blob
from .description import parse_description
from .elements import Value
from .files import append_to, is_replaceable, write_files
from .safetensors import WeightFile

_DIGEST_KEY = "mlir_spirv_ext.weights"


def load_weights(path: str, digest: str | None, wanted: Mapping[str, Value]) -> dict[str, Blob]:
    """Return the weights beside a binary that has this digest, or none if there is no file."""
    # Beside a link, as in a cache that links each file to a store; else beside its target.
    places = dict.fromkeys([_weights_path(path), _weights_path(os.path.realpath(path))])
    refusal = None
    for place in filter(os.path.exists, places):
        try:
            file = WeightFile(place)
            noted = file.metadata.get(_DIGEST_KEY)
            if noted in (digest, None):
                blobs = dict(file.read(wanted))
                # A tool that rewrites a file drops its metadata, and then the content decides.
                if noted == digest or _digest_of(blobs) == digest:
                    return blobs
            if digest:
                raise ProgramError(
                    f"{place} does not hold the weights that {path} was saved with; to use it "
                    "anyway, pass it to device.load, with a Program made from the binary's bytes"
                )
        except (ArgumentTypeError, ArgumentValueError) as error:
            refusal = refusal or ProgramError(f"{place}: {error}")
        except ProgramError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return {}


def save_with_weights(path: str, spirv: bytes, blobs: Mapping[str, Blob]) -> None:
    target = os.path.realpath(path) if os.path.islink(path) else path
    place, digest = _weights_path(target), _digest_of(blobs)
    if os.path.isdir(path) or os.path.isdir(place):
        raise IsADirectoryError(
            errno.EISDIR, os.strerror(errno.EISDIR), path if os.path.isdir(path) else place
        )
    if not is_replaceable(path) or place == target:
        raise ArgumentValueError(
            f"cannot save to {path}: the weights need a .safetensors file beside it"
        )
    if os.path.exists(place) and not _may_replace(place, target, digest):
        raise ArgumentValueError(
            f"cannot save to {path}: its weights would replace {place}, which is not this "
            "program's alone; choose another name, or move that file"
        )
    write_files(
        {
            place: partial(safetensors.write, blobs=blobs, metadata={_DIGEST_KEY: digest}),
            path: partial(append_to, content=with_weights_digest(spirv, digest)),
        }
    )


def _weights_path(path: str) -> str:
    return os.path.splitext(path)[0] + ".safetensors"


def _digest_of(blobs: Mapping[str, Blob]) -> str:
    digest = hashlib.sha256()
    for name, blob in sorted(blobs.items()):
        digest.update(f"{name!a} {len(blob.content)}\n".encode())
        digest.update(blob.content)
    return digest.hexdigest()


def _may_replace(place: str, target: str, digest: str) -> bool:
    """Tell whether no weights would be lost but those of the binary at `target`."""
    if not os.path.isfile(place):
        return False
    try:
        file = WeightFile(place)
    except ProgramError:
        return False
    if file.metadata.get(_DIGEST_KEY) == digest:
        return True
    # Such as net.v1 and net.v2, whose weights have one name.
    namesakes = [
        str(each)
        for each in Path(target).parent.iterdir()
        if _weights_path(each.name) == os.path.basename(place) and each.is_file()
    ]
    owners = {os.path.realpath(each) for each in namesakes if _owns(each, file)}
    return owners == {os.path.realpath(target)}


def _owns(binary: str, file: WeightFile) -> bool:
    with suppress(Error, OSError):
        if not is_spirv(binary):
            return False
        spirv = Path(binary).read_bytes()
        wanted = parse_description(read_preamble(spirv)[1]).weights
        digest = split_weights_digest(spirv)[1]
        if digest or _DIGEST_KEY in file.metadata:
            return file.metadata.get(_DIGEST_KEY) == digest
        # Release 0.1 wrote only the binary's weights, and metadata only about them.
        names = file.entries.keys()
        if names and file.metadata.keys() <= names <= wanted.keys():
            return all(file.check(name, wanted[name]) for name in names)
    return False
