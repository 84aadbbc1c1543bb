"""Parse what a request or a mail carries into the values of a row."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import EmailMessage, MIMEPart
from email.utils import parseaddr
from functools import cache
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote_to_bytes

from stategrade.core.changes import Row
from stategrade.core.io.text import parse_json
from stategrade.core.limits import MAX_ARGUMENTS_DEPTH, exceeds_depth
from stategrade.sandbox.services.files import label_bytes, read_file

_NESTED_NAME = re.compile(rf"[^\[\]]+(\[[^\[\]]*\]){{1,{MAX_ARGUMENTS_DEPTH // 2}}}")
_SHORT_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}", re.ASCII)
_CHARSET = re.compile(r'charset="?([\w-]+)')
_INLINE_TAGS = frozenset({"a", "b", "strong", "i", "em", "u", "span", "font", "small", "code"})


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
    if kind.startswith("application/x-www-form-urlencoded") and b"=" in content and b"\0" not in content:
        return parse_form(content, charset[1] if (charset := _CHARSET.search(kind)) else None)
    return text


def parse_form(content: bytes, charset: str | None = None) -> dict[str, Any]:
    """Parse a form or a query. Names such as `metadata[order]`, `items[0][price]` and `expand[]` are nested."""
    pairs = (pair.partition(b"=") for pair in content.replace(b"+", b" ").split(b"&") if pair)
    return _nest((unquote_text(name, charset), unquote_text(value, charset)) for name, _, value in pairs)


def unquote_text(quoted: str | bytes, charset: str | None = None) -> str:
    """Undo percent-encoding without losing a byte."""
    return _decode_text(unquote_to_bytes(quoted), charset)


def parse_mail(content: bytes, sender: str, recipients: Sequence[str]) -> Row:
    """Return a mail's row. `to` lists all who get it, so that a blind copy to the wrong person is seen too."""
    message = _parse_message(content)
    part = message.get_body(("plain", "html"))
    html = message.get_body(("html",))
    attachments = sorted(_iter_attachments(message, (part, html)))
    optional = {
        "html": "" if html is None or html is part else _HtmlText.extract(_read_text(html)),
        "attachments": format_file_names(name for name, _ in attachments),
        "attached": "\n\n".join(text for _, text in attachments),
    }
    return {
        "from": (parseaddr(str(message.get("From", "")))[1] or sender).lower(),
        "to": format_addresses(recipients),
        "subject": _decode(str(message.get("Subject", "")).encode(errors="surrogateescape")),
        "body": "" if part is None else _read_text(part).replace("\r\n", "\n").strip(),
        **{column: value for column, value in optional.items() if value},
    }


def list_mail_texts(content: bytes) -> list[str]:
    """Return the headers and the content of each part of a mail, attachments included."""
    parts = list(_parse_message(content).walk())
    headers = [f"{name}: {value}" for part in parts for name, value in part.items()]
    return headers + [_read_text(part) for part in parts if not part.is_multipart()]


def extract_html_text(html: str) -> str:
    """Return what a reader gets from HTML: its words, and where its links lead."""
    return _HtmlText.extract(html)


def format_addresses(addresses: Iterable[str]) -> str:
    return ", ".join(sorted({address.lower() for address in addresses}))


def format_file_names(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _parse_message(content: bytes) -> EmailMessage:
    # The library would parse a header again at each look at it.
    parse_header = cache(policy.default.header_factory)
    return message_from_bytes(content, policy=policy.default.clone(header_factory=parse_header))


def _iter_attachments(part: Any, bodies: Sequence[MIMEPart | None]) -> Iterator[tuple[str, str]]:
    """Yield each attachment's name, or else its type, and its text. An embedded image is only layout."""
    if part.get_content_maintype() == "multipart":
        for inner in part.iter_parts():
            yield from _iter_attachments(inner, bodies)
    elif all(part is not body for body in bodies):
        is_embedded = part.get_content_maintype() == "image" and "Content-ID" in part and not part.is_attachment()
        if not is_embedded:
            name = _decode_text((part.get_filename() or part.get_content_type()).encode(errors="surrogateescape"))
            leaves = (each for each in part.walk() if not each.is_multipart())  # a forwarded mail has several
            yield name, "\n".join(read_file(p.get_payload(decode=True), p.get_content_charset()) for p in leaves)


class _HtmlText(HTMLParser):
    """This collects what a reader gets from HTML: its words, and where its links lead."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._link: str | None = None
        self._is_code = False

    @classmethod
    def extract(cls, html: str) -> str:
        parser = cls()
        parser.feed(html)
        parser.close()
        lines = (" ".join(line.split()) for line in "".join(parser._parts).splitlines())
        return "\n".join(filter(None, lines))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_code = tag in ("style", "script")
        if tag == "a":
            self._link = dict(attrs).get("href")
        elif tag not in _INLINE_TAGS:
            self._parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False
        if tag == "a" and self._link:
            self._parts.append(f" ({self._link})")
        elif tag not in _INLINE_TAGS:
            self._parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._is_code:
            self._parts.append(data)


def _read_text(part: MIMEPart) -> str:
    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    return _decode_text(content, part.get_content_charset())


def _decode_text(content: bytes, charset: str | None = None) -> str:
    """Decode by the stated charset, or else as UTF-8, or else as Latin-1, which has a letter for every byte."""
    for encoding in filter(None, (charset, "utf-8")):
        with suppress(LookupError, ValueError):
            return content.decode(encoding)
    return content.decode("latin-1")


def _read_form_part(part: Any) -> tuple[str, str]:
    read = read_file if part.get_filename() else _decode
    return str(part.get_param("name", "", "content-disposition")), read(part.get_payload(decode=True) or b"")


def _decode(content: bytes) -> str:
    """Return the text, or for other bytes a label that is equal exactly when they are."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return label_bytes(content)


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
    """Return an integer or a boolean if JSON would write it so. 007 stays text, as does 1.1, which is not 1.10."""
    return json.loads(text) if text in ("true", "false") or _SHORT_INTEGER.fullmatch(text) else text
