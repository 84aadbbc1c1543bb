"""Choose which of a tool's images a model is sent, and word the notes that stand for the rest."""

from stategrade.core.content import Media
from stategrade.core.limits import MAX_IMAGE_SIZE
from stategrade.core.protocols import ToolResult

Part = str | Media  # the media are images that can be sent

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def list_parts(result: ToolResult) -> list[Part]:
    """Return a result's text and images in order. Each image follows its label, and no text is blank."""
    parts: list[Part] = []
    lines: list[str] = []
    for part in result.parts:
        if isinstance(part, Media) and part.mime_type in _IMAGE_TYPES and 0 < len(part.data) <= MAX_IMAGE_SIZE:
            parts += ["\n".join([*lines, part.label]), part]
            lines = []
        else:
            lines.append(_as_text(part))
    return [*parts, rest] if (rest := "\n".join(lines)).strip() else parts


def describe_unseen(result: ToolResult) -> ToolResult:
    """Return the result as text alone, with a note for each image, sound or file."""
    return result if result.content is None else ToolResult("\n".join(map(_as_text, result.parts)), result.error)


def format_data_url(image: Media) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def _as_text(part: str | Media) -> str:
    return part if isinstance(part, str) else f"{part.label} (It cannot be shown to you.)"
