"""Write a run file. Only one process may do so at a time, and each attempt is saved in its own transaction."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import OutputKind, read_head, remove_new_empty_folders
from stategrade.core.io.temporary import lock_for_writing
from stategrade.core.masking import mask_value
from stategrade.core.secrets import mask
from stategrade.results.store import schema
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo

# SQLite's header has the application's id at this offset.
RUN_FILE = OutputKind("a run file", lambda file: read_head(file)[68:72] == schema.APPLICATION_ID.to_bytes(4))
# Only an error's transcript is copied. Any other attempt is replaced by a regrade, which keeps the transcript.
_KEEP_REPLACED = """
insert into replaced
select task, number, status, summary, iif(status = 'error', transcript, null), strftime('%Y-%m-%dT%H:%M:%S+00:00')
from attempts where task = ? and number = ? and (status = 'error' or summary != ?)
"""


class RunWriter(RunReader):
    def save_description(self, info: RunInfo, tasks: Iterable[TaskInfo], prompts: Mapping[str, str]) -> None:
        """Save the run's description, its tasks and its system prompts."""
        with self.transaction():
            self._connection.execute("delete from run")
            self._connection.execute("insert into run values (?)", [schema.encode(schema.RUN, mask_value(info))])
            self._connection.executemany(
                "insert into tasks values (?, ?) on conflict do update set info = excluded.info",
                [(task.id, schema.encode(schema.TASK, task)) for task in tasks],
            )
            texts = [(digest, mask(text)) for digest, text in prompts.items()]
            self._connection.executemany("insert or ignore into prompts values (?, ?)", texts)

    def save(self, attempt: Attempt, encoded: tuple[str, bytes] | None = None, *, keep_replaced: bool = True) -> None:
        """Save an attempt. An earlier, different one with the same task and number moves to `replaced`."""
        summary, transcript = encoded or schema.encode_attempt(attempt)
        values = (attempt.task, attempt.number, attempt.status, summary, transcript)
        with self.transaction():
            if keep_replaced:
                self._mask_stored(attempt.task, attempt.number)
                self._connection.execute(_KEEP_REPLACED, (attempt.task, attempt.number, summary))
            self._connection.execute("insert or replace into attempts values (?, ?, ?, ?, ?)", values)

    def _mask_stored(self, task: str, number: int) -> None:
        """Mask an attempt that an earlier release stored, before it is copied to `replaced`."""
        where = """where task = ? and number = ? and not instr(summary, '"masks":')"""
        if row := self._connection.execute(
            f"select summary, transcript from attempts {where}", [task, number]
        ).fetchone():
            values = [*schema.encode_attempt(self._decode(task, *row)), task, number]
            self._connection.execute(f"update attempts set summary = ?, transcript = ? {where}", values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a write transaction, or join the one that is already open."""
        if self._connection.in_transaction:
            yield
            return
        try:
            self._connection.execute("begin immediate")
            with self._connection:
                schema.migrate(self._connection)  # only now, so that a rejected command leaves the file unchanged
                yield
        except sqlite3.OperationalError as error:
            raise BadInput(f"{self.path}: cannot be written: {error}. What was saved before is safe.") from None


@contextmanager
def open_writer(path: Path) -> Iterator[RunWriter]:
    """Open a run file for writing. Create it and its folders if needed, and remove them if no attempt is saved."""
    is_new = not path.exists()
    with ExitStack() as stack:
        stack.enter_context(remove_new_empty_folders(path))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_for_writing(path))
            connection = stack.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
            if schema.is_blank(connection, path):
                with connection:
                    connection.execute("begin")
                    schema.migrate(connection)
            connection.execute("pragma journal_mode = wal")  # so that readers and the writer never wait for each other
            connection.execute("pragma synchronous = normal")
            connection.execute("pragma secure_delete = on")  # a replaced row may have contained a secret
        except BlockingIOError:
            raise BadInput(f"{path}: another run is writing to this file") from None
        except (OSError, sqlite3.Error) as error:
            raise BadInput(f"{path}: cannot be written: {getattr(error, 'strerror', error)}") from None
        writer = RunWriter(connection, path)
        try:
            yield writer
        finally:
            # Leave WAL mode, so that the file opens from a read-only folder. An open reader can block this harmlessly.
            with suppress(sqlite3.Error):
                connection.execute("pragma busy_timeout = 200")
                connection.execute("pragma journal_mode = delete")
                if is_new and not connection.execute("select 1 from attempts").fetchone():
                    path.unlink()
