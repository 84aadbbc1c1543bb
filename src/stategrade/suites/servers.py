"""Read the `server` key of suite.yaml, which declares the MCP servers to start for each attempt."""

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
from stategrade.sandbox.tools.launch import CONNECTION_PLACEHOLDERS, PLACEHOLDERS
from stategrade.sandbox.tools.mcp.config import Era, ServerConfig
from stategrade.suites.config import ServerFormat, SuiteFormat
from stategrade.suites.secret_values import remember_header_secrets, remember_server_secrets
from stategrade.suites.variables import Variables

logger = logging.getLogger(__name__)

_LOCAL_URL = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):\{port\}(/.*)?")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PROTOCOL_HEADER = re.compile(
    r"accept|content-(type|length)|transfer-encoding|mcp-(session-id|protocol-version|method|name)", re.IGNORECASE
)
_DATABASE_PLACEHOLDER = re.compile(r"(?<!\$)\{((?:database|db)[\w-]*)\}", re.IGNORECASE)


def read_servers(document: YamlDocument, variables: Variables, stated_now: datetime | None) -> list[ServerConfig]:
    """Return the servers that suite.yaml declares.

    Call this when `variables` has expanded only `database`. The variables used so far are withheld from the servers.
    """
    withheld = frozenset(variables.used)
    read = (_read_server(document, *entry, variables, stated_now) for entry in _iter_entries(document))
    return [replace(server, withheld=withheld) for server in read]


def check_placeholders(document: YamlDocument, servers: list[ServerConfig], offered: Collection[str]) -> None:
    """Check that the servers can find an attempt's database with the placeholders that the store offers."""
    if not (servers and offered):
        return
    for server in servers:
        needs_path = server.mentions("{database_path}") and not server.mentions("{database_url}")
        if needs_path and "database_path" not in offered:
            raise BadInput(
                f"{server.place}: this database is not a file, so it has no {{database_path}}; use {{database_url}}"
            )
        unmet = [name for name in CONNECTION_PLACEHOLDERS if server.mentions(f"{{{name}}}")]
        if unmet and "database_path" in offered:
            raise BadInput(
                f"{server.place}: this database is a file, so it has no {{{unmet[0]}}}; use {{database_path}}"
            )
    if not any(server.mentions("{database_") for server in servers):
        logger.warning(
            "%s: neither {database_url} nor {database_path} is in a `command` or `env`, so a server finds the "
            "attempt's database only if it reads DATABASE_URL",
            document.place(("server",)),
        )


def digest_servers(servers: list[ServerConfig]) -> str:
    return digest([digest(read_bytes(file)) for file in list_server_files(servers)])


def list_server_files(servers: list[ServerConfig]) -> list[Path]:
    """Return the files in the suite's folder that the commands name. Their imports are not followed."""
    named = ((server.folder, part) for server in servers for part in server.command if not os.path.isabs(part))
    return [folder / part for folder, part in named if os.path.isfile(folder / part)]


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

    def expand(text: str, *key: str) -> str:
        for word in _DATABASE_PLACEHOLDER.findall(text):
            if word not in PLACEHOLDERS:
                raise document.make_error((*where, *key), describe_unknown("placeholder", word, PLACEHOLDERS))
        try:
            return variables.expand(text)
        except ValueError as error:
            raise document.make_error((*where, *key), str(error)) from None

    command = [expand(part, "command") for part in given.command]
    env = {variable: expand(value, "env", variable) for variable, value in given.env.items()}
    texts = [*command, *env.values()]
    on_http = any("{port}" in text for text in texts)
    if given.url is not None and not (on_http and _LOCAL_URL.fullmatch(given.url)):
        cause = (
            "each attempt starts its own server, so expected http://127.0.0.1:{port}/… and {port} in `command` or `env`"
        )
        raise document.make_error((*where, "url"), cause)
    url = given.url or ("http://127.0.0.1:{port}/mcp" if on_http else None)
    if given.headers and url is None:
        raise document.make_error(
            (*where, "headers"), "a server on stdio takes no headers; use `env`, or {port} for HTTP"
        )
    headers = {header: expand(value, "headers", header).strip() for header, value in given.headers.items()}
    remember_header_secrets(given.headers, headers)
    for header, value in headers.items():
        if not _HEADER_NAME.fullmatch(header) or _PROTOCOL_HEADER.fullmatch(header):
            raise document.make_error((*where, "headers", header), "this is not a header that a suite can set")
        if not (value.isascii() and value.isprintable()):
            raise document.make_error((*where, "headers", header), "a header's value must be one line of ASCII")
    label = name or f"`{shlex.join(os.path.basename(part) for part in given.command[:2] if '://' not in part)}`"
    folder = document.path.resolve().parent
    remember_server_secrets(command, env, folder)
    now = stated_now or SuiteFormat.model_fields["now"].default
    return ServerConfig(
        name=label,
        place=document.place(where),
        folder=folder,
        command=command,
        env=env,
        url=url,
        timeout=given.timeout,
        now=now,
        starts_at_now=bool(stated_now),
        headers=headers,
        era=Era(given.handshake),
    )
