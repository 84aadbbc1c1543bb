"""The built-in prompts, a file for each role."""

from importlib.resources import files
from pathlib import Path

from stategrade.core.attempt import Role
from stategrade.core.errors import BadInput
from stategrade.core.io.text import read_text


def built_in_prompt(name: str) -> str:
    return files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip()


def prompt_for(role: Role, replacement: str | None = None) -> str:
    if replacement is None:
        return built_in_prompt(role)
    if not (text := read_text(Path(replacement)).strip()):
        raise BadInput(f"{replacement}: the {role}'s prompt is empty")
    return text
