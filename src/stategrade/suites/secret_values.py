"""Learns the secrets that a suite holds, so that they are masked wherever they are repeated, and adds none to it."""

import logging
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

from stategrade.core.attempt import Attempt
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput
from stategrade.core.events import calls_in
from stategrade.core.io.config_files import folders_of, remember_config_secrets
from stategrade.core.masking import Masker, secrets_in
from stategrade.core.secrets import (
    field_certainty,
    may_hold_secret,
    remember_command,
    remember_data,
    remember_variable,
)
from stategrade.sandbox.stores.base import Store
from stategrade.suites.tasks import TaskRules

logger = logging.getLogger(__name__)

SECRET_LABEL = re.compile(r"masked-secret-\d{4,}")  # long enough for `returns` to find it inside text
MOST_VALUES = 10_000  # of each column


def remember_server_secrets(command: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
    remember_command(shlex.join(command))
    remember_config_secrets(*folders_of([*command, *env.values()], folder))
    for name, value in env.items():
        remember_variable(name, value)


def remember_task_secrets(tasks: Iterable[TaskRules]) -> None:
    for rules in tasks:
        if may_hold_secret(repr(written := dict(rules.written))):
            remember_data(secrets_in(written))


def remember_source_secrets(store: Store) -> None:
    for table in store.tables.values():
        for column in table.columns:
            if field_certainty(column) or (column == "key" and field_certainty(table.name)):
                values = store.sample(table.name, column, MOST_VALUES)
                remember_data(secrets_in([Change(table.name, {}, None, {column: value}) for value in values]))


def with_secrets_labelled(
    attempt: Attempt, task_text: str, file: Path, required: Callable[[Attempt], list[str]]
) -> Attempt:
    """Put a label in place of each secret of a recorded play that the task's own text does not state.

    A solution gets the value back if a tool returned it. Raise `BadInput` if the task would require one that it cannot.
    """
    stated = {value: value for value in secrets_in(attempt) if value in task_text}
    shown = Masker((f"masked-secret-{n:04}" for n in count(1)), stated).mask(attempt)
    returned: set[str] = set()
    for call in calls_in(shown.events):
        if not call.error and (typed := set(SECRET_LABEL.findall(str(call.arguments))) - returned):
            if SECRET_LABEL.search("".join(required(shown))):
                raise BadInput(
                    f"{file}: it is not written, because {call.tool} was given a secret that the task would require. "
                    "State a made-up value in the task's request, and play it with that"
                )
            logger.warning(
                "%s: %s stands for a secret that %s was given; write a made-up one", file, min(typed), call.tool
            )
        returned.update(SECRET_LABEL.findall(call.result))
    return shown
