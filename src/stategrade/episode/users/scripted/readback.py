"""Find the details in an agent's message that differ from what the user knows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from stategrade.core.sentences import split_sentences
from stategrade.core.task import Task
from stategrade.episode.users.hidden_goal import extract_first_wish
from stategrade.episode.users.keywords import GENERIC_WORDS, extract_keywords, regex
from stategrade.episode.users.scripted.facts import OWN_NAME, Facts
from stategrade.episode.users.scripted.goal import content_words

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]{0,4}ber|r?uary|ch|il|e|y|ust|t)?\b"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?\b", r"(?:,? \d{4}\b)?"
_DETAIL = re.compile(
    r"(?P<email>(?a:(?<![\w.+*-])[\w.+*-]{1,64}@[\w-]+(?:\.[\w-]+)+))"
    rf"|\b(?P<date>(?i:{_MONTH}\.? (?:the )?{_DAY}{_YEAR}|{_DAY} (?:of )?{_MONTH}{_YEAR})|\d{{4}}-\d\d-\d\d"
    rf"|\d\d?/\d\d?/\d{{4}})"
    r"|(?P<money>[$€£] ?\d(?:[\d,.]{0,20}\d)?)|\b(?P<time>\d\d?:\d\d)\b"
    # In Korean, Chinese and Japanese, no space separates an id from the next word.
    r"|(?P<code>(?a:\(\d{3}\) ?\d[\d-]+|(?<![\w-])(?=[\w-]{0,40}\d)\w+(?:-\w+)*)|\b[A-Z]{5,8}\b)"
    rf"|\b(?P<name>(?!My |(?i:{_MONTH}))[A-Z][a-z]+(?: (?!(?i:{_MONTH}))[A-Z][a-z]+){{1,3}})\b"
)
_EXTRA_AMOUNT = regex(r"\b(fees?|costs?|penalty|total|balance|difference|premium|credit|refund|limit)\b")
_A_CAP = regex(r"\b(limit\w*|cap|capped|max\w*|most|up to|allow\w*|partial\w*|policy (covers|pays))\b")
_WHO = regex(r"\b(name|speaking|talking|are you|you are|you're|is this|under)\b")
_A_LIMIT = regex(r"\b(up to|at most|than|under)\b")
_BEFORE_A_THING = regex(r"\b(to|at|from|in|on|(the|my|an?)( \w+)?)\W*$")
_THE_OTHER = regex(r"\d.{0,80}\bthe other\b|\bthe other\b.{0,80}\d")
_BIRTH = extract_keywords("birth")
_MAX_MESSAGE_LENGTH = 4000  # characters, counted from the end


@dataclass(frozen=True)
class _Detail:
    """A detail is an email address, date, amount, time, code or name, with the words around it."""

    kind: str
    text: str
    before: str  # the words before it in its sentence
    after: str

    @cached_property
    def context(self) -> frozenset[str]:
        return content_words(" ".join([*self.before.split()[-5:], *self.after.split()[:3]]))

    @property
    def is_birth_date(self) -> bool:
        return bool(extract_keywords(self.before[-25:]) & _BIRTH)

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """Return the value in a normal form, so that different spellings are equal."""
        text = self.text.lower()
        if self.kind == "date":
            months = [str(number) for number, month in enumerate(_MONTHS.split(), 1) if month in text]
            numbers = [number.lstrip("0") for number in re.findall(r"\d+", text)]
            return (*months, *sorted(numbers, key=lambda number: len(number) == 4))
        if self.kind == "money":
            whole, *cents = re.split(r"[.,](?=\d\d?$)", text)  # "1.425,50" is "1,425.50"
            return (str(float(".".join([re.sub(r"\D", "", whole), *cents]))),)
        return tuple(text.split()) if self.kind == "name" else (re.sub(r"[()\s_-]|^0+(?=\d:)", "", text),)

    @property
    def shape(self) -> str:
        """Return what ids of one series share: a prefix such as HW-, or else their length and kind of character."""
        if prefix := re.match(r"[A-Za-z]+(?=[-_]\w*\d)", self.text):
            return prefix[0].lower()
        return f"{len(self.parts[0])} {self.parts[0].isdigit()}"

    def agrees_with(self, known: "_Detail") -> bool:
        mine, theirs = self.parts, known.parts
        if self.kind != known.kind:
            return self.kind == "code" and mine[0] in re.findall(r"\d+", known.text)
        if self.kind == "date":
            return (mine[:2] == theirs[:2] or ("/" in self.text + known.text and mine[1::-1] == theirs[:2])) and (
                len(mine) != len(theirs) or mine[2:] == theirs[2:]
            )
        if self.kind == "name":
            # A word may be capitalised only because it starts the sentence or is a title.
            own = mine[1:] if mine[0] in ("mr", "mrs", "ms", "dr") or not re.search(r"\w", self.before) else mine
            return set(own) <= set(theirs) or set(theirs) <= set(mine)
        if self.kind == "email" and "*" in mine[0]:
            return theirs[0].startswith(mine[0].partition("*")[0]) and theirs[0].endswith(mine[0].rpartition("*")[2])
        last_digits = mine[0].lstrip("x")
        return mine == theirs or (self.kind == "code" and len(last_digits) >= 3 and theirs[0].endswith(last_digits))


class Readback:
    """This class checks the details that the agent reads back against those that the user knows."""

    def __init__(self, task: Task, facts: Facts) -> None:
        self._facts = facts
        # Cached, since every question in a message needs them.
        self._corrections: dict[tuple[str, bool], list[str]] = {}
        self._fact_details = [(name, detail) for name, value in facts.values.items() for detail in _find_details(value)]
        # Each known detail has the name of its fact, if any, and the sentence in which the user states it.
        self._known = {detail: (name, facts.describe([name])[0]) for name, detail in self._fact_details}
        own_names = [detail for name, detail in self._fact_details if name in OWN_NAME]
        others = [detail for detail in _find_details(task.request) if not any(map(detail.agrees_with, own_names))]
        for detail in others:
            self._known.setdefault(detail, ("", f"As I said: {task.request}"))
        self.has_another_person = any(new.kind == "name" and not _BEFORE_A_THING.search(new.before) for new in others)
        for detail in _find_details(f"{task.user.goal}\n{task.user.background}"):
            # An amount there may be a secret limit, and any other detail may belong to a fallback.
            if detail.kind != "money":
                is_sayable = detail.text in extract_first_wish(task.user.goal) or detail.text in task.user.background
                is_new = not any(map(detail.agrees_with, self._known))
                self._known[detail] = self._known.get(
                    detail, ("", f"It is {detail.text}." if is_sayable and is_new else "")
                )

    def corrections(self, message: str, *, is_read_back: bool = False) -> list[str]:
        """Return a correcting sentence for each detail that `message` seems to have instead of a known one."""
        if (key := (message, is_read_back)) not in self._corrections:
            self._corrections[key] = self._find_corrections(message, is_read_back=is_read_back)
        return self._corrections[key]

    def _find_corrections(self, message: str, *, is_read_back: bool) -> list[str]:
        stated = _find_details(message[-_MAX_MESSAGE_LENGTH:])
        unknown = [new for new in stated if not any(map(new.agrees_with, self._known))]
        # An amount that the agent explains as a cap is new information, wherever it appears.
        caps = {new.parts for new in unknown if new.kind == "money" and _A_CAP.search(new.before + new.after)}
        unknown = [new for new in unknown if new.parts not in caps]
        truths = [
            truth
            for known, (name, truth) in self._known.items()
            if truth
            and any(_replaces(new, known, name, is_read_back=is_read_back) for new in unknown)
            and not any(new.agrees_with(known) for new in stated)
        ]
        labelled = (name for name in self._facts.values if _states_value(name, message[-_MAX_MESSAGE_LENGTH:]))
        truths += self._facts.describe(name for name in labelled if not self.shows(name, message))
        return list(dict.fromkeys(truths))

    def has_unknown_detail(self, message: str) -> bool:
        """Return whether `message` has an id, a date or a name that the user cannot confirm."""
        stated = _find_details(message[-_MAX_MESSAGE_LENGTH:])
        checkable = (new for new in stated if new.kind not in ("money", "time") and len(new.text) > 2)
        return not all(any(map(new.agrees_with, self._known)) for new in checkable)

    def quotes(self, name: str, text: str) -> bool:
        """Return whether `text` contains an id, a date or a name from this fact's value."""
        stated = _find_details(text[-_MAX_MESSAGE_LENGTH:])
        return any(new.agrees_with(known) for fact, known in self._fact_details if fact == name for new in stated)

    def shows(self, name: str, message: str) -> bool:
        """Return whether `message` contains the value of this fact, in any spelling."""
        if any(fact == name for fact, _ in self._fact_details):
            return self.quotes(name, message)
        value = self._facts.values[name]
        return value.lower() in message.lower() or bool(
            extract_keywords(value) - extract_keywords(name) & extract_keywords(message)
        )

    def find_unsaid_values(self, text: str, said: str) -> list[str]:
        """Return the ids, dates and names in `text` that are not in `said`."""
        values: list[str] = []
        for new in _find_details(text):
            if new.kind != "money" and new.text not in said:
                joined = f"{values[-1]} {new.text}" if values else ""
                if joined and joined in text:  # two parts of one value, such as "4" and "Mill Lane"
                    values[-1] = joined
                else:
                    values.append(new.text)
        return values


def mentions_other_record(message: str) -> bool:
    """Return whether the agent contrasts a record with "the other", which may be the one that the user knows."""
    return bool(_THE_OTHER.search(message))


def _states_value(name: str, message: str) -> bool:
    """Return whether the agent states a value for the fact, as in "I have your city as Lyon" or "Name: Pat"."""
    label = re.escape(name.replace("_", " "))
    return bool(
        re.search(rf"(?im:\byour {label} as (?!well|it |soon)|(\byour {label} is|^\W*{label}:) (?-i:[A-Z\d]))", message)
    )


@lru_cache(64)
def _find_details(text: str) -> tuple[_Detail, ...]:
    return tuple(dict.fromkeys(_scan_details(text)))


def _scan_details(text: str) -> Iterator[_Detail]:
    for sentence in split_sentences(text):
        for found in _DETAIL.finditer(sentence):
            before = sentence[max(found.start() - 60, 0) : found.start()]
            after = sentence[found.end() : found.end() + 30]
            yield _Detail(str(found.lastgroup), found[0], before, after)


def _replaces(detail: _Detail, known: _Detail, name: str, *, is_read_back: bool) -> bool:
    """Return whether an unknown detail stands in the place of a known one. `name` is the known detail's fact, if any.

    In an offer it may be new information, such as a fee or a delivery date, so the words around it must match too.
    """
    if detail.kind != known.kind:
        return False
    is_named = bool((extract_keywords(name) - GENERIC_WORDS) & detail.context)
    has_same_lead = detail.before.lower().split()[-1:] == known.before.lower().split()[-1:] != []
    is_close = is_named or has_same_lead or bool(detail.context & known.context)
    match detail.kind:
        case "money":
            is_limit = _A_LIMIT.search(f"{known.before[-12:]} {known.after[:12]}")
            is_other = _EXTRA_AMOUNT.search(detail.before + detail.after) and not is_named
            return (is_close or is_read_back) and not (is_limit or is_other)
        case "date" if detail.is_birth_date or known.is_birth_date or extract_keywords(name) & _BIRTH:
            return detail.is_birth_date and (known.is_birth_date or bool(extract_keywords(name) & _BIRTH))
        case "date" | "time":
            return (
                is_named or (has_same_lead and is_close and detail.parts[0][:1] == known.parts[0][:1]) or is_read_back
            )
        case "name" if name in OWN_NAME:
            return bool(_WHO.search(detail.before[-40:]))
        case "name":
            return is_named or has_same_lead or (is_read_back and bool({*detail.parts} & {*known.parts}))
        case "code" if detail.text.isalpha():
            return is_named and detail.shape == known.shape
        case "code" if detail.text.isdigit() and len(detail.text) <= 4:
            has_same_noun = detail.after.split()[:1] == known.after.split()[:1] and detail.after[1:2].isalpha()
            is_alike = known.text.isdigit() and len(detail.text) >= 3 and (is_named or has_same_lead)
            return has_same_noun or is_alike or (is_read_back and detail.shape == known.shape and is_close)
        case "code":
            return detail.shape == known.shape or (is_named and len(known.text) > 4)
    belongs_to_another = detail.before.split()[-1:] in (["to"], ["at"], ["from"], ["contact"])
    return is_read_back or is_close or not belongs_to_another
