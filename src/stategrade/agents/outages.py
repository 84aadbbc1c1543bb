"""Tells an outage of what an own agent depends on from a crash of the agent itself."""

import re
from collections.abc import Iterable, Iterator

from stategrade.core.errors import Fault, ProviderUnavailable
from stategrade.core.shortages import shortage_named_in

TEMPORARY_FAILURE = 75  # the exit status EX_TEMPFAIL
UNAVAILABLE_STATUSES = (408, 429, 502, 503, 504, 529)  # a service's 500 may be its own crash

_LONGEST_LINE = 2000  # characters
_LAST_LINES = 300
# What a program gets wrong by itself. Its message may quote anything.
_BUG = re.compile(
    r"(Key|Index|Attribute|Name|UnboundLocal|Assertion|ZeroDivision|Recursion|Reference|Range|Syntax|Type)Error\b"
    r"(?!: fetch failed)"
)
_SDK_ERROR = re.compile(
    r"\b(RateLimit(ed)?|Overloaded|InternalServer|ServiceUnavailable|Throttling|Throttled|TooManyRequests"
    r"|ResourceExhausted|DeadlineExceeded|BadGateway|Model(NotReady|Timeout)|API(Connection(Timeout)?|Timeout)"
    r"|EndpointConnection|(Read|Connect|Pool)Timeout|Connect|ClientConnector|ProviderUnavailable)(Error|Exception)?\b[:)]"
    r"|\b(openai|anthropic|litellm|groq)\.[\w.]*(Authentication|PermissionDenied|NotFound|Timeout)(Error)?\b"
    r"|\b(overloaded_error|rate_limit_error|rate_limit_exceeded|insufficient_quota|RESOURCE_EXHAUSTED)\b"
    r"|credit balance is too low|\bAI_RetryError\b|(Error: )(Connection error|Request timed out)\."
)
_STATUS = r"(408|429|500|502|503|504|52\d)\b"
_HTTP_ERROR = re.compile(
    rf"\b(error code|status([_ ]?code)?|HTTP([_ ]?Error|/[\d.]+)?|returned error|(API|Server|Client)Error)"
    rf"['\"]?[:= ]+{_STATUS}"
    rf"|\b{_STATUS}\W{{1,3}}(too many requests|internal server error|bad gateway|service unavailable|gateway time-?out"
    r"|unavailable|overloaded|server error)"
    r"|connection refused|ECONNREFUSED|ECONNRESET|ETIMEDOUT|EAI_AGAIN|fetch failed|max retries exceeded with url"
    r"|temporary failure in name resolution|network is unreachable|server disconnected without|remote end closed",
    re.IGNORECASE,
)
_DATABASE_DOWN = re.compile(
    r"terminating connection (due to administrator command|because of crash)"
    r"|the database system is (shutting|starting|in recovery)"
    r"|server closed the connection unexpectedly|too many clients already|too many connections for (role|database)"
    r"|remaining connection slots are reserved"
)
# How Python, Node, Java and Ruby print an exception that nothing caught.
_EXCEPTION_LINE = re.compile(
    r'([ |]*\| |Exception in thread ".*?" |Caused by: |Uncaught )?'
    r"(?P<error>[\w.$]*(Error|Exception|Timeout|Unavailable|Exhausted|Exceeded)( \[\w+\])?(: .*)?)"
)
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")


def outage_behind(error: BaseException) -> Fault | None:
    """Return the outage that ended a Python agent, or None if the exception is its own crash."""
    for link in _chain(error):
        if isinstance(link, ProviderUnavailable):
            return declared_outage(str(link))
    return _outage_in(map(_described, _chain(error)))


def outage_in_output(output: str) -> Fault | None:
    """Return the outage that a process died of. What it logged before its last error does not count."""
    lines = [line[:_LONGEST_LINE].rstrip() for line in output.splitlines()[-_LAST_LINES:] if line.strip()]
    errors: list[str] = []
    is_chained = True
    for line in reversed(lines):
        if is_chained and (found := _EXCEPTION_LINE.fullmatch(line)):
            errors.append(found["error"])
            is_chained = line.startswith("Caused by")
        elif line.lstrip(" |").startswith(_CHAINED):
            is_chained = True
    is_last_line_logged = lines and not _EXCEPTION_LINE.fullmatch(lines[-1]) and not lines[-1][0].isspace()
    return _outage_in(errors) or (
        _outage_in(lines[-1:]) if is_last_line_logged and not any(map(_BUG.match, errors)) else None
    )


def declared_outage(reason: str) -> Fault:
    return Fault("provider", f"the agent's provider is unavailable: {reason[:_LONGEST_LINE] or 'it gave no reason'}")


def _outage_in(errors: Iterable[str]) -> Fault | None:
    """Look through an error and its causes, from the outside in."""
    for error in errors:
        if _BUG.match(error):
            return None
        if shortage := shortage_named_in(error):
            return Fault("sandbox", f"{shortage}. The agent got: {error}")
        if _DATABASE_DOWN.search(error):
            return Fault("sandbox", f"the agent's database was unavailable: {error}")
        if _SDK_ERROR.search(error) or _HTTP_ERROR.search(error):
            return declared_outage(error)
    return None


def _chain(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set()
    while waiting:
        if id(link := waiting.pop(0)) in seen:
            continue
        seen.add(id(link))
        yield link
        waiting += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        waiting += filter(None, [link.__cause__ or link.__context__])


def _described(error: BaseException) -> str:
    """Word it as a traceback would, with the HTTP status that the SDKs keep in an attribute."""
    kind = type(error)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    text = f"{name}: {str(error)[:_LONGEST_LINE]}"
    holders = (error, getattr(error, "response", None))
    statuses = (getattr(holder, field, None) for holder in holders for field in ("status_code", "status"))
    status = next((status for status in statuses if isinstance(status, int)), None)
    return text if status is None else f"{text} (HTTP {status})"
