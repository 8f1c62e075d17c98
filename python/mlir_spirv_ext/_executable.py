"""Runs the compiler's executable as a child process.

Its streams are files in memory, not pipes: the child maps the source and this process maps the
weights, and a worker that the host forks meanwhile cannot keep a stream from ending.
"""

import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import signal
import warnings
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple, TextIO

from ._sources import Source, name_of, open_source

_NAME = "spirv-ext-compile"
# Source, output, diagnostics, report, weights and remarks: see cpp/Tools/Commands.h.
_STREAM_COUNT = 6
WEIGHTS_DESCRIPTOR = 4
_MFD_CLOEXEC = 1


class CompileError(Exception):
    """The input was refused. The message gives the cause and, for source, file:line:column."""

    __module__ = "mlir_spirv_ext"


class Outcome(NamedTuple):
    output: bytes
    weights: memoryview | None


def installed_folders() -> list[str]:
    """An editable install keeps the built files apart from the Python ones."""
    from . import __path__

    return list(__path__)


@functools.cache
def executable_path() -> str:
    """Every scheme of installation has its `bin` in some folder above the package."""
    for folder in installed_folders():
        while folder != (folder := os.path.dirname(folder)):
            if os.path.isfile(path := os.path.join(folder, "bin", _NAME)):
                return path
    raise FileNotFoundError(f"{_NAME} is not installed: reinstall mlir-spirv-ext")


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _memory_file() -> BinaryIO:
    # The Pythons of conda and uv lack `os.memfd_create`.
    descriptor = _libc().memfd_create(_NAME.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "w+b")


def _spawn_and_wait(arguments: Sequence[str], streams: Sequence[BinaryIO]) -> int | None:
    """Return the exit code, or None if the host ignores SIGCHLD, and so discards it."""
    with contextlib.ExitStack() as stack:
        actions = []
        for number, stream in enumerate(streams):
            # Above all of the child's numbers, so that placing one cannot replace another.
            copy = fcntl.fcntl(stream, fcntl.F_DUPFD_CLOEXEC, len(streams))
            stack.callback(os.close, copy)
            actions.append((os.POSIX_SPAWN_DUP2, copy, number))
        # In a group of its own, the child leaves it to the host what Ctrl-C means.
        child = os.posix_spawn(
            executable_path(),
            [_NAME, f"--private-parent={os.getpid()}", *arguments],
            os.environ,
            file_actions=actions,
            setpgroup=0,
            setsigmask=(),
        )
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:
        return None
    except BaseException:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        raise


def _content(stream: BinaryIO) -> bytes:
    stream.seek(0)
    return stream.read()


def _describe_death(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "the compiler was killed, perhaps because it ran out of memory or time"
    if code is not None and code < 0:
        return f"the compiler was ended by the signal {-code} ({signal.strsignal(-code)})"
    return "the compiler ended without an answer"


def run(
    job: str,
    source: Source,
    arguments: Sequence[str],
    *,
    name: str | None = None,
    report_to: TextIO | None = None,
    remarks_to: TextIO | None = None,
    stacklevel: int = 3,
) -> Outcome:
    """Raise the child's errors as `CompileError`, and pass on its warnings."""
    name = name or name_of(source)
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(_memory_file()) for _ in range(_STREAM_COUNT)]
        streams[0] = stack.enter_context(open_source(source, streams[0]))
        code = _spawn_and_wait(
            [f"--private-job={job}", f"--private-name={name}", *arguments], streams
        )
        output, diagnostics = map(_content, streams[1:3])
        for sink, stream in (report_to, streams[3]), (remarks_to, streams[5]):
            if sink is not None:
                sink.write(_content(stream).decode(errors="replace"))
        message = diagnostics.decode(errors="replace").rstrip("\n")
        if code or not output:
            if code not in (1, None) or not message:
                message = f"{name}: error: {_describe_death(code)}\n{message}".rstrip("\n")
            raise CompileError(message)
        if message:
            warnings.warn(message, stacklevel=stacklevel)
        return Outcome(output, map_file(streams[WEIGHTS_DESCRIPTOR].fileno()))


def map_file(descriptor: int) -> memoryview | None:
    """Return a file's content with no copy, or None if it is empty."""
    if not os.fstat(descriptor).st_size:
        return None
    return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
