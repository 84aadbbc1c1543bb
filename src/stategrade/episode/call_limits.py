"""Check the size of tool calls and their results.

A call that is too large is the caller's mistake. A result that is too large is an error of the sandbox.
"""

import json
import reprlib
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import DEEPEST_ARGUMENTS, LONGEST_ARGUMENTS, LONGEST_RESULT, in_mib, is_deeper
from stategrade.core.protocols import ToolResult

_LONGEST_EXCERPT = 10_000  # characters


def excess_in(arguments: dict[str, Any]) -> str | None:
    """Return the limit that the arguments exceed, worded to follow "The arguments are", or None."""
    if is_deeper(arguments, DEEPEST_ARGUMENTS):
        return f"nested more than {DEEPEST_ARGUMENTS} levels deep"
    text = json.dumps(arguments, ensure_ascii=False)
    if len(text) > LONGEST_ARGUMENTS or len(text.encode(errors="replace")) > LONGEST_ARGUMENTS:
        return f"larger than {in_mib(LONGEST_ARGUMENTS)}"
    return None


def abbreviate(arguments: object) -> str:
    """Return a short text for refused arguments, which may have any size and depth."""
    text = arguments if isinstance(arguments, str) else reprlib.repr(arguments)
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]}..."


def check_result_size(tool: str, result: ToolResult) -> ToolResult:
    """Return the result, or raise `InfrastructureError` if it is too large.

    Truncating it could hide what the agent needs, and so fail an agent that did nothing wrong.
    """
    if len(result.text) > LONGEST_RESULT:
        raise InfrastructureError(
            "sandbox", f"the tool {tool} returned more than the limit of {in_mib(LONGEST_RESULT)}"
        )
    return result
