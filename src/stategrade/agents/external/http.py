"""Run an `http://...` agent: a web service that gets one POST for each user message."""

import asyncio
import json
import re
import ssl
import urllib.request
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from stategrade.agents.external.outages import UNAVAILABLE_STATUSES, find_outage_in_response, outage_error
from stategrade.agents.external.replies import Reply, deliver, quote_output, read_reply
from stategrade.agents.external.supervisor import AgentFailure, ExternalAgentAdapter, ExternalAgentSettings, Supervisor
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.io.text import digest
from stategrade.core.limits import MAX_REPLY_SIZE, format_mib
from stategrade.core.secrets import (
    MASK,
    find_labelled_secrets,
    mask_for_display,
    mask_labelled_secrets,
    read_key,
    remember_secrets,
)
from stategrade.models.spec import strip_credentials

_SECONDS_TO_CONNECT = 10
_WRONG_ADDRESS_OR_KEY = (401, 403, 404, 405)
_MIN_SECRET_LENGTH = 8


class HttpAgent(ExternalAgentAdapter):
    def __init__(self, url: str, settings: ExternalAgentSettings) -> None:
        super().__init__(settings)
        try:
            self._url = httpx2.URL(url)
            self.name = mask_for_display(strip_credentials(url))
        except (httpx2.InvalidURL, ValueError):
            raise BadInput("the agent's address is not a URL such as http://127.0.0.1:8000/chat") from None
        if not self._url.host or not 0 < (self._url.port or 80) < 2**16:
            raise BadInput(f"{self.name}: the agent's address needs a host, and a port from 1 to 65535")
        query = self._url.query.decode()
        self.fingerprint = digest([strip_credentials(url), mask_labelled_secrets(query)])
        if query:
            self.name += f"?{MASK}"
        remember_secrets(
            [*find_labelled_secrets(url), *(pair for pair in query.split("&") if len(pair) >= _MIN_SECRET_LENGTH)]
        )
        self._headers = {"Content-Type": "application/json"}
        if settings.api_key_env:
            if not re.fullmatch(r"[!-~]+", key := read_key(settings.api_key_env)):
                raise BadInput(f"{self.name} needs a key: set the variable that `api_key_env` names to a valid one")
            self._headers["Authorization"] = f"Bearer {key}"
            remember_secrets([key])
        self._has_answered = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        is_local = self._url.host in ("localhost", "::1") or self._url.host.startswith("127.")
        proxies = {} if is_local or urllib.request.proxy_bypass(self._url.host) else urllib.request.getproxies()
        if self._url.scheme not in proxies and "all" not in proxies:
            await self._check_listening()
        # Never reuse a connection. If the service closed it at that moment, that would count as a crash.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        direct = httpx2.AsyncHTTPTransport(limits=limits) if is_local else None  # never through a proxy
        self._client = httpx2.AsyncClient(transport=direct, limits=limits, timeout=None, follow_redirects=True)
        async with self._client, super().running():
            yield

    async def converse(self, supervisor: Supervisor) -> None:
        episode = supervisor.episode
        body: dict[str, Any] = {"conversation": str(uuid.uuid4()), "policy": episode.policy}
        body["mcp_url"] = supervisor.mcp_url
        if app_url := supervisor.app_url:
            body["app_url"] = app_url
        if episode.database_url:
            body |= {"database_url": episode.database_url, "database_path": episode.database_path}
        if episode.database_urls:
            body["database_urls"] = episode.database_urls
        content: str | None = episode.request
        while content is not None:
            reply = await supervisor.wait_for(self._post(body | {"content": content}, supervisor))
            content = await deliver(reply, supervisor)

    async def _check_listening(self) -> None:
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        try:
            async with asyncio.timeout(_SECONDS_TO_CONNECT):
                _, connection = await asyncio.open_connection(self._url.host, port)
        except (OSError, UnicodeError) as error:
            raise BadInput(f"{self.name}: nothing listens there; start the agent first ({error!r})") from None
        connection.close()

    async def _post(self, body: dict[str, Any], supervisor: Supervisor) -> Reply:
        data = bytearray()
        try:
            async with self._client.stream(
                "POST", self._url, content=json.dumps(body), headers=self._headers
            ) as response:
                async for chunk in response.aiter_bytes():
                    data += chunk
                    if len(data) > MAX_REPLY_SIZE:
                        raise AgentFailure(f"sent a reply of more than {format_mib(MAX_REPLY_SIZE)}.")
        except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
            cause = supervisor.secrets.mask_log(f"{type(error).__name__}: {error}")
            if not self._has_answered and (isinstance(error, httpx2.ProxyError) or "[SSL" in cause):
                raise BadInput(f"{self.name} cannot be reached: {cause}") from None
            if isinstance(error, httpx2.ConnectError) and not supervisor.steps_taken:
                raise InfrastructureError(
                    "provider", f"the agent's service was down before the attempt began: {cause}"
                ) from None
            raise AgentFailure(f"did not answer: {cause}") from None
        return self._parse_response(response.status_code, bytes(data), supervisor)

    def _parse_response(self, status: int, data: bytes, supervisor: Supervisor) -> Reply:
        if status in _WRONG_ADDRESS_OR_KEY and not self._has_answered:
            raise BadInput(
                f"{self.name} answers HTTP {status}; check its path and key: {quote_output(data, supervisor)}"
            )
        self._has_answered = True
        problem = f"answered HTTP {status}"
        if 200 <= status < 300:
            try:
                if reply := read_reply(data, supervisor):
                    return reply
                raise ValueError("it has no `content`")
            except ValueError as error:
                problem = f'sent something other than {{"content": "...", "done": false}} ({error})'
        text = data.decode(errors="replace")
        supervisor.record_output(text)
        if status in UNAVAILABLE_STATUSES:
            raise outage_error(f"the agent {problem}: {quote_output(data, supervisor)}")
        if status >= 400 and (outage := find_outage_in_response(text)):
            raise outage
        raise AgentFailure(f"{problem}: {quote_output(data, supervisor)}")
