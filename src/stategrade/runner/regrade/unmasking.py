"""Regrades an attempt whose secrets were masked when it was stored.

A run file keeps no digest of a secret, so values are found again where they came from: the task's request, its
starting rows, and the tools. A value that is not found keeps its mask, which is enough to tell whether it changed.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any
from uuid import UUID

from stategrade.core.attempt import Attempt
from stategrade.core.changes import Change, Row
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, Event, Note, messages_in
from stategrade.core.masking import MASKS, masked, masked_attempt
from stategrade.core.phrases import some
from stategrade.core.protocols import AuditInfo, Sandbox, Suite, settle
from stategrade.core.task import Task
from stategrade.grading.conditions import conditions_of
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.suites.runtime import FolderRuntime

_ONLY_GRADING = {"checks", "settings", "judge", "policy"}
_SMALLEST_INTEGER = -32768  # of a smallint; no PIN is negative


class _Values:
    """Holds the values that have been found for an attempt's masks."""

    def __init__(self, masks: Iterable[str]) -> None:
        self._masks = set(masks)
        self.by_mask: dict[str, Any] = {}
        self.by_value: dict[str, str] = {}

    def masks_in(self, value: Any) -> bool:
        return not self._masks.isdisjoint(MASKS.findall(repr(value)))

    def learn(self, stored: Any, actual: Any) -> bool:
        """Take the values from `actual`, if it is `stored` with a different value for each mask."""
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

    def filled(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.by_mask[value] if value in self.by_mask else MASKS.sub(lambda m: self._inside(m[0]), value)
        if isinstance(value, dict):
            return {self.filled(key): self.filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item) for item in value]
        if is_dataclass(value) and not isinstance(value, type | Note):
            return replace(value, **{field.name: self.filled(getattr(value, field.name)) for field in fields(value)})
        return value

    def stand_in(self, cell: Any, sql_type: str) -> Any:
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

    def _inside(self, mask: str) -> str:
        """Leave a value masked if the text around it may have spelt it with escapes."""
        value = self.by_mask.get(mask)
        is_plain = isinstance(value, str) and value.isascii() and value.isprintable() and not {'"', "\\"} & set(value)
        return str(value) if is_plain else mask

    def _match(self, stored: Any, actual: Any, pairs: list[tuple[str, Any]]) -> bool:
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
        masks = [match for match in MASKS.finditer(stored) if match[0] in self._masks]
        if not masks:
            return stored == actual
        if not actual.startswith(stored[: (position := masks[0].start())]):
            return False
        for mask, following in zip(masks, [*masks[1:], None], strict=True):
            text = stored[mask.end() : following.start() if following else None]
            end = actual.find(text, position + 1) if following else len(actual) - len(text)
            if end <= position or not actual.startswith(text, end):
                return False
            if "\\" not in (value := actual[position:end]):  # else this is only one spelling of it
                pairs.append((mask[0], value))
            position = end + len(text)
        return True


class Unmasking:
    """Regrades the attempts of one run. `before` and `after` describe it as it was last graded, and as it will be."""

    def __init__(self, suite: Suite, tasks: Iterable[TaskInfo], before: RunInfo, after: RunInfo) -> None:
        self._backend, today = suite.runtime, {task.id: task.digest for task in suite.tasks}
        self._changed_tasks = {task.id for task in tasks if task.digest != today[task.id]}
        self._changed = {part for part, now in suite.digests.items() if before.identity.get(f"suite's {part}") != now}
        if (before.judge, before.state_only, before.settings) != (
            after.judge,
            after.state_only,
            masked(after).settings,
        ):
            self._changed.add("judge")
        self._dossiers: dict[str, AuditInfo] = {}

    async def regraded(self, attempt: Attempt, task: Task, grade: Callable[[Attempt], Awaitable[Attempt]]) -> Attempt:
        """Raise `InfrastructureError` if the verdict may depend on a value that is gone, unless the old verdict still holds."""
        if not attempt.masks:
            return await grade(attempt)
        values = _Values(attempt.masks)
        try:
            unmasked = await self._unmasked(attempt, task, values)
            again = await grade(replace(unmasked, changes=self._with_stand_ins(unmasked.changes, values)))
            await self._require_decided(replace(again, events=unmasked.events, changes=unmasked.changes), task, values)
        except InfrastructureError:
            if self._changed or task.id in self._changed_tasks:
                raise
            return attempt
        return masked_attempt(replace(again, events=attempt.events, changes=attempt.changes), values.by_value)

    async def _unmasked(self, attempt: Attempt, task: Task, values: _Values) -> Attempt:
        events, changes = list(attempt.events), attempt.changes
        if (request := messages_in(events)[:1]) and values.masks_in(request) and task.fill is None:
            if task.id in self._changed_tasks or not values.learn(request[0].text, task.request):
                raise _gone("its request, which may have changed since")
            events[events.index(request[0])] = replace(request[0], text=task.request)
        if any(values.masks_in(change.before) for change in changes):
            async with self._backend.sandbox(task) as sandbox:
                if isinstance(sandbox, AttemptSandbox):
                    changes = await _with_starting_rows(changes, sandbox, values)
        events, changes = values.filled(events), values.filled(changes)
        if values.masks_in([_graded(events), changes]) and self._changed <= _ONLY_GRADING:
            async with self._backend.sandbox(task) as sandbox:
                events, changes = await _with_replayed_calls(events, changes, sandbox, values)
        if tables := sorted({change.table for change in changes if values.masks_in(change.before)}):
            raise _gone(f"a changed row of {some(tables)}, which cannot be found in the task's start")
        return replace(attempt, events=events, changes=changes)

    def _with_stand_ins(self, changes: list[Change], values: _Values) -> list[Change]:
        """Replace each mask that does not fit its column's type with a value that does, and that is as distinct."""
        if not (isinstance(self._backend, FolderRuntime) and values.masks_in(changes)):
            return changes
        declared = self._backend.sandboxes.store.declared

        def fitted(table: str, row: Row) -> Row:
            types = declared[table].types if table in declared else {}
            return {column: values.stand_in(value, types.get(column, "").lower()) for column, value in row.items()}

        return [replace(c, key=fitted(c.table, c.key), after=c.after and fitted(c.table, c.after)) for c in changes]

    async def _require_decided(self, attempt: Attempt, task: Task, values: _Values) -> None:
        if not values.masks_in([_graded(attempt.events), attempt.changes]):
            return
        if not isinstance(self._backend, FolderRuntime):
            raise _gone("what its test reads")
        cells = {
            (change.table, column)
            for change in attempt.changes
            for column, value in (change.after or {}).items()
            if values.masks_in(value)
        }
        if cells and task.id not in self._dossiers:
            self._dossiers[task.id] = await self._backend.audit_info(task)
        if required := sorted(".".join(cell) for cell in cells if _requires_value(self._dossiers[task.id], *cell)):
            raise _gone(f"{some(required)}, whose value the task requires")
        if not attempt.findings and (readers := [check.name for check in attempt.checks if check.kind != "agent"]):
            raise _gone(f"what {some(readers)} may read")


def _gone(place: str) -> InfrastructureError:
    return InfrastructureError("task", f"a run file keeps no secrets, and there was one in {place}; run it again")


def _graded(events: Iterable[Event]) -> list[Event]:
    """Leave out the notes, and the changes of single calls, which only explain a verdict."""
    return [replace(e, changes=None) if isinstance(e, Call) else e for e in events if not isinstance(e, Note)]


async def _with_starting_rows(changes: list[Change], sandbox: AttemptSandbox, values: _Values) -> list[Change]:
    """Give each changed row the values that it had at the start, if only one row of the start fits."""
    indexes: dict[str, dict[str, list[Row]]] = {}
    found = []
    for change in changes:
        if (before := change.before) is not None and values.masks_in(before):
            plain = [column for column, value in before.items() if not values.masks_in(value)]
            where = {column: value for column, value in change.key.items() if column in plain}
            if (query := repr([change.table, where, plain])) not in indexes:
                indexes[query] = defaultdict(list)
                for row in await sandbox.lane.call(sandbox.copy.rows, change.table, where):
                    indexes[query][repr([*map(row.get, plain)])].append(row)
            rows = indexes[query][repr([before[column] for column in plain])]
            if rows and all(row == rows[0] for row in rows) and values.learn(before, start := rows[0]):
                after = change.after and {c: start[c] if v == before[c] else v for c, v in change.after.items()}
                change = replace(change, before=start, after=after)
        found.append(change)
    return found


async def _with_replayed_calls(
    events: list[Event], changes: list[Change], sandbox: Sandbox, values: _Values
) -> tuple[list[Event], list[Change]]:
    """Make the calls again, for as long as their arguments are known, and take the secrets that the tools give."""
    tools, events = {tool.name for tool in (*sandbox.tools, *sandbox.user_tools)}, list(events)
    for position, call in enumerate(events):
        for sent in call.as_run if isinstance(call, Call) else ():
            if values.masks_in(arguments := values.filled(sent.arguments)):
                return values.filled(events), values.filled(changes)
            if isinstance(call, Call) and sent.tool in tools and not (call.error and call.changes == []):
                result = await sandbox.call(sent.tool, arguments)
                if values.masks_in(call.result) and values.learn(call.result, result.text):
                    events[position] = replace(call, result=result.text)
    await settle(sandbox)
    replayed = await sandbox.changes()
    return values.filled(events), replayed if values.learn(changes, replayed) else values.filled(changes)


def _requires_value(audit_info: AuditInfo, table: str, column: str) -> bool:
    """Return whether a right end state says more about the column than that it may change, or has to stay."""
    schema = audit_info.schema[table]
    if not schema.graded or column in schema.ignored | schema.generated:
        return False
    for change in (change for end in audit_info.ends for change in end.required or () if change.table == table):
        if conditions := [condition for condition in conditions_of(change) if condition.column == column]:
            if any(condition.test for condition in conditions):
                return True
        elif change.after is not None and change.after.get(column) not in (None, (change.before or {}).get(column)):
            return True
    return False
