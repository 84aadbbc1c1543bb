"""Results go to standard output, and everything else to standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from rich.console import Console, RenderableType

from stategrade.core.masked_output import masking_standard_error, unmasked
from stategrade.core.processes.children import ending_children
from stategrade.core.secrets import mask
from stategrade.report.wording import printable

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
