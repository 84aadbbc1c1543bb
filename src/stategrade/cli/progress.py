"""Show the progress of a long command: a bar at a terminal, and an occasional line elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from stategrade.cli.output import print_message
from stategrade.core.formatting import escape_controls, format_count
from stategrade.results.report.wording import format_dollars, format_percent
from stategrade.runner.progress import Progress

SECONDS_BETWEEN_LINES = 30

UpdateProgress = Callable[[str, int, int], None]  # takes a remark, the number done and the total


@contextmanager
def show_progress_bar(label: str) -> Iterator[UpdateProgress]:
    """Yield a function that updates the progress display."""
    if not sys.stderr.isatty():
        last_line, shown = time.monotonic(), ""

        def write_line(remark: str, done: int, total: int) -> None:
            nonlocal last_line, shown
            line = f"{label}: {done}/{total}, {remark}"
            if line != shown and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line, shown = time.monotonic(), line
                print_message(line)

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
        line = bar.add_task(escape_controls(label), total=None, remark="starting")
        yield lambda remark, done, total: bar.update(line, total=total, completed=done, remark=remark)


@contextmanager
def show_run_progress(label: str, *, quiet: bool = False) -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that shows a run's progress and score, and prints its estimated cost once that is known.

    `quiet` hides the bar, which would otherwise draw over a question to a person.
    """
    estimated = False

    def on_progress(progress: Progress) -> None:
        nonlocal estimated
        if progress.estimate_usd is not None and progress.remaining and not estimated:
            estimated = True
            print_message(
                f"Estimated cost of all {progress.total:,} attempts, from the first {progress.done:,}: "
                f"{format_dollars(progress.estimate_usd)} (--max-cost sets a cap)"
            )
        update(_format_score(progress), progress.done, progress.total)

    with nullcontext(lambda *_: None) if quiet else show_progress_bar(label) as update:
        yield on_progress


def _format_score(progress: Progress) -> str:
    counts = progress.counts
    graded = counts["passed"] + counts["failed"]
    parts = [f"{format_percent(counts['passed'] / graded)} passed" if graded else "none graded"]
    if counts["error"]:
        parts.append(format_count(counts["error"], "error"))
    if progress.estimate_usd is not None:
        parts.append(f"{format_dollars(progress.spent_usd)} of about {format_dollars(progress.estimate_usd)}")
    return ", ".join(parts)
