"""`${NAME}` in suite.yaml, so that no password has to be written down."""

import re
from urllib.parse import quote

from stategrade.core.secrets import remember, remember_variable, url_passwords
from stategrade.sandbox.source.environment import callers_environment

_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")


class Variables:
    def __init__(self) -> None:
        self.used: set[str] = set()

    def expanded(self, text: str) -> str:
        """Raises ValueError for a variable that is not set and has no default."""

        def value_of(match: re.Match[str]) -> str:
            if (name := match[1]) is None:
                return "$"
            given = callers_environment().get(name)  # a suite may be loaded while a run hides its source
            value = given if match[2] is None else given or match[2]
            if value is None:
                raise ValueError(f"the environment variable {name} is not set")
            self.used.add(name)
            remember_variable(name, value)
            is_url_password = re.search(r"://[^/@]*:$", text[: match.start()]) and text.startswith("@", match.end())
            return quote(value, safe="") if is_url_password else value

        result = _VARIABLE.sub(value_of, text)
        remember(url_passwords(result))
        return result
