"""Loads a folder with a suite.yaml."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, InfrastructureError, unknown
from stategrade.core.events import Event
from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.io.text import composed, digest, read_bytes, read_text
from stategrade.core.io.yaml_files import Document, Where, as_written
from stategrade.core.protocols import Sandbox, Suite, SuiteCapabilities
from stategrade.core.secrets import Secrets, remember, without_password
from stategrade.sandbox.attempt import AttemptSandbox, LateWrites
from stategrade.sandbox.stores.database import Database
from stategrade.sandbox.tools.knowledge import knowledge_tool
from stategrade.sandbox.tools.mcp.config import PLACEHOLDERS, ServerConfig
from stategrade.sandbox.tools.python import Tool
from stategrade.suites.checks import CheckFunction, evidence_of, run_check
from stategrade.suites.code.isolation import SuiteCode, checks_in
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.config import ServerFormat, SuiteFormat
from stategrade.suites.databases import locate, open_store
from stategrade.suites.grading_rules import graded_schema
from stategrade.suites.references import Variables, files_in, path_named
from stategrade.suites.runtime import FolderRuntime
from stategrade.suites.sandboxes import Sandboxes, guard_for
from stategrade.suites.secret_values import remember_server_secrets, remember_task_secrets
from stategrade.suites.task_sets import Wanted, load_tasks, pinned_parts
from stategrade.suites.tasks import TaskReader


# MERGED: What a suite.yaml gives faults and safeguards to work with.
@dataclass(frozen=True)
class SuiteInvariants:
    """The checks of every task. A task's own say what is expected of it, so they are not among them."""

    names: Sequence[str]

    async def broken(self, task: str, sandbox: Sandbox, events: Sequence[Event]) -> dict[str, str]:
        assert isinstance(sandbox, AttemptSandbox)
        changes = await sandbox.changes()

        async def run_checks(db: Database) -> dict[str, str]:
            evidence = evidence_of(task, db, changes, events)
            found = {}
            for name in self.names:
                with suppress(InfrastructureError):  # one that trips over half-done work is left to the verdict
                    if not (check := await run_check(name, sandbox.checks[name], evidence)).passed:
                        found[name] = check.detail
            return found

        return await sandbox.read(run_checks)


# MERGED: Reads the `server` key of suite.yaml.
logger = logging.getLogger(__name__)

_LOCAL_URL = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):\{port\}(/.*)?")
_MISSPELT_PLACEHOLDER = re.compile(r"(?<!\$)\{((?:database|db)[\w-]*)\}", re.IGNORECASE)


def read_servers(
    document: Document, database: Path | str, variables: Variables, stated_now: datetime | None
) -> list[ServerConfig]:
    """`variables` has so far expanded only `database`."""
    withheld = frozenset(variables.used)
    read = (_server(document, *entry, database, variables, stated_now) for entry in _entries(document))
    servers = [replace(server, withheld=withheld) for server in read]
    is_sql = isinstance(database, str) or database.suffix != ".py"
    if servers and is_sql and not any(server.mentions("{database_") for server in servers):
        logger.warning(
            "%s: neither {database_url} nor {database_path} is in a `command` or `env`, so a server finds the "
            "attempt's database only if it reads DATABASE_URL",
            document.place(("server",)),
        )
    return servers


def servers_digest(servers: list[ServerConfig]) -> str:
    return digest([digest(read_bytes(file)) for file in server_files(servers)])


def server_files(servers: list[ServerConfig]) -> list[Path]:
    """Those in the suite's folder that the commands name. What they import is not followed."""
    named = ((server.folder, part) for server in servers for part in server.command if not os.path.isabs(part))
    return [folder / part for folder, part in named if os.path.isfile(folder / part)]


def _entries(document: Document) -> Iterator[tuple[Where, str | None, Any]]:
    given = document.data.get("server")
    if isinstance(given, list):
        yield from ((("server", position), None, entry) for position, entry in enumerate(given))
    elif isinstance(given, dict) and given and all(isinstance(e, dict) and "command" in e for e in given.values()):
        yield from ((("server", name), name, entry) for name, entry in given.items())
    elif given is not None:
        yield ("server",), None, given


def _server(
    document: Document,
    where: Where,
    name: str | None,
    data: Any,
    database: Path | str,
    variables: Variables,
    stated_now: datetime | None,
) -> ServerConfig:
    given = document.validated(ServerFormat, data, where)

    def checked(text: str, *key: str) -> str:
        for word in _MISSPELT_PLACEHOLDER.findall(text):
            if word not in PLACEHOLDERS:
                raise document.problem((*where, *key), unknown("placeholder", word, PLACEHOLDERS))
        try:
            return variables.expanded(text)
        except ValueError as error:
            raise document.problem((*where, *key), str(error)) from None

    command = [checked(part, "command") for part in given.command]
    env = {variable: checked(value, "env", variable) for variable, value in given.env.items()}
    texts = [*command, *env.values()]
    if isinstance(database, str) and all("{database_url}" not in t for t in texts) and "{database_path}" in str(texts):
        raise document.problem(where, "a PostgreSQL database has no {database_path}; use {database_url}")
    on_http = any("{port}" in text for text in texts)
    if given.url is not None and not (on_http and _LOCAL_URL.fullmatch(given.url)):
        cause = (
            "each attempt starts its own server, so expected http://127.0.0.1:{port}/… and {port} in `command` or `env`"
        )
        raise document.problem((*where, "url"), cause)
    url = given.url or ("http://127.0.0.1:{port}/mcp" if on_http else None)
    label = name or f"`{shlex.join(os.path.basename(part) for part in given.command[:2] if '://' not in part)}`"
    folder = document.path.resolve().parent
    remember_server_secrets(command, env, folder)
    now = stated_now or SuiteFormat.model_fields["now"].default
    return ServerConfig(label, document.place(where), folder, command, env, url, given.timeout, now, bool(stated_now))


SUITE_FILES = ("suite.yaml", "suite.yml")
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider accepts
_NOT_IN_DIGEST = ("toolsets", "source_named_in")  # neither changes a task or a verdict

_FILES_OF_A_COPY, _FILES_OF_A_SERVER = 6, 6


def load_suite(file: Path, source: str, now: datetime | None, wanted: Wanted) -> Suite:
    if all((file.parent / name).is_file() for name in SUITE_FILES):
        raise BadInput(f"{file.parent}: it has both {' and '.join(SUITE_FILES)}; remove one")
    remember_config_secrets(Path(), file.parent, file.resolve().parent.parent)
    document = Document(file)
    suite = document.validated(SuiteFormat, document.data)

    def path_of(key: str) -> Path:
        return path_named(document, key, getattr(suite, key))

    policy = read_text(path_of("policy")).strip() if suite.policy else ""
    if suite.policy and not policy:
        logger.warning("%s: this file is empty, so the agent is given no policy", path_of("policy"))
    stated_now = now or (suite.now if "now" in suite.model_fields_set else None)
    modules, variables, now = SuiteModules(file.parent), Variables(), now or suite.now
    try:
        database = locate(suite.database, file.parent, variables)
    except ValueError as error:
        raise document.problem(("database",), str(error)) from None
    servers = read_servers(document, database, variables, stated_now)
    modules.used.commands = [server.command for server in servers]
    store = open_store(database, now, modules, shared=bool(servers) or not suite.tools, foreign_keys=suite.foreign_keys)
    backends_files = set(modules.first.modules)
    guard = guard_for(database, store, file.parent, suite.source_named_in)
    schema = graded_schema(store.tables.values(), store.untracked, suite, document)

    with guard.loading():
        tools, tools_digest = _load_tools(path_of("tools"), modules) if suite.tools else ({}, "")
        with modules.used.loading("checks"):
            checks, checks_digest = _load_checks(path_of("checks"), modules) if suite.checks else ({}, "")
    articles = _load_articles(path_of("knowledge")) if suite.knowledge else {}
    if articles:
        search = knowledge_tool(articles)
        if search.spec.name in tools:
            raise document.problem(("knowledge",), f"{suite.tools} has its own tool named {search.spec.name}")
        tools[search.spec.name] = search
    for position, name in enumerate(suite.invariants):
        if name not in checks:
            raise document.problem(("invariants", position), unknown("check", name, checks))

    code = SuiteCode(
        modules,
        tools,
        backend_file=database if isinstance(database, Path) and store.one_at_a_time else None,
        tools_file=path_of("tools") if suite.tools else None,
        checks_file=path_of("checks") if suite.checks else None,
        backends_files=backends_files,
    )

    specs = None if servers else {name: tool.spec for name, tool in tools.items()}
    for key, names in suite.toolsets.items():
        for position, name in enumerate(names):
            if specs is not None and not any(fnmatchcase(known, name) for known in specs):
                raise document.problem(("toolsets", key, position), unknown("tool", name, specs))
    settings = {key: value for key, value in document.data.items() if key not in _NOT_IN_DIGEST}
    user_tools = {str(name): document.place(("user_tools", n)) for n, name in enumerate(suite.user_tools)}
    irreversible = {str(name): document.place(("irreversible", n)) for n, name in enumerate(suite.irreversible or ())}
    for name, place in (user_tools | irreversible).items():
        if specs is not None and name not in specs:
            raise BadInput(f"{place}: {unknown('tool', name, specs)}")
    users_own = {*user_tools, *(name for name, tool in tools.items() if tool.spec.user)}
    reader = TaskReader(suite, policy, schema, specs, checks, wanted.drafts is not None, users_own)
    digests = {
        "settings": digest(as_written(settings | {"database": without_password(suite.database), "pinned": None})),
        "policy": digest(policy),
        "knowledge": digest(articles),
        "database": store.digest,
        "tools": tools_digest,
        "checks": checks_digest,
        **({"server": servers_digest(servers)} if servers else {}),
    }
    parts = pinned_parts(digests, database, server_files(servers)) if suite.pinned is not None else {}
    with guard.loading(), modules.used.loading("tasks"):
        tasks, rules = load_tasks(document, reader, modules, wanted, parts)
    remember(store.secrets)
    remember_task_secrets(rules.values())
    others_write = bool(servers) or not suite.tools or (store.one_at_a_time and not code.is_self_contained)
    sandboxes = Sandboxes(
        store,
        code,
        servers,
        guard,
        hands_database=not suite.tools and not servers,
        error_key=suite.error_key,
        tool_timeout=suite.tool_timeout,
        secrets=Secrets(store.secrets),
        now=now,
        user_tools=user_tools,
        irreversible=None if suite.irreversible is None else irreversible,
        late=LateWrites(suite.settle_time if others_write else 0, on_postgres=isinstance(database, str)),
    )
    backend = FolderRuntime(sandboxes, schema, rules, tasks, code.checks_see_tools)
    capabilities = SuiteCapabilities(
        toolsets={str(key): [str(name) for name in names] for key, names in suite.toolsets.items()},
        invariants=SuiteInvariants(list(suite.invariants)) if suite.invariants else None,
        ungraded_tables=frozenset(name for name, table in schema.items() if not table.graded),
        hands_database=not suite.tools and not servers,
        one_sandbox_at_a_time=store.one_at_a_time,
        files=modules.used,
        is_in_memory=not store.blocks,
        most_settling=sandboxes.most_settling,
        checks_see_tools=code.checks_see_tools,
        open_files=_FILES_OF_A_COPY * store.blocks + _FILES_OF_A_SERVER * len(servers),
        most_sandboxes=getattr(store, "most_copies", lambda: None),
        guard_source=guard.around_agent,
    )
    name = str(suite.name or composed(file.resolve().parent.name))
    return Suite(name, tuple(tasks), backend, source, digests, capabilities=capabilities)


def _load_tools(path: Path, modules: SuiteModules) -> tuple[dict[str, Tool[..., Any]], str]:
    module, source_digest = modules.load(path)
    tools: dict[str, Tool[..., Any]] = {}
    for name, tool in vars(module).items():
        if not isinstance(tool, Tool):
            continue
        try:
            spec = tool.spec
        except Exception as error:
            raise BadInput(f"{path}: {name} cannot be a tool: {str(error).splitlines()[0]}") from None
        if not _TOOL_NAME.fullmatch(spec.name) or tools.setdefault(spec.name, tool) is not tool:
            raise BadInput(f"{path}: {spec.name} needs a name of its own, of up to 64 letters, digits and underscores")
    if not tools:
        raise BadInput(f"{path}: no function is marked with @tool")
    return tools, source_digest


def _load_articles(path: Path) -> dict[str, str]:
    folder, files = path if path.is_dir() else path.parent, files_in(path, (".md", ".txt"))
    return {composed(file.relative_to(folder).as_posix()): read_text(file).strip() for file in files}


def _load_checks(path: Path, modules: SuiteModules) -> tuple[dict[str, CheckFunction], str]:
    module, source_digest = modules.load(path)
    return checks_in(module), source_digest
