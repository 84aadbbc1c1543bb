"""Simulate a user with a model. It sees its brief, its own tools and the messages, but not the agent's tool calls."""

import json
import re
from collections.abc import Sequence
from typing import Any

from stategrade.core.errors import InfrastructureError
from stategrade.core.events import DONE, Call, Event, Note, find_last_reply, format_dialogue
from stategrade.core.forms import Form, FormAnswer
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.sentences import has_question_mark
from stategrade.core.task import Task, UserBrief
from stategrade.episode.episode import UserTurn
from stategrade.episode.history import spoken_messages
from stategrade.episode.state import AttemptState
from stategrade.episode.users.forms import find_form_problem
from stategrade.episode.users.grounding import find_invented_amounts, find_invented_ids, find_leaked_reasoning
from stategrade.episode.users.hidden_goal import leaks_goal
from stategrade.episode.users.tools import UserTools
from stategrade.models.conversation import Conversation, Reply, RequestedCall
from stategrade.models.model import Model

_MAX_DRAFTS = 3
_MAX_TOOL_ROUNDS = 8  # in one turn
_LEAVE = "<END>"
_LEAVING_RULE = (
    f"When the agent has dealt with your request, or has refused it for good, and asks you nothing more, write "
    f"{_LEAVE} alone. Never write it while the agent still has something to do."
)
_AFTER_GOODBYE = f"You have said goodbye. Write {_LEAVE} alone, unless the agent still needs something from you."
_LEFT_ON_A_QUESTION = (
    "left without answering the agent. If the agent only asks whether there is anything else, and there is not, "
    f"the next may again be {_LEAVE} alone"
)
_TOOLS_RULE = (
    "The tools are things that you can do yourself. Use one only when the agent's last message asks you to do that "
    "thing, once, and with the values that you were given. The agent cannot see them, so then say what happened."
)
_FORM_RULE = (
    "The service shows the user this form. Do not write a message, but only one JSON object. To fill it in, write "
    '{"action": "accept", "content": {…}} with values that fit the schema. If it goes against the user\'s goal, write '
    '{"action": "decline"}. If it requires something that the user does not know, write {"action": "unknown"}.'
)
_LEAVE_MARKS = re.compile(rf"{_LEAVE}|{DONE}|###STOP###", re.IGNORECASE)  # models may use other harnesses' marks
_NEXT_SPEAKER = re.compile(r"^\W{0,100}(Agent|Assistant|User)\**:", re.MULTILINE)
_OWN_LABEL = re.compile(r"\A\W*(User|Customer)\**:\**")


class ModelUser:
    """This user asks a model for each message, and rejects drafts that would make the attempt unfair."""

    max_goodbyes = 2  # in a row, to messages with no question

    def __init__(
        self,
        model: Model,
        prompt: str,
        task: Task,
        seed: int,
        tools: UserTools | None = None,
        *,
        may_leave: bool = True,
    ) -> None:
        self._model, self._seed, self._tools = model, seed, tools
        self._may_leave = may_leave
        rules = [_LEAVING_RULE] if self._may_leave else []
        if tools:
            rules.append(_TOOLS_RULE)
        self._system = "\n\n".join([prompt, *rules, _format_brief(task.user, task.request)])
        self._history: list[Event] = [*spoken_messages(task.history)]
        self._goal, self._facts = task.user.goal, "\n".join(task.user.knows.values())
        self._goodbyes: list[str] = []  # the latest consecutive messages that had a mark for leaving

    async def answer(self, state: AttemptState) -> UserTurn:
        """Return the model's next message. If it also says goodbye, it is still sent, and the agent gets its turn."""
        was_asked = has_question_mark(find_last_reply(state.events))
        if len(self._goodbyes) >= self.max_goodbyes and not was_asked:
            return UserTurn("")
        text, is_leaving = await self._write_message(state, was_asked=was_asked)
        if is_leaving and text in self._goodbyes and not was_asked:
            return UserTurn("")
        self._goodbyes = [*self._goodbyes, text] if is_leaving else []
        return UserTurn(text)

    async def would_leave(self, state: AttemptState) -> bool:
        if not self._may_leave:
            return False
        reply = await self._model.complete(self._build_conversation(state, "", ()), state.usage.append)
        return bool(_LEAVE_MARKS.search(_extract_own_turn(reply.text)[0]))

    async def fill_form(self, form: Form, state: AttemptState) -> FormAnswer:
        """Return the first draft that fits the form and invents nothing."""
        shown = f"{form.message}\n{json.dumps(form.schema, ensure_ascii=False)}"
        problem = ""
        for _ in range(_MAX_DRAFTS):
            conversation = self._model.start_conversation([self._system], (), seed=self._seed)
            retry = f"\n\nYour last draft {problem}. Write another." if problem else ""
            conversation.add_user(
                f"<conversation>\n{_format_user_view(self._history + state.events)}\n</conversation>\n\n"
                f"<form>\n{shown}\n</form>\n\n{_FORM_RULE}{retry}"
            )
            match _find_json_object((await self._model.complete(conversation, state.usage.append)).text):
                case {"action": "decline"}:
                    return FormAnswer(form.message, None)
                case {"action": "unknown" | "cancel"}:
                    problem = "said that the user does not know the answer"
                    break
                case {"action": "accept", **rest} if isinstance(given := rest.get("content") or {}, dict):
                    fields = form.schema.get("properties") or {}
                    values = {name: value for name, value in given.items() if name in fields and value is not None}
                    typed = {name: value for name, value in values.items() if json.dumps(value) not in shown}
                    misfit = find_form_problem(form.schema, values)
                    problem = f"did not fit the form: {misfit}" if misfit else ""
                    if not (problem := problem or self._describe_invention(_format_arguments(typed), state)):
                        return FormAnswer(form.message, values)
                case _:
                    problem = "was not one of the three JSON objects"
            state.events.append(Note("user_retry", f"The simulated user's draft {problem}."))
        raise InfrastructureError(
            "user", f"the server asked {form.message!r:.200}, and the simulated user's last draft {problem}"
        )

    def conclude(self, state: AttemptState) -> None:
        """Do nothing. This user has no doubts, because it raises an error as soon as it has no usable draft."""

    async def _write_message(self, state: AttemptState, *, was_asked: bool) -> tuple[str, bool]:
        """Return the first usable draft, and whether the user leaves with it."""
        problem = ""  # with the last draft; the model is told
        turn_start = len(state.events)
        has_asked_again = False
        for tries_left in reversed(range(_MAX_DRAFTS)):
            conversation = self._build_conversation(state, problem, self._tools.specs if self._tools else ())
            reply = await self._complete_with_tools(conversation, state, turn_start)
            own_turn, wrote_both_sides = _extract_own_turn(reply.text)
            text, marks = _LEAVE_MARKS.subn("", own_turn)
            text = "" if marks and not re.search(r"\w", text) else _strip_framing(text)
            has_acted = any(isinstance(event, Call) for event in state.events[turn_start:])
            if problem == _LEFT_ON_A_QUESTION and text:
                state.events.append(Note("user_retry", "The simulated user's draft left without answering the agent."))
            if reply.calls and self._tools:
                problem = "kept using tools, and said nothing"
            elif reply.cut_off and not (marks or wrote_both_sides):
                problem = "was cut off at user.max_tokens"
            elif leak := find_leaked_reasoning(text):
                problem = f'showed its reasoning ("{leak}"), where only the user\'s own words belong'
            elif leaks_goal(text, self._goal, f"{self._facts}\n{format_dialogue(self._history + state.events)}"):
                problem = "gave away the brief, where only what the user wants now belongs"
            elif ungrounded := self._describe_invention(text, state, find_last_reply(state.events)):
                problem = ungrounded
            elif not text and not marks:
                problem = "was empty"
            elif not text and not self._may_leave and tries_left:
                problem = "tried to end a conversation that, in this task, only the agent may end"
            elif not text and has_acted and tries_left:
                problem = "left without telling the agent what happened"
            elif not text and was_asked and tries_left and not has_asked_again:
                # Only the model can tell a question from a courtesy in every language. If it leaves again, accept that.
                problem, has_asked_again = _LEFT_ON_A_QUESTION, True
                continue
            else:
                return text, bool(marks) and self._may_leave
            state.events.append(Note("user_retry", f"The simulated user's draft {problem}."))
        raise InfrastructureError(
            "user", f"{_MAX_DRAFTS} drafts of the simulated user could not be used; the last {problem}"
        )

    def _build_conversation(self, state: AttemptState, problem: str, specs: Sequence[ToolSpec]) -> Conversation:
        conversation = self._model.start_conversation([self._system], specs, seed=self._seed)
        parts = [
            f"<conversation>\n{_format_user_view(self._history + state.events)}\n</conversation>",
            "Write the user's next message.",
            _AFTER_GOODBYE if self._goodbyes else "",
            f"Your last draft {problem}. Write another." if problem else "",
        ]
        conversation.add_user("\n\n".join(filter(None, parts)))
        return conversation

    async def _complete_with_tools(self, conversation: Conversation, state: AttemptState, turn_start: int) -> Reply:
        """Run the tools that the model calls, and return its first reply without calls, or its last at the limit."""
        reply = await self._model.complete(conversation, state.usage.append)
        for _ in range(_MAX_TOOL_ROUNDS):
            if self._tools is None or not reply.calls:
                break
            conversation.add_reply(reply)
            conversation.add_results(
                [(call, await self._run_call(call, self._tools, turn_start)) for call in reply.calls]
            )
            reply = await self._model.complete(conversation, state.usage.append)
        return reply

    async def _run_call(self, call: RequestedCall, tools: UserTools, turn_start: int) -> ToolResult:
        """Run a call, unless the agent cannot have asked for it. The agent would be blamed for what it writes."""
        made = [event for event in tools.state.events[turn_start:] if isinstance(event, Call) and event.changes != []]
        if call.arguments is None:
            problem = "had arguments that are not a complete JSON object"
        elif any((call.tool, call.arguments) == (earlier.tool, earlier.arguments) for earlier in made):
            problem = "was made already in this turn"
        else:
            problem = self._describe_invention(_format_arguments(call.arguments), tools.state)
            if not problem:
                return await tools.call(call.tool, call.arguments)
        tools.state.events.append(Note("user_retry", f"The simulated user's call of {call.tool} {problem}."))
        return ToolResult(f"This call {problem}, so it did not run.", error=True)

    def _describe_invention(self, text: str, state: AttemptState, question: str = "") -> str:
        """Describe the invented or already corrected value in `text`. Return an empty string if there is none."""
        known = f"{self._system}\n{_format_user_view(self._history + state.events)}"
        if made_up := find_invented_ids(text, known, question) + find_invented_amounts(text, known):
            return f"stated {', '.join(made_up)}, which is in neither the brief nor the conversation"
        for wrong, right in state.corrected.items():
            if wrong in text and right not in text:
                return f"stated {wrong}, which the user has corrected to {right}"
        return ""


def _strip_framing(draft: str) -> str:
    """Remove what a small model copies around its message: the prompt's tags, and one pair of quotation marks."""
    text = re.sub(r"</?(conversation|user)>", "", draft).strip()
    quoted = re.fullmatch(r'"([^"]+)"', text)
    return quoted[1].strip() if quoted else text


def _extract_own_turn(draft: str) -> tuple[str, bool]:
    """Return the user's part of a draft, and whether the model went on to write the agent's too."""
    own_turn, *others = _NEXT_SPEAKER.split(_OWN_LABEL.sub("", draft))
    return own_turn, bool(others)


def _find_json_object(text: str) -> Any:
    """Return the first JSON object in a reply, which may have a code fence or words around it, or None."""
    try:
        return json.JSONDecoder().raw_decode(text, max(text.find("{"), 0))[0]
    except (ValueError, RecursionError):
        return None


def _format_user_view(events: Sequence[Event]) -> str:
    return "\n\n".join(filter(None, map(_format_for_user, events)))


def _format_for_user(event: Event) -> str:
    if isinstance(event, Call) and event.by_user:
        return f"(You used {event.tool}({_format_arguments(event.arguments)}), which gave: {event.result})"
    return f"({event.text})" if isinstance(event, Note) and event.kind == "form" else format_dialogue([event])


def _format_arguments(arguments: dict[str, object]) -> str:
    return ", ".join(f"{name.replace('_', ' ')}: {json.dumps(v, ensure_ascii=False)}" for name, v in arguments.items())


def _format_brief(brief: UserBrief, request: str) -> str:
    parts = ["# Your brief"]
    if brief.goal or not brief.background:
        parts.append(f"Your goal: {brief.goal or request}")
    if brief.knows:
        parts.append("What you know:\n" + "\n".join(f"- {name}: {value}" for name, value in brief.knows.items()))
    return "\n\n".join(filter(None, [*parts, brief.background]))
