"""Read and validate YAML files, with errors that name the file, the line and the key.

An unquoted value stays text, as an `Unquoted` string, until code that knows its column or parameter gives it a type.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from stategrade.core.errors import BadInput, describe_unknown, find_misspelling
from stategrade.core.io.text import read_text
from stategrade.core.io.yaml_values import KeyPath as KeyPath
from stategrade.core.io.yaml_values import Unquoted as Unquoted
from stategrade.core.io.yaml_values import YamlError, find_line, parse_yaml
from stategrade.core.limits import MAX_NUMBER_LENGTH

M = TypeVar("M", bound=BaseModel)

_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)", re.ASCII)
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)


class LocatedData(ABC):
    """Data that can say where each of its values came from, for error messages."""

    @abstractmethod
    def place(self, where: Sequence[str | int]) -> str:
        """Describe where the value at a key path is, as in `tasks/a.yaml:3: user.goal`."""

    def make_error(self, where: Sequence[str | int], cause: str) -> BadInput:
        """Return the error to raise for the value at a key path."""
        return BadInput(f"{self.place(where)}: {cause}")

    def validate(self, model: type[M], data: Any, where: KeyPath = ()) -> M:
        """Validate `data`, which is at the key path `where`, and return the model. Raise `BadInput` if it is wrong."""
        try:
            valid = model.model_validate(data)
        except ValidationError as error:
            inside, cause = _explain_validation_error(model, error)
            raise self.make_error((*where, *inside), cause) from None
        for inside, given, keys in _find_lenient_mappings(valid, data, where):
            if misspelt := find_misspelling(given, keys):
                raise self.make_error((*inside, misspelt[0]), describe_unknown("key", misspelt[0], misspelt[1:]))
        return valid


class YamlDocument(LocatedData):
    """A parsed YAML file that knows the line of each value.

    With `typed`, values get the types that `yaml.safe_load` gives them, which ThinkingBox's files rely on. Pass `text`
    and `first_line` for YAML that is embedded in a file of another kind.
    """

    def __init__(self, path: Path, *, typed: bool = False, text: str | None = None, first_line: int = 1) -> None:
        self.path = path
        self._first_line = first_line
        try:
            self.data, self._lines = parse_yaml(read_text(path) if text is None else text, typed=typed)
        except YamlError as problem:
            raise BadInput(f"{self._format_place(problem.line, problem.where)}: {problem}") from None

    def place(self, where: Sequence[str | int]) -> str:
        return self._format_place(find_line(self._lines, where) if where else 0, where)

    def _format_place(self, line: int, where: Sequence[str | int]) -> str:
        return f"{self.path}:{line + self._first_line}" + (f": {format_key_path(where):.300}" if where else "")


def infer_types(value: Any) -> Any:
    """Convert unquoted values whose type nothing declares. As in JSON, only true, false and numbers are not text."""
    match value:
        case Unquoted() if len(value) > MAX_NUMBER_LENGTH:
            return str(value)
        case Unquoted() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case Unquoted() if _INTEGER.fullmatch(value):
            return int(value)
        case Unquoted() if _NUMBER.fullmatch(value):
            return float(value)
        case str():
            return str(value)
        case dict():
            return {key: infer_types(item) for key, item in value.items()}
        case list():
            return [infer_types(item) for item in value]
    return value


def to_digest_form(value: Any) -> Any:
    """Return a form of a value for digests. It tells `1` from `"1"`, and does not depend on the file's layout."""
    match value:
        case Unquoted() if infer_types(value) != value:
            return {"plain": str(value)}
        case dict():
            return {key: to_digest_form(item) for key, item in value.items()}
        case list():
            return [to_digest_form(item) for item in value]
    return value


def format_key_path(where: Sequence[str | int]) -> str:
    """Format a key path, as in `expect[0].values`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in where).removeprefix(".")


def _explain_validation_error(model: type[BaseModel], error: ValidationError) -> tuple[KeyPath, str]:
    """Return the key path and the cause of the first problem that pydantic found."""
    # A misspelt key also makes a required key missing. Report the misspelling, which is the cause.
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    where = first["loc"]
    match first["type"]:
        case "extra_forbidden":
            key = str(where[-1])
            known = [field.alias or name for name, field in _model_at(model, where[:-1]).model_fields.items()]
            if key == "set" and "values" in known:  # SQL's keyword; by spelling alone we would suggest `insert`
                return where, "unknown key 'set'; did you mean 'values'?"
            return where, describe_unknown("key", key, known)
        case "missing":
            given = first["input"] if isinstance(first["input"], dict) else {}
            if misspelt := find_misspelling(given, [str(where[-1])], 0.8):
                return (*where[:-1], misspelt[0]), describe_unknown("key", misspelt[0], misspelt[1:])
            return where[:-1], f"the key {where[-1]!r} is required"
        case "model_type" | "dict_type":
            return where, "expected keys and values"
        case "float_parsing":
            return where, "expected a number such as 1234.5, with no unit and no comma"
    return where, first["msg"].replace("Input should be", "expected").removeprefix("Value error, ")


def _find_lenient_mappings(
    valid: Any, given: Any, where: KeyPath
) -> Iterator[tuple[KeyPath, dict[Any, Any], list[str]]]:
    """Yield the key path, content and known keys of each mapping whose model ignores unknown keys.

    The models of other programs' formats do that, so pydantic does not report a misspelt key in them.
    """
    if isinstance(valid, BaseModel) and isinstance(given, dict):
        names = {field.alias or name: name for name, field in type(valid).model_fields.items()}
        if valid.model_config.get("extra") in (None, "ignore"):
            yield where, given, list(names)
        for key in given:
            if key in names:
                yield from _find_lenient_mappings(getattr(valid, names[key]), given[key], (*where, key))
    elif isinstance(valid, dict | list) and type(valid) is type(given) and len(valid) == len(given):
        keys = given if isinstance(given, dict) else range(len(given))
        for key, item in zip(keys, valid.values() if isinstance(valid, dict) else valid, strict=True):
            if isinstance(item, BaseModel):
                yield from _find_lenient_mappings(item, given[key], (*where, key))


def _model_at(model: type[BaseModel], where: KeyPath) -> type[BaseModel]:
    """Return the nested model that validates the value at a key path."""
    for part in where:
        waiting: list[Any] = [model.model_fields[part].annotation] if part in model.model_fields else []
        while waiting:
            annotation = waiting.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                model = annotation
            waiting.extend(get_args(annotation))
    return model
