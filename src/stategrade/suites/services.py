"""Read the `services` key of suite.yaml, which declares the stand-ins to start for each attempt."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from stategrade.core.errors import describe_unknown
from stategrade.core.io.yaml_files import KeyPath, YamlDocument, infer_types
from stategrade.sandbox.containment.addresses import parse_endpoints
from stategrade.sandbox.services.config import Reply, Route, ServiceConfig
from stategrade.sandbox.services.request import ServiceRequest
from stategrade.sandbox.services.stand_ins import SERVICE_PLACEHOLDER
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.config import ReplyFormat, ServiceFormat
from stategrade.suites.grading_rules import find_table_name
from stategrade.suites.paths import find_on_disk
from stategrade.suites.text_search import iter_leaves

_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_ROUTE = re.compile(r"(GET|HEAD|OPTIONS|POST|PUT|PATCH|DELETE|\*) +([/*].*)", re.IGNORECASE)
_PATH_PARAMETER = re.compile(r"\{\w+\}")  # as API references write it
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [ -~]*", re.ASCII)
_SCHEMES = {"http": "http", "https": "http", "smtp": "smtp", "smtps": "smtp"}


def read_services(document: YamlDocument, tables: Collection[str]) -> list[ServiceConfig]:
    """Return the services that suite.yaml declares. `tables` are those of the database."""
    services = []
    databases = list(document.data.get("databases") or ())
    for name, data in (document.data.get("services") or {}).items():
        where = ("services", name)
        if not _NAME.fullmatch(name) or name.lower() in ("database", "db", "app", *map(str.lower, databases)):
            raise document.make_error(where, "give the service another name, such as `payments` or `mail`")
        if find_table_name(name.lower(), [table.lower() for table in tables]):
            raise document.make_error(where, f"the database has a table {name} too; give the service another name")
        services.append(_read_service(document, where, str(name), data))
    if names := [*databases, *(service.name for service in services)]:
        _check_placeholders(document, names)
    return services


def load_reply_functions(services: Sequence[ServiceConfig], document: YamlDocument, modules: SuiteModules) -> list[str]:
    """Import the services' functions, and return the digests of their files."""
    digests = []
    for service in services:
        if service.function is not None:
            file, name = service.function
            module, source_digest = modules.load(file)
            functions = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
            if not callable(getattr(module, name, None)):
                where = ("services", service.name, "function")
                raise document.make_error(where, describe_unknown("function", name, functions))
            digests.append(source_digest)
    return digests


def wrap_reply_function(function: Callable[[ServiceRequest], Any]) -> Callable[[ServiceRequest], Any]:
    """Return a function that validates what the suite's function returns."""

    def validate(returned: Any) -> Reply | None:
        if returned is None:
            return None
        try:
            return _build_reply(ReplyFormat.model_validate(returned))
        except ValidationError:
            raise ValueError("it must return None, or a reply such as {'status': 200, 'json': {...}}") from None

    async def validate_later(returned: Any) -> Reply | None:
        return validate(await returned)

    def answer(request: ServiceRequest) -> Any:
        returned = function(request)
        return validate_later(returned) if inspect.isawaitable(returned) else validate(returned)

    return answer


def _read_service(document: YamlDocument, where: KeyPath, name: str, data: Any) -> ServiceConfig:
    if isinstance(data, str) and data not in ("smtp", "http"):
        raise document.make_error(where, "expected `smtp`, or an HTTP service's `replies` or `function`")
    given = document.validate(ServiceFormat, {"protocol": data} if isinstance(data, str) else data or {}, where)
    scheme = _read_scheme(document, (*where, "url"), given.url) if given.url else None
    if scheme and given.protocol not in (None, scheme):
        raise document.make_error((*where, "url"), f"this is not the address of an {given.protocol} service")
    is_mail = "smtp" in (scheme, given.protocol)
    if is_mail and (given.replies or given.function):
        raise document.make_error(where, "a mail server accepts every message, so it takes no replies")
    routes = sorted(_iter_routes(document, (*where, "replies"), given.replies), key=_rank_route)
    function = _find_function(document, (*where, "function"), given.function) if given.function else None
    return ServiceConfig(name, document.place(where), "smtp" if is_mail else "http", given.url, routes, function)


def _read_scheme(document: YamlDocument, where: KeyPath, url: str) -> str:
    try:
        parts = urlsplit(url)
        if "*" not in parts.netloc and not (parts.username or parts.query or parts.fragment):
            parse_endpoints(url)
            return _SCHEMES[parts.scheme]
    except (ValueError, KeyError):
        pass
    raise document.make_error(where, "expected an address such as https://api.example.com or smtp://example.com:587")


def _iter_routes(document: YamlDocument, where: KeyPath, replies: Mapping[str, Any]) -> Iterator[Route]:
    for line, given in replies.items():
        if not (match := _ROUTE.fullmatch(line.strip())):
            raise document.make_error((*where, line), "expected a method and a path, as in `POST /v1/refunds`")
        if given == []:
            raise document.make_error((*where, line), "give at least one reply")
        entries = {(n,): entry for n, entry in enumerate(given)} if isinstance(given, list) else {(): given}
        read = [_read_reply(document, (*where, line, *inside), entry) for inside, entry in entries.items()]
        yield Route(match[1].upper(), _PATH_PARAMETER.sub("*", match[2]), read)


def _rank_route(route: Route) -> tuple[bool, bool, bool]:
    """Put an exact line before a glob, which would otherwise hide it. Equal ranks keep their order."""
    return "*" in route.path.partition("?")[0], "?" not in route.path, route.method == "*"


def _read_reply(document: YamlDocument, where: KeyPath, data: Any) -> Reply:
    given = document.validate(ReplyFormat, {} if data is None else data, where)
    try:
        return _build_reply(given)
    except ValueError as error:
        raise document.make_error(where, str(error)) from None


def _build_reply(given: ReplyFormat) -> Reply:
    if given.json_ is not None and given.text is not None:
        raise ValueError("give `json` or `text`, and not both")
    headers = {str(name): str(value).strip() for name, value in given.headers.items()}
    if not all(_HEADER.fullmatch(f"{name}: {value}") for name, value in headers.items()):
        raise ValueError("a header must be a name and one line of ASCII")
    content = json.loads(json.dumps(infer_types(given.json_), default=str))
    return Reply(given.status, headers, content, given.text, given.delay, given.drop, given.counts)


def _find_function(document: YamlDocument, where: KeyPath, given: str) -> tuple[Path, str]:
    file, _, name = given.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise document.make_error(where, "expected a file and a function, as in services.py:payments")
    if not (path := find_on_disk(document.path.parent, file)).is_file():
        raise document.make_error(where, f"{path} does not exist")
    return path, name


def _check_placeholders(document: YamlDocument, names: Sequence[str]) -> None:
    """Refuse a misspelt placeholder, which would leave a process without the address of its stand-in."""
    known = [f"{name}_{part}" for name in names for part in ("url", "host", "port")]
    for key in ("server", "app"):
        for text in iter_leaves(_spell_placeholders(document.data.get(key))):
            for name, part in SERVICE_PLACEHOLDER.findall(str(text)):
                if name not in (*names, "database"):
                    raise document.make_error((key,), describe_unknown("placeholder", f"{name}_{part}", known))


def _spell_placeholders(value: Any) -> Any:
    """Restore the unquoted placeholders, which YAML reads as mappings."""
    if isinstance(value, dict):
        return [f"{{{key}}}" if item is None else _spell_placeholders(item) for key, item in value.items()]
    return [*map(_spell_placeholders, value)] if isinstance(value, list) else value
