"""Register the secrets in a suite so that they are masked everywhere, and keep secrets out of recorded tasks."""

import logging
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

from stategrade.core.attempt import Attempt
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput
from stategrade.core.events import list_calls
from stategrade.core.io.config_files import find_command_folders, remember_config_secrets
from stategrade.core.masking import Masker, find_secrets
from stategrade.core.secrets import (
    may_hold_secret,
    rate_field_name,
    remember_command,
    remember_data,
    remember_secrets,
    remember_variable,
)
from stategrade.sandbox.stores.base import Store
from stategrade.suites.tasks import TaskRules
from stategrade.suites.variables import list_variable_values

logger = logging.getLogger(__name__)

SECRET_LABEL = re.compile(r"masked-secret-\d{4,}")  # long enough for `returns` to find it inside text
_AUTH_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
_MOST_VALUES = 10_000  # of each column


def remember_server_secrets(command: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
    remember_command(shlex.join(command))
    remember_config_secrets(*find_command_folders([*command, *env.values()], folder))
    for name, value in env.items():
        remember_variable(name, value)


def remember_header_secrets(written: Mapping[str, str], expanded: Mapping[str, str]) -> None:
    """Register what the headers take from the environment, and the literal values of those that hold credentials."""
    for name, value in expanded.items():
        secrets = list_variable_values(written[name])
        if rate_field_name(name) or name.lower() in ("authorization", "cookie"):
            secrets.append(value)
        remember_secrets(_AUTH_SCHEME.sub("", secret.strip()) for secret in secrets)


def remember_task_secrets(tasks: Iterable[TaskRules]) -> None:
    for rules in tasks:
        if may_hold_secret(repr(written := dict(rules.written))):
            remember_data(find_secrets(written))


def remember_source_secrets(store: Store) -> None:
    """Register the values of the database columns that are named like secrets."""
    for table in store.tables.values():
        for column in table.columns:
            if rate_field_name(column) or (column == "key" and rate_field_name(table.name)):
                values = store.sample(table.name, column, _MOST_VALUES)
                remember_data(find_secrets([Change(table.name, {}, None, {column: value}) for value in values]))


def label_secrets(
    attempt: Attempt, task_text: str, file: Path, describe_required: Callable[[Attempt], list[str]]
) -> Attempt:
    """Replace each secret in a recorded attempt with a label, unless the task's own text states it.

    When the solution is played, a label gets its value back if a tool returned that value. Raise `BadInput` if the task
    would require a secret that no tool returns.
    """
    stated = {value: value for value in find_secrets(attempt) if value in task_text}
    masked = Masker((f"masked-secret-{n:04}" for n in count(1)), stated).mask(attempt)
    returned: set[str] = set()
    for call in list_calls(masked.events):
        if not call.error and (typed := set(SECRET_LABEL.findall(str(call.arguments))) - returned):
            if SECRET_LABEL.search("".join(describe_required(masked))):
                raise BadInput(
                    f"{file}: the file was not written, because {call.tool} was given a secret that the task "
                    "would require. State a made-up value in the task's request, and play it with that"
                )
            logger.warning(
                "%s: %s stands for a secret that %s was given; write a made-up one", file, min(typed), call.tool
            )
        returned.update(SECRET_LABEL.findall(call.result))
    return masked
