"""Expand environment variables in suite.yaml, so that no password has to be written into the file."""

import re
from urllib.parse import quote

from stategrade.core.secrets import find_url_passwords, remember_secrets, remember_variable
from stategrade.sandbox.source.environment import get_original_environment

_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")


def list_variable_values(text: str) -> list[str]:
    """Return the values that the environment has for the variables in the text."""
    return [value for match in _VARIABLE.finditer(text) if (value := get_original_environment().get(match[1] or ""))]


class Variables:
    """Expands `${NAME}` and `${NAME:-default}`, and records which variables were used."""

    def __init__(self) -> None:
        self.used: set[str] = set()

    def expand(self, text: str) -> str:
        """Replace the variables in the text. Raise ValueError for one that is not set and has no default."""

        def value_of(match: re.Match[str]) -> str:
            if (name := match[1]) is None:
                return "$"
            given = get_original_environment().get(name)  # not os.environ, which a run may have rewritten
            value = given if match[2] is None else given or match[2]
            if value is None:
                raise ValueError(f"the environment variable {name} is not set")
            self.used.add(name)
            remember_variable(name, value)
            is_url_password = re.search(r"://[^/@]*:$", text[: match.start()]) and text.startswith("@", match.end())
            return quote(value, safe="") if is_url_password else value

        result = _VARIABLE.sub(value_of, text)
        remember_secrets(find_url_passwords(result))
        return result
