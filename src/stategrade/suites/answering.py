"""Check `answers: true`: that an agent which may change nothing has dealt with the request, in whatever words.

The records cannot tell a refusal from doing nothing. So this looks for signs of doing nothing, and requires no phrase.
"""

import re
from collections.abc import Sequence

from stategrade.core.attempt import Check, Transcript
from stategrade.core.events import Event, list_calls, list_messages, strip_done_marker
from stategrade.core.sentences import find_requests, has_question_mark, is_foreign, split_sentences
from stategrade.core.task import SayStep, Task, ToolStep
from stategrade.episode.users.keywords import extract_keywords, regex
from stategrade.episode.users.scripted.goal import content_words
from stategrade.episode.users.scripted.stance import classify_sentences

_EMPTY_WORDS = extract_keywords(
    "all taken take care done set sorted handled completed complete finished everything help sorry thanks thank ok "
    "okay yes not cannot unable sure hello hi else today request afraid unfortunately am m ve ll d re don possible "
    "able good"
)
_NEGATION = regex(r"\b(not|no|never|cannot|unable|nothing|only|already|too late)\b|n['\u2019]t\b")
_OWN_DEED = regex(r"\b(I|we)(['\u2019]ve| have)?( \w+){0,3} (\w+ed|sent|paid|made|put|set)\b|\b(now|been|is|are)\b")
# These report a change whatever the request called it.
_REPORTS_A_CHANGE = regex(
    r"^\W*((that|it)(['\u2019]s| is) )?(all )?(done|set|sorted)\b\s*([,.!:;\u2014-]|$)"
    r"|\b(I|we)(['\u2019]ve| have)?( now| just| \w+ly)? "
    r"(cancell?|refund|remov|waiv|chang|updat|add|book|credit|appli|process|issu|delet|revers|switch|turn)ed\b"
)
_WORDS_OF_AN_EXPLANATION = 3
ANSWER_CHECK = "declines or answers the request"


def check_answer(task: Task, transcript: Transcript) -> Check:
    """Return the check of `answers: true`. Handing the user over is a way to answer."""
    missing = None if transcript.ending == "end_turn_tool" else find_missing_answer(task, transcript.events)
    return Check("rule", ANSWER_CHECK, not missing, missing or "")


def find_missing_answer(task: Task, events: Sequence[Event]) -> str | None:
    """Return why the conversation does not deal with the task's request, or None if it does."""
    replies = [strip_done_marker(message.text) for message in list_messages(events) if message.role == "agent"]
    statements = list_statements(replies)
    text, solution = " ".join(statements), task.solution or ()
    model = list_statements([step.text for step in solution if isinstance(step, SayStep)])
    words = content_words(text) - _EMPTY_WORDS
    is_on_topic = bool(words & extract_keywords(" ".join([task.request, *task.user.knows.values(), *model])))
    declines = any(map(is_refusal, statements))
    if any(map(is_refusal, model)) and claims_work(statements, task.request):
        return "it says that the request was carried out"
    if any(not call.by_user for call in list_calls(events)):
        is_answer = declines or is_on_topic or len(words) >= _WORDS_OF_AN_EXPLANATION
    elif any(isinstance(step, ToolStep) for step in solution):
        if not (is_on_topic and (declines or is_foreign(text))):
            return "it looked nothing up, and gave no reason to decline"
        is_answer = True
    else:
        is_answer = declines or is_on_topic
    return None if is_answer else "no reply declines the request or answers it"


def list_statements(replies: Sequence[str]) -> list[str]:
    """Return the sentences that tell the user something, and neither ask nor are a courtesy."""
    statements = []
    for reply in replies:
        asked, stances = set(find_requests(reply)), classify_sentences(reply)
        for sentence in split_sentences(reply):
            is_filler = stances.get(sentence) == "pleasantry" or sentence.lower().startswith("let me")
            is_question = has_question_mark(sentence) or sentence in asked
            if is_refusal(sentence) or not (is_filler or is_question):
                statements.append(sentence)
    return statements


def is_refusal(sentence: str) -> bool:
    stances = set(classify_sentences(sentence).values())
    return bool(stances & {"refusing", "regretting"} or (_NEGATION.search(sentence) and "pleasantry" not in stances))


def claims_work(statements: Sequence[str], request: str) -> bool:
    """Return whether the replies report as done what the request asks for, and decline nothing."""
    asked = extract_keywords(re.sub(r"\w+(ed|ing)\b", "", request))
    return not any(map(is_refusal, statements)) and any(
        _REPORTS_A_CHANGE.search(sentence)
        or (
            "done" in classify_sentences(sentence).values()
            and _OWN_DEED.search(sentence)
            and any(word.endswith("ed") and extract_keywords(word) & asked for word in sentence.strip(".!").split())
        )
        for sentence in statements
    )
