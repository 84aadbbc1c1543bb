"""Hold everything that an MCP tool returned, and lay it out as text and images for a model."""

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Block = dict[str, Any]  # a content block as MCP sends it, such as {"type": "text", "text": "…"}

_ENCODED_FIELDS = ("data", "blob")
_TEXT_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|yaml|x-ndjson|sql)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound or another binary file."""

    kind: str  # "image", "audio", or "resource" with its URI
    mime_type: str
    data: str = field(repr=False)  # base64

    @property
    def label(self) -> str:
        """Return what stands for it in text, and so in a run file."""
        size = len(self.data.rstrip("=")) * 3 // 4
        return f"[{self.kind}: {self.mime_type}, {size:,} bytes]"


@dataclass(frozen=True)
class Content:
    """The blocks and the structured content of one result."""

    blocks: tuple[Block, ...]
    structured: Any = None

    @cached_property
    def parts(self) -> list[str | Media]:
        """Return each block in order, and then the structured content unless the text blocks already state it."""
        parts = list(map(_read_block, self.blocks))
        if self.structured is not None and not _is_stated(self.structured, self._texts):
            parts.append(json.dumps(self.structured, ensure_ascii=False))
        return parts

    @cached_property
    def text(self) -> str:
        return "\n".join(part if isinstance(part, str) else part.label for part in self.parts)

    @property
    def text_blocks(self) -> str:
        """Return the text blocks alone. They may be JSON where the whole is not."""
        return "\n".join(self._texts)

    @property
    def media_size(self) -> int:
        return sum(len(part.data) for part in self.parts if isinstance(part, Media))

    def map_text(self, change: Callable[[str], str]) -> "Content":
        """Return a copy in which `change` was applied to every string but the binary data."""

        def visit(value: Any, skipped: tuple[str, ...]) -> Any:
            if isinstance(value, dict):
                return {key: item if key in skipped else visit(item, skipped) for key, item in value.items()}
            if isinstance(value, list):
                return [visit(item, skipped) for item in value]
            return change(value) if isinstance(value, str) else value

        return Content(tuple(visit(block, _ENCODED_FIELDS) for block in self.blocks), visit(self.structured, ()))

    @property
    def _texts(self) -> list[str]:
        return [block["text"] for block in self.blocks if block["type"] == "text"]


def _read_block(block: Block) -> str | Media:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "image" | "audio":
            return Media(block["type"], block["mimeType"], block["data"])
        case "resource":
            return _read_resource(block["resource"])
        case _:
            details = [block[key] for key in ("name", "title", "mimeType", "description") if block.get(key)]
            details += [f"{block['size']:,} bytes"] if "size" in block else []
            return f"[link {block['uri']}: {', '.join(details)}]"


def _read_resource(resource: Block) -> str | Media:
    kind, mime_type = f"resource {resource['uri']}", resource.get("mimeType") or ""
    heading = f"[{kind}: {mime_type}]" if mime_type else f"[{kind}]"
    if "text" in resource:
        return f"{heading}\n{resource['text']}"
    if _TEXT_TYPE.match(mime_type):
        with suppress(ValueError):
            return f"{heading}\n{base64.b64decode(resource['blob']).decode()}"
    return Media(kind, mime_type or "application/octet-stream", resource["blob"])


def _is_stated(structured: Any, texts: list[str]) -> bool:
    """Return whether the texts serialise the structured content.

    The Python SDK wraps a value that is not an object in {"result": …}, and sends a block for each item of a list.
    """
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    for value in (structured, structured["result"]) if is_wrapped else (structured,):
        if any(_serialises(text, value) for text in texts):
            return True
        if isinstance(value, list) and len(value) == len(texts) > 0 and all(map(_serialises, texts, value)):
            return True
    return False


def _serialises(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
