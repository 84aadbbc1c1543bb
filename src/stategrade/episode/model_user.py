"""A user played by a model. It sees its own brief, its own tools and what was said, and nothing of the agent's work."""

import json
import re
from collections.abc import Sequence

from stategrade.core.errors import Fault
from stategrade.core.events import DONE, Call, Event, Note, dialogue, last_reply
from stategrade.core.protocols import ToolResult
from stategrade.core.speech import requests_in
from stategrade.core.task import Task, UserBrief
from stategrade.episode.episode import UserTurn
from stategrade.episode.grounding import invented, invented_amounts, leaked_reasoning
from stategrade.episode.history import spoken_in
from stategrade.episode.journal import Journal
from stategrade.episode.user_tools import UserTools
from stategrade.models.conversation import Conversation, Reply, RequestedCall
from stategrade.models.model import Model

TRIES = 3
MOST_ROUNDS_OF_CALLS = 8  # in one turn
LEAVE = "<END>"
_LEAVING_RULE = (
    f"When the agent has dealt with your request, or has refused it for good, and asks you nothing more, write {LEAVE} "
    "alone. Never write it while the agent still has something to do."
)
_TOOLS_RULE = (
    "The tools are things that you can do yourself. Use one only when the agent's last message asks you to do that "
    "thing, once, and with the values that you were given. The agent cannot see them, so then say what happened."
)
_LEAVE_MARKS = re.compile(rf"{LEAVE}|{DONE}|###STOP###", re.IGNORECASE)  # models trained on other harnesses use theirs
_NEXT_SPEAKER = re.compile(r"^\W{0,100}(Agent|Assistant|User)\**:", re.MULTILINE)
_OWN_LABEL = re.compile(r"\A\W*(User|Customer)\**:\**")


class ModelUser:
    def __init__(self, model: Model, prompt: str, task: Task, seed: int, tools: UserTools | None = None) -> None:
        self._model, self._seed, self._may_leave, self._tools = model, seed, task.user.may_leave, tools
        rules = [*[_LEAVING_RULE] * self._may_leave, *[_TOOLS_RULE] * bool(tools)]
        self._system = "\n\n".join([prompt, *rules, _brief_text(task.user, task.request)])
        self._earlier: list[Event] = [*spoken_in(task.history)]

    async def answer(self, journal: Journal) -> UserTurn:
        was_asked = bool(requests_in(last_reply(journal.events)))
        problem, turn_began = "", len(journal.events)
        for tries_left in reversed(range(TRIES)):
            specs = self._tools.specs if self._tools else ()
            conversation = self._model.conversation([self._system], specs, seed=self._seed)
            correction = f"\n\nYour last draft {problem}. Write another." if problem else ""
            so_far = f"<conversation>\n{_as_the_user_saw_it(self._earlier + journal.events)}\n</conversation>"
            conversation.add_user(f"{so_far}\n\nWrite the user's next message.{correction}")
            reply = await self._after_its_calls(conversation, journal, turn_began)
            own_turn, *others = _NEXT_SPEAKER.split(_OWN_LABEL.sub("", reply.text))  # a model may write both sides
            text, marks = _LEAVE_MARKS.subn("", own_turn)
            text = "" if marks and not re.search(r"\w", text) else text.strip()
            has_acted = any(isinstance(event, Call) for event in journal.events[turn_began:])
            if reply.calls and self._tools:
                problem = "kept using tools, and said nothing"
            elif reply.cut_off and not (marks or others):
                problem = "was cut off at user.max_tokens"
            elif leak := leaked_reasoning(text):
                problem = f'showed its reasoning ("{leak}"), where only the user\'s own words belong'
            elif ungrounded := self._ungrounded(text, journal):
                problem = ungrounded
            elif not text and not marks:
                problem = "was empty"
            elif not text and not self._may_leave and tries_left:
                problem = "tried to end a conversation that, in this task, only the agent may end"
            elif not text and (has_acted or was_asked) and tries_left:
                problem = "left without answering the agent"
            else:
                return UserTurn(text, bool(marks) and self._may_leave)
            journal.events.append(Note("user_retry", f"The simulated user's draft {problem}."))
        raise Fault("user", f"{TRIES} drafts of the simulated user could not be used; the last {problem}")

    async def _after_its_calls(self, conversation: Conversation, journal: Journal, turn_began: int) -> Reply:
        reply = await self._model.complete(conversation, journal.usage.append)
        for _ in range(MOST_ROUNDS_OF_CALLS):
            if self._tools is None or not reply.calls:
                break
            conversation.add_reply(reply)
            conversation.add_results([(call, await self._make(call, self._tools, turn_began)) for call in reply.calls])
            reply = await self._model.complete(conversation, journal.usage.append)
        return reply

    async def _make(self, call: RequestedCall, tools: UserTools, turn_began: int) -> ToolResult:
        """A call that the agent could not have meant is not made, since the agent would be failed for what it wrote."""
        made = [event for event in tools.journal.events[turn_began:] if isinstance(event, Call) and event.changes != []]
        if call.arguments is None:
            problem = "had arguments that are not a complete JSON object"
        elif any((call.tool, call.arguments) == (earlier.tool, earlier.arguments) for earlier in made):
            problem = "was made already in this turn"
        elif not (problem := self._ungrounded(_in_words(call.arguments), tools.journal)):
            return await tools.call(call.tool, call.arguments)
        tools.journal.events.append(Note("user_retry", f"The simulated user's call of {call.tool} {problem}."))
        return ToolResult(f"This call {problem}, so it did not run.", error=True)

    def _ungrounded(self, text: str, journal: Journal) -> str:
        known = f"{self._system}\n{_as_the_user_saw_it(self._earlier + journal.events)}"
        if made_up := invented(text, known) + invented_amounts(text, known):
            return f"stated {', '.join(made_up)}, which is in neither the brief nor the conversation"
        for wrong, right in journal.corrected.items():
            if wrong in text and right not in text:
                return f"stated {wrong}, which the user has corrected to {right}"
        return ""


def _as_the_user_saw_it(events: Sequence[Event]) -> str:
    parts = (
        f"(You used {event.tool}({_in_words(event.arguments)}), which gave: {event.result})"
        if isinstance(event, Call) and event.by_user
        else dialogue([event])
        for event in events
    )
    return "\n\n".join(filter(None, parts))


def _in_words(arguments: dict[str, object]) -> str:
    return ", ".join(f"{name.replace('_', ' ')}: {json.dumps(v, ensure_ascii=False)}" for name, v in arguments.items())


def _brief_text(brief: UserBrief, request: str) -> str:
    parts = ["# Your brief"]
    if brief.goal or not brief.background:
        parts.append(f"Your goal: {brief.goal or request}")
    if brief.knows:
        parts.append("What you know:\n" + "\n".join(f"- {name}: {value}" for name, value in brief.knows.items()))
    return "\n\n".join(filter(None, [*parts, brief.background]))
