"""Put a server's forms to the simulated user, check the answers and record them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stategrade.core.errors import InfrastructureError, blame_plugin
from stategrade.core.events import Note
from stategrade.core.forms import Form, FormAnswer, filling_forms
from stategrade.core.plugin_values import validate_returned
from stategrade.episode.state import AttemptState


@contextmanager
def asking_user(state: AttemptState) -> Iterator[list[FormAnswer]]:
    """Have the user fill in the forms of one call, and yield the list that receives the answers.

    Each form is asked once, though a safeguard's preview or retry makes the server send it again.
    """
    forms: list[Form] = []
    answers: list[FormAnswer] = []

    async def fill(form: Form) -> FormAnswer:
        if form in forms:
            return answers[forms.index(form)]
        state.events.append(Note("form", f"The server asked the user: {form.message}"))
        if state.fill_form is None:
            raise InfrastructureError("user", "the server sent a form, and this suite's user has no `fill_form`")
        with blame_plugin("the simulated user", "fill_form", "user"):
            answer = validate_returned(await state.fill_form(form, state), FormAnswer)
        values = json.dumps(answer.values, ensure_ascii=False)
        state.events.append(Note("form", "The user declined." if answer.values is None else f"The user gave: {values}"))
        forms.append(form)
        answers.append(answer)
        return answer

    with filling_forms(fill):
        yield answers


def find_form_problem(schema: dict[str, Any], values: Any) -> str | None:
    """Say why the values do not fit a form or one of its fields. Return None if they do."""
    from jsonschema import Draft202012Validator, FormatChecker  # slow to import, and few suites have forms

    error = next(Draft202012Validator(schema, format_checker=FormatChecker()).iter_errors(values), None)
    return None if error is None else str(error.message)
