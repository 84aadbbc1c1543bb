"""Drop, repeat and alter each write of a solution. If the task still passes, that write is not graded."""

import re
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

from stategrade.agents.scripted import Mutation, generate_wrong_values
from stategrade.audit.arguments import Argument, find_arguments, find_omitted_text
from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import PassingSolution, Play, describe_step
from stategrade.audit.reachability import AgentSources
from stategrade.audit.states import list_fields
from stategrade.core.changes import Change
from stategrade.core.column_names import to_snake_case
from stategrade.core.formatting import format_names
from stategrade.core.task import ToolStep
from stategrade.grading.conditions import get_conditions
from stategrade.suites.required.solution import iter_written_cells
from stategrade.suites.text_search import build_user_text, iter_leaves

_MIN_DISTINCTIVE_LENGTH = 4  # A shorter value may equal another field's by chance.
_MAX_WRONG_VALUES = 4  # to try for one argument, until the tool accepts one
_MAX_TASKS_TO_TRY = 3  # before assuming that an argument accepts no wrong value
_FILLER_TEXT = "Noted as discussed with the customer."
_SECRET = re.compile(r"pass(w|code|phrase)|pwd|secret|(^|_)pin($|_)")
_HASH = re.compile(r"hash|digest|passw|crypt", re.IGNORECASE)


_Result = tuple[Hashable, Defect] | None  # The key says what the defect is about, so that it is reported once.


async def check_mutations(solved: PassingSolution, *, passes_idle: bool) -> AsyncIterator[Defect]:
    """Yield the defects that mutations of the solution's steps reveal, once for each field."""
    sources = AgentSources(solved.audited)
    reported = set()
    for position, call in solved.play.calls.items():
        mutations = _StepMutations(solved, position, sources)
        if position in solved.writes:
            found = [] if passes_idle else [await mutations.try_dropping()]
            found += [await mutations.try_changing(argument) for argument in mutations.arguments(with_omitted=True)]
            found += [await mutations.check_generated(argument) for argument in mutations.arguments()]
            found.append(await mutations.try_repeating())
        else:
            found = [await mutations.check_no_op()] if call.changes == [] and not call.error else []
        for topic, defect in filter(None, found):
            if topic not in reported:
                reported.add(topic)
                yield defect
        sources.add_result(call.result)


class _StepMutations:
    """This tries the mutations of one step."""

    def __init__(self, solved: PassingSolution, position: int, sources: AgentSources) -> None:
        self._solved = solved
        self._audited = solved.audited
        self._position = position
        self._sources = sources
        self._step = solved.step(position)
        self._name = describe_step(solved.play.steps, position)
        self._harmless = solved.audited.cache.harmless
        self._required_fields = _RequiredFields(solved)

    def arguments(self, *, with_omitted: bool = False) -> list[Argument]:
        schema = self._audited.get_parameters(self._step.tool)
        return [
            *find_arguments(self._step.arguments, schema),
            *(find_omitted_text(self._step, schema) if with_omitted else ()),
        ]

    async def try_dropping(self) -> _Result:
        """Report the step as redundant if the task passes without it."""
        # A value that does not last, or is written again later, may be needed in one task and not in the next.
        # The cache key is then specific to this task.
        later = [call for at, call in self._solved.play.calls.items() if at > self._position]
        again = [value for call in later if call.tool == self._step.tool for value in iter_leaves(call.arguments)]
        own = [field for field, value in self._solved.lasting_fields(self._position).items() if value not in again]
        is_echoed = any(call.tool == self._step.tool and not call.changes for call in later)
        cache_key = (
            self._make_cache_key("dropped", *own) if own and not is_echoed else (self._audited.task.id, self._name)
        )
        if cache_key in self._harmless:
            return None
        play = await self._play()
        if not self._audited.reaches_end(play, self._solved.end) or play.errors > self._solved.play.errors:
            self._remember_harmless(cache_key, play)
            return None
        severity: Severity = "note"
        detail = f"the task passes without {self._name}, because other steps leave the same records"
        if lost := self._differences(play):
            severity = "error"
            detail = f"the task passes without {self._name}, although it writes {format_names(lost)}"
        return repr(play.steps), self._solved.make_defect("redundant_step", severity, detail, play.steps)

    async def try_repeating(self) -> _Result:
        """Report the fields that go unchecked if the task passes when the step is made twice."""
        cache_key = self._make_cache_key("repeated")
        if cache_key in self._harmless or self._required_fields.cover_step(self._position):
            return None
        return self._report_if_unchecked(
            cache_key, await self._play(self._step, self._step), f"when {self._name} is made twice"
        )

    async def try_changing(self, argument: Argument) -> _Result:
        """Change one argument. A wrong value must fail the task, and reworded free text must not."""
        if argument.value is None or self._sources.is_free_text(argument):
            return await self._try_rewording(argument)
        is_a_code = argument.name.endswith("reason") and " " not in str(argument.value)
        if argument.expects_prose and isinstance(argument.value, str) and not is_a_code:
            return None  # If the task leaves a text free, it does so on purpose.
        if self._required_fields.cover_argument(self._position, argument) or self._required_fields.cover_everything():
            return None
        cache_key = self._make_cache_key("damaged", *self._trace_argument(argument))
        refused = self._audited.cache.refused
        if cache_key in self._harmless or refused[cache_key] >= _MAX_TASKS_TO_TRY:
            return None
        if (accepted := await self._play_with_wrong_value(argument)) is None:
            if not self._required_fields.are_known:
                refused[cache_key] += 1
            return None
        wrong, play = accepted
        how = f"when {self._name} has {argument.label}={wrong!r} in place of {argument.value!r}"
        return self._report_if_unchecked(cache_key, play, how)

    async def check_generated(self, argument: Argument) -> _Result:
        """Report a value that the user gave, and that is kept only under `generated`, as a password's hash is."""
        cells = list(iter_written_cells(self._solved.writes[self._position]))
        tables = {name: self._audited.comparer.table(name) for name, _, _ in cells}
        listed = {name: table.generated - table.assignable - table.ignored for name, table in tables.items()}
        columns = {(table, column) for table, column, _ in cells if column in listed[table]}
        stored = [value for table, column, value in cells if (table, column) not in columns]
        cache_key = self._make_cache_key("generated", argument.label)
        if not columns or cache_key in self._harmless or str(argument.value) in map(str, iter_leaves(stored)):
            return None
        if not build_user_text(self._audited.task).has(argument.value):
            return None
        if (accepted := await self._play_with_wrong_value(argument)) is None:
            return None
        wrong, play = accepted
        if not self._audited.reaches_end(play, self._solved.end) or self._differences(play):
            if play.verdict is not None and play.verdict.findings:  # a check may belong to this task alone
                self._harmless.add(cache_key)
            return None
        moved = columns & self._find_changed_columns(play)
        # A salted hash differs in every play, so only the names can tie it to the argument.
        fed = {
            (table, column)
            for table, column in moved
            if (name := to_snake_case(column)) == argument.name
            or (_HASH.search(name) and _SECRET.search(argument.name))
        }
        if moved and not fed:
            fed = moved - self._find_changed_columns(await self._play(self._step, graded=False))
        if not (fields := sorted(map(".".join, fed))):
            self._harmless.add(cache_key)
            return None
        detail = (
            f"nothing checks {format_names(fields)}: the task passes when {self._name} has {argument.label}={wrong!r} "
            f"in place of {argument.value!r}. Under `generated` any value passes, so add a check"
        )
        return tuple(fields), self._solved.make_defect("unchecked_field", "error", detail, play.steps)

    def _find_changed_columns(self, play: Play) -> set[tuple[str, str]]:
        """Return the columns to which the step has written other values than it does in the solution."""
        call = play.calls.get(self._position)
        written = list(iter_written_cells(call.changes or ())) if call else []
        return {cell[:2] for cell in iter_written_cells(self._solved.writes[self._position]) if cell not in written}

    async def check_no_op(self) -> _Result:
        """Report a step that writes a value which is already there.

        Such a step looks like a lookup, until it is given another value and changes a row.
        """
        for argument in self.arguments():
            cache_key = ("lookup", self._step.tool, tuple(self._step.arguments), argument.label)
            if cache_key in self._harmless or not any(self._find_columns_holding(argument.value)):
                continue
            wrong, play = await self._play_with_wrong_value(argument, graded=False) or (None, Play())
            changes = play.calls[self._position].changes if play.calls else None
            if not any(
                change.before is not None and change.before.get(name) == argument.value and value == wrong
                for change in changes or ()
                for name, value in self._audited.comparer.written_fields(change).items()
            ):
                self._harmless.add(cache_key)
            elif (play := await self._play()).passed:
                detail = f"{self._name} changes nothing, because {argument.label} is {argument.value!r} already"
                return repr(play.steps), self._solved.make_defect("redundant_step", "note", detail, play.steps)
        return None

    async def _try_rewording(self, argument: Argument) -> _Result:
        cache_key = self._make_cache_key("reworded", *self._trace_argument(argument))
        if cache_key in self._harmless:
            return None
        text = f"{argument.value.rstrip('.')}, as discussed." if argument.value else _FILLER_TEXT
        play = await self._play(argument.replace_in(self._step, text))
        if not play.failed or play.errors > self._solved.play.errors:
            self._harmless.add(cache_key)
            return None
        assert play.verdict is not None
        fields = list_fields(finding for finding in play.verdict.findings if text in str(finding.actual))
        if not fields:  # The text is not stored. It selects something, as a search term or a statement does.
            return None
        how = "is filled in" if argument.value is None else "is put in other words"
        detail = f"the task fails when {argument.label} of {self._name} {how}, because {format_names(fields)} is graded"
        return tuple(fields), self._solved.make_defect("graded_free_text", "error", detail, play.steps)

    async def _play_with_wrong_value(self, argument: Argument, *, graded: bool = True) -> tuple[Any, Play] | None:
        """Return the first wrong value that the tool accepts, and its play.

        If the required changes are known, few mutations are played, and the later steps must accept the value too.
        """
        for wrong in islice(dict.fromkeys(self._wrong_values(argument)), _MAX_WRONG_VALUES if graded else 1):
            play = await self._play(argument.replace_in(self._step, wrong), graded=graded)
            breaks_later_step = self._required_fields.are_known and play.errors > self._solved.play.errors
            if play.error is None and not play.calls[self._position].error and not breaks_later_step:
                return wrong, play
        return None

    def _wrong_values(self, argument: Argument) -> Iterator[Any]:
        value = argument.value
        yield from generate_wrong_values(value, {"enum": argument.choices})
        if argument.choices:
            return
        if isinstance(value, int | float) and not isinstance(value, bool):
            yield value - 1
        # An id has to be that of another row.
        for rows, column in self._find_columns_holding(value):
            others = (row.get(column) for row in rows)
            yield from islice(
                (other for other in others if type(other) is type(value) and other != value), _MAX_WRONG_VALUES
            )

    def _find_columns_holding(self, value: Any) -> Iterator[tuple[Sequence[dict[str, Any]], str]]:
        written = [[change.after] for change in self._solved.play.changes if change.after]
        for rows in (*self._audited.audit_info.records.values(), *written):
            columns = dict.fromkeys(column for row in rows for column, held in row.items() if held == value)
            yield from ((rows, column) for column in columns)

    def _report_if_unchecked(self, cache_key: Hashable, play: Play, how: str) -> _Result:
        if not self._audited.reaches_end(play, self._solved.end) or not (fields := self._differences(play)):
            self._remember_harmless(cache_key, play)
            return None
        detail = f"nothing checks {format_names(fields)}: the task passes {how}"
        return tuple(fields), self._solved.make_defect("unchecked_field", "error", detail, play.steps)

    def _differences(self, play: Play) -> list[str]:
        fields = list_fields(self._audited.comparer.differences(self._solved.play.changes, play.changes))
        return [field for field in fields if field not in self._required_fields.decided_by_conditions()]

    def _trace_argument(self, argument: Argument) -> list[str]:
        """Return the argument's label and the fields that hold its value at the end."""
        lasting_fields = self._solved.lasting_fields(self._position).items()
        return [argument.label, *(field for field, value in lasting_fields if value == argument.value)]

    def _make_cache_key(self, *mutation: str) -> Hashable:
        return self._solved.similarity_key(self._position), *mutation

    def _remember_harmless(self, cache_key: Hashable, play: Play) -> None:
        """Cache a mutation that revealed no defect, so that similar tasks skip it.

        Do not cache one that only a check caught, since that check may belong to this task alone. Cache nothing if the
        required changes are known, since `_RequiredFields` then decides exactly.
        """
        if not self._required_fields.are_known and play.verdict is not None and (play.verdict.findings or play.passed):
            self._harmless.add(cache_key)

    async def _play(self, *instead: ToolStep, graded: bool = True) -> Play:
        steps = Mutation(self._position, instead).applied_to(self._solved.play.steps)
        return await self._audited.play(steps if graded else steps[: self._position + 1], graded=graded)


class _RequiredFields:
    """This tells which mutations the task's required changes are sure to catch, so that they need not be played."""

    def __init__(self, solved: PassingSolution) -> None:
        self._solved = solved
        self._comparer = solved.audited.comparer
        self._required = solved.audited.audit_info.outcomes[solved.end].required
        self.are_known = self._required is not None

    def cover_everything(self) -> bool:
        return all(map(self.cover_step, self._solved.writes))

    def cover_step(self, position: int) -> bool:
        """Return whether every field in the step's rows is required."""
        return self.are_known and not any(self._find_free_fields(change) for change in self._solved.writes[position])

    def cover_argument(self, position: int, argument: Argument) -> bool:
        """Return whether the argument is stored in a required field, or selects a row whose change is required."""
        value, lasting_fields = argument.value, self._solved.lasting_fields(position)
        is_distinctive = isinstance(value, str) and len(value) >= _MIN_DISTINCTIVE_LENGTH
        for change in self._solved.writes[position] if self.are_known else ():
            free = self._find_free_fields(change)
            fixed = {name for name in change.after or () if f"{change.table}.{name}" in lasting_fields} - free
            for name in (fixed | set(change.key)) - free if fixed else ():
                is_its_field = is_distinctive or argument.name == name or argument.name.endswith(f"_{name}")
                is_generated_key = change.before is None and name in self._comparer.table(change.table).generated
                if is_its_field and not is_generated_key and (change.after or {}).get(name) == value:
                    return True
        return False

    def decided_by_conditions(self) -> set[str]:
        """Return the fields for which the task states a condition that several values meet."""
        conditions = ((change.table, c) for change in self._required or () for c in get_conditions(change))
        return {f"{table}.{condition.column}" for table, condition in conditions if not condition.is_any}

    def _find_free_fields(self, change: Change) -> set[str]:
        """Return the fields that any required row of this table leaves free, since the change may match any row."""
        table = self._comparer.table(change.table)
        required = [other for other in self._required or () if other.table == change.table]
        graded = set(table.columns) - table.ignored - table.generated - table.free_text
        free = {name for name in graded if any(c.before is None and name not in (c.after or {}) for c in required)}
        return free | (
            graded & {condition.column for other in required for condition in get_conditions(other) if condition.is_any}
        )
