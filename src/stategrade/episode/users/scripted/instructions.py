"""Which of the user's tools a message tells the scripted user to use, and with what. docs/users.md has the rule."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.protocols import ToolSpec
from stategrade.core.sentences import sentences_in
from stategrade.episode.users.keywords import keywords, pattern
from stategrade.episode.users.scripted.facts import Facts
from stategrade.models.tool_schemas import self_contained

_LEAD = (
    r"(?:^\W*|[,:;)] |\b(?:please|kindly|and|then|now|first|next|just|try(?: to)?"
    r"|(?:could|can|would|will) you(?: mind)?|you(?:'ll| will)? (?:could|should|must|to|(?:need|have) to)) )"
)
_NOT_FOR_NOW = pattern(
    r"^\W*(if|should|in case|whenever)\b(?! you (can|could|would))"
    r"|(\b(not|never|no need)\b|n't)(?!.*[,;:])"
    r"|(\b(I|we)('ll| will| can|('m| am|'re| are) going)|\blet me(?! know))\b(?!.*\b(you|please)\b)"
)
_LOOKING = ("check", "read", "get", "look", "see", "show", "view", "tell")
_SWITCH = {True: pattern(r"\b(on|enable|yes|true)\b"), False: pattern(r"\b(off|disable|no|false)\b")}
_VALUE = r"""(?:["`“]([^"`”]+)["`”]|(?<!\w)'([^']+)'(?!\w)|(?<![\w-])([\w-]*\d(?:[\w.@-]*\w)?))"""


@dataclass(frozen=True, slots=True)
class Instruction:
    tool: ToolSpec
    sentence: str

    @property
    def action(self) -> str:
        return " ".join(_words(self.tool.name))

    def arguments(self, message: str, facts: Facts) -> tuple[dict[str, Any], list[str]]:
        """Those that were found, and the names of the required ones that were not."""
        schema = self_contained(self.tool.parameters)
        properties, required = schema.get("properties", {}), schema.get("required", [])
        found = {}
        for name, of_one in properties.items():
            forms = [of_one, *of_one.get("anyOf", ())]
            value = self._value_of(name, forms, message, facts, is_alone=required == [name])
            if value is not None:
                found[name] = _typed(value, {str(form.get("type")) for form in forms})
        return found, [" ".join(_words(name)) for name in required if name not in found]

    def _value_of(self, name: str, forms: list[dict[str, Any]], message: str, facts: Facts, *, is_alone: bool) -> Any:
        if choices := [choice for form in forms for choice in form.get("enum", ())]:
            said = f" {' '.join(_words(self.sentence))} "
            return _only([choice for choice in choices if f" {' '.join(_words(str(choice)))} " in said])
        if any(form.get("type") == "boolean" for form in forms):
            switched = [value for value, words in _SWITCH.items() if words.search(self.sentence)]
            return False if False in switched else _only(switched)  # "turn it off on your phone"
        label = r"[ _-]?".join(map(re.escape, _words(name)))
        for text in (self.sentence, message):
            if labelled := re.search(rf"\b{label}\b(?: (?:to|is|of|as))?[:= ]+{_VALUE}", text, re.IGNORECASE):
                return "".join(labelled.groups(""))
        if is_alone and (value := _only(["".join(parts) for parts in re.findall(_VALUE, self.sentence)])):
            return value
        return _only([facts.values[fact] for fact in facts.named_in(name)])


def instructions_in(message: str, tools: Sequence[ToolSpec]) -> Iterator[Instruction]:
    """In the order of the message, each tool once a sentence."""
    for sentence in sentences_in(message):
        places = {tool.name: place for tool in tools if (place := _place_of(tool.name, sentence)) is not None}
        # "Restart the router in safe mode" is restart_router_in_safe_mode, and not restart_router too.
        asked = [t for t in tools if t.name in places and not any({*_words(t.name)} < {*_words(n)} for n in places)]
        yield from (Instruction(tool, sentence) for tool in sorted(asked, key=lambda tool: places[tool.name]))


def _place_of(name: str, sentence: str) -> int | None:
    verb, *rest = _words(name) or [name]
    verbs = rf"{re.escape(verb)}|{re.escape(verb.removesuffix('e'))}\w?ing"
    if verb in _LOOKING:
        verbs = "|".join([*_LOOKING, "checking", r"(?:what|which|how)(?=.*\?)"])
    for found in re.finditer(rf"{_LEAD}({verbs})\b", sentence, re.IGNORECASE):
        before, clause = sentence[: found.start(1)], re.split(r"\b(?:then|and|but)\b", sentence[found.start(1) :])[0]
        if all(_has(clause, word) for word in rest) and not _NOT_FOR_NOW.search(before):
            return found.start(1)
    return None


def _has(text: str, word: str) -> bool:
    return word in ("my", "the", "a", *_words(text)) or bool(keywords(word) & keywords(text))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower())


def _only(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else None


def _typed(value: Any, types: set[str]) -> Any:
    if isinstance(value, str) and types & {"integer", "number"} and re.fullmatch(r"-?\d+(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value
