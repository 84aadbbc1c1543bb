"""Prepare a conversation's tools for one provider, and translate calls between their names and the originals."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from stategrade.core.io.text import parse_json
from stategrade.core.protocols import ToolSpec
from stategrade.models.formats.dialect import Dialect, SchemaForm
from stategrade.models.tools.gemini import TextPaths, ValuePath, add_free_arguments, restrict_to_subset
from stategrade.models.tools.ollama import restrict_for_ollama
from stategrade.models.tools.schemas import Schema, make_portable, map_subschemas

_LONGEST_NAME = 64  # of a tool or an argument
_REFUSED_BY_ANTHROPIC = re.compile(r"[^\w.-]", re.ASCII)
_REFUSED_BY_GEMINI = re.compile(r"\W|^\d", re.ASCII)
_CACHE_SIZE = 2048


@dataclass(frozen=True, slots=True)
class _SentSchema:
    schema: Schema
    notes: Sequence[str] = ()  # for the tool's description
    sent_names: Mapping[str, str] = field(default_factory=dict)  # of the renamed arguments, at any depth
    text_paths: TextPaths = field(default_factory=dict)
    free_arguments: str | None = None  # the argument that holds those whose names the caller chooses


# By the id of the original schema. Each entry keeps the original alive, so that its id is not reused.
_converted: dict[tuple[int, SchemaForm, bool], tuple[Schema, _SentSchema]] = {}


class SendableTools:
    """This holds a conversation's tools as they are sent, and remembers their original names."""

    def __init__(self, tools: Sequence[ToolSpec], dialect: Dialect) -> None:
        sanitize = _sanitize_for_gemini if dialect.schema_form == "gemini" else sanitize_tool_name
        self._sent_names = _rename([tool.name for tool in tools], sanitize)
        self._original_names = {sent: original for original, sent in self._sent_names.items()}
        self._schemas: dict[str, _SentSchema] = {}  # by the names that are sent
        self.tools: list[ToolSpec] = []
        for tool in tools:
            name = self._sent_names.get(tool.name, tool.name)
            sent = self._schemas[name] = _convert_once(tool.parameters, dialect)
            schema = {**sent.schema, **dialect.schema_fields} if dialect.schema_fields else sent.schema
            description = "\n\n".join([tool.description, *sent.notes]).lstrip() if sent.notes else tool.description
            self.tools.append(replace(tool, name=name, description=description, parameters=schema))

    def rename_call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return a call under the names that are sent."""
        name = self._sent_names.get(tool, tool)
        sent = self._schemas.get(name)
        if sent is None:
            return name, arguments
        renamed = _translate(arguments, sent.sent_names, {})
        named = {key: value for key, value in renamed.items() if key in sent.schema.get("properties", ())}
        if sent.free_arguments and (free := {key: value for key, value in renamed.items() if key not in named}):
            return name, named | {sent.free_arguments: json.dumps(free)}
        return name, renamed

    def restore_name(self, sent_name: str) -> str:
        return self._original_names.get(sent_name, sent_name)

    def restore_arguments(self, sent_name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        sent = self._schemas.get(sent_name)
        if sent is None or not (sent.sent_names or sent.text_paths):
            return arguments
        originals = {new: original for original, new in sent.sent_names.items()}
        restored: dict[str, Any] = _translate(arguments, originals, sent.text_paths)
        if sent.free_arguments and isinstance(restored.get(sent.free_arguments), dict):
            free: dict[str, Any] = restored.pop(sent.free_arguments)
            return free | restored
        return restored


def _translate(value: Any, names: Mapping[str, str], text_paths: TextPaths, path: ValuePath = ()) -> Any:
    """Rename the keys of a value at any depth, and parse the JSON text at `text_paths`."""
    if isinstance(value, str) and value.lstrip()[:1] in text_paths.get(path, ()):
        with suppress(ValueError):  # broken text goes to the tool's own check
            return _translate(parse_json(value), names, {})
    if isinstance(value, list):
        return [_translate(item, names, text_paths, (*path, None)) for item in value]
    if isinstance(value, dict):
        return {names.get(key, key): _translate(item, names, text_paths, (*path, key)) for key, item in value.items()}
    return value


# Names


def sanitize_tool_name(name: str) -> str:
    """Return a name that providers accept. MCP allows others, such as `orders.get`."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME] or "unnamed"


def _sanitize_for_gemini(name: str) -> str:
    return sanitize_tool_name(f"_{name}" if re.match(r"[\d-]", name) else name)


def _escape(name: str, refused: re.Pattern[str]) -> str:
    """Turn `$filter` into `_x24filter`, as ThinkingBox does."""
    return refused.sub(lambda match: f"_x{ord(match[0]):02x}", name)[:_LONGEST_NAME] or "_"


def _rename(names: Iterable[str], sanitize: Callable[[str], str]) -> dict[str, str]:
    """Map each name that has to change to an accepted one, which no other name has."""
    distinct = dict.fromkeys(names)
    taken, renamed = set(distinct), {}
    for number, name in enumerate(distinct):
        if (sendable := sanitize(name)) != name:
            stem = sendable[: _LONGEST_NAME - 6]
            while sendable in taken:
                sendable = f"{stem}_{number}"
                number += 1
            taken.add(sendable)
            renamed[name] = sendable
    return renamed


def _list_argument_names(schema: Schema) -> list[str]:
    names = [*schema.get("properties", ())]

    def collect(inner: Schema) -> Schema:
        names.extend(_list_argument_names(inner))
        return inner

    map_subschemas(schema, collect)
    return names


def _rename_arguments(schema: Schema, names: Mapping[str, str], *, nested: bool) -> Schema:
    result = map_subschemas(schema, lambda s: _rename_arguments(s, names, nested=True)) if nested else dict(schema)
    if "properties" in result:
        result["properties"] = {names.get(name, name): inner for name, inner in result["properties"].items()}
    if isinstance(result.get("required"), list):
        result["required"] = [names.get(name, name) for name in result["required"]]
    return result


# Schemas


def _convert_once(schema: Schema, dialect: Dialect) -> _SentSchema:
    """Convert a schema, with a cache, since all attempts have the same ones. Change neither it nor the result."""
    key = (id(schema), dialect.schema_form, dialect.escape_argument_names)
    if key not in _converted:
        if len(_converted) >= _CACHE_SIZE:
            _converted.clear()
        _converted[key] = schema, _convert(schema, dialect.schema_form, dialect.escape_argument_names)
    return _converted[key][1]


def _convert(schema: Schema, form: SchemaForm, escape_names: bool) -> _SentSchema:
    is_rewritten = form != "as given"
    schema, notes = make_portable(schema) if is_rewritten else (schema, [])
    names: dict[str, str] = {}
    if escape_names or form == "gemini":
        refused = _REFUSED_BY_GEMINI if form == "gemini" else _REFUSED_BY_ANTHROPIC
        given = _list_argument_names(schema) if is_rewritten else schema.get("properties", ())
        names = _rename(given, lambda name: _escape(name, refused))
        schema = _rename_arguments(schema, names, nested=is_rewritten)
    if form == "gemini":
        schema, free_arguments = add_free_arguments(schema)
        schema, text_paths = restrict_to_subset(schema)
        return _SentSchema(schema, notes, names, text_paths, free_arguments)
    if form == "ollama":
        schema = restrict_for_ollama(schema, notes)
    return _SentSchema(schema, notes, names)
