"""`approve`: an irreversible call waits for an approver, who sees the changes that it would make."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.errors import ToolError
from stategrade.core.events import Call, Message, Sent, messages_in
from stategrade.core.protocols import ToolResult
from stategrade.safeguards.protocol import Preview, Safeguard


@dataclass(frozen=True, slots=True)
class Petition:
    """All that an approver is shown."""

    preview: Preview
    policy: str
    events: Sequence[Message | Call]  # so far, in order, with the calls as the agent saw them
    is_repeat: bool  # of a call that has taken effect


Approver = Callable[[Petition], Awaitable[str | None]]  # the reason for a refusal, or None


class Approve(Safeguard):
    def __init__(self, approver: Approver) -> None:
        self._approver = approver
        self._events: list[Message | Call] = []
        self._taken_effect: list[Sent] = []

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        self._events += self.messages()[len(messages_in(self._events)) :]
        if preview := await self._awaiting_approval(name, arguments):
            sent = Sent(name, arguments)
            petition = Petition(preview, self.policy, tuple(self._events), sent in self._taken_effect)
            refusal = await self._approver(petition)
            self.note(f"{name} was put to the approver{', who approved it' * (refusal is None)}.", count="approvals")
            if refusal is not None:
                self.note(f"The approver refused it: {refusal}", count="approvals refused")
                raise ToolError(f"The call was not approved, so it did not run. {refusal}")
            before = await self.changes()
            result = await super().call(name, arguments)
            if not result.error or await self.changes() != before:
                self._taken_effect.append(sent)
        else:
            result = await super().call(name, arguments)
        self._events.append(Call(name, arguments, result.text, result.error))
        return result

    async def _awaiting_approval(self, name: str, arguments: dict[str, Any]) -> Preview | None:
        """Where a suite marks no tool as irreversible, any write may be."""
        if marked := [tool.name for tool in self.tools if tool.irreversible]:
            return await self.preview(name, arguments) if name in marked else None
        preview = await self.preview(name, arguments)
        return None if preview.changes == [] else preview
