"""Each write of a solution dropped, repeated and damaged: what still passes is not graded."""

from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

from stategrade.agents.scripted import Mutation, wrong_values
from stategrade.audit.arguments import Argument, arguments_in, omitted_prose
from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import Play, Solved, named
from stategrade.audit.reachability import Sources
from stategrade.audit.states import places
from stategrade.core.changes import Change
from stategrade.core.phrases import some
from stategrade.core.task import ToolStep
from stategrade.grading.conditions import conditions_of
from stategrade.suites.readable import leaves

# MERGED: Slips that the required changes are bound to catch, so that they need not be played.
_DISTINCTIVE = 4  # characters; a shorter value may equal another field's by chance


class Pins:
    def __init__(self, solved: Solved) -> None:
        self._solved, self._states = solved, solved.subject.states
        self._required = solved.subject.audit_info.ends[solved.end].required
        self.are_known = self._required is not None

    def hold_everything(self) -> bool:
        return all(map(self.hold_all_of, self._solved.writes))

    def hold_all_of(self, position: int) -> bool:
        """Whether no field of a step's rows is left free."""
        return self.are_known and not any(self._free_in(change) for change in self._solved.writes[position])

    def hold(self, position: int, argument: Argument) -> bool:
        """Whether the argument is stored in a field that is required, or picks a row whose change is."""
        value, lasting = argument.value, self._solved.lasting(position)
        is_distinctive = isinstance(value, str) and len(value) >= _DISTINCTIVE
        for change in self._solved.writes[position] if self.are_known else ():
            free = self._free_in(change)
            pinned = {name for name in change.after or () if f"{change.table}.{name}" in lasting} - free
            for name in (pinned | set(change.key)) - free if pinned else ():
                is_its_field = is_distinctive or argument.name == name or argument.name.endswith(f"_{name}")
                is_label = change.before is None and name in self._states.table(change.table).generated
                if is_its_field and not is_label and (change.after or {}).get(name) == value:
                    return True
        return False

    def decided_by_conditions(self) -> set[str]:
        """Return the fields in which the task lets more than one value pass, and says which."""
        conditions = ((change.table, c) for change in self._required or () for c in conditions_of(change))
        return {f"{table}.{condition.column}" for table, condition in conditions if not condition.is_any}

    def _free_in(self, change: Change) -> set[str]:
        """Return the fields that a required row need not match exactly. Which row a change meets is not known."""
        table = self._states.table(change.table)
        required = [other for other in self._required or () if other.table == change.table]
        graded = set(table.columns) - table.ignored - table.generated - table.free_text
        free = {name for name in graded if any(c.before is None and name not in (c.after or {}) for c in required)}
        return free | (
            graded & {condition.column for other in required for condition in conditions_of(other) if condition.is_any}
        )


_TRIES = 4  # wrong values of one argument, until the tool accepts one
_TASKS_THAT_TRY = 3  # before an argument is taken to accept no wrong value
_OWN_WORDS = "Noted as discussed with the customer."


async def slips_that_pass(solved: Solved, *, passes_idle: bool) -> AsyncIterator[Defect]:
    sources, reported = Sources(solved.subject), set()
    for position, call in solved.play.calls.items():
        trial = _Trial(solved, position, sources)
        if position in solved.writes:
            found = [] if passes_idle else [await trial.dropped()]
            found += [await trial.changed(argument) for argument in trial.arguments(with_omitted=True)]
            found.append(await trial.repeated())
        else:
            found = [await trial.changing_nothing()] if call.changes == [] and not call.error else []
        for topic, defect in filter(None, found):
            if topic not in reported:
                reported.add(topic)
                yield defect
        sources.learn(call.result)


Found = tuple[Hashable, Defect] | None  # with what it is about, so that one field is reported once


class _Trial:
    """The slips of one step."""

    def __init__(self, solved: Solved, position: int, sources: Sources) -> None:
        self._solved, self._subject, self._position, self._sources = solved, solved.subject, position, sources
        self._step, self._name = solved.step(position), named(solved.play.steps, position)
        self._harmless, self._pins = solved.subject.lessons.harmless, Pins(solved)

    def arguments(self, *, with_omitted: bool = False) -> list[Argument]:
        schema = self._subject.parameters_of(self._step.tool)
        return [
            *arguments_in(self._step.arguments, schema),
            *(omitted_prose(self._step, schema) if with_omitted else ()),
        ]

    async def dropped(self) -> Found:
        # What does not last, or is written again later, may be needed in one task and not in the next.
        later = [call for at, call in self._solved.play.calls.items() if at > self._position]
        again = [value for call in later if call.tool == self._step.tool for value in leaves(call.arguments)]
        own = [field for field, value in self._solved.lasting(self._position).items() if value not in again]
        is_echoed = any(call.tool == self._step.tool and not call.changes for call in later)
        lesson = self._lesson("dropped", *own) if own and not is_echoed else (self._subject.task.id, self._name)
        if lesson in self._harmless:
            return None
        play = await self._play()
        if not self._subject.reaches(play, self._solved.end) or play.errors > self._solved.play.errors:
            self._learn(lesson, play)
            return None
        severity: Severity = "note"
        detail = f"the task passes without {self._name}, because other steps leave the same records"
        if lost := self._differences(play):
            severity, detail = "error", f"the task passes without {self._name}, although it writes {some(lost)}"
        return repr(play.steps), self._solved.defect("redundant_step", severity, detail, play.steps)

    async def repeated(self) -> Found:
        if (lesson := self._lesson("repeated")) in self._harmless or self._pins.hold_all_of(self._position):
            return None
        return self._unchecked(lesson, await self._play(self._step, self._step), f"when {self._name} is made twice")

    async def changed(self, argument: Argument) -> Found:
        if argument.value is None or self._sources.is_free_text(argument):
            return await self._reworded(argument)
        is_a_code = argument.name.endswith("reason") and " " not in str(argument.value)
        if argument.invites_prose and isinstance(argument.value, str) and not is_a_code:
            return None  # text that the task leaves free is free on purpose
        if self._pins.hold(self._position, argument) or self._pins.hold_everything():
            return None
        lesson, refused = self._lesson("damaged", *self._fate_of(argument)), self._subject.lessons.refused
        if lesson in self._harmless or refused[lesson] >= _TASKS_THAT_TRY:
            return None
        if (damage := await self._damaged(argument)) is None:
            refused[lesson] += not self._pins.are_known
            return None
        wrong, play = damage
        how = f"when {self._name} has {argument.label}={wrong!r} in place of {argument.value!r}"
        return self._unchecked(lesson, play, how)

    async def changing_nothing(self) -> Found:
        """A lookup is harmless. A write of what is there already shows itself when it is given another value."""
        for argument in self.arguments():
            lesson = ("lookup", self._step.tool, tuple(self._step.arguments), argument.label)
            if lesson in self._harmless or not any(self._columns_holding(argument.value)):
                continue
            wrong, play = await self._damaged(argument, graded=False) or (None, Play())
            changes = play.calls[self._position].changes if play.calls else None
            if not any(
                change.before is not None and change.before.get(name) == argument.value and value == wrong
                for change in changes or ()
                for name, value in self._subject.states.written(change).items()
            ):
                self._harmless.add(lesson)
            elif (play := await self._play()).passed:
                detail = f"{self._name} changes nothing, because {argument.label} is {argument.value!r} already"
                return repr(play.steps), self._solved.defect("redundant_step", "note", detail, play.steps)
        return None

    async def _reworded(self, argument: Argument) -> Found:
        if (lesson := self._lesson("reworded", *self._fate_of(argument))) in self._harmless:
            return None
        text = f"{argument.value.rstrip('.')}, as discussed." if argument.value else _OWN_WORDS
        play = await self._play(argument.set_in(self._step, text))
        if not play.failed or play.errors > self._solved.play.errors:
            self._harmless.add(lesson)
            return None
        assert play.verdict is not None
        fields = places(finding for finding in play.verdict.findings if text in str(finding.actual))
        if not fields:  # it selects something, as a search term or a statement does, and is not stored
            return None
        how = "is filled in" if argument.value is None else "is put in other words"
        detail = f"the task fails when {argument.label} of {self._name} {how}, because {some(fields)} is graded"
        return tuple(fields), self._solved.defect("graded_free_text", "error", detail, play.steps)

    async def _damaged(self, argument: Argument, *, graded: bool = True) -> tuple[Any, Play] | None:
        """The first wrong value that the tool accepts. Where few are played, later steps must accept it too."""
        for wrong in islice(dict.fromkeys(self._wrong_values(argument)), _TRIES if graded else 1):
            play = await self._play(argument.set_in(self._step, wrong), graded=graded)
            trips_another = self._pins.are_known and play.errors > self._solved.play.errors
            if play.fault is None and not play.calls[self._position].error and not trips_another:
                return wrong, play
        return None

    def _wrong_values(self, argument: Argument) -> Iterator[Any]:
        value = argument.value
        yield from wrong_values(value, {"enum": argument.choices})
        if argument.choices:
            return
        if isinstance(value, int | float) and not isinstance(value, bool):
            yield value - 1
        # An id has to be that of another row.
        for rows, column in self._columns_holding(value):
            others = (row.get(column) for row in rows)
            yield from islice((other for other in others if type(other) is type(value) and other != value), _TRIES)

    def _columns_holding(self, value: Any) -> Iterator[tuple[Sequence[dict[str, Any]], str]]:
        written = [[change.after] for change in self._solved.play.changes if change.after]
        for rows in (*self._subject.audit_info.records.values(), *written):
            columns = dict.fromkeys(column for row in rows for column, held in row.items() if held == value)
            yield from ((rows, column) for column in columns)

    def _unchecked(self, lesson: Hashable, play: Play, how: str) -> Found:
        if not self._subject.reaches(play, self._solved.end) or not (fields := self._differences(play)):
            self._learn(lesson, play)
            return None
        detail = f"nothing checks {some(fields)}: the task passes {how}"
        return tuple(fields), self._solved.defect("unchecked_field", "error", detail, play.steps)

    def _differences(self, play: Play) -> list[str]:
        fields = places(self._subject.states.differences(self._solved.play.changes, play.changes))
        return [field for field in fields if field not in self._pins.decided_by_conditions()]

    def _fate_of(self, argument: Argument) -> list[str]:
        lasting = self._solved.lasting(self._position).items()
        return [argument.label, *(field for field, value in lasting if value == argument.value)]

    def _lesson(self, *slip: str) -> Hashable:
        return self._solved.likeness(self._position), *slip

    def _learn(self, lesson: Hashable, play: Play) -> None:
        """What only a check caught may be that task's alone. Where `Pins` can tell, nothing is left to likeness."""
        if not self._pins.are_known and play.verdict is not None and (play.verdict.findings or play.passed):
            self._harmless.add(lesson)

    async def _play(self, *instead: ToolStep, graded: bool = True) -> Play:
        steps = Mutation(self._position, instead).applied_to(self._solved.play.steps)
        return await self._subject.play(steps if graded else steps[: self._position + 1], graded=graded)
