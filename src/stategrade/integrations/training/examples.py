"""A run's passing attempts as SFT data, and its passes against its failures as preference data."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from stategrade import api
from stategrade.core.concurrency import blocking
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import CUT_SHORT, DONE, Call, Event, Message, Note
from stategrade.core.masking import masked
from stategrade.core.phrases import counted, some
from stategrade.core.protocols import Suite
from stategrade.core.task import Earlier, Task
from stategrade.episode.prompts import prompt_for
from stategrade.integrations.training.leaks import evaluation_only_in, refuse, suite_is_at_hand
from stategrade.results.store.reader import RunReader, reading

# MERGED: An attempt as its agent saw it, in the conversational shape that chat templates and TRL take.
Messages = list[dict[str, Any]]


def system_of(stored: Sequence[str], task: Task | None) -> list[str]:
    """As the built-in loop sends it. An agent that was given the policy alone gets that loop's instructions too."""
    if task is None:
        return ["\n\n".join(stored)] if stored else []
    if len(stored) < 2 and (task.policy or not stored):
        stored = [prompt_for("agent") if task.instructions is None else task.instructions, *stored]
    return ["\n\n".join(stored)] if task.instructions is None else list(stored)


def conversation(
    system: Sequence[str], events: Iterable[Event], history: Sequence[Earlier] = (), *, sign_off: bool = False
) -> Messages:
    """It ends with the agent's last message, and is empty if the agent did nothing."""
    messages: Messages = [{"role": "system", "content": text} for text in system if text]
    messages += _recorded(history)
    opening, unreadable = len(messages), False
    for event in events:
        if isinstance(event, Message) and event.role == "user":
            messages.append({"role": "user", "content": event.text})
        elif isinstance(event, Message) and event.text:
            turn = _open_turn(messages)
            turn["content"] = "\n\n".join(filter(None, (turn["content"], event.text)))
        elif isinstance(event, Call) and not event.by_user and not unreadable:
            _open_turn(messages)["tool_calls"] = [_call(event.tool, event.arguments)]
            messages.append({"role": "tool", "name": event.tool, "content": event.result})
        # The call after such a note is stored with no arguments, which is not what the agent wrote.
        unreadable = isinstance(event, Note) and event.kind == "repair" and " were: " in event.text
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if len(messages) <= opening:
        return []
    if sign_off and any(DONE in text for text in system):
        _sign_off(messages[-1])
    return messages


def _recorded(history: Sequence[Earlier]) -> Iterator[dict[str, Any]]:
    tools = {call_id: step.tool for earlier in history for call_id, step in earlier.calls}
    for earlier in history:
        calls = [_call(step.tool, step.arguments) for _, step in earlier.calls]
        yield {
            "role": "assistant" if earlier.role == "agent" else earlier.role,
            **({"name": tools.get(earlier.call_id, "")} if earlier.role == "tool" else {}),
            "content": earlier.text,
            **({"tool_calls": calls} if calls else {}),
        }


def _call(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": tool, "arguments": arguments}}


def _open_turn(messages: Messages) -> dict[str, Any]:
    """Chat templates want one assistant message between any two others."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _sign_off(last: dict[str, Any]) -> None:
    """A script ends a conversation by returning, and a model has to say so."""
    if "tool_calls" not in last and not last["content"].rstrip().endswith(DONE):
        last["content"] += f" {DONE}"


logger = logging.getLogger(__name__)

Example = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Played:
    """One task's different conversations."""

    shared: Example  # the keys that each of its examples has
    passed: list[Messages]
    failed: list[Messages]


def suite_of(run: Path, name: str | None = None, server_python: str | None = None) -> Suite | None:
    """The suite that has the run's tools, which a run file does not store. An imported run names none."""
    with reading(run) as opened:
        info = opened.info()
        if name is None and not suite_is_at_hand(info):
            if info.source is None:
                return None
            refuse(run, evaluation_only_in(opened, None))
            raise BadInput(f"{run}: its tools are in {info.source}, which is gone; name its new place with --suite")
    return api.load(name or info.source or "", server_python=server_python, now=info.now)


def passing_examples(run: Path, suite: Suite | None = None) -> Iterator[Example]:
    """Each has `task`, `messages` and `tools`. A run with an evaluation task is refused before the first."""
    left_out, made = Counter[str](), 0
    for played in _played(run, suite or suite_of(run), left_out):
        made += len(played.passed)
        left_out["failed"] += len(played.failed)
        yield from (masked({**played.shared, "messages": messages}) for messages in played.passed)
    _sum_up(counted(made, "conversation"), left_out)


def preference_pairs(run: Path, suite: Suite | None = None) -> Iterator[Example]:
    """Each failure against the pass that it follows longest, as `prompt`, `chosen` and `rejected`."""
    left_out, made = Counter[str](), 0
    for played in _played(run, suite or suite_of(run), left_out):
        for failed in played.failed:
            rivals = [passed for passed in played.passed if _own(passed) != _own(failed) and _fork(passed, failed)]
            if not rivals:
                left_out["failed with no different pass at the task"] += 1
                continue
            passed = max(rivals, key=lambda rival: _fork(rival, failed))
            fork, made = _fork(passed, failed), made + 1
            yield masked({**played.shared, "prompt": passed[:fork], "chosen": passed[fork:], "rejected": failed[fork:]})
    _sum_up(counted(made, "pair"), left_out)


def _played(path: Path, suite: Suite | None, left_out: Counter[str]) -> Iterator[_Played]:
    with reading(path) as run:
        refuse(path, evaluation_only_in(run, suite))
        if safeguards := run.info().conditions.get("safeguards"):
            raise BadInput(
                f"{path}: safeguards ({safeguards}) changed what the agent saw and may have earned its passes, "
                "so its attempts are no examples; export a run without them"
            )
        tasks, prompts = _tasks_of(run, suite), run.prompts()
        tools = _offered_tools(suite, list(tasks.values())) if suite else {}
        finished = ("agent_done", "user_done") if run.info().scripted else ("agent_done",)
        for info in run.tasks():
            system = system_of([prompts[digest] for digest in info.system], tasks.get(info.id))
            history = tasks[info.id].history if info.id in tasks else ()
            different: dict[str, dict[str, Messages]] = {"passed": {}, "failed": {}}
            for attempt in run.attempts(info.id):
                messages = conversation(system, attempt.events, history, sign_off=attempt.ending in finished)
                key = json.dumps(messages, sort_keys=True)
                if attempt.status == "error":
                    left_out["system errors"] += 1
                elif attempt.ending == "agent_crash" or (attempt.status == "passed" and attempt.ending in CUT_SHORT):
                    left_out["cut short"] += 1
                elif not any(message["role"] == "user" for message in messages):
                    left_out["with no conversation"] += 1
                elif different[attempt.status].setdefault(key, messages) is not messages:
                    left_out["repeats"] += 1
            shared = {"task": info.id, **({"tools": tools[info.id]} if info.id in tools else {})}
            yield _Played(shared, list(different["passed"].values()), list(different["failed"].values()))


def _tasks_of(run: RunReader, suite: Suite | None) -> dict[str, Task]:
    if suite is None:
        logger.warning(
            "%s was imported, so its examples have no `tools`; --suite names a suite that has them", run.path
        )
        return {}
    today, attempted = {task.id: task for task in suite.tasks}, sorted({task for task, _ in run.statuses()})
    if gone := [task for task in attempted if task not in today]:
        raise BadInput(f"{run.path}: {suite.source} has no {some(gone)}, so their tools are not known")
    identity = run.info().identity
    parts = [part for part in ("tools", "server", "servers") if part in suite.digests]
    if any(identity.get(f"suite's {part}", suite.digests[part]) != suite.digests[part] for part in parts):
        logger.warning("the suite's tools have changed since the run; the examples describe them as they are now")
    return {task: today[task] for task in attempted}


async def _offered_tools_async(suite: Suite, tasks: Sequence[Task]) -> dict[str, list[dict[str, Any]]]:
    """From the backend, because a server's tools are known only once it runs."""
    try:
        async with suite.runtime.audited(tasks) as backend:
            return {t.id: [tool.for_openai() for tool in (await backend.audit_info(t)).tools] for t in tasks}
    except InfrastructureError as fault:
        raise BadInput(f"{suite.source}: its tools cannot be listed: {fault}") from None


_offered_tools = blocking(_offered_tools_async, "_offered_tools")


def _own(messages: Messages) -> Messages:
    return [message for message in messages if message["role"] == "assistant"]


def _fork(first: Messages, second: Messages) -> int:
    """The last place up to which the two are the same, and at which it is the agent's turn in both."""
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
    places = range(min(same, len(first) - 1, len(second) - 1), 0, -1)
    return next((place for place in places if first[place]["role"] == second[place]["role"] == "assistant"), 0)


def _sum_up(made: str, left_out: Counter[str]) -> None:
    causes = ", ".join(f"{cause}: {count:,}" for cause, count in left_out.most_common() if count)
    logger.info("%s.%s", made, f" Attempts left out ({causes})." if causes else "")
