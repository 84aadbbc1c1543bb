"""Define the forms that a server puts to the user during a call, which MCP calls elicitation.

Whoever makes a call says who fills in its forms, with `filling_forms`. The wrappers between that caller and the server
need not know of it.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from stategrade.core.errors import InfrastructureError


@dataclass(frozen=True, slots=True)
class Form:
    message: str
    schema: dict[str, Any]  # of an object whose properties are scalars or lists of choices


@dataclass(frozen=True, slots=True)
class FormAnswer:
    message: str  # the form's
    values: dict[str, Any] | None  # None if the user declined


FormFiller = Callable[[Form], Awaitable[FormAnswer]]  # raises `InfrastructureError` if it cannot answer

_filler: ContextVar[FormFiller | None] = ContextVar("filler", default=None)


@contextmanager
def filling_forms(filler: FormFiller | None) -> Iterator[None]:
    """Have `filler` answer the forms of the calls that are made inside the block."""
    token = _filler.set(filler)
    try:
        yield
    finally:
        _filler.reset(token)


def get_form_filler() -> FormFiller:
    return _filler.get() or repeat_answers(())


def repeat_answers(answers: Sequence[FormAnswer] | None) -> FormFiller:
    """Return a filler that gives a call's recorded answers again. A message may differ, as by a random id."""
    unused = list(answers or ())

    async def fill(form: Form) -> FormAnswer:
        same = [answer for answer in (*unused, *(answers or ())) if answer.message == form.message]
        if not (same or unused):
            raise InfrastructureError("user", f"no answer was recorded for the server's question {form.message!r:.200}")
        answer = (same or unused)[0]
        if answer in unused:
            unused.remove(answer)
        return answer

    return fill
