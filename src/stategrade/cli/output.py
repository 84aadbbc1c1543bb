"""Results go to standard output, and everything else to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TextIO

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from stategrade.core.keys import without_keys
from stategrade.core.phrases import counted
from stategrade.report.wording import dollars, printable
from stategrade.runner.progress import Progress

PIPE_WIDTH = 120
SECONDS_BETWEEN_LINES = 30  # of progress, where there is no terminal to draw a bar on


def print_result(*parts: RenderableType, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    console = Console(file=stream, highlight=False, width=None if stream.isatty() else PIPE_WIDTH)
    with console.capture() as captured:
        console.print(*parts)
    stream.write("".join(f"{line.rstrip()}\n" for line in captured.get().removesuffix("\n").split("\n")))
    stream.flush()


def tell(message: str) -> None:
    print(printable(without_keys(message)), file=sys.stderr, flush=True)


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
    """Keeps what a suite's own code prints out of the results."""
    with showing_warnings(), redirect_stdout(sys.stderr):
        yield


@contextmanager
def progress_display(label: str, *, quiet: bool = False) -> Iterator[Callable[[Progress], None]]:
    """A bar with the running score, and one line with the likely cost as soon as the first attempts give it."""
    estimated = False

    def watch(progress: Progress) -> None:
        nonlocal estimated
        if progress.estimate_usd is not None and progress.to_make and not estimated:
            estimated = True
            tell(
                f"Estimated cost of all {progress.total:,} attempts, from the first {progress.done:,}: "
                f"{dollars(progress.estimate_usd)} (--max-cost sets a cap)"
            )
        draw(progress)

    with _bar(label) if not quiet else nullcontext(lambda _: None) as draw:  # a bar would draw over a question
        yield watch


@contextmanager
def _bar(label: str) -> Iterator[Callable[[Progress], None]]:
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
    parts += [counted(counts["error"], "error")] * bool(counts["error"])
    if progress.estimate_usd is not None:
        parts.append(f"{dollars(progress.spent_usd)} of about {dollars(progress.estimate_usd)}")
    return ", ".join(parts)
