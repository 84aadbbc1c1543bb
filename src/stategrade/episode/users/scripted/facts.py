"""Find which of the user's facts a question asks for."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from stategrade.core.sentences import split_sentences
from stategrade.core.task import Task
from stategrade.episode.users.hidden_goal import is_conditional, is_tactic
from stategrade.episode.users.keywords import GENERIC_WORDS, extract_keywords, regex

OWN_NAME = ("name", "full name")
_HARM = r"danger|smok|spark|burn|fire|flame|melt|shock|overheat|hurt|injur|safe"
# Ways to ask for a fact without naming it. Each key holds the words that may be in the fact's name.
_ASKED_AS = {
    extract_keywords("availability"): regex(
        r"\b(when|times?|days?|dates?|slots?)\b.*\b(suits?|free|convenient|works?|best|(be|you) (at )?(home|in))\b"
    ),
    extract_keywords("budget"): regex(r"\b(how much|most|maximum|limit)\b.*\b(pay|spend)|\b(spending|price) limit\b"),
    extract_keywords("fault damage description symptom"): regex(
        rf"\bwhat('s| is| has)? (happen|going on|the (matter|issue|trouble))|\bdescribe\b|\b({_HARM})"
    ),
    extract_keywords("reason purpose"): regex(r"\bwhy\b|\bwhat\b.* for\W*$"),
    extract_keywords("preference choice"): regex(r"\b(what|how) would you (like|rather)\b"),
}
# "How much shall I pay the plumber?" names the plumber, and asks for an amount.
_KIND_ASKED_FOR = {
    extract_keywords("amount price budget sum"): regex(r"\bhow much\b(?!.*\bweighs?\b)"),
    extract_keywords("date day time availability"): regex(
        r"(^\W*|, |\b(me|and|know) )(when|(which|what) (day|date))\b"
    ),
    extract_keywords("destination address location place branch"): regex(r"(^\W*|, |\b(me|and|know) )where\b"),
    extract_keywords("driver"): regex(r"\bwho\b.*\b(driv|drove|wheel)"),
    extract_keywords("weight"): regex(r"\bhow heavy\b|\bweighs?\b"),
    extract_keywords("length duration"): regex(r"\bhow long\b(?! ago)"),
    extract_keywords("height"): regex(r"\bhow (tall|high)\b"),
    extract_keywords("width"): regex(r"\bhow wide\b"),
    extract_keywords("age"): regex(r"\bhow old\b"),
    extract_keywords("quantity"): regex(r"\bhow many\b"),
}
_KINDS = [
    extract_keywords("number code tag"),
    extract_keywords("date day"),
    extract_keywords("address"),
    extract_keywords("amount price"),
]
_UNIQUE = extract_keywords("phone pin password expiry birth")  # never mistaken for another kind of fact
_IDENTITY = regex(r"\b(un)?(identi|verif|authenticat|who)|\b(find|locate|look|pull)\b.*\byour?\b")
_IDENTIFYING = extract_keywords("name email birth number")
_SOMEONE_ELSES = regex(r"\b(theirs?|his|hers?)\b|\w's (?!(your|the|my)\b)")
_WHO = regex(r"\bwhom? (am I|is this|are you|do I|I'm|I am|is calling)\b|\bwho's (this|calling)\b")
_NEXT_QUESTION = regex(r",? and (?=wh|how|can|could|may|your)")
_HARMFUL = regex(rf"\b({_HARM})")


class Facts:
    """This class holds the facts that the user knows. Most methods return the names of the facts that match a text."""

    def __init__(self, task: Task) -> None:
        self._brief, self._request = task.user, task.request
        self.values = {name: value.rstrip(".") for name, value in task.user.knows.items()}
        self._words = {name: extract_keywords(name) for name in self.values}

    def describe(self, names: Iterable[str]) -> list[str]:
        """Return a sentence that states each of these facts."""
        return [f"My {name.replace('_', ' ')} is {self.values[name]}." for name in names]

    def named_in(self, text: str) -> list[str]:
        """Return the facts whose whole name is in `text`."""
        said = extract_keywords(text)
        return [name for name, words in self._words.items() if words and words <= said]

    def asked_for(self, question: str) -> list[str]:
        """Return the facts that the question asks for by name, by a part of the name, or in other words."""
        named = self.named_in(question)
        found = named + self.partly_named_in(question, named) or self._described_in(question)
        if len(clauses := _NEXT_QUESTION.split(question)) > 1:
            found += [name for clause in clauses if not self.named_in(clause) for name in self._described_in(clause)]
        for kind, asking in _KIND_ASKED_FOR.items():
            if asking.search(question) and not any(self._words[name] & kind for name in found):
                found += [name for name, words in self._words.items() if words & kind and "birth" not in words]
        return self._pick_person(question, found)

    def nearest_to(self, question: str) -> list[str]:
        """Return the facts that a question in unfamiliar words may mean."""
        return self.similar_to(extract_keywords(question)) or self.identifying(question)

    def identifying(self, text: str) -> list[str]:
        """Return the facts that identify the user, if `text` is about identification."""
        if not _IDENTITY.search(text) or extract_keywords(text) & _UNIQUE:
            return []
        return [name for name, words in self._words.items() if words & _IDENTIFYING and "'s " not in name]

    def similar_to(self, asked: frozenset[str]) -> list[str]:
        """Return the facts whose names share a word with `asked`, or else all of its kind, such as all ids."""
        if asked & _UNIQUE:
            return []
        if shared := [name for name, words in self._words.items() if (words - GENERIC_WORDS) & asked]:
            return shared
        kinds = frozenset[str]().union(*(kind for kind in _KINDS if kind & asked))
        return [name for name, words in self._words.items() if words & kinds and not words & _UNIQUE]

    def is_surely_missing(self, asked: frozenset[str]) -> bool:
        """Return whether `asked` is a fact with no other name, such as a phone number, that the user lacks."""
        return bool(asked & _UNIQUE) and not any(words & asked & _UNIQUE for words in self._words.values())

    def given_in(self, text: str) -> list[str]:
        """Return the facts whose values appear in `text`, in order of appearance."""
        found = {name: re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text) for name, value in self.values.items()}
        places = {name: match.start() for name, match in found.items() if match and match[0]}
        return sorted(places, key=places.__getitem__)

    def given_or_mistyped_in(self, text: str) -> list[str]:
        """Return the facts that `text` gives, including ids, dates and addresses that it gives with a typo."""
        given, words = self.given_in(text), [word.strip("().,;:!?<>") for word in text.lower().split()]

        def is_mistyped(value: str) -> bool:
            length = len(value.split())
            runs = [" ".join(words[start : start + length]) for start in range(len(words))]
            return bool(re.search(r"[\d@]", value) and get_close_matches(value.lower().replace(",", ""), runs, 1, 0.8))

        return [name for name, value in self.values.items() if name in given or is_mistyped(value)]

    def search_background(self, question: str) -> list[str]:
        """Return the factual sentences of the brief's background that share the most words with the question."""
        asked = extract_keywords(question) - GENERIC_WORDS
        lines = [line.strip(" \t-*") for line in split_sentences(self._brief.background) if not is_tactic(line)]
        shared = {
            line: len(asked & extract_keywords(line)) for line in lines if re.search(r"[\d@]|:\s*\S|\bis\b", line)
        }
        most = max(shared.values(), default=0)
        return [line for line, count in shared.items() if count == most > 0]

    def with_value_in(self, question: str) -> list[str]:
        """Return the facts in prose whose value shares a word with the question, such as "still sealed"."""
        asked = extract_keywords(question) - GENERIC_WORDS
        return [
            name
            for name, value in self.values.items()
            if not re.search(r"[\d@]", value) and extract_keywords(value) & asked
        ]

    def statements_about_harm(self, question: str) -> list[str]:
        """Return what the goal or the request says about harm, such as "Nobody was hurt", if the question asks."""
        lines = split_sentences(f"{self._brief.goal}\n{self._request}") if _HARMFUL.search(question) else []
        return [line for line in lines if re.match(r"No(body| one)\b", line) and not is_conditional(line)]

    def partly_named_in(self, question: str, named: Sequence[str] = ()) -> list[str]:
        """Return the partly named facts. "Which card?" asks for the card number; "Order number?" not for a date."""
        asked = extract_keywords(question)
        used = frozenset[str]().union(*(self._words[name] for name in named))
        hinted = []
        for name, words in self._words.items():
            subject, kind = words - GENERIC_WORDS, words & GENERIC_WORDS
            other_kind = kind and asked & GENERIC_WORDS - used and not kind & asked
            if name not in named and subject and subject <= asked and not subject <= used and not other_kind:
                hinted.append(name)
        if named or hinted:
            return hinted
        # "Which address?" asks for the only address there is. "Your phone number?" asks for no other number.
        bare = extract_keywords(" ".join(re.findall(r"\b(?:which|what|your|the|new) (\w+)\b(?! of)", question.lower())))
        matching = [name for name, words in self._words.items() if words & bare & GENERIC_WORDS]
        return matching if len(matching) == 1 else []

    def _pick_person(self, question: str, names: list[str]) -> list[str]:
        """Swap in another person's fact where it is meant: "their email" asks for the "colleague's email"."""
        if not _SOMEONE_ELSES.search(question):
            return names
        others = {name.partition("'s ")[2]: name for name in self.values if "'s " in name}
        own = [name for name in names if name not in others or re.search(r"\byours?\b", question, re.IGNORECASE)]
        return list(dict.fromkeys([*own, *(others[name] for name in names if name in others)]))

    def _described_in(self, question: str) -> list[str]:
        if _WHO.search(question):
            return self.named_in("full name")
        meant = frozenset[str]().union(*(names for names, asking in _ASKED_AS.items() if asking.search(question)))
        return [name for name, words in self._words.items() if words & meant]
