"""Mask the secrets in records: in rows, arguments and JSON inside text, and wherever their values are repeated."""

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
    find_secret_spans,
    get_known_secrets,
    is_secret_field,
    is_secret_header,
    may_hold_secret,
    rate_field_name,
    replace_spans,
)

T = TypeVar("T")

MASK_PATTERN = re.compile(r"\*\*\*(?:\[\d+\])?")
_JSON_LEAF = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]+')
# The fields of records that name things, or that have a fixed set of values.
_NEVER_MASKED_FIELDS = frozenset(
    {"task", "status", "type", "kind", "role", "party", "signature", "ending", "table", "field", "text_digest", "masks"}
    | {"suite", "source", "started", "regraded", "version", "agent_inputs", "suite_inputs"}
)
_PROSE_FIELDS = frozenset({"text", "result", "detail", "details", "message", "words", "warnings"})
_PARTS_OF_A_SECRET = ("value", "key", "hash", "digest", "key_hash", "hashed_key", "hex")  # bytes are {"hex": …}
_TOO_LONG_TO_GUESS = 20  # characters


def mask_value(value: T) -> T:
    """Return a record, or any JSON value, with its secrets masked. Equal secrets get equal masks."""
    return Masker(_generate_masks(lambda: repr(value))).mask(value)


def mask_attempt(attempt: Attempt, known: Mapping[str, str] | None = None) -> Attempt:
    """Mask an attempt, and list in `masks` the masks that appear in its graded parts.

    `known` maps secrets to masks that they already have.
    """
    masker = Masker(_generate_masks(lambda: _graded_text(attempt) + repr(attempt.masks)), known)
    result = masker.mask(attempt)
    if not masker.used:
        return attempt
    present = set(MASK_PATTERN.findall(_graded_text(result)))
    masks = list(dict.fromkeys([*attempt.masks, *(mask for mask in masker.used if mask in present)]))
    if any(len(value) < _TOO_LONG_TO_GUESS and mask in present for value, mask in masker.given.items()):
        # The rest of the judged text is stored, so its digest would let someone confirm a guess at a short secret.
        result = replace(result, answers=[replace(answer, text_digest="") for answer in result.answers])
    return replace(result, masks=masks)


def find_secrets(value: Any) -> list[str]:
    """Return the secrets that a record or a JSON value holds."""
    masker = Masker(_generate_masks(str))
    masker.mask(value)
    return list(masker.given)


def may_need_masks(encoded: str, known: Iterable[Secrets]) -> bool:
    """Return False for most JSON text that has no secret. This is much cheaper than masking it."""
    return may_hold_secret(encoded) or any(secrets.occur_in(encoded) for secrets in known)


class Masker:
    """Replaces each distinct secret with its own mask, such as `***[2]`. A mask reveals nothing about the value."""

    def __init__(self, masks: Iterator[str], known: Mapping[str, str] | None = None) -> None:
        self._masks = masks
        self.given = dict(known or {})  # the mask of each secret
        self.used: dict[str, None] = {}  # the masks that were written, in order
        self._found = Secrets(self.given)
        self._known = [secrets for secrets in get_known_secrets() if secrets]

    def mask(self, value: T) -> T:
        """Return a masked copy of a value.

        A second pass is made if new secrets were found, since a secret may also occur before the field that identifies
        it.
        """
        found = len(self._found)
        result: T = self._mask_value(value)
        return result if len(self._found) == found else self._mask_value(value)

    def _mask_value(self, value: Any, name: str = "", is_prose: bool = False) -> Any:
        if isinstance(value, str):
            return self._mask_text(value, name, is_prose)
        if isinstance(value, int) and not isinstance(value, bool):
            is_secret = is_secret_field(name, value) or (rate_field_name(name) and str(value) in self.given)
            return self._add_secret(str(value)) if is_secret else value
        if isinstance(value, dict):
            return {self._mask_value(key): item for key, item in self._mask_fields(value, name).items()}
        if type(value) in (list, tuple):
            if len(value) == 2 and all(isinstance(item, str) for item in value) and is_secret_header(*value):
                return type(value)((value[0], self._add_secret(value[1])))
            return type(value)(self._mask_value(item, name, is_prose) for item in value)
        return self._mask_record(value) if is_dataclass(value) else value

    def _mask_fields(self, values: dict[Any, Any], outer: str) -> dict[Any, Any]:
        """Mask a mapping's values, each under the name that says most about it.

        That is not always its own key, as in `api_keys.key`, `password: {$in: …}` and `{name: api_token, value: …}`.
        """
        labels = (values.get(key) for key in ("name", "key", "setting", "field")) if "value" in values else ()
        label = next((label for label in labels if isinstance(label, str) and rate_field_name(label)), None)

        def effective_name(key: str) -> str:
            if label:
                return label if key == "value" else key
            return outer if (key in _PARTS_OF_A_SECRET or key[:1] == "$") and rate_field_name(outer) else key

        return {key: self._mask_value(item, effective_name(str(key))) for key, item in values.items()}

    def _mask_record(self, record: Any) -> Any:
        parts = {}
        for name in (field.name for field in fields(record) if field.name not in _NEVER_MASKED_FIELDS):
            value = getattr(record, name)
            if not isinstance(record, Change | Finding):
                parts[name] = self._mask_value(value, "", name in _PROSE_FIELDS)
            elif isinstance(record, Finding) and record.field is not None and name != "key":
                (parts[name],) = self._mask_fields({record.field: value}, record.table).values()
            else:
                parts[name] = (
                    self._mask_fields(value, record.table) if isinstance(value, dict) else self._mask_value(value)
                )
        return replace(record, **parts)

    def _mask_text(self, text: str, name: str, is_prose: bool) -> str:
        if MASK_PATTERN.fullmatch(text):
            return text
        if not (rate_field_name(name) or self._found or may_need_masks(text, self._known)):
            return text
        may_be_json = text.lstrip().startswith(("{", "[", '"'))
        if may_be_json and (masked_json := self._mask_json(text, name)) is not None:
            return masked_json
        if is_secret_field(name, text):
            return self._add_secret(text)
        spans = list(find_secret_spans(text))
        for start, end in spans:
            self._found.add(text[start:end])
        for secrets in (*self._known, self._found):
            spans += secrets.find_spans(text, with_words=is_prose and secrets is self._found)
        return replace_spans(text, spans, self._mask_for) if spans else text

    def _mask_json(self, text: str, name: str) -> str | None:
        """Mask inside JSON text, keeping it valid and keeping its layout and digits. Return None if it is not JSON."""
        try:
            parsed = json.loads(text)
            result = self._mask_value(parsed, name)
            old, new = list(_iter_leaves(parsed)), list(_iter_leaves(result))
        except (ValueError, RecursionError):
            return None
        if len(_JSON_LEAF.findall(text)) != len(old) or len(old) != len(new):  # a key is repeated
            return text if result == parsed and not may_hold_secret(text) else json.dumps(result)
        if old == new:
            return text
        pairs = zip(old, new, strict=True)

        def replace_leaf(match: re.Match[str]) -> str:
            was, now = next(pairs)
            return match[0] if was is now or was == now else json.dumps(now, ensure_ascii=match[0].isascii())

        return _JSON_LEAF.sub(replace_leaf, text)

    def _add_secret(self, value: str) -> str:
        """Return a secret's mask, and look for the secret in other text from now on unless it is very short."""
        if len(value) >= 4:
            self._found.add(value)
        return self._mask_for(value)

    def _mask_for(self, value: str) -> str:
        if value not in self.given:
            self.given[value] = next(self._masks)
        self.used[self.given[value]] = None
        return self.given[value]


def _iter_leaves(value: Any) -> Iterator[Any]:
    """Yield the keys and scalar values of parsed JSON, in the order of its text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _iter_leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_leaves(item)
    else:
        yield value


def _generate_masks(context: Callable[[], str]) -> Iterator[str]:
    """Yield masks that differ from any text in `context()`, which is not called until a mask is needed."""
    text = context()
    taken = set(MASK_PATTERN.findall(text))
    for number in count(1):
        mask = MASK if number == 1 and "*" not in text else f"{MASK}[{number}]"
        if mask not in taken:
            yield mask


def _graded_text(attempt: Attempt) -> str:
    return repr([[event for event in attempt.events if not isinstance(event, Note)], attempt.changes])
