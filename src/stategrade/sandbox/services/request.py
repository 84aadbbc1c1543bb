"""Define what a suite's own code sees of services: their addresses in a tool, and a request in a reply function."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.errors import describe_unknown


@dataclass(frozen=True, slots=True)
class ServiceAddress:
    url: str
    host: str
    port: int


class Services(dict[str, ServiceAddress]):
    """This holds the addresses of an attempt's stand-ins, by name. A tool's parameter of this type is given it."""

    def __missing__(self, name: str) -> ServiceAddress:
        raise LookupError(describe_unknown("service", name, self))


@dataclass(frozen=True, slots=True)
class ServiceRequest:
    """This is a request to an HTTP stand-in."""

    method: str
    path: str
    query: dict[str, Any]
    body: Any
    headers: Mapping[str, str] = field(repr=False)  # by their names in lower case; they are never stored
    n: int = 0  # the value of {n}
