"""Make up calls to tools, with arguments from the task's records, to try what a solution does not call."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product
from typing import Any

from stategrade.audit.arguments import Argument
from stategrade.audit.plays import AuditedTask
from stategrade.core.changes import Row
from stategrade.core.column_names import to_snake_case
from stategrade.core.task import ToolStep

_SEARCH = re.compile(r"^q$|query|search|term|keyword|name", re.IGNORECASE)
_MAX_ENUM_COMBINATIONS = 12


def generate_probes(
    audited: AuditedTask, tool: str, usable: Callable[[Any], bool] = lambda value: True, terms: Sequence[str] = ()
) -> Iterator[ToolStep]:
    """Yield a call for each row that has a usable value for every required argument.

    A search tool is also called with each of `terms`.
    """
    if not _may_be_probed(audited, tool):
        return
    schema = audited.get_parameters(tool)
    properties = schema.get("properties", {})
    choices = {name: _find_choices(audited, properties.get(name, {})) for name in schema.get("required", ())}
    enum_names = [name for name in choices if choices[name]]
    needed = [name for name in choices if not choices[name]]
    # If the schema requires nothing, the tool often still needs one of its optional arguments.
    name_sets = [needed] if needed else [[], *([name] for name in properties if name not in choices)]
    seen: list[dict[str, Any]] = []
    for names in name_sets:
        searches = [{names[0]: term} for term in terms] if len(names) == 1 and _SEARCH.search(names[0]) else []
        for arguments in chain(searches, _find_arguments_in_records(audited, names)) if names else [{}]:
            if arguments not in seen and all(map(usable, arguments.values())):
                seen.append(arguments)
                for chosen in islice(product(*(choices[name] for name in enum_names)), _MAX_ENUM_COMBINATIONS):
                    given = arguments | dict(zip(enum_names, chosen, strict=True))
                    yield ToolStep(tool, given, by_user=audited.tools[tool].user)


def make_example_call(audited: AuditedTask, tool: str) -> list[ToolStep]:
    """Return a call with the examples in the tool's schema, or no call if a required argument has no example."""
    schema = audited.get_parameters(tool)
    examples = {name: schema.get("properties", {}).get(name, {}).get("examples") for name in schema.get("required", ())}
    if not _may_be_probed(audited, tool) or not all(isinstance(given, list) and given for given in examples.values()):
        return []
    return [ToolStep(tool, {name: given[0] for name, given in examples.items()}, by_user=audited.tools[tool].user)]


def _may_be_probed(audited: AuditedTask, tool: str) -> bool:
    spec = audited.tools[tool]
    return not (spec.irreversible or spec.ends_conversation or tool in audited.cache.tools_crashed_by_probes)


def _find_choices(audited: AuditedTask, schema: dict[str, Any]) -> list[Any]:
    """Return the values that an enum allows. If they name tables, return only the tables that have rows."""
    choices = Argument((), None, schema).choices
    tables = [f"_{table}".replace(".", "_") for table, rows in audited.audit_info.records.items() if rows]
    return [choice for choice in choices if any(table.endswith(f"_{choice}") for table in tables)] or choices


def _find_arguments_in_records(audited: AuditedTask, names: list[str]) -> Iterator[dict[str, Any]]:
    for table, rows in audited.audit_info.records.items():
        known = dict.fromkeys(column for row in rows for column in row)
        columns = {name: _find_column(to_snake_case(name), table, known) for name in names}
        if None not in columns.values():
            found = ({name: row.get(column or "") for name, column in columns.items()} for row in rows)
            yield from (arguments for arguments in found if None not in arguments.values())


def _find_column(name: str, table: str, columns: Row) -> str | None:
    """Return the column for an argument. For `order_id`, that is the column of that name or `orders.id`."""
    owner, _, own_name = name.rpartition("_")
    by_name = {to_snake_case(column): column for column in columns}
    is_own = owner and owner.removesuffix("y") in table.lower()
    return by_name.get(name) or (by_name.get(own_name) if is_own else None)
