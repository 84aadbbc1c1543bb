"""A file of results that survives its run: each is added as it ends, and all are put in order at the close."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from filelock import FileLock, Timeout

from stategrade.core.errors import BadInput
from stategrade.core.folders import leaving_no_empty_folder
from stategrade.core.masking import masked, may_need_masks
from stategrade.core.secrets import Secrets, known_secrets
from stategrade.models.endpoint import without_half_characters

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


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None


def _target(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise BadInput(f"{path}: cannot be written: it is not an ordinary file")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


def _put_in_place(draft: IO[bytes], target: Path) -> None:
    draft.flush()
    os.fsync(draft.fileno())
    if target.exists():
        shutil.copymode(target, draft.name)
    os.replace(draft.name, target)


def replace_file(path: Path, parts: Iterable[bytes]) -> None:
    """All or nothing, unless it is a stream such as /dev/null."""
    with _reporting(path):
        if path.is_char_device() or path.is_fifo():
            with path.open("wb") as stream:
                stream.writelines(parts)
            return
        draft = _draft_of(target := _target(path))
        try:
            with draft.open("wb") as file:
                file.writelines(parts)
                _put_in_place(file, target)
        finally:
            draft.unlink(missing_ok=True)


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
        with _reporting(self.path):
            self._file.write(data)
            self._file.flush()
        self._spans[slot], self._size = (self._size, len(data)), self._size + len(data)

    def publish(self) -> None:
        with _reporting(self.path):
            _put_in_place(self._file, self.path.resolve())
        self.is_published = True

    def put_in_order(self) -> None:
        """ThinkingBox resumes only from results in the order of its tests."""
        spans = [self._spans[slot] for slot in self._order if slot in self._spans]
        if spans != sorted(spans):
            replace_file(self.path, (os.pread(self._file.fileno(), length, start) for start, length in spans))


def is_yaml(path: Path) -> bool:
    return path.suffix == ".yaml"


@contextmanager
def result_file(path: Path, order: Sequence[Slot]) -> Iterator[ResultFile]:
    with leaving_no_empty_folder(path), ExitStack() as stack:
        with _reporting(path):
            draft, lock = _draft_of(target := _target(path)), Path(f"{target}.lock")
            try:
                stack.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise BadInput(f"{path}: another run is writing to this file") from None
            stack.callback(lock.unlink, missing_ok=True)
            stack.callback(draft.unlink, missing_ok=True)
            results = ResultFile(path, stack.enter_context(draft.open("w+b")), order)
        try:
            yield results
        finally:
            if results.is_published:
                results.put_in_order()
