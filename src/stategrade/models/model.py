"""Ask a model for its next reply, with a bounded number of retries."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from urllib.parse import urlsplit

from stategrade.core.attempt import Role, Usage
from stategrade.core.errors import BadInput, InfrastructureError, Party
from stategrade.core.protocols import ToolSpec
from stategrade.models.conversation import Conversation, Json, Reply
from stategrade.models.errors import ProviderError
from stategrade.models.prices import ListedModel, calculate_cost, find_list_price
from stategrade.models.providers import PROVIDERS
from stategrade.models.requests import RequestBuilder, set_field
from stategrade.models.spec import ModelSpec, strip_credentials
from stategrade.models.throttle import Throttle
from stategrade.models.transport import HttpTransport, Transport
from stategrade.models.truncation import TruncationCheck

logger = logging.getLogger(__name__)

FIRST_WAIT = 0.5  # seconds, doubled at each retry
LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 300.0
MAX_PAUSES = 10  # in one reply
_FEWEST_OUTPUT_TOKENS = 16  # the Responses API takes no lower limit

_CONTENT_FIELDS = {"model", "system", "messages", "input", "tools"}  # the other fields of a request are its settings
_PARTIES: dict[Role, Party] = {"agent": "provider", "user": "user", "judge": "judge", "safeguard": "safeguard"}


class ContextOverflow(InfrastructureError):
    """The conversation no longer fits the model's context."""


class PromptCutShort(ContextOverflow):
    """The server dropped a part of the prompt, so its reply says nothing about the model."""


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
        self.requests = RequestBuilder(spec, role)
        self._truncation = TruncationCheck() if spec.may_be_self_hosted else None
        self._has_warned_of_retries = False

    def start_conversation(self, system: Sequence[str], tools: Sequence[ToolSpec] = (), *, seed: int) -> Conversation:
        """Start a conversation in this model's wire format."""
        return self.requests.start_conversation(system, tools, seed)

    async def complete(self, conversation: Conversation, record: Callable[[Usage], None]) -> Reply:
        """Return the next reply, without adding it to the conversation, and pass its usage to `record`.

        Raise `InfrastructureError` if this request fails, and `BadInput` if no request can work.
        """
        texts = []
        for _ in range(MAX_PAUSES):
            reply = await self._complete_with_retries(conversation, record)
            texts.append(reply.text)
            if not reply.paused:
                return replace(reply, text="\n\n".join(filter(None, texts)))
            conversation.add_reply(reply)
        raise InfrastructureError(self._party, f"{self.spec.name}: its reply was paused {MAX_PAUSES} times")

    async def close(self) -> None:
        await self._transport.close()

    async def _complete_with_retries(self, conversation: Conversation, record: Callable[[Usage], None]) -> Reply:
        failures = 0
        successes = self._throttle.successes
        while True:
            async with self._throttle.slot() as ticket:
                sent = self.requests.prepare(conversation)
                request = self.requests.build(sent)
                try:
                    reply = await self._send(sent, request, record)
                    count = partial(self._count_prompt_tokens, sent, record)
                    if self._truncation and await self._truncation.was_cut(conversation, request, reply, count):
                        raise ProviderError.cut_short(reply.tokens.prompt if reply.tokens else 0)
                except ProviderError as error:
                    if self.requests.adapt(error, sent, request):
                        continue
                    if error.may_refuse_images and conversation.drop_images():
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
            return reply

    async def _send(self, conversation: Conversation, request: Json, record: Callable[[Usage], None]) -> Reply:
        started = time.monotonic()
        reply = _parse(conversation, await self._transport.post(conversation.path, request))
        seconds = round(time.monotonic() - started, 3)
        self.requests.has_been_answered = True
        cost = reply.cost
        if cost is None and reply.tokens and self._listed_model:
            cost = calculate_cost(self._listed_model, reply.tokens)
        record(Usage(self.role, reply.tokens, cost, seconds, self.requests.find_changed_settings(reply)))
        return reply

    async def _count_prompt_tokens(
        self, conversation: Conversation, record: Callable[[Usage], None], request: Json
    ) -> int | None:
        """Return the server's count of a prompt, or None if it refuses the prompt and so does not cut it."""
        set_field(request, conversation.setting_fields["max_tokens"], _FEWEST_OUTPUT_TOKENS)
        try:
            reply = await self._send(conversation, request, record)
        except ProviderError as error:
            if error.kind in ("transient", "cut_short"):
                raise
            return None
        return reply.tokens.prompt if reply.tokens else None

    @cached_property
    def _listed_model(self) -> ListedModel | None:
        url = strip_credentials(self.spec.url()) if self.spec.may_be_self_hosted else None
        return find_list_price(self.spec.provider, self.spec.model, url)

    def _raise_unless_transient(self, error: ProviderError, request: Json) -> None:
        kind = error.kind
        refuses_setting = any(map(error.is_about_parameter, request.keys() - _CONTENT_FIELDS))
        if kind == "rejected" and refuses_setting and not self._throttle.successes:
            kind = "misconfigured"  # every request has the same settings
        cause = self._describe(error)
        match kind:
            case "misconfigured":
                raise BadInput(f"the {self.role}'s model cannot be used; {self._suggest_remedy(error)}. {cause}")
            case "cut_short":
                remedy = "raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH)"
                raise PromptCutShort(self._party, f"the server cut the prompt short; {remedy}. {cause}")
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
        if error.is_spending_limit:
            return "its account has reached a limit on spending or use, so raise that and resume with the same --out"
        if error.needs_responses_api:
            return f"it needs the Responses API, so use --set {self.role}.api=responses, with no seed"
        is_anonymous = isinstance(self._transport, HttpTransport) and not self._transport.endpoint.has_credentials
        if error.status in (401, 403) and is_anonymous:
            return f"it was sent no key, so name the key's variable with --set {self.role}.api_key_env=VARIABLE"
        if error.status not in (404, 405):
            return "check its name, key and settings"
        address = strip_credentials(self.spec.url())
        remedy = f"check its name, and its address {address}"
        if self.spec.host.names_any_server and not urlsplit(address).path.strip("/"):
            remedy += ", which for most servers ends in /v1"
        if self.spec.api == "responses" and self.spec.url() != PROVIDERS["openai"].default_url:
            remedy += f"; if its server has no Responses API, use --set {self.role}.api=chat"
        return remedy


def _parse(conversation: Conversation, body: Json) -> Reply:
    try:
        return conversation.parse(body)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise ProviderError.malformed(f"the reply is not in the format of {conversation.path}: {body}") from None
