"""Columns that record that a row was written, and nothing about the business."""

import re
from collections.abc import Sequence

from stategrade.core.attempt import Finding

_NAME = re.compile(
    r"(sys|date|time)?(last)?(updated?|modified|modification|changed|edited)(at|on|by|byid|date|time|timestamp|ts|utc)+"
    r"|(sys|date|time|last)+(updated?|modified|changed|edited)|updated|modified"
    r"|(row|lock|record)version|etag|mtime|systemmodstamp"
)


def without_bookkeeping(findings: Sequence[Finding]) -> list[Finding]:
    """Leaves out those that another finding in the same row explains. For summaries, never for a verdict."""
    # A whole row that is missing has the key that it was to get, which may be that of another row.
    substantive = {_row_of(f) for f in findings if f.key and f.field is not None and not _is_bookkeeping(f)}
    return [finding for finding in findings if not (_is_bookkeeping(finding) and _row_of(finding) in substantive)]


def telling_fields(wrong: Sequence[str]) -> list[str]:
    """The same, for the wrong fields of one row."""
    return [field for field in wrong if not _has_such_a_name(field)] or list(wrong)


def _is_bookkeeping(finding: Finding) -> bool:
    return finding.field is not None and _has_such_a_name(finding.field)


def _has_such_a_name(field: str) -> bool:
    return _NAME.fullmatch(re.sub(r"[\W_]", "", field).lower()) is not None


def _row_of(finding: Finding) -> tuple[str, str]:
    return finding.table, repr(finding.key)  # a key may hold JSON, which has no hash
