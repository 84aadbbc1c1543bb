"""Load the built-in prompts. Each role has one file."""

from importlib.resources import files
from pathlib import Path

from stategrade.core.attempt import Role
from stategrade.core.errors import BadInput
from stategrade.core.io.text import read_text


def read_built_in_prompt(name: str) -> str:
    return files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip()


def read_prompt(role: Role, replacement: str | None = None) -> str:
    """Return the prompt in the file `replacement`, or the role's built-in prompt if no file is given."""
    if replacement is None:
        return read_built_in_prompt(role)
    if not (text := read_text(Path(replacement)).strip()):
        raise BadInput(f"{replacement}: the {role}'s prompt is empty")
    return text
