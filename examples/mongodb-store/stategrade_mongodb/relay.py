"""Relay a contained process's connections to the server, with the attempt's copy in place of the source."""

import asyncio
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import bson

from stategrade.plugins import DatabaseAddress, Endpoint, Redirect, RedirectRequest, UrlNames, resolve_host

_HEADER = struct.Struct("<iiii")  # the length, the request's id, the id that it answers, and the operation
_OP_QUERY, _OP_MSG = 2004, 2013
_HAS_CHECKSUM = 1
_TLS_HANDSHAKE = b"\x16\x03"
_MAX_MESSAGE_SIZE = 48_000_000  # as in the server
_HANDSHAKES = {"hello", "ismaster"}
_LOGINS = {"saslstart", "saslcontinue", "authenticate"}  # these name the database in which the user is
_ADMIN_COMMANDS = {
    *("ping", "buildinfo", "getparameter", "connectionstatus", "listdatabases", "endsessions", "getmore"),
    *("killcursors", "committransaction", "aborttransaction", "renamecollection", "bulkwrite"),
}
_OPTIONS = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO)


class MongoNames(UrlNames):
    """This recognizes a source's URL, and leads its server's address to a relay."""

    @property
    def servers(self) -> list[Endpoint]:
        url = urlsplit(self.url)
        return [Endpoint(host, url.port or 27017) for host in sorted(resolve_host(url.hostname))]

    def redirect(self, copy: DatabaseAddress, request: RedirectRequest) -> Redirect:
        names = {}
        for source, own in request.copies:
            if isinstance(source, MongoNames) and set(source.servers) & set(self.servers):
                names |= dict.fromkeys([unquote(urlsplit(source.url).path[1:]), own.name], own.name)
        server = self.servers[0]
        return Redirect(self.servers, (), Relay(server, names, request.allows(server), request.report).handle)


class Refused(Exception):
    """A message cannot be passed on."""


@dataclass(frozen=True)
class Relay:
    server: Endpoint
    names: Mapping[str, str]  # the copy for each database that may be named
    allows_others: bool
    report: Callable[[str], object]  # makes the attempt an error

    async def handle(self, accepted: socket.socket) -> None:
        from_client, to_client = await asyncio.open_connection(sock=accepted)
        with closing(to_client), suppress(OSError, EOFError):
            from_server, to_server = await asyncio.open_connection(self.server.host, self.server.port)
            answering = asyncio.create_task(_copy(from_server, to_client))
            try:
                while True:
                    to_server.write(await self._read_message(from_client))
                    await to_server.drain()
            except Refused as refusal:
                self.report(str(refusal))
            finally:
                answering.cancel()
                to_server.close()

    async def _read_message(self, client: asyncio.StreamReader) -> bytes:
        header = await client.readexactly(_HEADER.size)
        length, request, answers, operation = _HEADER.unpack(header)
        if operation not in (_OP_QUERY, _OP_MSG) or not _HEADER.size < length <= _MAX_MESSAGE_SIZE:
            cause = "TLS" if header.startswith(_TLS_HANDSHAKE) else "a form of the protocol"
            raise Refused(f"speaks {cause} to MongoDB, which cannot be led to the attempt's copy")
        body = await client.readexactly(length - _HEADER.size)
        body = self._rewrite_sections(body) if operation == _OP_MSG else _rewrite_first_handshake(body)
        return _HEADER.pack(_HEADER.size + len(body), request, answers, operation) + body

    def _rewrite_sections(self, body: bytes) -> bytes:
        flags = int.from_bytes(body[:4], "little")
        rest = body[4:-4] if flags & _HAS_CHECKSUM else body[4:]
        result = (flags & ~_HAS_CHECKSUM).to_bytes(4, "little")
        while rest:
            end = 1 + int.from_bytes(rest[1:5], "little")
            section, rest = rest[:end], rest[end:]
            if section[0] == 0:
                section = b"\0" + bson.encode(self._rewrite_command(bson.decode(section[1:], _OPTIONS)))
            elif section[5:].startswith(b"nsInfo\0"):  # the collections of a bulk write
                entries = map(self._rewrite_entry, bson.decode_all(section[12:], _OPTIONS))
                content = b"nsInfo\0" + b"".join(map(bson.encode, entries))
                section = b"\1" + (4 + len(content)).to_bytes(4, "little") + content
            result += section
        return result

    def _rewrite_command(self, command: dict[str, Any]) -> dict[str, Any]:
        name = next(iter(command)).lower()
        if name in _HANDSHAKES:
            return {key: value for key, value in command.items() if key != "compression"}
        if name in _LOGINS:
            return command
        if not (command["$db"] == "admin" and name in _ADMIN_COMMANDS):
            command["$db"] = self._rename(command["$db"])
        if name == "renamecollection":
            command |= {key: self._rename(command[key]) for key in (next(iter(command)), "to")}
        if "nsInfo" in command:
            command["nsInfo"] = [*map(self._rewrite_entry, command["nsInfo"])]
        for stage in command.get("pipeline", ()):
            target = stage.get("$out") or stage.get("$merge")
            if isinstance(target, dict) and isinstance(target := target.get("into", target), dict) and "db" in target:
                target["db"] = self._rename(target["db"])
        return command

    def _rewrite_entry(self, entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"ns": self._rename(entry["ns"])}

    def _rename(self, namespace: str) -> str:
        database, dot, collection = namespace.partition(".")
        if database not in self.names and not self.allows_others:
            raise Refused(
                f"was refused the database {database}, which is not the source. To let every attempt reach that "
                f'server\'s other databases for real, add this to suite.yaml: `allow: ["{self.server}"]`'
            )
        return self.names.get(database, database) + dot + collection


def _rewrite_first_handshake(body: bytes) -> bytes:
    """Take the offer to compress out of a connection's first message, so that the later ones can be read."""
    start = body.index(b"\0", 4) + 9  # after the flags, the collection and two numbers
    query = bson.decode_all(body[start:], _OPTIONS)[0]
    if next(iter(query)).lower() not in _HANDSHAKES:
        raise Refused("speaks a protocol that is older than MongoDB 3.6")
    query.pop("compression", None)
    return body[:start] + bson.encode(query)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
