"""Results go to standard output, and everything else to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from stategrade.report.wording import printable
from stategrade.runner.progress import Progress

PIPE_WIDTH = 120
SECONDS_BETWEEN_LINES = 30  # of progress, where there is no terminal to draw a bar on


def print_result(*parts: RenderableType) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else PIPE_WIDTH)
    with console.capture() as captured:
        console.print(*parts)
    sys.stdout.write("".join(f"{line.rstrip()}\n" for line in captured.get().removesuffix("\n").split("\n")))
    sys.stdout.flush()


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"{'warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}")


@contextmanager
def running_suite_code() -> Iterator[None]:
    """Shows the library's warnings, and keeps what a suite's own code prints out of the results."""
    logger, handler = logging.getLogger("stategrade"), _Warnings()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress_display(label: str) -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        last_line = time.monotonic()

        def write_line(progress: Progress) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                tell(f"{label}: {progress.done}/{progress.total}, {_score(progress)}")

        yield write_line
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[score]}", markup=False),
        TimeRemainingColumn(),
    )
    with Bar(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task(printable(label), total=None, score="starting")
        yield lambda progress: bar.update(line, total=progress.total, completed=progress.done, score=_score(progress))


def _score(progress: Progress) -> str:
    counts = progress.counts
    graded = counts["passed"] + counts["failed"]
    parts = [f"{counts['passed'] / graded:.1%} passed" if graded else "none graded"]
    return ", ".join(parts + [f"{counts['error']} errors"] * bool(counts["error"]))
