"""Define the requests that an agent sends to an attempt's application, and the responses to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

# These describe one connection or one encoding of a message, so a relay does not pass them on.
_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding"}
    | {"upgrade", "expect"}
)

Headers = Sequence[tuple[str, str]]  # names are in lower case, and may repeat


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    target: str  # the path and the query, percent-encoded
    headers: Headers = field(default=(), repr=False)
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Headers = field(default=(), repr=False)
    body: bytes = field(default=b"", repr=False)  # as it was sent, so perhaps compressed


def get_header(headers: Headers, name: str) -> str:
    """Return the last value of a header, or "" if there is none."""
    return dict(headers).get(name, "")


def decode_headers(raw: Sequence[tuple[bytes, bytes]]) -> Headers:
    """Return the headers that a relay passes on. Latin-1 keeps every byte."""
    decoded = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in raw)
    return [(name, value) for name, value in decoded if name not in _HOP_HEADERS]


def encode_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
