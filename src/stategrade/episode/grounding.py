"""Finds ids and numbers that a simulated user made up."""

import re

_GROUPED = r"\d+(?:(?:[-/.,:]|\) ?)\d+)*"
_TOKEN = re.compile(rf"(?P<prefix>[A-Za-z]+[-_#]?|#)?(?P<digits>{_GROUPED})")
_SPACED = re.compile(r"\d+(?:[-.,() ]{1,2}\d+)+")
_SHORTEST_BARE_NUMBER = 3  # digits; people count and name days without being told how


def invented(text: str, known: str) -> list[str]:
    """The ids and numbers in `text` that are nowhere in `known`. Other punctuation of a known one is fine."""
    numbers = {_plain(run) for run in re.findall(r"\d+", known)}
    for spaced in _SPACED.findall(known):
        runs = re.findall(r"\d+", spaced)[:12]
        numbers |= {_plain("".join(runs[start:end])) for end in range(len(runs) + 1) for start in range(end)}
    known_ids = {_id_of(match) for match in _TOKEN.finditer(known)}
    known_prefixes = {prefix for prefix, _ in known_ids}

    made_up = []
    for match in _TOKEN.finditer(text):
        runs, (prefix, digits) = re.findall(r"\d+", match["digits"]), _id_of(match)
        if prefix and prefix in known_prefixes:
            grounded = (prefix, digits) in known_ids or (prefix, runs[0]) in known_ids
        else:
            shortest = 2 if match["prefix"] else _SHORTEST_BARE_NUMBER
            whole = re.sub(r"\D", "", re.sub(r"\.00?$", "", match["digits"]))
            grounded = _plain(whole) in numbers or all(len(run) < shortest or _plain(run) in numbers for run in runs)
        if not grounded:
            made_up.append(match[0])
    return made_up


def _plain(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _id_of(match: re.Match[str]) -> tuple[str, str]:
    return (match["prefix"] or "").strip("-_#").lower(), re.sub(r"\D", "", match["digits"])
