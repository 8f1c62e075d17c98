"""Writes a file completely or not at all."""

import contextlib
import os
import stat


def _is_replaceable(path: str) -> bool:
    """Tell a file on disk from a device, a pipe or an open descriptor such as /dev/stdout."""
    if os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")):
        return False
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return bool(os.path.basename(path))


def write_file(path: str, content: bytes) -> None:
    """Write `content`. On failure an existing file keeps its old content."""
    if not _is_replaceable(path):
        # Appending keeps what a redirected stream already holds.
        with open(path, "ab") as stream:
            stream.write(content)
        return

    target = os.path.realpath(path)  # Write through a symbolic link, not over it.
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as stream:
            if os.path.exists(target):
                # A rename ignores the file's own permissions, so ask for them first.
                os.close(os.open(target, os.O_WRONLY))
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            stream.write(content)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
