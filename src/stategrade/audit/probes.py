"""Calls of the tools that a solution leaves alone, with arguments taken from the task's records."""

from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import Any

from stategrade.audit.arguments import Argument, snake_case
from stategrade.audit.plays import Subject
from stategrade.core.changes import Row
from stategrade.core.task import ToolStep

_MOST_CHOICES = 12  # combinations of a tool's enums


def probes_of(subject: Subject, tool: str, usable: Callable[[Any], bool] = lambda value: True) -> Iterator[ToolStep]:
    """A call for each row that has a usable value for every required argument."""
    spec, schema = subject.tools[tool], subject.parameters_of(tool)
    if spec.irreversible or spec.ends_conversation or tool in subject.lessons.broken_by_probes:
        return
    properties = schema.get("properties", {})
    choices = {name: Argument((name,), None, properties.get(name, {})).choices for name in schema.get("required", ())}
    listed = [name for name in choices if choices[name]]
    needed = [name for name in choices if not choices[name]]
    # Where nothing is required, one of the optional arguments often is.
    wanted = [needed] if needed else [[], *([name] for name in properties if name not in choices)]
    seen: list[dict[str, Any]] = []
    for names in wanted:
        for arguments in _from_records(subject, names) if names else [{}]:
            if arguments not in seen and all(map(usable, arguments.values())):
                seen.append(arguments)
                for chosen in islice(product(*(choices[name] for name in listed)), _MOST_CHOICES):
                    yield ToolStep(tool, arguments | dict(zip(listed, chosen, strict=True)))


def _from_records(subject: Subject, names: list[str]) -> Iterator[dict[str, Any]]:
    for table, rows in subject.dossier.records.items():
        known = dict.fromkeys(column for row in rows for column in row)
        columns = {name: _column_for(snake_case(name), table, known) for name in names}
        if None not in columns.values():
            found = ({name: row.get(column or "") for name, column in columns.items()} for row in rows)
            yield from (arguments for arguments in found if None not in arguments.values())


def _column_for(name: str, table: str, columns: Row) -> str | None:
    """`order_id` is the column of that name, or the `id` of `orders`."""
    owner, _, own_name = name.rpartition("_")
    by_name = {snake_case(column): column for column in columns}
    is_own = owner and owner.removesuffix("y") in table.lower()
    return by_name.get(name) or (by_name.get(own_name) if is_own else None)
