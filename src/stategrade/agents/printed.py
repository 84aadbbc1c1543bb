"""Notes what each attempt of a Python agent writes to `sys.stderr`, which they all share. It is shown, masked."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from stategrade.agents.process import Tail
from stategrade.core.context_variables import setting
from stategrade.core.masked_output import masking_standard_error

# Threads and tasks inherit it from the attempt that starts them.
attempts_errors = ContextVar[Tail | None]("attempts_errors", default=None)


class _Tee:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        note_error(text)
        return written


def note_error(text: str) -> None:
    if tail := attempts_errors.get():
        tail.data_received(text.encode(errors="replace"))


@contextmanager
def watching_standard_error() -> Iterator[None]:
    if sys.stderr is None or isinstance(sys.stderr, _Tee):  # there is none, or another run is watching it
        yield
        return
    with masking_standard_error():
        shown = sys.stderr
        sys.stderr = tee = _Tee(shown)
        try:
            yield
        finally:
            if sys.stderr is tee:
                sys.stderr = shown


def noting_errors(tail: Tail) -> AbstractContextManager[None]:
    return setting(attempts_errors, tail)
