"""Convert between the arguments of an OpenAPI operation's tool and the fields of its request."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import quote, unquote

from stategrade.core.errors import ToolError
from stategrade.core.events import SentCall
from stategrade.core.http_messages import HttpRequest
from stategrade.core.io.text import parse_json
from stategrade.core.protocols import ToolSpec
from stategrade.sandbox.tools.app.requests import (
    BODY_FIELDS,
    HTTP_REQUEST,
    JSON,
    MULTIPART,
    Fields,
    build_request,
    format_value,
    is_json,
    read_fields,
)

Location = Literal["path", "query", "header", "cookie", "field", "body"]  # a field of the body, or all of it

# The argument that holds whatever else a relayed request had, so that a replay sends the same request.
EXTRA = HTTP_REQUEST.name
PATH_VARIABLE = re.compile(r"\{([^{}]+)\}")

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
}


@dataclass(frozen=True)
class Argument:
    """This is one argument of a tool, and its place in the request."""

    name: str  # in the request; the tool has another if two clash
    location: Location
    schema: dict[str, Any] = field(default_factory=dict)
    required: bool = False
    style: str = "form"  # OpenAPI's, or "json"
    explode: bool = True
    is_file: bool = False

    def encode(self, value: Any) -> dict[str, Any]:
        """Return the names and texts that stand for a value in a query or a form."""
        if self.is_file:
            items = value if isinstance(value, list) else [value]
            files = [{"filename": self.name, "content": item} if isinstance(item, str) else item for item in items]
            return {self.name: _unwrap_single(files)}
        if self.style == "deepObject":
            return _flatten(self.name, value)
        if self.style == "json" or not (self.explode and isinstance(value, dict | list)):
            return {self.name: self.join(value)}
        if isinstance(value, dict):
            return {key: format_value(item) for key, item in value.items() if item is not None}
        return {self.name: _unwrap_single([format_value(item) for item in value])}

    def join(self, value: Any) -> str:
        """Return a value as one text."""
        if self.style == "json":
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict) and self.explode:
            value = [f"{key}={format_value(item)}" for key, item in value.items()]
        elif isinstance(value, dict):
            value = [part for pair in value.items() for part in pair]
        items = value if isinstance(value, list) else [value]
        return _SEPARATORS.get(self.style, ",").join(map(format_value, items))

    def decode(self, given: Any) -> Any:
        """Give the text of a URL, a header or a form the type that the schema states."""
        if self.style == "json":
            return _decode_scalar(given, {"type": ["object", "number", "boolean"]})
        array = next((each for each in list_variants(self.schema) if "array" in list_types(each)), None)
        if array is None:
            return _decode_scalar(given, self.schema)
        if isinstance(given, str) and not (self.explode and self.location in ("query", "field")):
            given = given.split(_SEPARATORS.get(self.style, ","))
        return [_decode_scalar(item, array.get("items")) for item in (given if isinstance(given, list) else [given])]


@dataclass(frozen=True)
class Operation:
    """This is one method on one path."""

    name: str
    method: str
    path: str  # with {variables}
    description: str
    arguments: Mapping[str, Argument]  # by the tool's name for each
    content_type: str = JSON
    needs_body: bool = False  # it gets an empty object if no field is given
    takes_other_fields: bool = False

    @cached_property
    def spec(self) -> ToolSpec:
        parameters = {
            "type": "object",
            "properties": {name: argument.schema for name, argument in self.arguments.items()},
            "required": [name for name, argument in self.arguments.items() if argument.required],
        }
        if self.method in ("GET", "HEAD", "OPTIONS"):
            return ToolSpec(self.name, self.description, parameters)
        presumed: Literal["always", "if it writes"] = "always" if self.method == "DELETE" else "if it writes"
        return ToolSpec(self.name, self.description, parameters, presumed_destructive=presumed)

    def match(self, method: str, target: str) -> dict[str, str] | None:
        """Return the variables of the path if the request is one of this operation, or else None."""
        found = self._pattern.fullmatch(target.partition("?")[0]) if method == self.method else None
        return found and dict(zip(PATH_VARIABLE.findall(self.path), map(unquote, found.groups()), strict=True))

    def build_request(self, arguments: Mapping[str, Any]) -> HttpRequest:
        """Build the request for a call. Raise `ToolError` if none can be built. The application validates the rest."""
        extra = arguments.get(EXTRA) or {}
        if not isinstance(extra, dict):
            raise ToolError(f"Bad arguments. {EXTRA}: expected an object")
        fields = self._build_fields({name: value for name, value in arguments.items() if name != EXTRA})
        request = build_request(fields | extra)
        if extra and self.match(request.method, request.target) is None:
            raise ToolError(f"Bad arguments. This tool sends only {self.method} {self.path}")
        return request

    def describe(self, request: HttpRequest) -> SentCall:
        """Return the call that stands for a request of this operation."""
        headers = [each.name.lower() for each in self.arguments.values() if each.location == "header"]
        fields = read_fields(request, headers)
        arguments = self._read_arguments(fields, self.match(request.method, request.target) or {})
        try:
            rebuilt = self._build_fields(arguments)
        except ToolError:
            return SentCall(HTTP_REQUEST.name, fields)
        extra = {key: fields.get(key) for key in fields | rebuilt if fields.get(key) != rebuilt.get(key)}
        if "path" in extra and "?" not in fields["path"] and unquote(fields["path"]) == unquote(rebuilt["path"]):
            del extra["path"]
        return SentCall(self.name, arguments | ({EXTRA: extra} if extra else {}))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        literals = PATH_VARIABLE.split(self.path)[::2]
        return re.compile("([^/]+)".join(re.escape(_quote_path(literal)) for literal in literals))

    def _build_fields(self, arguments: Mapping[str, Any]) -> Fields:
        variables: dict[str, str] = {}
        query: dict[str, Any] = {}
        headers: dict[str, str] = {}
        cookies: list[str] = []
        body: Any = {} if self.needs_body else None
        for name, value in arguments.items():
            if name not in self.arguments and not self.takes_other_fields:
                raise ToolError(f"Bad arguments. {name}: there is no such argument")
            argument = self.arguments.get(name) or Argument(name, "field")
            if argument.location == "field" and is_json(self.content_type):
                body = (body or {}) | {argument.name: value}  # null may clear a field
            elif value is None:
                continue
            elif argument.location == "field":
                is_object_part = self.content_type == MULTIPART and isinstance(value, dict) and not argument.is_file
                body = (body or {}) | ({argument.name: value} if is_object_part else argument.encode(value))
            elif argument.location == "body":
                body = value
            elif argument.location == "query":
                query |= argument.encode(value)
            elif argument.location == "header":
                headers[argument.name.lower()] = argument.join(value)
            elif argument.location == "cookie":
                cookies.append(f"{argument.name}={quote(argument.join(value), safe=',=/+:')}")
            else:
                prefix = {"label": ".", "matrix": f";{argument.name}="}.get(argument.style, "")
                variables[argument.name] = prefix + quote(argument.join(value), safe=",:@")
        for name, argument in self.arguments.items():
            # Any of these would send the request to another path.
            if argument.location == "path" and variables.get(argument.name, "") in ("", ".", ".."):
                raise ToolError(f"Bad arguments. {name}: a value is required")
        if cookies:
            headers["cookie"] = "; ".join(cookies)
        parts = enumerate(PATH_VARIABLE.split(self.path))
        fields = {
            "method": self.method,
            "path": "".join(variables[part] if position % 2 else _quote_path(part) for position, part in parts),
            "query": query or None,
            "headers": headers or None,
            "content_type": None if body is None or self.content_type == JSON else self.content_type,
            "text" if isinstance(body, str) and not is_json(self.content_type) else "body": body,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def _read_arguments(self, fields: Fields, variables: Mapping[str, str]) -> dict[str, Any]:
        body = next((fields[key] for key in BODY_FIELDS[:2] if key in fields), None)
        is_typed = is_json(fields.get("content_type", JSON))
        unread = dict(body) if isinstance(body, dict) else {}
        sources = {"path": variables, "query": fields.get("query", {}), "header": fields.get("headers", {})}
        arguments = {}
        for name, argument in self.arguments.items():
            key = argument.name.lower() if argument.location == "header" else argument.name
            if argument.location == "body" and body is not None:
                arguments[name] = body
            elif argument.location == "field" and key in unread:
                value = unread.pop(key)
                arguments[name] = value if is_typed else argument.decode(value)
            elif key in sources.get(argument.location, ()):
                arguments[name] = argument.decode(sources[argument.location][key])
        if self.takes_other_fields:
            arguments |= {name: value for name, value in unread.items() if name not in (*self.arguments, EXTRA)}
        return arguments


def describe_request(request: HttpRequest, operations: Sequence[Operation]) -> SentCall:
    """Return the call that stands for a request. A literal path wins over one with variables, as OpenAPI says."""
    matching = [each for each in operations if each.match(request.method, request.target) is not None]
    if not matching:
        return SentCall(HTTP_REQUEST.name, read_fields(request))
    return min(matching, key=lambda each: ["{" in part for part in each.path.split("/")]).describe(request)


def list_types(schema: Mapping[str, Any]) -> list[str]:
    stated = schema.get("type", [])
    return stated if isinstance(stated, list) else [stated]


def list_variants(schema: Any) -> list[dict[str, Any]]:
    """Return a schema and its alternatives."""
    if not isinstance(schema, dict):
        return []
    inner = (each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ()))
    return [schema, *(variant for each in inner for variant in list_variants(each))]


def _decode_scalar(text: Any, schema: Any) -> Any:
    types = [kind for variant in list_variants(schema) for kind in list_types(variant)]
    if isinstance(text, str) and "string" not in types:
        with suppress(ValueError, RecursionError):
            value = parse_json(text)
            if any(type(value) in _PYTHON_TYPES.get(kind, ()) for kind in types):
                return value
    return text


def _flatten(name: str, value: Any) -> dict[str, Any]:
    """Return nested values under names such as `filter[status]`."""
    if not isinstance(value, dict | list):
        return {} if value is None else {name: format_value(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {inner: text for key, item in items for inner, text in _flatten(f"{name}[{key}]", item).items()}


def _unwrap_single(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _quote_path(literal: str) -> str:
    return quote(literal, safe="/%:@!$&'()*+,;=")
