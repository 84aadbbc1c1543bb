"""The open sessions, by id."""

import asyncio
import logging
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from stategrade.core.limits import MOST_PROXY_SESSIONS
from stategrade.core.phrases import counted
from stategrade.integrations.thinkingbox.proxy.pool import Pool
from stategrade.integrations.thinkingbox.proxy.session import Session
from stategrade.integrations.thinkingbox.proxy.wire import Creation, Refused

logger = logging.getLogger(__name__)

_MOST_SECONDS_BETWEEN_SWEEPS = 60


class Sessions:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._open: dict[str, Session] = {}
        self._opening: set[str] = set()

    def __getitem__(self, session_id: str) -> Session:
        if session_id not in self._open:
            raise Refused("Session does not exist")
        return self._open[session_id]

    async def create(self, wanted: Creation) -> dict[str, Any]:
        if wanted.session_id in self._open or wanted.session_id in self._opening:
            raise Refused("Session already exists")
        if len(self._open) + len(self._opening) >= MOST_PROXY_SESSIONS:  # ThinkingBox's client waits and tries again
            raise Refused(f"{MOST_PROXY_SESSIONS:,} sessions are open already", HTTPStatus.SERVICE_UNAVAILABLE)
        self._opening.add(wanted.session_id)
        try:
            session = Session(wanted, await self._pool.started(wanted.server_config))
            try:
                answers = await session.open()
            except BaseException:
                await session.close()
                raise
        finally:
            self._opening.discard(wanted.session_id)
        self._open[wanted.session_id] = session
        return answers

    async def destroy(self, session_id: str) -> None:
        session = self[session_id]
        del self._open[session_id]
        await session.close()

    async def destroy_all(self) -> None:
        await self._destroy_each(list(self._open))

    async def destroy_idle(self, seconds: float) -> list[str]:
        idle = [session_id for session_id, session in self._open.items() if session.idle_seconds > seconds]
        await self._destroy_each(idle)
        return idle

    async def keep_expiring(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(min(max(seconds / 4, 0.05), _MOST_SECONDS_BETWEEN_SWEEPS))
            if expired := await self.destroy_idle(seconds):
                logger.info(
                    "Ended %s that had been idle for %g minutes.", counted(len(expired), "session"), seconds / 60
                )

    async def _destroy_each(self, session_ids: Iterable[str]) -> None:
        closing = [self._open.pop(session_id).close() for session_id in session_ids]
        for problem in filter(None, await asyncio.gather(*closing, return_exceptions=True)):
            logger.warning("a session did not end cleanly: %s", problem)
