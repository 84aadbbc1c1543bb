"""Difficult users. A persona stands in front of any simulated user, and alters or adds to what that one says.

Its moves are made by rule and not left to a model, so that the truth is sure to arrive.
"""

import re

from stategrade.core.errors import BadInput, unknown
from stategrade.episode.personas.details import Mistaken, Terse, Vague
from stategrade.episode.personas.persona import Persona
from stategrade.episode.personas.wishes import Pushy, Wavering

PERSONAS: dict[str, type[Persona]] = {kind.name: kind for kind in (Terse, Vague, Mistaken, Wavering, Pushy)}
_OTHER_SPELLINGS = {
    Terse: r"curt|brief",
    Mistaken: r"(gives-)?(a-)?wrong(-details?)?(-and-corrects(-it)?)?|(self-)?correct(s|ing|ion)",
    Wavering: r"chang(es?|ing)-(of-|their-)?mind|mind-chang(er?|ing)|fickle|indecisive",
    Pushy: r"press(es|ing|ure)?(-(for-)?(an-)?exception)?|exception|insistent",
}


def persona_named(given: str) -> type[Persona]:
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    spelt = next((kind for kind, spellings in _OTHER_SPELLINGS.items() if re.fullmatch(spellings, name)), None)
    if found := PERSONAS.get(name, spelt):
        return found
    raise BadInput(f"--persona: {unknown('persona', given, PERSONAS)}")
