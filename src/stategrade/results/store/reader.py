"""Read a run file, even while its run is still writing to it."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from stategrade.core.attempt import Attempt, Status
from stategrade.core.errors import BadInput
from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.masking import mask_attempt, mask_value, may_need_masks
from stategrade.core.secrets import get_known_secrets, mask
from stategrade.results.store import schema
from stategrade.results.store.records import RunInfo, TaskInfo

# Earlier releases did not mask secret columns. To mask their values in such a summary, we need the transcript too.
_TRANSCRIPT_IF_UNMASKED = """iif(status = 'passed' or instr(summary, '"masks":'), null, transcript)"""


class RunReader:
    """Reads the records of a run file. It masks them, because a file from an earlier release may contain secrets."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self.path = path
        self._secrets = get_known_secrets()

    def info(self) -> RunInfo:
        if (info := self.stored_info()) is None:
            raise BadInput(f"{self.path}: this run file is empty")
        return info

    def stored_info(self) -> RunInfo | None:
        """Return the run's description, or None if none has been saved yet."""
        row = self._connection.execute("select info from run").fetchone()
        return mask_value(schema.decode(schema.RUN, row[0])) if row else None

    def tasks(self) -> list[TaskInfo]:
        rows = self._connection.execute("select info from tasks order by rowid")
        return [schema.decode(schema.TASK, info) for (info,) in rows]

    def prompts(self) -> dict[str, str]:
        """Return the agent's system prompts, keyed by digest."""
        return {digest: mask(text) for digest, text in self._connection.execute("select digest, text from prompts")}

    def statuses(self) -> dict[tuple[str, int], Status]:
        """Return the status of each attempt, keyed by task id and attempt number."""
        rows = self._connection.execute("select task, number, status from attempts")
        return {(task, number): status for task, number, status in rows}

    def attempts(
        self, task: str | None = None, *, transcripts: bool = True, as_stored: bool = False
    ) -> Iterator[Attempt]:
        """Yield the attempts in the suite's task order, then by number.

        With `transcripts=False`, `events` and `changes` are empty. `as_stored` skips masking: regrading needs any
        secret that an earlier release stored.
        """
        column = "transcript" if transcripts else _TRANSCRIPT_IF_UNMASKED
        query = f"select summary, {column} from attempts where task = ? order by number"
        for task_id in [info.id for info in self.tasks()] if task is None else [task]:
            for summary, transcript in self._connection.execute(query, [task_id]).fetchall():
                attempt = self._decode(task_id, summary, transcript, as_stored)
                yield attempt if transcripts or not transcript else replace(attempt, events=[], changes=[])

    def replaced_attempts(self, *, transcripts: bool = False) -> Iterator[Attempt]:
        """Yield the errors that a resume retried and the verdicts that a regrade replaced, oldest first."""
        if schema.read_version(self._connection) < 2:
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
        return mask_attempt(attempt) if may_need_masks(text, self._secrets) else attempt


@contextmanager
def open_reader(path: Path) -> Iterator[RunReader]:
    """Open a run file in one read transaction, so that all queries see the same state."""
    if not path.is_file():
        raise BadInput(f"{path}: there is no such run file")
    try:
        # Not read-only, so that SQLite can apply the write-ahead log that a killed run left behind.
        with closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, isolation_level=None)
        ) as connection:
            connection.execute("begin")
            if schema.is_blank(connection, path):
                raise BadInput(f"{path}: this run file is empty")
            reader = RunReader(connection, path)
            info = reader.stored_info()
            source = info.source if info else None
            remember_config_secrets(Path(), Path(source or ""))
            yield reader
    except sqlite3.DatabaseError as error:
        raise BadInput(f"{path}: this run file cannot be read: {error}") from None
