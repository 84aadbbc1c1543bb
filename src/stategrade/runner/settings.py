"""Parse the `--set ROLE.KEY=VALUE` settings of the models."""

from collections.abc import Mapping, Sequence

from stategrade.core.attempt import ROLES, Role
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.settings import split_settings
from stategrade.models.spec import Settings

# Request fields that stategrade fills in.
_RESERVED_FIELDS = ("model", "messages", "input", "system", "tools", "stream")


def parse_settings(given: Mapping[str, object], roles: Sequence[Role] = ROLES) -> dict[Role, Settings]:
    """Validate settings such as `agent.temperature` and `judge.extra.top_k`, and group them by role."""
    for name in given:
        role, _, key = name.partition(".")
        if role not in roles:
            raise BadInput(f"the setting {name}: {describe_unknown('role', role, roles)}")
        if key == "max_turns" and role != "agent":
            raise BadInput(f"the setting {name}: only the agent has turns; `limits` in the suite bounds the user")
        if key.split(".")[:2] in (["extra", field] for field in _RESERVED_FIELDS):
            raise BadInput(f"the setting {name}: name a field of the request other than {', '.join(_RESERVED_FIELDS)}")
    # A role with its own server must not inherit another role's key.
    no_keys = {f"{role}.api_key_env": "" for role in roles if given.get(f"{role}.base_url")}
    return {role: split_settings(Settings, role, {**no_keys, **given})[0] for role in roles}
