"""Makes a run file from a results file: all of it, or nothing."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from stategrade.core.attempt import Status
from stategrade.core.errors import BadInput
from stategrade.core.outputs import draft_beside, put_in_new_place, reporting_failure
from stategrade.core.temporary import clear_leftovers
from stategrade.importers.formats import entries_in
from stategrade.importers.ledger import Ledger
from stategrade.store.records import RunInfo
from stategrade.store.writer import writing


@dataclass(frozen=True, slots=True)
class Imported:
    info: RunInfo
    tasks: int
    statuses: Counter[Status]


def import_results(source: Path, out: Path, agent: str | None = None) -> Imported:
    clear_leftovers(out.parent)
    _refuse_existing(out)
    entries = entries_in(source)
    if (first := next(entries, None)) is None:
        raise BadInput(f"{source}: there are no attempts in this file")
    stem = source.resolve().name if source.is_dir() else source.stem
    info = replace(
        first.run,
        suite=first.run.suite or "imported results",
        agent=agent or first.run.agent or stem,
        version=first.run.version or version("stategrade"),
    )
    ledger = Ledger(first)
    with _appearing_whole(out) as draft, writing(draft) as writer, writer.transaction():
        for entry in chain([first], entries):
            if attempt := ledger.admit(entry):
                try:
                    writer.save(attempt)
                except (ValueError, RecursionError):
                    raise BadInput(f"{entry.place}: this attempt is nested too deeply to be stored") from None
        writer.describe(info, tasks := ledger.tasks(), ledger.prompts)
    ledger.report_repeats()
    return Imported(info, len(tasks), ledger.statuses)


def _refuse_existing(out: Path) -> None:
    # SQLite would play the log that a killed run left behind into the new file.
    for path in (out, Path(f"{out}-wal")):
        if os.path.lexists(path):
            raise BadInput(f"{path}: this already exists, and import never overwrites; choose another --out")


@contextmanager
def _appearing_whole(out: Path) -> Iterator[Path]:
    """Yield a place to write. What is there gets the name `out` only if all went well."""
    with reporting_failure(out), draft_beside(out) as draft:
        yield draft
        _refuse_existing(out)
        put_in_new_place(draft, out)
