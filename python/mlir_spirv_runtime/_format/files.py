"""Writes files completely or not at all."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping


def is_replaceable(path: str) -> bool:
    """Tell a file on disk from a device, a pipe or an open descriptor such as /dev/stdout."""
    if os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")):
        return False
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return bool(os.path.basename(path))


def write_files(writers: Mapping[str, Callable[[str], object]]) -> None:
    """Have each writer fill a new file for its path. None is replaced until all are written."""
    with contextlib.ExitStack() as cleanup:
        renames = []
        for path, write in writers.items():
            if not is_replaceable(path):
                write(path)
                continue
            target = os.path.realpath(path)  # Write through a symbolic link, not over it.
            draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
            cleanup.callback(_discard, draft)
            with _errors_naming(path):
                open(draft, "xb").close()
                if os.path.exists(target):
                    # A rename ignores the file's own permissions, so ask for them first.
                    os.close(os.open(target, os.O_WRONLY))
                    os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
                mode = stat.S_IMODE(os.stat(draft).st_mode)
                write(draft)
                os.chmod(draft, mode)  # A writer may put a file of its own there.
            renames.append((path, draft, target))
        try:
            _rename(renames)
        except KeyboardInterrupt:  # The files belong together.
            _rename([rename for rename in renames if os.path.exists(rename[1])])
            raise


def append_to(path: str, content: bytes) -> None:
    """A writer. Appending keeps what a redirected stream already holds."""
    with open(path, "ab") as stream:
        stream.write(content)


def _rename(renames: list[tuple[str, str, str]]) -> None:
    for path, draft, target in renames:
        with _errors_naming(path):
            os.replace(draft, target)


@contextlib.contextmanager
def _errors_naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _discard(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)
