"""Answer what a server asks of the user during a call, in both eras of the protocol."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from mcp import types

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.forms import Form, FormAnswer, FormFiller, get_form_filler
from stategrade.core.limits import MAX_FORMS

NEEDS_A_BROWSER = "the server sends the user to a web page, which a simulated user cannot open"


@dataclass
class _OpenCall:
    fill: FormFiller
    deadline: asyncio.Timeout
    answers: list[FormAnswer] = field(default_factory=list)
    error: InfrastructureError | BadInput | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # a server may send several forms at once


class Elicitations:
    """This passes a server's forms to whoever made the call that is running."""

    def __init__(self) -> None:
        self._call: _OpenCall | None = None

    @contextmanager
    def during_call(self, deadline: asyncio.Timeout) -> Iterator[list[FormAnswer]]:
        """Yield the list that receives the call's answers. Raise if the user had none, whatever the tool did then."""
        self._call = call = _OpenCall(get_form_filler(), deadline)
        try:
            yield call.answers
        finally:
            self._call = None
            if call.error is not None:
                raise call.error

    def require_answered(self) -> None:
        """Raise the reason why the user could not answer a form of the running call, if there is one."""
        if self._call is not None and self._call.error is not None:
            raise self._call.error

    async def answer(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if (call := self._call) is not None:
            async with call.lock:
                try:
                    if call.error is None:
                        values = (await _ask(call, params)).values
                        return types.ElicitResult(action="decline" if values is None else "accept", content=values)
                except (InfrastructureError, BadInput) as error:
                    call.error = error
        return types.ElicitResult(action="cancel")


async def _ask(call: _OpenCall, params: types.ElicitRequestParams) -> FormAnswer:
    if not isinstance(params, types.ElicitRequestFormParams):
        raise InfrastructureError("user", f"{NEEDS_A_BROWSER}: {params.message!r:.200}")
    if len(call.answers) == MAX_FORMS:
        raise InfrastructureError("user", f"the server still asks {params.message!r:.200} after {MAX_FORMS} answers")
    # The user's time does not count against the server's limit.
    loop = asyncio.get_running_loop()
    left = (call.deadline.when() or 0) - loop.time()
    call.deadline.reschedule(None)
    try:
        call.answers.append(await call.fill(Form(params.message, dict(params.requested_schema))))
    finally:
        with suppress(RuntimeError):  # the call has ended without waiting for the answer
            call.deadline.reschedule(loop.time() + left)
    return call.answers[-1]
