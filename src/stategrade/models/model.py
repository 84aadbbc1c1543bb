"""A model in one role, with bounded retries."""

import asyncio
import logging
import math
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from stategrade.core.attempt import Role, Usage
from stategrade.core.errors import BadInput, InfrastructureError, Party
from stategrade.core.protocols import ToolSpec
from stategrade.models.chat import ChatConversation
from stategrade.models.conversation import Conversation, Json, Reply, without_none
from stategrade.models.failures import ProviderError
from stategrade.models.messages import MessagesConversation
from stategrade.models.prices import list_price
from stategrade.models.responses import ResponsesConversation
from stategrade.models.spec import PROVIDERS, Api, ModelSpec, without_credentials
from stategrade.models.tool_schemas import sendable_schema
from stategrade.models.transport import Endpoint, Transport

# MERGED: Finds how many requests at once a provider takes: fewer at each refusal, and slowly more again.
SHARE_KEPT = 0.7  # of the requests at once, when the provider says that they are too many


class Throttle:
    def __init__(self) -> None:
        self.limit = math.inf
        self.answers = 0
        self._under_way = 0
        self._cuts = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[int]:
        """Yields what `refused` is to be given."""
        admission = asyncio.get_running_loop().create_future()
        self._waiting.append(admission)
        self._admit()
        try:
            await admission
            yield self._cuts
        finally:
            if not admission.cancelled():
                self._under_way -= 1
                self._admit()

    def answered(self) -> None:
        self.answers += 1
        self.limit += 1 / self.limit

    def refused(self, turn: int) -> None:
        """Requests that were sent before the last cut say nothing about the new limit."""
        if turn == self._cuts:
            self._cuts += 1
            self.limit = max(min(self.limit, self._under_way) * SHARE_KEPT, 1)

    def _admit(self) -> None:
        while self._waiting and self._under_way + 1 <= self.limit:
            if not (admission := self._waiting.popleft()).cancelled():
                self._under_way += 1
                admission.set_result(None)


logger = logging.getLogger(__name__)

FIRST_WAIT = 0.5  # seconds, doubled at each retry
LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 300.0
_FORMATS: dict[Api, type[Conversation]] = {
    "chat": ChatConversation,
    "responses": ResponsesConversation,
    "messages": MessagesConversation,
}
_CONTENT = {"model", "system", "messages", "input", "tools"}  # the rest of a request is its settings
_TEMPERATURES: dict[Role, float] = {"user": 0.3, "judge": 0.0, "safeguard": 0.0}
_PARTIES: dict[Role, Party] = {"agent": "provider", "user": "user", "judge": "judge", "safeguard": "safeguard"}


class ContextOverflow(InfrastructureError):
    """The conversation no longer fits the model."""


class UnreadableCall(InfrastructureError):
    """The model wrote a tool call that its own server could not read."""


class Model:
    def __init__(self, spec: ModelSpec, role: Role, endpoint: Transport | None = None) -> None:
        self.spec, self.role = spec, role
        self._endpoint, self._throttle = endpoint or Endpoint(spec), Throttle()
        # What we add unasked may be left out for a model that objects. What the user asked for may not.
        asked_for = {*spec.settings.extra, *spec.settings.model_dump(exclude_none=True)}
        self._optional = {"temperature", "include", "prompt_cache_key", "cache_control"} - asked_for
        self._left_out: set[str] = set()
        self._one_system_message = False
        self._has_answered = self._has_waited = False

    def conversation(self, system: Sequence[str], tools: Sequence[ToolSpec] = (), *, seed: int) -> Conversation:
        plain_tools = [replace(tool, parameters=sendable_schema(tool.parameters)) for tool in tools]
        return _FORMATS[self.spec.api](self.spec, system, plain_tools, seed)

    async def complete(self, conversation: Conversation, record: Callable[[Usage], None]) -> Reply:
        """The next reply, not yet added to the conversation. Raises `InfrastructureError`, or `BadInput` if no request can work."""
        failures, answers = 0, self._throttle.answers
        while True:
            if self._one_system_message and conversation.system:
                conversation.system = ["\n\n".join(conversation.system)]
            async with self._throttle.turn() as turn:
                request, started = self._request(conversation), time.monotonic()
                try:
                    reply = _parse(conversation, await self._endpoint.post(conversation.path, request))
                except ProviderError as refused:
                    if refused.wants_one_system_message and len(conversation.system) > 1:
                        self._one_system_message = True
                    elif not self._leave_out_objection(refused, request):
                        self._raise_unless_passing(refused, request)
                        if refused.is_too_many:
                            self._throttle.refused(turn)
                        await asyncio.sleep(self._wait_before_retry(refused, failures))  # and keeps its turn meanwhile
                        # While others get through, a rate limit is a queue and no fault.
                        failures += not refused.is_too_many or answers == self._throttle.answers
                        answers = self._throttle.answers
                    continue
                self._throttle.answered()
            self._has_answered = True
            seconds = round(time.monotonic() - started, 3)
            cost = list_price(self.spec.provider, self.spec.model, reply.tokens) if reply.tokens else None
            record(Usage(self.role, reply.tokens, cost, seconds))
            return reply

    async def close(self) -> None:
        await self._endpoint.close()

    def fault(self, refused: ProviderError) -> InfrastructureError:
        return InfrastructureError(_PARTIES[self.role], self._cause(refused))

    def _request(self, conversation: Conversation) -> Json:
        settings = self.spec.settings
        temperature = _TEMPERATURES.get(self.role) if settings.temperature is None else settings.temperature
        request = conversation.request() | {"temperature": temperature, "top_p": settings.top_p}
        for key, value in settings.extra.items():
            ours = request.get(key)
            request[key] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
        return {key: value for key, value in without_none(request).items() if key not in self._left_out}

    def _leave_out_objection(self, refused: ProviderError, request: Json) -> bool:
        parameter = next((name for name in sorted(self._optional & request.keys()) if refused.objects_to(name)), None)
        if parameter is None:
            return False
        if parameter == "temperature" and parameter not in self._left_out:
            logger.warning("the %s, %s, takes no temperature, so it runs at its own default", self.role, self.spec.name)
        self._left_out.add(parameter)
        return True

    def _raise_unless_passing(self, refused: ProviderError, request: Json) -> None:
        party, cause, meaning = _PARTIES[self.role], self._cause(refused), refused.meaning
        if meaning == "rejected" and not self._has_answered and any(map(refused.objects_to, request.keys() - _CONTENT)):
            meaning = "misconfigured"  # every request has the same settings
        match meaning:
            case "misconfigured":
                raise BadInput(f"the {self.role}'s model cannot be used; {self._advice(refused)}. {cause}")
            case "overflow":
                raise ContextOverflow(party, cause)
            case "unreadable_call":
                raise UnreadableCall(party, cause)
            case "rejected":
                raise self.fault(refused)

    def _wait_before_retry(self, refused: ProviderError, failures: int) -> float:
        """Raises when the retries are spent."""
        party, cause = _PARTIES[self.role], self._cause(refused)
        if failures >= self.spec.settings.retries:
            raise InfrastructureError(party, f"{cause} (after {failures + 1} {'tries' if failures else 'try'})")
        if (refused.retry_after or 0) > LONGEST_RETRY_AFTER:
            raise InfrastructureError(party, f"{cause} (it asks for a wait of {refused.retry_after:.0f} s)")
        if not self._has_waited:
            self._has_waited = True
            logger.warning("%s (trying again, up to %d times a request)", cause, self.spec.settings.retries)
        if refused.retry_after is None:
            return min(FIRST_WAIT * 2.0 ** min(failures, 20), LONGEST_WAIT) * random.uniform(0.5, 1)
        return refused.retry_after * random.uniform(1, 1.1)

    def _cause(self, refused: ProviderError) -> str:
        return f"{self.spec.name}: {self._endpoint.redacted(str(refused))}"

    def _advice(self, refused: ProviderError) -> str:
        if refused.status in (401, 403) and not self._endpoint.sends_a_key:
            return f"it was sent no key, so name the key's variable with --set {self.role}.api_key_env=VARIABLE"
        if refused.status in (404, 405):
            chat_only = f"; if its server has no Responses API, use --set {self.role}.api=chat"
            elsewhere = self.spec.api == "responses" and self.spec.url() != PROVIDERS["openai"].default_url
            address = without_credentials(self.spec.url())
            lacks_version = self.spec.name.startswith("openai/") and not urlsplit(address).path.strip("/")
            version = ", which for most servers ends in /v1" * lacks_version
            return f"check its name, and its address {address}{version}{chat_only * elsewhere}"
        return "check its name, key and settings"


def _parse(conversation: Conversation, body: Json) -> Reply:
    try:
        return conversation.parse(body)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise ProviderError.malformed(f"the reply is not in the format of {conversation.path}: {body}") from None
