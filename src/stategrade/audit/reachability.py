"""Values that a task requires, and that an agent has nowhere to get from."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from stategrade.agents.scripted import CLOSING, Mutation, wrong_values
from stategrade.audit.arguments import Argument, arguments_in
from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import Solved, Subject, named
from stategrade.audit.probes import probes_of
from stategrade.core.changes import Row
from stategrade.core.events import Call
from stategrade.core.names import is_id_name
from stategrade.core.task import Step, ToolStep
from stategrade.episode.users.keywords import keywords
from stategrade.grading.graph import is_renamable
from stategrade.suites.readable import QUANTITY, Text, leaves, plain_text, result_as_text, said_by_user, shared_text

# MERGED: What an agent can read in an attempt, and whether a value is to be found there.
_ID = re.compile(r"[\w.+-]{1,64}+@[\w-]+(?:\.[\w-]+)+|\b[A-Za-z]+(?:[-_][A-Za-z]+){0,8}[-_]?\d{3,}(?:[-_]\w+)*")


class Sources:
    """The request, the user's facts, the policy, the tools' descriptions, the knowledge base and tools' results."""

    def __init__(self, subject: Subject) -> None:
        task, self._knowledge, self._records = subject.task, subject.audit_info.knowledge, subject.audit_info.records
        tools = [f"{tool.description} {plain_text(tool.parameters)}" for tool in subject.audit_info.tools]
        self._said = said_by_user(task)
        self._rules = [shared_text(task.policy), shared_text(task.instructions or "")]
        self._tools = shared_text("\n".join(tools))
        self._results: list[Text] = []

    def learn(self, result: str) -> None:
        self._results.append(result_as_text(result))

    def show(self, value: Any) -> bool:
        """Whether the conversation and the results so far have it."""
        return any(text.has(value) for text in (self._said, *self._results))

    def dictate(self, value: str) -> bool:
        """Whether it is written down somewhere to be copied, and not only said by the user."""
        return any(text.quotes(value) if " " in value else text.has(value) for text in self._written(value))

    def have(self, value: Any) -> bool:
        return self._said.has(value) or any(text.has(value) for text in self._written(value))

    def have_words_of(self, value: str) -> bool:
        """An address may be put together from its parts, and `not_needed` taken from "is not needed"."""
        texts = (self._said, *self._written(value))
        missing = keywords(value.replace("_", " "))
        return all(any(word in text.words() for text in texts) or self.have(word) for word in missing)

    def is_free_text(self, argument: Argument) -> bool:
        """Whether an agent would put it in words of its own."""
        value = argument.value
        if not isinstance(value, str) or not value or argument.is_offered or QUANTITY.fullmatch(value):
            return False
        if argument.invites_prose:
            return not self.dictate(value)
        if len(value.split()) < 2:
            return False
        is_recorded = any(value in row.values() for rows in self._records.values() for row in rows)
        return not (argument.choices or is_recorded or self.have(value) or self.have_words_of(value))

    def lack(self, argument: Argument) -> list[str]:
        """The ids and codes in a value that are nowhere. Amounts and dates are worked out, so they never are."""
        value, text = argument.value, str(argument.value)
        if argument.is_offered or isinstance(value, bool | float) or QUANTITY.fullmatch(text):
            return []
        if re.fullmatch(r"-?\d+", text):
            return [text] if is_id_name(argument.name) and not self.have(text) else []
        if len(text.split()) > 1 or "," in text:
            return [found for found in _ID.findall(text) if not self.have(found)]
        is_word = not re.search(r"[\d@]", text)
        return [] if self.have(text) or (is_word and self.have_words_of(text)) else [text]

    def _written(self, about: Any) -> Iterator[Text]:
        yield from (*self._results, *self._rules, self._tools)
        yield shared_text(self._knowledge(str(about).replace("_", " ")))


_ROUNDS = 3  # of lookups, each with what the ones before have shown
_LOOKUPS_OF_A_TOOL = 12  # in a round


async def unreachable_in_solution(solved: Solved) -> AsyncIterator[Defect]:
    subject, steps = solved.subject, solved.play.steps
    search = _Search(subject)
    for position, call in solved.play.calls.items():
        for argument in arguments_in(call.arguments, subject.parameters_of(call.tool)):
            if call.error or search.sources.is_free_text(argument):
                continue
            for value in search.sources.lack(argument):
                is_needed = await _is_needed(solved, position, argument, value)
                if is_needed and (missed := await search.for_value(argument.name, value, steps[:position])):
                    severity, why = missed
                    detail = f"{named(steps, position)} needs {argument.label}={value!r}, which {why}"
                    yield solved.defect("unreachable_value", severity, detail, steps)
                    search.sources.learn(value)
        search.sources.learn(call.result)


async def unreachable_in_expectation(subject: Subject, end: int) -> AsyncIterator[Defect]:
    """With no solution, a required value is taken for the agent's to give where a tool has an argument of its name."""
    search = _Search(subject)
    for table, argument in _required_arguments(subject, end):
        field = f"{table}.{argument.label}"
        if argument.invites_prose and search.sources.is_free_text(argument):
            detail = f"{field} must be {argument.value!r} to the letter, and nothing tells the agent so"
            yield subject.defect("graded_free_text", "error", detail, [CLOSING], end)
            continue
        for value in search.sources.lack(argument):
            if missed := await search.for_value(argument.name, value, []):
                detail = f"{field} must be {value!r}, which {missed[1]}"
                yield subject.defect("unreachable_value", missed[0], detail, [CLOSING], end)
                search.sources.learn(value)


def _required_arguments(subject: Subject, end: int) -> Iterator[tuple[str, Argument]]:
    parameters = [subject.parameters_of(tool).get("properties", {}) for tool in subject.tools]
    changes = subject.audit_info.ends[end].required or []
    new_keys = [value for change in changes if change.before is None for value in change.key.values()]
    for change in changes:
        table = subject.states.table(change.table)
        for column, value in subject.states.written(change).items():
            schemas = [properties[column] for properties in parameters if column in properties]
            is_label = is_renamable(subject.audit_info.schema, table, column) and value in new_keys
            if schemas and not is_label:
                yield from ((change.table, found) for found in arguments_in(value, {"anyOf": schemas}, (column,)))


async def _is_needed(solved: Solved, position: int, argument: Argument, value: str) -> bool:
    """A lookup needs the id of a record, and may guess any other term. A write needs what no other value can be."""
    if position not in solved.writes:
        return (
            not solved.play.calls[position].changes and not value.isalpha() and bool(_rows_with(solved.subject, value))
        )
    needed = solved.subject.lessons.needed
    fields = [field for field, written in solved.lasting(position).items() if value in str(written)]
    if (lesson := (solved.likeness(position), argument.label, *fields)) not in needed:
        wrong = argument.set_in(solved.step(position), next(wrong_values(argument.value, {})))
        play = await solved.subject.play(Mutation(position, (wrong,)).applied_to(solved.play.steps))
        needed[lesson] = not play.passed
    return needed[lesson]


def _rows_with(subject: Subject, value: str) -> list[Row]:
    def holds(text: str) -> bool:
        return value == text or (not value.isdecimal() and value in text and Text(text).has(value))

    rows = (row for rows in subject.audit_info.records.values() for row in rows)
    return [row for row in rows if any(holds(str(leaf)) for leaf in leaves(row))]


class _Search:
    """Looks things up as an agent could, because a solution need not make every lookup."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self.sources = subject, Sources(subject)
        self._made: list[Step] = []
        self._rounds_left = _ROUNDS

    async def for_value(self, name: str, value: str, so_far: list[Step]) -> tuple[Severity, str] | None:
        """None once it is found."""
        rows = _rows_with(self._subject, value)
        while not self.sources.have(value) and self._rounds_left and (lookups := self._lookups(name, rows)):
            await self._look_up(name, value, so_far, lookups)
        if self.sources.have(value):
            return None
        if rows:
            return "warning", "is in the records, but in no result of the solution or of a lookup that the audit made"
        return "error", "is not in the request, the user's facts, the policy, the knowledge base or a tool's result"

    def _lookups(self, name: str, rows: list[Row]) -> list[ToolStep]:
        """The likeliest first: those of a tool that has shown such a value before, and those about its own rows."""
        near = [leaf for row in rows for leaf in leaves(row)]
        terms = [leaf for leaf in near if isinstance(leaf, str) and len(leaf) > 2]

        def is_far(step: ToolStep) -> bool:
            return all(value not in near for value in step.arguments.values())

        lookups: list[ToolStep] = []
        for tool in self._subject.tools:
            probes = probes_of(self._subject, tool, self.sources.show, terms)
            lookups += sorted((step for step in probes if step not in self._made), key=is_far)[:_LOOKUPS_OF_A_TOOL]
        return sorted(
            lookups, key=lambda step: ((name, step.tool) not in self._subject.lessons.revealing, is_far(step))
        )

    async def _look_up(self, name: str, value: str, so_far: list[Step], lookups: list[ToolStep]) -> None:
        subject = self._subject

        def is_lookup(call: Call) -> bool:
            return not call.error and not subject.states.graded(call.changes or ())

        def reveals(call: Call) -> bool:
            return is_lookup(call) and value in call.result and Text(call.result).has(value)

        play = await subject.play([*so_far, *lookups], graded=False, until=reveals)
        made = [call for position, call in play.calls.items() if position >= len(so_far)]
        self._made += lookups[: len(made)]
        for call in filter(is_lookup, made):
            self.sources.learn(call.result)
        if made and self.sources.have(value):
            subject.lessons.revealing.add((name, made[-1].tool))
        elif made and play.fault is not None and not play.finished:
            subject.lessons.broken_by_probes.add(made[-1].tool)
        else:
            self._rounds_left -= 1
