"""`verify`: stops a write that would break an invariant, and shows the agent its net changes before the end."""

from typing import Any

from stategrade.core.change_words import change_text
from stategrade.core.errors import ToolError
from stategrade.core.protocols import ToolResult
from stategrade.safeguards.protocol import Safeguard

MOST_CHANGES = 100  # that a review lists
_REVIEW = """\
[Automatic check. This is not from the user, who does not see it.]
{found}
Compare that with what the user asked for and what the policy requires. If anything is missing, wrong or extra, put it \
right with your tools now, and then write your last message to the user again. If all is right, answer only: OK"""


class Verify(Safeguard):
    def __init__(self, has_invariants: bool) -> None:
        self._has_invariants = has_invariants

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if self._has_invariants:
            preview = await self.preview(name, arguments)
            if preview.changes is None:
                self.note(f"{name} could not be tried on a copy, so it goes unchecked.", count="calls unchecked")
            elif preview.broken:
                self.note(f"{name} would break {', '.join(preview.broken)}.", count="writes stopped")
                reasons = "; ".join(detail or invariant for invariant, detail in preview.broken.items())
                raise ToolError(f"Nothing was changed, because this call would break a rule of the records: {reasons}")
        return await super().call(name, arguments)

    async def review(self) -> str:
        changes = await self.changes()
        lines = [change_text(change) for change in changes[:MOST_CHANGES]]
        lines += [f"and {len(changes) - MOST_CHANGES:,} more"] * (len(changes) > MOST_CHANGES)
        heading = (
            "These are all the changes in the records since this conversation began (+ new, ~ changed, - deleted):"
        )
        found = "\n".join([heading, *lines]) if changes else "No record has changed since this conversation began."
        return _REVIEW.format(found=found)
