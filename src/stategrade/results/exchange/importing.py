"""Makes a run file from a results file: all of it, or nothing."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from stategrade.core.attempt import Attempt, Status
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import draft_beside, put_in_new_place, reporting_failure
from stategrade.core.io.temporary import clear_leftovers
from stategrade.core.io.text import composed, digest
from stategrade.core.phrases import counted
from stategrade.results.exchange.entries import Entry
from stategrade.results.exchange.formats import entries_in
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.writer import writing

# MERGED: Keeps count of an import's tasks and attempts, so that none is lost, doubled or mixed with another run's.
logger = logging.getLogger(__name__)

_SAME_THROUGHOUT = ("suite", "agent", "scripted", "user", "judge", "state_only", "stop_at_first_failure", "conditions")


class Ledger:
    def __init__(self, first: Entry) -> None:
        self._first = first
        self.statuses: Counter[Status] = Counter()
        self.prompts: dict[str, str] = {}
        self._tasks: dict[str, TaskInfo] = {}
        self._unattempted: dict[str, TaskInfo] = {}
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._lowest_free: Counter[str] = Counter()
        self._stated: dict[tuple[str, int], str] = {}  # the place of each number that the file gives
        self._fingerprints: set[tuple[str, int, str]] = set()
        self._spellings: dict[str, str] = {}
        self._copies: list[str] = []
        self._renumbered: list[str] = []

    def admit(self, entry: Entry) -> Attempt | None:
        """The attempt with a number of its own, or None for a copy of an earlier one."""
        entry = self._as_first_spelt(entry)
        self._refuse_another_run(entry)
        self._note_task(entry)
        task, number = entry.attempt.task, entry.attempt.number
        if entry.numbered and not self._claim(entry):
            return None
        if not entry.numbered or number in self._taken[task]:
            while self._lowest_free[task] in self._taken[task]:
                self._lowest_free[task] += 1
            number = self._lowest_free[task]
        self._taken[task].add(number)
        self.statuses[entry.attempt.status] += 1
        return replace(entry.attempt, number=number)

    def tasks(self) -> list[TaskInfo]:
        attempted = [
            replace(task, planned=max(task.planned, len(self._taken[task.id]))) for task in self._tasks.values()
        ]
        return attempted + [task for task in self._unattempted.values() if task.id not in self._tasks]

    def report_repeats(self) -> None:
        for places, what in (
            (self._copies, "left out as an exact copy of an earlier one"),
            (self._renumbered, "given a new number, because a different attempt at the task has the same"),
        ):
            if places:
                logger.warning("%s: duplicate attempt %s (%s in all)", places[0], what, counted(len(places), "line"))

    def _as_first_spelt(self, entry: Entry) -> Entry:
        """An accent can be typed in two ways, which would make two tasks of one."""
        task = entry.task
        name, domain = (text and self._spellings.setdefault(composed(text), text) for text in (task.id, task.domain))
        if not name or (name, domain) == (task.id, task.domain):
            return entry
        return replace(entry, task=replace(task, id=name, domain=domain), attempt=replace(entry.attempt, task=name))

    def _claim(self, entry: Entry) -> bool:
        key = task, number = entry.attempt.task, entry.attempt.number
        if entry.fingerprint is not None:
            if (task, number, entry.fingerprint) in self._fingerprints:
                self._copies.append(entry.place)
                return False
            self._fingerprints.add((task, number, entry.fingerprint))
            self._renumbered += [entry.place] * (key in self._stated)
        elif key in self._stated:
            raise BadInput(
                f"{entry.place}: duplicate attempt: this one of {task!r} is already at {self._stated[key]}; "
                "remove one of the two, or give it another number"
            )
        self._stated[key] = entry.place
        return True

    def _refuse_another_run(self, entry: Entry) -> None:
        for name in _SAME_THROUGHOUT:
            here, first = getattr(entry.run, name), getattr(self._first.run, name)
            if here != first:
                raise BadInput(
                    f"{entry.place}: {name} is {here!r} here and {first!r} at {self._first.place}; "
                    "a file is imported as one run, so split it"
                )

    def _note_task(self, entry: Entry) -> None:
        for task in (entry.task, *entry.unattempted):
            if not task.id.strip() or _storable(task.id) != task.id:
                raise BadInput(f"{entry.place}: {task.id!r} cannot be the id of a task")
            for label in (entry.run.suite, task.domain or "", *task.tags, *entry.run.conditions):
                if _storable(label) != label:
                    raise BadInput(f"{entry.place}: {label!r} holds half of a character")
        self._unattempted |= {task.id: task for task in entry.unattempted}
        task = entry.task
        known = self._tasks.get(task.id, task)
        if known.domain and task.domain and known.domain != task.domain:
            raise BadInput(
                f"{entry.place}: the task {task.id!r} is in the domain {task.domain!r} here and in {known.domain!r} "
                "above; give different tasks different ids"
            )
        system = known.system
        if not system:
            texts = [_storable(text) for text in entry.system]
            system = tuple(map(digest, texts))
            self.prompts |= zip(system, texts, strict=True)
        self._tasks[task.id] = replace(
            known,
            planned=max(known.planned, task.planned),
            domain=known.domain or task.domain,
            tags=known.tags or task.tags,
            system=system,
        )


def _storable(text: str) -> str:
    """SQLite refuses half a character."""
    return text.encode(errors="replace").decode()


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
