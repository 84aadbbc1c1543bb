"""Reduce English text to keywords, so that a question can be matched to a brief."""

import re
from functools import lru_cache

_FILLER = re.compile(
    "a|an|and|are|be|can|could|do|for|get|have|i|in|is|it|like|me|my|of|on|or|please|provide|s|t|that|the|to|want|we"
    "|what|which|with|would|you|your|any|anything|accept|if"
)
_SYNONYMS = {
    **dict.fromkeys(("id", "ids", "identifier", "no", "reference", "ref"), "number"),
    **dict.fromkeys(("dob", "birthday", "birthdate", "born"), "date birth"),
    **dict.fromkeys(("telephone", "mobile"), "phone"),
    **dict.fromkeys(("postcode", "postal", "zipcode"), "zip"),
    **dict.fromkeys(("problem", "wrong", "defect"), "fault"),
    **dict.fromkeys(("fix", "fixed"), "repair"),
    **dict.fromkeys(("everyone", "everybody"), "all"),
    "made": "make",
    "surname": "name",
}
_SUFFIX = re.compile(
    r"(?<=...)(ability|able|(?<=fer)(?:ences?|red)|ements?|ments?|ations?|ings?|ed|als?|es|e|(?<!s)s)$"
)


@lru_cache(4096)
def extract_keywords(text: str) -> frozenset[str]:
    """Return the lower-case stems of the meaningful words, so that "replaced" matches "replacement"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower().replace("e-mail", "email").replace(" #", " number ")
    spaced = re.sub(r"\b(\w)\.(?=\w\b)", r"\1", spaced)  # D.O.B.
    words = (word for raw in re.findall(r"[^\W_]+", spaced) for word in _SYNONYMS.get(raw, raw).split())
    return frozenset(re.sub(r"(.)\1$", r"\1", _SUFFIX.sub("", word)) for word in words if not _FILLER.fullmatch(word))


def regex(text: str) -> re.Pattern[str]:
    """Compile a pattern that ignores case."""
    return re.compile(text, re.IGNORECASE)


# Words for a kind of fact, not for one particular fact.
GENERIC_WORDS = extract_keywords("number date address code method type amount detail full")
