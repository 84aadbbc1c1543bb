"""Load a folder with a suite.yaml as a `Suite`."""

import logging
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.io.text import digest, normalize_name, read_text
from stategrade.core.io.yaml_files import YamlDocument, to_digest_form
from stategrade.core.protocols import Suite, SuiteCapabilities
from stategrade.core.secrets import Secrets, mask_url_password, remember_secrets
from stategrade.sandbox.attempt import LateWrites
from stategrade.sandbox.tools.knowledge import make_knowledge_tool
from stategrade.sandbox.tools.python import Tool
from stategrade.suites.checks import CheckFunction
from stategrade.suites.code.isolation import SuiteCode, find_checks
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.conduct.reading import read_rules
from stategrade.suites.config import SuiteFormat
from stategrade.suites.containment import read_containment
from stategrade.suites.databases import locate_databases, open_databases
from stategrade.suites.formats import Clock, LoadRequest
from stategrade.suites.grader import SuiteInvariants
from stategrade.suites.grading_rules import build_graded_schema
from stategrade.suites.paths import find_named_path, find_on_disk, list_files
from stategrade.suites.pins import collect_pinned_digests
from stategrade.suites.python_data import PythonDocument
from stategrade.suites.runtime import DescribeAttempt, FolderRuntime
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.secret_values import remember_task_secrets
from stategrade.suites.servers import check_placeholders, digest_servers, list_server_files, read_servers
from stategrade.suites.services import load_reply_functions, read_services
from stategrade.suites.source_guard import build_source_guard
from stategrade.suites.task_sets import TaskSelection, load_tasks
from stategrade.suites.tasks import TaskReader
from stategrade.suites.variables import Variables

logger = logging.getLogger(__name__)


SUITE_FILES = ("suite.yaml", "suite.yml")
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider accepts
_NOT_IN_DIGEST = ("toolsets", "source_named_in")  # neither changes a task or a verdict

_OPEN_FILES_PER_DATABASE = 8
_OPEN_FILES_PER_SERVER = 6
_OPEN_FILES_PER_NAMESPACE = 24  # with a few connections, each of which has two ends here


def load_suite(file: Path, source: str, now: datetime | None, wanted: TaskSelection) -> Suite:
    """Read and validate a suite.yaml and all that it names. Raise `BadInput` for any mistake.

    `source` is the name that loads this suite again. `now` overrides the suite's own time.
    """
    if all((file.parent / name).is_file() for name in SUITE_FILES):
        raise BadInput(f"{file.parent}: it has both {' and '.join(SUITE_FILES)}; remove one")
    remember_config_secrets(Path(), file.parent, file.resolve().parent.parent)
    return _load_document(YamlDocument(file), source, now, wanted)


def build_suite(
    request: LoadRequest,
    file: Path,
    settings: Mapping[str, Any],
    tasks: Mapping[str, Mapping[str, Any]],
    *,
    describe: DescribeAttempt | None = None,
) -> Suite:
    """Build a format's suite from ordinary tasks, with the built-in sandbox and grader.

    `settings` has the keys of a suite.yaml, with paths that start beside `file`, which errors name. `tasks` maps each
    id to the keys of a task file. `describe` returns the details to add to a verdict.
    """
    if not tasks:
        raise BadInput(f"{file}: there is no task here")
    remember_config_secrets(Path(), file.parent, file.resolve().parent.parent)
    given = {name: PythonDocument(file, task, f"{file}: the task {name}") for name, task in tasks.items()}
    document = PythonDocument(file, settings, str(file))
    return _load_document(document, str(request.path), fix_clock(request.now), TaskSelection(given=given), describe)


def fix_clock(clock: Clock) -> datetime | None:
    """Replace "real" with the current time."""
    return datetime.now(UTC).replace(microsecond=0) if isinstance(clock, str) else clock


def _load_document(
    document: YamlDocument,
    source: str,
    now: datetime | None,
    wanted: TaskSelection,
    describe: DescribeAttempt | None = None,
) -> Suite:
    file = document.path
    suite = document.validate(SuiteFormat, document.data)

    def get_path(key: str) -> Path:
        return find_named_path(document, key, getattr(suite, key))

    policy = read_text(get_path("policy")).strip() if suite.policy else ""
    if suite.policy and not policy:
        logger.warning("%s: this file is empty, so the agent is given no policy", get_path("policy"))
    stated_now = now or (suite.now if "now" in suite.model_fields_set else None)
    now = now or suite.now

    modules = SuiteModules(file.parent)
    variables = Variables()
    databases = locate_databases(document, suite, variables)
    servers = read_servers(document, variables, stated_now)
    modules.used.commands = [server.command for server in servers]
    is_shared = bool(servers) or not suite.tools
    store = open_databases(databases, now, modules, shared=is_shared, foreign_keys=suite.foreign_keys)
    backend_imports = set(modules.first.modules)
    services = read_services(document, store.tables)
    containment = read_containment(document, suite, store, services, has_processes=bool(servers))
    guard = build_source_guard(store, file.parent, suite.source_named_in, servers, containment)
    redirected = [key for key, own in guard.by_name.items() if containment and containment.redirects(own.source.names)]
    for key, part in store.by_name.items():
        check_placeholders(servers, key, part.placeholders, is_redirected=key in redirected)
    tables = [*store.tables.values(), *(service.table for service in services)]
    schema = build_graded_schema(tables, store.untracked, suite, document)

    with guard.loading():
        tools, tools_digest = _load_tools(get_path("tools"), modules) if suite.tools else ({}, "")
        with modules.used.loading("checks"):
            checks, checks_digest = _load_checks(get_path("checks"), modules) if suite.checks else ({}, "")
    articles = _load_articles(get_path("knowledge")) if suite.knowledge else {}
    if articles:
        search = make_knowledge_tool(articles)
        if search.spec.name in tools:
            raise document.make_error(("knowledge",), f"{suite.tools} has its own tool named {search.spec.name}")
        tools[search.spec.name] = search
    for position, name in enumerate(suite.invariants):
        if name not in checks:
            raise document.make_error(("invariants", position), describe_unknown("check", name, checks))

    code = SuiteCode(
        modules,
        tools,
        backend_files=[part.code_file for part in store.by_name.values() if part.code_file],
        tools_file=get_path("tools") if suite.tools else None,
        checks_file=get_path("checks") if suite.checks else None,
        backend_imports=backend_imports,
    )

    with guard.loading():
        reply_digests = load_reply_functions(services, document, modules)

    specs = None if servers else {name: tool.spec for name, tool in tools.items()}
    user_tools = {str(name): document.place(("user_tools", n)) for n, name in enumerate(suite.user_tools)}
    irreversible = {str(name): document.place(("irreversible", n)) for n, name in enumerate(suite.irreversible or ())}
    end_tools = {str(name): document.place(("end_tools", n)) for n, name in enumerate(suite.end_tools)}
    if specs is not None:  # a server's tools are not known until it runs
        _check_tool_names(document, suite, user_tools | irreversible | end_tools, specs)
    user_tool_names = {*user_tools, *(name for name, tool in tools.items() if tool.spec.user)}
    conduct = read_rules(document, (), suite)
    reader = TaskReader(suite, policy, schema, specs, checks, wanted.recorded is not None, user_tool_names, conduct)

    settings = {key: value for key, value in document.data.items() if key not in _NOT_IN_DIGEST}
    masked = {key: mask_url_password(value) for key, value in suite.get_databases().items()}
    settings |= {"databases": masked} if suite.databases else masked
    digests = {
        "settings": digest(to_digest_form(settings | {"pinned": None})),
        "policy": digest(policy),
        "knowledge": digest(articles),
        "database": store.digest,
        "tools": tools_digest,
        "checks": checks_digest,
        **({"server": digest_servers(servers)} if servers else {}),
        **({"services": digest(reply_digests)} if reply_digests else {}),
    }
    parts = collect_pinned_digests(digests, store, list_server_files(servers)) if suite.pinned is not None else {}
    with guard.loading(), modules.used.loading("tasks"):
        tasks, rules = load_tasks(document, reader, modules, wanted, parts)
    remember_secrets(store.secrets)
    remember_task_secrets(rules.values())

    gives_database_access = not suite.tools and not servers
    if services and gives_database_access:
        raise document.make_error(("services",), "only the suite's own tools or processes can call a stand-in")
    others_write = bool(servers) or not suite.tools or (store.tools_write_directly and not code.is_self_contained)
    sandboxes = Sandboxes(
        store,
        code,
        servers,
        guard,
        gives_database_access=gives_database_access,
        error_key=suite.error_key,
        tool_timeout=suite.tool_timeout,
        secrets=Secrets(store.secrets),
        now=now,
        user_tools=user_tools,
        end_tools=end_tools,
        irreversible=None if suite.irreversible is None else irreversible,
        late=LateWrites(suite.settle_time if others_write or services else 0),
        services=services,
        containment=containment if servers or services or not code.is_self_contained else None,
    )
    tasks_path = find_on_disk(file.parent, suite.tasks)
    runtime = FolderRuntime(
        sandboxes, schema, rules, tasks, reader, tasks_path, digests["database"], code.checks_see_tools, describe
    )
    capabilities = SuiteCapabilities(
        toolsets={str(key): [str(name) for name in names] for key, names in suite.toolsets.items()},
        invariants=SuiteInvariants(list(suite.invariants)) if suite.invariants else None,
        ungraded_tables=frozenset(name for name, table in schema.items() if not table.graded),
        gives_database_access=gives_database_access,
        one_sandbox_at_a_time=store.shares_one_backend,
        files=modules.used,
        is_cheap_to_load=not store.is_blocking,
        max_settling=sandboxes.max_settling,
        checks_see_tools=code.checks_see_tools,
        open_files=(_OPEN_FILES_PER_DATABASE if store.is_blocking else 0)
        + _OPEN_FILES_PER_SERVER * len([*servers, *services])
        + (_OPEN_FILES_PER_NAMESPACE * len(servers) if containment else 0),
        max_sandboxes=store.count_available_copies,
        max_sandboxes_on_disk=sandboxes.count_room_on_disk,
        reuses_processes=sandboxes.reuses_processes,
        start_ahead=(lambda task: sandboxes.start_ahead(rules[task])) if servers else None,
        later_tools=sandboxes.later_tools,
        get_instructions=lambda: sandboxes.instructions,
        get_column_types=lambda table: store.declared[table].types if table in store.declared else {},
        guard_source=guard.around_agent,
    )
    name = str(suite.name or normalize_name(file.resolve().parent.name))
    accepted, drafts = (tuple(t for t in tasks if rules[t.id].is_draft == is_draft) for is_draft in (False, True))
    return Suite(name, accepted, runtime, source, digests, capabilities=capabilities, drafts=drafts)


def _check_tool_names(
    document: YamlDocument, suite: SuiteFormat, places: Mapping[str, str], known: Collection[str]
) -> None:
    """Raise `BadInput` if a toolset, or one of the names in `places`, matches none of the `known` tools."""
    for key, patterns in suite.toolsets.items():
        for position, pattern in enumerate(patterns):
            if not any(fnmatchcase(name, pattern) for name in known):
                raise document.make_error(("toolsets", key, position), describe_unknown("tool", pattern, known))
    for name, place in places.items():
        if name not in known:
            raise BadInput(f"{place}: {describe_unknown('tool', name, known)}")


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
            raise BadInput(f"{path}: {spec.name} needs a unique name, of up to 64 letters, digits and underscores")
    if not tools:
        raise BadInput(f"{path}: no function is marked with @tool")
    return tools, source_digest


def _load_articles(path: Path) -> dict[str, str]:
    folder, files = path if path.is_dir() else path.parent, list_files(path, (".md", ".txt"))
    return {normalize_name(file.relative_to(folder).as_posix()): read_text(file).strip() for file in files}


def _load_checks(path: Path, modules: SuiteModules) -> tuple[dict[str, CheckFunction], str]:
    module, source_digest = modules.load(path)
    return find_checks(module), source_digest
