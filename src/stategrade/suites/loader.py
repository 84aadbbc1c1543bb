"""Loads a folder with a suite.yaml."""

import logging
import re
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from stategrade.core.config_secrets import remember_config_secrets
from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import composed, digest, read_text
from stategrade.core.protocols import Provisions, Suite
from stategrade.core.secrets import Secrets, remember, without_password
from stategrade.sandbox.knowledge import knowledge_tool
from stategrade.sandbox.late_writes import LateWrites
from stategrade.sandbox.tools import Tool
from stategrade.suites.attempt_code import SuiteCode, checks_in
from stategrade.suites.backend import SuiteBackend
from stategrade.suites.checks import CheckFunction
from stategrade.suites.databases import locate, open_store
from stategrade.suites.document import Document, as_written
from stategrade.suites.folders import files_in, path_named
from stategrade.suites.formats import SuiteFormat
from stategrade.suites.grading_rules import graded_schema
from stategrade.suites.modules import SuiteModules
from stategrade.suites.pin import pinned_parts
from stategrade.suites.provisions import SuiteInvariants
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.secret_values import remember_task_secrets
from stategrade.suites.servers import read_servers, server_files, servers_digest
from stategrade.suites.source import guard_for
from stategrade.suites.task_sets import Wanted, load_tasks
from stategrade.suites.tasks import TaskReader
from stategrade.suites.variables import Variables

logger = logging.getLogger(__name__)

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
    backend = SuiteBackend(sandboxes, schema, rules, tasks, code.checks_see_tools)
    provisions = Provisions(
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
    return Suite(name, tuple(tasks), backend, source, digests, provisions=provisions)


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
