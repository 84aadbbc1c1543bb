"""List what a suite's tasks leave untested. None of it is a defect."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from stategrade.audit.clocks import RepeatedPlay
from stategrade.audit.plays import AuditedTask
from stategrade.core.column_names import to_snake_case
from stategrade.core.task import ToolStep
from stategrade.episode.users.keywords import extract_keywords
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE

# For a tool about which neither its code, its server nor a play says anything.
_WRITING_VERBS = frozenset(
    {"add", "approve", "assign", "book", "cancel", "change", "charge", "close", "create", "delete", "edit", "insert"}
    | {"issue", "modify", "move", "pay", "refund", "remove", "reset", "save", "send", "set", "transfer", "update"}
)
_ALIKE = 0.25  # the share of the shorter request's words that the other has too
_MOST_EXAMPLES = 50  # of the tasks that need one tool


@dataclass(frozen=True)
class Coverage:
    tools_never_needed: list[str] = field(default_factory=list)
    tables_never_changed: list[str] = field(default_factory=list)
    tools_never_withheld: list[str] = field(default_factory=list)
    rules_not_tried: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _TaskUse:
    """This is what one task asks for, and which writing tools it needs and forbids."""

    words: frozenset[str]
    workflow: str | None
    needed: frozenset[str]
    forbidden: frozenset[str]

    def withholds(self, tool: str, needing: Sequence["_TaskUse"]) -> bool:
        """Return whether the task forbids the tool, or does without it although its request suggests it."""
        if tool in self.forbidden or tool in self.needed:
            return tool in self.forbidden
        name = extract_keywords(to_snake_case(tool).replace("_", " "))
        return bool(name and name <= self.words) or any(self._resembles(other) for other in needing)

    def _resembles(self, other: "_TaskUse") -> bool:
        if self.workflow or other.workflow:
            return self.workflow == other.workflow
        shared = len(self.words & other.words)
        return self.needed < other.needed and shared > _ALIKE * min(len(self.words), len(other.words))


def measure_coverage(tasks: Sequence[AuditedTask], plays: Sequence[RepeatedPlay], untried: list[str]) -> Coverage:
    """Return the gaps that the tasks leave, given the plays of their solutions and of the probes."""
    written = defaultdict[str, set[str]](set)  # by each tool that succeeded, the tables that it changed
    changed = set[str]()
    for repeated in plays:
        changed.update(() if repeated.is_probe else (change.table for change in repeated.play.changes))
        for call in repeated.play.calls.values():
            if not call.error:
                written[call.tool].update(c.table for c in repeated.audited.comparer.graded_changes(call.changes or ()))
    writers = {name for audited in tasks for name in audited.tools if _is_writer(audited, name, written)}
    uses = [_describe_use(audited, writers, written) for audited in tasks]
    needing = {tool: [use for use in uses if tool in use.needed][:_MOST_EXAMPLES] for tool in sorted(writers)}
    changed.update(c.table for audited in tasks for end in audited.audit_info.outcomes for c in end.required or ())
    tables = {
        name for t in tasks for name, table in t.audit_info.schema.items() if table.graded and not table.append_only
    }
    return Coverage(
        [tool for tool, examples in needing.items() if not examples],
        sorted(tables - changed - {SCHEMA_TABLE.name}),
        [tool for tool, examples in needing.items() if not any(use.withholds(tool, examples) for use in uses)],
        untried,
    )


def _is_writer(audited: AuditedTask, name: str, written: dict[str, set[str]]) -> bool:
    tool = audited.tools[name]
    if tool.user or not tool.listed:
        return False
    if written.get(name) or tool.irreversible or tool.presumed_destructive == "always":
        return True
    if name in audited.audit_info.writing_tools:
        return not (tool.presumed_destructive and name in written)  # a POST may only search
    return name not in written and to_snake_case(name).partition("_")[0] in _WRITING_VERBS


def _describe_use(audited: AuditedTask, writers: set[str], written: dict[str, set[str]]) -> _TaskUse:
    task, info = audited.task, audited.audit_info
    needed = set[str]()
    for end in info.outcomes:
        needed.update(step.tool for step in end.solution or () if isinstance(step, ToolStep) and not step.fails)
        if end.solution is None:  # any tool that writes only what is required may be the one
            tables = {change.table for change in end.required or ()}
            needed.update(tool for tool, own in written.items() if own and own <= tables)
    forbidden = (r.subject for r in info.conduct if r.kind == "never" or (r.kind == "at_most" and r.most == 0))
    words = extract_keywords(f"{task.request} {task.user.goal}")
    return _TaskUse(words, info.workflow, frozenset(needed & writers), frozenset(forbidden))
