"""Reads the names and values in the text of another program's configuration file, which need not be valid."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import yaml

Setting = tuple[str, str]

_LONGEST_EXPANSION = 8192  # characters
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]+)?["']?([\w.-]++)["']?[ \t]*+[=:][ \t]*+"""
    r"""(?:(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|`([^`]*+)`)(?![^\s#;,])|(.*))""",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\$(?:\{(\w++)(?::?-([^${}]*+))?\}|(\w+))")
_YAML_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def assignments(text: str) -> Iterator[Setting]:
    """Yield what each `name=value` or `name: value` line sets, as dotenv libraries read it."""
    for name, double, single, backticks, bare in _ASSIGNMENT.findall(text):
        escaped = re.sub(r'\\([n"\\])', lambda match: match[1].replace("n", "\n"), double)
        yield name, escaped or single or backticks or re.split(r"\s#", bare)[0].strip()


def settings(text: str, suffix: str) -> list[Setting]:
    """Return each text with its innermost name. A file that does not parse is read line by line."""
    with suppress(ValueError, RecursionError, yaml.YAMLError):
        match suffix.lower():
            case ".json":
                return list(_texts(json.loads(text)))
            case ".toml":
                return list(_texts(tomllib.loads(text)))
            case ".yaml" | ".yml":
                return list(_yaml_texts(text))
    return list(assignments(text))


def expanded(value: str, variables: Mapping[str, str]) -> str:
    """Fill in `$NAME`, `${NAME}` and `${NAME:-default}`. An unknown name stays, since it may be part of a password."""
    if "$" not in value or len(value) > _LONGEST_EXPANSION:
        return value
    filled = _VARIABLE.sub(lambda match: variables.get(match[1] or match[3]) or match[2] or match[0], value)
    return filled if len(filled) <= _LONGEST_EXPANSION else value


def _texts(value: Any, name: str = "") -> Iterator[Setting]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)
    elif isinstance(value, str | int):
        yield name, str(value)


def _yaml_texts(text: str) -> Iterator[Setting]:
    """Read events and build nothing, so that a program's own tags and nested aliases do no harm."""
    anchors: dict[str | None, str] = {}
    is_mapping = [False]
    names: list[str | None] = [""]  # None where a mapping's next key is due
    for event in yaml.parse(text, _YAML_LOADER):
        if isinstance(event, yaml.CollectionEndEvent):
            del is_mapping[-1], names[-1]
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = event.value.strip()
            value = "" if isinstance(event, yaml.CollectionStartEvent) else anchors.get(event.anchor, "")
            if (name := names[-1]) is not None:
                yield name, value
            if is_mapping[-1]:
                names[-1] = value if name is None else None
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping.append(isinstance(event, yaml.MappingStartEvent))
                names.append(None if is_mapping[-1] else name or "")
