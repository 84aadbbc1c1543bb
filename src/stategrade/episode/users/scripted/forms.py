"""Fill in a server's form from the user's facts and goal. The scripted user never guesses a value."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.forms import Form, FormAnswer
from stategrade.core.io.text import parse_json
from stategrade.core.task import Task
from stategrade.episode.users.forms import find_form_problem
from stategrade.episode.users.keywords import GENERIC_WORDS, extract_keywords, regex
from stategrade.episode.users.scripted.facts import Facts
from stategrade.episode.users.scripted.goal import Wishes

Field = dict[str, Any]  # the schema of one property

_CONSENT = regex(
    r"confirm|approv|proceed|continue|agree|accept|consent|acknowledg|authori[sz]|go.ahead|\b(ok|sure|yes)\b"
)
_EXTRA = regex(r"\b(also|instead|as well|newsletter|marketing|subscribe)\b")
_VAGUE_NAMES = extract_keywords("value answer input response text")
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


class ScriptedFormFiller:
    """This class answers forms for one task, both in its attempts and when its solution is played."""

    def __init__(self, task: Task) -> None:
        self._task, self._facts, self._wishes = task, Facts(task), Wishes(task)

    async def __call__(self, form: Form) -> FormAnswer:
        fields: dict[str, Field] = form.schema.get("properties") or {}
        if not fields:  # accepting the form is the whole answer
            return FormAnswer(form.message, {} if self._consents(form, "confirm") else None)
        values = {}
        for name, field in fields.items():
            value = self._choose_value(form, name, field, is_alone=len(fields) == 1)
            if value is not None:
                values[name] = value
            elif name in (form.schema.get("required") or ()):
                raise _make_error(form, name, f"knows no {name}")
        return FormAnswer(form.message, values)

    def _choose_value(self, form: Form, name: str, field: Field, *, is_alone: bool) -> Any:
        if (fact := self._find_fact(name, field)) is not None:
            return self._read_fact(form, name, field, fact)
        options = _list_options(field)
        by_truth = {_TRUTH.get(title.lower()): value for title, value in options.items()}
        if field.get("type") == "boolean":
            by_truth = {True: True, False: False}
        if by_truth.keys() == {True, False}:
            words = f"{name.replace('_', ' ')} {field.get('title', '')} {field.get('description', '')}"
            words += f" {form.message}" if is_alone else ""
            is_consent = _CONSENT.search(words) and not _EXTRA.search(words)
            return by_truth[self._consents(form, name)] if is_consent else field.get("default")
        if options:
            stated = [value for title, value in options.items() if self._is_a_fact(title, value)]
            if not stated and (choice := self._wishes.choose([title.replace("_", " ") for title in options])):
                stated = [value for title, value in options.items() if title.replace("_", " ") == choice]
            if len(stated) == 1:
                return stated if field.get("type") == "array" else stated[0]
        elif fact := self._find_fact_by_wording(
            name, f"{field.get('description', '')} {form.message if is_alone else ''}"
        ):
            return self._read_fact(form, name, field, fact)
        return field.get("default")

    def _find_fact_by_wording(self, name: str, wording: str) -> str | None:
        """Return the one fact that the form's words name, if the field's own name fits it or says nothing."""
        words = extract_keywords(name)
        named = [fact for fact in self._facts.named_in(wording) if words <= extract_keywords(fact) | _VAGUE_NAMES]
        return self._task.user.knows[named[0]] if len(named) == 1 else None

    def _find_fact(self, name: str, field: Field) -> str | None:
        """Return the one fact that has the field's name or title, apart from words such as "number" and "full"."""
        facts = self._task.user.knows
        if name in facts:
            return facts[name]
        labels = [words for words in map(extract_keywords, (name, field.get("title") or "")) if words]
        same = [fact for fact in facts if extract_keywords(fact) in labels]
        close = [fact for fact in facts if any(_is_close(extract_keywords(fact), label) for label in labels)]
        return facts[found[0]] if len(found := same or close) == 1 else None

    def _read_fact(self, form: Form, name: str, field: Field, fact: str) -> Any:
        value = _convert(fact, field)
        if problem := find_form_problem(field, value):
            raise _make_error(form, name, f"knows a {name} that the form does not take ({problem})")
        return value

    def _is_a_fact(self, title: str, value: Any) -> bool:
        return any(fact.casefold() in (title.casefold(), str(value).casefold()) for fact in self._facts.values.values())

    def _consents(self, form: Form, name: str) -> bool:
        """Agree unless the brief objects. Raise if it may object, since either answer could then fail the agent."""
        if (stated := _TRUTH.get(self._task.user.knows.get(name, "").lower())) is not None:
            return stated
        objection = self._wishes.objection_to_price([form.message])
        if objection is not None and objection[1]:
            return False
        if objection is not None or extract_keywords(form.message) & self._wishes.unwanted:
            raise _make_error(form, name, "cannot tell whether its goal allows that")
        return True


def _is_close(fact: frozenset[str], label: frozenset[str]) -> bool:
    return (fact <= label or label <= fact) and bool(fact - GENERIC_WORDS) and fact ^ label <= GENERIC_WORDS


def _list_options(field: Field) -> dict[str, Any]:
    """Return a field's choices by their titles, in any of the ways that MCP lists them."""
    field = field.get("items") or field
    if "enum" in field:
        titles: Sequence[Any] = field.get("enumNames") or field["enum"]
        return dict(zip(map(str, titles), field["enum"], strict=False))
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return {str(option.get("title", option["const"])): option["const"] for option in titled if "const" in option}


def _convert(fact: str, field: Field) -> Any:
    """Give a fact the field's type. Return it unchanged if it has no such reading."""
    if field.get("type") == "array":
        return [_convert(item, field.get("items") or {}) for item in re.split(r",\s*", fact)]
    for title, value in _list_options(field).items():
        if fact.casefold() in (title.casefold(), str(value).casefold()):
            return value
    if field.get("type") == "boolean":
        return _TRUTH.get(fact.lower(), fact)
    if field.get("type") in ("number", "integer"):
        with suppress(ValueError):
            return parse_json(fact)
    return fact


def _make_error(form: Form, name: str, problem: str) -> InfrastructureError:
    return InfrastructureError(
        "user",
        f"the server asked {form.message!r:.200}, and the scripted user {problem}. "
        f"Give `{name}` under the task's `user.knows`",
    )
