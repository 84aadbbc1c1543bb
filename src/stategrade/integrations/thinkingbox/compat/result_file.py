"""A file of results that survives its run: each is added as it ends, and all are put in order at the close."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import (
    check_output,
    draft_beside,
    is_stream,
    put_in_place,
    reporting_failure,
    write_output,
)
from stategrade.core.io.temporary import only_writer
from stategrade.core.masking import masked, may_need_masks
from stategrade.core.secrets import Secrets, known_secrets
from stategrade.integrations.thinkingbox.compat.output_kinds import RESULTS
from stategrade.models.transport import without_half_characters

MASKED_KEY = "stategrade_masked"
Slot = tuple[str, int]  # a test, and which repetition of it


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def as_json(value: Any) -> str:
    """Return JSON with secrets masked. A result says so if its `test_context` had any."""
    if not may_need_masks(text := as_unmasked_json(value), known_secrets()):
        return text
    shown = masked(plain := json.loads(text))
    if "test_context" in plain and shown["test_context"] != plain["test_context"]:
        shown["metadata"] = {**(shown.get("metadata") or {}), MASKED_KEY: True}
    return as_unmasked_json(shown)


def as_unmasked_json(value: Any) -> str:
    """Return JSON without the models' keys, and without the half characters that ThinkingBox refuses."""
    return Secrets().withhold(without_half_characters(json.dumps(value, ensure_ascii=False, separators=(",", ":"))))


def as_yaml(value: Any) -> str:
    return yaml.dump(json.loads(as_json(value)), Dumper=_Dumper, sort_keys=False)


class ResultFile:
    """What was at `path` stays there until `publish`, so a run that cannot start destroys nothing."""

    def __init__(self, path: Path, draft: IO[bytes], order: Sequence[Slot]) -> None:
        self.path, self.is_published = path, False
        self._file, self._order = draft, order
        self._spans: dict[Slot, tuple[int, int]] = {}
        self._size = 0

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._spans

    def __len__(self) -> int:
        return len(self._spans)

    def add(self, slot: Slot, result: Any) -> None:
        data = (as_yaml(result) if is_yaml(self.path) else as_json(result) + "\n").encode()
        with reporting_failure(self.path):
            self._file.write(data)
            self._file.flush()
        self._spans[slot], self._size = (self._size, len(data)), self._size + len(data)

    def publish(self) -> None:
        with reporting_failure(self.path):
            put_in_place(Path(self._file.name), self.path, RESULTS)
        self.is_published = True

    def put_in_order(self) -> None:
        """ThinkingBox resumes only from results in the order of its tests."""
        spans = [self._spans[slot] for slot in self._order if slot in self._spans]
        if spans != sorted(spans):
            parts = (os.pread(self._file.fileno(), length, start) for start, length in spans)
            write_output(self.path, RESULTS, parts)


def is_yaml(path: Path) -> bool:
    return path.suffix == ".yaml"


@contextmanager
def result_file(path: Path, order: Sequence[Slot]) -> Iterator[ResultFile]:
    check_output(path, RESULTS)
    if is_stream(path):
        raise BadInput(f"{path}: cannot be written: it is not an ordinary file")
    with ExitStack() as stack:
        with reporting_failure(path):
            draft = stack.enter_context(draft_beside(path))
            try:
                stack.enter_context(only_writer(path))
            except BlockingIOError:
                raise BadInput(f"{path}: another run is writing to this file") from None
            results = ResultFile(path, stack.enter_context(draft.open("w+b")), order)
        try:
            yield results
        finally:
            if results.is_published:
                results.put_in_order()
