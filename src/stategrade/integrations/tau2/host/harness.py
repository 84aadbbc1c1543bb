"""Call a checkout's environments and evaluators. Each public method of `Harness` answers one kind of request."""

import inspect
import io
import json
import random
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any
from unittest.mock import patch

from .databases import Json, Original, State, to_text

States = dict[str, State]  # by the prefix of their tables' names

_HIDDEN_TOOL_CALLER = "call_discoverable_agent_tool"  # the reads that a reference makes through it are graded
_MESSAGE_TIMES = {"initial_state": {"message_history": {"__all__": {"timestamp"}}}}  # they default to now


class Refusal(Exception):
    """The checkout cannot be run as it was asked. The message is complete."""


def _load(module: str) -> Any:
    return import_module(f"tau2.{module}")


@dataclass
class _Session:
    environment: Any
    start: States
    current: States
    ids: random.Random = field(default_factory=lambda: random.Random(0))


class _Reference:
    """This stands in for the environment in which the evaluator has already played a task's reference."""

    def __init__(self, environment: Any, history: list[Any]) -> None:
        self.environment, self._history = environment, history
        self.get_db_hash, self.get_user_db_hash = cache(environment.get_db_hash), cache(environment.get_user_db_hash)

    def set_state(self, *, message_history: list[Any], **_: object) -> None:
        if message_history != self._history:
            raise Refusal("this version's evaluator builds its environments in an unknown order")

    def make_tool_call(self, /, *_: object, **__: object) -> None:
        """Do nothing, since the call has been made."""


class Harness:
    def __init__(self, root: Path, domain: str, split: str, retrieval: str) -> None:
        package, _, policy = domain.partition("-")
        self._data = root / "data" / "tau2" / "domains" / package
        self._module = _load(f"domains.{package}.environment")
        for name, folder in vars(self._module).items():  # a missing folder would be read as an empty one
            if name.endswith("_DIR") and isinstance(folder, Path) and not any(folder.iterdir()):
                raise Refusal(f"{folder} is empty; restore it from τ²-bench's repository")
        self._parameters = inspect.signature(self._module.get_environment).parameters
        self._options = {"policy_type": policy} if policy else {}
        if "retrieval_variant" in self._parameters:
            self._options["retrieval_variant"] = retrieval
            self._share_search(_load(f"domains.{package}.retrieval"), retrieval)
        self._template = self._module.get_environment(**self._options)
        self._originals = {type(database): Original(database) for database in _get_databases(self._template).values()}
        self._splits = self._module.get_tasks_split() if hasattr(self._module, "get_tasks_split") else {}
        self._tasks = {task.id: task for task in self._read_tasks(split)}
        self._sessions: dict[str, _Session] = {}
        self._references: dict[str, _Reference] = {}
        self._evaluators = {name: _load(f"evaluator.evaluator_{name}") for name in ("env", "action", "communicate")}
        self._list_expected = cache(self._list_reference_changes)

    def describe(self) -> Json:
        """Return the tasks, with all that the harness tells the agent and the user."""
        config, words = _load("config"), _load("user.user_simulator_base")
        user_tools = self._template.get_user_tools() if self._template.user_tools is not None else []
        names = {tool.name for tool in user_tools}
        prompts: dict[str, int] = {}
        tasks = []
        for task in self._tasks.values():
            policy = (self._build(task) if "task" in self._parameters else self._template).get_policy()
            agent = _load("agent.llm_agent").LLMAgent(tools=[], domain_policy=policy, llm="none")
            # As in the harness, a task that names an unknown tool leaves its user with none.
            wanted = names if getattr(task, "user_tools", None) is None else set(task.user_tools)
            own = [tool for tool in user_tools if tool.name in wanted and wanted <= names]
            scenario = str(task.user_scenario)
            user = _load("user.user_simulator").UserSimulator(llm="none", instructions=scenario, tools=own or None)
            tasks.append(
                {
                    "task": task.model_dump(mode="json", exclude=_MESSAGE_TIMES),
                    "scenario": scenario,
                    "agent_prompt": prompts.setdefault(agent.system_prompt, len(prompts)),
                    "user_prompt": user.system_prompt,
                    "user_tools": [tool.name for tool in own],
                }
            )
        return {
            "tasks": tasks,
            "splits": self._splits,
            "has_search": "retrieval_variant" in self._options,
            "agent_prompts": list(prompts),
            "tools": [tool.openai_schema["function"] for tool in self._template.get_tools()],
            "user_tools": [tool.openai_schema["function"] for tool in user_tools],
            "greeting": _load("orchestrator.orchestrator").DEFAULT_FIRST_AGENT_MESSAGE.content,
            "stop_words": [words.STOP, words.TRANSFER, words.OUT_OF_SCOPE],
            "max_steps": config.DEFAULT_MAX_STEPS,
            "max_errors": config.DEFAULT_MAX_ERRORS,
            "temperatures": {
                "agent": config.DEFAULT_LLM_TEMPERATURE_AGENT,
                "user": config.DEFAULT_LLM_TEMPERATURE_USER,
            },
        }

    def open(self, session: str, task: str) -> None:
        environment = self._start(self._tasks[task])
        start = self._read_states(environment)
        self._sessions[session] = _Session(environment, start, start)

    def call(self, session: str, call: Json) -> Json:
        """Run a call, and return its result with what it changed."""
        if (opened := self._sessions.get(session)) is None:
            raise Refusal("it was started again during the attempt")
        # New ids repeat, so that a stored attempt can be played again. The evaluator's own replay keeps random ones.
        with patch("uuid.uuid4", lambda: uuid.UUID(int=opened.ids.getrandbits(128), version=4)):
            answer = opened.environment.get_response(_load("data_model.message").ToolCall(**call))
        opened.environment.sync_tools()
        before, opened.current = opened.current, self._read_states(opened.environment, release=True)
        changes = self._list_changes(opened.environment, before, opened.current)
        return {"text": answer.content, "error": answer.error, "changes": changes}

    def list_changes(self, session: str) -> list[Json]:
        if (opened := self._sessions.get(session)) is None:
            raise Refusal("it was started again during the attempt")
        return self._list_changes(opened.environment, opened.start, opened.current)

    def close(self, session: str) -> None:
        self._sessions.pop(session, None)

    def grade(self, task: str, said: list[str], calls: list[Json]) -> Json:
        """Return what the evaluators say, except the one that needs a model. Explain a wrong state by its changes."""
        given, messages = self._tasks[task], _load("data_model.message")
        trajectory = _get_history(given) or [_load("orchestrator.orchestrator").DEFAULT_FIRST_AGENT_MESSAGE]
        trajectory += [messages.AssistantMessage(role="assistant", content=text) for text in said]
        for role, group in groupby(calls, itemgetter("requestor")):  # few messages, because the evaluator copies them
            made = [messages.ToolCall(id="call", **call) for call in group]
            sender = messages.UserMessage if role == "user" else messages.AssistantMessage
            trajectory.append(sender(role=role, tool_calls=made))
            trajectory += [messages.ToolMessage(id="call", role="tool", content="", requestor=role)] * len(made)
        built: list[Any] = []

        def build(**_: object) -> Any:  # the evaluator asks first for the attempt's, then for the reference's
            built.append(self._references[task] if built and task in self._references else self._build(given))
            return built[-1]

        state = self._evaluators["env"].EnvironmentEvaluator.calculate_reward(
            environment_constructor=build, task=given, full_trajectory=trajectory, strict_replay=False
        )
        if built and task not in self._references:
            self._references[task] = _Reference(built[1], _get_history(given))
        rewards = {
            "state": state,
            "actions": self._evaluators["action"].ActionEvaluator.calculate_reward(given, trajectory),
            "said": self._evaluators["communicate"].CommunicateEvaluator.calculate_reward(given, trajectory),
        }
        result: Json = {name: reward.model_dump(mode="json") for name, reward in rewards.items()}
        if state.reward != 1:
            start = self._read_states(self._start(given))
            result["actual"] = self._list_changes(built[0], start, self._read_states(built[0]))
            result["expected"] = self._list_expected(task)
        return result

    def list_records(self) -> Json:
        """Return the rows that all tasks share, and the text of the knowledge base."""
        tables = {
            prefix + name: rows
            for prefix, database in _get_databases(self._template).items()
            for name, rows in self._originals[type(database)].list_rows().items()
        }
        documents = self._module.get_knowledge_base().documents if "retrieval_variant" in self._options else {}
        return {"tables": tables, "knowledge": "\n\n".join(document.content for document in documents.values())}

    def list_own_rows(self, task: str) -> list[Json]:
        """Return the changes that make a task's starting state."""
        bare, started = self._build(self._tasks[task]), self._start(self._tasks[task])
        return self._list_changes(started, self._read_states(bare), self._read_states(started))

    def _share_search(self, retrieval: Any, name: str) -> None:
        """Refuse a search that would call out, and build the others' indexes only once."""

        def is_local(variant: Any) -> bool:
            searches = filter(None, [variant.kb_search, variant.kb_search_bm25, variant.kb_search_dense])
            return variant.shell is None and all(each.type == "bm25" and not each.reranker for each in searches)

        if name not in (local := [key for key, variant in retrieval.RETRIEVAL_VARIANTS.items() if is_local(variant)]):
            raise Refusal(f"retrieval={name} is unknown, or needs a model or a shell; choose from {', '.join(local)}")
        self._module.get_knowledge_base = cache(self._module.get_knowledge_base)
        for function in ("create_bm25_retrieval_pipeline", "create_grep_retrieval_pipeline"):
            setattr(retrieval, function, _keep_first_result(getattr(retrieval, function)))

    def _read_tasks(self, split: str) -> list[Any]:
        if split not in (known := list(self._splits or ["base"])):
            raise Refusal(f"unknown split {split!r}; choose from {', '.join(known)}")
        try:
            with redirect_stdout(io.StringIO()) as printed:
                tasks: list[Any] = self._module.get_tasks(split)
        except FileNotFoundError:
            if not (own_file := self._data / f"tasks_{split}.json").is_file():
                raise
            tasks = [_load("data_model.tasks").Task.model_validate(task) for task in json.loads(own_file.read_bytes())]
        if skipped := printed.getvalue().strip():  # a domain only prints that it has skipped an unreadable task
            raise Refusal(skipped.splitlines()[0].removeprefix("Warning: "))
        if not tasks:
            raise Refusal(f"{self._data / 'tasks'}: no task of the split {split} was found")
        return tasks

    def _build(self, task: Any) -> Any:
        """Build an environment as the harness does, but on cheap copies of its databases."""
        criteria = task.evaluation_criteria
        actions = (criteria and criteria.actions) or ()
        reads = {each.arguments.get("agent_tool_name") for each in actions if each.name == _HIDDEN_TOOL_CALLER}
        given = {"task": task, "read_log_allowlist": reads - {None, ""}}
        for prefix, database in _get_databases(self._template).items():
            given["user_db" if prefix else "db"] = self._originals[type(database)].copy()
        known = {name: value for name, value in given.items() if name in self._parameters}
        environment = self._module.get_environment(**known, **self._options)
        for toolkit in (environment.tools, environment.user_tools):
            if toolkit is not None:
                toolkit.get_db_hash = partial(self._format_state, toolkit)
        return environment

    def _format_state(self, toolkit: Any) -> str:
        """Stand in for the hash of a whole database, which takes longer than all the rest of an attempt."""
        return to_text(self._originals[type(toolkit.db)].read_state(toolkit.db))

    def _start(self, task: Any) -> Any:
        environment, initial = self._build(task), task.initial_state
        environment.set_state(
            initialization_data=initial and initial.initialization_data,
            initialization_actions=initial and initial.initialization_actions,
            message_history=_get_history(task),
        )
        return environment

    def _list_reference_changes(self, task: str) -> list[Json]:
        criteria, environment = self._tasks[task].evaluation_criteria, self._start(self._tasks[task])
        start = self._read_states(environment)
        if "DB" in criteria.reward_basis:
            environment = self._references[task].environment
        else:  # the evaluator's reference never lets the two sides affect each other, so it may be out of reach
            for action in criteria.actions or ():
                with suppress(Exception):
                    environment.make_tool_call(action.name, requestor=action.requestor, **action.arguments)
                environment.sync_tools()
        return self._list_changes(environment, start, self._read_states(environment))

    def _read_states(self, environment: Any, *, release: bool = False) -> States:
        databases = _get_databases(environment).items()
        return {prefix: self._originals[type(db)].read_state(db, release=release) for prefix, db in databases}

    def _list_changes(self, environment: Any, first: States, second: States) -> list[Json]:
        return [
            change | {"table": prefix + change["table"]}
            for prefix, database in _get_databases(environment).items()
            for change in self._originals[type(database)].list_changes(first[prefix], second[prefix])
        ]


def _get_databases(environment: Any) -> dict[str, Any]:
    """Return the agent's database, and the user's if it is another one, by the prefix of their tables' names."""
    own, users = environment.tools.db, environment.user_tools and environment.user_tools.db
    return {"": own} if users is None or users is own else {"": own, "user.": users}


def _get_history(task: Any) -> list[Any]:
    return list((task.initial_state and task.initial_state.message_history) or ())


def _keep_first_result(function: Callable[..., Any]) -> Callable[..., Any]:
    results: list[Any] = []

    def call(**arguments: object) -> Any:
        results[:] = results or [function(**arguments)]
        return results[0]

    return call
