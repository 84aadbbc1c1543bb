"""Present Python values as if they had been read from a suite's YAML files."""

from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

from stategrade.core.io.yaml_files import KeyPath, LocatedData, Unquoted, YamlDocument, format_key_path
from stategrade.core.limits import MAX_DEPTH


class PythonData(LocatedData):
    """Converts values that code has made. Errors name `place`, since the values have no lines."""

    def __init__(self, place: str) -> None:
        self._place = place

    def place(self, where: Sequence[str | int]) -> str:
        return f"{self._place}: {format_key_path(where)}" if where else self._place

    def to_yaml_value(self, value: Any, where: KeyPath) -> Any:
        """Convert a Python value to what the YAML reader would return for it."""
        match value:
            case _ if len(where) > MAX_DEPTH:
                raise self.make_error(where[:1], f"it is nested more than {MAX_DEPTH} levels deep")
            case Enum():
                return self.to_yaml_value(value.value, where)
            case None | str():
                return value
            case bool() | int() | float() | Decimal():
                return Unquoted(str(value).lower())
            case date():
                return Unquoted(value.isoformat())
            case Mapping():
                return {str(key): self.to_yaml_value(item, (*where, str(key))) for key, item in value.items()}
            case list() | tuple():
                return [self.to_yaml_value(item, (*where, position)) for position, item in enumerate(value)]
        raise self.make_error(
            where, f"a task holds text, numbers, dates, lists and dicts, not a {type(value).__name__}"
        )


class PythonDocument(PythonData, YamlDocument):
    """Stands in for a suite.yaml or a task file, whose content a format has read from `path`."""

    def __init__(self, path: Path, data: Mapping[str, Any], place: str) -> None:
        super().__init__(place)
        self.path = path
        self.data = self.to_yaml_value(data, ())
