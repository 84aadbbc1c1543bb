"""Relay PostgreSQL's protocol, with the attempt's copy in place of the source in each start-up message.

To read the name, the relay declines the client's TLS, or ends it if the source's URL insists on TLS. It uses TLS
towards the server as that URL asks. The client still logs in for itself.
"""

import asyncio
import os
import re
import socket
import ssl
import struct
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from stategrade.sandbox.containment.addresses import Endpoint
from stategrade.sandbox.containment.relays import (
    Stream,
    connect,
    copy_stream,
    open_accepted,
    sending,
    wait_until_readable,
)

_CANCEL, _ASKS_FOR_TLS, _ASKS_FOR_GSS = (struct.pack("!HH", 1234, code) for code in (5678, 5679, 5680))
_MAX_STARTUP_SIZE = 10_000  # as in the server
_OFFERS_SASL = struct.pack("!I", 10)
_INSISTS_ON_TLS = re.compile(r"\b(sslmode|channel_binding)=(require|verify-ca|verify-full|no-verify)\b")
_TLS_VARIABLES = ("PGSSLMODE", "PGCHANNELBINDING")
_NEEDS_TLS = (
    "insists on TLS to PostgreSQL, so its connection cannot be led to the attempt's copy. Put its `sslmode=require` "
    "in `database` too, or give it `sslmode=prefer` or {database_url}. TLS is still used from there to the server"
)


@dataclass(frozen=True)
class PostgresRelay:
    server: Endpoint
    source_name: str
    copy_url: str
    allows_others: bool  # the server's other databases may be reached
    report: Callable[[str], str]
    tls: ssl.SSLContext | None = None  # offered to clients
    siblings: Sequence["PostgresRelay"] = ()  # for the suite's other sources on this server

    @property
    def needs_tls(self) -> bool:
        return bool(_INSISTS_ON_TLS.match(f"sslmode={self._get_setting('sslmode')}"))

    @property
    def _copy_name(self) -> str:
        return unquote(urlsplit(self.copy_url).path[1:])

    def relax_tls(self, command: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment without the demands for TLS that the copy's address has."""

        def relax(text: str) -> str:
            return _INSISTS_ON_TLS.sub(r"\1=disable", text) if self._copy_name in text else text

        kept = {name: value for name, value in env.items() if self.allows_others or name not in _TLS_VARIABLES}
        if self.tls:  # else libpq says that it could bind its login to TLS, and the server takes us for an attacker
            kept["PGCHANNELBINDING"] = "disable"
        return [*map(relax, command)], {name: relax(value) for name, value in kept.items()}

    async def handle(self, accepted: socket.socket) -> None:
        client = await self._accept(accepted)
        with closing(client[1]):
            if (startup := await self._read_startup(client)) is None:
                return
            try:
                startup = startup if startup.startswith(_CANCEL) else self._redirect(startup)
                server = await self._connect()
            except (OSError, LookupError) as error:
                problem = f"got no connection to its database: {error}" if isinstance(error, OSError) else str(error)
                fields = f"SFATAL\0VFATAL\0C08004\0M{self.report(problem)}\0\0"
                client[1].write(b"E" + _frame(fields.encode(errors="replace")))
                return
            server[1].write(_frame(startup))
            with closing(server[1]), sending(client, server):
                client[1].write(await _read_first_answer(server[0]))
                await copy_stream(server[0], client[1])

    async def _accept(self, accepted: socket.socket) -> Stream:
        if self.tls:
            await wait_until_readable(accepted)
        if not (self.tls and accepted.recv(8, socket.MSG_PEEK) == _frame(_ASKS_FOR_TLS)):
            return await open_accepted(accepted)
        accepted.recv(8)
        accepted.send(b"S")
        try:
            return await open_accepted(accepted, self.tls)
        except OSError:
            self.report(_NEEDS_TLS)
            raise

    async def _read_startup(self, client: Stream) -> bytes | None:
        was_declined = False
        while True:
            try:
                header = await client[0].readexactly(4)
            except (EOFError, ConnectionError):
                if was_declined:
                    self.report(_NEEDS_TLS)
                return None
            if not 8 <= (size := int.from_bytes(header)) <= _MAX_STARTUP_SIZE:
                if was_declined or header.startswith(b"\x16\x03"):  # a TLS handshake
                    self.report(_NEEDS_TLS)
                return None
            if (message := await client[0].readexactly(size - 4)) not in (_ASKS_FOR_TLS, _ASKS_FOR_GSS):
                return message
            client[1].write(b"N")
            was_declined = True

    def _redirect(self, startup: bytes) -> bytes:
        """Return the start-up message to send on. Raise LookupError for a database that may not be reached."""
        words = startup[4:].decode(errors="surrogateescape").split("\0")
        given = {name: value for name, value in zip(words[::2], words[1::2], strict=False) if name}
        database = given.get("database") or given.get("user", "")
        if own := next((r for r in (self, *self.siblings) if database in (r.source_name, r._copy_name)), None):
            given["database"] = own._copy_name
            needed = own._get_setting("options")  # such as the suite's clock
            if needed not in given.get("options", ""):
                given["options"] = f"{needed} {given.get('options', '')}".strip()
        elif not self.allows_others:
            raise LookupError(
                f"was refused a connection to the database {database}, which is not the source. To let every attempt "
                f'reach that server\'s other databases for real, add this to suite.yaml: `allow: ["{self.server}"]`'
            )
        pairs = "".join(f"{name}\0{value}\0" for name, value in given.items())
        return startup[:4] + pairs.encode(errors="surrogateescape") + b"\0"

    async def _connect(self) -> Stream:
        reader, writer = await connect(self.server)
        mode = self._get_setting("sslmode") or "prefer"
        try:
            if self.server.port and mode != "disable":
                writer.write(_frame(_ASKS_FOR_TLS))
                if await reader.read(1) == b"S":
                    await writer.start_tls(self._make_context(mode), server_hostname=urlsplit(self.copy_url).hostname)
                elif mode not in ("allow", "prefer"):
                    raise ConnectionError("the server does not offer TLS")
        except BaseException:
            writer.close()
            raise
        return reader, writer

    def _make_context(self, mode: str) -> ssl.SSLContext:
        """Return a context that checks the server as libpq would."""

        def find_file(setting: str, default: str) -> str:
            return self._get_setting(setting) or os.path.expanduser(f"~/.postgresql/{default}")

        context, roots = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), find_file("sslrootcert", "root.crt")
        context.check_hostname = mode == "verify-full" or roots == "system"
        if roots == "system":
            context.load_default_certs()
        elif mode.startswith("verify") or os.path.exists(roots):
            context.load_verify_locations(roots)
        else:
            context.verify_mode = ssl.CERT_NONE
        if os.path.exists(certificate := find_file("sslcert", "postgresql.crt")):
            context.load_cert_chain(
                certificate, find_file("sslkey", "postgresql.key"), self._get_setting("sslpassword")
            )
        return context

    def _get_setting(self, name: str) -> str:
        return dict(parse_qsl(urlsplit(self.copy_url).query)).get(name) or os.environ.get(f"PG{name.upper()}", "")


async def _read_first_answer(server: asyncio.StreamReader) -> bytes:
    """Read the server's first message, without the offer to bind a login to TLS that the client does not have."""
    kind = await server.readexactly(1)
    if kind != b"R":
        return kind
    body = await server.readexactly(int.from_bytes(await server.readexactly(4)) - 4)
    return kind + _frame(body.replace(b"SCRAM-SHA-256-PLUS\0", b"") if body.startswith(_OFFERS_SASL) else body)


def _frame(body: bytes) -> bytes:
    return struct.pack("!I", len(body) + 4) + body
