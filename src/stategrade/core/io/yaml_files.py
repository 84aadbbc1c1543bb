"""A YAML file that remembers its lines, and leaves the type of an unquoted value to whoever knows its column."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from stategrade.core.errors import BadInput, misspelling, unknown
from stategrade.core.io.text import read_text
from stategrade.core.io.yaml_values import Plain as Plain
from stategrade.core.io.yaml_values import Where as Where
from stategrade.core.io.yaml_values import YamlProblem, line_at, read_yaml
from stategrade.core.limits import LONGEST_NUMBER

M = TypeVar("M", bound=BaseModel)

_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)", re.ASCII)
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)


def untyped(value: Any) -> Any:
    """Where nothing gives a type, read values as JSON would: only true, false and plain numbers are not text."""
    match value:
        case Plain() if len(value) > LONGEST_NUMBER:
            return str(value)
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
            valid = model.model_validate(data)
        except ValidationError as error:
            # A misspelt key also makes a required one missing. The misspelling is the cause.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        else:
            for inside, given, keys in _lenient_parts(valid, data, where):
                if misspelt := misspelling(given, keys):
                    raise self.problem((*inside, misspelt[0]), unknown("key", misspelt[0], misspelt[1:]))
            return valid
        inner = first["loc"]
        match first["type"]:
            case "extra_forbidden":
                key, known = str(inner[-1]), _model_at(model, inner[:-1]).model_fields
                cause = unknown("key", key, known)
                if key == "set" and "values" in known:  # SQL's word, which is nearest in spelling to `insert`
                    cause = "unknown key 'set'; did you mean 'values'?"
            case "missing" if isinstance(first["input"], dict) and (
                misspelt := misspelling(first["input"], [str(inner[-1])], 0.8)
            ):
                inner, cause = (*inner[:-1], misspelt[0]), unknown("key", misspelt[0], misspelt[1:])
            case "missing":
                inner, cause = inner[:-1], f"the key {inner[-1]!r} is required"
            case "model_type" | "dict_type":
                cause = "expected keys and values"
            case "float_parsing":
                cause = "expected a number such as 1234.5, with no unit and no comma"
            case _:
                cause = first["msg"].replace("Input should be", "expected").removeprefix("Value error, ")
        raise self.problem((*where, *inner), cause)


class Document(Source):
    """`typed` is for ThinkingBox's files, which were written against YAML's own typing of values.

    `text` is YAML inside a file of another kind, from its `first_line`.
    """

    def __init__(self, path: Path, *, typed: bool = False, text: str | None = None, first_line: int = 1) -> None:
        self.path, self._first_line = path, first_line
        try:
            self.data, self._lines = read_yaml(read_text(path) if text is None else text, typed=typed)
        except YamlProblem as problem:
            raise BadInput(f"{self._named(problem.line, problem.where)}: {problem}") from None

    def place(self, where: Sequence[str | int]) -> str:
        """The file, the line and the key."""
        return self._named(line_at(self._lines, where) if where else 0, where)

    def _named(self, line: int, where: Sequence[str | int]) -> str:
        return f"{self.path}:{line + self._first_line}" + (f": {key_path(where):.300}" if where else "")


def _lenient_parts(valid: Any, given: Any, where: Where) -> Iterator[tuple[Where, dict[Any, Any], list[str]]]:
    """The mappings whose model ignores unknown keys, as another program's format may, each with the known ones."""
    if isinstance(valid, BaseModel) and isinstance(given, dict):
        names = {field.alias or name: name for name, field in type(valid).model_fields.items()}
        if valid.model_config.get("extra") in (None, "ignore"):
            yield where, given, list(names)
        for key in given:
            if key in names:
                yield from _lenient_parts(getattr(valid, names[key]), given[key], (*where, key))
    elif isinstance(valid, dict | list) and type(valid) is type(given) and len(valid) == len(given):
        keys = given if isinstance(given, dict) else range(len(given))
        for key, item in zip(keys, valid.values() if isinstance(valid, dict) else valid, strict=True):
            if isinstance(item, BaseModel):
                yield from _lenient_parts(item, given[key], (*where, key))


def _model_at(model: type[BaseModel], where: Where) -> type[BaseModel]:
    for part in where:
        waiting: list[Any] = [model.model_fields[part].annotation] if part in model.model_fields else []
        while waiting:
            annotation = waiting.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                model = annotation
            waiting.extend(get_args(annotation))
    return model
