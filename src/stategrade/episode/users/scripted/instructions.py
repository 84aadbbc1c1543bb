"""Find which of the user's tools a message asks the user to use, and with which values. docs/users.md has the rule."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.protocols import ToolSpec
from stategrade.core.sentences import split_sentences
from stategrade.episode.users.keywords import extract_keywords, regex
from stategrade.episode.users.scripted.facts import Facts
from stategrade.models.tools.schemas import inline_references

_BEFORE_COMMAND = (
    r"(?:^\W*|[,:;)] |\b(?:please|kindly|and|then|now|first|next|just|try(?: to)?"
    r"|(?:could|can|would|will) you(?: mind)?|you(?:'ll| will)? (?:could|should|must|to|(?:need|have) to)) )"
)
_NOT_FOR_NOW = regex(
    r"^\W*(if|should|in case|whenever)\b(?! you (can|could|would))"
    r"|(\b(not|never|no need)\b|n't)(?!.*[,;:])"
    r"|(\b(I|we)('ll| will| can|('m| am|'re| are) going)|\blet me(?! know))\b(?!.*\b(you|please)\b)"
)
_LOOKING_VERBS = ("check", "read", "get", "look", "see", "show", "view", "tell")
_SWITCH = {True: regex(r"\b(on|enable|yes|true)\b"), False: regex(r"\b(off|disable|no|false)\b")}
_VALUE = r"""(?:["`“]([^"`”]+)["`”]|(?<!\w)'([^']+)'(?!\w)|(?<![\w-])([\w-]*\d(?:[\w.@-]*\w)?))"""


@dataclass(frozen=True, slots=True)
class Instruction:
    """An instruction is a sentence of the agent that asks the user to use a tool."""

    tool: ToolSpec
    sentence: str

    @property
    def action(self) -> str:
        return " ".join(_split_words(self.tool.name))

    def find_arguments(self, message: str, facts: Facts) -> tuple[dict[str, Any], list[str]]:
        """Return the arguments that were found, and the names of the required ones that were not."""
        schema = inline_references(self.tool.parameters)
        properties, required = schema.get("properties", {}), schema.get("required", [])
        found = {}
        for name, property_schema in properties.items():
            schemas = [property_schema, *property_schema.get("anyOf", ())]
            value = self._find_value(name, schemas, message, facts, is_only_argument=required == [name])
            if value is not None:
                found[name] = _convert_number(value, {str(option.get("type")) for option in schemas})
        return found, [" ".join(_split_words(name)) for name in required if name not in found]

    def _find_value(
        self, name: str, schemas: list[dict[str, Any]], message: str, facts: Facts, *, is_only_argument: bool
    ) -> Any:
        if choices := [choice for option in schemas for choice in option.get("enum", ())]:
            said = f" {' '.join(_split_words(self.sentence))} "
            return _single_or_none([choice for choice in choices if f" {' '.join(_split_words(str(choice)))} " in said])
        if any(option.get("type") == "boolean" for option in schemas):
            switched = [value for value, words in _SWITCH.items() if words.search(self.sentence)]
            return False if False in switched else _single_or_none(switched)  # "turn it off on your phone"
        label = r"[ _-]?".join(map(re.escape, _split_words(name)))
        for text in (self.sentence, message):
            if labelled := re.search(rf"\b{label}\b(?: (?:to|is|of|as))?[:= ]+{_VALUE}", text, re.IGNORECASE):
                return "".join(labelled.groups(""))
        if is_only_argument and (
            value := _single_or_none(["".join(parts) for parts in re.findall(_VALUE, self.sentence)])
        ):
            return value
        return _single_or_none([facts.values[fact] for fact in facts.named_in(name)])


def find_instructions(message: str, tools: Sequence[ToolSpec]) -> Iterator[Instruction]:
    """Yield the instructions in the order of the message. A sentence yields each tool at most once."""
    for sentence in split_sentences(message):
        places = {tool.name: place for tool in tools if (place := _find_command(tool.name, sentence)) is not None}
        # "Restart the router in safe mode" is restart_router_in_safe_mode, and not restart_router too.
        asked = [
            t
            for t in tools
            if t.name in places and not any({*_split_words(t.name)} < {*_split_words(n)} for n in places)
        ]
        yield from (Instruction(tool, sentence) for tool in sorted(asked, key=lambda tool: places[tool.name]))


def _find_command(name: str, sentence: str) -> int | None:
    """Return the position at which the sentence tells the user to use the tool `name` now, or None."""
    verb, *rest = _split_words(name) or [name]
    verbs = rf"{re.escape(verb)}|{re.escape(verb.removesuffix('e'))}\w?ing"
    if verb in _LOOKING_VERBS:
        verbs = "|".join([*_LOOKING_VERBS, "checking", r"(?:what|which|how)(?=.*\?)"])
    for found in re.finditer(rf"{_BEFORE_COMMAND}({verbs})\b", sentence, re.IGNORECASE):
        before, clause = sentence[: found.start(1)], re.split(r"\b(?:then|and|but)\b", sentence[found.start(1) :])[0]
        if all(_contains_word(clause, word) for word in rest) and not _NOT_FOR_NOW.search(before):
            return found.start(1)
    return None


def _contains_word(text: str, word: str) -> bool:
    return word in ("my", "the", "a", *_split_words(text)) or bool(extract_keywords(word) & extract_keywords(text))


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower())


def _single_or_none(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else None


def _convert_number(value: Any, types: set[str]) -> Any:
    if isinstance(value, str) and types & {"integer", "number"} and re.fullmatch(r"-?\d+(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value
