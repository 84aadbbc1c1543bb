"""Print results to standard output, and everything else to standard error."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from rich.console import Console, RenderableType

from stategrade.core.errors import BadInput
from stategrade.core.formatting import escape_controls
from stategrade.core.masked_output import mask_stderr, unwrap_stream
from stategrade.core.processes.children import end_children_after
from stategrade.core.secrets import mask

PIPE_WIDTH = 120


def print_result(*parts: RenderableType, stream: TextIO | None = None) -> None:
    """Print Rich renderables, without trailing spaces, to standard output or to `stream`."""
    stream = stream or sys.stdout
    console = Console(file=stream, highlight=False, width=None if stream.isatty() else PIPE_WIDTH)
    with console.capture() as captured:
        console.print(*parts, crop=False)  # a word that is wider than the terminal stays whole
    stream.write("".join(f"{line.rstrip()}\n" for line in captured.get().removesuffix("\n").split("\n")))
    stream.flush()


def print_message(message: str) -> None:
    """Print a message to standard error, with secrets masked and control characters escaped."""
    print(escape_controls(mask(message)), file=unwrap_stream(sys.stderr), flush=True)


def write_lines(lines: Iterable[str]) -> None:
    """Write lines to standard output as UTF-8, with their own line endings. Stop when the reader has gone."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    writer = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    for line in lines:
        sys.stdout.write(line)
        if isinstance(writer, _PipeWriter) and writer.is_broken:
            return


@contextmanager
def isolate_suite_code() -> Iterator[None]:
    """Mask what a suite's code prints and send it to standard error. End its child processes after the block."""
    with show_warnings(), mask_stderr(), redirect_stdout(sys.stderr), end_children_after():
        yield


@contextmanager
def show_warnings() -> Iterator[None]:
    """Print the library's log messages to standard error during the block."""
    logger = logging.getLogger("stategrade")
    handler = _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + record.getMessage())


def prepare_streams() -> None:
    """Make standard output and error survive a closed descriptor, a closed pipe and unencodable text."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if stream is getattr(sys, f"__{name}__") and not stream.isatty():
                writer = io.BufferedWriter(_PipeWriter(stream.fileno(), "w", closefd=False))
                by_line = stream.line_buffering or stream.write_through
                setattr(sys, name, io.TextIOWrapper(writer, stream.encoding, stream.errors, line_buffering=by_line))


class _PipeWriter(io.FileIO):
    """Discards output once the pipe's reader has gone, as in `stategrade report … | head`.

    The command keeps running, so it writes the same files and exits with the same code.
    """

    is_broken = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.is_broken = True
            with open(os.devnull, "wb") as devnull:
                os.dup2(devnull.fileno(), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise BadInput(f"standard output cannot be written: {error.strerror}") from None
            return len(data)
