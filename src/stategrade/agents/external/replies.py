"""Read the JSON replies of a command or a web service, and pass them to the user."""

from dataclasses import dataclass

from stategrade.agents.external.outages import outage_error
from stategrade.agents.external.supervisor import Supervisor
from stategrade.core.io.text import parse_json

_MAX_QUOTE_LENGTH = 200  # characters


@dataclass(frozen=True, slots=True)
class Reply:
    content: str | None
    done: bool


def read_reply(data: bytes, supervisor: Supervisor) -> Reply | None:
    """Parse a reply and record its usage. Return None if it has only usage.

    Raise ValueError if it is malformed, and `InfrastructureError` if it reports an outage.
    """
    fields = parse_json(data.decode("utf-8-sig"))
    if not isinstance(fields, dict):
        raise ValueError("it is not an object")
    content, done = fields.get("content"), fields.get("done")
    has_usage = bool(fields.get("usage")) or fields.get("cost_usd") is not None
    if has_usage:
        supervisor.episode.report_usage(fields.get("usage"), model=fields.get("model"), cost_usd=fields.get("cost_usd"))
    if reason := fields.get("unavailable"):
        raise outage_error(reason if isinstance(reason, str) else "")
    if not isinstance(content, str | None) or done not in (True, False, None):
        raise ValueError("`content` must be text, and `done` true or false")
    if "content" in fields or done:
        return Reply(content, bool(done))
    if has_usage:
        return None
    raise ValueError("it has no `content`")


async def deliver(reply: Reply, supervisor: Supervisor) -> str | None:
    """Send the reply to the user. Return the answer, or None when the conversation is over."""
    if reply.done:
        supervisor.state.end("agent_done")
        if not reply.content:
            return await supervisor.leave()
    return await supervisor.say(reply.content or "")


def quote_output(data: bytes, supervisor: Supervisor) -> str:
    """Return the start of an agent's output for use in a message, with secrets masked."""
    text = supervisor.secrets.mask_log(data.decode(errors="replace").strip())
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."
