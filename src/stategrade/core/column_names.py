"""Guess the purpose of a column or an argument from its name."""

import re
from collections.abc import Sequence
from functools import lru_cache

from stategrade.core.attempt import Finding

CODE_PARAMETERS = frozenset({"sql", "query", "statement", "command", "code", "script"})  # of tools that run anything
_NOTE = re.compile(r"(^|_)(notes?|comments?|remarks?|memo|summary)$")
_PROSE = re.compile(
    r"(^|_)(reason|description|details|message|subject|body|text|justification|explanation|rationale|narrative"
    r"|feedback|resolution|why|instructions)$"
)
_ID = re.compile(r"(^|_)(ids?|number|no|code|pin|ref|reference|sku|key|token)$")
_SERIAL = re.compile(r"(^|_)(id|number|num|no|nr|ref|reference|position|rank|seq|sequence|sort_order|ordinal)$")
_TIME = re.compile(r"_(at|on|ts)$|(^|_)(date|time|timestamp|datetime)(_|$)")
_CREATED = re.compile(
    r"(date_?|time_?|sys_)?(created|inserted)(_?(at|on|time|date|ts))?|creat(e|ion)_?(time|date)|date_add|ctime"
)
_UPDATED = re.compile(
    r"(last_?|date_?|time_?|sys_|post_)?(updated|modified|changed)(_?(at|on|time|date|ts|gmt|utc))?"
    r"|last_update|(update|modify|modification)_?(time|date)|write_date|date_upd|mtime"
)
# Bookkeeping columns record only that a row was written, and nothing about the business.
_BOOKKEEPING = re.compile(
    r"(sys|date|time)?(last)?(updated?|modified|modification|changed|edited)(at|on|by|byid|date|time|timestamp|ts|utc)+"
    r"|(sys|date|time|last)+(updated?|modified|changed|edited)|updated|modified"
    r"|(row|lock|record)version|etag|mtime|systemmodstamp"
)


@lru_cache(4096)
def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|[ -]", "_", name).lower()


def is_note_name(name: str) -> bool:
    """Return whether the name almost always means free text."""
    return bool(_NOTE.search(to_snake_case(name)))


def is_prose_name(name: str) -> bool:
    """Return whether the name is often used for free text. A `reason` may also be a code."""
    return is_note_name(name) or bool(_PROSE.search(to_snake_case(name)))


def is_id_name(name: str) -> bool:
    return bool(_ID.search(to_snake_case(name)))


def is_serial_name(name: str) -> bool:
    """Return whether the name often means a number that rows are given in sequence."""
    return bool(_SERIAL.search(to_snake_case(name)))


def is_time_name(name: str) -> bool:
    return bool(_TIME.search(to_snake_case(name))) or is_write_time_name(name)


def is_write_time_name(name: str) -> bool:
    """Return whether the name means the time when a row was created or last changed."""
    return bool(_CREATED.fullmatch(to_snake_case(name))) or is_update_time_name(name)


def is_update_time_name(name: str) -> bool:
    return bool(_UPDATED.fullmatch(to_snake_case(name)))


def drop_bookkeeping_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Drop findings about columns such as `updated_at` if the same row has a finding about another column.

    Use this for summaries only, never for a verdict.
    """
    # Findings about whole rows do not count: a missing row has its expected key, which another row may have taken.
    substantive = {_row_identity(f) for f in findings if f.key and f.field is not None and not _is_bookkeeping(f)}
    return [finding for finding in findings if not (_is_bookkeeping(finding) and _row_identity(finding) in substantive)]


def drop_bookkeeping_fields(wrong: Sequence[str]) -> list[str]:
    """Drop columns such as `updated_at` from the wrong fields of one row, unless nothing else is wrong."""
    return [field for field in wrong if not _is_bookkeeping_name(field)] or list(wrong)


def _is_bookkeeping(finding: Finding) -> bool:
    return finding.field is not None and _is_bookkeeping_name(finding.field)


def _is_bookkeeping_name(field: str) -> bool:
    return _BOOKKEEPING.fullmatch(re.sub(r"[\W_]", "", field).lower()) is not None


def _row_identity(finding: Finding) -> tuple[str, str]:
    return finding.table, repr(finding.key)  # a key may hold JSON, which is not hashable
