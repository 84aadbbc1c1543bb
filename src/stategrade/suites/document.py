"""A YAML file that remembers its lines, and leaves the type of an unquoted value to whoever knows its column."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import read_text

Where = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

MOST_VALUES = 2_000_000  # after aliases are expanded
DEEPEST = 100
FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)")
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")


class Plain(str):
    """An unquoted value, as it was written. YAML's own guess would make `NO` false and `0150` 104."""


def untyped(value: Any) -> Any:
    """Where nothing gives a type, read values as JSON would: only true, false and plain numbers are not text."""
    match value:
        case Plain() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case Plain() if _INTEGER.fullmatch(value):
            return int(value)
        case Plain() if _NUMBER.fullmatch(value):
            return float(value)
        case str():
            return str(value)
        case dict():
            return {key: untyped(item) for key, item in value.items()}
        case list():
            return [untyped(item) for item in value]
    return value


def as_written(value: Any) -> Any:
    """A form for digests, which tells `1` from `"1"` but not one layout of a file from another."""
    match value:
        case Plain() if untyped(value) != value:
            return {"plain": str(value)}
        case dict():
            return {key: as_written(item) for key, item in value.items()}
        case list():
            return [as_written(item) for item in value]
    return value


def yaml_problem(path: Path, error: yaml.YAMLError, first_line: int = 1) -> BadInput:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark is not None:
        cause = " ".join(filter(None, (error.problem, error.context)))
        return BadInput(f"{path}:{error.problem_mark.line + first_line}: this is not valid YAML: {cause}")
    return BadInput(f"{path}: this is not valid YAML: {str(error).splitlines()[0]}")


def key_path(where: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in where).removeprefix(".")


class Source(ABC):
    """Values that can say where they came from."""

    @abstractmethod
    def place(self, where: Sequence[str | int]) -> str: ...

    def problem(self, where: Sequence[str | int], cause: str) -> BadInput:
        return BadInput(f"{self.place(where)}: {cause}")

    def validated(self, model: type[M], data: Any, where: Where = ()) -> M:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            # A misspelt key also makes a required one missing. The misspelling is the cause.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        inner = first["loc"]
        match first["type"]:
            case "extra_forbidden":
                cause = unknown("key", str(inner[-1]), _model_at(model, inner[:-1]).model_fields)
            case "missing":
                inner, cause = inner[:-1], f"the key {inner[-1]!r} is required"
            case "model_type" | "dict_type":
                cause = "expected keys and values"
            case _:
                cause = first["msg"].replace("Input should be", "expected").removeprefix("Value error, ")
        raise self.problem((*where, *inner), cause)


class Document(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Where, int] = {(): 1}
        self._text = read_text(path)
        try:
            self._refuse_deep_nesting()
            root = yaml.compose(self._text, FAST_LOADER)
        except yaml.YAMLError as error:
            raise yaml_problem(path, error) from None
        self._values = 0
        self.data: Any = None if root is None else self._convert(root, ())

    def place(self, where: Sequence[str | int]) -> str:
        """The file, the line and the key."""
        known = next(tuple(where[:n]) for n in range(len(where), -1, -1) if tuple(where[:n]) in self._lines)
        return f"{self.path}:{self._lines[known]}" + (f": {key_path(where)}" if where else "")

    def _refuse_deep_nesting(self) -> None:
        # The parser's events need no stack. Building nodes does, and would crash the process.
        depth = 0
        for event in yaml.parse(self._text, FAST_LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST:
                raise self.problem((), f"it is nested more than {DEEPEST} levels deep")

    def _convert(self, node: yaml.Node, where: Where) -> Any:
        self._lines.setdefault(where, node.start_mark.line + 1)
        self._values += 1
        if len(where) > DEEPEST or self._values > MOST_VALUES:
            raise self.problem(where[:1], f"its aliases refer to themselves, or expand past {MOST_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*where, position)) for position, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        assert isinstance(node, yaml.ScalarNode)
        if node.style or self._text.startswith("!!str", node.start_mark.index):
            return node.value
        return None if node.value in _NULLS else Plain(node.value)

    def _mapping(self, node: yaml.MappingNode, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.problem(where, "a key must be plain text; quote a value that starts with { or [")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self.problem(where, "only keys and values can be merged with <<")
                    merged = self._convert(source, (*where, "<<")) | merged
                continue
            self._lines[(*where, key.value)] = key.start_mark.line + 1
            if key.value in own:
                raise self.problem((*where, key.value), "this key is given twice")
            own[key.value] = self._convert(value, (*where, key.value))
        return merged | own


def _model_at(model: type[BaseModel], where: Where) -> type[BaseModel]:
    for part in where:
        waiting: list[Any] = [model.model_fields[part].annotation] if part in model.model_fields else []
        while waiting:
            annotation = waiting.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                model = annotation
            waiting.extend(get_args(annotation))
    return model
