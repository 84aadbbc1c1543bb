"""Repeats a request that an SDK has made, with other bodies, straight on a socket.

An SDK takes 2 ms of CPU a request. That is nothing beside a hosted model, but it is what limits a run against a fast
server of one's own. So this speaks plain HTTP alone, and never through a proxy.
"""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, Self
from urllib.request import getproxies, proxy_bypass

_IDLE_SECONDS = 4  # uvicorn closes a connection after 5
_OURS = (b"content-length", b"accept-encoding")


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    headers: dict[str, str]  # by names in lower case
    text: str


class Direct:
    def __init__(self, host: str, port: int, head: bytes) -> None:
        self._host, self._port, self._head = host, port, head
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []

    @classmethod
    def like(cls, response: Any) -> Self | None:
        """From an httpx response. None unless its request can be repeated as it is."""
        url, headers = response.request.url, response.request.headers
        is_proxied = getproxies().keys() & {"http", "all"} and not proxy_bypass(url.host)
        if url.scheme != "http" or is_proxied or response.history or "cookie" in headers:
            return None
        lines = [b"%s: %s\r\n" % header for header in headers.raw if header[0].lower() not in _OURS]
        head = b"POST %s HTTP/1.1\r\n%sAccept-Encoding: identity\r\n" % (url.raw_path, b"".join(lines))
        return cls(url.raw_host.decode(), url.port or 80, head)

    async def post(self, content: bytes) -> Answer:
        """Raises ConnectionError."""
        writer = None
        try:
            reader, writer = await self._connection()
            writer.write(b"%sContent-Length: %d\r\n\r\n%s" % (self._head, len(content), content))
            answer, stays_open = await _read_answer(reader)
            if stays_open:
                self._idle.append((reader, writer, time.monotonic()))
                writer = None
            return answer
        except asyncio.IncompleteReadError:
            raise ConnectionError("the server closed the connection before the end of its answer") from None
        except (ValueError, asyncio.LimitOverrunError):
            raise ConnectionError("the answer is not HTTP") from None
        except OSError as error:
            raise ConnectionError(str(error)) from None
        finally:
            if writer is not None:
                writer.transport.abort()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    async def _connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self._idle:
            reader, writer, since = self._idle.pop()
            if time.monotonic() - since < _IDLE_SECONDS and not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.transport.abort()
        return await asyncio.open_connection(self._host, self._port)


async def _read_answer(reader: asyncio.StreamReader) -> tuple[Answer, bool]:
    """The answer, and whether the connection can take another request."""
    status = 100
    while status < 200:
        first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        version, code, *_ = first.split()
        status = int(code)
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    stays_open = version == "HTTP/1.1" and "close" not in headers.get("connection", "").lower()
    if "chunked" in headers.get("transfer-encoding", "").lower():
        body = b""
        while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
            body += (await reader.readexactly(size + 2))[:-2]
        while await reader.readuntil(b"\r\n") != b"\r\n":
            pass
    elif "content-length" in headers or status == 204:
        body = await reader.readexactly(int(headers.get("content-length", 0)))
    else:
        body, stays_open = await reader.read(), False
    return Answer(status, headers, body.decode(errors="replace")), stays_open
