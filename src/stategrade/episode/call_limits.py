"""A call that is too large is its caller's mistake. A result that is too large is a fault of the sandbox."""

import json
import reprlib
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import DEEPEST_ARGUMENTS, LONGEST_ARGUMENTS, LONGEST_RESULT, in_mib, is_deeper
from stategrade.core.protocols import ToolResult

_LONGEST_EXCERPT = 10_000  # characters


def excess_in(arguments: dict[str, Any]) -> str | None:
    """Words that follow "The arguments are", if they are past a limit."""
    if is_deeper(arguments, DEEPEST_ARGUMENTS):
        return f"nested more than {DEEPEST_ARGUMENTS} levels deep"
    text = json.dumps(arguments, ensure_ascii=False)
    if len(text) > LONGEST_ARGUMENTS or len(text.encode(errors="replace")) > LONGEST_ARGUMENTS:
        return f"larger than {in_mib(LONGEST_ARGUMENTS)}"
    return None


def excerpt(arguments: object) -> str:
    """Of arguments that were refused, which may be of any size and depth."""
    text = arguments if isinstance(arguments, str) else reprlib.repr(arguments)
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]}..."


def within_limit(tool: str, result: ToolResult) -> ToolResult:
    """Cutting it short could hide what the agent needs, and so fail an agent that did nothing wrong."""
    if len(result.text) > LONGEST_RESULT:
        raise InfrastructureError(
            "sandbox", f"the tool {tool} returned more than the limit of {in_mib(LONGEST_RESULT)}"
        )
    return result
