"""Capture the end of what an own agent writes to standard error, separately for each attempt."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from stategrade.core.concurrency import set_context_var
from stategrade.core.masked_output import mask_stderr

_TAIL_SIZE = 2**17  # bytes; far more than is stored, so that no stored secret is cut before it is masked


class OutputTail(asyncio.Protocol):
    """This buffer keeps the end of what comes through a pipe."""

    def __init__(self) -> None:
        self.data, self.closed = bytearray(), asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.data += data
        del self.data[:-_TAIL_SIZE]

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


# The current attempt's capture. Threads and tasks inherit it from the attempt that starts them.
current_stderr = ContextVar[OutputTail | None]("current_stderr", default=None)


class _Tee:
    """This stream writes to the real `sys.stderr`, and copies the text to the current attempt."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        append_stderr(text)
        return written


def append_stderr(text: str) -> None:
    if tail := current_stderr.get():
        tail.data_received(text.encode(errors="replace"))


@contextmanager
def tee_stderr() -> Iterator[None]:
    """Replace `sys.stderr`, which all Python agents share, with a stream that masks secrets and captures the text."""
    if sys.stderr is None or isinstance(sys.stderr, _Tee):  # there is none, or another run is watching it
        yield
        return
    with mask_stderr():
        original = sys.stderr
        sys.stderr = tee = _Tee(original)
        try:
            yield
        finally:
            if sys.stderr is tee:
                sys.stderr = original


def capture_stderr(tail: OutputTail) -> AbstractContextManager[None]:
    """Send what this context writes to `sys.stderr` to `tail`."""
    return set_context_var(current_stderr, tail)
