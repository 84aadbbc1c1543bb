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
    r"|no user query found",  # Ollama, once it has dropped the front of a long prompt
    re.IGNORECASE,
)
# llama.cpp fails all its concurrent requests with this when they have together filled the cache that they share.
_SHARED_CACHE_FULL = "Context size has been exceeded"
# Groq, llama.cpp and Ollama answer with an error when their model writes a broken call.
_UNREADABLE_CALL = re.compile(
    r"tool_use_failed|(failed to parse|error parsing) tool call|failed to parse input at pos"
    r"|could not finish the (message|tool call)",  # OpenAI, when the model runs out of tokens
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(r"does not support tools|tool.call.parser|--jinja", re.IGNORECASE)
_IMAGES = re.compile(r"image|vision|multi-?modal|mmproj", re.IGNORECASE)
_ONE_SYSTEM_MESSAGE = re.compile(r"system message|roles must alternate", re.IGNORECASE)
_PARAMETER_PATTERNS = {
    "include": r"\binclude\b|encrypted content is not supported",
    "output_config": r"output_config|\beffort\b",
}
_FILTERED = re.compile(r"content[_ ](filter|policy|management)|moderation|flagged", re.IGNORECASE)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit balance|billing_(error|hard_limit|not_active)", re.IGNORECASE)
_WRONG_KEY = re.compile(r"invalid[_ ](x-)?api[_ -]key|incorrect api key", re.IGNORECASE)
_MISCONFIGURED = re.compile(
    r"api[_ ]key|model_not_found|(invalid|unknown|not a valid|no such) model|model\b.{0,80}\b(not found|does not exist)"
    r"|schema|function_declarations|invalid_function_parameters|\btools[.\[]\d"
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
    def from_body(cls, status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> "ProviderError":
        """Read an error from a response's body, in any provider's shape."""
        error = body[0] if isinstance(body, list) and body else body  # Gemini wraps its error in a list
        if isinstance(error, dict):
            error = error.get("error") or error
        if not isinstance(error, dict):
            error = {"message": error or "no explanation"}
        names = [str(error[key]) for key in ("code", "type", "param") if error.get(key)]
        if status is None:
            inner = (int(name) if name.isdecimal() else _STATUS_BY_NAME.get(name) for name in names)
            status = next((code for code in inner if code and 400 <= code < 600), None)
        message = str(error.get("message") or error.get("detail") or error)
        if isinstance(error.get("metadata"), dict) and error["metadata"].get("raw"):  # OpenRouter's upstream cause
            message += f" ({error['metadata']['raw']})"
        return cls(status, message, " ".join(names), _read_retry_after(headers or {}))

    @property
    def kind(self) -> ErrorKind:
        if _OUT_OF_CREDIT.search(self._text) and self.status in (400, 402, 403, 429):
            return "misconfigured"
        if _UNREADABLE_CALL.search(self._text):
            return "unreadable_call"
        if self.status == 401 or _NO_TOOLS.search(self._text):  # llama.cpp reports missing tool support as a 500
            return "misconfigured"
        if not self.is_overload and _OVERFLOW.search(self._text):
            return "overflow"
        if self.status is None or self.status in (408, 409, 425, 429) or self.status >= 500:
            return "transient"
        if _FILTERED.search(self._text):
            return "rejected"
        if self.status in (402, 403, 404, 405) or _MISCONFIGURED.search(self._text):
            return "misconfigured"
        return "rejected"

    @property
    def is_overload(self) -> bool:
        """Return whether fewer concurrent requests would help. 529 is Anthropic's "overloaded"."""
        return self.status in (429, 529) or (self.status == 500 and _SHARED_CACHE_FULL in self._text)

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


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait. The header may give a number or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
