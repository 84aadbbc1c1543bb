"""Classify a provider's errors, to decide whether to retry, to give up on the attempt, or to stop the run."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal

ErrorKind = Literal[
    "transient",  # the same request may work later
    "overflow",  # the conversation is too long for the model
    "cut_short",  # the server dropped a part of the prompt, or had no room for the reply
    "unreadable_call",  # the server could not parse its own model's tool call
    "misconfigured",  # no request can work
    "rejected",  # this request cannot work, but others may
]

# An error inside a 200 response has a name instead of a status.
_STATUS_BY_NAME = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "billing_error": 402,
    "insufficient_quota": 402,
}
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long|input token count.*exceeds"
    r"|maximum (prompt|model) length|request_too_large"
    r"|too many input tokens",
    re.IGNORECASE,
)
_CUT_SHORT = "no user query found"  # Ollama, once it has dropped the front of a long prompt
# llama.cpp fails all its concurrent requests with this when they have together filled the cache that they share.
_SHARED_CACHE_FULL = "Context size has been exceeded"
# Groq, llama.cpp, Ollama and Bedrock answer with an error when their model writes a broken call.
_UNREADABLE_CALL = re.compile(
    r"tool_use_failed|(failed to parse|error parsing) tool call|failed to parse input at pos"
    r"|invalid sequence as part of tooluse"
    r"|could not finish the (message|tool call)",  # OpenAI, when the model runs out of tokens
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(r"does(n't| not) support tool(s\b| use\.)|tool.call.parser|--jinja", re.IGNORECASE)
_IMAGES = re.compile(r"image|vision|multi-?modal|mmproj", re.IGNORECASE)
_ONE_SYSTEM_MESSAGE = re.compile(r"system message|roles must alternate", re.IGNORECASE)
_PARAMETER_PATTERNS = {
    "output_config": r"output_config|\beffort\b",
    "include": r"\binclude\b|encrypted content is not supported",
    "reasoning_effort": r"output_?config|effort\b|\breasoning\b|\bthinking(_level|_config)?\b",
    "max_tokens": r"max_?(completion_|output_)?tokens|maximum tokens",
    "parallel_tool_calls": r"parallel_tool",
}
_FILTERED = re.compile(r"content[_ ](filter|policy|management)|moderation|flagged", re.IGNORECASE)
_SPENDING_LIMIT = re.compile(
    r"insufficient_quota|credit[_ ]balance|billing_(error|hard_limit|not_active)|linked_\w*billing"
    r"|spend(ing)?[_ ](limit|cap)|API usage limits?|credits are depleted|insufficient credits"
    r"|quota:\S*PerDay|(tokens|requests) per day|free-models-per-day",  # a day's quota does not return during a run
    re.IGNORECASE,
)
_NEEDS_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses|tools with reasoning_effort", re.IGNORECASE)
_REFUSES_SCHEMA = re.compile(r"function_?declaration|property keys should match", re.IGNORECASE)
_DELAY_IN_MESSAGE = re.compile(
    r"(?:try again|retry) (?:in|after) (?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(ms|s)", re.IGNORECASE
)
_WRONG_KEY = re.compile(r"invalid[_ ](x-)?api[_ -]key|incorrect api key", re.IGNORECASE)
_MISCONFIGURED = re.compile(
    r"api[_ ]key|model_not_found|(invalid|unknown|not a valid|no such) model|model\b.{0,80}\b(not found|does not exist)"
    r"|model identifier is invalid|on-demand throughput|location is not supported|'tools': array too long"
    r"|schema|function_?declaration|toolConfig|invalid_function_parameters|\btools[.\[]\d"
    r"|(unsupported|unknown|unrecognized)[_ ](parameter|value|request argument)|extra inputs are not permitted",
    re.IGNORECASE,
)


class ProviderError(Exception):
    """A request got no usable reply. The status is None if the server gave none."""

    def __init__(self, status: int | None, message: str, code: str = "", retry_after: float | None = None) -> None:
        super().__init__(message if status is None else f"HTTP {status}: {message}")
        self.status, self.retry_after = status, retry_after
        self._text = f"{code} {message}"  # what the patterns search

    @classmethod
    def malformed(cls, message: str) -> "ProviderError":
        """Make an error whose message quotes a reply. The reply's words are not searched for a cause."""
        error = cls(None, message)
        error._text = ""
        return error

    @classmethod
    def filtered(cls) -> "ProviderError":
        return cls(400, "the provider's content filter withheld the reply", "content_filter")

    @classmethod
    def unreadable_call(cls, stop_reason: str) -> "ProviderError":
        return cls(None, f"the reply stopped with {stop_reason}", "tool_use_failed")

    @classmethod
    def out_of_context(cls) -> "ProviderError":
        return cls(400, "the reply reached the end of the model's context window")

    @classmethod
    def cut_short(cls, evidence: str) -> "ProviderError":
        return cls(None, evidence, _CUT_SHORT)

    @classmethod
    def interrupted(cls, stop_reason: str) -> "ProviderError":
        return cls.malformed(f"the server stopped before the end of its reply: {stop_reason}")

    @classmethod
    def from_body(cls, status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> "ProviderError":
        """Read an error from a response's body, in any provider's shape."""
        error = body[0] if isinstance(body, list) and body else body  # Gemini wraps its error in a list
        if isinstance(error, dict):
            error = error.get("error") or error
        if not isinstance(error, dict):
            error = {"message": error or "no explanation"}
        names = [str(error[key]) for key in ("code", "type", "param", "error_code") if error.get(key)]
        details = _list_details(error)
        names += [str(each["error_code"]) for each in details if each.get("error_code")]
        names += [f"quota:{each['quotaId']}" for each in details if each.get("quotaId")]
        if status is None:
            inner = (int(name) if name.isdecimal() else _STATUS_BY_NAME.get(name) for name in names)
            status = next((code for code in inner if code and 400 <= code < 600), None)
        message = str(error.get("message") or error.get("Message") or error.get("detail") or error)
        if isinstance(error.get("metadata"), dict) and error["metadata"].get("raw"):  # OpenRouter's upstream cause
            message += f" ({error['metadata']['raw']})"
        delay = _read_retry_after(headers or {})
        return cls(status, message, " ".join(names), _read_delay_in_body(details, message) if delay is None else delay)

    @property
    def kind(self) -> ErrorKind:
        if self.is_spending_limit:
            return "misconfigured"
        if _CUT_SHORT in self._text:
            return "cut_short"
        if _UNREADABLE_CALL.search(self._text):
            return "unreadable_call"
        if self.status == 401 or _NO_TOOLS.search(self._text):  # llama.cpp reports missing tool support as a 500
            return "misconfigured"
        if not self.is_overload and _OVERFLOW.search(self._text):
            return "overflow"
        if self.status is None or self.status in (408, 409, 424, 425, 429) or self.status >= 500:
            return "transient"
        if _FILTERED.search(self._text):
            return "rejected"
        if self.status in (402, 403, 404, 405) or self.needs_responses_api or _MISCONFIGURED.search(self._text):
            return "misconfigured"
        return "rejected"

    @property
    def is_overload(self) -> bool:
        """Return whether fewer concurrent requests would help. 529 is Anthropic's "overloaded"."""
        return self.status in (429, 529) or (self.status == 500 and _SHARED_CACHE_FULL in self._text)

    @property
    def is_spending_limit(self) -> bool:
        return self.status in (None, 400, 402, 403, 429) and _SPENDING_LIMIT.search(self._text) is not None

    @property
    def needs_responses_api(self) -> bool:
        return self.status in (400, 404) and _NEEDS_RESPONSES.search(self._text) is not None

    @property
    def refuses_schema(self) -> bool:
        """Return whether this is Gemini's or Claude's refusal of a tool's schema."""
        return self.status == 400 and _REFUSES_SCHEMA.search(self._text) is not None

    @property
    def refuses_earlier_reasoning(self) -> bool:
        """Return whether Claude refuses its own thinking, because the tools or the messages before it have changed."""
        return self.status == 400 and "bound to a different conversation" in self._text

    @property
    def is_wrong_key(self) -> bool:
        """Return whether the server says that the key is invalid. Any other 401 may concern only one route."""
        return self.status == 401 and _WRONG_KEY.search(self._text) is not None

    @property
    def wants_one_system_message(self) -> bool:
        return self.status in (400, 422, 500) and _ONE_SYSTEM_MESSAGE.search(self._text) is not None

    @property
    def may_refuse_images(self) -> bool:
        """Return whether images may be the cause. Servers word that in too many ways to go by a message alone."""
        if self.status in (400, 413, 415, 422):
            return not (_FILTERED.search(self._text) or _UNREADABLE_CALL.search(self._text))
        return self.status in (404, 500, 501) and _IMAGES.search(self._text) is not None

    def is_about_parameter(self, parameter: str) -> bool:
        pattern = _PARAMETER_PATTERNS.get(parameter, rf"\b{re.escape(parameter)}\b")
        return self.status in (400, 422) and re.search(pattern, self._text, re.IGNORECASE) is not None


class Unreachable(ProviderError):
    """No connection could be made. A connection that broke is a plain `ProviderError`."""


def _list_details(error: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the objects in which Google, Anthropic and OpenRouter say more about an error."""
    found = []
    for value in (error.get(key) for key in ("details", "violations", "metadata")):
        for detail in value if isinstance(value, list) else [value]:
            if isinstance(detail, dict):
                found += [detail, *_list_details(detail)]
    return found


def _read_delay_in_body(details: list[dict[str, Any]], message: str) -> float | None:
    for detail in details:
        given = str(detail.get("retryDelay") or detail.get("retry_after_seconds"))
        if match := re.fullmatch(r"(\d+(?:\.\d+)?)s?", given):
            return float(match[1])
    if match := _DELAY_IN_MESSAGE.search(message):
        return int(match[1] or 0) * 60 + float(match[2]) / (1000 if match[3].lower() == "ms" else 1)
    return None


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait. The header may give a number or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
