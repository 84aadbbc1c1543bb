"""Read a call of `http_request` as a call of its endpoint, so that one tool does not stand for a whole API."""

import re

from stategrade.core.changes import Row

_VERSION = re.compile(r"v\d[\w.]{0,8}")


def name_endpoint(tool: str, arguments: Row) -> str | None:
    """Return the method and the path without its ids, as in `PUT /orders/{id}`, or None for any other tool."""
    method, path = arguments.get("method"), arguments.get("path")
    if tool != "http_request" or not isinstance(method, str) or not isinstance(path, str):
        return None
    segments = path.partition("?")[0].split("/")
    return f"{method.upper()} {'/'.join('{id}' if _holds_id(segment) else segment for segment in segments)}"


def spread_arguments(tool: str, arguments: Row) -> Row:
    """Return a request's path and the fields of its query and body side by side, as an operation's tool has them."""
    if name_endpoint(tool, arguments) is None:
        return arguments
    spread = {name: value for name, value in arguments.items() if name != "content_type"}
    spread["method"] = spread["method"].upper()
    for part in ("query", "body"):
        if isinstance(fields := arguments.get(part), dict) and fields.keys().isdisjoint(spread.keys() - {part}):
            del spread[part]
            spread |= fields
    return spread


def _holds_id(segment: str) -> bool:
    return any(map(str.isdigit, segment)) and not _VERSION.fullmatch(segment)
