"""Values that a task requires, and that an agent has nowhere to get from."""

from collections.abc import AsyncIterator, Iterator

from stategrade.agents.scripted import CLOSING
from stategrade.agents.sloppy import Slip, wrong_values
from stategrade.audit.arguments import Argument, arguments_in
from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import Solved, Subject, named
from stategrade.audit.probes import probes_of
from stategrade.audit.sources import Sources
from stategrade.core.changes import Row
from stategrade.core.events import Call
from stategrade.core.task import Step, ToolStep
from stategrade.grading.nodes import is_renamable
from stategrade.suites.readable import Text, leaves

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
    changes = subject.dossier.ends[end].required or []
    new_keys = [value for change in changes if change.before is None for value in change.key.values()]
    for change in changes:
        table = subject.states.table(change.table)
        for column, value in subject.states.written(change).items():
            schemas = [properties[column] for properties in parameters if column in properties]
            is_label = is_renamable(subject.dossier.schema, table, column) and value in new_keys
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
        play = await solved.subject.play(Slip(position, (wrong,)).applied_to(solved.play.steps))
        needed[lesson] = not play.passed
    return needed[lesson]


def _rows_with(subject: Subject, value: str) -> list[Row]:
    def holds(text: str) -> bool:
        return value == text or (not value.isdecimal() and value in text and Text(text).has(value))

    rows = (row for rows in subject.dossier.records.values() for row in rows)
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
