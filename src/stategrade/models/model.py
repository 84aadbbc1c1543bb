"""Ask a model for its next reply, with a bounded number of retries."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from urllib.parse import urlsplit

from stategrade.core.attempt import Role, Tokens, Usage
from stategrade.core.errors import BadInput, InfrastructureError, Party
from stategrade.core.protocols import ToolSpec
from stategrade.models.conversation import Conversation, Json, Reply, read_billed_cost
from stategrade.models.errors import ProviderError
from stategrade.models.prices import ListedModel, calculate_cost, find_list_price
from stategrade.models.providers import OLLAMA_FINGERPRINT, PROVIDERS
from stategrade.models.requests import RequestBuilder, set_field
from stategrade.models.spec import ModelSpec, strip_credentials
from stategrade.models.throttle import Throttle
from stategrade.models.transport import HttpTransport, Transport
from stategrade.models.truncation import TruncationCheck, fetch_context_length

logger = logging.getLogger(__name__)

FIRST_WAIT = 0.5  # seconds, doubled at each retry
LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 300.0
MAX_PAUSES = 10  # in one reply
_FEWEST_OUTPUT_TOKENS = 16  # the Responses API takes no lower limit

_MALFORMED = (LookupError, TypeError, AttributeError, ValueError)  # raised by reading a reply of another shape
_CONTENT_FIELDS = {"model", "system", "messages", "input", "tools"}  # the other fields of a request are its settings
_PARTIES: dict[Role, Party] = {"agent": "provider", "user": "user", "judge": "judge", "safeguard": "safeguard"}


class ContextOverflow(InfrastructureError):
    """The conversation no longer fits the model's context."""


class PromptCutShort(ContextOverflow):
    """The server dropped a part of the prompt or had no room for the reply, so that says nothing about the model."""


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
        self._truncation = TruncationCheck(spec, self._fetch_context_length) if spec.may_be_self_hosted else None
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
                    if self._truncation:
                        await self._truncation.check(conversation, request, reply, count)
                except ProviderError as error:
                    if error.refuses_earlier_reasoning and conversation.drop_reasoning():
                        continue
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
        body = await self._transport.post(conversation.path, request)
        seconds = round(time.monotonic() - started, 3)
        if self._truncation and body.get("system_fingerprint") == OLLAMA_FINGERPRINT:
            self._truncation.is_ollama = True

        def record_usage(tokens: Tokens | None, reply: Reply | None) -> None:
            cost = read_billed_cost(body.get("usage"))
            if cost is None and tokens and self._listed_model:
                cost = calculate_cost(self._listed_model, tokens)
            record(Usage(self.role, tokens, cost, seconds, self.requests.find_changed_settings(reply)))

        try:
            reply = conversation.parse(body)
        except ProviderError:
            with suppress(*_MALFORMED):
                if tokens := conversation.read_tokens(body):  # a reply that was withheld is still billed
                    record_usage(tokens, None)
            raise
        except _MALFORMED:
            raise ProviderError.malformed(f"the reply is not in the format of {conversation.path}: {body}") from None
        self.requests.has_been_answered = True
        record_usage(reply.tokens, reply)
        return reply

    async def _fetch_context_length(self) -> int | None:
        if not isinstance(self._transport, HttpTransport):
            return None
        return await fetch_context_length(self._transport.endpoint, self.spec.model)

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
                raise PromptCutShort(self._party, f"the server cut the conversation short; {remedy}. {cause}")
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
