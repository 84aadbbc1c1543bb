"""Start one attempt's stand-ins, and report what they received as changes."""

import re
import socket
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.sandbox.containment.enclosure import Enclosure
from stategrade.sandbox.services.base import StandIn
from stategrade.sandbox.services.config import ServiceConfig
from stategrade.sandbox.services.request import ServiceAddress, Services
from stategrade.sandbox.tools.launch import ProcessConfig

if TYPE_CHECKING:
    from stategrade.sandbox.services.http import ReplyFunction

C = TypeVar("C", bound=ProcessConfig)

SERVICE_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]+)_(url|host|port)\}")


class StandIns(dict[str, StandIn]):
    """This holds one attempt's stand-ins, by name, and the enclosure that leads its connections to them."""

    def __init__(self) -> None:
        super().__init__()
        self.problems: list[str] = []
        self.enclosure: Enclosure | None = None
        self._collected = Counter[str]()
        self._has_raised = False

    @property
    def addresses(self) -> Services:
        return Services({name: ServiceAddress(each.url, each.host, each.port) for name, each in self.items()})

    def fill_config(self, config: C) -> C:
        """Return a process's settings with the enclosure, and {NAME_url}, {NAME_host} and {NAME_port} filled in."""
        config = replace(config, enclosure=self.enclosure)
        if not self:
            return config
        env, headers = ({name: self._fill(text) for name, text in d.items()} for d in (config.env, config.headers))
        return replace(config, command=[*map(self._fill, config.command)], env=env, headers=headers)

    def _fill(self, text: str) -> str:
        return SERVICE_PLACEHOLDER.sub(lambda m: str(getattr(self[m[1]], m[2])) if m[1] in self else m[0], text)

    async def mark_start(self) -> None:
        for stand_in in self.values():
            await stand_in.mark_start()
        self._collected.clear()

    @property
    def is_answering(self) -> bool:
        return any(stand_in.is_answering for stand_in in self.values())

    def has_problem(self) -> bool:
        if self.enclosure:
            self.enclosure.report_refusals()
        return bool(self.problems)

    def list_changes(self) -> list[Change]:
        return [change for stand_in in self.values() for change in list(stand_in.rows)]

    def collect_changes(self) -> list[Change]:
        """Return the rows that have arrived since the last call of this method."""
        new = [change for name, stand_in in self.items() for change in stand_in.rows[self._collected[name] :]]
        self._collected.update(change.table for change in new)
        return new

    def require_no_problem(self) -> None:
        """Raise `InfrastructureError` if the suite did not provide for a request or a connection.

        It is raised only once, so that what the attempt did until then can still be read.
        """
        if self.has_problem() and not self._has_raised:
            self._has_raised = True
            raise InfrastructureError("task", self.problems[0])


@asynccontextmanager
async def open_stand_ins(
    configs: Sequence[ServiceConfig], functions: Mapping[str, "ReplyFunction"]
) -> AsyncIterator[StandIns]:
    """Serve each service on a free port of loopback during the block. `functions` is by the service's name."""
    # Imported here, so that a suite without services does not load them.
    from stategrade.sandbox.services.http import HttpStandIn
    from stategrade.sandbox.services.smtp import SmtpStandIn

    stand_ins = StandIns()
    problems = stand_ins.problems
    async with AsyncExitStack() as stack:
        for config in configs:
            is_mail = config.protocol == "smtp"
            stand_in = (
                SmtpStandIn(config, problems) if is_mail else HttpStandIn(config, problems, functions.get(config.name))
            )
            stack.push_async_callback(stand_in.close)
            listener = socket.create_server((stand_in.host, 0))
            stand_in.port = listener.getsockname()[1]
            await stand_in.listen(listener)
            stand_ins[config.name] = stand_in
        yield stand_ins
