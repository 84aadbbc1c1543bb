"""Calls of the tools that a solution leaves alone, with arguments taken from the task's records."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product
from typing import Any

from stategrade.audit.arguments import Argument
from stategrade.audit.plays import Subject
from stategrade.core.changes import Row
from stategrade.core.names import snake_case
from stategrade.core.task import ToolStep

_SEARCH = re.compile(r"^q$|query|search|term|keyword|name", re.IGNORECASE)
_MOST_CHOICES = 12  # combinations of a tool's enums


def probes_of(
    subject: Subject, tool: str, usable: Callable[[Any], bool] = lambda value: True, terms: Sequence[str] = ()
) -> Iterator[ToolStep]:
    """A call for each row that has a usable value for every required argument. A search is also tried with `terms`."""
    if not _may_be_probed(subject, tool):
        return
    schema = subject.parameters_of(tool)
    properties = schema.get("properties", {})
    choices = {name: _choices(subject, properties.get(name, {})) for name in schema.get("required", ())}
    listed = [name for name in choices if choices[name]]
    needed = [name for name in choices if not choices[name]]
    # Where nothing is required, one of the optional arguments often is.
    wanted = [needed] if needed else [[], *([name] for name in properties if name not in choices)]
    seen: list[dict[str, Any]] = []
    for names in wanted:
        searches = [{names[0]: term} for term in terms] if len(names) == 1 and _SEARCH.search(names[0]) else []
        for arguments in chain(searches, _from_records(subject, names)) if names else [{}]:
            if arguments not in seen and all(map(usable, arguments.values())):
                seen.append(arguments)
                for chosen in islice(product(*(choices[name] for name in listed)), _MOST_CHOICES):
                    given = arguments | dict(zip(listed, chosen, strict=True))
                    yield ToolStep(tool, given, by_user=subject.tools[tool].user)


def example_of(subject: Subject, tool: str) -> list[ToolStep]:
    """A call with the examples in the tool's schema, if there is one for every required argument."""
    schema = subject.parameters_of(tool)
    examples = {name: schema.get("properties", {}).get(name, {}).get("examples") for name in schema.get("required", ())}
    if not _may_be_probed(subject, tool) or not all(isinstance(given, list) and given for given in examples.values()):
        return []
    return [ToolStep(tool, {name: given[0] for name, given in examples.items()}, by_user=subject.tools[tool].user)]


def _may_be_probed(subject: Subject, tool: str) -> bool:
    spec = subject.tools[tool]
    return not (spec.irreversible or spec.ends_conversation or tool in subject.lessons.broken_by_probes)


def _choices(subject: Subject, schema: dict[str, Any]) -> list[Any]:
    """Of choices that name tables, those that have rows."""
    choices = Argument((), None, schema).choices
    tables = [f"_{table}".replace(".", "_") for table, rows in subject.audit_info.records.items() if rows]
    return [choice for choice in choices if any(table.endswith(f"_{choice}") for table in tables)] or choices


def _from_records(subject: Subject, names: list[str]) -> Iterator[dict[str, Any]]:
    for table, rows in subject.audit_info.records.items():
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
