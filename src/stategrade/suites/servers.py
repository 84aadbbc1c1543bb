"""Read the `server` and `app` keys of suite.yaml, which declare the processes to start for each attempt."""

import logging
import os
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.io.yaml_files import KeyPath, YamlDocument
from stategrade.core.protocols import ONLY_DATABASE
from stategrade.sandbox.tools.app.config import AppConfig
from stategrade.sandbox.tools.launch import CONNECTION_PARTS, ProcessConfig, list_placeholders
from stategrade.sandbox.tools.mcp.config import Era, ServerConfig
from stategrade.suites.config import AppFormat, ProcessFormat, ServerFormat, SuiteFormat
from stategrade.suites.paths import find_on_disk
from stategrade.suites.secret_values import remember_header_secrets, remember_server_secrets
from stategrade.suites.variables import Variables

logger = logging.getLogger(__name__)

_LOCAL_URL = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):\{port\}(/.*)?")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PROTOCOL_HEADER = re.compile(
    r"accept|content-(type|length)|transfer-encoding|mcp-(session-id|protocol-version|method|name)", re.IGNORECASE
)
_FRAMING_HEADER = re.compile(r"content-(type|length)|transfer-encoding|connection", re.IGNORECASE)


def read_servers(document: YamlDocument, variables: Variables, stated_now: datetime | None) -> list[ProcessConfig]:
    """Return the MCP servers and the application that suite.yaml declares.

    Call this when `variables` has expanded only `database`. The variables used so far are withheld from the servers.
    """
    withheld = frozenset(variables.used)
    read: list[ProcessConfig] = [
        _read_server(document, *entry, variables, stated_now) for entry in _iter_entries(document)
    ]
    if document.data.get("app") is not None:
        read.append(_read_app(document, variables, stated_now))
    if len({server.reuse for server in read}) > 1:
        place = next(server.place for server in read if not server.reuse)
        raise BadInput(f"{place}: an attempt's processes share its database, so give `reuse: true` to all or to none")
    return [replace(server, withheld=withheld) for server in read]


def check_placeholders(
    servers: list[ProcessConfig], name: str, offered: Collection[str], *, is_redirected: bool
) -> None:
    """Check that the servers can find an attempt's copy of one database, by placeholders or at the source's address."""
    if not (servers and offered):
        return
    url, path = f"{{{name}_url}}", f"{{{name}_path}}"
    for server in servers:
        if server.mentions(path) and not server.mentions(url) and "database_path" not in offered:
            raise BadInput(f"{server.place}: this database is not a file, so it has no {path}; use {url}")
        unmet = [part for part in CONNECTION_PARTS if server.mentions(f"{{{name}_{part}}}")]
        if unmet and "database_path" in offered:
            raise BadInput(f"{server.place}: this database is a file, so it has no {{{name}_{unmet[0]}}}; use {path}")
    variable = "DATABASE_URL" if name == ONLY_DATABASE else f"STATEGRADE_{name.upper()}_URL"
    is_passed = is_redirected or any(server.mentions(f"{{{name}_") for server in servers)
    if not (is_passed or any(variable.encode() in read_bytes(file) for file in list_server_files(servers))):
        logger.warning(
            "%s: neither %s nor %s is in a `command` or `env`, so a server finds the attempt's database only if it "
            "reads %s",
            servers[0].place,
            url,
            f"{{{name}_name}}" if "database_name" in offered else path,
            variable,
        )


def digest_servers(servers: list[ProcessConfig]) -> str:
    return digest([digest(read_bytes(file)) for file in list_server_files(servers)])


def list_server_files(servers: list[ProcessConfig]) -> list[Path]:
    """Return the files in the suite's folder that the commands name, and an OpenAPI file, but not their imports."""
    named = ((server.folder, part) for server in servers for part in server.command if not os.path.isabs(part))
    documents = (app.openapi for app in servers if isinstance(app, AppConfig) and isinstance(app.openapi, Path))
    return [*(folder / part for folder, part in named if os.path.isfile(folder / part)), *documents]


def _iter_entries(document: YamlDocument) -> Iterator[tuple[KeyPath, str | None, Any]]:
    """Yield the position, name and data of each server. `server` holds one, a list, or a mapping by name."""
    given = document.data.get("server")
    if isinstance(given, list):
        yield from ((("server", position), None, entry) for position, entry in enumerate(given))
    elif isinstance(given, dict) and given and all(isinstance(e, dict) and "command" in e for e in given.values()):
        yield from ((("server", name), name, entry) for name, entry in given.items())
    elif given is not None:
        yield ("server",), None, given


def _read_server(
    document: YamlDocument,
    where: KeyPath,
    name: str | None,
    data: Any,
    variables: Variables,
    stated_now: datetime | None,
) -> ServerConfig:
    given = document.validate(ServerFormat, data, where)
    shared = _read_process(document, where, given, variables, stated_now, _PROTOCOL_HEADER)
    label = name or f"`{shlex.join(os.path.basename(part) for part in given.command[:2] if '://' not in part)}`"
    server = ServerConfig(name=label, url=None, era=Era(given.handshake), **shared)
    on_http = server.mentions("{port}")
    if given.url is not None and not (on_http and _LOCAL_URL.fullmatch(given.url)):
        cause = (
            "each attempt starts its own server, so expected http://127.0.0.1:{port}/… and {port} in `command` or `env`"
        )
        raise document.make_error((*where, "url"), cause)
    if given.headers and not on_http:
        raise document.make_error(
            (*where, "headers"), "a server on stdio takes no headers; use `env`, or {port} for HTTP"
        )
    return replace(server, url=given.url or ("http://127.0.0.1:{port}/mcp" if on_http else None))


def _read_app(document: YamlDocument, variables: Variables, stated_now: datetime | None) -> AppConfig:
    given = document.validate(AppFormat, document.data["app"], ("app",))
    shared = _read_process(document, ("app",), given, variables, stated_now, _FRAMING_HEADER)
    if given.ready is not None and not given.ready.startswith("/"):
        raise document.make_error(("app", "ready"), "expected a path on the application, such as /health")
    openapi: Path | str | None = given.openapi
    if given.openapi is not None:
        if os.path.isfile(file := find_on_disk(document.path.parent, given.openapi)):
            openapi = file.absolute()
        elif not given.openapi.startswith("/"):
            cause = f"there is no file {file}; a path on the application starts with /, as in /openapi.json"
            raise document.make_error(("app", "openapi"), cause)
    if given.tools is not None and not (given.tools and openapi):
        cause = "it selects one or more operations of the document that `openapi` names"
        raise document.make_error(("app", "tools"), cause)
    app = AppConfig(name="app", ready=given.ready, openapi=openapi, tool_patterns=given.tools, **shared)
    if not app.mentions("{port}"):
        cause = "each attempt starts its own application, so `command` or `env` must tell it to listen on {port}"
        raise document.make_error(("app", "command"), cause)
    return app


def _read_process(
    document: YamlDocument,
    where: KeyPath,
    given: ProcessFormat,
    variables: Variables,
    stated_now: datetime | None,
    reserved_header: re.Pattern[str],
) -> dict[str, Any]:
    """Return the fields of `ProcessConfig`, except its name, and register the secrets in them."""
    databases = [*map(str, document.data.get("databases") or [ONLY_DATABASE])]
    known, prefixes = list_placeholders(databases), "|".join(f"{name}_" for name in databases)

    def expand(text: str, *key: str) -> str:
        for word in re.findall(rf"(?<!\$)\{{((?:database|db|{prefixes})[\w-]*)\}}", text, re.IGNORECASE):
            if word not in known and word.rpartition("_")[0] not in (document.data.get("services") or ()):
                raise document.make_error((*where, *key), describe_unknown("placeholder", word, known))
        try:
            return variables.expand(text)
        except ValueError as error:
            raise document.make_error((*where, *key), str(error)) from None

    command = [expand(part, "command") for part in given.command]
    env = {variable: expand(value, "env", variable) for variable, value in given.env.items()}
    headers = {header: expand(value, "headers", header).strip() for header, value in given.headers.items()}
    remember_header_secrets(given.headers, headers)
    for header, value in headers.items():
        if not _HEADER_NAME.fullmatch(header) or reserved_header.fullmatch(header):
            raise document.make_error((*where, "headers", header), "this is not a header that a suite can set")
        if not (value.isascii() and value.isprintable()):
            raise document.make_error((*where, "headers", header), "a header's value must be one line of ASCII")
    folder = document.path.resolve().parent
    remember_server_secrets(command, env, folder)
    return {
        "place": document.place(where),
        "folder": folder,
        "databases": databases,
        "command": command,
        "env": env,
        "headers": headers,
        "timeout": given.timeout,
        "reuse": given.reuse,
        "now": stated_now or SuiteFormat.model_fields["now"].default,
        "starts_at_now": bool(stated_now),
    }
