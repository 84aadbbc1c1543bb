"""Find what a simulated user must not say: invented identifiers, invented amounts of money, and its own reasoning.

Counts, dates and times are not checked. People calculate and reword them, and a false alarm costs an attempt.
"""

import re
import unicodedata
from decimal import Decimal

_EMAIL = re.compile(r"(?<![^\W_])[^\W_][\w.+-]{0,63}@[\w-]+(?:\.[^\W_]+(?:-[^\W_]+)*)+")
_PIECE = re.compile(r"[a-z]+|[0-9]+")
_WORD = re.compile(r"#?[A-Za-z0-9]+(?:[-_#][A-Za-z0-9]+)*")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ORDINARY_NUMBER = re.compile(
    r"(?:[$€£¥₹]|\b(?:usd|eur|gbp|paid|costs?|worth|spent|total of)) ?\d[\d,.]*(?:-\d[\d,.]*)?"
    r"|(?<![\w#-])(?:"
    r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.\d\d?(?![.\d])"
    rf"|\d{{4}}-\d\d-\d\d(?:T[\d:.]+Z?)?|\d\d?[-/.](?:\d\d?|{_MONTH})[-/.]\d{{2,4}}"
    rf"|(?:mid|early|late|q[1-4]|fy|{_MONTH})-\d{{1,4}}|(?:19|20)\d\d[01]\d[0-3]\d"
    r"|\d+ ?(?:[%€£]|(?:percent|dollars?|bucks|euros?|pounds?|cents?|usd|eur|gbp|miles?|km|points?|times"
    r"|(?:minute|hour|day|week|month|year)s?)\b)"
    r"|\d{1,5}(?:-\d{1,4})?-?(?-i:[a-z][a-zA-Z]*(?:-[a-z]+)*|[KMGT]B?|[AP]M|Hz|W|V)|\d+x\d+"
    r")(?![\w-])",
    re.IGNORECASE,
)
_ID_WORD = re.compile(
    r"\b(number|no\.|id|(?<!error )(?<!status )code|pin|ref|reference|zip|ending( in| with)?|ends (in|with)|digits)"
    r"('s|\.|:| is| was| are)?[\s*\"']*$",
    re.IGNORECASE,
)
_THING_WITH_AN_ID = re.compile(
    r"\b(order|ticket|account|card|policy|claim|booking|reservation|confirmation|case|invoice|loan)"
    r"(:|(?P<verb>'s| is| was))?[\s*\"']*$",
    re.IGNORECASE,
)
_ASKS_FOR_AN_ID = re.compile(
    r"\b(number(?! of)|id|identifier|code|pin|ref|reference|locator|zip|postcode|digits|serial|tag"
    r"|which (\w+ )?(order|ticket|account|card|policy|claim|booking|reservation|case|invoice|loan))\b|#",
    re.IGNORECASE,
)
_COPULA = re.compile(r"(^|'s|\b(is|was|be|under)|[:.])[\s*\"'`]*$", re.IGNORECASE)
_ERROR_CODE = re.compile(r"\b(error|status) code\W*$", re.IGNORECASE)
_DIGIT_GROUPS = re.compile(r"(?<![\w-])\(?\d{2,4}\)?(?:[ ./-]\d{2,4}){2,7}(?![\w-])")  # phone, card or IBAN
_YEAR = re.compile(r"(19|20)\d\d")
_YEAR_OF_BIRTH = re.compile(r"\b(?:born|birth|birthdate|dob)\b[^.!?\n]{0,30}?\b((?:19|20)\d\d)\b", re.IGNORECASE)
_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
_AMOUNT = re.compile(rf"[$€£¥₹] ?({_NUMBER})")
_REASONING = re.compile(
    r"</?(think(ing)?|thoughts?|reasoning|analysis|scratchpad)>|\[/?think\]|<\|\w+\|>|◁/?think▷"
    r"|^\W{0,100}(thoughts?|thinking( process)?|reasoning|analysis|inner monologue)\W{0,2}:"
    r"|\b(my|the) (brief|persona) (says|said|states|tells|lists|gives|does not|doesn't)\b"
    r"|\b(according to|in|from) my (brief|persona)(?! \w)|\bthe user's next (message|reply)\b|\bsimulated user\b"
    r"|\bI('m| am) (playing|role-?playing as|simulating) (a|the) (user|customer)\b|\bas an AI\b(?! \w)"
    r"|\bas the (user|customer), I (should|need to|must)\b"
    r"|\bthe agent (is asking|asks|has asked|asked)\b.{0,200}"
    r"\bI (should|need to|must) (answer|re(spond|ply)|give|provide)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_BARE_ANSWER_WORDS = 4
_MAX_QUANTITY = 12
_MAX_ID_PIECES = 24  # runs of letters or digits; a UUID has about twenty
_LONG_NUMBER = 5  # digits; a number this long with no unit is an id in any context


def find_invented_ids(text: str, known: str, question: str = "") -> list[str]:
    """Return the ids and email addresses in `text` that are not in `known`, ignoring punctuation.

    `question` is what `text` answers. If it asks for an id, a short number or a word in capitals counts as one.
    """
    text, known = unicodedata.normalize("NFKC", text), unicodedata.normalize("NFKC", known)
    facts, is_asked = _KnownIds(known), bool(_ASKS_FOR_AN_ID.search(question))
    is_bare = len(text.split()) <= _MAX_BARE_ANSWER_WORDS
    made_up = [email for email in _EMAIL.findall(text) if email.lower() not in known.lower()]
    made_up += [year for year in _YEAR_OF_BIRTH.findall(text) if not facts.has_year(year)]
    rest = _ORDINARY_NUMBER.sub(" ~ ", _EMAIL.sub(" ~ ", text))
    made_up += [groups for groups in _DIGIT_GROUPS.findall(rest) if not facts.has_groups(groups)]
    rest = _DIGIT_GROUPS.sub(" ~ ", rest)
    for word in _WORD.finditer(rest):
        before, token = rest[max(word.start() - 30, 0) : word.start()], re.sub(r"(-[a-z]{4,})+$", "", word[0])
        is_named = _is_introduced_as_id(token, before) or _is_id_by_position(
            token, before, is_asked=is_asked, is_bare=is_bare
        )
        is_shouted = token.isalpha() and text.isupper()
        if facts.looks_like_an_id(token, is_named and not is_shouted) and not facts.has(token):
            made_up.append(token)
    return list(dict.fromkeys(made_up))


def find_invented_amounts(text: str, known: str) -> list[str]:
    """Return the amounts with a currency sign that are not known and cannot be calculated from the known amounts."""
    stated = {found[0]: _to_cents(found[1]) for found in _AMOUNT.finditer(text)}
    if not stated:
        return []
    numbers = {_to_cents(number) for number in re.findall(_NUMBER, known)}
    amounts = [_to_cents(number) for number in _AMOUNT.findall(known)] or list(numbers)
    plausible = {0, sum(set(amounts)), *numbers, *(number // 100 for number in numbers)}  # a tool may have given cents
    plausible |= {round(amount, -2) for amount in amounts} | {amount // 100 * 100 for amount in amounts}
    plausible |= {result for a in amounts for b in amounts for result in (a + b, abs(a - b))}
    plausible |= {result for a in amounts for n in range(2, _MAX_QUANTITY + 1) for result in (a * n, round(a / n))}
    return [amount for amount, cents in stated.items() if cents not in plausible]


def find_leaked_reasoning(text: str) -> str | None:
    """Return the words that show a model reasoning about its role instead of playing it, or None."""
    found = _REASONING.search(text)
    return found and found[0].strip()[:60]


def _to_cents(number: str) -> int:
    return round(Decimal(number.replace(",", "")) * 100)


def _is_introduced_as_id(token: str, before: str) -> bool:
    """Return whether the preceding words call the token an id. "Order 733" does; "my order was 120" may be a price."""
    if _ID_WORD.search(before):
        return True
    thing = _THING_WITH_AN_ID.search(before)
    return thing is not None and not (token.isdigit() and (thing["verb"] or _YEAR.fullmatch(token)))


def _is_id_by_position(token: str, before: str, *, is_asked: bool, is_bare: bool) -> bool:
    """Return whether the token answers a question that asks for an id, or is a number that is not round, on its own."""
    is_stated = bool(_COPULA.search(before))
    if _ERROR_CODE.search(before):
        return False
    if token.isalpha():
        return is_asked and is_stated
    if _YEAR.fullmatch(token):
        return is_asked and is_bare and is_stated
    is_odd_number = token.isdigit() and len(token) >= 4 and not token.endswith("00")
    return (is_asked and (is_bare or is_stated)) or (is_bare and is_odd_number)


class _KnownIds:
    """This index holds the ids and numbers that the user knows, in every spelling."""

    def __init__(self, text: str) -> None:
        pieces = _PIECE.findall(text.lower())
        self._numbers = {piece for piece in pieces if piece.isdigit()}
        self._spellings = {
            "".join(pieces[start:end]).lstrip("0")
            for start in range(len(pieces))
            for end in range(start + 1, min(start + _MAX_ID_PIECES, len(pieces)) + 1)
        }
        words = (
            _PIECE.findall(word.lower()) for word in _WORD.findall(_ORDINARY_NUMBER.sub(" ", _EMAIL.sub(" ", text)))
        )
        self._prefixes = {word[0] for word in words if len(word) > 1 and word[0].isalpha() and word[1].isdigit()}

    def looks_like_an_id(self, word: str, named: bool) -> bool:
        pieces, digits = _PIECE.findall(word.lower()), sum(map(str.isdigit, word))
        if not any(map(str.isalpha, word)):
            is_range = len(pieces) == 2 and max(map(len, pieces)) <= 4 and not named
            return digits >= (3 if named or word[0] == "#" else _LONG_NUMBER) and not is_range
        if not digits:  # a record locator such as QXZPLM, or a key such as cus_NffrFeUfNV
            return (named and word.isupper() and len(word) >= 5) or bool(
                re.fullmatch(r"[a-z]+_\w*[a-z][A-Z]\w{4,}", word)
            )
        if digits > 1 and pieces[0] in self._prefixes:
            return True
        if re.fullmatch(r"#\w{4,}|[A-Z]{1,6}[-_]\d{3,}|\w+_\w*\d\w*|[A-Z]{1,3}\d{3}|[A-Z]{1,2}\d{4}", word):
            return True
        if word.isalnum() and len(word) >= 5 and len(pieces) >= 3:  # letters and digits in turn, as in K7PX2M
            return True
        enough = _LONG_NUMBER if word.isalnum() else 4  # an RTX4090 is a product
        return digits >= enough or (digits > 0 and named and len(word) >= 4)

    def has(self, word: str) -> bool:
        pieces = _PIECE.findall(word.lower())
        whole = "".join(pieces).lstrip("0")
        if whole in self._spellings:
            return True
        if whole.isdigit():  # a group of a card's digits, or a phone number with its country's code
            group = word.lstrip("#")
            return any(
                (len(whole) <= 4 and (number.endswith(group) or (len(number) >= 9 and group in number)))
                or (len(number) >= 9 and number.isdigit() and whole.endswith(number))
                for number in (self._numbers if len(whole) <= 4 else self._spellings)
            )
        # "Order#48213" is the known 48213. "HW-1001" is not the known L-1001, when there are other HW ids.
        is_labelled = len(pieces) > 1 and pieces[0].isalpha() and pieces[0] not in self._prefixes
        is_labelled = is_labelled and max(len(pieces[0]), len(whole) - len(pieces[0])) >= 4  # AB12 is not the known 12
        return is_labelled and "".join(pieces[1:]).lstrip("0") in self._spellings

    def has_groups(self, groups: str) -> bool:
        """Return whether groups of digits form one known number, or are each a known number."""
        return self.has(groups) or all(group in self._numbers for group in re.findall(r"\d+", groups))

    def has_year(self, year: str) -> bool:
        return year[2:] in self._numbers or any(year in number for number in self._numbers)
