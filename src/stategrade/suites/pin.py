"""`pinned:` holds a suite still. It has a digest for each part, so that a change can be named."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.files import SQLITE_HEADER, digest, read_text
from stategrade.core.limits import LARGEST_DATA
from stategrade.core.task import Task
from stategrade.suites.document import Document

logger = logging.getLogger(__name__)

_LENGTH = 6  # of each digest after that of the tasks


def pinned_parts(digests: Mapping[str, str], database: Path | str, server_files: Iterable[Path]) -> dict[str, str]:
    """The same on every machine, which not all of a run's digests are. Pins hold them in this order."""
    return {
        "settings": digests["settings"],
        "policy": digests["policy"],
        "knowledge base": digests["knowledge"],
        "database": _script_digest(database) or digests["database"],
        "tools": digest([digests["tools"], *_texts(server_files)]),
        "checks": digest(digests["checks"]),
    }


def check_pin(document: Document, pinned: str, tasks: Sequence[Task], parts: Mapping[str, str]) -> None:
    actual = {"evaluation tasks": digest(sorted([task.id, task.digest] for task in tasks))}
    actual |= {name: value[:_LENGTH] for name, value in parts.items()}
    given, write = pinned.split("-"), f"write `pinned: {'-'.join(actual.values())}`"
    if len(given) not in (1, len(actual)) or len(given[0]) != len(actual["evaluation tasks"]):
        raise document.problem(("pinned",), f"this is not a pin; to hold the suite as it is now, {write}")
    if changed := [name for name, was in zip(actual, given, strict=False) if was != actual[name]]:
        raise document.problem(
            ("pinned",),
            f"the suite has changed since it was pinned, in its {' and its '.join(changed)}, so its scores would not "
            f"compare with earlier runs; if you meant to change it, {write}",
        )
    if len(given) == 1:
        place = document.place(("pinned",))
        logger.warning("%s: this holds only the tasks; to hold the policy, database and tools too, %s", place, write)


def _script_digest(database: Path | str) -> str | None:
    """The pages that a script fills depend on SQLite's version and on the clock."""
    if isinstance(database, str):
        return None
    with database.open("rb") as file:
        if file.read(len(SQLITE_HEADER)) == SQLITE_HEADER or database.suffix == ".py":
            return None
    return digest(read_text(database, LARGEST_DATA))


def _texts(files: Iterable[Path]) -> list[str]:
    """An interpreter or a compiled server differs from one machine to the next."""
    texts = []
    for file in files:
        with suppress(BadInput):
            texts.append(read_text(file))
    return texts
