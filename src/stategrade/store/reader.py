"""Reads a run file, also while its run is still going."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stategrade.core.attempt import Attempt, Status
from stategrade.core.errors import BadInput
from stategrade.store import layout
from stategrade.store.records import RunInfo, TaskInfo


class RunReader:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self.path = connection, path

    def info(self) -> RunInfo:
        if (info := self.stored_info()) is None:
            raise BadInput(f"{self.path}: this run file is empty")
        return info

    def stored_info(self) -> RunInfo | None:
        row = self._connection.execute("select info from run").fetchone()
        return layout.decode(layout.RUN, row[0]) if row else None

    def tasks(self) -> list[TaskInfo]:
        rows = self._connection.execute("select info from tasks order by rowid")
        return [layout.decode(layout.TASK, info) for (info,) in rows]

    def prompts(self) -> dict[str, str]:
        return dict(self._connection.execute("select digest, text from prompts"))

    def statuses(self) -> dict[tuple[str, int], Status]:
        rows = self._connection.execute("select task, number, status from attempts")
        return {(task, number): status for task, number, status in rows}

    def attempts(self, task: str | None = None, *, transcripts: bool = True) -> Iterator[Attempt]:
        """In the suite's order of tasks, then by number. Without transcripts, `events` and `changes` are empty."""
        query = (
            f"select summary, {'transcript' if transcripts else 'null'} from attempts where task = ? order by number"
        )
        for task_id in [info.id for info in self.tasks()] if task is None else [task]:
            for summary, transcript in self._connection.execute(query, [task_id]).fetchall():
                yield self._decode(task_id, summary, transcript)

    def replaced(self, *, transcripts: bool = False) -> Iterator[Attempt]:
        """Yield the errors that a resume made again and the verdicts that a regrade replaced, oldest first."""
        if layout.version_of(self._connection) < 2:
            return
        query = f"select task, summary, {'transcript' if transcripts else 'null'} from replaced order by rowid"
        for row in self._connection.execute(query):
            yield self._decode(*row)

    def _decode(self, task: str, summary: str, transcript: bytes | None) -> Attempt:
        try:
            return layout.decode_attempt(summary, transcript)
        except (ValueError, zlib.error):
            raise BadInput(f"{self.path}: an attempt at {task} is damaged") from None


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
            if layout.is_blank(connection, path):
                raise BadInput(f"{path}: this run file is empty")
            yield RunReader(connection, path)
    except sqlite3.DatabaseError as error:
        raise BadInput(f"{path}: this run file cannot be read: {error}") from None
