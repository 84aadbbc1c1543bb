"""Finds the table that a column's name or a stored type refers to, by the conventions of the common ORMs."""

import re
from collections import defaultdict
from collections.abc import Iterable

from stategrade.core.changes import Row, Table
from stategrade.core.names import snake_case

CONTENT_TYPES = "django_content_type"
_ID_ENDING = re.compile(r"_(id|pk|uuid)$")
_IRREGULAR = {"people": "person", "children": "child", "men": "man", "women": "woman", "media": "medium"}


class TableNames:
    def __init__(self, tables: Iterable[Table]) -> None:
        self._exact: dict[str, list[Table]] = defaultdict(list)
        self._unprefixed: dict[str, list[Table]] = defaultdict(list)
        for table in tables:
            if len(table.key) == 1:
                name = _bare(table.name)
                for spelling in _spellings(name):
                    self._exact[spelling].append(table)
                for spelling in _spellings(name.partition("_")[2]):  # without an application's name, as in desk_ticket
                    self._unprefixed[spelling].append(table)

    def of_column(self, table: Table, column: str) -> Table | None:
        """Return the table of `order_id`, or of `parent_id`, which is the column's own."""
        stem = _ID_ENDING.sub("", name := snake_case(column))
        if stem == name:
            return None
        parent = table if stem == "parent" and len(table.key) == 1 else self._one(stem, table.name)
        if parent is None or (column in table.key and table.name in (parent.name, *parent.heirs)):
            return None
        kinds = {parent.columns[parent.key[0]], table.columns[column]}
        return parent if len(kinds - {"any"}) <= 1 else None

    def of_type(self, stored: str) -> Table | None:
        """Return the table of a type such as `Ticket`, `Billing::Invoice`, `App\\Models\\Ticket` or `tickets`."""
        parts = [snake_case(part) for part in re.split(r"::|[\\./]", stored)]
        return self._one("_".join(parts)) or self._one(parts[-1])

    def of_model(self, content_type: Row) -> Table | None:
        """Return the table of a row of Django's content types."""
        model = str(content_type.get("model"))
        return self._one(f"{content_type.get('app_label')}_{model}") or self._one(model)

    @staticmethod
    def hints_at(column: str, table: str) -> bool:
        """Return whether a column is named after the table, as `for_ticket` is."""
        return _ID_ENDING.sub("", column).rpartition("_")[2] in singulars(table)

    def _one(self, name: str, near: str = "") -> Table | None:
        squeezed = name.replace("_", "").lower()
        found = self._exact.get(squeezed) or self._unprefixed.get(squeezed, [])
        if len(found) > 1:  # in several schemas or applications: that of the referring table
            found = [table for table in found if _home(table.name) == _home(near)]
        return found[0] if len(found) == 1 else None


def type_column_of(table: Table, column: str) -> str | None:
    """Return the column that says which table an id is of: `owner_type` for `owner_id`, or Django's content type."""
    stem = _ID_ENDING.sub("", snake_case(column))
    names = {snake_case(other): other for other in table.columns}
    wanted = [f"{stem}_{word}" for word in ("type", "kind", "table", "model", "class", "content_type_id", "type_id")]
    if stem.endswith("object"):
        wanted.append(f"{stem.removesuffix('object')}content_type_id")
    if stem in ("record", "row", "entity", "res") and stem != snake_case(column):
        wanted += ["table_name", "table"]
    return next((names[name] for name in wanted if name in names), None)


def singulars(table: str) -> set[str]:
    """Return what one row of the table may be called."""
    return _spellings(_bare(table).rpartition("_")[2])


def _bare(table: str) -> str:
    return snake_case(table.rpartition(".")[2])


def _home(table: str) -> str:
    return table.rpartition(".")[0] or table.partition("_")[0]


def _spellings(name: str) -> set[str]:
    """Return the name and what its singular may be, without underscores."""
    head, _, last = name.rpartition("_")
    forms = {
        last,
        last.removesuffix("s"),
        last.removesuffix("es"),
        re.sub("ies$", "y", last),
        _IRREGULAR.get(last, last),
    }
    return {(head + form).replace("_", "") for form in forms if form}
