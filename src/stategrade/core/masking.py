"""Masks the secrets in records: rows, arguments, JSON inside text, and whatever repeats their values."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from itertools import count
from typing import Any, TypeVar

from stategrade.core.attempt import Attempt, Finding
from stategrade.core.changes import Change
from stategrade.core.events import Note
from stategrade.core.secrets import (
    MASK,
    Secrets,
    field_certainty,
    is_secret_field,
    is_secret_header,
    known_secrets,
    may_hold_secret,
    replaced,
    shaped_spans,
)

T = TypeVar("T")

MASKS = re.compile(r"\*\*\*(?:\[\d+\])?")
_JSON_LEAF = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]+')
# The fields of records that name things, or that have a fixed set of values.
_STRUCTURE = frozenset(
    {"task", "status", "type", "kind", "role", "party", "signature", "ending", "table", "field", "text_digest", "masks"}
    | {"suite", "source", "started", "regraded", "version", "agent_inputs", "suite_inputs"}
)
_PROSE = frozenset({"text", "result", "detail", "message", "words", "warnings"})
_PARTS_OF_A_SECRET = ("value", "key", "hash", "digest", "key_hash", "hashed_key", "hex")  # bytes are {"hex": …}
_TOO_LONG_TO_GUESS = 20  # characters


class Masker:
    """Gives each different secret a mask of its own, `***[1]` and so on. A mask says nothing about its value."""

    def __init__(self, masks: Iterator[str], known: Mapping[str, str] | None = None) -> None:
        self._masks, self.given = masks, dict(known or {})  # by value
        self.used: dict[str, None] = {}
        self._found = Secrets(self.given)
        self._known = [secrets for secrets in known_secrets() if secrets]

    def mask(self, value: T) -> T:
        """Go over the value twice if need be, since a secret may be repeated before the place that shows what it is."""
        found = len(self._found)
        result: T = self._value(value)
        return result if len(self._found) == found else self._value(value)

    def _value(self, value: Any, name: str = "", is_prose: bool = False) -> Any:
        if isinstance(value, str):
            return self._text(value, name, is_prose)
        if isinstance(value, int) and not isinstance(value, bool):
            is_secret = is_secret_field(name, value) or (field_certainty(name) and str(value) in self.given)
            return self._learn(str(value)) if is_secret else value
        if isinstance(value, dict):
            return {self._value(key): item for key, item in self._fields(value, name).items()}
        if type(value) in (list, tuple):
            if len(value) == 2 and all(isinstance(item, str) for item in value) and is_secret_header(*value):
                return type(value)((value[0], self._learn(value[1])))
            return type(value)(self._value(item, name, is_prose) for item in value)
        return self._record(value) if is_dataclass(value) else value

    def _fields(self, values: dict[Any, Any], outer: str) -> dict[Any, Any]:
        """Let `api_keys.key`, `password: {$in: …}` and `{name: api_token, value: …}` take the name that says more."""
        labels = (values.get(key) for key in ("name", "key", "setting", "field")) if "value" in values else ()
        label = next((label for label in labels if isinstance(label, str) and field_certainty(label)), None)

        def name_of(key: str) -> str:
            if label:
                return label if key == "value" else key
            return outer if (key in _PARTS_OF_A_SECRET or key[:1] == "$") and field_certainty(outer) else key

        return {key: self._value(item, name_of(str(key))) for key, item in values.items()}

    def _record(self, record: Any) -> Any:
        parts = {}
        for name in (field.name for field in fields(record) if field.name not in _STRUCTURE):
            value = getattr(record, name)
            if not isinstance(record, Change | Finding):
                parts[name] = self._value(value, "", name in _PROSE)
            elif isinstance(record, Finding) and record.field is not None and name != "key":
                (parts[name],) = self._fields({record.field: value}, record.table).values()
            else:
                parts[name] = self._fields(value, record.table) if isinstance(value, dict) else self._value(value)
        return replace(record, **parts)

    def _text(self, text: str, name: str, is_prose: bool) -> str:
        if MASKS.fullmatch(text):
            return text
        if not (field_certainty(name) or self._found or may_need_masks(text, self._known)):
            return text
        if text.lstrip()[:1] in ("{", "[", '"') and (masked_json := self._json(text, name)) is not None:
            return masked_json
        if is_secret_field(name, text):
            return self._learn(text)
        spans = list(shaped_spans(text))
        for start, end in spans:
            self._found.add(text[start:end])
        for secrets in (*self._known, self._found):
            spans += secrets.spans(text, with_words=is_prose and secrets is self._found)
        return replaced(text, spans, self._mask_of) if spans else text

    def _json(self, text: str, name: str) -> str | None:
        """Mask inside JSON, which stays valid and keeps its layout and its digits. Return None for other text."""
        try:
            parsed = json.loads(text)
            result = self._value(parsed, name)
            old, new = list(_leaves(parsed)), list(_leaves(result))
        except (ValueError, RecursionError):
            return None
        if len(_JSON_LEAF.findall(text)) != len(old) or len(old) != len(new):  # a field is there twice
            return text if result == parsed and not may_hold_secret(text) else json.dumps(result)
        if old == new:
            return text
        pairs = zip(old, new, strict=True)

        def leaf(match: re.Match[str]) -> str:
            was, now = next(pairs)
            return match[0] if was is now or was == now else json.dumps(now, ensure_ascii=match[0].isascii())

        return _JSON_LEAF.sub(leaf, text)

    def _learn(self, value: str) -> str:
        if len(value) >= 4:
            self._found.add(value)
        return self._mask_of(value)

    def _mask_of(self, value: str) -> str:
        if value not in self.given:
            self.given[value] = next(self._masks)
        self.used[self.given[value]] = None
        return self.given[value]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _new_masks(context: Callable[[], str]) -> Iterator[str]:
    """Yield masks that cannot be mistaken for anything in the context, which is read only once one is needed."""
    if "*" not in (text := context()):
        yield MASK
    taken = set(MASKS.findall(text))
    yield from (mask for n in count(1 if "*" in text else 2) if (mask := f"{MASK}[{n}]") not in taken)


def may_need_masks(encoded: str, known: Iterable[Secrets]) -> bool:
    """Return False for most JSON that has no secret, at a small part of the cost of masking it."""
    return may_hold_secret(encoded) or any(secrets.occur_in(encoded) for secrets in known)


def masked(value: T) -> T:
    """Return a record, or any JSON value, with its secrets masked. Equal secrets get equal masks."""
    return Masker(_new_masks(lambda: repr(value))).mask(value)


def secrets_in(value: Any) -> list[str]:
    """Return the secrets that a record or a JSON value holds."""
    masker = Masker(_new_masks(str))
    masker.mask(value)
    return list(masker.given)


def _graded_text(attempt: Attempt) -> str:
    return repr([[event for event in attempt.events if not isinstance(event, Note)], attempt.changes])


def masked_attempt(attempt: Attempt, known: Mapping[str, str] | None = None) -> Attempt:
    """Mask an attempt, and list the masks in what it is graded on. `known` has the masks that values already have."""
    masker = Masker(_new_masks(lambda: _graded_text(attempt) + repr(attempt.masks)), known)
    result = masker.mask(attempt)
    if not masker.used:
        return attempt
    present = set(MASKS.findall(_graded_text(result)))
    masks = list(dict.fromkeys([*attempt.masks, *(mask for mask in masker.used if mask in present)]))
    if any(len(value) < _TOO_LONG_TO_GUESS and mask in present for value, mask in masker.given.items()):
        # With the rest of the judged text at hand, its digest would confirm a guess.
        result = replace(result, answers=[replace(answer, text_digest="") for answer in result.answers])
    return replace(result, masks=masks)
