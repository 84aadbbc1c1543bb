"""Find the conversations in a file of logs, whatever its format. A record that cannot be read stops nothing."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stategrade.core.attempt import Attempt, Status
from stategrade.core.errors import BadInput
from stategrade.core.events import Event
from stategrade.core.io.json_files import JsonRecord, parse_json_line, read_json_records
from stategrade.core.io.text import SQLITE_HEADER, read_lines
from stategrade.drafting.logs import spans
from stategrade.drafting.logs.fragments import Fragment, FragmentStore
from stategrade.drafting.logs.messages import build_events, read_items
from stategrade.results.exchange import json_lines
from stategrade.results.exchange.formats import IMPORTERS, Importer, read_entries
from stategrade.results.store.reader import open_reader
from stategrade.suites.paths import list_files

_LINES_TO_RECOGNISE = 100
_MESSAGE_KEYS = ("messages", "input", "items", "conversation", "traj")
_ID_KEYS = ("conversation_id", "session_id", "thread_id")
_UNKNOWN = 'there is no conversation here; a line should be {"messages": […]}'


@dataclass(frozen=True, slots=True)
class Conversation:
    """Holds one logged conversation. Only an attempt of a run has a task and a status."""

    place: str
    events: Sequence[Event]
    task: str | None = None
    status: Status | None = None


Logged = Conversation | BadInput  # the error names a record that cannot be read


def read_logs(paths: Sequence[Path], scratch: sqlite3.Connection) -> Iterator[Logged]:
    """Yield the conversations in files and folders. Raise `BadInput` if one of them does not exist."""
    files = [file for path in paths for file in _list_log_files(path)]
    fragments = FragmentStore(scratch)
    for file in files:
        try:
            for record in _read_file(file):
                yield from _read_record(file, *record, fragments) if isinstance(record, tuple) else [record]
        except BadInput as problem:
            yield BadInput(f"{problem}. The rest of this file is not read")
    for place, items in fragments.merge():
        try:
            yield Conversation(place, build_events(items))
        except ValueError as error:
            yield BadInput(f"{place}: {error}")


def _list_log_files(path: Path) -> list[Path]:
    if (path / "results.json").is_file() or not path.is_dir():
        if not path.exists():
            raise BadInput(f"{path}: there is no such file")
        return [path]
    return list_files(path, (".jsonl", ".ndjson", ".json", ".run"))


def _read_file(path: Path) -> Iterator[JsonRecord | Logged]:
    lines = ((n, line) for n, line in enumerate(() if path.is_dir() else read_lines(path), 1) if not line.isspace())
    head = list(islice(lines, 1))
    first = head[0][1].strip() if head else ""
    if first.startswith(SQLITE_HEADER.decode()):
        with open_reader(path) as run:
            for attempt in run.attempts():
                yield _convert_attempt(f"{path}: {attempt.task} #{attempt.number}", attempt)
        return
    is_list = first == "[" or (first.startswith("[{") and not first.endswith("]"))
    head += islice(lines, 0 if is_list else _LINES_TO_RECOGNISE)
    whole = ("{}", "[]") if len(head) > 1 else ("{}",)  # a list that is the only line holds the records
    if not is_list and any(line[0] + line.rstrip()[-1] in whole for _, line in head):
        for number, line in chain(head, lines):
            try:
                yield f"{path}:{number}", parse_json_line(line, f"{path}:{number}")
            except BadInput as problem:
                yield problem
        return
    del head, lines  # one line may be the whole document
    if first.startswith(("{", "[")):
        yield from read_json_records(path)
    else:
        for entry in read_entries(path):
            yield _convert_attempt(entry.place, entry.attempt)


def _read_record(path: Path, place: str, record: Any, fragments: FragmentStore) -> Iterator[Logged]:
    try:
        if isinstance(record, list):
            yield Conversation(place, build_events(read_items(record)))
        elif not isinstance(record, dict):
            raise ValueError(_UNKNOWN)
        elif spans.is_telemetry(record):
            yield from _collect_spans(place, record, fragments)
        elif record.keys() >= {"context", "attributes", "resource"}:
            raise ValueError("this span is in the console exporter's format; export OTLP JSON instead")
        elif importer := next((known for known in _load_importers() if known.recognizes(record)), None):
            for entry in importer.read(path, iter([(place, record)])):
                yield _convert_attempt(entry.place, entry.attempt)
        elif "task" in record and "changes" in record and "status" in record:  # our own export
            yield _convert_attempt(place, json_lines.parse_export_record(record, place).attempt)
        elif "role" in record or ("type" in record and not record.keys() & {*_MESSAGE_KEYS, "request"}):
            fragments.add(
                place, Fragment(_find_id(record) or str(path), _find_id(record), 0, "message", read_items([record]))
            )
        else:
            yield from _read_conversation(place, record, fragments)
    except BadInput as problem:
        yield problem
    except ValueError as error:
        yield BadInput(f"{place}: {error}")


def _collect_spans(place: str, record: dict[str, Any], fragments: FragmentStore) -> Iterator[BadInput]:
    for span in spans.list_spans(record):
        here = f"{place}: trace {span.get('traceId')!s:.32}"
        try:
            for fragment in spans.read_span(span):
                fragments.add(here, fragment)
        except ValueError as error:
            fragments.spoil(span.get("traceId"))
            yield BadInput(f"{here}: {error}")


def _read_conversation(place: str, record: dict[str, Any], fragments: FragmentStore) -> Iterator[Conversation]:
    """Read a whole conversation, or one request to a model with its response."""
    request = record["request"] if isinstance(record.get("request"), dict) else record
    response = record["response"] if isinstance(record.get("response"), dict) else record
    messages = next((request[key] for key in _MESSAGE_KEYS if isinstance(request.get(key), list)), None)
    if messages is None and isinstance(request.get("input"), str):
        messages = [{"role": "user", "content": request["input"]}]
    if messages is None:
        raise ValueError(_UNKNOWN)
    match response:
        case {"choices": [{"message": dict(message)}, *_]} | ({"role": "assistant"} as message):
            reply = [message]
        case {"output": list(reply)}:
            pass
        case _:
            reply = []
    items = read_items([*messages, *reply])
    if reply:  # a later request may continue it
        conversation = _find_id(record)
        previous = request.get("previous_response_id") or response.get("previous_response_id")
        trace = conversation or place
        if "output" in response and "id" in response:  # the provider keeps the history, so a request has only the news
            trace = fragments.link_response(str(response["id"]), str(previous) if previous else None, trace)
        fragments.add(place, Fragment(trace, conversation, 0, "message" if previous else "request", items))
        return
    status = record.get("status") if "task" in record else None
    has_failed = record.get("passed") is False or status in ("failed", "error")
    task = record.get("task") if isinstance(record.get("task"), str) else None
    yield Conversation(place, build_events(items), task, "failed" if has_failed else None)


def _find_id(record: dict[str, Any]) -> str | None:
    return next((str(record[key]) for key in _ID_KEYS if record.get(key) is not None), None)


def _convert_attempt(place: str, attempt: Attempt) -> Conversation:
    return Conversation(place, attempt.events, attempt.task, attempt.status)


@cache
def _load_importers() -> list[Importer]:
    return [*map(IMPORTERS.load, IMPORTERS.names())]
