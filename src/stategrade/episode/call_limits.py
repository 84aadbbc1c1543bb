"""Check the size of tool calls and their results.

A call that is too large is the caller's mistake. A result that is too large is an error of the sandbox.
"""

import json
import reprlib
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import (
    MAX_ARGUMENTS_DEPTH,
    MAX_ARGUMENTS_SIZE,
    MAX_RESULT_LENGTH,
    MAX_RESULT_MEDIA_SIZE,
    exceeds_depth,
    format_mib,
)
from stategrade.core.protocols import ToolResult

_LONGEST_EXCERPT = 10_000  # characters


def find_exceeded_limit(arguments: dict[str, Any]) -> str | None:
    """Return the limit that the arguments exceed, worded to follow "The arguments are", or None."""
    if exceeds_depth(arguments, MAX_ARGUMENTS_DEPTH):
        return f"nested more than {MAX_ARGUMENTS_DEPTH} levels deep"
    text = json.dumps(arguments, ensure_ascii=False)
    if len(text) > MAX_ARGUMENTS_SIZE or len(text.encode(errors="replace")) > MAX_ARGUMENTS_SIZE:
        return f"larger than {format_mib(MAX_ARGUMENTS_SIZE)}"
    return None


def abbreviate(arguments: object) -> str:
    """Return a short text for refused arguments, which may have any size and depth."""
    text = arguments if isinstance(arguments, str) else reprlib.repr(arguments)
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]}..."


def check_result_size(tool: str, result: ToolResult) -> ToolResult:
    """Return the result, or raise `InfrastructureError` if it is too large.

    Truncating it could hide what the agent needs, and so fail an agent that did nothing wrong.
    """
    if len(result.text) > MAX_RESULT_LENGTH:
        raise InfrastructureError(
            "sandbox", f"the tool {tool} returned more than the limit of {format_mib(MAX_RESULT_LENGTH)}"
        )
    if result.content is not None and result.content.media_size > MAX_RESULT_MEDIA_SIZE:
        raise InfrastructureError(
            "sandbox", f"the tool {tool} returned more than {format_mib(MAX_RESULT_MEDIA_SIZE)} of images and files"
        )
    return result
