"""Tool calls as text: a compact form for templates that have no tools, and the `<tool_call>` form of many that do."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.files import parse_json
from stategrade.core.protocols import ToolSpec

_OPENING = re.compile(r"\s*([\w.-]+)\((.*)", re.DOTALL)
_ARGUMENT = re.compile(r"\s*([^\s=,()]+)\s*=\s*")
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class WrittenCall:
    tool: str
    arguments: dict[str, Any] | str  # text that could not be read; the episode refuses it


@dataclass(frozen=True, slots=True)
class Turn:
    text: str = ""
    calls: list[WrittenCall] = field(default_factory=list)
    reasoning: str = ""


def compact_tools(tools: Sequence[ToolSpec]) -> str:
    lines = ["To call a tool, reply with a line such as name(key=value), with JSON values. The tools:"]
    for tool in tools:
        required = tool.parameters.get("required", ())
        arguments = ", ".join(
            f"{name}{'' if name in required else '?'}: {_type_of(schema)}"
            for name, schema in tool.parameters.get("properties", {}).items()
        )
        definitions = f" $defs: {json.dumps(tool.parameters['$defs'])}" if "$defs" in tool.parameters else ""
        lines.append(f"{tool.name}({arguments}) {tool.description}{definitions}".strip())
    return "\n".join(lines)


def _type_of(schema: object) -> str:
    is_plain = isinstance(schema, Mapping) and schema.keys() == {"type"} and isinstance(schema["type"], str)
    return schema["type"] if is_plain and isinstance(schema, Mapping) else json.dumps(schema, ensure_ascii=False)


def write_compact(turn: Turn) -> str:
    lines = [turn.text] if turn.text else []
    for call in turn.calls:
        assert isinstance(call.arguments, dict)
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
        lines.append(f"{call.tool}({', '.join(pairs)})")
    return "\n".join(lines)


def read_compact(text: str, tools: Collection[str]) -> Turn:
    """A line is a call if it opens with a tool's name and a bracket, or is a whole call to a name that no tool has."""
    said, calls = [], []
    for line in text.split("\n"):
        opening = _OPENING.match(line)
        arguments = _compact_arguments(opening[2].rstrip()) if opening else None
        if opening and (opening[1] in tools or arguments is not None):
            calls.append(WrittenCall(opening[1], line.strip() if arguments is None else arguments))
        else:
            said.append(line)
    return Turn("\n".join(said).strip(), calls)


def _compact_arguments(rest: str) -> dict[str, Any] | None:
    arguments: dict[str, Any] = {}
    while (rest := rest.strip()) != ")":
        if (name := _ARGUMENT.match(rest)) is None or name[1] in arguments:
            return None
        try:
            arguments[name[1]], end = json.JSONDecoder().raw_decode(rest, name.end())
        except (ValueError, RecursionError):
            return None
        rest = rest[end:].strip()
        if not rest.startswith((",", ")")):
            return None
        rest = rest.removeprefix(",")
    return arguments


def read_tagged(text: str) -> Turn:
    calls = []
    for written in _TAGGED.findall(text):
        try:
            call = parse_json(written)
            arguments = call.get("arguments", {})
            calls.append(WrittenCall(str(call["name"]), arguments if isinstance(arguments, dict) else str(arguments)))
        except (ValueError, KeyError, AttributeError):
            named = re.search(r'"name"\s*:\s*"([^"]*)"', written)
            calls.append(WrittenCall(named[1] if named else "", f"<tool_call>{written}"))
    return Turn(_TAGGED.sub("", text).strip(), calls)
