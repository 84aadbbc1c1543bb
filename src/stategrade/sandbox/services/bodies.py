"""Parse what a request or a mail carries into the values of a row."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from email import message_from_bytes, policy
from email.message import MIMEPart
from email.utils import parseaddr
from typing import Any
from urllib.parse import parse_qsl

from stategrade.core.changes import Row
from stategrade.core.io.text import parse_json
from stategrade.core.limits import MAX_ARGUMENTS_DEPTH, exceeds_depth

_NESTED_NAME = re.compile(rf"[^\[\]]+(\[[^\[\]]*\]){{1,{MAX_ARGUMENTS_DEPTH // 2}}}")
_SHORT_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,6})?", re.ASCII)


def parse_body(content: bytes, content_type: str) -> Any:
    """Return JSON or a form as its values, and anything else as text. Return None for an empty body."""
    if not content:
        return None
    kind = content_type.lower()
    if kind.startswith("multipart/form-data"):
        form = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + content, policy=policy.HTTP)
        return _nest(_read_form_part(part) for part in form.iter_parts())
    text = _decode(content)
    # Some clients, such as urllib and curl, label JSON as a form unless they are told otherwise.
    if "json" in kind or text.lstrip()[:1] in ("{", "["):
        try:
            parsed = parse_json(text)
            json.dumps(parsed, allow_nan=False)
        except (ValueError, RecursionError):
            return text
        return text if exceeds_depth(parsed, MAX_ARGUMENTS_DEPTH) else parsed
    return parse_form(text) if kind.startswith("application/x-www-form-urlencoded") and "=" in text else text


def parse_form(text: str) -> dict[str, Any]:
    """Parse a form or a query. Names such as `metadata[order]`, `items[0][price]` and `expand[]` are nested."""
    return _nest(parse_qsl(text, keep_blank_values=True))


def parse_mail(content: bytes, sender: str, recipients: Sequence[str]) -> Row:
    """Return a mail's row. `to` lists all who get it, so that a blind copy to the wrong person is seen too."""
    message = message_from_bytes(content, policy=policy.default)
    part = message.get_body(("plain", "html"))
    return {
        "from": (parseaddr(str(message.get("From", "")))[1] or sender).lower(),
        "to": format_addresses(recipients),
        "subject": _decode(str(message.get("Subject", "")).encode(errors="surrogateescape")),
        "body": "" if part is None else _read_text(part).replace("\r\n", "\n").strip(),
    }


def format_addresses(addresses: Iterable[str]) -> str:
    return ", ".join(sorted({address.lower() for address in addresses}))


def _read_text(part: MIMEPart) -> str:
    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    try:
        return content.decode(part.get_content_charset() or "utf-8", "replace")
    except LookupError:
        return content.decode(errors="replace")


def _read_form_part(part: Any) -> tuple[str, str]:
    return str(part.get_param("name", "", "content-disposition")), _decode(part.get_payload(decode=True) or b"")


def _decode(content: bytes) -> str:
    """Return the text, or for other bytes a label that is equal exactly when they are."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return f"({len(content)} bytes, SHA-256 {hashlib.sha256(content).hexdigest()})"


def _nest(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for name, text in pairs:
        *outer, last = name.replace("]", "").split("[") if _NESTED_NAME.fullmatch(name) else [name]
        level = root
        for position, key in enumerate(outer):
            if not key:  # as in Rails, `items[][price]` starts a new item when the last has a price already
                following = [*outer, last][position + 1]
                latest = level.get(str(len(level) - 1))
                key = str(len(level) - (isinstance(latest, dict) and following not in latest))
            if not isinstance(inner := level.setdefault(key, {}), dict):
                inner = level[key] = {"0": inner}
            level = inner
        last = last or str(len(level))
        if last not in level:
            level[last] = _restore_type(text)
        elif isinstance(level[last], list):
            level[last].append(_restore_type(text))
        else:
            level[last] = [level[last], _restore_type(text)]
    return {key: _make_lists(value) for key, value in root.items()}


def _make_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    positions = [str(position) for position in range(len(value))]
    if value.keys() == set(positions):
        return [_make_lists(value[position]) for position in positions]
    return {key: _make_lists(item) for key, item in value.items()}


def _restore_type(text: str) -> Any:
    """Return a number or a boolean if it is written as JSON would write it, so that 007 and 15.00 stay as sent."""
    if text in ("true", "false") or _SHORT_NUMBER.fullmatch(text):
        return value if json.dumps(value := json.loads(text)) == text else text
    return text
