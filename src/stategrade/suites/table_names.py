"""Find the table that a column name or a stored type name refers to, by the conventions of common ORMs."""

import re
from collections import defaultdict
from collections.abc import Iterable

from stategrade.core.changes import Row, Table
from stategrade.core.column_names import to_snake_case

CONTENT_TYPES = "django_content_type"
_ID_ENDING = re.compile(r"_(id|pk|uuid)$")
_IRREGULAR = {"people": "person", "children": "child", "men": "man", "women": "woman", "media": "medium"}


class TableNames:
    """Looks up the tables that have a single key column, by the singular or plural of their names."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self._exact: dict[str, list[Table]] = defaultdict(list)
        self._unprefixed: dict[str, list[Table]] = defaultdict(list)
        for table in tables:
            if len(table.key) == 1 and not table.is_service:
                name = _strip_schema(table.name)
                for spelling in _list_spellings(name):
                    self._exact[spelling].append(table)
                for spelling in _list_spellings(
                    name.partition("_")[2]
                ):  # without an application's name, as in desk_ticket
                    self._unprefixed[spelling].append(table)

    def find_by_column(self, table: Table, column: str) -> Table | None:
        """Return the table that a column such as `order_id` refers to. `parent_id` refers to its own table."""
        stem = _ID_ENDING.sub("", name := to_snake_case(column))
        if stem == name:
            return None
        parent = table if stem == "parent" and len(table.key) == 1 else self._find_unique(stem, table.name)
        if parent is None or (column in table.key and table.name in (parent.name, *parent.child_tables)):
            return None
        kinds = {parent.columns[parent.key[0]], table.columns[column]}
        return parent if len(kinds - {"any"}) <= 1 else None

    def find_by_type(self, stored: str) -> Table | None:
        """Return the table of a type such as `Ticket`, `Billing::Invoice`, `App\\Models\\Ticket` or `tickets`."""
        parts = [to_snake_case(part) for part in re.split(r"::|[\\./]", stored)]
        return self._find_unique("_".join(parts)) or self._find_unique(parts[-1])

    def find_by_content_type(self, content_type: Row) -> Table | None:
        """Return the table that a row of Django's content types stands for."""
        model = str(content_type.get("model"))
        return self._find_unique(f"{content_type.get('app_label')}_{model}") or self._find_unique(model)

    @staticmethod
    def hints_at(column: str, table: str) -> bool:
        """Return whether a column is named after the table, as `for_ticket` is."""
        return _ID_ENDING.sub("", column).rpartition("_")[2] in list_singulars(table)

    def _find_unique(self, name: str, near: str = "") -> Table | None:
        """Return the table of this name, if exactly one fits. A tie goes to the namespace of the table `near`."""
        squeezed = name.replace("_", "").lower()
        found = self._exact.get(squeezed) or self._unprefixed.get(squeezed, [])
        if len(found) > 1:  # the name is in several schemas or applications
            found = [table for table in found if _get_namespace(table.name) == _get_namespace(near)]
        return found[0] if len(found) == 1 else None


def find_type_column(table: Table, column: str) -> str | None:
    """Return the column that names the table of an id: `owner_type` for `owner_id`, or Django's content type."""
    stem = _ID_ENDING.sub("", to_snake_case(column))
    names = {to_snake_case(other): other for other in table.columns}
    wanted = [f"{stem}_{word}" for word in ("type", "kind", "table", "model", "class", "content_type_id", "type_id")]
    if stem.endswith("object"):
        wanted.append(f"{stem.removesuffix('object')}content_type_id")
    if stem in ("record", "row", "entity", "res") and stem != to_snake_case(column):
        wanted += ["table_name", "table"]
    return next((names[name] for name in wanted if name in names), None)


def list_singulars(table: str) -> set[str]:
    """Return the words that may name one row of the table."""
    return _list_spellings(_strip_schema(table).rpartition("_")[2])


def _strip_schema(table: str) -> str:
    return to_snake_case(table.rpartition(".")[2])


def _get_namespace(table: str) -> str:
    """Return the table's schema, or else the application prefix of its name."""
    return table.rpartition(".")[0] or table.partition("_")[0]


def _list_spellings(name: str) -> set[str]:
    """Return the name and its possible singular forms, without underscores."""
    head, _, last = name.rpartition("_")
    forms = {
        last,
        last.removesuffix("s"),
        last.removesuffix("es"),
        re.sub("ies$", "y", last),
        _IRREGULAR.get(last, last),
    }
    return {(head + form).replace("_", "") for form in forms if form}
