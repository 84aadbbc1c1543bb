"""Defines what a secret is: by its name, by its shape, or as a value that is known to be one.

docs/trust.md states these rules for users. `core/masking.py` applies them to records.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from typing import Literal
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
Span = tuple[int, int]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Names

_PASSWORD = re.compile(r"\w*(password|passwd|passphrase|passcode)s?|pwd?|pwhash|pass")
_CREDENTIAL = re.compile(
    r"\w*(token|secret|credential)s?|(api|access|secret|private)?keys?|auth(orization)?|jwt|bearer"
)
_GLUED = re.compile(r"(api|access|auth|secret|private|refresh|session|password)(key|token|hash)")
# As in api_key and reset_token.
_GRANTS_ACCESS = _set(
    "api access secret private auth oauth bearer refresh session reset signing encryption master admin service "
    "app client webhook csrf verification confirmation invite login magic remember ssh aws hmac jwt totp mfa otp"
)
# As in sort_key and next_page_token.
_IDENTIFIES = _set(
    "idempotency sort partition primary foreign cache public publishable page next prev previous continuation "
    "pagination cursor sync stop eos bos pad lookup routing object dedup project"
)
# As in S3_KEY, which is an object's name unless its value looks random.
_HAS_NAMED_ITEMS = _set("s3 gcs blob bucket file redis row item record issue ticket jira product sku config")
# As in password_hash and API_KEY_PROD, which are still the secret.
_FORMS = _set("hash hashed digest salt enc encrypted plain plaintext raw value b64 base64 hex pem confirm confirmation")
_STAGES = _set("old new prod production live test dev staging")
# As in API_KEY_FILE and TOKEN_TTL, which only describe one.
_DESCRIBES = _set(
    "file path dir url uri endpoint host port id name env var type header prefix provider method mode algorithm "
    "ttl expiry expires timeout seconds minutes days at length count limit budget enabled required policy "
    "user username email domain region issuer audience scope version sock backend"
)
_NO_VALUE = _set("true false yes no on off none null nil undefined unset n/a 0 1 redacted required")
_STAND_INS = _set("password postgres postgresql changeme not-needed not_needed placeholder anonymous lm-studio")
_PATH = re.compile(r"(~|\.\.?|/[\w.@-]++)(/[\w.@ -]++)++/?")
_FILE_NAME = re.compile(r"[\w.@=-]++(/[\w.@= -]++)++")
_EXTENSION = re.compile(r"\.[a-z][a-z\d]{1,6}$")
_READABLE = re.compile(r"[A-Z]?[a-z]{1,14}|[A-Z]{1,10}|\d{1,8}|[A-Za-z]{1,2}\d{1,4}|\d{1,4}[A-Za-z]{1,3}")

Certainty = Literal["sure", "if random"]


def _words(name: str) -> list[str]:
    parted = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return _GLUED.sub(r"\1 \2", parted).split()


def marks_secret(name: str) -> bool:
    """Return whether the name of a variable, an option or a setting mentions a secret."""
    if name in ("PWD", "OLDPWD"):
        return False
    words = _words(name)
    return (len(words) > 1 and words[-1] == "headers") or any(
        _PASSWORD.fullmatch(word) or (before not in _IDENTIFIES and _CREDENTIAL.fullmatch(word))
        for before, word in zip(["", *words], words, strict=False)
    )


@lru_cache(maxsize=4096)
def field_certainty(name: str) -> Certainty | None:
    """Return how surely a column, an argument or a JSON field holds a secret. Data is held to a stricter rule."""
    words = _words(name) if len(name) <= 100 else []
    while len(words) > 1 and (words[-1] in _FORMS or words[-1] in _STAGES):
        words.pop()
    if not words or words[0] in ("is", "has", "needs", "requires", "require", "must", "use", "can", "num", "max"):
        return None
    before, last = ["", *words][-2:]
    if last == "pass":
        return "sure" if before in ("db", "smtp", "mail", "user", "admin") else None
    if _PASSWORD.fullmatch(last) or last in ("secret", "cvv", "cvc", "otp"):
        return "sure"
    if last == "pin":
        return "sure" if before in ("", "card", "new", "old", "current", "security") else None
    if last in ("code", "codes"):
        return "sure" if before in ("recovery", "backup", "otp", "totp", "mfa", "reset") else None
    if last in ("key", "keys", "token", "tokens") and before in _GRANTS_ACCESS:
        return "sure"
    if last in ("key", "keys") or before in _IDENTIFIES:
        return None
    return "if random" if last in ("cookie", "cookies") or _CREDENTIAL.fullmatch(last) else None


def is_secret_field(name: str, value: str | int) -> bool:
    """Return whether this value, under this name, is a secret."""
    if (certainty := field_certainty(name)) is None or (str(value).strip("*").lower() or "none") in _NO_VALUE:
        return False
    if isinstance(value, int):
        return certainty == "sure" and value >= 100 and "token" not in name.lower()  # else it is a count
    return not _is_path(value) and (certainty == "sure" or (len(value) >= 12 and " " not in value and _is_mixed(value)))


def _is_secret_setting(name: str, value: str) -> bool:
    """Apply the rule for fields, and let a name such as `stripe_key` count too if its value looks random."""
    if _REFERENCE.fullmatch(value) or _is_variable(value):
        return False
    return is_secret_field(name, value) or (_is_random(value) and " " not in value and _names_secret(name, value))


def is_secret_header(name: str, value: str) -> bool:
    """Return whether a pair is a header with a secret. Two columns' names, as in `("password", "email")`, are not."""
    is_header = "-" in name or name.lower() in ("authorization", "cookie", "apikey")
    return is_header and len(name) <= 100 and _is_mixed(value) and _is_secret_setting(name, value)


def _names_secret(name: str, value: str) -> bool:
    return marks_secret(name) and _words(name)[-1] not in _DESCRIBES and not _names_item(name, value)


def _names_item(name: str, value: str) -> bool:
    """Return whether a `key` is what something is stored under, as in `S3_KEY=invoices/a1.pdf`."""
    *others, last = ["", *_words(name)]
    if last not in ("key", "keys") or field_certainty(name) or marks_secret(" ".join(others)):
        return False
    if _FILE_NAME.fullmatch(value) and _EXTENSION.search(value):
        return True
    return _is_readable(value) and (others[-1] in _HAS_NAMED_ITEMS or "/" in value)


def _is_readable(value: str) -> bool:
    """Return whether a value is made of words and short numbers, as a SKU is, and none says that it is a key."""
    parts = re.findall(r"[^\W_]+", value)
    return all(map(_READABLE.fullmatch, parts)) and not marks_secret(value)


def _is_random(value: str) -> bool:
    return any(map(_is_mixed, re.findall(r"[A-Za-z\d]{12,}", value)))


def _is_path(value: str) -> bool:
    """Tell a path from a key in base64, which may start with a slash too."""
    return bool(_PATH.fullmatch(value)) and ("." in value or len(re.findall("[A-Z]", value)) < len(value) / 6)


def _is_mixed(value: str) -> bool:
    return bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", value) and re.search("[A-Za-z]", value))


# Shapes

# Every secret that `shaped_spans` or `field_certainty` finds has one of these, in lower case, in it or in its name.
# A search for each start is many times faster than one pattern for all.
_HINTS = {
    start: re.compile(re.escape(start) + rest)
    for start, rest in {
        **dict.fromkeys(_set("pw secret credential bearer jwt cookie otp :// eyj whsec_ glpat- xox akia aiza"), ""),
        **dict.fromkeys(_set("ya29 hf_ xai- npm_ sg. github_pat_ pbkdf2 hooks webhook telegram"), ""),
        "pass": "(?!ed|eng|es|port)",
        "token": r'(?!s"?: ?[{\dn])',
        "key": r'(?:(?<!"key)|\\*": ?\\*")',
        "auth": "(?!or[^i]|orized)",
        "basic ": "",
        "cv": "[vc]",
        "pin": "(?:hash|(?!g|[a-z]{2}))",
        "code": "(?:(?<=recovery.code)|(?<=backup.code)|(?<=mfa.code)|(?<=reset.code)|(?<=[yapt]code))",
        "sk-": "",
        "k_": "(?<=[sr]k_)",
        "gh": "[pousr]_",
        "asia": r"[a-z\d]{16}",
        "$": r"(?:2[aby]\$|argon2|scrypt)",
    }.items()
}
_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?P<vendor>(?:sk|xai|glpat|xox[a-z])-[\w-]{16,}|(?:hf|gsk|npm|gh[pousr]|whsec)_[A-Za-z0-9]{20,})"
    r"|[sr]k_(?:live|test)_\w{8,}|github_pat_\w{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{30,}|ya29\.[\w.-]{20,}"
    r"|(?<![\w-])SG\.[\w-]{16,}+\.[\w-]{16,}|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*"
    r"|\$(?:2[aby]|argon2\w{1,2}|scrypt|pbkdf2[\w-]{0,8})\$[\w$./+=,-]{16,}|pbkdf2_sha\d+\$[\w$./+=]{16,}"
    r")|-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w+/=\s\\:,]|-(?!-))*+(?:-----END [A-Z ]{0,50}-----)?",
    re.ASCII,
)
_SCHEME = re.compile(r"\b(?:[Bb]earer|BEARER|(?P<basic>Basic)|Token)(?: +|%20)(?P<value>[\w.~+/-]{7,}[\w~+/=-]=*)")
_KINDS_OF_KEY = _set("proj ant or svcacct admin live test")  # as in sk-proj-…
_USER = r"""://[^\s/:@"'\[]*+:"""
_URL_PASSWORDS = (
    re.compile(rf'{_USER}([^\s/"]+)@'),
    # People leave a slash unquoted. In a web address, host:8080/ann@example.com is a port and a path.
    re.compile(rf"""{_USER}(?<!://\w:)(?!\d+[/?#,]|\$?\{{|\$[A-Z_]+/)((?:(?!://)[^\s"@]){{1,256}}+)@"""),
    re.compile(rf"""(?<!http)(?<!https)(?<!ws)(?<!wss){_USER}((?:(?!://)[^\s"'?,;|]){{1,256}})@(?=[\w.-]+[:/])"""),
)
_PASSWORD_SETTING = re.compile(r"""(?i)(?:password|(?<![^\s;?&])pwd)=(?:'([^'\n]+)'|"([^"\n]+)"|([^\s;&"]+))""")
_ONLY_VARIABLES = re.compile(r"(\$\{\w+(:?-)?\}|\$[A-Z_]+)+\W*")
_IN_AN_ADDRESS = (
    re.compile(r"[?&](?:key|sig|signature|X-Amz-Signature)=([\w%.~+/=-]{16,})"),
    re.compile(r"\b(?:Account|Instrumentation)Key=([\w+/-]{20,}=*)"),
    re.compile(r"https?://(?=[a-z_-]{0,40}[A-Z\d])([\w-]{20,}+)(?::[\w-]*+)?@"),  # a key as the user, as in a DSN
    re.compile(
        r"(?:hooks\.(?:slack|zapier)\.com/[a-z]+|discord(?:app)?\.com/api(?:/v\d+)?/webhooks"
        r"|\.office\.com/webhook\w{0,2})/([\w@/-]{16,})"
    ),
    re.compile(r"api\.telegram\.org/bot(\d+:[\w-]{20,})"),
)
_PAIR = re.compile(r"""[(\[](b?)\\?["']([\w-]++)\\?["'], ?b?\\?["']([^"'\\\n]{1,4096}+)\\?["'][)\]]""")
_LABEL = re.compile(r"(?<![\w-])([\w-]++)\\?[\"']?(=(?!=)|\** ?[:=]\** *| (?:is|to):? )")
_LABELLED_VALUE = re.compile(
    r"""b?\\?"([^"\\\n]{1,500})\\?"|b?'([^'\n]{1,500})'|`([^`\n]{1,500})`|"""
    r"""\**+([^\s"'`&;,<>\\()\[\]{}*]++)(?![(\[])"""
)
_REFERENCE = re.compile(
    r"\$\{?[A-Za-z_]\w*\}?|[{<].*[>}]|%s|[?$]|:\w+|[a-z_]+(\.[A-Za-z_]+)+|\*\*\*.*|Bearer|Basic|Token"
)


def may_hold_secret(text: str) -> bool:
    """Return False for most text that has no secret by name or by shape. It is much cheaper than looking for one."""
    text = text.lower()
    return any(start in text and hint.search(text) for start, hint in _HINTS.items())


def shaped_spans(text: str) -> Iterator[Span]:
    """Yield the place of each key, token, private key, password hash, URL password and labelled secret."""
    if len(text) < 6 or not may_hold_secret(text):
        return
    yield from (key.span() for key in _KEY.finditer(text) if _is_key(key))
    for match in _SCHEME.finditer(text):
        is_header = "authorization" in text[max(match.start() - 20, 0) : match.start()].lower()
        is_random = len(match["value"]) >= 12 and _is_mixed(match["value"]) and not match[0].startswith("Token")
        if is_header or (_is_basic(match["value"]) if match["basic"] else is_random):
            yield match.span("value")
    for pattern in (*_URL_PASSWORDS, *_IN_AN_ADDRESS):
        yield from (match.span(1) for match in pattern.finditer(text) if not _is_variable(match[1]))
    for pair in _PAIR.finditer(text):
        if (_is_secret_setting if pair[1] else is_secret_header)(pair[2], pair[3]):
            yield pair.span(3)
    yield from _labelled_spans(text)


def _is_key(match: re.Match[str] | None) -> bool:
    """Tell a key from an id that starts like one, such as `sk-1042-blue-large-2024`."""
    if match is None or not match["vendor"]:
        return match is not None
    parts = match[0].split("-")
    return _is_mixed(match[0]) and (len(parts) < 3 or parts[1] in _KINDS_OF_KEY or not _is_readable(match[0]))


def _is_variable(value: str) -> bool:
    return value.startswith(("${", "{", "<", MASK)) or value == "PASSWORD"


def _is_basic(encoded: str) -> bool:
    with suppress(ValueError):
        return b":" in (pair := base64.b64decode(encoded, validate=True)) and pair.decode().isprintable()
    return False


def _labelled_spans(text: str) -> Iterator[Span]:
    """Find `password=x`, `"api_key": "x"` and `the password is x1y2z3`."""
    reached = 0
    for label in _LABEL.finditer(text):
        if label.end() < reached or not field_certainty(label[1]):
            continue
        if not (match := _LABELLED_VALUE.match(text, label.end())):
            continue
        start, reached = match.span(match.lastindex or 0)
        value, is_bare = text[start:reached], match.lastindex == 4
        if is_bare and label[2] != "=":  # it may be the next word of a sentence
            value = value.rstrip(".:?")
            if len(value) < 6 or not _is_mixed(value):
                continue
        is_name = value.replace("_", "").isalpha() and field_certainty(value) is not None
        if is_secret_field(label[1], value) and not is_name and not _REFERENCE.fullmatch(value):
            yield start, start + len(value)


def url_passwords(text: str) -> Iterator[str]:
    """Yield the passwords that URLs and connection strings state. `${VARIABLE}` is none."""
    matches = (match for pattern in (*_URL_PASSWORDS, _PASSWORD_SETTING) for match in pattern.finditer(text))
    passwords = dict.fromkeys(match[match.lastindex or 0] for match in matches)
    yield from (password for password in passwords if not _ONLY_VARIABLES.fullmatch(password))


def without_password(url: str) -> str:
    """Mask the password of a URL, which need not be valid."""
    return re.sub(r"(password=)[^\s&]+", rf"\1{MASK}", re.sub(r"(?<=://)([^\s:/@]*):[^\s]*@", rf"\1:{MASK}@", url))


def replaced(text: str, spans: Iterable[Span], mask_of: Callable[[str], str] = lambda value: MASK) -> str:
    """Replace each span with a mask. Spans that overlap get one."""
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    parts, reached = [], 0
    for start, end in merged:
        parts += [text[reached:start], mask_of(text[start:end])]
        reached = end
    return "".join([*parts, text[reached:]])


# Values


class _Reach(IntEnum):
    LOGS = 0  # it may as well be a word or a number of the data, such as `shop`
    WHOLE_WORDS = 1
    ANYWHERE = 2


def _reach_of(value: str) -> _Reach:
    is_plain = value.isalpha() or value.isdigit()
    if len(value) < (8 if is_plain else 5) or value.lower() in _STAND_INS:
        return _Reach.LOGS
    return _Reach.WHOLE_WORDS if value.isdigit() or len(value) < (12 if is_plain else 8) else _Reach.ANYWHERE


def _spellings(value: str) -> set[str]:
    data, escaped = value.encode(errors="replace"), json.dumps(value)[1:-1]
    spellings = {value, unquote(value), quote(data, ""), quote(data), quote_plus(data), repr(value)[1:-1]}
    spellings |= {
        escaped,
        json.dumps(escaped)[1:-1],
        escaped.replace("/", "\\/"),
        json.dumps(value, ensure_ascii=False)[1:-1],
    }
    if len(value) >= 8:
        spellings |= {base64.b64encode(data + end).decode().rstrip("=") for end in (b"", b":")}
    if "\n" in value:  # a log may prefix each line
        spellings |= {line for line in value.split() if len(line) >= 32}
    return spellings


_SEARCHED_SINGLY = 100  # further values are indexed, so that the cost does not grow with their number
_PREFIX = 4
_WORD_CHARACTER = re.compile(r"[A-Za-z0-9_-]")


class Secrets:
    """Holds values that are known to be secret, each in its usual encodings."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._reach: dict[str, _Reach] = {}
        self._first: list[str] = []
        self._lengths: dict[str, set[int]] = {}  # of the further values, by how they start
        for value in values:
            self.add(value)

    def __len__(self) -> int:
        return len(self._reach)

    def add(self, value: str, *, logs_only: bool = False) -> None:
        if self._reach.get(value) is _Reach.ANYWHERE or not value.strip("* \n"):
            return
        reach = _Reach.LOGS if logs_only else _reach_of(value)
        for spelling in _spellings(value):
            if spelling in self._reach:
                self._reach[spelling] = max(reach, self._reach[spelling])
                continue
            self._reach[spelling] = reach
            if len(self._first) < _SEARCHED_SINGLY:
                self._first.append(spelling)
            else:
                self._lengths.setdefault(spelling[:_PREFIX], set()).add(len(spelling))

    def occur_in(self, text: str) -> bool:
        """Return whether a value occurs, if only inside a word. Those that are masked only in logs do not count."""
        return any(self._reach[value] for value, _ in self._occurrences(text))

    def spans(self, text: str, *, with_words: bool = False) -> Iterator[Span]:
        """Yield the place of each value. `with_words` adds those that are also ordinary words or numbers."""
        for value, start in self._occurrences(text):
            reach, end = self._reach[value], start + len(value)
            is_whole = not _WORD_CHARACTER.search(text[max(start - 1, 0) : start] + text[end : end + 1])
            if reach is _Reach.ANYWHERE or (is_whole and (reach or with_words)):
                yield start, end

    def hide(self, text: str) -> str:
        """Mask a log or an error's message: these values, and every other secret."""
        return mask_log(replaced(text, self.spans(text, with_words=True)))

    def withhold(self, text: str) -> str:
        """Keep the run's own credentials, these values and the models' keys, from a party to the conversation.

        A password such as `shop_dev` may also be a value of the data, so it goes only where it stands as a password.
        """
        spans = [
            (start, start + len(value))
            for value, start in self._occurrences(text)
            if len(value) >= 12 or text.endswith("password=", 0, start) or text.startswith(f":{value}@", start - 1)
        ]
        text = replaced(text, spans) if spans else text
        for key in _model_keys():
            text = text.replace(key, MASK)
        return text

    def _occurrences(self, text: str) -> Iterator[tuple[str, int]]:
        for value in self._first:
            start = text.find(value)
            while start >= 0:
                yield value, start
                start = text.find(value, start + len(value))
        if index := self._lengths:
            for start in [n for n in range(len(text)) if text[n : n + _PREFIX] in index]:
                for length in index[text[start : start + _PREFIX]]:
                    if (value := text[start : start + length]) in self._reach:
                        yield value, start


# What this process knows

_MODEL_KEY = re.compile(r"(?=.*[A-Za-z])[!#-\[\]-~]{16,}")  # anything else is a stand-in, such as `EMPTY`

_remembered = Secrets()
_given_keys: set[str] = set()
_key_variables = {
    *("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENROUTER_API_KEY"),
    *("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
}


def remember(values: Iterable[str]) -> None:
    """Mask these values in whatever this process stores or prints from now on."""
    for value in values:
        _remembered.add(value)


def remember_data(values: Iterable[str]) -> None:
    """Remember the values of secret fields, except those that are ordinary words or that their shape gives away."""
    remember(v for v in values if _reach_of(v) and (" " not in v or _is_mixed(v)) and not _is_key(_KEY.fullmatch(v)))


def remember_variable(name: str, value: str) -> None:
    _add_variable(_remembered, name, value)


def remember_setting(name: str, value: str) -> None:
    """Remember the secret in a setting. Its file may hold data, so the rule is stricter than for a variable."""
    remember_data(_secrets_inside(name, value))
    is_id = not field_certainty(name) and re.fullmatch(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{40}", value)
    if _is_secret_setting(name, value) and not is_id:
        remember_data([value])


def read_key(variable: str) -> str:
    """Return a model's key from a variable of any name, which from now on counts as secret. It is empty if not set."""
    _key_variables.add(variable)
    remember_variable("KEY", key := os.environ.get(variable, "").strip())
    return key


def remember_key(key: str) -> None:
    """Remember a model's key that came from a file."""
    _given_keys.add(key)
    if _MODEL_KEY.fullmatch(key):
        remember([key])


def _model_keys() -> list[str]:
    keys = [*_given_keys, *(os.environ.get(name, "").strip() for name in tuple(_key_variables))]
    return sorted((key for key in keys if key and _MODEL_KEY.fullmatch(key)), key=len, reverse=True)


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether a variable holds a secret or leads to one, so that a tool server must not inherit it."""
    is_named = marks_secret(name) and not _is_count(name, value) and not _names_item(name, value)
    holds_one = any(_secrets_inside(name, value)) or any(key in value for key in _model_keys())
    return name in _key_variables or is_named or holds_one


def _secrets_inside(name: str, value: str) -> Iterator[str]:
    """Yield the secret parts of a value, such as an address or a connection string."""
    yield from url_passwords(value)
    yield from (value[start:end] for start, end in shaped_spans(value))
    if ";" in value:
        parts = (part.strip().partition("=") for part in value.split(";"))
        yield from (text for label, _, text in parts if label.isalpha() and _is_secret_setting(label, text))
    if value.startswith("http") and {"hook", "webhook"} & set(_words(name)):  # whoever has its path can post to it
        yield from filter(_is_random, re.split("[/?&=]", value)[3:])


def _is_password_name(name: str) -> bool:
    return any(map(_PASSWORD.fullmatch, _words(name)))


def _is_count(name: str, value: str) -> bool:
    return value.isdigit() and not _is_password_name(name) and (len(value) < 6 or "TOKENS" in name.upper())


def _add_variable(secrets: Secrets, name: str, value: str) -> None:
    value = value.strip()
    for part in _secrets_inside(name, value):
        secrets.add(part)
    if not _names_secret(name, value) or value.lower() in _NO_VALUE or _ONLY_VARIABLES.fullmatch(value):
        return
    if _is_path(value) or _is_count(name, value) or value.startswith(("${", "{database_", "{port")):
        return
    if _is_password_name(name) or "secret" in name.lower():
        secrets.add(value)
    elif len(value) >= 4:
        secrets.add(value, logs_only=value.isdigit() or (" " in value and not _is_mixed(value)))
        if name.upper().endswith("S"):  # a list of keys or headers
            for part in re.split(r"[,;=\s]+", value):
                secrets.add(part if _is_mixed(part) else "")


@lru_cache(maxsize=1)
def _secrets_of(variables: tuple[tuple[str, str], ...]) -> Secrets:
    secrets = Secrets()
    for name, value in variables:
        _add_variable(secrets, name, value)
    return secrets


def known_secrets() -> tuple[Secrets, ...]:
    """Return what is remembered, and what the environment holds now, since an agent may load more at any time."""
    return _remembered, _secrets_of(tuple(os.environ.copy().items()))


def mask(text: str) -> str:
    """Mask every secret in a text that is about to be shown."""
    return replaced(text, [*shaped_spans(text), *(span for known in known_secrets() for span in known.spans(text))])


def mask_log(text: str) -> str:
    """Mask what a program printed or raised, where even a password that is an ordinary word is taken for one."""
    known = (span for secrets in known_secrets() for span in secrets.spans(text, with_words=True))
    return replaced(text, [*shaped_spans(text), *known])


def mask_provider_error(message: str, credentials: Iterable[str]) -> str:
    """Mask a provider's error, which may quote a key in part, as in `sk-proj-****1a3c5`."""
    return re.sub(r"\bsk-[\w*.-]{6,}", MASK, Secrets(credentials).hide(message))


# Command lines and addresses

_OPTION = re.compile(r"""(?<![\w-])(?:([\w-]++)["']?(?:=|:\s*)|(-[\w-]++)\s+)""")
_OPTION_VALUE = re.compile(r""""([^"]+)"|'([^']+)'|(?:(?:Bearer|Basic|Token)\s+)?([^\s"'&;$-][^\s"'&;]*)""")
_CREDENTIAL_IN_A_COMMAND = re.compile(r"""\bBearer\s+([^\s"'$]+)|://[^\s/:@]*:([^\s/]+)@|://([^\s/:@]+)@""")
_MAY_BE_A_KEY = re.compile(
    r"(?<![\w-])(?:sk|pk|rk|gsk|ghp|gho|hf|xai|xox.|github_pat)[-_][\w-]{6,}"
    r"|(?<=/)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # the path of a webhook
    r"|(?<!\w)(?![0-9a-f]{40}\b)(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}"
)


def _option_spans(text: str) -> Iterator[Span]:
    yield from (match.span(match.lastindex or 0) for match in _CREDENTIAL_IN_A_COMMAND.finditer(text))
    for option in _OPTION.finditer(text):
        name = option[1] or option[2]
        is_named = (marks_secret(name) and _words(name)[-1] not in _DESCRIBES) or name.endswith(("sig", "signature"))
        if is_named and (match := _OPTION_VALUE.match(text, option.end())):
            start, end = match.span(match.lastindex or 0)
            value = text[start:end]
            if not ("tokens" in name.lower() and value.isdigit()) and not _names_item(name, value):
                yield start, end


def labelled_secrets(text: str) -> Iterator[str]:
    """Yield what a command line or a URL itself marks as a key or a password."""
    return (text[start:end] for start, end in _option_spans(text))


def remember_command(text: str) -> None:
    remember(value for value in labelled_secrets(text) if not _is_path(value) and not _is_variable(value))


def without_labelled_secrets(text: str) -> str:
    return replaced(text, _option_spans(text))


def public_name(text: str) -> str:
    """Return a command line or a URL without anything that is, or looks like, a secret."""
    return _MAY_BE_A_KEY.sub(MASK, mask(without_labelled_secrets(text)))
