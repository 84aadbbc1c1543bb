"""Export a run as training data: passing attempts for SFT, and pairs of a pass and a failure for DPO."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from stategrade import api
from stategrade.core.concurrency import make_sync
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import DONE, FORCED_ENDINGS, Call, Event, Message, Note
from stategrade.core.formatting import format_count, format_names
from stategrade.core.masking import mask_value
from stategrade.core.protocols import Suite
from stategrade.core.task import HistoryMessage, Task
from stategrade.episode.prompts import read_prompt
from stategrade.integrations.training.leaks import find_evaluation_only_in_run, is_suite_available, refuse_reserved
from stategrade.results.store.reader import RunReader, open_reader

logger = logging.getLogger(__name__)

Messages = list[dict[str, Any]]
Example = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _TaskConversations:
    """This class holds the distinct conversations of one task."""

    shared: Example  # the keys that each of its examples has
    passed: list[Messages]
    failed: list[Messages]


def load_run_suite(run: Path, name: str | None = None, options: Mapping[str, str] | None = None) -> Suite | None:
    """Load a run's suite, which is needed because a run file does not store the tools.

    Return None for an imported run, which names no suite.
    """
    with open_reader(run) as opened:
        info = opened.info()
        if name is None and not is_suite_available(info):
            if info.source is None:
                return None
            refuse_reserved(run, find_evaluation_only_in_run(opened, None))
            raise BadInput(f"{run}: its tools are in {info.source}, which is gone; name its new place with --suite")
    return api.load(name or info.source or "", now=info.now, **{**api.find_recorded_options(info), **(options or {})})


def export_sft_examples(run: Path, suite: Suite | None = None) -> Iterator[Example]:
    """Yield each distinct passing conversation, as `task`, `messages` and `tools`.

    A run that includes an evaluation task is refused before anything is yielded.
    """
    left_out, made = Counter[str](), 0
    for task_conversations in _read_conversations(run, suite or load_run_suite(run), left_out):
        made += len(task_conversations.passed)
        left_out["failed"] += len(task_conversations.failed)
        yield from (
            mask_value({**task_conversations.shared, "messages": messages}) for messages in task_conversations.passed
        )
    _log_summary(format_count(made, "conversation"), left_out)


def export_preference_pairs(run: Path, suite: Suite | None = None) -> Iterator[Example]:
    """Yield `prompt`, `chosen` and `rejected` for each failure.

    The failure is paired with the pass that shares the longest prefix with it.
    """
    left_out, made = Counter[str](), 0
    for task_conversations in _read_conversations(run, suite or load_run_suite(run), left_out):
        for failed in task_conversations.failed:
            candidates = [
                passed
                for passed in task_conversations.passed
                if _agent_messages(passed) != _agent_messages(failed) and _find_divergence(passed, failed)
            ]
            if not candidates:
                left_out["failed with no different pass at the task"] += 1
                continue
            passed = max(candidates, key=lambda candidate: _find_divergence(candidate, failed))
            divergence = _find_divergence(passed, failed)
            made += 1
            yield mask_value(
                {
                    **task_conversations.shared,
                    "prompt": passed[:divergence],
                    "chosen": passed[divergence:],
                    "rejected": failed[divergence:],
                }
            )
    _log_summary(format_count(made, "pair"), left_out)


def _read_conversations(path: Path, suite: Suite | None, left_out: Counter[str]) -> Iterator[_TaskConversations]:
    """Yield each task's conversations, and count in `left_out` the attempts that cannot be used."""
    with open_reader(path) as run:
        refuse_reserved(path, find_evaluation_only_in_run(run, suite))
        if safeguards := run.info().conditions.get("safeguards"):
            raise BadInput(
                f"{path}: safeguards ({safeguards}) changed what the agent saw and may have earned its passes, "
                "so its attempts are no examples; export a run without them"
            )
        tasks, prompts = _find_tasks(run, suite), run.prompts()
        tools = _offered_tools(suite, list(tasks.values())) if suite else {}
        finished = ("agent_done", "user_done") if run.info().scripted else ("agent_done",)
        for info in run.tasks():
            system = _system_messages([prompts[digest] for digest in info.system], tasks.get(info.id))
            history = tasks[info.id].history if info.id in tasks else ()
            distinct: dict[str, dict[str, Messages]] = {"passed": {}, "failed": {}}
            for attempt in run.attempts(info.id):
                messages = build_messages(system, attempt.events, history, sign_off=attempt.ending in finished)
                key = json.dumps(messages, sort_keys=True)
                if attempt.status == "error":
                    left_out["system errors"] += 1
                elif attempt.ending == "agent_crash" or (
                    attempt.status == "passed" and attempt.ending in FORCED_ENDINGS
                ):
                    left_out["cut short"] += 1
                elif not any(message["role"] == "user" for message in messages):
                    left_out["with no conversation"] += 1
                elif distinct[attempt.status].setdefault(key, messages) is not messages:
                    left_out["repeats"] += 1
            shared = {"task": info.id, **({"tools": tools[info.id]} if info.id in tools else {})}
            yield _TaskConversations(shared, list(distinct["passed"].values()), list(distinct["failed"].values()))


def _find_tasks(run: RunReader, suite: Suite | None) -> dict[str, Task]:
    if suite is None:
        logger.warning(
            "%s was imported, so its examples have no `tools`; --suite names a suite that has them", run.path
        )
        return {}
    current, attempted = {task.id: task for task in suite.tasks}, sorted({task for task, _ in run.statuses()})
    if gone := [task for task in attempted if task not in current]:
        raise BadInput(f"{run.path}: {suite.source} has no {format_names(gone)}, so their tools are not known")
    identity = run.info().identity
    parts = [part for part in ("tools", "server", "servers") if part in suite.digests]
    if any(identity.get(f"suite's {part}", suite.digests[part]) != suite.digests[part] for part in parts):
        logger.warning("the suite's tools have changed since the run; the examples describe them as they are now")
    return {task: current[task] for task in attempted}


async def _offered_tools_async(suite: Suite, tasks: Sequence[Task]) -> dict[str, list[dict[str, Any]]]:
    """Ask the running suite for each task's tools. A server's tools are known only once it has started."""
    try:
        async with suite.runtime.open_for_audit(tasks) as runtime:
            return {t.id: [tool.for_openai() for tool in (await runtime.audit_info(t)).tools] for t in tasks}
    except InfrastructureError as fault:
        raise BadInput(f"{suite.source}: its tools cannot be listed: {fault}") from None


_offered_tools = make_sync(_offered_tools_async, "_offered_tools")


def _system_messages(stored: Sequence[str], task: Task | None) -> list[str]:
    """Return the system messages as the built-in agent loop sends them.

    If the agent was given only the policy, that loop's instructions are added.
    """
    if task is None:
        return ["\n\n".join(stored)] if stored else []
    if len(stored) < 2 and (task.policy or not stored):
        stored = [read_prompt("agent") if task.instructions is None else task.instructions, *stored]
    return ["\n\n".join(stored)] if task.instructions is None else [text for text in stored if text]


def build_messages(
    system: Sequence[str], events: Iterable[Event], history: Sequence[HistoryMessage] = (), *, sign_off: bool = False
) -> Messages:
    """Return an attempt as its agent saw it, in the message format that chat templates and TRL take.

    It ends with the agent's last message, and is empty if the agent did nothing.
    """
    messages: Messages = [{"role": "system", "content": text} for text in system if text]
    messages += _history_messages(history)
    opening, unreadable = len(messages), False
    for event in events:
        if isinstance(event, Message) and event.role == "user":
            messages.append({"role": "user", "content": event.text})
        elif isinstance(event, Message) and event.text:
            turn = _open_turn(messages)
            turn["content"] = "\n\n".join(filter(None, (turn["content"], event.text)))
        elif isinstance(event, Call) and not event.by_user and not unreadable:
            _open_turn(messages)["tool_calls"] = [_format_call(event.tool, event.arguments)]
            messages.append({"role": "tool", "name": event.tool, "content": event.result})
        # The call after such a note is stored without arguments, which is not what the agent wrote.
        unreadable = isinstance(event, Note) and event.kind == "repair" and " were: " in event.text
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if len(messages) <= opening:
        return []
    if sign_off and any(DONE in text for text in system):
        _sign_off(messages[-1])
    return messages


def _history_messages(history: Sequence[HistoryMessage]) -> Iterator[dict[str, Any]]:
    tools = {call_id: step.tool for earlier in history for call_id, step in earlier.calls}
    for earlier in history:
        calls = [_format_call(step.tool, step.arguments) for _, step in earlier.calls]
        yield {
            "role": "assistant" if earlier.role == "agent" else earlier.role,
            **({"name": tools.get(earlier.call_id, "")} if earlier.role == "tool" else {}),
            "content": earlier.text,
            **({"tool_calls": calls} if calls else {}),
        }


def _format_call(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": tool, "arguments": arguments}}


def _open_turn(messages: Messages) -> dict[str, Any]:
    """Return the current assistant message, adding one if needed. Chat templates refuse two in a row."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _sign_off(last: dict[str, Any]) -> None:
    """Append the end marker. A script ends a conversation by returning, but a model has to write the marker."""
    if "tool_calls" not in last and not last["content"].rstrip().endswith(DONE):
        last["content"] += f" {DONE}"


def _agent_messages(messages: Messages) -> Messages:
    return [message for message in messages if message["role"] == "assistant"]


def _find_divergence(first: Messages, second: Messages) -> int:
    """Return the length of the longest common prefix after which the agent speaks in both, or 0 if there is none."""
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
    places = range(min(same, len(first) - 1, len(second) - 1), 0, -1)
    return next((place for place in places if first[place]["role"] == second[place]["role"] == "assistant"), 0)


def _log_summary(made: str, left_out: Counter[str]) -> None:
    causes = ", ".join(f"{cause}: {count:,}" for cause, count in left_out.most_common() if count)
    logger.info("%s.%s", made, f" Attempts left out ({causes})." if causes else "")
