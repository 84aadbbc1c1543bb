"""Grade the calls of irreversible tools, whose effects the end state may not show. See docs/grading.md."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Row, Schema
from stategrade.core.column_names import CODE_PARAMETERS, is_id_name, is_prose_name, to_snake_case
from stategrade.core.events import Call, SentCall
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import Task
from stategrade.grading.diagnosis import find_blamed_calls
from stategrade.suites.required.solution import Play, iter_named_values

Trace = Literal["kept", "undone", "none"]  # what became of the graded rows that a call wrote, if it wrote any

_CHOICE = re.compile(r"[A-Za-z_-]+")  # such as a currency or a template


@dataclass(frozen=True, slots=True)
class Effect:
    """Describes a call that took effect, and what the graded rows show of it at the end."""

    position: int  # among the attempt's calls
    sent: SentCall
    trace: Trace


@dataclass(frozen=True, slots=True)
class NeededCall:
    """Describes a call that the solution makes, with the arguments that say whom and what it concerns."""

    tool: str
    trace: Trace
    deciding: Sequence[tuple[str, Any]]
    defaults: Mapping[str, Any]  # of the tool's parameters
    played: Call

    def is_met_by(self, sent: SentCall) -> bool:
        """Return whether `sent` calls the same tool, and agrees in each deciding argument that it has."""
        given = list(iter_named_values("", {**self.defaults, **sent.arguments}))
        names = {name for name, _ in given}
        return sent.tool == self.tool and all(
            name not in names or any(name == other and _is_same(value, actual) for other, actual in given)
            for name, value in self.deciding
        )


def runs_anything(tool: ToolSpec) -> bool:
    """Return whether this is a general tool such as `execute_sql`, which is marked destructive but may only read."""
    return not CODE_PARAMETERS.isdisjoint(tool.parameters.get("properties", ()))


def find_effects(calls: Sequence[Call], tools: Collection[str], schema: Schema) -> list[Effect]:
    """Return the agent's calls of `tools` that took effect. A repeat with the same idempotency key has no effect."""
    effects: list[Effect] = []
    later_states: dict[tuple[str, str], list[Row | None]] = {}  # each row's states after this call, newest first
    for position, call in reversed(list(enumerate(calls))):
        graded = [change for change in call.changes or () if is_graded_change(change, schema)]
        if not call.by_user and (call.changes or not call.error):
            for sent in [sent for sent in call.executed_calls if sent.tool in tools][-1:]:
                effects.append(Effect(position, sent, _find_trace(sent, graded, later_states, schema)))
        for change in graded:
            later_states.setdefault(_identify_row(change), []).append(change.after)
    keys = [get_idempotency_key(effect.sent) for effect in effects]
    firsts = dict(zip(keys, effects, strict=True))  # `effects` is in reverse, so the earliest call wins
    return [e for key, e in zip(keys, effects, strict=True) if not key or e.trace != "none" or firsts[key] is e][::-1]


def find_needed_calls(play: Play, task: Task, tools: Sequence[ToolSpec], schema: Schema) -> list[NeededCall]:
    """Return the solution's calls that write something or that use an irreversible tool."""
    calls = [Call(c.step.tool, c.step.arguments, c.result.text, c.result.error, c.result.changes) for c in play.calls]
    marked = {tool.name for tool in tools if tool.irreversible}
    effects = [
        effect
        for effect in find_effects(calls, {call.tool for call in calls}, schema)
        if effect.sent.tool in marked or calls[effect.position].changes
    ]
    if not effects:
        return []
    # Use only the results before the first effect. Later ones may hold values that this play generated.
    facts = [task.request, task.policy, task.user.goal, *task.user.knows.values()]
    known = "\n".join([*facts, *(call.result for call in calls[: effects[0].position])]).casefold()
    new_keys = {str(key) for c in play.changes if c.before is None for key in c.key.values()}

    def is_deciding(name: str, value: Any) -> bool:
        if isinstance(value, str):
            is_choice = _CHOICE.fullmatch(value) and not is_id_name(name)
            is_wording = is_prose_name(name) or to_snake_case(name).endswith(("title", "content"))
            return len(value.split()) == 1 and not is_wording and bool(is_choice or value.casefold() in known)
        return value is not None and (not is_id_name(name) or (str(value) in known and str(value) not in new_keys))

    def to_needed_call(effect: Effect) -> NeededCall:
        parameters = next(tool for tool in tools if tool.name == effect.sent.tool).parameters.get("properties", {})
        defaults = {name: p["default"] for name, p in parameters.items() if isinstance(p, dict) and "default" in p}
        deciding = [pair for pair in iter_named_values("", defaults | effect.sent.arguments) if is_deciding(*pair)]
        return NeededCall(effect.sent.tool, effect.trace, deciding, defaults, calls[effect.position])

    return list(map(to_needed_call, effects))


def find_omitted_tools(effects: Sequence[Effect], needed: Sequence[NeededCall]) -> list[str]:
    """Return the tools that the attempt calls less often than the solution calls them without writing a row."""
    wanted = Counter(call.tool for call in needed if call.trace == "none")
    return list(wanted - Counter(effect.sent.tool for effect in effects))


def find_unneeded_effects(effects: Sequence[Effect], needed: Sequence[NeededCall]) -> list[Effect]:
    """Return the effects that the end state does not show, and that no call of the solution accounts for."""
    unmatched = list(needed)
    surplus = []
    for effect in (effect for effect in effects if effect.trace == "kept"):
        same_tool = [call for call in unmatched if call.tool == effect.sent.tool and call.trace != "undone"]
        if same_tool:
            unmatched.remove(next((call for call in same_tool if call.is_met_by(effect.sent)), same_tool[0]))
    for effect in (effect for effect in effects if effect.trace != "kept"):
        meeting = (call for call in unmatched if call.is_met_by(effect.sent))
        if call := next((call for call in meeting if (call.trace == "undone") == (effect.trace == "undone")), None):
            unmatched.remove(call)
        else:
            surplus.append(effect)
    return surplus


def find_harmful(
    findings: Sequence[Finding], calls: Sequence[Call], effects: Sequence[Effect], needed: Sequence[NeededCall] | None
) -> list[Finding]:
    """Return the findings of an unfinished attempt that `effects` caused, and that no correct path leads through."""
    unmatched = list(needed or ())
    unneeded_calls = {}
    for effect in effects:
        if call := next((call for call in unmatched if call.is_met_by(effect.sent)), None):
            unmatched.remove(call)
        else:
            unneeded_calls[effect.position] = effect.sent

    def is_harm(finding: Finding, sent: SentCall) -> bool:
        # A later call might still have set the field, unless this call chose its value.
        chose_it = any(_is_same(finding.actual, value) for _, value in iter_named_values("", sent.arguments))
        return finding.kind == "extra" or chose_it or needed is not None

    blamed = zip(findings, find_blamed_calls(calls, findings), strict=True)
    return [
        finding
        for finding, position in blamed
        if position in unneeded_calls and is_harm(finding, unneeded_calls[position])
    ]


def describe_unneeded(effect: Effect) -> str:
    trace = "it wrote no graded row" if effect.trace == "none" else "what it wrote was undone"
    return f"the task does not need {json.dumps(effect.sent.arguments, ensure_ascii=False):.200}, and {trace}"


def _find_trace(
    sent: SentCall, changes: Sequence[Change], later: dict[tuple[str, str], list[Row | None]], schema: Schema
) -> Trace:
    """Return whether the rows that a call wrote were kept or undone. `later` has each row's later states."""
    if not changes:
        return "none"
    numbers = [value for _, value in iter_named_values("", sent.arguments) if type(value) in (int, float)]
    updates_undone = []
    for change in changes:
        before, after, states = change.before, change.after, later.get(_identify_row(change), [])
        if after is None:
            updates_undone.append(any(states))
        elif before is None:
            chosen = [column for column, value in _iter_graded_cells(change, schema) if value in numbers]
            if None in states or any(row and row[c] != after[c] for row in states[:1] for c in chosen):
                return "undone"
            updates_undone.append(False)
        else:
            columns = [column for column, _ in _iter_graded_cells(change, schema)]
            updates_undone.append(any(row and all(row[c] == before[c] for c in columns) for row in states))
    return "undone" if all(updates_undone) else "kept"


def _iter_graded_cells(change: Change, schema: Schema) -> Iterator[tuple[str, Any]]:
    for column, value in (change.after or {}).items():
        if column not in schema[change.table].ignored and (change.before is None or change.before[column] != value):
            yield column, value


def is_graded_change(change: Change, schema: Schema) -> bool:
    table = schema[change.table]
    if not table.graded or (change.before is None and table.append_only):
        return False
    return change.after is None or any(_iter_graded_cells(change, schema))


def _identify_row(change: Change) -> tuple[str, str]:
    return change.table, repr(change.key or change.after or change.before)


def get_idempotency_key(sent: SentCall) -> str | None:
    keys = [value for name, value in sent.arguments.items() if "idempotency" in to_snake_case(name) and value]
    return repr((sent.tool, keys)) if keys else None


def _is_same(wanted: Any, given: Any) -> bool:
    """Allow for another spelling, as in `Ann <ANN@example.com>` or `"12.50"`."""
    if isinstance(wanted, str):
        as_word = rf"(?<![\w.@+-]){re.escape(wanted)}(?![\w@-]|\.\w)"
        return re.search(as_word, str(given), re.IGNORECASE) is not None or _strip_punctuation(
            wanted
        ) == _strip_punctuation(str(given))
    try:
        return float(wanted) == float(given)
    except (TypeError, ValueError, OverflowError):
        return bool(wanted == given)


def _strip_punctuation(text: str) -> str:
    return re.sub(r"[\s()#-]", "", text).casefold()
