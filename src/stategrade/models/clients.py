"""Spreads requests over several of an SDK's clients, because one looks through all its connections at each request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

REQUESTS_FOR_EACH_CLIENT = 16


class Clients:
    def __init__(self, connect: Callable[..., tuple[Any, Any]]) -> None:
        """`connect` takes further options for a client, and returns the SDK's module with that client."""
        self._connect = connect
        self.sdk, self.first = connect()
        self._all, self._free_places = [self.first], [self.first] * REQUESTS_FOR_EACH_CLIENT

    @contextmanager
    def lent(self) -> Iterator[Any]:
        if not self._free_places:
            _, another = self._connect(http_client=self.sdk.DefaultAsyncHttpxClient(verify=self._certificates))
            self._all.append(another)
            self._free_places += [another] * REQUESTS_FOR_EACH_CLIENT
        client = self._free_places.pop()
        try:
            yield client
        finally:
            self._free_places.append(client)

    async def close(self) -> None:
        for client in self._all:
            await client.close()

    @cached_property
    def _certificates(self) -> Any:
        import httpx2

        return httpx2.create_ssl_context()  # slow to read, so the clients share it
