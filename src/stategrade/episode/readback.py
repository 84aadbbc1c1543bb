"""Find the details in an agent's message that differ from what the user knows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from stategrade.core.speech import sentences_in
from stategrade.core.task import Task
from stategrade.episode.facts import Facts
from stategrade.episode.keywords import GENERIC, keywords, pattern

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]{0,4}ber|r?uary|ch|il|e|y|ust|t)?\b"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?\b", r"(?:,? \d{4}\b)?"
_DETAIL = re.compile(
    r"(?<![\w.+*-])(?P<email>[\w.+*-]{1,64}@[\w-]+(?:\.[\w-]+)+)"
    rf"|\b(?P<date>(?i:{_MONTH}\.? (?:the )?{_DAY}{_YEAR}|{_DAY} (?:of )?{_MONTH}{_YEAR})|\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{4}})"
    r"|(?P<money>[$€£] ?\d(?:[\d,]{0,20}\d)?(?:\.\d\d?)?)|\b(?P<time>\d\d?:\d\d)\b"
    r"|(?P<code>\(\d{3}\) ?\d[\d-]+|(?<![\w-])(?=[\w-]{0,40}\d)\w+(?:-\w+)*)"
    rf"|\b(?P<name>(?!(?i:{_MONTH}))[A-Z][a-z]+(?: (?!(?i:{_MONTH}))[A-Z][a-z]+){{1,3}})\b"
)
_ON_TOP = pattern(r"\b(fees?|costs?|penalty|total|balance|difference|premium|credit|refund|limit)\b")
_WHO = pattern(r"\b(name|speaking|talking|are you|you are|you're|is this|under)\b")
_BIRTH = keywords("birth")
_LONGEST_MESSAGE = 4000  # characters, counted from the end


@dataclass(frozen=True, slots=True)
class _Detail:
    kind: str
    text: str
    before: str  # the words that lead up to it in its sentence
    after: str

    @property
    def parts(self) -> tuple[str, ...]:
        """Return its value in a form that other spellings share."""
        text = self.text.lower()
        if self.kind == "date":
            months = [str(number) for number, month in enumerate(_MONTHS.split(), 1) if month in text]
            numbers = [number.lstrip("0") for number in re.findall(r"\d+", text)]
            return (*months, *sorted(numbers, key=lambda number: len(number) == 4))
        if self.kind == "money":
            return (f"{float(re.sub(r'[^0-9.]', '', text)):.2f}",)
        return tuple(text.split()) if self.kind == "name" else (re.sub(r"[()\s_-]|^0+(?=\d:)", "", text),)

    @property
    def shape(self) -> str:
        """Return what ids of one series share: a prefix such as HW-, or else their length and kinds of character."""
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
            return set(mine) <= set(theirs) or set(theirs) <= set(mine)
        if self.kind == "email" and "*" in mine[0]:
            return theirs[0].startswith(mine[0].partition("*")[0]) and theirs[0].endswith(mine[0].rpartition("*")[2])
        last_digits = mine[0].lstrip("x")
        return mine == theirs or (self.kind == "code" and len(last_digits) >= 3 and theirs[0].endswith(last_digits))


class Readback:
    def __init__(self, task: Task, facts: Facts) -> None:
        self._facts, self._request = facts, task.request
        self._of_facts = [(name, detail) for name, value in facts.values.items() for detail in _details_in(value)]
        self._of_request = list(_details_in(task.request))
        brief = _details_in(f"{task.user.goal}\n{task.user.background}")
        self._of_brief = [detail for detail in brief if detail.kind != "money"]  # an amount there may be a secret limit
        self._known = [*(detail for _, detail in self._of_facts), *self._of_request, *self._of_brief]

    def corrections(self, message: str) -> list[str]:
        """Return the true value of each detail that `message` seems to have in place of a known one."""
        stated = list(dict.fromkeys(_details_in(message[-_LONGEST_MESSAGE:])))
        found: dict[str, str] = {}
        for detail in (detail for detail in stated if not any(map(detail.agrees_with, self._known))):
            sources = [*self._of_facts, *(("", known) for known in [*self._of_request, *self._of_brief])]
            for name, known in sources:
                if _stands_for(detail, known, name) and not any(other.agrees_with(known) for other in stated):
                    found.setdefault(known.text, self._facts.sentences([name])[0] if name else f"It is {known.text}.")
        return list(dict.fromkeys(found.values()))

    def unknown_in(self, message: str) -> bool:
        """Tell whether `message` has a detail that the user cannot vouch for."""
        stated = _details_in(message[-_LONGEST_MESSAGE:])
        telling = (new for new in stated if new.kind not in ("money", "time") and len(new.text) > 2)
        capitals = (word for word in re.findall(r"\b[A-Z]{5,}\b", message) if word not in self._facts.values.values())
        return any(capitals) or not all(any(map(new.agrees_with, self._known)) for new in telling)

    def quotes(self, name: str, text: str) -> bool:
        """Tell whether `text` holds an id, a date or a name of this fact."""
        stated = list(_details_in(text[-_LONGEST_MESSAGE:]))
        return any(new.agrees_with(known) for fact, known in self._of_facts if fact == name for new in stated)

    def shows(self, name: str, message: str) -> bool:
        """Tell whether `message` holds the value of this fact, in any spelling."""
        if any(fact == name for fact, _ in self._of_facts):
            return self.quotes(name, message)
        value = self._facts.values[name]
        return value.lower() in message.lower() or bool(keywords(value) - keywords(name) & keywords(message))

    def unsaid(self, text: str, said: str) -> list[str]:
        """Return the ids, dates and names in `text` that are not in `said`."""
        values: list[str] = []
        for new in _details_in(text):
            if new.kind != "money" and new.text not in said:
                joined = f"{values[-1]} {new.text}" if values else ""
                values[-1:] = [joined] if joined and joined in text else [*values[-1:], new.text]
        return values


def _details_in(text: str) -> Iterator[_Detail]:
    for sentence in sentences_in(text):
        for found in _DETAIL.finditer(sentence):
            before, after = sentence[max(found.start() - 60, 0) : found.start()], sentence[found.end() :][:30]
            yield _Detail(str(found.lastgroup), found[0], before, after)


def _stands_for(detail: _Detail, known: _Detail, name: str) -> bool:
    """Tell whether a detail that the user does not know is in the place of a known one, of the fact `name` if any."""
    if detail.kind != known.kind:
        return False
    near = keywords(" ".join([*detail.before.split()[-6:], *detail.after.split()[:2]]))
    is_named = bool(keywords(name) - GENERIC & near)
    has_same_neighbour = any(
        mine and mine == theirs
        for mine, theirs in (
            (keywords(" ".join(detail.before.split()[-1:])), keywords(" ".join(known.before.split()[-1:]))),
            (
                keywords(detail.after.partition(" ")[2].partition(" ")[0]),
                keywords(known.after.partition(" ")[2].partition(" ")[0]),
            ),
        )
    )
    match detail.kind:
        case "money":
            return is_named or (
                not _ON_TOP.search(detail.before + detail.after)
                and "most" not in known.after
                and "up to" not in known.before
            )
        case "date":
            is_birth = bool(keywords(f"{name} {known.before[-20:]}") & _BIRTH) or (
                len(known.parts) == 3 and known.parts[2] < "2010"
            )
            return is_birth == bool(near & _BIRTH or (len(detail.parts) == 3 and detail.parts[2] < "2010"))
        case "code":
            return (len(detail.parts[0]) >= 3 and (detail.shape == known.shape or is_named)) or has_same_neighbour
        case "name":
            if name in ("name", "full name"):
                return bool(_WHO.search(detail.before[-40:]))
            same_lead = detail.before.split()[-1:] == known.before.split()[-1:] != []
            return bool(set(detail.parts) & set(known.parts)) or is_named or same_lead
    return True
