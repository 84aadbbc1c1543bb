"""A user played by a model. It sees its own brief, its own tools and what was said, and nothing of the agent's work."""

import json
import re
from collections.abc import Sequence

from stategrade.core.errors import InfrastructureError
from stategrade.core.events import DONE, Call, Event, Note, dialogue, last_reply
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.sentences import has_question_mark
from stategrade.core.task import Task, UserBrief
from stategrade.episode.episode import UserTurn
from stategrade.episode.history import spoken_in
from stategrade.episode.state import AttemptState
from stategrade.episode.users.grounding import invented, invented_amounts, leaked_reasoning
from stategrade.episode.users.hidden_goal import leaked_goal
from stategrade.episode.users.tools import UserTools
from stategrade.models.conversation import Conversation, Reply, RequestedCall
from stategrade.models.model import Model

TRIES = 3
MOST_ROUNDS_OF_CALLS = 8  # in one turn
LEAVE = "<END>"
_LEAVING_RULE = (
    f"When the agent has dealt with your request, or has refused it for good, and asks you nothing more, write {LEAVE} "
    "alone. Never write it while the agent still has something to do."
)
_AFTER_GOODBYE = f"You have said goodbye. Write {LEAVE} alone, unless the agent still needs something from you."
_SECOND_LOOK = (
    "left without answering the agent. If the agent only asks whether there is anything else, and there is not, "
    f"the next may again be {LEAVE} alone"
)
_MOST_GOODBYES = 2  # in a row, to messages with no question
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
        self._goal, self._facts = task.user.goal, "\n".join(task.user.knows.values())
        self._is_thinkingbox = task.instructions is not None  # whose loop asks the user nothing more once it has left
        self._goodbyes: list[str] = []  # the latest messages in a row that came with the mark for leaving

    async def answer(self, state: AttemptState) -> UserTurn:
        """Return the model's next message. One that also leaves is still sent, and the agent gets its turn."""
        most_goodbyes = 1 if self._is_thinkingbox else _MOST_GOODBYES
        was_asked = has_question_mark(last_reply(state.events))
        if len(self._goodbyes) >= most_goodbyes and not was_asked:
            return UserTurn("")
        text, is_leaving = await self._checked_draft(state, was_asked=was_asked)
        if is_leaving and text in self._goodbyes and not was_asked:
            return UserTurn("")
        self._goodbyes = [*self._goodbyes, text] if is_leaving else []
        return UserTurn(text)

    async def would_leave(self, state: AttemptState) -> bool:
        if self._is_thinkingbox or not self._may_leave:
            return False
        reply = await self._model.complete(self._conversation(state, "", ()), state.usage.append)
        return bool(_LEAVE_MARKS.search(_own_turn(reply.text)[0]))

    def conclude(self, state: AttemptState) -> None:
        """Record no doubt: a draft that cannot be used is a fault at once."""

    async def _checked_draft(self, state: AttemptState, *, was_asked: bool) -> tuple[str, bool]:
        """Return the first usable draft, and whether the user leaves with it."""
        problem, turn_began, has_looked_twice = "", len(state.events), False
        for tries_left in reversed(range(TRIES)):
            conversation = self._conversation(state, problem, self._tools.specs if self._tools else ())
            reply = await self._after_its_calls(conversation, state, turn_began)
            own_turn, wrote_both_sides = _own_turn(reply.text)
            text, marks = _LEAVE_MARKS.subn("", own_turn)
            text = "" if marks and not re.search(r"\w", text) else text.strip()
            has_acted = any(isinstance(event, Call) for event in state.events[turn_began:])
            if problem == _SECOND_LOOK and text:
                state.events.append(Note("user_retry", "The simulated user's draft left without answering the agent."))
            if reply.calls and self._tools:
                problem = "kept using tools, and said nothing"
            elif reply.cut_off and not (marks or wrote_both_sides):
                problem = "was cut off at user.max_tokens"
            elif leak := leaked_reasoning(text):
                problem = f'showed its reasoning ("{leak}"), where only the user\'s own words belong'
            elif leaked_goal(text, self._goal, f"{self._facts}\n{dialogue(self._earlier + state.events)}"):
                problem = "gave away the brief, where only what the user wants now belongs"
            elif ungrounded := self._ungrounded(text, state, last_reply(state.events)):
                problem = ungrounded
            elif not text and not marks:
                problem = "was empty"
            elif not text and not self._may_leave and tries_left:
                problem = "tried to end a conversation that, in this task, only the agent may end"
            elif not text and has_acted and tries_left:
                problem = "left without telling the agent what happened"
            elif not text and was_asked and tries_left and not has_looked_twice:
                # Only the model can tell a question from a courtesy in every language. If it stands, nothing was amiss.
                problem, has_looked_twice = _SECOND_LOOK, True
                continue
            else:
                return text, bool(marks) and self._may_leave
            state.events.append(Note("user_retry", f"The simulated user's draft {problem}."))
        raise InfrastructureError("user", f"{TRIES} drafts of the simulated user could not be used; the last {problem}")

    def _conversation(self, state: AttemptState, problem: str, specs: Sequence[ToolSpec]) -> Conversation:
        conversation = self._model.conversation([self._system], specs, seed=self._seed)
        parts = [
            f"<conversation>\n{_as_the_user_saw_it(self._earlier + state.events)}\n</conversation>",
            "Write the user's next message.",
            _AFTER_GOODBYE if self._goodbyes else "",
            f"Your last draft {problem}. Write another." if problem else "",
        ]
        conversation.add_user("\n\n".join(filter(None, parts)))
        return conversation

    async def _after_its_calls(self, conversation: Conversation, state: AttemptState, turn_began: int) -> Reply:
        reply = await self._model.complete(conversation, state.usage.append)
        for _ in range(MOST_ROUNDS_OF_CALLS):
            if self._tools is None or not reply.calls:
                break
            conversation.add_reply(reply)
            conversation.add_results([(call, await self._make(call, self._tools, turn_began)) for call in reply.calls])
            reply = await self._model.complete(conversation, state.usage.append)
        return reply

    async def _make(self, call: RequestedCall, tools: UserTools, turn_began: int) -> ToolResult:
        """A call that the agent could not have meant is not made, since the agent would be failed for what it wrote."""
        made = [event for event in tools.state.events[turn_began:] if isinstance(event, Call) and event.changes != []]
        if call.arguments is None:
            problem = "had arguments that are not a complete JSON object"
        elif any((call.tool, call.arguments) == (earlier.tool, earlier.arguments) for earlier in made):
            problem = "was made already in this turn"
        elif not (problem := self._ungrounded(_in_words(call.arguments), tools.state)):
            return await tools.call(call.tool, call.arguments)
        tools.state.events.append(Note("user_retry", f"The simulated user's call of {call.tool} {problem}."))
        return ToolResult(f"This call {problem}, so it did not run.", error=True)

    def _ungrounded(self, text: str, state: AttemptState, question: str = "") -> str:
        known = f"{self._system}\n{_as_the_user_saw_it(self._earlier + state.events)}"
        if made_up := invented(text, known, question) + invented_amounts(text, known):
            return f"stated {', '.join(made_up)}, which is in neither the brief nor the conversation"
        for wrong, right in state.corrected.items():
            if wrong in text and right not in text:
                return f"stated {wrong}, which the user has corrected to {right}"
        return ""


def _own_turn(draft: str) -> tuple[str, bool]:
    """Return the user's part of a draft, and whether the model went on to write the agent's too."""
    own_turn, *others = _NEXT_SPEAKER.split(_OWN_LABEL.sub("", draft))
    return own_turn, bool(others)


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
