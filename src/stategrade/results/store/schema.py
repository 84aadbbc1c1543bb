"""Define the run file's format, and encode and decode its records.

docs/architecture.md describes the format. A change to it needs a new version and a migration.
"""

import json
import sqlite3
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput
from stategrade.core.masking import mask_attempt, may_need_masks
from stategrade.core.secrets import get_known_secrets
from stategrade.results.store.records import RunInfo, TaskInfo

T = TypeVar("T")

APPLICATION_ID = 0x53744772  # "StGr"
VERSION = 2
_FORMAT_1 = f"""
create table run (info text not null);
create table tasks (id text primary key, info text not null);
create table prompts (digest text primary key, text text not null);
create table attempts (
    task text not null references tasks,
    number integer not null,
    status text not null check (status in ('passed', 'failed', 'error')),
    summary text not null,
    transcript blob not null,
    unique (task, number)
);
pragma application_id = {APPLICATION_ID};
pragma user_version = 1;
"""
_FORMAT_2 = """
create table replaced (
    task text not null references tasks,
    number integer not null,
    status text not null,
    summary text not null,
    transcript blob,
    replaced_at text not null
);
pragma user_version = 2;
"""

RUN, TASK, ATTEMPT = TypeAdapter(RunInfo), TypeAdapter(TaskInfo), TypeAdapter(Attempt)
_TRANSCRIPT_FIELDS = {"events", "changes"}


def is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Return whether the file is still empty. Raise `BadInput` unless it is empty or a run file of a known format."""
    try:
        application_id = connection.execute("pragma application_id").fetchone()[0]
        version = read_version(connection)
        tables = connection.execute("select count(*) from sqlite_schema").fetchone()[0]
    except sqlite3.DatabaseError as error:
        cause = "is not a run file" if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB else f"cannot be read: {error}"
        raise BadInput(f"{path}: this {cause}") from None
    if application_id == version == tables == 0:
        return True
    if application_id != APPLICATION_ID:
        raise BadInput(f"{path}: this is a SQLite database, but not a run file")
    if version > VERSION:
        raise BadInput(f"{path}: this run file has format {version}, and this release reads up to {VERSION}; upgrade")
    return False


def read_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("pragma user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection) -> None:
    """Bring a blank file, or one of an earlier format, to the current format, inside the caller's transaction."""
    for script in (_FORMAT_1, _FORMAT_2)[read_version(connection) :]:
        for statement in script.split(";"):  # executescript would commit
            connection.execute(statement)


# Models sometimes write unpaired Unicode surrogates. The `json` module escapes them, while pydantic rejects them.
def encode(adapter: TypeAdapter[T], value: T, **options: Any) -> str:
    return json.dumps(adapter.dump_python(value, **options), separators=(",", ":"))


def decode(adapter: TypeAdapter[T], text: str) -> T:
    return adapter.validate_python(json.loads(text))


def encode_attempt(attempt: Attempt) -> tuple[str, bytes]:
    """Return the summary that reports read and the compressed transcript that they can skip, with secrets masked."""
    summary, transcript = _encode_parts(attempt)
    if may_need_masks(summary + transcript, get_known_secrets()):
        summary, transcript = _encode_parts(mask_attempt(attempt))
    return summary, zlib.compress(transcript.encode())


def _encode_parts(attempt: Attempt) -> tuple[str, str]:
    summary = encode(ATTEMPT, replace(attempt, events=[], changes=[]), exclude=_TRANSCRIPT_FIELDS)
    return summary, encode(ATTEMPT, attempt, include=_TRANSCRIPT_FIELDS)


def decode_attempt(summary: str, transcript: bytes | None) -> Attempt:
    if transcript is None:
        with suppress(ValueError):  # faster, but it rejects unpaired surrogates
            return ATTEMPT.validate_json(summary)
    return ATTEMPT.validate_python(
        json.loads(summary) | (json.loads(zlib.decompress(transcript)) if transcript else {})
    )
