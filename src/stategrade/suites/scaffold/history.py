"""Recognise the tables in which an ORM's extension keeps each version of a row.

They grow with every write, so grading them would fail an agent that repeats an update or corrects itself.
"""

from collections.abc import Collection

from stategrade.core.changes import Table

_MARKS = (
    {"history_id", "history_date", "history_type"},  # django-simple-history
    {"pgh_id", "pgh_label"},  # django-pghistory
    {"rev", "revtype"},  # Hibernate Envers
    {"item_type", "item_id", "whodunnit"},  # PaperTrail
    {"auditable_type", "auditable_id", "audited_changes"},  # Audited
    {"rev", "revtstmp"},  # Envers' revisions
)
_CONTINUUM_VERSION = {"transaction_id", "operation_type"}
_CONTINUUM_TRANSACTION = {"id", "issued_at", "remote_addr", "user_id"}


def find_history_tables(tables: Collection[Table]) -> set[str]:
    """Return their names. A ledger may have Continuum's column names, so there the table's name must fit too."""
    columns = {table.name: {column.lower() for column in table.columns} for table in tables}
    versions = {
        name
        for name, own in columns.items()
        if own >= _CONTINUUM_VERSION and name.endswith("_version") and name.removesuffix("_version") in columns
    }
    transactions = {
        name
        for name, own in columns.items()
        if versions and name.rpartition(".")[2] == "transaction" and "issued_at" in own <= _CONTINUUM_TRANSACTION
    }
    return versions | transactions | {name for name, own in columns.items() if any(own >= m for m in _MARKS)}
