"""Run a user's web application for one attempt, and call its operations."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx2

from stategrade.core.errors import BadInput, InfrastructureError, ToolError
from stategrade.core.events import SentCall, Writes
from stategrade.core.http_messages import HttpRequest, HttpResponse
from stategrade.core.io.text import read_text
from stategrade.core.processes.supervisor import Process
from stategrade.core.protocols import RelayedResult, ToolResult
from stategrade.core.secrets import Secrets
from stategrade.sandbox.stores.base import DatabaseInstance
from stategrade.sandbox.tools.app.client import HOST, AppClient, format_response, read_body
from stategrade.sandbox.tools.app.config import AppConfig
from stategrade.sandbox.tools.app.operations import EXTRA, Operation, describe_request
from stategrade.sandbox.tools.app.relay import Exchange, get_exchange, relaying, remember_credentials
from stategrade.sandbox.tools.app.requests import HTTP_REQUEST, build_request
from stategrade.sandbox.tools.process import START_TIMEOUT, mask_errors, start_listening, start_with_clock
from stategrade.sandbox.tools.python import reports_error

_READY_INTERVAL = 0.05  # seconds
_EXCERPT_LENGTH = 300


@asynccontextmanager
async def run_app(config: AppConfig, database: DatabaseInstance, secrets: Secrets) -> AsyncIterator["AppProcess"]:
    """Run the application during the block. If it does not get ready, raise `InfrastructureError` with its output."""
    async with AsyncExitStack() as stack:

        async def start(receipts: Path | None) -> tuple[AppClient, Process]:
            listener = await start_listening(config, database.address, receipts, stack, HOST)
            client = AppClient(config, listener, config.build_headers(database.address, listener.port))
            stack.push_async_callback(client.close)
            if config.ready:
                await _wait_until_ready(client, config.ready, max(config.timeout, START_TIMEOUT))
            return client, listener.process

        client, _ = await start_with_clock(config, database.address, secrets, stack, start)
        if config.openapi and not config.operations:
            with mask_errors(secrets):
                config.operations[:] = await _read_document(config, config.openapi, client)
            client.forget_cookies()
        yield AppProcess(config, client, database, secrets)


class AppProcess:
    """This is a running application. Secrets are masked in the errors that it raises."""

    instructions = ""

    def __init__(self, config: AppConfig, client: AppClient, database: DatabaseInstance, secrets: Secrets) -> None:
        self._client, self._database, self._secrets = client, database, secrets
        self._operations = {operation.name: operation for operation in config.operations}
        is_listed = not config.operations or HTTP_REQUEST.name in (config.tool_patterns or ())
        self.tools = [*(each.spec for each in config.operations), replace(HTTP_REQUEST, listed=is_listed)]
        self.on_tools_changed: Callable[[], None] = lambda: None  # they never change

    async def call(self, name: str, arguments: dict[str, Any], error_key: str | None) -> ToolResult:
        exchange = get_exchange()
        is_own = exchange is not None and exchange.application is self
        with mask_errors(self._secrets):
            if exchange is not None and is_own and exchange.call == SentCall(name, arguments):
                request = exchange.request
                response = exchange.own_answer = await self._client.send(request)
                result = self._format_relayed(exchange, response)
            else:
                try:
                    request, follow = self._build_request(name, arguments)
                except ToolError as error:
                    return ToolResult(str(error), error=True)
                if exchange is not None:
                    request = exchange.lend_headers(request, with_session=is_own)
                response = await self._client.fetch(request, follow=follow)
                result = format_response(response)
            remember_credentials(response.headers)
            if response.status >= 500 and (advice := self._database.advise_on_outage(result.text)):
                raise InfrastructureError("sandbox", f"the application got no connection to its database; {advice}")
        if exchange is not None and is_own:
            exchange.answers.append((result, response))
        failed = result.error or reports_error(result.text, error_key)
        return replace(result, error=failed, writes=_tell_writes(request, response))

    async def relay(
        self, request: HttpRequest, call: Callable[[str, dict[str, Any]], Awaitable[ToolResult]]
    ) -> HttpResponse:
        """Answer an agent's own request by making it a call of the attempt, with `call`."""
        remember_credentials(request.headers)
        exchange = Exchange(self, request, describe_request(request, list(self._operations.values())))
        with relaying(exchange):
            response = exchange.build_response(await call(exchange.call.tool, exchange.call.arguments))
        headers = [
            (name, self._keep_on_relay(request, value) if name == "location" else value)
            for name, value in response.headers
        ]
        return replace(response, headers=headers)

    def end_attempt(self) -> None:
        self._client.forget_cookies()

    def require_alive(self) -> None:
        """Raise `InfrastructureError` if the application has ended."""
        if (code := self._client.listener.process.poll()) is not None:
            with mask_errors(self._secrets):
                raise self._client.make_error(f"ended with the exit code {code} before the attempt was over")

    def _build_request(self, name: str, arguments: dict[str, Any]) -> tuple[HttpRequest, bool]:
        """Return a call's request, and whether to follow its redirects. Those of a relayed one are calls too."""
        if name in self._operations:
            return self._operations[name].build_request(arguments), EXTRA not in arguments
        return build_request(arguments), False

    def _format_relayed(self, exchange: Exchange, response: HttpResponse) -> ToolResult:
        result, sent = format_response(response), exchange.call
        is_redirected = self._client.find_redirect(exchange.request, response) is not None
        if is_redirected and sent.tool in self._operations and EXTRA not in sent.arguments:
            # The agent follows it with its next call. A replay that followed it here too could write twice.
            return RelayedResult(result.text, reached=[SentCall(sent.tool, sent.arguments | {EXTRA: {}})])
        return result

    def _keep_on_relay(self, request: HttpRequest, location: str) -> str:
        """Replace the application's own address, at which the agent's requests would go unrecorded."""
        host = dict(request.headers).get("host")
        target = self._client.find_target(request, location) if location.startswith("http://") else None
        if not (host and target):
            return location
        _, mark, fragment = location.partition("#")
        return f"http://{host}{target}{mark}{fragment}"


def _tell_writes(request: HttpRequest, response: HttpResponse) -> Writes | None:
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return "never"
    return "later" if response.status == 202 else None


async def _wait_until_ready(client: AppClient, path: str, timeout: float) -> None:
    """Wait until a GET of the path gives no error status."""
    request, process = build_request({"method": "GET", "path": path}), client.listener.process
    deadline, outcome = time.monotonic() + timeout, "got no answer"
    while (seconds := deadline - time.monotonic()) > 0:
        try:
            response = await asyncio.wait_for(client.exchange(request), seconds)
            if response.status < 400:
                return
            outcome = f"gave {format_response(response).text[:_EXCERPT_LENGTH]}"
        except (TimeoutError, httpx2.TransportError):
            pass
        if await process.has_ended(within=_READY_INTERVAL):
            raise client.make_error(f"ended with the exit code {process.poll()} before it was ready")
    raise client.make_error(f"was not ready within {timeout:g} s: GET {path} {outcome}")


async def _read_document(config: AppConfig, source: Path | str, client: AppClient) -> list[Operation]:
    from stategrade.sandbox.tools.app.openapi import read_operations  # its models are slow to import

    if isinstance(source, Path):
        text: str | bytes = read_text(source)
    else:
        response = await client.fetch(build_request({"method": "GET", "path": source}))
        text = read_body(response) if response.status < 300 else b""
    if isinstance(text, bytes):
        answer = format_response(response).text[:_EXCERPT_LENGTH]
        raise client.make_error(f"has no OpenAPI document at {source}, which is no file either: it gave {answer}")
    try:
        return read_operations(text, source, config.tool_patterns, config.headers)
    except BadInput as error:
        raise BadInput(f"{config.place}: {error}") from None
