"""Keeps compiled code on disk, for later processes. Whatever goes wrong is only a miss.

An entry is a file that is named by the hash of its key, and that is written whole or not at all. It
begins with a checksum, since a driver may crash on damaged code. For the same reason, only a folder
that no other user can write to is trusted.
"""

import hashlib
import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path

from .files import append_to, write_files

_MAX_BYTES = 512 << 20  # Of each kind.
_CHECKSUM_BYTES = 32


class DiskCache:
    """The entries of one kind. A key is a tuple of bytes, strings and numbers."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._untrimmed_bytes = _MAX_BYTES  # So that each process that writes also trims.

    def load(self, key: tuple[object, ...]) -> bytes | None:
        with suppress(OSError):
            path = self._path_of(key)
            _check_private(path.parent)
            entry = path.read_bytes()
            content = entry[_CHECKSUM_BYTES:]
            if entry[:_CHECKSUM_BYTES] == _checksum(path, content):
                with suppress(OSError):
                    os.utime(path)  # The entries that are used stay longest.
                return content
        return None

    def store(self, key: tuple[object, ...], content: bytes) -> None:
        with suppress(OSError):
            path = self._path_of(key)
            _make_private(path.parent)
            write_files({str(path): partial(append_to, content=_checksum(path, content) + content)})
            self._untrimmed_bytes += len(content)
            if self._untrimmed_bytes >= _MAX_BYTES // 16:
                self._untrimmed_bytes = 0
                _trim(path.parent)

    def _path_of(self, key: tuple[object, ...]) -> Path:
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        usual = os.path.join(caches, "mlir-spirv-ext") if os.path.isabs(caches) else ""
        root = os.environ.get("MLIR_SPIRV_CACHE_DIR", usual)
        if not root or not hasattr(os, "geteuid"):
            raise FileNotFoundError("there is no cache folder")
        parts = [hashlib.sha256(part).digest() if isinstance(part, bytes) else part for part in key]
        return Path(root, self._kind, hashlib.sha256(ascii(parts).encode()).hexdigest())


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _check_private(folder: Path) -> None:
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"others can write to {folder}")


def _make_private(folder: Path) -> None:
    # Under sudo, a folder made in the user's home would lock that user out of the cache.
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if os.geteuid() == 0 and nearest.stat().st_uid != 0:
        raise PermissionError(f"{nearest} is another user's")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _check_private(folder)


def _trim(folder: Path) -> None:
    """Remove what was used longest ago. Another process may be doing the same."""
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, 512 * status.st_blocks), path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > _MAX_BYTES:
            with suppress(OSError):
                path.unlink()
