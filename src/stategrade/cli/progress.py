"""How far a long command has come: a bar at a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from stategrade.cli.output import tell
from stategrade.core.phrases import counted
from stategrade.results.report.wording import dollars, percent, printable
from stategrade.runner.progress import Progress

SECONDS_BETWEEN_LINES = 30

Draw = Callable[[str, int, int], None]  # a remark, and how much of how much is done


@contextmanager
def progress_bar(label: str) -> Iterator[Draw]:
    if not sys.stderr.isatty():
        last_line = time.monotonic()

        def write_line(remark: str, done: int, total: int) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                tell(f"{label}: {done}/{total}, {remark}")

        yield write_line
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
        TimeRemainingColumn(),
    )
    with Bar(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task(printable(label), total=None, remark="starting")
        yield lambda remark, done, total: bar.update(line, total=total, completed=done, remark=remark)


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
        draw(_score(progress), progress.done, progress.total)

    with nullcontext(lambda *_: None) if quiet else progress_bar(label) as draw:  # it would draw over a question
        yield watch


def _score(progress: Progress) -> str:
    counts = progress.counts
    graded = counts["passed"] + counts["failed"]
    parts = [f"{percent(counts['passed'] / graded)} passed" if graded else "none graded"]
    parts += [counted(counts["error"], "error")] * bool(counts["error"])
    if progress.estimate_usd is not None:
        parts.append(f"{dollars(progress.spent_usd)} of about {dollars(progress.estimate_usd)}")
    return ", ".join(parts)
