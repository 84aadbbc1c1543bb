"""Create a run file from a results file. If any part of the import fails, no file is created."""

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
from stategrade.core.formatting import format_count
from stategrade.core.io.outputs import draft_beside, publish_new, report_write_errors
from stategrade.core.io.temporary import clear_leftovers
from stategrade.core.io.text import digest, normalize_name
from stategrade.results.exchange.entries import Entry
from stategrade.results.exchange.formats import read_entries
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.writer import open_writer

logger = logging.getLogger(__name__)

_SAME_THROUGHOUT = ("suite", "agent", "scripted", "user", "judge", "state_only", "stop_at_first_failure", "conditions")


@dataclass(frozen=True, slots=True)
class ImportSummary:
    info: RunInfo
    tasks: int
    statuses: Counter[Status]


def import_results(source: Path, out: Path, agent: str | None = None) -> ImportSummary:
    """Import the results in `source` into the new run file `out`. `agent` overrides the agent's name."""
    clear_leftovers(out.parent)
    _reject_existing(out)
    entries = read_entries(source)
    if (first := next(entries, None)) is None:
        raise BadInput(f"{source}: there are no attempts in this file")
    stem = source.resolve().name if source.is_dir() else source.stem
    info = replace(
        first.run,
        suite=first.run.suite or "imported results",
        agent=agent or first.run.agent or stem,
        version=first.run.version or version("stategrade"),
    )
    tracker = _ImportTracker(first)
    with _create_atomically(out) as draft, open_writer(draft) as writer, writer.transaction():
        for entry in chain([first], entries):
            if attempt := tracker.admit(entry):
                try:
                    writer.save(attempt)
                except (ValueError, RecursionError):
                    raise BadInput(f"{entry.place}: this attempt is nested too deeply to be stored") from None
        tasks = tracker.tasks()
        writer.save_description(info, tasks, tracker.prompts)
    tracker.report_repeats()
    return ImportSummary(info, len(tasks), tracker.statuses)


def _reject_existing(out: Path) -> None:
    # SQLite would apply a killed run's write-ahead log to the new file.
    for path in (out, Path(f"{out}-wal")):
        if os.path.lexists(path):
            raise BadInput(f"{path}: this already exists, and import never overwrites; choose another --out")


@contextmanager
def _create_atomically(out: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename its file to `out` only if the block succeeds."""
    with report_write_errors(out), draft_beside(out) as draft:
        yield draft
        _reject_existing(out)
        publish_new(draft, out)


class _ImportTracker:
    """Tracks the imported tasks and attempts, so that none is lost, counted twice or taken from another run."""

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
        """Record an entry and return its attempt with a unique number, or None if it is a copy of an earlier one."""
        entry = self._normalise_spelling(entry)
        self._reject_other_run(entry)
        self._record_task(entry)
        task, number = entry.attempt.task, entry.attempt.number
        if entry.numbered and not self._claim_number(entry):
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
            (self._renumbered, "given a new number, because a different attempt at the task has the same number"),
        ):
            if places:
                logger.warning(
                    "%s: duplicate attempt %s (%s in all)", places[0], what, format_count(len(places), "line")
                )

    def _normalise_spelling(self, entry: Entry) -> Entry:
        """Use the first spelling of a task id and domain, so that two Unicode forms of an accent make one task."""
        task = entry.task
        name, domain = (
            text and self._spellings.setdefault(normalize_name(text), text) for text in (task.id, task.domain)
        )
        if not name or (name, domain) == (task.id, task.domain):
            return entry
        return replace(entry, task=replace(task, id=name, domain=domain), attempt=replace(entry.attempt, task=name))

    def _claim_number(self, entry: Entry) -> bool:
        """Reserve the attempt number that the file gives. Return False if the entry is a copy of an earlier one."""
        key = task, number = entry.attempt.task, entry.attempt.number
        if entry.fingerprint is not None:
            if (task, number, entry.fingerprint) in self._fingerprints:
                self._copies.append(entry.place)
                return False
            self._fingerprints.add((task, number, entry.fingerprint))
            if key in self._stated:
                self._renumbered.append(entry.place)
        elif key in self._stated:
            raise BadInput(
                f"{entry.place}: duplicate attempt: this one of {task!r} is already at {self._stated[key]}; "
                "remove one of the two, or give it another number"
            )
        self._stated[key] = entry.place
        return True

    def _reject_other_run(self, entry: Entry) -> None:
        for name in _SAME_THROUGHOUT:
            here, first = getattr(entry.run, name), getattr(self._first.run, name)
            if here != first:
                raise BadInput(
                    f"{entry.place}: {name} is {here!r} here and {first!r} at {self._first.place}; "
                    "a file is imported as one run, so split it"
                )

    def _record_task(self, entry: Entry) -> None:
        for task in (entry.task, *entry.unattempted):
            if not task.id.strip() or _replace_surrogates(task.id) != task.id:
                raise BadInput(f"{entry.place}: {task.id!r} cannot be the id of a task")
            for label in (entry.run.suite, task.domain or "", *task.tags, *entry.run.conditions):
                if _replace_surrogates(label) != label:
                    raise BadInput(f"{entry.place}: {label!r} contains an unpaired Unicode surrogate")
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
            texts = [_replace_surrogates(text) for text in entry.system]
            system = tuple(map(digest, texts))
            self.prompts |= zip(system, texts, strict=True)
        self._tasks[task.id] = replace(
            known,
            planned=max(known.planned, task.planned),
            domain=known.domain or task.domain,
            tags=known.tags or task.tags,
            system=system,
        )


def _replace_surrogates(text: str) -> str:
    """Replace unpaired Unicode surrogates, which SQLite rejects."""
    return text.encode(errors="replace").decode()
