"""Convert between an HTTP request and its fields, which are the arguments of the tool `http_request`."""

import base64
import email.policy
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.parser import BytesParser
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import httpx2

from stategrade.core.errors import ToolError
from stategrade.core.http_messages import HttpRequest, get_header
from stategrade.core.io.text import parse_json
from stategrade.core.limits import MAX_ARGUMENTS_DEPTH, exceeds_depth
from stategrade.core.protocols import ToolSpec
from stategrade.core.secrets import is_secret_header, mentions_secret

Fields = dict[str, Any]

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_FIELDS: dict[str, Any] = {
    "method": {"type": "string", "description": "GET, POST, PUT, PATCH or DELETE."},
    "path": {"type": "string", "description": "As in /orders/7."},
    "query": {"type": "object", "description": "The query's parameters. A list repeats one."},
    "headers": {"type": "object", "additionalProperties": {"type": "string"}},
    "content_type": {"type": "string", "description": f"The type of the body. The default is {JSON}."},
    "body": {"description": "A JSON value, or the fields of a form."},
    "text": {"type": "string", "description": "A body to send as it is, instead of `body`."},
    "base64": {"type": "string", "description": "A binary body, instead of `body`."},
}
HTTP_REQUEST = ToolSpec(
    "http_request",
    "Send an HTTP request to the application, and return its response.",
    {"type": "object", "properties": _FIELDS, "required": ["method", "path"], "additionalProperties": False},
    presumed_destructive="if it writes",
)
BODY_FIELDS = ("body", "text", "base64")
FILE_KEYS = frozenset({"filename", "content_type", "content", "base64"})

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~\xa0-\xff]*")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "upgrade", "expect")
# These change what a request does. Any other header may hold a credential, so it is stored only if it is documented.
_RECORDED_HEADERS = ("idempotency-key", "if-match", "if-none-match", "prefer", "content-encoding")


def get_media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_json(content_type: str) -> bool:
    return get_media_type(content_type).endswith(("/json", "+json"))


def holds_credential(name: str, value: str) -> bool:
    """Return whether a header's value must not be stored."""
    if name in _RECORDED_HEADERS:
        return False
    return name in ("authorization", "cookie") or mentions_secret(name) or is_secret_header(name, value)


def format_value(value: Any) -> str:
    """Format a value for a URL, a header or a form."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def build_request(fields: Fields) -> HttpRequest:
    """Build the request that the fields describe. Raise `ToolError` if they describe none."""
    try:
        return _build_request(fields)
    except ValueError as error:
        raise ToolError(f"Bad arguments. {error}") from None


def read_fields(request: HttpRequest, documented_headers: Iterable[str] = ()) -> Fields:
    """Return the fields from which `build_request` makes the same request again, except for most headers."""
    path, _, query = request.target.partition("?")
    fields: Fields = {"method": request.method, "path": path}
    if query and (parsed := _parse_form(query.encode())) is not None:
        fields["query"] = parsed
    elif query:
        fields["path"] = request.target
    kept = {*_RECORDED_HEADERS, *documented_headers}
    if headers := {name: text for name, text in request.headers if name in kept and not holds_credential(name, text)}:
        fields["headers"] = headers
    return fields | (_read_body(request.body, get_header(request.headers, "content-type")) if request.body else {})


def _build_request(fields: Fields) -> HttpRequest:
    for name, value in fields.items():
        if name not in _FIELDS:
            raise ValueError(f"{name}: there is no such argument")
        kind = _FIELDS[name].get("type")
        if kind and value is not None and not isinstance(value, str if kind == "string" else dict):
            raise ValueError(f"{name}: expected {'text' if kind == 'string' else 'an object'}")
    method, path = (fields.get("method") or "").upper(), fields.get("path") or ""
    if not _TOKEN.fullmatch(method) or method == "CONNECT":
        raise ValueError("method: expected one such as GET or POST")
    if not path.startswith("/"):
        raise ValueError("path: it must start with /")
    target = quote(path, safe="/%?:@!$&'()*+,;=[]")
    if query := _encode_form(fields.get("query") or {}):
        target += f"{'&' if '?' in target else '?'}{query}"
    headers = {name.lower(): format_value(value).strip() for name, value in (fields.get("headers") or {}).items()}
    body, content_type = _build_body(fields, fields.get("content_type", headers.pop("content-type", None)))
    if content_type:
        headers["content-type"] = content_type.strip()
    for name, value in headers.items():
        if not (_TOKEN.fullmatch(name) and _HEADER_VALUE.fullmatch(value)) or name in _FRAMING_HEADERS:
            raise ValueError(f"{name}: this header cannot be sent, or its value is not one line of Latin-1")
    return HttpRequest(method, target, list(headers.items()), body)


def _build_body(fields: Fields, content_type: str | None) -> tuple[bytes, str]:
    """Return the body and its Content-Type. An empty `content_type` sends none."""
    given = [name for name in BODY_FIELDS if fields.get(name) is not None]
    if len(given) > 1:
        raise ValueError(f"give only one of {' and '.join(given)}")
    if not given:
        return b"", ""
    content_type = JSON if content_type is None else content_type
    if given == ["base64"]:
        return base64.b64decode(fields["base64"], validate=True), content_type
    body, media_type = fields[given[0]], get_media_type(content_type)
    if given == ["body"] and is_json(content_type):
        return json.dumps(body, ensure_ascii=False).encode(), content_type
    if isinstance(body, dict) and media_type == FORM:
        return _encode_form(body).encode(), content_type
    if isinstance(body, dict) and media_type == MULTIPART:
        parts = [(name, _build_part(name, value)) for name, value in _iter_pairs(body)]
        encoded = httpx2.Request("POST", "/", files=parts)
        return encoded.read(), encoded.headers.get("content-type", "")
    return format_value(body).encode(), content_type


def _build_part(name: str, value: Any) -> tuple[str | None, bytes, str | None]:
    """Return the file name, content and type of one part of a multipart form."""
    if not (isinstance(value, dict) and "filename" in value and value.keys() <= FILE_KEYS):
        return None, format_value(value).encode(), JSON if isinstance(value, dict) else None
    if not all(isinstance(item, str) for item in value.values()) or not value.get("content_type", "").isprintable():
        raise ValueError(f"{name}: expected a file's name, type and content as text")
    data = base64.b64decode(value["base64"], validate=True) if "base64" in value else value.get("content", "").encode()
    return value["filename"], data, value.get("content_type")


def _iter_pairs(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from ((name, item) for item in (value if isinstance(value, list) else [value]) if item is not None)


def _encode_form(values: Mapping[str, Any]) -> str:
    return urlencode([(name, format_value(value)) for name, value in _iter_pairs(values)], quote_via=quote)


def _group_pairs(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def _parse_form(data: bytes) -> dict[str, Any] | None:
    try:
        return _group_pairs(parse_qsl(data.decode(), keep_blank_values=True, strict_parsing=True, errors="strict"))
    except ValueError:
        return None


def _read_body(data: bytes, content_type: str) -> Fields:
    """Return the body as a value if it can be parsed, or else as it is."""
    media_type, body = get_media_type(content_type), None
    if is_json(content_type):
        with suppress(ValueError, RecursionError):
            body = parse_json(data.decode())
    elif media_type == FORM:
        body = _parse_form(data)
    elif media_type == MULTIPART:
        body = _parse_multipart(data, content_type)
    if body is not None and not exceeds_depth(body, MAX_ARGUMENTS_DEPTH // 2):
        return {"body": body} if media_type == JSON else {"content_type": media_type, "body": body}
    return {"content_type": content_type} | _read_bytes(data, "text")


def _read_bytes(data: bytes, text_key: str) -> Fields:
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return {text_key: data.decode()}
    return {"base64": base64.b64encode(data).decode()}


def _parse_multipart(data: bytes, content_type: str) -> dict[str, Any] | None:
    head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
    message = BytesParser(policy=email.policy.HTTP).parsebytes(head + data)
    pairs = []
    for part in message.iter_parts():
        name, payload = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if not (isinstance(name, str) and isinstance(payload, bytes)):
            return None
        content = _read_bytes(payload, "content")
        if (filename := part.get_filename()) is not None:
            stated = {"content_type": str(part["content-type"])} if "content-type" in part else {}
            pairs.append((name, {"filename": filename, **stated, **content}))
        elif "content" in content:
            pairs.append((name, content["content"]))
        else:
            return None
    return _group_pairs(pairs) if pairs and not message.defects else None
