"""Ask a model for its next reply, with a bounded number of retries."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from stategrade.core.attempt import Role, Usage
from stategrade.core.errors import BadInput, InfrastructureError, Party
from stategrade.core.protocols import ToolSpec
from stategrade.models.conversation import Conversation, Json, Reply, without_none
from stategrade.models.errors import ProviderError
from stategrade.models.formats.chat import ChatConversation
from stategrade.models.formats.messages import MessagesConversation
from stategrade.models.formats.responses import ResponsesConversation
from stategrade.models.prices import calculate_cost
from stategrade.models.providers import PROVIDERS, Api
from stategrade.models.spec import ModelSpec, strip_credentials
from stategrade.models.throttle import Throttle
from stategrade.models.transport import HttpTransport, Transport

logger = logging.getLogger(__name__)

FIRST_WAIT = 0.5  # seconds, doubled at each retry
LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 300.0

_FORMATS: dict[Api, type[Conversation]] = {
    "chat": ChatConversation,
    "responses": ResponsesConversation,
    "messages": MessagesConversation,
}
_CONTENT_FIELDS = {"model", "system", "messages", "input", "tools"}  # the other fields of a request are its settings
_FIELDS_ADDED_BY_DEFAULT = {"temperature", "include", "prompt_cache_key", "cache_control"}
_DEFAULT_TEMPERATURES: dict[Role, float] = {"user": 0.3, "judge": 0.0, "safeguard": 0.0}
_PARTIES: dict[Role, Party] = {"agent": "provider", "user": "user", "judge": "judge", "safeguard": "safeguard"}


class ContextOverflow(InfrastructureError):
    """The conversation no longer fits the model's context."""


class UnreadableCall(InfrastructureError):
    """The model wrote a tool call that its own server could not read."""


class Model:
    """This is a model in one role. All attempts of a run share it, and each has its own `Conversation`."""

    def __init__(self, spec: ModelSpec, role: Role, transport: Transport | None = None) -> None:
        self.spec = spec
        self.role = role
        self._party = _PARTIES[role]
        self._transport = transport or HttpTransport(spec.find_endpoint())
        self._throttle = Throttle()
        # If the model refuses a field that was added by default, it is dropped. A field that the user set never is.
        set_by_user = {*spec.settings.extra, *spec.settings.model_dump(exclude_none=True)}
        self._droppable_fields = _FIELDS_ADDED_BY_DEFAULT - set_by_user
        self._dropped_fields: set[str] = set()
        self._needs_one_system_message = False
        self._has_warned_of_retries = False

    def start_conversation(self, system: Sequence[str], tools: Sequence[ToolSpec] = (), *, seed: int) -> Conversation:
        """Start a conversation in this model's wire format."""
        return _FORMATS[self.spec.api](self.spec, system, tools, seed)

    async def complete(self, conversation: Conversation, record: Callable[[Usage], None]) -> Reply:
        """Return the next reply, without adding it to the conversation, and pass its usage to `record`.

        Raise `InfrastructureError` if this request fails, and `BadInput` if no request can work.
        """
        failures = 0
        successes = self._throttle.successes
        while True:
            if self._needs_one_system_message and conversation.system:
                conversation.system = ["\n\n".join(conversation.system)]
            async with self._throttle.slot() as ticket:
                request = self._build_request(conversation)
                started = time.monotonic()
                try:
                    reply = _parse(conversation, await self._transport.post(conversation.path, request))
                except ProviderError as error:
                    if self._adapt_requests(error, conversation, request):
                        continue
                    self._raise_unless_transient(error, request)
                    if error.is_overload:
                        self._throttle.record_overload(ticket)
                    await asyncio.sleep(self._choose_retry_delay(error, failures))  # the slot stays taken meanwhile
                    # While other requests succeed, a rate limit only means waiting in line, and is no failure.
                    if not error.is_overload or successes == self._throttle.successes:
                        failures += 1
                    successes = self._throttle.successes
                    continue
                self._throttle.record_success()
            seconds = round(time.monotonic() - started, 3)
            cost = calculate_cost(self.spec.provider, self.spec.model, reply.tokens) if reply.tokens else None
            record(Usage(self.role, reply.tokens, cost, seconds))
            return reply

    async def close(self) -> None:
        await self._transport.close()

    def _build_request(self, conversation: Conversation) -> Json:
        settings = self.spec.settings
        temperature = _DEFAULT_TEMPERATURES.get(self.role) if settings.temperature is None else settings.temperature
        request = conversation.build_request() | {"temperature": temperature, "top_p": settings.top_p}
        for key, value in settings.extra.items():
            built = request.get(key)
            request[key] = built | value if isinstance(built, dict) and isinstance(value, dict) else value
        return {key: value for key, value in without_none(request).items() if key not in self._dropped_fields}

    def _adapt_requests(self, error: ProviderError, conversation: Conversation, request: Json) -> bool:
        """Change all further requests to avoid this error, if that is possible. Return whether it was."""
        if error.wants_one_system_message and len(conversation.system) > 1:
            self._needs_one_system_message = True
            return True
        for name in sorted(self._droppable_fields & request.keys()):
            if error.is_about_parameter(name):
                if name == "temperature" and name not in self._dropped_fields:
                    message = "the %s, %s, takes no temperature, so it runs at its own default"
                    logger.warning(message, self.role, self.spec.name)
                self._dropped_fields.add(name)
                return True
        return error.may_refuse_images and conversation.drop_images()

    def _raise_unless_transient(self, error: ProviderError, request: Json) -> None:
        kind = error.kind
        refuses_setting = any(map(error.is_about_parameter, request.keys() - _CONTENT_FIELDS))
        if kind == "rejected" and refuses_setting and not self._throttle.successes:
            kind = "misconfigured"  # every request has the same settings
        cause = self._describe(error)
        match kind:
            case "misconfigured":
                raise BadInput(f"the {self.role}'s model cannot be used; {self._suggest_remedy(error)}. {cause}")
            case "overflow":
                raise ContextOverflow(self._party, cause)
            case "unreadable_call":
                raise UnreadableCall(self._party, cause)
            case "rejected":
                raise InfrastructureError(self._party, cause)

    def _choose_retry_delay(self, error: ProviderError, failures: int) -> float:
        """Return the seconds to wait. Raise if no retry is left, or if the server asks for too long a wait."""
        cause = self._describe(error)
        if failures >= self.spec.settings.retries:
            raise InfrastructureError(self._party, f"{cause} (after {failures + 1} {'tries' if failures else 'try'})")
        if (error.retry_after or 0) > LONGEST_RETRY_AFTER:
            raise InfrastructureError(self._party, f"{cause} (it asks for a wait of {error.retry_after:.0f} s)")
        if not self._has_warned_of_retries:
            self._has_warned_of_retries = True
            logger.warning("%s (trying again, up to %d times a request)", cause, self.spec.settings.retries)
        if error.retry_after is None:
            return min(FIRST_WAIT * 2.0 ** min(failures, 20), LONGEST_WAIT) * random.uniform(0.5, 1)
        return error.retry_after * random.uniform(1, 1.1)

    def _describe(self, error: ProviderError) -> str:
        return f"{self.spec.name}: {self._transport.redact(str(error))}"

    def _suggest_remedy(self, error: ProviderError) -> str:
        """Say what to check after an error that means that no request can work."""
        is_anonymous = isinstance(self._transport, HttpTransport) and not self._transport.endpoint.has_credentials
        if error.status in (401, 403) and is_anonymous:
            return f"it was sent no key, so name the key's variable with --set {self.role}.api_key_env=VARIABLE"
        if error.status not in (404, 405):
            return "check its name, key and settings"
        address = strip_credentials(self.spec.url())
        remedy = f"check its name, and its address {address}"
        if PROVIDERS[self.spec.provider].names_any_server and not urlsplit(address).path.strip("/"):
            remedy += ", which for most servers ends in /v1"
        if self.spec.api == "responses" and self.spec.url() != PROVIDERS["openai"].default_url:
            remedy += f"; if its server has no Responses API, use --set {self.role}.api=chat"
        return remedy


def _parse(conversation: Conversation, body: Json) -> Reply:
    try:
        return conversation.parse(body)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise ProviderError.malformed(f"the reply is not in the format of {conversation.path}: {body}") from None
