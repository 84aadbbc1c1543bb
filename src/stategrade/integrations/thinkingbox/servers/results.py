"""Reduce a tool's result to the text that the agent of a ThinkingBox dataset sees."""

import json

from mcp import types

from stategrade.core.protocols import ToolResult


def flatten_result(result: types.CallToolResult) -> ToolResult:
    texts = [block.text if isinstance(block, types.TextContent) else f"[{block.type}]" for block in result.content]
    structured = result.structured_content
    # In a successful result with text, the structured content only repeats the text.
    if structured is not None and (not texts or result.is_error):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return ToolResult("\n".join(dict.fromkeys(texts)), result.is_error)
