"""Mask the secrets in what a suite's code, an agent or a logger prints in this process."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

from stategrade.core.secrets import mask, mask_log

_MAX_BUFFERED = 2**16  # characters


class MaskedStream:
    """A text stream that masks secrets. It buffers each line, since a secret may be written in pieces."""

    def __init__(self, stream: TextIO) -> None:
        self.unmasked = stream
        self._buffer: list[str] = []
        self._size = 0
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unmasked, name)

    def write(self, text: str) -> int:
        with self._lock:
            lines, newline, rest = text.rpartition("\n")
            if newline:
                self._write_buffer(lines + newline)
            self._buffer.append(rest)
            self._size += len(rest)
            if self._size > _MAX_BUFFERED:
                self._write_buffer()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with self._lock:
            self._write_buffer()
        self.unmasked.flush()

    def _write_buffer(self, end: str = "") -> None:
        text = "".join(self._buffer) + end
        self._buffer = []
        self._size = 0
        if text:
            self.unmasked.write(mask_log(text))


def unwrap_stream(stream: TextIO) -> TextIO:
    """Return the stream behind a `MaskedStream`, to write text that is already masked."""
    return stream.unmasked if isinstance(stream, MaskedStream) else stream


@contextmanager
def mask_stderr() -> Iterator[None]:
    """Mask `sys.stderr` until the block ends, including the log handlers that already write to it."""
    original = sys.stderr
    if original is None or isinstance(original, MaskedStream):
        yield
        return
    sys.stderr = stream = MaskedStream(original)
    _move_handlers(original, stream)
    try:
        yield
    finally:
        stream.flush()
        _move_handlers(stream, original)
        if sys.stderr is stream:
            sys.stderr = original


def _move_handlers(old: Any, new: Any) -> None:
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is old:
                handler.setStream(new)


@cache
def mask_own_log_records() -> None:
    """Mask stategrade's log records for every handler. A logging filter would miss the child loggers."""
    make_record = logging.getLogRecordFactory()

    def make_masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (record.name or "").partition(".")[0] == "stategrade":
            record.msg, record.args = mask(record.getMessage()), ()
        return record

    logging.setLogRecordFactory(make_masked)
