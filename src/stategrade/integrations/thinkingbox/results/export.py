"""A run's attempts as the result lines that ThinkingBox writes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from stategrade.core.attempt import Attempt, Tokens
from stategrade.core.events import DONE, Call, Ending, Event, Message
from stategrade.results.exchange.export import OWN_FORMAT, records
from stategrade.results.report.wording import finding_text
from stategrade.results.store.reader import RunReader

FINISH_REASONS: dict[Ending | None, str] = {
    "agent_done": "done",
    "user_done": "user_done",
    "end_turn_tool": "end_turn_tool",
    "reply_limit": "user_limit",
    "turn_limit": "agent_limit",
    "empty_reply": "agent_error",
    "context_overflow": "agent_error",
    "agent_crash": "agent_error",
}


def thinkingbox_lines(run: RunReader) -> Iterator[str]:
    for attempt, record in records(run):
        line = json.dumps(thinkingbox_result(attempt, record))
        if "\\ud" in line:  # ThinkingBox refuses the half characters that models sometimes write
            line = json.dumps(json.loads(json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")))
        yield line + "\n"


def thinkingbox_result(attempt: Attempt, record: dict[str, Any]) -> dict[str, Any]:
    """What their format has no place for rides in `metadata`, which is free, and `import` reads it from there."""
    metadata = {
        "scenario": record["domain"] or record["suite"],
        "agent": record["agent"] + " (scripted)" * record["scripted"],
        "repetition": attempt.number,
        OWN_FORMAT: {key: value for key, value in record.items() if key not in ("system", "messages")},
    }
    if attempt.seconds is not None:
        metadata["execution_time"] = attempt.seconds
    if attempt.error:
        metadata["error"] = {"type": attempt.error.party, "message": attempt.error.message, "tb": ""}
    tokens = [usage.tokens for usage in attempt.usage if usage.role == "agent" and usage.tokens]
    return {
        "uid": attempt.task,
        "messages": [*(text_message("system", prompt) for prompt in record["system"]), *_messages(attempt.events)],
        "test_result": None if attempt.status == "error" else _test_result(attempt),
        "test_context": None,
        # Their `domain` and `category` take only the values of a list that each installation defines.
        "test_tags": {"labels": record["tags"], "category": [], "domain": None, "eval_type": None, "skip": False},
        "tools": None,
        "raw_messages": None,
        "user_llm_history": None,
        "usage": [usage_record(counts) for counts in tokens] or None,
        "metadata": metadata,
        "is_system_error": attempt.status == "error",
        "finish_reason": FINISH_REASONS.get(attempt.ending, "done"),
    }


def _test_result(attempt: Attempt) -> dict[str, Any]:
    passed = attempt.status == "passed"
    causes = [finding_text(finding) for finding in attempt.findings]
    causes += [f"{check.name}: {check.detail}".removesuffix(": ") for check in attempt.checks if not check.passed]
    return {
        "result": passed,
        "reward": float(passed) if attempt.reward is None else attempt.reward,
        "is_system_error": False,
        "tb": "\n".join(causes),
        "prints": "",
        "lineno": -1,
        "line_content": "",
        "metadata": {},
    }


def text_message(role: str, content: str, **metadata: Any) -> dict[str, Any]:
    return {"T": "Text", "metadata": metadata, "role": role, "content": content}


def _messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    for position, event in enumerate(events):
        if isinstance(event, Call):
            named = {"name": event.tool, "id": f"call_{position}"}
            call = {"T": "ToolCall", "metadata": {"error": None}, **named, "arguments": event.arguments}
            changes = None if event.changes is None else [asdict(change) for change in event.changes]
            outcome = {
                OWN_FORMAT: {"error": event.error, "changes": changes, **({"by_user": True} if event.by_user else {})}
            }
            yield {"T": "ParallelToolCall", "metadata": {}, "tool_calls": [call]}
            yield {"T": "ToolResponse", "metadata": outcome, **named, "content": event.result}
        elif isinstance(event, Message):
            marks = {"is_done": True} if event.role == "agent" and event.text.strip().endswith(DONE) else {}
            yield text_message(
                "user" if event.role == "user" else "assistant",
                event.text,
                **({"tag": "direct"} if event.direct else marks),
            )
        elif event.kind == "reasoning":
            yield text_message("assistant", event.text, tag="think")


def usage_record(tokens: Tokens) -> dict[str, Any]:
    return {
        "input_tokens": tokens.prompt,
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.prompt + tokens.output,
    }
