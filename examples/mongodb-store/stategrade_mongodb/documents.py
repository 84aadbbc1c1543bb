"""Convert between MongoDB's documents and the JSON rows that stategrade grades."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from bson import Decimal128, Int64, ObjectId, json_util
from bson.decimal128 import create_decimal128_context
from bson.errors import InvalidId

from stategrade.plugins import Row

Path = tuple[str, ...]  # a collection, and the names that lead to a field; the items of a list have its path

_COLUMN_TYPES = {ObjectId: "text", UUID: "text", datetime: "instant", Decimal128: "number"}
_PARSERS = {ObjectId: ObjectId, UUID: UUID, datetime: datetime.fromisoformat, Decimal128: Decimal128, Int64: Int64}
_FLOAT_DIGITS = 11  # in a longer float, grading would take the last digits for rounding noise


class Fields:
    """This knows the BSON types that the source has in each field."""

    def __init__(self, collections: Mapping[str, list[Row]], declared: Mapping[str, str]) -> None:
        self._declared = {tuple(name.rsplit(".", 1)): kind for name, kind in declared.items() if "." in name}
        self._types: dict[Path, set[type]] = defaultdict(set)
        for name, documents in collections.items():
            self._learn((name,), documents)
        self.tables = self._describe_tables(collections)

    def _learn(self, path: Path, value: Any) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                self._learn((*path, name), item)
        elif isinstance(value, list):
            for item in value:
                self._learn(path, item)
        elif value is not None:
            self._types[path].add(type(value))

    def _describe_tables(self, collections: Mapping[str, list[Row]]) -> dict[str, dict[str, Any]]:
        """Return the keys, types and links of each collection, in the form of `SimpleStore.TABLES`."""
        owners = {
            document["_id"]: name
            for name, documents in collections.items()
            for document in documents
            if isinstance(document["_id"], ObjectId)
        }
        tables = {}
        for name in dict.fromkeys([*collections, *(table for table, _ in self._declared)]):
            values = defaultdict(list, _id=[])
            for document in collections.get(name, ()):
                for field, value in document.items():
                    values[field] += [] if value is None else [value]
            types = {field: _find_column_type(found) for field, found in values.items()}
            targets = {
                field: {owners[value] for value in found if isinstance(value, ObjectId) and value in owners}
                for field, found in values.items()
                if field != "_id"
            }
            is_generated = all(isinstance(key, ObjectId | UUID) for key in values["_id"])
            tables[name] = {
                "key": "_id",
                "columns": [field for table, field in self._declared if table == name],
                "types": {field: kind for field, kind in types.items() if kind},
                "generated": ["_id"] if is_generated else [],
                "references": {field: f"{found.pop()}._id" for field, found in targets.items() if len(found) == 1},
            }
        return tables

    def to_json(self, path: Path, value: Any) -> Any:
        match value:
            case dict():
                return {name: self.to_json((*path, name), item) for name, item in value.items()}
            case list():
                return [self.to_json(path, item) for item in value]
            case str() if self._get_only_type(path) in _COLUMN_TYPES:
                return {"$string": value}  # to MongoDB, this differs from the id, date or number that it spells
            case None | str() | bool() | int() | float():
                return value
            case ObjectId() | UUID():
                return str(value)
            case datetime():
                return value.isoformat().replace("+00:00", "Z")
            case Decimal128():
                number = value.to_decimal()
                if number.is_finite() and Decimal(f"{float(number):.{_FLOAT_DIGITS}g}") == number:
                    return float(number)
                return str(number.normalize(create_decimal128_context()))
            case bytes():
                return value.hex()
        return json.loads(json_util.dumps(value))

    def to_bson(self, path: Path, value: Any) -> Any:
        """Give a value of a task's start row the type that its field has in the source. Raises ValueError."""
        if isinstance(value, dict):
            return {name: self.to_bson((*path, name), item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.to_bson(path, item) for item in value]
        kind = self._get_only_type(path) or (datetime if self._declared.get(path) == "instant" else None)
        if path not in self._types and isinstance(value, str) and ObjectId.is_valid(value):
            kind = ObjectId
        if value is None or kind not in _PARSERS:
            return float(value) if isinstance(value, Decimal) else value
        with suppress(InvalidId, ValueError, ArithmeticError):
            parsed = _PARSERS[kind](str(value))
            return parsed.replace(tzinfo=parsed.tzinfo or UTC) if kind is datetime else parsed
        raise ValueError(f"{'.'.join(path)} holds values of the type {kind.__name__}, and {value!r} is not one")

    def _get_only_type(self, path: Path) -> type | None:
        types = self._types.get(path, ())
        return next(iter(types)) if len(types) == 1 else None


def _find_column_type(values: Iterable[Any]) -> str | None:
    """Return the type of a field whose JSON would not show it, or None."""
    types = set(map(type, values))
    if Decimal128 in types and types <= {Decimal128, int, Int64, float}:
        return "number"
    return _COLUMN_TYPES.get(types.pop()) if len(types) == 1 else None
