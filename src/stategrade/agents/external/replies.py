"""The JSON in which a command or a web service answers."""

from dataclasses import dataclass

from stategrade.agents.external.outages import declared_outage
from stategrade.agents.external.supervisor import Supervisor
from stategrade.core.io.text import parse_json

_LONGEST_QUOTE = 200  # characters
_OF_USAGE = ("usage", "model", "cost_usd")


@dataclass(frozen=True, slots=True)
class Reply:
    content: str | None
    done: bool


def read_reply(data: bytes, supervisor: Supervisor) -> Reply | None:
    """Read a reply and record its usage. Return None if it has nothing else.

    Raises ValueError if it is no reply, and `InfrastructureError` if it reports an outage.
    """
    fields = parse_json(data.decode("utf-8-sig"))
    if not isinstance(fields, dict):
        raise ValueError("it is not an object")
    content, done = fields.get("content"), fields.get("done")
    has_usage = bool(fields.get("usage")) or fields.get("cost_usd") is not None
    if has_usage:
        usage, model, cost = map(fields.get, _OF_USAGE)
        supervisor.episode.report_usage(usage, model=model, cost_usd=cost)
    if reason := fields.get("unavailable"):
        raise declared_outage(reason if isinstance(reason, str) else "")
    if not isinstance(content, str | None) or done not in (True, False, None):
        raise ValueError("`content` must be text, and `done` true or false")
    if "content" in fields or done:
        return Reply(content, bool(done))
    if has_usage:
        return None
    raise ValueError("it has no `content`")


async def deliver(reply: Reply, supervisor: Supervisor) -> str | None:
    """The user's answer, or None when the conversation is over."""
    if reply.done:
        supervisor.state.end("agent_done")
    return await (supervisor.leave() if reply.done and not reply.content else supervisor.say(reply.content or ""))


def quoted(data: bytes, supervisor: Supervisor) -> str:
    text = supervisor.secrets.hide(data.decode(errors="replace").strip())
    return text[:_LONGEST_QUOTE] + "..." * (len(text) > _LONGEST_QUOTE)
