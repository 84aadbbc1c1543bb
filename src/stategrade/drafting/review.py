"""Audit drafts before they are written, and find for each the shortest version that a run accepts."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stategrade.audit.audit import audit_suite
from stategrade.audit.defects import Defect
from stategrade.core.errors import BadInput
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.drafting.candidate import Candidate, Version
from stategrade.drafting.task_file import format_task
from stategrade.suites.runtime import FolderRuntime
from stategrade.suites.secret_values import SECRET_LABEL

_JOBS = 4
_FATAL = ("solution_fails", "no_verdict", "passes_idle")
_OF_SUITE = "rule_cannot_fail"  # a task that was not audited here may break the rule
_PLACE = re.compile(r"\S+\.yaml:\d+(: [\w.\[\]]+)?: (the task \S+ is refused, because )?")


@dataclass(frozen=True, slots=True)
class Reviewed:
    """Holds a draft that is ready to be written."""

    text: str
    notes: list[str]
    has_findings: bool = False
    is_unfinished: bool = False  # it cannot run until a person puts a value in place of a secret


async def review_candidates(
    suite: Suite, runtime: FolderRuntime, candidates: Sequence[Candidate], on_progress: Callable[[str, int, int], None]
) -> list[tuple[Candidate, Reviewed | str]]:
    """Return each candidate with its draft, or with the reason why no version of it can be graded."""
    versions = {candidate: _list_distinct(candidate) for candidate in candidates}
    first: dict[Candidate, Version] = {}
    results: dict[Candidate, Reviewed | str] = {}
    while due := {candidate: coming for candidate in versions if (coming := next(versions[candidate], None))}:
        first = due | first
        tasks: dict[Candidate, Task] = {}
        with _without_warnings():
            for candidate, version in due.items():
                outcome = "it needs a secret" if version.needs_secret else await _load(runtime, candidate, version)
                if isinstance(outcome, Task):
                    tasks[candidate] = outcome
                else:
                    results[candidate] = outcome
            audit = await audit_suite(suite, list(tasks.values()), (), _JOBS, on_progress)
        defects = defaultdict[str, list[Defect]](list)
        for defect in audit.defects:
            defects[defect.task].append(defect)
        for candidate, task in tasks.items():
            found = [defect for defect in defects[task.id] if defect.severity != "note" and defect.kind != _OF_SUITE]
            if fatal := next((d for d in found if d.kind in _FATAL and d.severity == "error"), None):
                results[candidate] = fatal.detail
                continue
            notes = [
                *due[candidate].notes,
                *(f"The audit's {d.severity} {d.kind}: {_tidy(candidate, d.detail)}" for d in found),
            ]
            results[candidate] = Reviewed(format_task(due[candidate].data), notes, bool(found))
            del versions[candidate]
    for candidate in versions:
        text = format_task(first[candidate].data)
        if labels := SECRET_LABEL.findall(str(first[candidate].data["solution"])):
            note = (
                f"{labels[0]} stands for a secret. Put in the test database's value, and end this file's name in .yaml"
            )
            results[candidate] = Reviewed(text, [note, *first[candidate].notes], is_unfinished=True)
        else:
            results[candidate] = _tidy(candidate, str(results[candidate]))
    return [(candidate, results[candidate]) for candidate in candidates]


def _list_distinct(candidate: Candidate) -> Iterator[Version]:
    seen: list[Version] = []
    for version in candidate.list_versions():
        if version not in seen:
            seen.append(version)
            yield version


async def _load(runtime: FolderRuntime, candidate: Candidate, version: Version) -> Task | str:
    """Read a version as a run would read its file. Return the task, or why a run would refuse it."""
    try:
        task = runtime.add_task(YamlDocument(Path(f"{candidate.name}.yaml"), text=format_task(version.data)))
        info = await runtime.audit_info(task)
    except BadInput as problem:
        return str(problem)
    return info.refusal or next((detail for _, detail in info.objections), task)


def _tidy(candidate: Candidate, detail: str) -> str:
    """Mask a message, and drop its place in a file that was never written."""
    return candidate.mask(_PLACE.sub("", detail))


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Keep back the warnings about tasks. They name lines of versions that may never be written."""
    logger = logging.getLogger("stategrade.suites.required")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
