"""What the three forms of the user's own agent share."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stategrade.agents.player import Player
from stategrade.agents.supervisor import AgentFailure, AttemptOver, Supervisor
from stategrade.core.errors import BadInput, Fault, unknown
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.journal import Journal
from stategrade.gateway.address import Address
from stategrade.gateway.gateway import Gateway

logger = logging.getLogger(__name__)

CALLS_PER_TURN = 5  # a task limits a model's turns, and one turn may make several calls


class OwnSettings(BaseModel):
    """As `--set agent.KEY=VALUE` gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    timeout: float = Field(600, gt=0)
    max_calls: int | None = Field(None, gt=0)
    listen: str | None = None
    api_key_env: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> "OwnSettings":
        values = {name.removeprefix("agent."): value for name, value in given.items() if name.startswith("agent.")}
        if stray := next((key for key in values if key not in cls.model_fields), None):
            raise BadInput(f"the setting agent.{stray}: for an own agent, {unknown('key', stray, cls.model_fields)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise BadInput(f"the setting agent.{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None


class OwnPlayer(Player):
    fingerprint = ""  # a digest of what tells two agents of one name apart
    open_files = 10  # pipes or an event loop, both ends of its MCP connections, and its own clients

    def __init__(self, settings: OwnSettings) -> None:
        self._settings = settings
        self.may_be_copied = settings.listen is None
        self._gateway = Gateway(Address() if settings.listen is None else Address.parse(settings.listen))
        self._has_warned = False

    @property
    def identity(self) -> Mapping[str, str]:
        limit = {"agent.max_calls": str(self._settings.max_calls)} if self._settings.max_calls else {}
        return {"agent": self.name, "agent's definition": self.fingerprint, **limit}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            if self._settings.listen is not None:
                self._gateway.listen()  # so that a wrong address stops the run before it starts
            yield
        finally:
            await self._gateway.close()

    @abstractmethod
    async def converse(self, supervisor: Supervisor) -> None:
        """Raises `AgentFailure` for a crash, a hang or stray output, and `Fault` for an outage."""

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
        supervisor = Supervisor(
            episode,
            journal,
            self._gateway,
            timeout=self._settings.timeout,
            max_calls=self._settings.max_calls or CALLS_PER_TURN * task.limits.turns,
        )
        failure, interrupted = None, False
        try:
            with self._gateway.offering(supervisor.toolbox):
                await self.converse(supervisor)
        except AttemptOver:
            pass
        except AgentFailure as caught:
            failure = f"The agent {caught}"
        except Fault as outage:
            journal.record_fault(Fault(outage.party, supervisor.secrets.hide(str(outage))))
        except asyncio.CancelledError:
            interrupted = True
            raise
        finally:
            await supervisor.close(interrupted=interrupted)
        if journal.fault is not None:
            raise journal.fault
        if failure is not None:
            supervisor.warn(failure)
            journal.end("agent_crash")
            if not self._has_warned:
                self._has_warned = True
                logger.warning("%s, attempt %d: %s", task.id, episode.number, supervisor.secrets.hide(failure))
