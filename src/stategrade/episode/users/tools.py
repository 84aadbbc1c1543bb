"""Run the tools that belong to the user, such as the buttons on their own device."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.events import NO_SUCH_TOOL, Call
from stategrade.core.fallback_tool import call_tool, find_tool
from stategrade.core.protocols import RelayedResult, Sandbox, ToolResult, ToolSpec
from stategrade.episode.call_limits import check_result_size
from stategrade.episode.state import AttemptState
from stategrade.episode.users.forms import asking_user


@dataclass(frozen=True, slots=True)
class UserTools:
    sandbox: Sandbox
    state: AttemptState

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool for tool in self.sandbox.user_tools if tool.listed)

    async def call(self, name: str, arguments: dict[str, Any], *, joined: bool = False) -> ToolResult:
        """Run a tool and record the call as the user's. The agent learns about it only from what the user says.

        `joined` means that the user's model made the call in the same reply as the previous one.
        """
        result = ToolResult(f"{NO_SUCH_TOOL} {name!r} among the user's.", error=True, changes=[])
        try:
            with asking_user(self.state) as forms:
                if tool := find_tool(self.sandbox.user_tools, name):
                    result = check_result_size(
                        name, await call_tool(self.sandbox.call, tool, name, deepcopy(arguments))
                    )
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
                reached=result.reached if isinstance(result, RelayedResult) else None,
                by_user=True,
                joined=joined,
                forms=forms or None,
                writes=result.writes,
            )
        )
        return result
