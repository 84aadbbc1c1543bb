"""Distinguish an outage of a service that an own agent depends on from a crash of the agent itself.

An outage makes the attempt an error. A crash makes it a failure.
"""

import re
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType

from stategrade.core.errors import OUTAGE_OR_CRASH, InfrastructureError, ProviderUnavailable
from stategrade.core.shortages import recognize_shortage
from stategrade.sandbox.stores.base import OUT_OF_CONNECTIONS

TEMPORARY_FAILURE = 75  # the exit status EX_TEMPFAIL
UNAVAILABLE_STATUSES = (408, 429, 502, 503, 504, 529)  # a service's 500 may be its own crash

_MAX_LINE_LENGTH = 2000  # characters
_LAST_LINES = 300
# Bugs in the agent's own code. These are checked first, because their messages may quote anything.
_BUG = re.compile(
    r"(Key|Index|Attribute|Name|UnboundLocal|Assertion|ZeroDivision|Recursion|Reference|Range|Syntax|Type"
    r"|[\w.]*JSONDecode|[\w.]*Validation)Error\b(?!: (fetch failed|terminated|.?Could not resolve authentication))"
    r"|ValueError: (?!.*(Exception|Error|HTTP))"
    r"|.*(?i:request too large|must be reduced)"  # OpenAI sends this as a 429
)
# Any error from a provider's SDK, unless it is about the agent's request or the reply to it.
_FROM_AN_SDK = re.compile(
    r"(openai|anthropic|litellm|groq)\.(?![\w.]*(BadRequest|Unprocessable|TooLarge|Context|Content|Length|Invalid))"
    r"|.*(?i:credit balance is too low|insufficient credits|API usage limits|could not resolve authentication"
    r"|_API_KEY environment variable)"
)
_SDK_ERROR = re.compile(
    r"\b(RateLimit(ed)?|Overloaded|InternalServer|ServiceUnavailable|Throttling|Throttled|TooManyRequests"
    r"|ResourceExhausted|DeadlineExceeded|BadGateway|Model(NotReady|Timeout)|API(Connection(Timeout)?|Timeout)"
    r"|EndpointConnection|(Read|Connect|Pool)Timeout|Connect|ClientConnector|ProviderUnavailable)(Error|Exception)?\b[:)]"
    r"|\b(Authentication|PermissionDenied)Error: 40[13]|The operation was aborted due to timeout|Rate limit reached"
    r"|\b(overloaded_error|rate_limit_error|rate_limit_exceeded|insufficient_quota|RESOURCE_EXHAUSTED)\b"
    r"|\bAI_RetryError\b|server had an error|\b(server|api)_error\b"
    r"|\b(IncompleteRead|ChunkedEncodingError|RemoteProtocolError|ReadError|ConnectionResetError)\b"
    r"|TypeError: terminated|\b(Connection error|Request timed out)\."
)
_STATUS = r"(408|429|500|502|503|504|52\d)\b"
_HTTP_ERROR = re.compile(
    rf"\b(error code|status([_ ]?code)?|HTTP([_ ]?Error|/[\d.]+)?|returned error|(API|Server|Client) ?Error)"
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
    rf"|server closed the connection unexpectedly|{OUT_OF_CONNECTIONS.pattern}"
)
# How Python, Node, Java and Ruby print an exception that nothing caught.
_EXCEPTION_LINE = re.compile(
    r'([ |]*\| |Exception in thread ".*?" |Caused by: |Uncaught )?'
    r"(?P<error>[\w.$]*(Error|Exception|Timeout|Unavailable|Exhausted|Exceeded)( \[\w+\])?(: .*)?)"
)
_CLIENT_FILE = re.compile(
    r"/((site|dist)-packages/(openai|anthropic|litellm|groq|mistralai|cohere|ollama|botocore|google|http(x|core)\d?"
    r"|aiohttp|urllib3)/|http/client\.py)"
)
_NO_COMPLETION = re.compile(r"KeyError: 'choices'|\.choices\[.*[\s~^]*TypeError: 'NoneType' object is not subscr")
_GENERIC_500 = re.compile(
    r'"(status(_?code)?|code)": ?"?500|(HTTP |status[ =])?(500\W{1,3})?internal server error', re.IGNORECASE
)
_END_OF_A_TRACE = re.compile(r"\s|}|Node\.js v")
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")


def find_outage_in_exception(error: BaseException) -> InfrastructureError | None:
    """Return the outage that ended a Python agent, or None if the exception is its own crash."""
    for link in _walk_causes(error):
        if isinstance(link, ProviderUnavailable):
            return outage_error(str(link))
    return _find_outage(map(_describe, _walk_causes(error))) or _find_outage_in_trace(
        _describe(error), traceback.format_exception(error)
    )


def find_outage_in_output(output: str) -> InfrastructureError | None:
    """Return the outage that ended a process, or None. What it logged before its last error does not count."""
    lines = [line[:_MAX_LINE_LENGTH].rstrip() for line in output.splitlines()[-_LAST_LINES:] if line.strip()]
    errors: list[str] = []
    is_chained = True
    for line in reversed(lines):
        if is_chained and (found := _EXCEPTION_LINE.fullmatch(line)):
            errors.append(found["error"])
            is_chained = line.startswith("Caused by")
        elif line.lstrip(" |").startswith(_CHAINED):
            is_chained = True
    outage = _find_outage(errors) or (_find_outage_in_trace(errors[0], lines) if errors else None)
    if not lines or _EXCEPTION_LINE.fullmatch(lines[-1]) or _END_OF_A_TRACE.match(lines[-1]):
        return outage
    # It logged more afterwards, so it may have recovered from that error.
    if outage:
        return InfrastructureError(outage.party, f"{OUTAGE_OR_CRASH}: {lines[-1]}. Before that, {outage}")
    return None if any(map(_BUG.match, errors)) else _find_outage(lines[-1:])


def find_outage_in_response(body: str) -> InfrastructureError | None:
    """Return the outage that a web service reports in an error's body. A framework's generic 500 text is not one."""
    return find_outage_in_output(_GENERIC_500.sub("", body))


class StallDetector:
    """This class distinguishes a Python agent that hangs from one that waits for a single request to its provider."""

    def __init__(self) -> None:
        self._request: FrameType | None = None
        self._since = 0.0

    def observe(self, frames: Iterable[FrameType]) -> None:
        """Note which request the agent is waiting for. `frames` go from the outermost to the innermost."""
        request = next((frame for frame in frames if _CLIENT_FILE.search(frame.f_code.co_filename)), None)
        if request is not self._request:
            self._request, self._since = request, time.monotonic()

    def find_outage(self, timeout: float) -> InfrastructureError | None:
        """Return an outage if one request has taken more than half of the timeout."""
        waited = time.monotonic() - self._since
        if self._request and waited > timeout / 2:
            return outage_error(f"one request got no answer in {waited:.0f} s")
        return None


def outage_error(reason: str) -> InfrastructureError:
    return InfrastructureError(
        "provider", f"the agent's provider is unavailable: {reason[:_MAX_LINE_LENGTH] or 'it gave no reason'}"
    )


def _find_outage_in_trace(error: str, trace: Sequence[str]) -> InfrastructureError | None:
    """Check where the error was raised, for errors whose message does not mention a provider."""
    if error.startswith("TimeoutError") and any(map(_CLIENT_FILE.search, trace)):
        return outage_error("a request timed out")
    if _NO_COMPLETION.search("\n".join(trace[-4:])):  # an error's body was read as a completion
        return InfrastructureError("provider", f"{OUTAGE_OR_CRASH}: its provider's answer had no `choices`")
    return None


def _find_outage(errors: Iterable[str]) -> InfrastructureError | None:
    """Search the descriptions of an error and its causes, from the outermost to the innermost."""
    for error in errors:
        if _BUG.match(error):
            return None
        if shortage := recognize_shortage(error):
            return InfrastructureError("sandbox", f"{shortage}. The agent got: {error}")
        if _DATABASE_DOWN.search(error):
            return InfrastructureError("sandbox", f"the agent's database was unavailable: {error}")
        if _FROM_AN_SDK.match(error) or _SDK_ERROR.search(error) or _HTTP_ERROR.search(error):
            return outage_error(error)
    return None


def _walk_causes(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set()
    while waiting:
        if id(link := waiting.pop(0)) in seen:
            continue
        seen.add(id(link))
        yield link
        waiting += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        waiting += filter(None, [link.__cause__ or link.__context__])


def _describe(error: BaseException) -> str:
    """Format the error as a traceback would, and add the HTTP status that SDKs keep in an attribute."""
    kind = type(error)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    text = f"{name}: {str(error)[:_MAX_LINE_LENGTH]}"
    holders = (error, getattr(error, "response", None))
    statuses = (getattr(holder, field, None) for holder in holders for field in ("status_code", "status"))
    status = next((status for status in statuses if isinstance(status, int)), None)
    return text if status is None else f"{text} (HTTP {status})"
