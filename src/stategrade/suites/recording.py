"""Writes what was played as a task file."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from stategrade.core.attempt import Attempt, Span
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import BadInput
from stategrade.core.events import Call, Message, calls_in
from stategrade.core.io.outputs import OutputKind, check_output, write_output
from stategrade.core.io.text import read_text
from stategrade.core.io.yaml_files import Document, Plain, untyped
from stategrade.core.io.yaml_values import invites_a_slip
from stategrade.core.labels import LONG_ID, part_with
from stategrade.core.phrases import change_text
from stategrade.core.protocols import Suite, ToolResult
from stategrade.core.task import Task, ToolStep
from stategrade.grading.graph import graded_part
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.free_text import free_declared_text, settle_text
from stategrade.suites.required.rows import rows_of
from stategrade.suites.required.solution import Play, PlayedCall
from stategrade.suites.runtime import FolderRuntime
from stategrade.suites.secret_values import SECRET_LABEL, with_secrets_labelled

END_STATE_KEYS = ("expect", "solution", "either")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _plain(dumper: _Dumper, value: Plain) -> yaml.Node:
    tag = dumper.resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    return dumper.represent_scalar(tag, str(value))


def _text(dumper: _Dumper, value: str) -> yaml.Node:
    if not {"\x85", "\u2028", "\u2029"}.isdisjoint(value):  # line breaks to YAML, which only an escape keeps
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"')
    looks_typed = untyped(Plain(value)) != value or invites_a_slip(value)
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, "'" if looks_typed else None)


_Dumper.add_representer(Plain, _plain)
_Dumper.add_representer(str, _text)


def _yaml(data: dict[str, Any], flow: bool | None) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=120)


@dataclass(frozen=True)
class Recording:
    file: Path
    head: str  # all of the task but its end state
    is_draft: bool  # it had no end state, so the play has no verdict
    backend: FolderRuntime
    task: Task

    def free_text(self, attempt: Attempt) -> list[str]:
        """Return the columns that were filled with words which no agent could be expected to repeat."""
        calls = [
            PlayedCall(ToolStep(call.tool, call.arguments), ToolResult(call.result, call.error, call.changes))
            for call in calls_in(attempt.events)
        ]
        play, rules = Play(calls, attempt.changes, Span(0, 0)), self.backend.rules[self.task.id]
        context, rows = TaskContext(self.backend.context(), self.task, rules, play), rows_of(attempt.changes, "")
        free_declared_text(self.backend.schema, rows, context)
        graded = settle_text(self.backend.schema, rows, context)
        return list(graded.columns) if graded else []

    def required_changes(self, attempt: Attempt) -> list[str]:
        """Describe each change that the task is about to require, without what is not graded."""
        free = {*self.free_text(attempt), *map(".".join, self.backend.rules[self.task.id].free_text)}
        lines = []
        for change in attempt.changes:
            table = self.backend.schema[change.table]
            before, after = (row and graded_part(table, row) for row in (change.before, change.after))
            for column in after or ():
                is_free = column in table.free_text or f"{table.name}.{column}" in free
                if after and is_free and after[column] != (before or {}).get(column):
                    after[column] = "(any wording)"
            if table.graded and before != after and not (table.append_only and before is None):
                lines.append(change_text(Change(change.table, change.key, before, after)))
        return lines

    def save(self, attempt: Attempt) -> None:
        shown, head = with_secrets_labelled(attempt, self.head, self.file, self.required_changes), self.head
        steps = list(_steps(shown, self.backend.schema, self.backend.sandboxes.store.repeatable))
        if (free := self.free_text(attempt)) and "free_text" not in self.backend.rules[self.task.id].written:
            head += _yaml({"free_text": free}, None)
        text = head + (_yaml({"solution": steps}, False) if steps else "solution: []\n")
        try:
            write_output(self.file, _draft_kind(self.head), text)
        except BadInput as problem:
            print(text, file=sys.stderr)
            raise BadInput(f"{problem}. The task is printed above") from None


def _draft_kind(head: str) -> OutputKind:
    """Describe the one file that a recording may replace: the draft as it was read, with no edit made meanwhile."""
    return OutputKind("the draft that was played", lambda file: read_text(file).rstrip("\n") == head.rstrip("\n"))


def begin_recording(suite: Suite, task: Task, file: Path) -> Recording:
    """Refuses before anything is played. The only file that it writes to again is the task's own draft."""
    if not isinstance(suite.runtime, FolderRuntime):
        raise BadInput(f"{suite.name}: --record writes task files, and only a suite with a suite.yaml has those")
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise BadInput(f"{file}: the name of a task file ends in .yaml")
    written = suite.runtime.rules[task.id].written
    is_draft = all(written.get(key) is None for key in END_STATE_KEYS)
    if not file.exists() or not file.stat().st_size:
        kept = {key: value for key, value in written.items() if key not in (*END_STATE_KEYS, "id")}
        head = "".join(_yaml({key: value}, False if isinstance(value, str) else None) for key, value in kept.items())
        check_output(file, _draft_kind(head))
        return Recording(file, head, is_draft, suite.runtime, task)
    if written.keys() & END_STATE_KEYS or Document(file).data != written or not _can_go_on(head := read_text(file)):
        raise BadInput(
            f"{file}: this file exists, and is not a draft of {task.id} to add a solution to; name a new one"
        )
    check_output(file, _draft_kind(head))
    return Recording(file, head.rstrip("\n") + "\n", is_draft, suite.runtime, task)


def _can_go_on(text: str) -> bool:
    try:
        return yaml.compose(f"{text}\nsolution: []") is not None
    except yaml.YAMLError:
        return False


def _steps(attempt: Attempt, schema: Schema, gives_keys_back: bool) -> Iterator[dict[str, Any]]:
    """A call that failed and changed nothing was a slip. It is left out, unless it may have used up a key."""
    new_keys = {
        str(change.after[column])
        for change in attempt.changes
        for column in schema[change.table].generated.union(schema[change.table].key)
        if change.after is not None and change.before is None
    }
    calls = calls_in(attempt.events)
    new_keys.update(label for call in calls for label in SECRET_LABEL.findall(call.result))
    sent = [set(re.findall(r"[\w-]+", str(call.arguments))) & new_keys for call in calls]
    unlabelled = {key for key in new_keys if LONG_ID.fullmatch(key)}
    for event in attempt.events:
        if isinstance(event, Message) and event.role == "agent":
            yield {"say": event.text}
        elif isinstance(event, Call):
            unlabelled -= sent.pop(0)
            used_later = set[str]().union(*sent)
            labels = {key for key in unlabelled & used_later if key in event.result}
            unlabelled -= labels
            if not event.error:
                yield {event.tool: event.arguments, **({"returns": part_with(labels, event.result)} if labels else {})}
            elif event.changes or (not gives_keys_back and any(map(str.isdecimal, used_later))):
                yield {event.tool: event.arguments, "fails": True}
