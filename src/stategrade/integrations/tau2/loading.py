"""Load one domain of a checkout as a suite. Every prompt, tool and limit is read from the checkout."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.processes.environment import find_interpreter
from stategrade.core.protocols import Suite, SuiteCapabilities, ToolSpec
from stategrade.core.task import HistoryMessage, Limits, SayStep, Step, Task, ToolStep, UserBrief
from stategrade.integrations.tau2.process import Host, HostError
from stategrade.integrations.tau2.runtime import Case, DomainRuntime
from stategrade.integrations.tau2.steps import StepLimit
from stategrade.suites.formats import LoadRequest, Reserved

Json = dict[str, Any]

DOMAINS = Path("src", "tau2", "domains")
_VARIANTS = ("telecom-workflow",)  # a domain with another of its policies
_DEFAULT_RETRIEVAL = "bm25"  # the harness's own default needs a provider's embeddings and a shell
_NOT_SHARED = ("task", "split_", "audio_", ".")  # how the names start of a domain's files that no attempt starts from


def load_domain(request: LoadRequest) -> Suite:
    root = request.path.resolve()
    names = sorted(file.parent.name for file in (root / DOMAINS).glob("*/environment.py"))
    names += [name for name in _VARIANTS if name.partition("-")[0] in names]
    if not request.part:
        raise BadInput(f"{request.path}: name a domain after a colon; choose from {', '.join(names)}")
    domain, _, split = request.part.partition("/")
    place, package = f"{request.path}:{request.part}", domain.partition("-")[0]
    if domain not in names:
        raise BadInput(f"{place}: {describe_unknown('domain', domain, names)}")
    if request.now is not None:
        raise BadInput(f"{place}: its domains keep their own time; remove --now")
    own_python = root / ".venv" / "bin" / "python"
    python = request.options.get("server_python") or str(own_python if own_python.exists() else sys.executable)
    retrieval = request.options.get("retrieval", _DEFAULT_RETRIEVAL)
    host = Host(find_interpreter(python), root, {"domain": domain, "split": split or "base", "retrieval": retrieval})
    try:
        described = host.request("describe")
    except HostError as error:
        raise BadInput(f"{place}: {error}") from None

    tools, user_tools = _convert_tools(described["tools"]), _convert_tools(described["user_tools"], user=True)
    splits = {name: set(ids) for name, ids in described["splits"].items()}
    tasks, cases = [], {}
    for given in described["tasks"]:
        name, criteria = given["task"]["id"], given["task"]["evaluation_criteria"] or {}
        tags = tuple(each for each in ("train", "test") if name in splits.get(each, ()))
        reserved = None
        if "train" not in splits:
            reserved = Reserved(f"τ²-bench's {domain}, which has no training split", "another domain's split train")
        elif "test" in tags:
            reserved = Reserved(f"τ²-bench's test split of {domain}", f"{request.path}:{domain}/train")
        case = cases[name] = Case(
            criteria.get("reward_basis") or (),
            criteria.get("nl_assertions") or (),
            given["user_prompt"],
            [tool for tool in user_tools if tool.name in given["user_tools"]],
            given["task"]["initial_state"],
            reserved,
        )
        task = _convert_task(given, described, place)
        tasks.append(replace(task, domain=domain, tags=tags, needs_judge=bool(case.judged_assertions)))

    code, data = root / DOMAINS.parent, root / "data" / "tau2" / "domains" / package
    shared = [path for path in data.iterdir() if not path.name.startswith(_NOT_SHARED)]
    tool_folders = (code / "domains" / package, code / "environment", code / "knowledge")
    digests = {
        "database": _digest_files(file for path in shared for file in (path, *path.rglob("*"))),
        "tools": _digest_files(file for folder in tool_folders for file in folder.rglob("*.py")),
        "checks": _digest_files([*code.glob("evaluator/*.py"), code / "data_model" / "tasks.py"]),
        "policy": digest([described[key] for key in ("greeting", "stop_words", "max_steps", "max_errors")]),
    }
    conditions = {"harness": f"τ²-bench with {retrieval}" if described["has_search"] else "τ²-bench"}
    return Suite(
        "-".join(filter(None, ["tau2", domain, split])),
        tuple(tasks),
        DomainRuntime(host, cases, tools, described["stop_words"], digests["database"], conditions),
        digests=digests,
        capabilities=SuiteCapabilities(is_cheap_to_load=False),
        default_settings={f"{role}.temperature": value for role, value in described["temperatures"].items()},
    )


def _convert_tools(functions: Iterable[Json], *, user: bool = False) -> list[ToolSpec]:
    return [ToolSpec(**function, user=user, validate_arguments=False) for function in functions]


def _convert_task(given: Json, described: Json, place: str) -> Task:
    """Convert a task. Its request is the user's whole scenario, for the runs in which no model plays the user."""
    name, initial = given["task"]["id"], given["task"]["initial_state"] or {}
    earlier = initial.get("message_history") or [{"role": "assistant", "content": described["greeting"]}]
    if any(m.get("requestor") == "user" for m in earlier) or earlier[-1]["role"] == "tool" or _list_calls(earlier[-1]):
        raise BadInput(f"{place}: the history of the task {name} has a call by the user, or does not end in a message")
    history = tuple(map(_convert_message, earlier))
    opens = history[-1].role == "agent"
    prompt, steps = described["agent_prompts"][given["agent_prompt"]], described["max_steps"]
    return Task(
        name,
        given["scenario"] if opens else history[-1].text,
        policy=prompt,  # the whole system message, so that every kind of agent reads the same
        instructions="",
        user=UserBrief(background=given["scenario"], opens=opens),
        solution=_list_reference_steps(given["task"]["evaluation_criteria"] or {}),
        limits=Limits(steps, steps, StepLimit(steps + (not opens), described["max_errors"])),
        history=history if opens else history[:-1],
        digest=digest([given["task"], given["user_prompt"], prompt]),
        start_digest=digest(initial),
    )


def _list_calls(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


def _convert_message(message: Json) -> HistoryMessage:
    text = message.get("content") or ""
    if message["role"] == "tool":
        return HistoryMessage("tool", text, call_id=message["id"])
    calls = tuple((call["id"], ToolStep(call["name"], call["arguments"])) for call in _list_calls(message))
    return HistoryMessage("user" if message["role"] == "user" else "agent", text, calls)


def _list_reference_steps(criteria: Json) -> tuple[Step, ...]:
    actions, said = criteria.get("actions") or (), criteria.get("communicate_info") or ()
    calls = [ToolStep(each["name"], each["arguments"], by_user=each["requestor"] == "user") for each in actions]
    return (*calls, SayStep("; ".join(said))) if said else tuple(calls)


def _digest_files(paths: Iterable[Path]) -> str:
    files = sorted(path for path in paths if path.is_file() and not path.name.startswith("."))
    return digest([[file.name, digest(read_bytes(file))] for file in files])
