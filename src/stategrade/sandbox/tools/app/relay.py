"""Pass an agent's own HTTP request through the episode as a call, and return the application's own response.

Faults and safeguards see only the call and its result. The request and the response travel beside them, in a context
variable, and are used if the call and the result come through unchanged.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from stategrade.core.events import SentCall
from stategrade.core.http_messages import Headers, HttpRequest, HttpResponse
from stategrade.core.protocols import ToolResult
from stategrade.core.secrets import remember_secrets
from stategrade.sandbox.tools.app.requests import JSON, holds_credential

_ERROR_STATUS = re.compile(r"([45]\d\d) [A-Z]")  # as a fault's result starts
_ABOUT_THE_BODY = ("content-type", "content-length", "content-encoding", "content-md5", "etag")
_MIN_CREDENTIAL_LENGTH = 8
_MIN_COOKIE_LENGTH = 16  # a shorter one is a preference, and may be a value in the data too

_current: ContextVar["Exchange | None"] = ContextVar("relayed request", default=None)


@dataclass
class Exchange:
    """This is one request of the agent's, with what the attempt's application answered while it was handled."""

    application: object  # a preview calls another one
    request: HttpRequest
    call: SentCall
    answers: list[tuple[ToolResult, HttpResponse]] = field(default_factory=list)
    own_answer: HttpResponse | None = None  # the last response to this very request

    def lend_headers(self, request: HttpRequest, *, with_session: bool) -> HttpRequest:
        """Add the agent's headers to a request that a safeguard or a preview makes for it."""
        withheld = [*_ABOUT_THE_BODY, "idempotency-key", "if-match", "if-none-match"]
        withheld += [] if with_session else ["cookie", "host"]
        lent = {name: value for name, value in self.request.headers if name not in withheld}
        return replace(request, headers=list((lent | dict(request.headers)).items()))

    def build_response(self, result: ToolResult) -> HttpResponse:
        """Return the response that stands for the call's result."""
        for answer, response in reversed(self.answers):
            if answer.text == result.text:
                return response
        if result.error:
            stated = _ERROR_STATUS.match(result.text)
            body = json.dumps({"error": result.text}).encode()
            return HttpResponse(int(stated[1]) if stated else 403, [("content-type", JSON)], body)
        status, headers = 200, []
        if self.own_answer is not None and self.own_answer.status < 300:
            status = 200 if self.own_answer.status == 204 else self.own_answer.status
            headers = [header for header in self.own_answer.headers if header[0] not in _ABOUT_THE_BODY]
        try:
            json.loads(result.text)
            content_type = JSON
        except (ValueError, RecursionError):
            content_type = "text/plain; charset=utf-8"
        return HttpResponse(status, [*headers, ("content-type", content_type)], result.text.encode(errors="replace"))


@contextmanager
def relaying(exchange: Exchange) -> Iterator[None]:
    token = _current.set(exchange)
    try:
        yield
    finally:
        _current.reset(token)


def get_exchange() -> Exchange | None:
    return _current.get()


def remember_credentials(headers: Headers) -> None:
    """Mask the credentials in these headers wherever else they appear, as in a response that repeats one."""
    for name, value in headers:
        if name in ("cookie", "set-cookie"):
            pairs = value.split(";")[: 1 if name == "set-cookie" else None]
            values = (pair.partition("=")[2].strip('" ') for pair in pairs)
            remember_secrets(each for each in values if len(each) >= _MIN_COOKIE_LENGTH)
        elif holds_credential(name, value) and not name.startswith("access-control-"):
            credential = value.rpartition(" ")[2]  # without a scheme such as Bearer
            remember_secrets([credential] if len(credential) >= _MIN_CREDENTIAL_LENGTH else [])
