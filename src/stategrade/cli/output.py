"""Results go to standard output, and everything else to standard error."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from rich.console import Console, RenderableType

from stategrade.core.errors import BadInput
from stategrade.core.masked_output import masking_standard_error, unmasked
from stategrade.core.processes.children import ending_children
from stategrade.core.secrets import mask
from stategrade.results.report.wording import printable


# MERGED: Standard output and error that outlive their reader, as in `stategrade report … | head`.
class _Outlet(io.FileIO):
    """Once the reader has gone, the rest is dropped. The command goes on, so its files and exit code are the same."""

    is_lost = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.is_lost = True
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise BadInput(f"standard output cannot be written: {error.strerror}") from None
            return len(data)


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if stream is getattr(sys, f"__{name}__") and not stream.isatty():
                outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
                by_line = stream.line_buffering or stream.write_through
                setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=by_line))


def write_lines(lines: Iterable[str]) -> None:
    """To standard output, as UTF-8 with their own line endings, and only while someone reads them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    for line in lines:
        sys.stdout.write(line)
        if isinstance(outlet, _Outlet) and outlet.is_lost:
            return


PIPE_WIDTH = 120


def print_result(*parts: RenderableType, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    console = Console(file=stream, highlight=False, width=None if stream.isatty() else PIPE_WIDTH)
    with console.capture() as captured:
        console.print(*parts, crop=False)  # a word that is wider than the terminal stays whole
    stream.write("".join(f"{line.rstrip()}\n" for line in captured.get().removesuffix("\n").split("\n")))
    stream.flush()


def tell(message: str) -> None:
    print(printable(mask(message)), file=unmasked(sys.stderr), flush=True)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"{'warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("stategrade"), _Warnings()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def running_suite_code() -> Iterator[None]:
    """Keeps what a suite's own code prints out of the results, and masks it."""
    with showing_warnings(), masking_standard_error(), redirect_stdout(sys.stderr), ending_children():
        yield
