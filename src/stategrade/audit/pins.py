"""Slips that the required changes are bound to catch, so that they need not be played."""

from stategrade.audit.arguments import Argument
from stategrade.audit.plays import Solved
from stategrade.core.changes import Change
from stategrade.grading.conditions import conditions_of

_DISTINCTIVE = 4  # characters; a shorter value may equal another field's by chance


class Pins:
    def __init__(self, solved: Solved) -> None:
        self._solved, self._states = solved, solved.subject.states
        self._required = solved.subject.dossier.ends[solved.end].required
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
