"""Choose the calls of a replay that mattered, and write them as the steps of a solution."""

from collections.abc import Collection, Sequence
from typing import Any

from stategrade.core.events import Event, Message, list_messages, strip_done_marker
from stategrade.core.formatting import format_value
from stategrade.core.labels import LONG_ID, build_returns
from stategrade.core.task import Task
from stategrade.drafting.agreement import parse_result
from stategrade.drafting.new_ids import NewId
from stategrade.drafting.replay import Replay
from stategrade.episode.users.scripted.goal import content_words
from stategrade.suites.answering import is_refusal, list_statements
from stategrade.suites.required.solution import PlayedCall
from stategrade.suites.required.wording import is_prose
from stategrade.suites.text_search import QUANTITY, SearchableText, build_user_text

Step = dict[str, Any]

_SENTENCES_OF_AN_ANSWER = 2


def choose_calls(replay: Replay, task: Task, acting: Collection[str], answer: str) -> list[int]:
    """Return the positions of the calls that acted, and of the lookups that they or the `answer` rest on.

    `acting` names the tools that matter even if they change no row.
    """
    calls, said = replay.play.calls, build_user_text(task)
    chosen = {n for n, call in enumerate(calls) if call.result.changes or (call.step.tool in acting and _worked(call))}
    lookups = [n for n, call in enumerate(calls) if n not in chosen and _worked(call) and _found_something(call)]
    if answer:
        mentioned = SearchableText(answer)
        refused = [n for n, call in enumerate(calls) if call.result.error and n > max(lookups, default=-1)]
        about = [
            n for n in lookups if any(len(str(value)) > 2 and mentioned.has(value) for value in _list_ids(calls[n]))
        ]
        chosen.update(refused[-1:], about[-1:])
    used = {str(value) for n in chosen for value in _list_ids(calls[n])}
    for n in lookups:  # the first use of a fact is how the agent finds or verifies the user
        if facts := {str(v) for v in _list_ids(calls[n]) if _is_stated(v, said, task)} - used:
            chosen.add(n)
            used |= facts
    if answer and chosen.isdisjoint(lookups):
        chosen.update(lookups[-1:])
    for n in reversed(range(len(calls))):
        for value in _list_ids(calls[n]) if n in chosen else ():
            sources = [earlier for earlier in range(n) if _worked(calls[earlier]) and calls[earlier].answer.has(value)]
            if not said.has(value) and chosen.isdisjoint(sources):
                chosen.update(sources[:1])
    return sorted(chosen)


def summarize_answer(events: Sequence[Event], request: str) -> str:
    """Return the few sentences in which the agent declined the request, or else answered it."""
    replies = [strip_done_marker(message.text) for message in list_messages(events) if message.role == "agent"]
    asked = content_words(request)

    def rank(sentences: list[str]) -> tuple[bool, bool]:
        return any(map(is_refusal, sentences)), any(asked & content_words(sentence) for sentence in sentences)

    best = max((list_statements([reply]) for reply in reversed(replies)), key=rank, default=[])
    kept = sorted(best, key=lambda sentence: rank([sentence]), reverse=True)[:_SENTENCES_OF_AN_ANSWER]
    return " ".join(sentence for sentence in best if sentence in kept)


def build_steps(replay: Replay, chosen: Sequence[int], replies: Sequence[tuple[float, str]]) -> list[Step]:
    """Return the chosen calls and the replies as steps. Each reply comes with its position among the events."""
    calls = [replay.play.calls[n] for n in chosen]
    steps: list[Step] = [{call.step.tool: call.step.arguments} for call in calls]
    for number, new in enumerate([*(new for made in replay.ids.made.values() for new in made), *replay.random_ids], 1):
        _label_id(new, number, replay, calls, steps)
    for step, call in zip(steps, calls, strict=True):
        step |= {"fails": True} if call.result.error and "returns" not in step else {}
    placed = [*zip((replay.positions[n] for n in chosen), steps, strict=True), *((at, {"say": t}) for at, t in replies)]
    return [step for _, step in sorted(placed, key=lambda pair: pair[0])]


def list_replies(events: Sequence[Event]) -> list[tuple[float, str]]:
    spoken = ((n, event) for n, event in enumerate(events) if isinstance(event, Message) and event.role == "agent")
    return [(position, text) for position, event in spoken if (text := strip_done_marker(event.text))]


def _label_id(new: NewId, number: int, replay: Replay, calls: Sequence[PlayedCall], steps: Sequence[Step]) -> None:
    """Replace a new id in later steps with a label, which the step that returns the id defines."""
    text = str(new.value)

    def substitute(value: Any, label: str, tool: str, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: substitute(item, label, tool, key) for key, item in value.items()}
        if isinstance(value, list):
            return [substitute(item, label, tool, name) for item in value]
        if type(value) in (int, str) and str(value) == text and replay.ids.may_hold(new, name, tool):
            return label
        return value.replace(text, label) if isinstance(value, str) and LONG_ID.fullmatch(text) else value

    def makes_it(call: PlayedCall) -> bool:
        rows = (c.key | (c.after or {}) for c in call.result.changes or () if c.table == new.table and not c.before)
        return any(row.get(new.column) == new.value for row in rows) or not new.table

    made_at = next((n for n, call in enumerate(calls) if makes_it(call)), len(calls))
    # Only a long label is found inside text.
    label = f"new-id-number-{number:02}" if LONG_ID.fullmatch(text) else f"new-{new.table or 'id'}-{number}"
    for position, call in list(enumerate(calls))[made_at:]:
        result = parse_result(call.result.text)
        if isinstance(result, str) and LONG_ID.fullmatch(text):
            returns = " ".join(LONG_ID.findall(result.replace(text, label))) if text in result else None
        else:
            returns = build_returns({label}, format_value(substitute(result, label, "")))
        if label not in str(returns) or call.result.error:
            continue
        is_used = False
        for later, step in zip(calls[position + 1 :], steps[position + 1 :], strict=True):
            arguments = step[later.step.tool]
            step[later.step.tool] = substitute(arguments, label, later.step.tool)
            is_used |= step[later.step.tool] != arguments
        if is_used:
            steps[position]["returns"] = merge_returns(steps[position].get("returns"), returns)
        return


def merge_returns(first: Any, second: Any) -> Any:
    """Join two `returns` of one result, each with its own labels."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: merge_returns(first.get(key), second.get(key)) for key in first | second}
    if isinstance(first, list) and isinstance(second, list):
        return [*map(merge_returns, first, second)]
    if isinstance(first, str) and isinstance(second, str):
        pairs = zip(first.split(), second.split(), strict=False)
        return " ".join(other if other.startswith(("new-", "masked-")) else one for one, other in pairs)
    return first or second


def _worked(call: PlayedCall) -> bool:
    return not call.result.error


def _found_something(call: PlayedCall) -> bool:
    return bool(parse_result(call.result.text))


def _list_ids(call: PlayedCall) -> list[Any]:
    return [value for _, value in call.arguments if not (isinstance(value, bool | float) or is_prose(value))]


def _is_stated(value: Any, said: SearchableText, task: Task) -> bool:
    """Return whether a value is a fact of the user's, or an id in the request."""
    text = str(value)
    is_fact = any(text in fact for fact in task.user.knows.values() if not is_prose(fact))
    return is_fact or (len(text) > 2 and not text.isalpha() and not QUANTITY.fullmatch(text) and said.has(text))
