"""Relay MySQL's protocol, with the attempt's copy in place of the source in each login and statement.

To read the statements, the relay withholds compression, and withholds or ends the client's TLS. It uses TLS towards
the server as stategrade's own connections do. The client still logs in for itself.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from pymysql.constants import CLIENT, COMMAND

from stategrade.sandbox.containment.addresses import Endpoint
from stategrade.sandbox.containment.relays import Stream, connect, copy_stream, open_accepted, wait_until_readable
from stategrade.sandbox.stores.mysql.source import Source
from stategrade.sandbox.stores.mysql.statements import NO_COPY_OF, Renamer

_MAX_PAYLOAD = 2**24 - 1
_ZSTD, _QUERY_ATTRIBUTES = 1 << 26, 1 << 27
_WITHHELD = CLIENT.SSL | CLIENT.COMPRESS | _ZSTD
_OK, _ERROR = b"\0", b"\xff"
_LOGIN_HEADER = 32  # bytes before the user's name
_NO_RIGHTS, _NO_SLOT = 1044, (1040, 1203, 1226)
_FIXED_SIZES = {1: 1, 2: 2, 3: 4, 4: 4, 5: 8, 6: 0, 8: 8, 9: 4, 13: 2}  # of a value, by its type
_NEEDS_TLS = (
    "gave up on TLS to MySQL, so its connection cannot be led to the attempt's copy. Put `ssl-mode=REQUIRED` in "
    "`database` too and have it trust SSL_CERT_FILE, or give it {database_url}, which needs no TLS"
)


def describe_refusal(database: str) -> str:
    return (
        f"was kept from writing to the database {database}, of which the attempt has no copy. To copy and grade it "
        "too, list it under `databases` in suite.yaml"
    )


@dataclass(frozen=True)
class MysqlRelay:
    source: Source
    server: Endpoint
    renamer: Renamer
    report: Callable[[str], object]  # makes the attempt an error
    tls: ssl.SSLContext | None = None  # offered to clients

    async def handle(self, accepted: socket.socket) -> None:
        try:
            server = await connect(self.server)
        except OSError as error:
            self.report(f"got no connection to its database: {error}")
            return
        with closing(server[1]):
            await _Session(self, server).run(accepted)


class _Session:
    _client: Stream

    def __init__(self, relay: MysqlRelay, server: Stream) -> None:
        self._relay, self._server = relay, server
        self._flags = 0
        self._shift = 0  # how far the server's packet numbers are ahead in the login, since a request for TLS has one

    async def run(self, accepted: socket.socket) -> None:
        _, greeting = await _read_packet(self._server[0])
        if greeting.startswith(_ERROR):
            self._report_failed_login(greeting)
            accepted.send(_frame(0, greeting))
            return
        greeting, offered = _withhold_capabilities(greeting, _WITHHELD & ~(CLIENT.SSL if self._relay.tls else 0))
        accepted.send(_frame(0, greeting))
        self._client = await self._accept(accepted)
        with closing(self._client[1]):
            await self._forward_login(offered)
            sending = asyncio.create_task(self._send_commands())
            try:
                await self._finish_login()
                await copy_stream(self._server[0], self._client[1])
            finally:
                sending.cancel()

    async def _accept(self, accepted: socket.socket) -> Stream:
        """Open the client's stream. Its request for TLS is read apart, or the stream would swallow the handshake."""
        await wait_until_readable(accepted)
        if accepted.recv(3, socket.MSG_PEEK) != _LOGIN_HEADER.to_bytes(3, "little"):
            return await open_accepted(accepted)
        try:
            if self._relay.tls is None:
                raise ConnectionError
            accepted.recv(4 + _LOGIN_HEADER)
            return await open_accepted(accepted, self._relay.tls)
        except OSError:
            self._relay.report(_NEEDS_TLS)
            raise

    async def _forward_login(self, offered: int) -> None:
        number, login = await _read_packet(self._client[0])
        asked = int.from_bytes(login[:4], "little")
        self._flags = asked & offered
        tls = self._relay.source.tls if self._relay.server.port else None
        flags = (asked & ~_WITHHELD | (CLIENT.SSL if tls else 0)).to_bytes(4, "little")
        if tls:
            self._server[1].write(_frame(1, flags + login[4:_LOGIN_HEADER]))
            await self._server[1].start_tls(tls, server_hostname=self._relay.source.host)
        self._shift = (2 if tls else 1) - number
        login = self._rename_in_login(login, _LOGIN_HEADER) if self._flags & CLIENT.CONNECT_WITH_DB else login
        self._server[1].write(_frame(number + self._shift, flags + login[4:]))

    async def _finish_login(self) -> None:
        answer = b""
        while answer[:1] not in (_OK, _ERROR):
            number, answer = await _read_packet(self._server[0])
            self._client[1].write(_frame(number - self._shift, answer))
        self._shift = 0
        if answer.startswith(_ERROR):
            self._report_failed_login(answer)

    def _report_failed_login(self, error: bytes) -> None:
        code, message = int.from_bytes(error[1:3], "little"), _decode(error[9:] if error[3:4] == b"#" else error[3:])
        if code in _NO_SLOT:
            self._relay.report("got no connection to its database; lower -j, or raise MySQL's max_connections")
        elif code == _NO_RIGHTS and NO_COPY_OF not in message:
            self._relay.report(
                rf"may not use the attempt's copy: {message}. Grant that user its rights on `stategrade\_%`.* too"
            )

    async def _send_commands(self) -> None:
        previous = 0
        with suppress(OSError, EOFError), closing(self._server[1]):
            while True:
                number, payload = await _read_packet(self._client[0])
                if number == 0 and payload and previous != 255:  # the numbers wrap around in a file's content
                    payload = self._rename_in_command(payload)
                previous = number if payload else 0
                self._server[1].write(_frame(number + self._shift, payload))
                await self._server[1].drain()

    def _rename_in_command(self, payload: bytes) -> bytes:
        renamer, start = self._relay.renamer, 1
        match payload[0]:
            case COMMAND.COM_INIT_DB:
                return payload[:1] + _encode(renamer.rename_database(_decode(payload[1:])))
            case COMMAND.COM_CHANGE_USER:
                return self._rename_in_login(payload, 1)
            case COMMAND.COM_QUERY if self._flags & _QUERY_ATTRIBUTES:
                start = _skip_attributes(payload)
            case COMMAND.COM_QUERY | COMMAND.COM_STMT_PREPARE:
                pass
            case _:
                return payload
        return payload[:start] + _encode(renamer.rewrite(_decode(payload[start:])))

    def _rename_in_login(self, payload: bytes, user: int) -> bytes:
        """Rename the database, which follows the user's name and the answer to the challenge."""
        size, answer = _read_length(payload, payload.index(0, user) + 1)
        name, end, rest = payload[answer + size :].partition(b"\0")
        return payload[: answer + size] + _encode(self._relay.renamer.rename_database(_decode(name))) + end + rest


def _withhold_capabilities(greeting: bytes, withheld: int) -> tuple[bytes, int]:
    """Return the greeting without what would hide the statements, and the capabilities that are left."""
    low = greeting.index(0, 1) + 14  # after the version, the connection's id and the first part of the challenge
    high = low + 5
    flags = int.from_bytes(greeting[low : low + 2] + greeting[high : high + 2], "little") & ~withheld
    packed = flags.to_bytes(4, "little")
    return greeting[:low] + packed[:2] + greeting[low + 2 : high] + packed[2:] + greeting[high + 2 :], flags


def _skip_attributes(payload: bytes) -> int:
    """Return where a query's text starts."""
    count, position = _read_length(payload, 1)
    _, position = _read_length(payload, position)
    nulls, kinds = int.from_bytes(payload[position : position + (count + 7) // 8], "little"), []
    position += (count + 7) // 8 + bool(count)
    for _ in range(count):
        kinds.append(payload[position])
        position = sum(_read_length(payload, position + 2))  # past its name
    for kind in (kind for number, kind in enumerate(kinds) if not nulls >> number & 1):
        position = position + _FIXED_SIZES[kind] if kind in _FIXED_SIZES else sum(_read_length(payload, position))
    return position


def _read_length(payload: bytes, position: int) -> tuple[int, int]:
    """Return a length-encoded integer, and the position after it."""
    if not (size := {0xFC: 2, 0xFD: 3, 0xFE: 8}.get(payload[position])):
        return payload[position], position + 1
    return int.from_bytes(payload[position + 1 : position + 1 + size], "little"), position + 1 + size


async def _read_packet(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    """Return a packet's number and its payload, which may come in several parts."""
    header = await reader.readexactly(4)
    parts = [await reader.readexactly(int.from_bytes(header[:3], "little"))]
    while len(parts[-1]) == _MAX_PAYLOAD:
        parts.append(await reader.readexactly(int.from_bytes((await reader.readexactly(4))[:3], "little")))
    return header[3], b"".join(parts)


def _frame(number: int, payload: bytes) -> bytes:
    parts = (payload[start : start + _MAX_PAYLOAD] for start in range(0, len(payload) + 1, _MAX_PAYLOAD))
    return b"".join(len(part).to_bytes(3, "little") + bytes([n % 256]) + part for n, part in enumerate(parts, number))


def _decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
