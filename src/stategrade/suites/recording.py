"""Write a conversation from `stategrade play --record` as a task file, with the calls as its solution."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from stategrade.core.attempt import Attempt, TimeSpan
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import BadInput
from stategrade.core.events import Call, Message, list_calls
from stategrade.core.formatting import format_change
from stategrade.core.io.outputs import OutputKind, check_output, write_output
from stategrade.core.io.text import read_text
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.labels import LONG_ID, build_returns
from stategrade.core.protocols import Suite, ToolResult
from stategrade.core.task import Task, ToolStep
from stategrade.grading.graph import drop_ignored_columns
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.free_text import decide_free_text, relax_declared_text
from stategrade.suites.required.rows import to_required_rows
from stategrade.suites.required.solution import Play, PlayedCall
from stategrade.suites.runtime import FolderRuntime
from stategrade.suites.secret_values import SECRET_LABEL, label_secrets
from stategrade.suites.task_yaml import dump_yaml

_END_STATE_KEYS = ("expect", "solution", "either")


@dataclass(frozen=True)
class Recording:
    """Holds a task file that is about to get a played attempt as its solution."""

    file: Path
    head: str  # the task's YAML, without its end state
    is_draft: bool  # the task had no end state, so the attempt has no verdict
    runtime: FolderRuntime
    task: Task

    def _find_free_text(self, attempt: Attempt) -> list[str]:
        """Return the columns that were filled with words that no agent could be expected to repeat."""
        calls = [
            PlayedCall(ToolStep(call.tool, call.arguments), ToolResult(call.result, call.error, call.changes))
            for call in list_calls(attempt.events)
        ]
        play = Play(calls, attempt.changes, TimeSpan(0, 0))
        rules = self.runtime.rules[self.task.id]
        context = TaskContext(self.runtime.build_context(), self.task, rules, play)
        rows = to_required_rows(attempt.changes, "")
        relax_declared_text(self.runtime.schema, rows, context)
        graded = decide_free_text(self.runtime.schema, rows, context)
        return list(graded.columns) if graded else []

    def describe_required_changes(self, attempt: Attempt) -> list[str]:
        """Describe each change that the task will require. What is not graded is left out."""
        free = {*self._find_free_text(attempt), *map(".".join, self.runtime.rules[self.task.id].free_text)}
        lines = []
        for change in attempt.changes:
            table = self.runtime.schema[change.table]
            before, after = (row and drop_ignored_columns(table, row) for row in (change.before, change.after))
            for column in after or ():
                is_free = column in table.free_text or f"{table.name}.{column}" in free
                if after and is_free and after[column] != (before or {}).get(column):
                    after[column] = "(any wording)"
            if table.graded and before != after and not (table.append_only and before is None):
                lines.append(format_change(Change(change.table, change.key, before, after)))
        return lines

    def save(self, attempt: Attempt) -> None:
        """Write the task file. If that fails, print the task so that it is not lost, and raise `BadInput`."""
        masked = label_secrets(attempt, self.head, self.file, self.describe_required_changes)
        head = self.head
        steps = list(_build_steps(masked, self.runtime.schema, self.runtime.sandboxes.store.repeatable))
        if (free := self._find_free_text(attempt)) and "free_text" not in self.runtime.rules[self.task.id].written:
            head += dump_yaml({"free_text": free}, None)
        text = head + (dump_yaml({"solution": steps}, False) if steps else "solution: []\n")
        try:
            write_output(self.file, _describe_draft(self.head), text)
        except BadInput as problem:
            print(text, file=sys.stderr)
            raise BadInput(f"{problem}. The task is printed above") from None


def _describe_draft(head: str) -> OutputKind:
    """Describe the only file that a recording may replace: the draft exactly as it was read."""
    return OutputKind("the draft that was played", lambda file: read_text(file).rstrip("\n") == head.rstrip("\n"))


def begin_recording(suite: Suite, task: Task, file: Path) -> Recording:
    """Check that the task can be recorded to `file`, before anything is played. Raise `BadInput` if not.

    The only existing file with content that a recording may overwrite is the task's own draft.
    """
    if suite.format is not None or not isinstance(suite.runtime, FolderRuntime):
        raise BadInput(f"{suite.name}: --record writes task files, and only a suite with a suite.yaml has those")
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise BadInput(f"{file}: the name of a task file ends in .yaml")
    written = suite.runtime.rules[task.id].written
    is_draft = all(written.get(key) is None for key in _END_STATE_KEYS)
    if not file.exists() or not file.stat().st_size:
        kept = {key: value for key, value in written.items() if key not in (*_END_STATE_KEYS, "id")}
        head = "".join(
            dump_yaml({key: value}, False if isinstance(value, str) else None) for key, value in kept.items()
        )
        check_output(file, _describe_draft(head))
        return Recording(file, head, is_draft, suite.runtime, task)
    if (
        written.keys() & _END_STATE_KEYS
        or YamlDocument(file).data != written
        or not _can_append_solution(head := read_text(file))
    ):
        raise BadInput(
            f"{file}: this file exists, and is not a draft of {task.id} to add a solution to; name a new one"
        )
    check_output(file, _describe_draft(head))
    return Recording(file, head.rstrip("\n") + "\n", is_draft, suite.runtime, task)


def _can_append_solution(text: str) -> bool:
    """Return whether the YAML stays valid when a `solution` key is appended."""
    try:
        return yaml.compose(f"{text}\nsolution: []") is not None
    except yaml.YAMLError:
        return False


def _build_steps(attempt: Attempt, schema: Schema, reuses_keys: bool) -> Iterator[dict[str, Any]]:
    """Yield the steps of a solution that repeats the attempt.

    A call that failed and changed nothing was a mistake. It is left out, unless it may have used up a key.
    """
    new_keys = {
        str((change.key | change.after)[column])
        for change in attempt.changes
        for column in schema[change.table].generated.union(schema[change.table].key)
        if change.after is not None and change.before is None
    }
    calls = list_calls(attempt.events)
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
                yield {
                    event.tool: event.arguments,
                    **({"returns": build_returns(labels, event.result)} if labels else {}),
                }
            elif event.changes or (not reuses_keys and any(map(str.isdecimal, used_later))):
                yield {event.tool: event.arguments, "fails": True}
