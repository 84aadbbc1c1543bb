"""Read the operations of an OpenAPI 3.0 or 3.1 document."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# The models of 3.1 also take every parameter, request body and server of 3.0. Schemas are left to `schemas.py`.
from openapi_pydantic.v3.v3_1 import Encoding, Parameter, RequestBody, Server
from pydantic import ValidationError

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.limits import MAX_OPERATIONS
from stategrade.sandbox.tools.app.operations import (
    EXTRA,
    PATH_VARIABLE,
    Argument,
    Location,
    Operation,
    list_types,
    list_variants,
)
from stategrade.sandbox.tools.app.requests import FORM, HTTP_REQUEST, JSON, MULTIPART, get_media_type, is_json
from stategrade.sandbox.tools.app.schemas import Node, build_schema, parse_document

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace")
_IGNORED_HEADERS = ("accept", "content-type", "authorization")  # as OpenAPI says
_NAME_ORDER = ("path", "query", "field", "body", "header", "cookie")  # the first keeps a name that clashes
_MAX_NAME_LENGTH = 64  # what every provider accepts
_FILE = {
    "anyOf": [
        {"type": "string", "description": "The file's text."},
        {
            "type": "object",
            "properties": {name: {"type": "string"} for name in ("filename", "content", "base64", "content_type")},
            "required": ["filename"],
        },
    ]
}


@dataclass(frozen=True)
class _Entry:
    """This is an operation as the document has it."""

    path: str
    method: str
    item: Node  # of its path

    @property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = self.item.value[self.method]
        return data

    @property
    def operation_id(self) -> str | None:
        return str(self.data.get("operationId") or "") or None


def read_operations(
    text: str, source: Path | str, patterns: Sequence[str] | None, given_headers: Collection[str]
) -> list[Operation]:
    """Return the operations that the glob `patterns` select. Raise `BadInput` for a mistake in one of those.

    `source` is the document's file, or its path on the application. `given_headers` are not made arguments.
    """
    root = Node.open(parse_document(text, Path(source)), source if isinstance(source, Path) else None)
    document = root.value if isinstance(root.value, dict) else {}
    if not re.match(r"3\.[01](\.|$)", str(document.get("openapi"))):
        found = "Swagger 2; convert it" if "swagger" in document else f"`openapi: {document.get('openapi', '')}`"
        raise BadInput(f"{source}: expected an OpenAPI 3.0 or 3.1 document, and found {found}")
    try:
        entries = _name_entries(list(_iter_entries(root)))
    except ValueError as error:
        raise BadInput(f"{source}: {error}") from None
    operations = []
    for name, entry in _select(entries, patterns, source).items():
        try:
            operations.append(_read_operation(name, entry, document, {header.lower() for header in given_headers}))
        except (ValueError, TypeError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                cause = f"{error.title} {'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise BadInput(
                f"{source}: {entry.method.upper()} {entry.path}: {cause}. Mend it, or leave {name} out of `tools`"
            ) from None
    return operations


def _iter_entries(root: Node) -> Iterator[_Entry]:
    paths = root.value.get("paths")
    for path, written in paths.items() if isinstance(paths, dict) else ():
        if not path.startswith("x-"):
            item = root.beside(written).resolve()
            if not (path.startswith("/") and isinstance(item.value, dict)):
                raise ValueError(f"paths.{path}: expected a path that starts with /, and its operations")
            methods = (key for key, value in item.value.items() if key in _METHODS and isinstance(value, dict))
            yield from (_Entry(path, method, item) for method in methods)


def _name_entries(entries: Sequence[_Entry]) -> dict[str, _Entry]:
    """Name each operation by its operationId, or else as in `get_orders_id`. A made-up name never displaces an id."""
    if not 0 < len(entries) <= MAX_OPERATIONS:
        raise ValueError(f"it has {len(entries):,} operations, and must have from 1 to {MAX_OPERATIONS:,}")
    names: dict[int, str] = {}
    taken = {HTTP_REQUEST.name}
    for position, entry in sorted(enumerate(entries), key=lambda pair: pair[1].operation_id is None):
        made_up = "_".join([entry.method, *re.findall(r"[A-Za-z0-9]+", entry.path)])
        names[position] = _choose_name(re.sub(r"[^A-Za-z0-9_-]+", "_", entry.operation_id or made_up), taken)
        taken.add(names[position])
    return {names[position]: entry for position, entry in enumerate(entries)}


def _choose_name(wanted: str, taken: Collection[str]) -> str:
    suffixes = ("" if number == 1 else f"_{number}" for number in count(1))
    names = (wanted[: _MAX_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
    return next(name for name in names if name not in taken)


def _select(entries: dict[str, _Entry], patterns: Sequence[str] | None, source: Path | str) -> dict[str, _Entry]:
    chosen = set(entries) if patterns is None else set()
    for pattern in patterns or ():
        matching = {
            name
            for name, entry in entries.items()
            if fnmatchcase(name, pattern) or fnmatchcase(entry.operation_id or name, pattern)
        }
        if not matching and pattern != HTTP_REQUEST.name:
            raise BadInput(f"tools: {describe_unknown(f'operation of {source}', pattern, entries)}")
        chosen |= matching
    return {name: entry for name, entry in entries.items() if name in chosen}


def _read_operation(name: str, entry: _Entry, document: dict[str, Any], given_headers: Collection[str]) -> Operation:
    variables = PATH_VARIABLE.findall(entry.path)
    parameters = {("path", each): Argument(each, "path", {"type": "string"}, True, "simple") for each in variables}
    for written in (*(entry.item.value.get("parameters") or ()), *(entry.data.get("parameters") or ())):
        each = _read_parameter(entry.item.beside(written).resolve())
        is_given = each.location == "header" and each.name.lower() in (*_IGNORED_HEADERS, *given_headers)
        if not is_given and (each.location != "path" or each.name in variables):
            parameters[each.location, each.name] = each
    body = _read_body(entry.item.beside(entry.data.get("requestBody")).resolve())
    texts = (str(entry.data.get(key) or "").strip() for key in ("summary", "description"))
    return Operation(
        name,
        entry.method.upper(),
        _read_base_path(entry.data.get("servers") or entry.item.value.get("servers") or document.get("servers"))
        + entry.path,
        "\n\n".join(dict.fromkeys(filter(None, texts))) or f"{entry.method.upper()} {entry.path}",
        _name_arguments([*parameters.values(), *body.arguments]),
        body.content_type,
        body.is_needed,
        body.takes_other_fields,
    )


def _read_base_path(servers: Any) -> str:
    """Return the path of the first server. Its host is never used."""
    if not (isinstance(servers, list) and servers):
        return ""
    server = Server.model_validate(servers[0])
    defaults = {name: variable.default for name, variable in (server.variables or {}).items()}
    url = PATH_VARIABLE.sub(lambda match: defaults.get(match[1], ""), server.url)
    path = urlsplit(url).path.removeprefix(".").strip("/")
    return path and f"/{path}"


def _read_parameter(node: Node) -> Argument:
    written = node.value if isinstance(node.value, dict) else {}
    kept = {
        key: written[key] for key in ("name", "in", "description", "required", "style", "explode") if key in written
    }
    parameter = Parameter.model_validate(kept)
    location: Location = parameter.param_in.value
    style = parameter.style or ("form" if location in ("query", "cookie") else "simple")
    schema = written.get("schema")
    if isinstance(content := written.get("content"), dict) and content:
        media_type, media = next(iter(content.items()))
        schema, style = dict(media or {}).get("schema"), "json" if is_json(media_type) else style
    return Argument(
        parameter.name,
        location,
        _add_description(build_schema(node.beside(schema)), parameter.description),
        parameter.required or location == "path",
        style,
        bool(parameter.explode) if "explode" in kept else style == "form",
    )


@dataclass(frozen=True)
class _Body:
    arguments: Sequence[Argument] = ()
    content_type: str = JSON
    is_needed: bool = False
    takes_other_fields: bool = False


def _read_body(node: Node) -> _Body:
    """Return an argument for each field of an object, or else one argument for the whole body."""
    if node.value is None:
        return _Body()
    content = dict(dict(node.value).get("content") or {})
    body = RequestBody.model_validate(dict(node.value) | {"content": {}})
    if not content:
        return _Body()
    schemas = {kind: build_schema(node.beside(dict(media or {}).get("schema"))) for kind, media in content.items()}
    written_type = min(content, key=lambda kind: _rank_media_type(get_media_type(kind), schemas[kind]))
    content_type = JSON if "*" in written_type else get_media_type(written_type)
    schema = _drop_null(schemas[written_type])
    has_fields = is_json(content_type) or content_type in (FORM, MULTIPART)
    if not (has_fields and schema.get("properties")) or "oneOf" in schema or "anyOf" in schema:
        whole = _add_description(schema if has_fields else {"type": "string"}, body.description)
        return _Body([Argument("body", "body", whole, body.required)], content_type)
    encodings = dict(dict(content[written_type]).get("encoding") or {})
    # Many documents omit `required` on a body that they need.
    required = schema.get("required", ()) if body.required or "required" not in node.value else ()
    fields = [
        _read_field(name, each, name in required, content_type, Encoding.model_validate(encodings.get(name) or {}))
        for name, each in schema["properties"].items()
    ]
    return _Body(fields, content_type, body.required, schema.get("additionalProperties") is not False)


def _read_field(name: str, schema: dict[str, Any], required: bool, content_type: str, encoding: Encoding) -> Argument:
    if content_type == MULTIPART and _holds_files(schema):
        is_list = any("array" in list_types(variant) for variant in list_variants(schema))
        files = _add_description({"type": "array", "items": _FILE} if is_list else _FILE, schema.get("description"))
        return Argument(name, "field", files, required, is_file=True)
    style = "json" if is_json(encoding.contentType or "") and content_type == FORM else encoding.style or "form"
    explode = bool(encoding.explode) if "explode" in encoding.model_fields_set else style == "form"
    return Argument(name, "field", schema, required, style, explode)


def _holds_files(schema: Any) -> bool:
    return any(
        variant.get("format") == "binary" or "contentMediaType" in variant or _holds_files(variant.get("items"))
        for variant in list_variants(schema)
    )


def _rank_media_type(media_type: str, schema: dict[str, Any]) -> tuple[bool, ...]:
    """Prefer the only type that can carry a file, then JSON, then a form."""
    has_files = media_type == MULTIPART and any(map(_holds_files, schema.get("properties", {}).values()))
    return not has_files, media_type != JSON, not is_json(media_type), media_type != FORM, media_type != MULTIPART


def _drop_null(schema: dict[str, Any]) -> dict[str, Any]:
    """Return X for "X or null", which is how 3.1 writes an optional body."""
    others = [each for each in schema.get("anyOf") or schema.get("oneOf") or () if each.get("type") != "null"]
    return others[0] if len(others) == 1 and "properties" not in schema else schema


def _add_description(schema: dict[str, Any], description: str | None) -> dict[str, Any]:
    return schema | {"description": description} if description else schema


def _name_arguments(arguments: Sequence[Argument]) -> dict[str, Argument]:
    """Name the arguments. Where a name is taken, the place comes first, as in `body_id`."""
    ordered = sorted(arguments, key=lambda argument: _NAME_ORDER.index(argument.location))
    # Providers refuse a name such as `ids[]`.
    wanted = ["_".join(re.findall(r"[\w.-]+", argument.name)) or "value" for argument in ordered]
    named: dict[str, Argument] = {}
    for name, argument in zip(wanted, ordered, strict=True):
        if name in named or name == EXTRA:
            place = "body" if argument.location == "field" else argument.location
            name = _choose_name(f"{place}_{name}", {*named, *wanted})
        named[name] = argument
    return named
