"""Reads a run file, also while its run is still going."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from stategrade.core.attempt import Attempt, Status
from stategrade.core.errors import BadInput
from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.masking import masked, masked_attempt, may_need_masks
from stategrade.core.secrets import known_secrets, mask
from stategrade.results.store import schema
from stategrade.results.store.records import RunInfo, TaskInfo

# An earlier release masked no columns, and only the transcript shows which of their values the summary repeats.
_TRANSCRIPT_IF_UNMASKED = """iif(status = 'passed' or instr(summary, '"masks":'), null, transcript)"""


class RunReader:
    """Masks what it reads, since a file of an earlier release may hold secrets."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self.path = connection, path
        self._secrets = known_secrets()

    def info(self) -> RunInfo:
        if (info := self.stored_info()) is None:
            raise BadInput(f"{self.path}: this run file is empty")
        return info

    def stored_info(self) -> RunInfo | None:
        row = self._connection.execute("select info from run").fetchone()
        return masked(schema.decode(schema.RUN, row[0])) if row else None

    def tasks(self) -> list[TaskInfo]:
        rows = self._connection.execute("select info from tasks order by rowid")
        return [schema.decode(schema.TASK, info) for (info,) in rows]

    def prompts(self) -> dict[str, str]:
        return {digest: mask(text) for digest, text in self._connection.execute("select digest, text from prompts")}

    def statuses(self) -> dict[tuple[str, int], Status]:
        rows = self._connection.execute("select task, number, status from attempts")
        return {(task, number): status for task, number, status in rows}

    def attempts(
        self, task: str | None = None, *, transcripts: bool = True, as_stored: bool = False
    ) -> Iterator[Attempt]:
        """In the suite's order of tasks, then by number. Without transcripts, `events` and `changes` are empty.

        `as_stored` is for grading again, which needs any secret that an earlier release stored.
        """
        column = "transcript" if transcripts else _TRANSCRIPT_IF_UNMASKED
        query = f"select summary, {column} from attempts where task = ? order by number"
        for task_id in [info.id for info in self.tasks()] if task is None else [task]:
            for summary, transcript in self._connection.execute(query, [task_id]).fetchall():
                attempt = self._decode(task_id, summary, transcript, as_stored)
                yield attempt if transcripts or not transcript else replace(attempt, events=[], changes=[])

    def replaced(self, *, transcripts: bool = False) -> Iterator[Attempt]:
        """Yield the errors that a resume made again and the verdicts that a regrade replaced, oldest first."""
        if schema.version_of(self._connection) < 2:
            return
        query = f"select task, summary, {'transcript' if transcripts else 'null'} from replaced order by rowid"
        for row in self._connection.execute(query):
            yield self._decode(*row)

    def _decode(self, task: str, summary: str, transcript: bytes | None, as_stored: bool = False) -> Attempt:
        try:
            attempt = schema.decode_attempt(summary, transcript)
        except (ValueError, zlib.error):
            raise BadInput(f"{self.path}: an attempt at {task} is damaged") from None
        if as_stored:
            return attempt
        text = summary + (zlib.decompress(transcript).decode() if transcript else "")
        return masked_attempt(attempt) if may_need_masks(text, self._secrets) else attempt


@contextmanager
def reading(path: Path) -> Iterator[RunReader]:
    """One consistent view of the file."""
    if not path.is_file():
        raise BadInput(f"{path}: there is no such run file")
    try:
        # Not read-only, so that SQLite can fold in the log that a killed run left beside the file.
        with closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, isolation_level=None)
        ) as connection:
            connection.execute("begin")
            if schema.is_blank(connection, path):
                raise BadInput(f"{path}: this run file is empty")
            reader = RunReader(connection, path)
            source = info.source if (info := reader.stored_info()) else None
            remember_config_secrets(Path(), Path(source or ""))
            yield reader
    except sqlite3.DatabaseError as error:
        raise BadInput(f"{path}: this run file cannot be read: {error}") from None
