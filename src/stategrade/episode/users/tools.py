"""Run the tools that belong to the user, such as the buttons on their own device."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.events import NO_SUCH_TOOL, Call
from stategrade.core.protocols import Sandbox, ToolResult, ToolSpec
from stategrade.episode.call_limits import check_result_size
from stategrade.episode.state import AttemptState
from stategrade.episode.users.forms import asking_user


@dataclass(frozen=True, slots=True)
class UserTools:
    sandbox: Sandbox
    state: AttemptState

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(self.sandbox.user_tools)

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Run a tool and record the call as the user's. The agent learns about it only from what the user says."""
        result = ToolResult(f"{NO_SUCH_TOOL} {name!r} among the user's.", error=True, changes=[])
        try:
            with asking_user(self.state) as forms:
                if any(tool.name == name for tool in self.specs):
                    result = check_result_size(name, await self.sandbox.call(name, deepcopy(arguments)))
        except InfrastructureError as fault:
            self.state.events.append(Call(name, arguments, str(fault), error=True, by_user=True))
            raise
        self.state.events.append(
            Call(
                name,
                arguments,
                result.text,
                result.error,
                result.changes,
                by_user=True,
                forms=forms or None,
                writes=result.writes,
            )
        )
        return result
