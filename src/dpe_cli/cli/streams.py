"""Standard streams that are closed, full, or pipes without a reader."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import IO, Any, NoReturn, TextIO, cast

from dpe_cli.batch.jobs import BatchAbortedError
from dpe_cli.errors import DpeError


class _ClosedStream(io.TextIOBase):
    """The replacement of a stream that Python has set to None, since its descriptor is closed."""

    def write(self, text: str) -> NoReturn:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))


class _GuardedStream:
    """A proxy of `stream` that passes the error of a failed write or flush to `on_error`."""

    def __init__(self, stream: IO[Any], on_error: Callable[[OSError], None]) -> None:
        self._stream, self._on_error = stream, on_error

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._stream, name)
        return _GuardedStream(value, self._on_error) if name == "buffer" else value

    def write(self, data: str | bytes) -> int:
        try:
            return self._stream.write(data)
        except OSError as error:
            self._on_error(error)
        return len(data)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._on_error(error)


@contextmanager
def guard_output_streams() -> Iterator[None]:
    """Make a failed write raise `BatchAbortedError` on stdout, and have no effect on stderr.

    Standard output carries results. Standard error carries messages, which are not worth a batch.
    """

    def guard_stream(stream: TextIO | None, on_error: Callable[[OSError], None]) -> TextIO:
        return cast(TextIO, _GuardedStream(stream or cast(TextIO, _ClosedStream()), on_error))

    with (
        redirect_stdout(guard_stream(sys.stdout, _raise_output_error)),
        redirect_stderr(guard_stream(sys.stderr, lambda _error: None)),
    ):
        yield


def _raise_output_error(error: OSError) -> NoReturn:
    raise BatchAbortedError(
        f"cannot write standard output ({error.strerror}); redirect it elsewhere"
    ) from error


def read_standard_input() -> bytes:
    """Return all of standard input, or raise `DpeError`."""
    if sys.stdin is None:
        raise DpeError("standard input is closed; pipe an image into it")
    try:
        return sys.stdin.buffer.read()
    except OSError as error:
        raise DpeError(
            f"cannot read standard input ({error.strerror}); pipe an image into it"
        ) from error


@contextmanager
def manage_standard_descriptors() -> Iterator[None]:
    """Protect a process from its standard streams, at its start and at its exit.

    A closed descriptor is opened on the null device. An output file would otherwise get its
    number, and receive what native libraries print. At the end, data that cannot be flushed is
    discarded, because the interpreter would report it again and exit with 120.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    try:
        yield
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                with suppress(OSError):
                    stream.close()
