"""Find the values that a task requires and that an agent has no way to learn."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from stategrade.agents.scripted import CLOSING_STEP, Mutation, generate_wrong_values
from stategrade.audit.arguments import Argument, find_arguments
from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import AuditedTask, PassingSolution, describe_step
from stategrade.audit.probes import generate_probes
from stategrade.core.changes import Row
from stategrade.core.column_names import is_id_name
from stategrade.core.events import Call
from stategrade.core.task import Step, ToolStep
from stategrade.episode.users.keywords import extract_keywords
from stategrade.grading.graph import holds_generated_keys
from stategrade.suites.text_search import (
    QUANTITY,
    SearchableText,
    build_result_text,
    build_user_text,
    format_plain_text,
    get_cached_text,
    iter_leaves,
)

_ID = re.compile(r"[\w.+-]{1,64}+@[\w-]+(?:\.[\w-]+)+|\b[A-Za-z]+(?:[-_][A-Za-z]+){0,8}[-_]?\d{3,}(?:[-_]\w+)*")
_MAX_ROUNDS = 3  # of lookups; each round uses the results of the earlier ones
_MAX_LOOKUPS_PER_TOOL = 12  # in one round


async def check_solution_values(solved: PassingSolution) -> AsyncIterator[Defect]:
    """Yield a defect for each id or code that the solution needs and that an agent could not find."""
    audited, steps = solved.audited, solved.play.steps
    search = _LookupSearch(audited)
    for position, call in solved.play.calls.items():
        for argument in find_arguments(call.arguments, audited.get_parameters(call.tool)):
            if call.error or search.sources.is_free_text(argument):
                continue
            for value in search.sources.find_missing(argument):
                is_needed = await _is_needed(solved, position, argument, value)
                if is_needed and (missed := await search.find(argument.name, value, steps[:position])):
                    severity, why = missed
                    detail = f"{describe_step(steps, position)} needs {argument.label}={value!r}, which {why}"
                    yield solved.make_defect("unreachable_value", severity, detail, steps)
                    search.sources.add_result(value)
        search.sources.add_result(call.result)


async def check_expected_values(audited: AuditedTask, end: int) -> AsyncIterator[Defect]:
    """Yield the same defects for an end with no solution, and report free text that must match exactly.

    The agent is assumed to supply a required value if some tool has an argument with the column's name.
    """
    search = _LookupSearch(audited)
    for table, argument in _find_required_arguments(audited, end):
        field = f"{table}.{argument.label}"
        if argument.expects_prose and search.sources.is_free_text(argument):
            detail = f"{field} must be {argument.value!r} to the letter, and nothing tells the agent so"
            yield audited.make_defect("graded_free_text", "error", detail, [CLOSING_STEP], end)
            continue
        for value in search.sources.find_missing(argument):
            if missed := await search.find(argument.name, value, []):
                severity, why = missed
                detail = f"{field} must be {value!r}, which {why}"
                yield audited.make_defect("unreachable_value", severity, detail, [CLOSING_STEP], end)
                search.sources.add_result(value)


def _find_required_arguments(audited: AuditedTask, end: int) -> Iterator[tuple[str, Argument]]:
    parameters = [audited.get_parameters(tool).get("properties", {}) for tool in audited.tools]
    changes = audited.audit_info.outcomes[end].required or []
    new_keys = [value for change in changes if change.before is None for value in change.key.values()]
    for change in changes:
        table = audited.comparer.table(change.table)
        for column, value in audited.comparer.written_fields(change).items():
            schemas = [properties[column] for properties in parameters if column in properties]
            is_generated_key = holds_generated_keys(audited.audit_info.schema, table, column) and value in new_keys
            if schemas and not is_generated_key:
                yield from ((change.table, found) for found in find_arguments(value, {"anyOf": schemas}, (column,)))


async def _is_needed(solved: PassingSolution, position: int, argument: Argument, value: str) -> bool:
    """Return whether the agent must know this exact value.

    A lookup needs the id of a record, and may guess any other term. A write needs a value if another one fails the
    task.
    """
    if position not in solved.writes:
        return (
            not solved.play.calls[position].changes
            and not value.isalpha()
            and bool(_find_rows_with(solved.audited, value))
        )
    needed = solved.audited.cache.needed
    fields = [field for field, written in solved.lasting_fields(position).items() if value in str(written)]
    if (cache_key := (solved.similarity_key(position), argument.label, *fields)) not in needed:
        wrong = argument.replace_in(solved.step(position), next(generate_wrong_values(argument.value, {})))
        play = await solved.audited.play(Mutation(position, (wrong,)).applied_to(solved.play.steps))
        needed[cache_key] = not play.passed
    return needed[cache_key]


def _find_rows_with(audited: AuditedTask, value: str) -> list[Row]:
    def holds(text: str) -> bool:
        return value == text or (not value.isdecimal() and value in text and SearchableText(text).has(value))

    rows = (row for rows in audited.audit_info.records.values() for row in rows)
    return [row for row in rows if any(holds(str(leaf)) for leaf in iter_leaves(row))]


class AgentSources:
    """This holds all the text that an agent can read in an attempt.

    That is the request, the user's facts, the policy, the tools' descriptions, the knowledge base, and the tools'
    results so far.
    """

    def __init__(self, audited: AuditedTask) -> None:
        task = audited.task
        self._knowledge = audited.audit_info.knowledge
        self._records = audited.audit_info.records
        tools = [f"{tool.description} {format_plain_text(tool.parameters)}" for tool in audited.audit_info.tools]
        self._said = build_user_text(task)
        self._rules = [get_cached_text(task.policy), get_cached_text(task.instructions or "")]
        self._tools = get_cached_text("\n".join(tools))
        self._results: list[SearchableText] = []

    def add_result(self, result: str) -> None:
        self._results.append(build_result_text(result))

    def have_shown(self, value: Any) -> bool:
        """Return whether the user or a tool's result has given the value."""
        return any(text.has(value) for text in (self._said, *self._results))

    def spell_out(self, value: str) -> bool:
        """Return whether the value is written down somewhere to be copied, and not only said by the user."""
        return any(text.quotes(value) if " " in value else text.has(value) for text in self._find_written_texts(value))

    def contain(self, value: Any) -> bool:
        return self._said.has(value) or any(text.has(value) for text in self._find_written_texts(value))

    def contain_words_of(self, value: str) -> bool:
        """Return whether each word of the value occurs somewhere.

        An agent may put an address together from its parts, or take `not_needed` from "is not needed".
        """
        texts = (self._said, *self._find_written_texts(value))
        missing = extract_keywords(value.replace("_", " "))
        return all(any(word in text.words() for text in texts) or self.contain(word) for word in missing)

    def is_free_text(self, argument: Argument) -> bool:
        """Return whether an agent would write this argument in its own words."""
        value = argument.value
        if not isinstance(value, str) or not value or argument.is_given_by_schema or QUANTITY.fullmatch(value):
            return False
        if argument.expects_prose:
            return not self.spell_out(value)
        if len(value.split()) < 2:
            return False
        is_recorded = any(value in row.values() for rows in self._records.values() for row in rows)
        return not (argument.choices or is_recorded or self.contain(value) or self.contain_words_of(value))

    def find_missing(self, argument: Argument) -> list[str]:
        """Return the ids and codes in the argument that no source has. Amounts and dates can be calculated."""
        value, text = argument.value, str(argument.value)
        if argument.is_given_by_schema or isinstance(value, bool | float) or QUANTITY.fullmatch(text):
            return []
        if re.fullmatch(r"-?\d+", text):
            return [text] if is_id_name(argument.name) and not self.contain(text) else []
        if text.startswith("/") and not self.contain(text):  # An agent puts a path together from a route and ids.
            parts = (Argument(("id",), part, {}) for part in text.partition("?")[0].split("/") if part)
            return [missing for part in parts for missing in self.find_missing(part)]
        if len(text.split()) > 1 or "," in text:
            return [found for found in _ID.findall(text) if not self.contain(found)]
        is_word = not re.search(r"[\d@]", text)
        return [] if self.contain(text) or (is_word and self.contain_words_of(text)) else [text]

    def _find_written_texts(self, about: Any) -> Iterator[SearchableText]:
        yield from (*self._results, *self._rules, self._tools)
        yield get_cached_text(self._knowledge(str(about).replace("_", " ")))


class _LookupSearch:
    """This makes the lookups that an agent could make, because a solution need not contain them all."""

    def __init__(self, audited: AuditedTask) -> None:
        self._audited = audited
        self.sources = AgentSources(audited)
        self._made: list[Step] = []
        self._rounds_left = _MAX_ROUNDS

    async def find(self, name: str, value: str, so_far: list[Step]) -> tuple[Severity, str] | None:
        """Search for the value. Return None if it is found, and otherwise the defect's severity and its reason."""
        rows = _find_rows_with(self._audited, value)
        while not self.sources.contain(value) and self._rounds_left and (lookups := self._choose_lookups(name, rows)):
            await self._look_up(name, value, so_far, lookups)
        if self.sources.contain(value):
            return None
        if rows:
            return "warning", "is in the records, but in no result of the solution or of a lookup that the audit made"
        return "error", "is not in the request, the user's facts, the policy, the knowledge base or a tool's result"

    def _choose_lookups(self, name: str, rows: list[Row]) -> list[ToolStep]:
        """Return the lookups to try, the most promising first.

        Those are calls to a tool that has shown such a value before, and calls about the rows that hold the value.
        """
        near = [leaf for row in rows for leaf in iter_leaves(row)]
        terms = [leaf for leaf in near if isinstance(leaf, str) and len(leaf) > 2]

        def is_far(step: ToolStep) -> bool:
            return all(value not in near for value in step.arguments.values())

        lookups: list[ToolStep] = []
        for tool in self._audited.tools:
            probes = generate_probes(self._audited, tool, self.sources.have_shown, terms)
            lookups += sorted((step for step in probes if step not in self._made), key=is_far)[:_MAX_LOOKUPS_PER_TOOL]
        return sorted(
            lookups, key=lambda step: ((name, step.tool) not in self._audited.cache.revealing_tools, is_far(step))
        )

    async def _look_up(self, name: str, value: str, so_far: list[Step], lookups: list[ToolStep]) -> None:
        audited = self._audited

        def is_lookup(call: Call) -> bool:
            return not call.error and not audited.comparer.graded_changes(call.changes or ())

        def reveals(call: Call) -> bool:
            return is_lookup(call) and value in call.result and SearchableText(call.result).has(value)

        play = await audited.play([*so_far, *lookups], graded=False, until=reveals)
        made = [call for position, call in play.calls.items() if position >= len(so_far)]
        self._made += lookups[: len(made)]
        for call in filter(is_lookup, made):
            self.sources.add_result(call.result)
        if made and self.sources.contain(value):
            audited.cache.revealing_tools.add((name, made[-1].tool))
        elif made and play.error is not None and not play.finished:
            audited.cache.tools_crashed_by_probes.add(made[-1].tool)
        else:
            self._rounds_left -= 1
