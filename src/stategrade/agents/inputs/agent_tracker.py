"""Track an own agent's inputs during a run or an experiment, in this process and in those that it starts."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from operator import attrgetter
from pathlib import Path
from types import FrameType, ModuleType

import stategrade.agents
from stategrade.agents.external.importing import find_loaded_module
from stategrade.agents.inputs.commands import analyse_shell_command, find_variables
from stategrade.agents.inputs.digests import UNCERTAIN, digest_expansions, digest_state
from stategrade.agents.inputs.functions import Dependencies, collect_globals, find_module_files, get_module_name
from stategrade.agents.inputs.log import InputLog, create_logs
from stategrade.core.concurrency import set_context_var
from stategrade.core.file_hooks import python_hook
from stategrade.core.file_hooks.variables import make_log_variables
from stategrade.core.io.text import digest

_MATCHES = "matches of wildcards"
_AGENTS = Path(stategrade.agents.__file__).parent
_PACKAGE = f"{_AGENTS.parent}{os.sep}"
_AGENT_RUNNERS = {str(_AGENTS / "external" / "threads.py"), str(_AGENTS / "external" / "importing.py")}
_LOADS_SAFEGUARDS = str(_AGENTS.parent / "runner" / "interventions" / "flags.py")

current_log = ContextVar[Path | None]("current_log", default=None)
_current_watch = ContextVar["AgentInputTracker | None"]("current_watch", default=None)
# Modules and their caches outlive a run, so a second run in this process would not see these reads and changes.
_read_earlier: dict[tuple[str, str], set[tuple[str, str]]] = {}  # by working folder and agent
_set_by_agents: dict[str, tuple[str | None, str]] = {}  # each variable's value before and after


class AgentInputTracker:
    """This class tracks the inputs of one own agent."""

    def __init__(self, agent: object, log: InputLog) -> None:
        self.agent, self.log = agent, log
        self.environment = _original_environment()
        self._is_command = _agent_kind(agent) == "command"
        self._function: object = agent if callable(agent) else None
        if (
            isinstance(agent, str)
            and _agent_kind(agent) == "python"
            and (module := find_loaded_module(_agent_target(agent)))
        ):
            with suppress(AttributeError):  # the import reports the problem later
                self._function = attrgetter(agent.rpartition(":")[2])(module)
        self._values: Mapping[str, str] = {}
        self._loaded_before = set(sys.modules)
        self.until_start = ExitStack()
        self.runs: list[Path] = []  # the run files written so far
        self._before_start: dict[str, str] = {}  # digests of the files that the agent's import may write, by path
        if self._is_command:
            log.add(analyse_shell_command(_agent_target(agent)))
            log.inputs |= digest_expansions(find_variables(_agent_target(agent)), self.environment)
            log.inputs[_MATCHES] = self._digest_wildcard_matches()
        elif _agent_kind(agent) != "python":
            log.has_unseen_writers = True
            log.add_doubt("the agent is a web service, whose files cannot be seen")

    def note_write(self, action: str, path: str) -> None:
        """Digest a file just before the agent's import writes it, so that resuming can compare its earlier content."""
        if action in ("wrote", "database") and _inspect_stack(sys._getframe(1))[0]:
            path = os.path.abspath(path)
            self._before_start[path] = self._before_start.get(path) or digest_state(path)

    def current_inputs(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Return the current inputs, with the files that the agent rewrites as they were before this run started."""
        loaded = {key: value for key, value in self.log.inputs.items() if not key.startswith("rewritten ")}
        for key in (key for key in stored if key.startswith("rewritten ")):
            path = os.path.abspath(self.log.path_of(key))
            before = self._before_start.get(path)
            loaded[key] = before or (stored[key] if self.log.was_written_in_run(path) else digest_state(path))
        return loaded

    def note_start(self) -> None:
        """Record what the agent has loaded before its first attempt."""
        self.until_start.close()
        if _agent_kind(self.agent) == "python":
            self.log.add_program(os.path.join(os.path.dirname(sys.executable), "python"))
            for use in (*self._loaded_files(), *(("site", folder) for folder in python_hook.list_library_folders())):
                python_hook.append(str(self.log.path), *use)
        self.log.update()

    def note_attempt(self) -> None:
        """Record what the agent has used since the last attempt ended."""
        self.log.update()
        if self._is_command and not self.log.has_seen_a_hook and not any(map(_is_doubt, self.log.inputs)):
            self.log.add_doubt("the command's interpreter did not report its files")
        if self._is_command and self._digest_wildcard_matches() != self.log.inputs[_MATCHES]:
            self.log.add_doubt("a wildcard in the agent's command came to match other files during the run")

    def note_end(self) -> None:
        """Record how the attempts changed the function's values. The next run in this process starts from those."""
        self.log.update()
        self.log.note_end()
        now = Dependencies(self._function).digests if self._values else {}
        self.log.inputs |= {key: f"{was} {now[key]}" for key, was in self._values.items() if now.get(key, was) != was}

    def _digest_wildcard_matches(self) -> str:
        return digest(
            [
                self.log.relative_name(path)
                for action, path in analyse_shell_command(_agent_target(self.agent))
                if action == "matched"
            ]
        )

    def _note_values(self, found: Dependencies, mark: str = "") -> None:
        self.log.inputs |= {key: mark + value for key, value in found.digests.items()}
        if not found.is_complete:
            self.log.add_doubt("the agent's function holds too many values to compare")
        for name in sorted(found.unreadable_caches):
            self.log.add_doubt(f"the cache of {name} was filled before the run, from files that cannot be seen")

    def _loaded_files(self) -> Iterator[tuple[str, str]]:
        modules, script = [], None
        if self._function is not None and not self._values:
            found = Dependencies(self._function)
            self._values, modules = found.digests, list(found.modules.values())
            self._note_values(found)
        if isinstance(self.agent, str):
            home = find_loaded_module(_agent_target(self.agent))
        else:
            home = sys.modules.get(get_module_name(self.agent) or "")
        if home is not None:
            # The run has imported the agent itself, but no hook saw what these modules read.
            if self._function is None and (earlier := collect_globals(home, self._loaded_before)):
                self._note_values(Dependencies(earlier), UNCERTAIN)
                self._loaded_before.clear()
            # The script that starts the run also holds the run's options, so only what the function reaches in it
            # counts.
            script = vars(home).get("__file__") if callable(self.agent) and _is_running(home) else None
            if script is None or any(UNCERTAIN in value for value in self._values.values()):
                modules.append(home)
                if script:
                    yield "script", script
        files = (file for file in find_module_files(modules) if file != script)
        yield from filter(None, (python_hook.classify_use("read", file) for file in files))
        yield from _read_earlier.get(_agent_key(self.agent), ())


@contextmanager
def track_agent_inputs(agent: object) -> Iterator[AgentInputTracker | None]:
    """Track an own agent's inputs, starting before its import. A nested block reuses the outer tracker."""
    if _agent_kind(agent) not in ("python", "command", "http", "https"):
        yield None
        return
    if (outer := _current_watch.get()) is not None and outer.agent is agent:
        yield outer
        return
    with ExitStack() as stack:
        path = create_logs(stack, "files") / "files"
        watch = AgentInputTracker(agent, InputLog(path, has_hooks=_agent_kind(agent) == "command"))
        stack.enter_context(watch.until_start)
        watch.until_start.enter_context(python_hook.listening(watch.note_write))
        with set_context_var(_current_watch, watch), log_agent_inputs(path, agent):
            yield watch


@contextmanager
def log_agent_inputs(log: Path | None, agent: object) -> Iterator[None]:
    """Log what the agent uses in this process, and the files that the suite's code writes."""
    if log is None:
        yield
        return
    unrelated_threads = {t.ident for t in threading.enumerate() if not t.name.startswith("ThreadPoolExecutor")}
    is_in_process = _agent_kind(agent) == "python"
    logged: set[tuple[str, ...]] = set()
    remembered = _read_earlier.setdefault(_agent_key(agent), set()) if is_in_process else set()

    def listener(action: str, path: str) -> None:
        if not (is_in_process or action == "wrote") or (use := python_hook.classify_use(action, path)) is None:
            return
        is_agents, is_ours = _inspect_stack(sys._getframe(1))
        is_agents = is_in_process and (is_agents or not (is_ours or threading.get_ident() in unrelated_threads))
        version = (*use, python_hook.read_stamp(use[1]) if action == "read" else "")
        if version in logged or not (is_agents or (is_ours and action == "wrote")):
            return
        if action == "set":
            name, _, value = path.partition("=")
            _set_by_agents[name] = (_original_environment().get(name), value)
            return
        logged.add(version)
        python_hook.append(str(log), use[0] if is_agents else "output", use[1])
        if action == "wrote":
            remembered.discard(("read", use[1]))
        elif action == "read" and ("wrote", use[1], "") not in logged:
            remembered.add(use)

    with python_hook.listening(listener), set_context_var(current_log, log):
        yield


def get_hook_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that make a command's Python and Node log their files."""
    return {} if (log := current_log.get()) is None else make_log_variables(log, environment)


def _inspect_stack(frame: FrameType | None) -> tuple[bool, bool]:
    """Return whether the stack runs the agent's code, and whether it includes any of stategrade's code."""
    files = set()
    while frame is not None:
        files.add(frame.f_code.co_filename)
        frame = frame.f_back
    files.discard(python_hook.__file__)
    return bool(files & _AGENT_RUNNERS) and _LOADS_SAFEGUARDS not in files, any(f.startswith(_PACKAGE) for f in files)


def _is_running(module: ModuleType) -> bool:
    return module.__name__ == "__main__" or any(
        frame.f_globals is vars(module) for frame, _ in traceback.walk_stack(None)
    )


def _original_environment() -> dict[str, str]:
    """Return the environment without the changes that agents have made, for example with `load_dotenv`."""
    undone = {name: before for name, (before, after) in _set_by_agents.items() if os.environ.get(name) == after}
    return {name: value for name, value in {**os.environ, **undone}.items() if value is not None}


def _agent_kind(agent: object) -> str:
    if isinstance(agent, str):
        return agent.partition(":")[0].lower()
    return "python" if callable(agent) else ""


def _agent_target(agent: object) -> str:
    return str(agent).partition(":")[2]


def _agent_key(agent: object) -> tuple[str, str]:
    return os.getcwd(), agent if isinstance(agent, str) else getattr(agent, "__qualname__", type(agent).__qualname__)


def _is_doubt(key: str) -> bool:
    return key.startswith("unknown ")
