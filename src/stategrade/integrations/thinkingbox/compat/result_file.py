"""Write the files of the `tb` commands, and recognise earlier ones so that they may be replaced.

A file that ThinkingBox wrote counts as an earlier output too.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import (
    OutputKind,
    check_output,
    draft_beside,
    is_stream,
    publish_draft,
    report_write_errors,
    write_output,
)
from stategrade.core.io.temporary import lock_for_writing
from stategrade.core.limits import MAX_DATA_SIZE
from stategrade.core.masking import mask_value, may_need_masks
from stategrade.core.secrets import Secrets, get_known_secrets
from stategrade.integrations.thinkingbox.results.transcript import dump_yaml
from stategrade.models.transport import replace_lone_surrogates

MASKED_KEY = "stategrade_masked"
Slot = tuple[str, int]  # a test's id and a repetition number


def _read_first_keys(file: Path) -> Collection[str]:
    """Return the keys of a file's first record, in JSON Lines, JSON or YAML."""
    try:
        with file.open("rb") as stream:
            try:
                record = json.loads(stream.readline(MAX_DATA_SIZE))
            except ValueError:
                stream.seek(0)
                return _list_top_keys(yaml.parse(stream, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):
        return ()
    return record if isinstance(record, dict) else ()


def _list_top_keys(events: Iterable[yaml.Event]) -> list[str]:
    """Return the keys of a YAML mapping without building its values."""
    depth, nodes = 0, []
    for event in events:
        if depth == 0 and isinstance(event, yaml.SequenceStartEvent | yaml.ScalarEvent | yaml.DocumentEndEvent):
            break
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            nodes.append(getattr(event, "value", ""))
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
    return nodes[::2]


def _holds_results(file: Path) -> bool:
    keys = _read_first_keys(file)
    return "uid" in keys and ("messages" in keys or "test_result" in keys)


RESULTS = OutputKind("a file of ThinkingBox results", _holds_results)


RUN_METADATA = OutputKind("the metadata of a `tb infer` run", lambda file: "run_start_dt" in _read_first_keys(file))


TESTS = OutputKind(
    "a file from `tb dump-tests`", lambda file: {"uid", "scenario", "test_code"} <= {*_read_first_keys(file)}
)


VERDICT = OutputKind("a verdict from `tb run-test`", lambda file: [*_read_first_keys(file)] == ["test_result"])


def as_json(value: Any) -> str:
    """Return JSON with secrets masked. If any were in a `test_context`, mark the result's metadata."""
    if not may_need_masks(text := as_unmasked_json(value), get_known_secrets()):
        return text
    plain = json.loads(text)
    shown = mask_value(plain)
    if "test_context" in plain and shown["test_context"] != plain["test_context"]:
        shown["metadata"] = {**(shown.get("metadata") or {}), MASKED_KEY: True}
    return as_unmasked_json(shown)


def as_unmasked_json(value: Any) -> str:
    """Return JSON without the models' API keys, and without unpaired surrogates, which ThinkingBox refuses."""
    return Secrets().mask_credentials(
        replace_lone_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    )


def as_yaml(value: Any) -> str:
    """Return YAML with secrets masked."""
    return dump_yaml(json.loads(as_json(value)))


class ResultFile:
    """This class appends each result as soon as it exists, so that the results survive a killed run.

    An earlier file at `path` stays until `publish`, so a run that cannot start destroys nothing.
    """

    def __init__(self, path: Path, draft: IO[bytes], order: Sequence[Slot]) -> None:
        self.path, self.is_published = path, False
        self._file, self._order = draft, order
        self._spans: dict[Slot, tuple[int, int]] = {}  # the offset and length of each result
        self._size = 0

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._spans

    def __len__(self) -> int:
        return len(self._spans)

    def add(self, slot: Slot, result: Any) -> None:
        data = (as_yaml(result) if is_yaml(self.path) else as_json(result) + "\n").encode()
        with report_write_errors(self.path):
            self._file.write(data)
            self._file.flush()
        self._spans[slot] = (self._size, len(data))
        self._size += len(data)

    def publish(self) -> None:
        with report_write_errors(self.path):
            publish_draft(Path(self._file.name), self.path, RESULTS)
        self.is_published = True

    def put_in_order(self) -> None:
        """Sort the results into the order of the tests, which ThinkingBox needs in order to resume from them."""
        spans = [self._spans[slot] for slot in self._order if slot in self._spans]
        if spans != sorted(spans):
            parts = (os.pread(self._file.fileno(), length, start) for start, length in spans)
            write_output(self.path, RESULTS, parts)


def is_yaml(path: Path) -> bool:
    return path.suffix == ".yaml"


@contextmanager
def open_result_file(path: Path, order: Sequence[Slot]) -> Iterator[ResultFile]:
    """Open a result file for one writer, and sort it when the block ends."""
    check_output(path, RESULTS)
    if is_stream(path):
        raise BadInput(f"{path}: cannot be written: it is not an ordinary file")
    with ExitStack() as stack:
        with report_write_errors(path):
            draft = stack.enter_context(draft_beside(path))
            try:
                stack.enter_context(lock_for_writing(path))
            except BlockingIOError:
                raise BadInput(f"{path}: another run is writing to this file") from None
            results = ResultFile(path, stack.enter_context(draft.open("w+b")), order)
        try:
            yield results
        finally:
            if results.is_published:
                results.put_in_order()
