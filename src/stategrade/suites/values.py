"""Gives a value in a task file the type of its column, or of its tool's parameter."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.core.errors import misspelling, unknown
from stategrade.core.io.yaml_files import Plain, untyped
from stategrade.core.limits import LONGEST_NUMBER
from stategrade.grading.conditions import ABSENT, Condition, Test, parsed_json
from stategrade.grading.values import NUMBER, NUMERIC, canonical, member, seconds_of

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def column_value(value: Any, column_type: ColumnType) -> Any:
    """The value as the database stores it. Raises ValueError if it does not fit."""
    if value is None:
        return None
    if column_type in ("json", "unordered"):
        return _json_text(value)
    if not isinstance(value, str):
        if column_type in ("text", "any", "verbatim"):
            raise ValueError("this column does not hold JSON; quote the value, or make it json under `types`")
        raise ValueError(f"expected a single value for this {column_type} column")
    match column_type:
        case "boolean" if value.lower() not in _BOOLEANS:
            raise ValueError(f"expected true or false, not {str(value)!r}")
        case "boolean":
            return int(_BOOLEANS[value.lower()])
        case "integer" | "number" | "float32":
            return int(value.lower() == "true") if value.lower() in ("true", "false") else _number(value)
        case "bytes":
            return bytes.fromhex(value[2:]) if value.startswith("\\x") else value.encode()
        case "any" | "instant" | "date":
            plain = untyped(value)
            return int(plain) if isinstance(plain, bool) else plain
    return str(value)


def _number(text: str) -> int | float | Decimal:
    try:
        number = Decimal(text)
        if number.is_finite() and abs(number.adjusted()) < 300:
            if number == int(number) and abs(number) < 2**63:
                return int(number)
            return float(number) if Decimal(repr(float(number))) == number else number
    except InvalidOperation:
        pass
    raise ValueError(f"expected a number, not {str(text)!r}")


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        try:
            json.loads(value)
        except ValueError:
            return json.dumps(value, ensure_ascii=False)
        except RecursionError:
            raise ValueError("this JSON is nested too deeply") from None
        return str(value)
    return _dumped(json_value(value))


def json_value(value: Any) -> Any:
    """Read YAML as JSON would be read, and keep every digit of a number."""
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(json_value, value)]
    plain = untyped(value)
    return Decimal(value) if isinstance(plain, float) and Decimal(repr(plain)) != Decimal(value) else plain


def _dumped(value: Any) -> str:
    """The json module cannot write a Decimal as a number."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dumped(key)}: {_dumped(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_dumped, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def argument_value(value: Any, schema: dict[str, Any], root: dict[str, Any]) -> Any:
    """The value as the JSON Schema wants it. What does not fit is left for the tool to refuse."""
    options = _options(schema, root, set()) or [{}]
    if isinstance(value, dict):
        known = next((option for option in options if option.get("type") == "object"), {})
        other = known.get("additionalProperties")
        properties, other = known.get("properties", {}), other if isinstance(other, dict) else {}
        return {key: argument_value(item, properties.get(key, other), root) for key, item in value.items()}
    if isinstance(value, list):
        known = next((option for option in options if option.get("type") == "array"), {})
        items = known.get("items", {})  # a list of schemas in older drafts
        schemas = [*items, *[{}] * len(value)] if isinstance(items, list) else [items] * len(value)
        schemas = known.get("prefixItems", []) + schemas
        return [argument_value(item, item_schema, root) for item, item_schema in zip(value, schemas, strict=False)]
    if not isinstance(value, Plain):
        return value
    types = {str(option.get("type")) for option in options} - {"null"}
    if types == {"string"}:
        return str(value)
    if types == {"boolean"}:
        return _BOOLEANS.get(value.lower(), str(value))
    if types <= {"integer", "number"} and value.isdecimal() and len(value) <= LONGEST_NUMBER:
        return int(value)
    return untyped(value)


def _options(schema: Any, root: dict[str, Any], followed: set[str]) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):  # `true` is a schema too
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        if reference in followed:  # references may go round
            return []
        followed.add(reference)
        target: Any = root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        return _options(target, root, followed)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return [option for choice in choices for option in _options(choice, root, followed)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    if "type" not in schema and "properties" in schema:
        return [schema | {"type": "object"}]
    if "type" not in schema and all(isinstance(choice, str) for choice in schema.get("enum") or [None]):
        return [{"type": "string"}]
    return [schema]


# MERGED: Reads the conditions that `values` may hold in place of a value, and paths such as `body.amount`.
OPERATORS = ("$any", "$contains", "$matches", "$in", "$between")
HOLDS_JSON: tuple[ColumnType, ...] = ("json", "unordered", "text", "any")


@dataclass(frozen=True, slots=True)
class StatedCondition:
    """A condition as a task file gives it."""

    column: str
    path: tuple[str, ...]
    written: Any

    def compiled(self, column_type: ColumnType, recorded: Callable[[Any], Any] = lambda value: value) -> Condition:
        """Raises ValueError. `recorded` spells a value of the column as its database does."""
        if self.path and self.written is None:
            test: Test | None = lambda value: value is None or value is ABSENT  # noqa: E731
        elif self.path:
            test = _json_test(self.written, ordered=column_type != "unordered")
        elif _operator(self.written):
            test = _test(self.written, column_type, lambda value: recorded(column_value(value, column_type)))
        else:
            inner = _json_test(self.written, ordered=column_type != "unordered")
            test = inner and (lambda cell: inner(parsed_json(cell)))
        return Condition(self.column, test, untyped(self.written), self.path)


def has_condition(value: Any) -> bool:
    """Return whether the value is a condition, or is JSON with one inside. Raises ValueError for a misspelt one."""
    if _operator(value):
        return True
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any([*map(has_condition, items)])


def _operator(value: Any) -> str | None:
    """Other keys that start with a dollar, such as `$ref`, are plain JSON."""
    if not isinstance(value, dict):
        return None
    if misspelt := misspelling([key for key in value if key.startswith("$")], OPERATORS, 0.75):
        raise ValueError(unknown("condition", misspelt[0], OPERATORS))
    named = [key for key in value if key in OPERATORS]
    if named and len(value) > 1:
        raise ValueError(f"{named[0]} has to be the only key of its condition")
    return named[0] if named else None


def _test(written: dict[str, Any], column_type: ColumnType | None, typed: Callable[[Any], Any]) -> Test | None:
    """`column_type` is None for a field inside JSON."""
    ((operator, operand),) = written.items()
    match operator:
        case "$any" if untyped(operand) is True:
            return None
        case "$any":
            raise ValueError("write {$any: true}, or else give the value")
        case "$contains" | "$matches" if column_type in (*NUMERIC, "boolean", "bytes"):
            raise ValueError(f"{operator} is for text, and this column is of the type {column_type}")
        case "$contains" | "$matches" if not isinstance(operand, str) or not operand:
            raise ValueError(f"{operator} takes some text; put it in quotes")
        case "$contains" | "$matches":
            return _text_test(operand if operator == "$matches" else re.escape(operand), column_type)
        case "$in" if isinstance(operand, list) and operand and not has_condition(operand):
            form = _json_form if column_type is None else lambda value: canonical(value, column_type)
            allowed = {form(typed(choice)) for choice in operand}
            return lambda value: form(value) in allowed
        case "$in":
            raise ValueError("$in takes a list of plain values, as in {$in: [open, hold]}")
    if not isinstance(operand, list) or len(operand) != 2 or not all(isinstance(end, str) for end in operand):
        raise ValueError("$between takes the lowest and the highest value, as in {$between: [10, 20]}")
    return _range_test(operand, column_type)


def _text_test(pattern: str, column_type: ColumnType | None) -> Test:
    try:
        search = re.compile(pattern).search
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if column_type in ("json", "unordered"):
        raise ValueError("this column holds JSON; name a field inside it, as in body.note")
    return lambda value: isinstance(value, str) and search(value) is not None


def _range_test(ends: list[str], column_type: ColumnType | None) -> Test:
    def number(value: Any) -> Decimal | None:
        form = _json_form(value) if column_type is None else canonical(value, "number")
        return form if isinstance(form, Decimal) else None

    numbers = sum(bool(NUMBER.fullmatch(end)) for end in ends)
    measure = number if numbers and column_type not in ("instant", "date") else seconds_of
    low, high = (measure(json_value(Plain(end))) for end in ends)
    if low is None or high is None or numbers == 1 or column_type in ("boolean", "bytes", "json", "unordered"):
        raise ValueError("$between is for numbers, dates and instants, and both its ends have to be of one kind")
    if low > high:
        raise ValueError("$between takes the lowest value first")
    return lambda value: (found := measure(value)) is not None and low <= found <= high


def _json_test(written: Any, *, ordered: bool) -> Test | None:
    if _operator(written):
        return _test(written, None, json_value)
    if not has_condition(written):
        wanted = member(json_value(written), ordered=ordered)
        return lambda value: value is not ABSENT and member(value, ordered=ordered) == wanted
    if isinstance(written, list) and not ordered:
        raise ValueError("a condition has no place of its own in a list that is `unordered`")
    tests = {key: _json_test(item, ordered=ordered) for key, item in _items(written).items()}

    def test(value: Any) -> bool:
        if type(value) is not type(written) or (items := _items(value)).keys() - tests.keys():
            return False
        return all(inner is None or inner(items.get(key, ABSENT)) for key, inner in tests.items())

    return test


def _items(container: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _json_form(value: Any) -> Any:
    return value if value is ABSENT else member(value)
