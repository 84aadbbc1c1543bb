"""Regrade an attempt whose secrets were masked when it was stored.

A run file keeps no digest of a secret, so each value is recovered from where it came: the task's request, its starting
rows, or the tools. A value that cannot be recovered keeps its mask, which is enough to tell whether it changed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any
from uuid import UUID

from stategrade.core.attempt import Attempt
from stategrade.core.changes import Change, Row
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, Event, Note, list_messages
from stategrade.core.formatting import format_names
from stategrade.core.masking import MASK_PATTERN, mask_attempt, mask_value
from stategrade.core.protocols import AuditInfo, Sandbox, Suite, wait_for_late_writes
from stategrade.core.task import Task
from stategrade.episode.playback import repeat_call
from stategrade.grading.conditions import get_conditions
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.sandbox.attempt import AttemptSandbox

_PARTS_NOT_AFFECTING_TOOLS = {"checks", "settings", "judge", "policy"}
_SMALLEST_INTEGER = -32768  # fits a smallint, and cannot equal a real PIN


class Unmasker:
    """This regrades the attempts of one run. `before` and `after` describe the run before and after regrading."""

    def __init__(self, suite: Suite, tasks: Iterable[TaskInfo], before: RunInfo, after: RunInfo) -> None:
        self._runtime = suite.runtime
        self._get_column_types = suite.capabilities.get_column_types
        digests = {task.id: task.digest for task in suite.tasks}
        self._changed_tasks = {task.id for task in tasks if task.digest != digests[task.id]}
        self._changed_parts = {
            part for part, now in suite.digests.items() if before.identity.get(f"suite's {part}") != now
        }
        same_judge = before.judge == after.judge and before.state_only == after.state_only
        if not same_judge or before.settings != mask_value(after).settings:
            self._changed_parts.add("judge")
        self._audit_infos: dict[str, AuditInfo] = {}

    async def regrade(self, attempt: Attempt, task: Task, grade: Callable[[Attempt], Awaitable[Attempt]]) -> Attempt:
        """Unmask the attempt, pass it to `grade`, and mask the result again.

        If the verdict may depend on a lost value, keep the old verdict when nothing has changed, and otherwise raise
        `InfrastructureError`.
        """
        if not attempt.masks:
            return await grade(attempt)
        values = _SecretValues(attempt.masks)
        try:
            unmasked = await self._unmask(attempt, task, values)
            regraded = await grade(replace(unmasked, changes=self._substitute_masks(unmasked.changes, values)))
            await self._require_certain_verdict(
                replace(regraded, events=unmasked.events, changes=unmasked.changes), task, values
            )
        except InfrastructureError:
            if self._changed_parts or task.id in self._changed_tasks:
                raise
            return attempt
        return mask_attempt(replace(regraded, events=attempt.events, changes=attempt.changes), values.by_value)

    async def _unmask(self, attempt: Attempt, task: Task, values: _SecretValues) -> Attempt:
        events, changes = list(attempt.events), attempt.changes
        if (request := list_messages(events)[:1]) and values.has_masks(request) and task.has_fixed_request:
            if task.id in self._changed_tasks or not values.learn(request[0].text, task.request):
                raise _lost_secret_error("its request, which may have changed since")
            events[events.index(request[0])] = replace(request[0], text=task.request)
        if any(values.has_masks(change.before) for change in changes):
            async with self._runtime.sandbox(task) as sandbox:
                if isinstance(sandbox, AttemptSandbox):
                    changes = await _unmask_from_starting_rows(changes, sandbox, values)
        events, changes = values.fill(events), values.fill(changes)
        if (
            values.has_masks([_events_for_grading(events), changes])
            and self._changed_parts <= _PARTS_NOT_AFFECTING_TOOLS
        ):
            async with self._runtime.sandbox(task) as sandbox:
                events, changes = await _unmask_by_replay(events, changes, sandbox, values)
        if tables := sorted({change.table for change in changes if values.has_masks(change.before)}):
            raise _lost_secret_error(
                f"a changed row of {format_names(tables)}, which cannot be found in the task's start"
            )
        return replace(attempt, events=events, changes=changes)

    def _substitute_masks(self, changes: list[Change], values: _SecretValues) -> list[Change]:
        """Replace each mask that does not fit its column's type with a made-up value that does."""
        get_types = self._get_column_types
        if get_types is None or not values.has_masks(changes):
            return changes

        def substitute_row(table: str, row: Row) -> Row:
            types = get_types(table)
            return {column: values.substitute(value, types.get(column, "").lower()) for column, value in row.items()}

        return [
            replace(c, key=substitute_row(c.table, c.key), after=c.after and substitute_row(c.table, c.after))
            for c in changes
        ]

    async def _require_certain_verdict(self, attempt: Attempt, task: Task, values: _SecretValues) -> None:
        """Raise `InfrastructureError` if grading may have read a value that is still masked."""
        if not values.has_masks([_events_for_grading(attempt.events), attempt.changes]):
            return
        if self._get_column_types is None:  # its own grader may read anything
            raise _lost_secret_error("what its test reads")
        cells = {
            (change.table, column)
            for change in attempt.changes
            for column, value in (change.after or {}).items()
            if values.has_masks(value)
        }
        if cells and task.id not in self._audit_infos:
            self._audit_infos[task.id] = await self._runtime.audit_info(task)
        if required := sorted(".".join(cell) for cell in cells if _requires_value(self._audit_infos[task.id], *cell)):
            raise _lost_secret_error(f"{format_names(required)}, whose value the task requires")
        if not attempt.findings and (readers := [check.name for check in attempt.checks if check.kind != "agent"]):
            raise _lost_secret_error(f"what {format_names(readers)} may read")


class _SecretValues:
    """This holds the values that have been recovered for an attempt's masks."""

    def __init__(self, masks: Iterable[str]) -> None:
        self._masks = set(masks)
        self.by_mask: dict[str, Any] = {}
        self.by_value: dict[str, str] = {}

    def has_masks(self, value: Any) -> bool:
        return not self._masks.isdisjoint(MASK_PATTERN.findall(repr(value)))

    def learn(self, stored: Any, actual: Any) -> bool:
        """Record the values in `actual`, if it equals `stored` with a distinct value in place of each mask.

        Return whether it does, and agrees with the values that are already known.
        """
        pairs: list[tuple[str, Any]] = []
        if not self._match(stored, actual, pairs):
            return False
        by_mask, by_value = dict(pairs), {str(value): mask for mask, value in pairs}
        for mask, value in pairs:
            if str(self.by_mask.get(mask, by_mask[mask])) != str(value):
                return False
            if self.by_value.get(str(value), by_value[str(value)]) != mask:
                return False
        self.by_mask |= by_mask
        self.by_value |= by_value
        return True

    def fill(self, value: Any) -> Any:
        """Return `value` with each known mask replaced, at any depth."""
        if isinstance(value, str):
            return (
                self.by_mask[value]
                if value in self.by_mask
                else MASK_PATTERN.sub(lambda m: self._fill_in_text(m[0]), value)
            )
        if isinstance(value, dict):
            return {self.fill(key): self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if is_dataclass(value) and not isinstance(value, type | Note):
            return replace(value, **{field.name: self.fill(getattr(value, field.name)) for field in fields(value)})
        return value

    def substitute(self, cell: Any, sql_type: str) -> Any:
        """Replace a mask with a made-up value of the column's type. Different masks get different values."""
        mask = cell.get("hex") if isinstance(cell, dict) else cell
        if not isinstance(mask, str) or mask not in self._masks:
            return cell
        number = int(mask.strip("*[]") or 0)
        if isinstance(cell, dict):
            value: str | int = mask.encode().hex()
        elif sql_type == "uuid":
            value = str(UUID(int=number + 1))
        elif re.search("int|numeric|decimal", sql_type):
            value = _SMALLEST_INTEGER + number
        else:
            return cell
        self.by_value[str(value)] = mask
        return {"hex": value} if isinstance(cell, dict) else value

    def _fill_in_text(self, mask: str) -> str:
        """Return the value for a mask inside longer text. Keep the mask if the text may have escaped the value."""
        value = self.by_mask.get(mask)
        is_plain = isinstance(value, str) and value.isascii() and value.isprintable() and not {'"', "\\"} & set(value)
        return str(value) if is_plain else mask

    def _match(self, stored: Any, actual: Any, pairs: list[tuple[str, Any]]) -> bool:
        """Return whether `actual` matches `stored`, and append each mask with its value to `pairs`."""
        if isinstance(stored, Change) and isinstance(actual, Change):
            stored, actual = ([c.table, c.key, c.before, c.after] for c in (stored, actual))
        if isinstance(stored, dict) and isinstance(actual, dict):
            return stored.keys() == actual.keys() and all(self._match(stored[k], actual[k], pairs) for k in stored)
        if isinstance(stored, list) and isinstance(actual, list):
            both = zip(stored, actual, strict=False)
            return len(stored) == len(actual) and all(self._match(one, other, pairs) for one, other in both)
        if isinstance(stored, str) and stored in self._masks and actual is not None:
            pairs.append((stored, actual))
            return True
        if isinstance(stored, str) and isinstance(actual, str):
            return self._match_text(stored, actual, pairs)
        return bool(stored == actual)

    def _match_text(self, stored: str, actual: str, pairs: list[tuple[str, Any]]) -> bool:
        masks = [match for match in MASK_PATTERN.finditer(stored) if match[0] in self._masks]
        if not masks:
            return stored == actual
        if not actual.startswith(stored[: (position := masks[0].start())]):
            return False
        for mask, following in zip(masks, [*masks[1:], None], strict=True):
            text = stored[mask.end() : following.start() if following else None]
            end = actual.find(text, position + 1) if following else len(actual) - len(text)
            if end <= position or not actual.startswith(text, end):
                return False
            if "\\" not in (value := actual[position:end]):  # With a backslash, it may be an escaped form.
                pairs.append((mask[0], value))
            position = end + len(text)
        return True


def _lost_secret_error(place: str) -> InfrastructureError:
    return InfrastructureError("task", f"a run file keeps no secrets, and there was one in {place}; run it again")


def _events_for_grading(events: Iterable[Event]) -> list[Event]:
    """Return the events without notes and without each call's changes, which only explain a verdict."""
    return [replace(e, changes=None) if isinstance(e, Call) else e for e in events if not isinstance(e, Note)]


async def _unmask_from_starting_rows(
    changes: list[Change], sandbox: AttemptSandbox, values: _SecretValues
) -> list[Change]:
    """Restore the old values of each changed row from the task's starting rows, if only one row fits."""
    indexes: dict[str, dict[str, list[Row]]] = {}
    found = []
    for change in changes:
        if (before := change.before) is not None and values.has_masks(before):
            plain = [column for column, value in before.items() if not values.has_masks(value)]
            where = {column: value for column, value in change.key.items() if column in plain}
            if (query := repr([change.table, where, plain])) not in indexes:
                indexes[query] = defaultdict(list)
                for row in await sandbox.serial.call(sandbox.copy.rows, change.table, where):
                    indexes[query][repr([*map(row.get, plain)])].append(row)
            rows = indexes[query][repr([before[column] for column in plain])]
            if rows and all(row == rows[0] for row in rows) and values.learn(before, rows[0]):
                start = rows[0]
                after = change.after and {c: start[c] if v == before[c] else v for c, v in change.after.items()}
                change = replace(change, before=start, after=after)
        found.append(change)
    return found


async def _unmask_by_replay(
    events: list[Event], changes: list[Change], sandbox: Sandbox, values: _SecretValues
) -> tuple[list[Event], list[Change]]:
    """Replay the calls while their arguments are known, and recover the secrets that the tools return or write."""
    events = list(events)
    for position, call in enumerate(events):
        if not isinstance(call, Call):
            continue
        for sent in call.executed_calls:
            arguments, forms = values.fill(sent.arguments), values.fill(call.forms)
            if values.has_masks([arguments, *(form.values for form in forms or ())]):
                return values.fill(events), values.fill(changes)
            if not (call.error and call.changes == []):
                result = await repeat_call(sandbox, replace(sent, arguments=arguments), forms)
                if result and values.has_masks(call.result) and values.learn(call.result, result.text):
                    events[position] = replace(call, result=result.text)
    await wait_for_late_writes(sandbox)
    replayed = await sandbox.changes()
    return values.fill(events), replayed if values.learn(changes, replayed) else values.fill(changes)


def _requires_value(audit_info: AuditInfo, table: str, column: str) -> bool:
    """Return whether an accepted outcome requires a particular value in the column.

    It does not if the column may hold any value, or only has to stay unchanged.
    """
    schema = audit_info.schema[table]
    if not schema.graded or column in schema.ignored | schema.generated:
        return False
    for change in (change for end in audit_info.outcomes for change in end.required or () if change.table == table):
        if conditions := [condition for condition in get_conditions(change) if condition.column == column]:
            if any(condition.test for condition in conditions):
                return True
        elif change.after is not None and change.after.get(column) not in (None, (change.before or {}).get(column)):
            return True
    return False
