"""A model in one role, with bounded retries."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from stategrade.core.attempt import Role, Usage
from stategrade.core.errors import BadInput, Fault, Party
from stategrade.core.protocols import ToolSpec
from stategrade.models.chat import ChatConversation
from stategrade.models.conversation import Conversation, Json, Reply, without_none
from stategrade.models.endpoint import Endpoint
from stategrade.models.failures import Refused
from stategrade.models.messages import MessagesConversation
from stategrade.models.prices import list_price
from stategrade.models.responses import ResponsesConversation
from stategrade.models.spec import Api, ModelSpec
from stategrade.models.tool_schemas import self_contained

logger = logging.getLogger(__name__)

FIRST_WAIT = 0.5  # seconds, doubled at each retry
LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 300.0
_FORMATS: dict[Api, type[Conversation]] = {
    "chat": ChatConversation,
    "responses": ResponsesConversation,
    "messages": MessagesConversation,
}
_TEMPERATURES: dict[Role, float] = {"user": 0.3, "judge": 0.0}
_PARTIES: dict[Role, Party] = {"agent": "provider", "user": "user", "judge": "judge"}


class ContextOverflow(Fault):
    """The conversation no longer fits the model."""


class Model:
    def __init__(self, spec: ModelSpec, role: Role) -> None:
        self.spec, self.role = spec, role
        self._endpoint = Endpoint(spec)
        # What we add unasked may be left out for a model that objects. What the user asked for may not.
        asked_for = {*spec.settings.extra, *spec.settings.model_dump(exclude_none=True)}
        self._optional = {"temperature", "include", "prompt_cache_key", "cache_control"} - asked_for
        self._left_out: set[str] = set()

    def conversation(self, system: Sequence[str], tools: Sequence[ToolSpec] = (), *, seed: int) -> Conversation:
        plain_tools = [replace(tool, parameters=self_contained(tool.parameters)) for tool in tools]
        return _FORMATS[self.spec.api](self.spec, system, plain_tools, seed)

    async def complete(self, conversation: Conversation, record: Callable[[Usage], None]) -> Reply:
        """The next reply, not yet added to the conversation. Raises `Fault`, or `BadInput` if no request can work."""
        failures = 0
        while True:
            request, started = self._request(conversation), time.monotonic()
            try:
                reply = _parse(conversation, await self._endpoint.post(conversation.path, request))
            except Refused as refused:
                if not self._leave_out_objection(refused, request):
                    await asyncio.sleep(self._wait_before_retry(refused, failures))
                    failures += 1
                continue
            seconds = round(time.monotonic() - started, 3)
            cost = list_price(self.spec, reply.tokens) if reply.tokens else None
            record(Usage(self.role, reply.tokens, cost, seconds))
            return reply

    async def close(self) -> None:
        await self._endpoint.close()

    def _request(self, conversation: Conversation) -> Json:
        settings = self.spec.settings
        temperature = _TEMPERATURES.get(self.role) if settings.temperature is None else settings.temperature
        request = conversation.request() | {"temperature": temperature, "top_p": settings.top_p} | settings.extra
        return {key: value for key, value in without_none(request).items() if key not in self._left_out}

    def _leave_out_objection(self, refused: Refused, request: Json) -> bool:
        parameter = next((name for name in sorted(self._optional & request.keys()) if refused.objects_to(name)), None)
        if parameter is None:
            return False
        if parameter == "temperature" and parameter not in self._left_out:
            logger.warning("the %s, %s, takes no temperature, so it runs at its own default", self.role, self.spec.name)
        self._left_out.add(parameter)
        return True

    def _wait_before_retry(self, refused: Refused, failures: int) -> float:
        """Raises when there is to be no retry."""
        party, cause = _PARTIES[self.role], f"{self.spec.name}: {self._endpoint.redacted(str(refused))}"
        match refused.meaning:
            case "misconfigured":
                raise BadInput(f"the {self.role}'s model cannot be used; check its name, key and settings. {cause}")
            case "overflow":
                raise ContextOverflow(party, cause)
            case "rejected":
                raise Fault(party, cause)
        if failures >= self.spec.settings.retries:
            raise Fault(party, f"{cause} (after {failures + 1} {'tries' if failures else 'try'})")
        if refused.retry_after is None:
            return min(FIRST_WAIT * 2.0 ** min(failures, 20), LONGEST_WAIT) * random.uniform(0.5, 1)
        if refused.retry_after > LONGEST_RETRY_AFTER:
            raise Fault(party, f"{cause} (it asks for a wait of {refused.retry_after:.0f} s)")
        return refused.retry_after * random.uniform(1, 1.1)


def _parse(conversation: Conversation, body: Json) -> Reply:
    try:
        return conversation.parse(body)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Refused(None, f"the reply is not in the format of {conversation.path}: {str(body)[:200]}") from None
