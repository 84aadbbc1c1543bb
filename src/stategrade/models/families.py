"""Tell from a model's name what its maker documents about it, whoever serves it.

A name may be an alias that says nothing. So this only saves a refused request and fills in reports: `Model` also adapts
to what the server answers.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

Maker = Literal["openai", "anthropic", "google"]

# A name may follow a vendor or a region, as in `anthropic/claude-…` and `us.anthropic.claude-…`.
_GPT = re.compile(r"(?:^|[/.])gpt-(\d)\d?(?:\.(\d+))?")
_O_SERIES = re.compile(r"(?:^|[/.])o\d(-|$)")
_CLAUDE = re.compile(r"(?:^|[/.])claude-(?:([a-z]+)-)?(?:(\d+)(?:[-.](\d)(?!\d))?)?")
_GEMINI = re.compile(r"(?:^|[/.])gemini-")


@dataclass(frozen=True, slots=True)
class Family:
    maker: Maker | None = None  # None for an open model, and for a name that says nothing
    version: tuple[int, int] = (0, 0)
    takes_effort: bool = True  # False only if it is known to take none
    default_effort: str | None = None  # None if it is not known

    def takes_temperature(self, effort: str | None) -> bool:
        """Return False if the model is known to refuse any temperature but 1 at this reasoning effort."""
        if self.maker == "anthropic":
            return self.version < (4, 7)
        return self.maker != "openai" or (effort or self.default_effort) in (None, "none")

    def is_gpt_since(self, major: int, minor: int) -> bool:
        return self.maker == "openai" and self.version >= (major, minor)


@cache
def find_family(model: str) -> Family:
    name = model.lower()
    if match := _GPT.search(name):
        return _describe_gpt(name, (int(match[1]), int(match[2] or 0)))
    if match := _CLAUDE.search(name):
        return _describe_claude(match[1], (int(match[2] or 0), int(match[3] or 0)))
    if "chatgpt-" in name:
        return Family("openai")
    if _O_SERIES.search(name):
        return Family("openai", default_effort="medium")
    if "nova-2" in name:  # docs.aws.amazon.com/nova/latest/nova2-userguide/reasoning-capabilities.html
        return Family(default_effort="none")
    return Family("google" if _GEMINI.search(name) else None)


def _describe_gpt(name: str, version: tuple[int, int]) -> Family:
    """Follow each model's page under developers.openai.com/api/docs/models."""
    if version < (5, 0):
        return Family("openai", version, takes_effort=False, default_effort="none")
    if version >= (6, 0) or re.search("-(pro|codex|chat)", name):
        return Family("openai", version)
    return Family("openai", version, default_effort="none" if (5, 1) <= version <= (5, 4) else "medium")


def _describe_claude(size: str | None, version: tuple[int, int]) -> Family:
    """Follow platform.claude.com/docs/en/build-with-claude/effort."""
    if not (0, 0) < version <= (5, 5):
        return Family("anthropic", version)
    if version < ((4, 5) if size == "opus" else (4, 6)):
        return Family("anthropic", version, takes_effort=False, default_effort="none")
    is_medium = version == (5, 5) and size in ("opus", "haiku")
    return Family("anthropic", version, default_effort="medium" if is_medium else "high")
