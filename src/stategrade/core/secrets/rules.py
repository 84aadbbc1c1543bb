"""Define what a secret is, by its name or by its shape. docs/trust.md states these rules for users.

The functions here keep no state. `known.py` remembers the values that they identify.
"""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal

MASK = "***"
TextSpan = tuple[int, int]  # the start and end of a part of a text


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Names

_PASSWORD = re.compile(r"\w*(password|passwd|passphrase|passcode)s?|pwd?|pwhash|pass")
_CREDENTIAL = re.compile(
    r"\w*(token|secret|credential)s?|(api|access|secret|private)?keys?|auth(orization)?|jwt|bearer"
)
_JOINED_WORDS = re.compile(r"(api|access|auth|secret|private|refresh|session|password)(key|token|hash)")
# As in api_key and reset_token.
_ACCESS_PREFIXES = _word_set(
    "api access secret private auth oauth bearer refresh session reset signing encryption master admin service "
    "app client webhook csrf verification confirmation invite login magic remember ssh aws hmac jwt totp mfa otp"
)
# As in sort_key and next_page_token.
_IDENTIFIER_PREFIXES = _word_set(
    "idempotency sort partition primary foreign cache public publishable page next prev previous continuation "
    "pagination cursor sync stop eos bos pad lookup routing object dedup project"
)
# As in S3_KEY, which is an object's name unless its value looks random.
_ITEM_STORES = _word_set("s3 gcs blob bucket file redis row item record issue ticket jira product sku config")
# As in password_hash and API_KEY_PROD, which are still the secret.
_ENCODING_SUFFIXES = _word_set(
    "hash hashed digest salt enc encrypted plain plaintext raw value b64 base64 hex pem confirm confirmation"
)
_STAGE_SUFFIXES = _word_set("old new prod production live test dev staging")
# As in API_KEY_FILE and TOKEN_TTL, which only describe a secret.
_METADATA_SUFFIXES = _word_set(
    "file path dir url uri endpoint host port id name env var type header prefix provider method mode algorithm "
    "ttl expiry expires timeout seconds minutes days at length count limit budget enabled required policy "
    "user username email domain region issuer audience scope version sock backend"
)
_EMPTY_VALUES = _word_set("true false yes no on off none null nil undefined unset n/a 0 1 redacted required")
_PATH = re.compile(r"(~|\.\.?|/[\w.@-]++)(/[\w.@ -]++)++/?")
_FILE_NAME = re.compile(r"[\w.@=-]++(/[\w.@= -]++)++")
_EXTENSION = re.compile(r"\.[a-z][a-z\d]{1,6}$")
_READABLE = re.compile(r"[A-Z]?[a-z]{1,14}|[A-Z]{1,10}|\d{1,8}|[A-Za-z]{1,2}\d{1,4}|\d{1,4}[A-Za-z]{1,3}")

Certainty = Literal["sure", "if random"]


def _split_name(name: str) -> list[str]:
    """Split a name in any naming style into lower-case words."""
    spaced = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return _JOINED_WORDS.sub(r"\1 \2", spaced).split()


def mentions_secret(name: str) -> bool:
    """Return whether the name of a variable, an option or a setting mentions a secret."""
    if name in ("PWD", "OLDPWD"):
        return False
    words = _split_name(name)
    return (len(words) > 1 and words[-1] == "headers") or any(
        _PASSWORD.fullmatch(word) or (before not in _IDENTIFIER_PREFIXES and _CREDENTIAL.fullmatch(word))
        for before, word in zip(["", *words], words, strict=False)
    )


@lru_cache(maxsize=4096)
def rate_field_name(name: str) -> Certainty | None:
    """Return how certain it is that a column, an argument or a JSON field holds a secret, or None if it does not.

    This is stricter than `mentions_secret`, because masking data by mistake would hide what an attempt did.
    """
    words = _split_name(name) if len(name) <= 100 else []
    while len(words) > 1 and (words[-1] in _ENCODING_SUFFIXES or words[-1] in _STAGE_SUFFIXES):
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
    if last in ("key", "keys", "token", "tokens") and before in _ACCESS_PREFIXES:
        return "sure"
    if last in ("key", "keys") or before in _IDENTIFIER_PREFIXES:
        return None
    return "if random" if last in ("cookie", "cookies") or _CREDENTIAL.fullmatch(last) else None


def is_secret_field(name: str, value: str | int) -> bool:
    """Return whether this value, under this name, is a secret."""
    certainty = rate_field_name(name)
    if certainty is None or (str(value).strip("*").lower() or "none") in _EMPTY_VALUES:
        return False
    if isinstance(value, int):
        return certainty == "sure" and value >= 100 and "token" not in name.lower()  # else it is a count
    if _is_path(value):
        return False
    return certainty == "sure" or (len(value) >= 12 and " " not in value and _has_mixed_characters(value))


def _is_secret_setting(name: str, value: str) -> bool:
    """Apply the rule for fields, and also accept a name such as `stripe_key` if its value looks random."""
    if _REFERENCE.fullmatch(value) or _is_variable(value):
        return False
    return is_secret_field(name, value) or (
        _looks_random(value) and " " not in value and _is_named_as_secret(name, value)
    )


def is_secret_header(name: str, value: str) -> bool:
    """Return whether a pair is a header with a secret, and not two column names such as `("password", "email")`."""
    is_header = "-" in name or name.lower() in ("authorization", "cookie", "apikey")
    return is_header and len(name) <= 100 and _has_mixed_characters(value) and _is_secret_setting(name, value)


def _is_named_as_secret(name: str, value: str) -> bool:
    return mentions_secret(name) and _split_name(name)[-1] not in _METADATA_SUFFIXES and not _is_item_key(name, value)


def _is_item_key(name: str, value: str) -> bool:
    """Return whether a `key` is the name of a stored item, as in `S3_KEY=invoices/a1.pdf`."""
    *others, last = ["", *_split_name(name)]
    if last not in ("key", "keys") or rate_field_name(name) or mentions_secret(" ".join(others)):
        return False
    if _FILE_NAME.fullmatch(value) and _EXTENSION.search(value):
        return True
    return _is_readable(value) and (others[-1] in _ITEM_STORES or "/" in value)


def _is_readable(value: str) -> bool:
    """Return whether a value is made of words and short numbers, like a SKU, and no word mentions a secret."""
    parts = re.findall(r"[^\W_]+", value)
    return all(map(_READABLE.fullmatch, parts)) and not mentions_secret(value)


def _looks_random(value: str) -> bool:
    return any(map(_has_mixed_characters, re.findall(r"[A-Za-z\d]{12,}", value)))


def _is_path(value: str) -> bool:
    """Return whether a value is a file path, and not a base64 key that happens to start with a slash."""
    return bool(_PATH.fullmatch(value)) and ("." in value or len(re.findall("[A-Z]", value)) < len(value) / 6)


def _has_mixed_characters(value: str) -> bool:
    """Return whether a value has letters and digits, or changes from lower to upper case more than once."""
    return bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", value) and re.search("[A-Za-z]", value))


# Shapes

# What follows these in a link lets its holder in. After a confirming word it may also be the id of a record.
_GRANTING_WORDS = "(?<!p)reset|password|magic[_-]?link"
_CONFIRMING_WORDS = "recover|magic|verify|verification|confirm|activat|invit|login|sign-?in|unsubscribe"

# Every secret that the rules for names and shapes find has one of these hints in its value or name, in lower case.
# Each hint is a literal start and a pattern for the rest. Searching for each start is much faster than one pattern.
_HINTS = {
    start: re.compile(re.escape(start) + rest)
    for start, rest in {
        **dict.fromkeys(
            _word_set("pw secret credential bearer jwt cookie otp :// eyj whsec_ glpat- xox akia aiza"), ""
        ),
        **dict.fromkeys(_word_set("ya29 hf_ xai- npm_ sg. github_pat_ pbkdf2 hooks webhook telegram"), ""),
        "/": rf"(?:bot\d|services/t|[\w-]{{0,20}}(?:{_GRANTING_WORDS}|{_CONFIRMING_WORDS})[\w-]{{0,20}}/)",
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
_KEY_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?P<vendor>(?:sk|xai|glpat|xox[a-z])-[\w-]{16,}|(?:hf|gsk|npm|gh[pousr]|whsec)_[A-Za-z0-9]{20,})"
    r"|[sr]k_(?:live|test)_\w{8,}|github_pat_\w{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{30,}|ya29\.[\w.-]{20,}"
    r"|(?<![\w-])SG\.[\w-]{16,}+\.[\w-]{16,}|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*"
    r"|\$(?:2[aby]|argon2\w{1,2}|scrypt|pbkdf2[\w-]{0,8})\$[\w$./+=,-]{16,}|pbkdf2_sha\d+\$[\w$./+=]{16,}"
    r")|-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w+/=\s\\:,]|-(?!-))*+(?:-----END [A-Z ]{0,50}-----)?",
    re.ASCII,
)
_AUTH_SCHEME = re.compile(r"\b(?:[Bb]earer|BEARER|(?P<basic>Basic)|Token)(?: +|%20)(?P<value>[\w.~+/-]{7,}[\w~+/=-]=*)")
_KINDS_OF_KEY = _word_set("proj ant or svcacct admin live test")  # as in sk-proj-…
_URL_USER = r"""://[^\s/:@"'\[]*+:"""
_URL_PASSWORDS = (
    re.compile(rf'{_URL_USER}([^\s/"]+)@'),
    # A password may have an unescaped slash. But in a web address, host:8080/ann@example.com is a port and a path.
    re.compile(rf"""{_URL_USER}(?<!://\w:)(?!\d+[/?#,]|\$?\{{|\$[A-Z_]+/)((?:(?!://)[^\s"@]){{1,256}}+)@"""),
    re.compile(rf"""(?<!http)(?<!https)(?<!ws)(?<!wss){_URL_USER}((?:(?!://)[^\s"'?,;|]){{1,256}})@(?=[\w.-]+[:/])"""),
)
_PASSWORD_SETTING = re.compile(r"""(?i)(?:password|(?<![^\s;?&])pwd)=(?:'([^'\n]+)'|"([^"\n]+)"|([^\s;&"]+))""")
_ONLY_VARIABLES = re.compile(r"(\$\{\w+(:?-)?\}|\$[A-Z_]+)+\W*")
_KEYS_IN_URLS = (
    re.compile(r"[?&](?:key|sig|signature|X-Amz-Signature)=([\w%.~+/=-]{16,})"),
    re.compile(r"\b(?:Account|Instrumentation)Key=([\w+/-]{20,}=*)"),
    re.compile(r"https?://(?=[a-z_-]{0,40}[A-Z\d])([\w-]{20,}+)(?::[\w-]*+)?@"),  # a key as the user, as in a DSN
    re.compile(
        r"(?:hooks\.(?:slack|zapier)\.com/[a-z]+|discord(?:app)?\.com/api(?:/v\d+)?/webhooks"
        r"|\.office\.com/webhook\w{0,2})/([\w@/-]{16,})"
    ),
    # A request's path has no host, so these go by the path alone: Telegram, Slack, Discord and Teams.
    re.compile(r"/bot(\d+:[\w-]{20,})"),
    re.compile(r"/services/T[A-Z\d]{2,}+/B[A-Z\d]{2,}+/([A-Za-z\d]{16,})"),
    re.compile(r"/api(?:/v\d+)?/webhooks/\d++/([\w-]{40,})"),
    re.compile(r"/IncomingWebhook/([\w/-]{32,})"),
)
_TOKEN_IN_A_LINK = re.compile(
    rf"/[\w-]{{0,20}}?(?:(?P<grants>{_GRANTING_WORDS})|{_CONFIRMING_WORDS})[\w-]{{0,20}}+/"
    r"(?:[\w-]{1,15}+/){0,2}(?P<token>[\w-]{16,}+(?:[.:][\w-]{6,}+)*+)(?!\.[a-z])",  # Django puts the user first
    re.ASCII | re.IGNORECASE,
)
_RECORD_ID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[a-z]{2,8}_[A-Za-z\d]+|[\da-f]{24}|[A-Z\d]{26}")
_XML_ELEMENT = re.compile(
    r"<(?:[\w.-]++:)?([\w.-]++)(?:\s[^<>]{0,500}+)?>\s*+(?:<!\[CDATA\[(.{1,4096}?)\]\]>\s*+|([^<>]{1,4096}+))</"
)
_HEADER_PAIR = re.compile(r"""[(\[](b?)\\?["']([\w-]++)\\?["'], ?b?\\?["']([^"'\\\n]{1,4096}+)\\?["'][)\]]""")
_LABEL = re.compile(r"(?<![\w-])([\w-]++)\\?[\"']?(=(?!=)|\** ?[:=]\** *| (?:is|to):? )")
_LABELLED_VALUE = re.compile(
    r"""b?\\?"([^"\\\n]{1,500})\\?"|b?'([^'\n]{1,500})'|`([^`\n]{1,500})`|"""
    r"""\**+([^\s"'`&;,<>\\()\[\]{}*]++)(?![(\[])"""
)
_REST_OF_A_WORD = re.compile(r"(?:[&*][\w!@#$%^+-]{1,100}+){1,10}")
_REFERENCE = re.compile(
    r"\$\{?[A-Za-z_]\w*\}?|[{<].*[>}]|%s|[?$]|:\w+|[a-z_]+(\.[A-Za-z_]+)+|\*\*\*.*|Bearer|Basic|Token"
)


def may_hold_secret(text: str) -> bool:
    """Return False for most text that has no secret by name or shape. This is much cheaper than finding one."""
    return _has_hint_cached(text) if len(text) <= _MAX_CACHED_LENGTH else _has_hint(text)


def _has_hint(text: str) -> bool:
    text = text.lower()
    return any(start in text and hint.search(text) for start, hint in _HINTS.items())


_MAX_CACHED_LENGTH = 100  # names and short values recur in every attempt
_has_hint_cached = lru_cache(maxsize=4096)(_has_hint)


def find_secret_spans(text: str) -> Iterator[TextSpan]:
    """Yield the span of each key, token, private key, password hash, URL password and labelled secret."""
    if len(text) < 6 or not may_hold_secret(text):
        return
    yield from (key.span() for key in _KEY_SHAPE.finditer(text) if _is_key(key))
    for match in _AUTH_SCHEME.finditer(text):
        is_header = "authorization" in text[max(match.start() - 20, 0) : match.start()].lower()
        is_random = (
            len(match["value"]) >= 12 and _has_mixed_characters(match["value"]) and not match[0].startswith("Token")
        )
        if is_header or (_is_basic_credentials(match["value"]) if match["basic"] else is_random):
            yield match.span("value")
    for pattern in (*_URL_PASSWORDS, *_KEYS_IN_URLS):
        yield from (match.span(1) for match in pattern.finditer(text) if not _is_variable(match[1]))
    for pair in _HEADER_PAIR.finditer(text):
        is_bytes, name, value = pair.groups()
        is_secret = _is_secret_setting if is_bytes else is_secret_header
        if is_secret(name, value):
            yield pair.span(3)
    yield from (link.span("token") for link in _TOKEN_IN_A_LINK.finditer(text) if _is_link_token(link))
    yield from _find_xml_spans(text)
    yield from _find_labelled_spans(text)


def _is_link_token(link: re.Match[str]) -> bool:
    """Return whether a link such as `/reset/…` ends in a token, and not in a page's name or a record's id."""
    token = link["token"]
    is_worded = all(map(_READABLE.fullmatch, re.findall(r"[^\W_]+", token)))
    return _has_mixed_characters(token) and not is_worded and bool(link["grants"] or not _RECORD_ID.fullmatch(token))


def _find_xml_spans(text: str) -> Iterator[TextSpan]:
    """Find `<Password>x</Password>`, by the rule for fields."""
    for element in _XML_ELEMENT.finditer(text):
        content = element.lastindex or 0
        value = element[content].rstrip()
        if is_secret_field(element[1], value) and not _is_variable(value):
            yield element.start(content), element.start(content) + len(value)


def _is_key(match: re.Match[str] | None) -> bool:
    """Return whether a match is a key, and not an id that starts like one, such as `sk-1042-blue-large-2024`."""
    if match is None:
        return False
    if not match["vendor"]:
        return True
    parts = match[0].split("-")
    return _has_mixed_characters(match[0]) and (
        len(parts) < 3 or parts[1] in _KINDS_OF_KEY or not _is_readable(match[0])
    )


def _is_variable(value: str) -> bool:
    return value.startswith(("${", "{", "<", MASK)) or value == "PASSWORD"


def _is_basic_credentials(encoded: str) -> bool:
    with suppress(ValueError):
        return b":" in (pair := base64.b64decode(encoded, validate=True)) and pair.decode().isprintable()
    return False


def _find_labelled_spans(text: str) -> Iterator[TextSpan]:
    """Find `password=x`, `"api_key": "x"` and `the password is x1y2z3`."""
    reached = 0
    for label in _LABEL.finditer(text):
        if label.end() < reached or not rate_field_name(label[1]):
            continue
        if not (match := _LABELLED_VALUE.match(text, label.end())):
            continue
        start, reached = match.span(match.lastindex or 0)
        value = text[start:reached]
        is_bare = match.lastindex == 4  # it has no quotes
        if is_bare and label[2] != "=":  # it may be the next word of a sentence
            rest = _REST_OF_A_WORD.match(text, reached)  # outside a query, `&` may be part of a password
            value = (value + (rest[0] if rest else "")).rstrip(".:?")
            if len(value) < 6 or not _has_mixed_characters(value):
                continue
        is_name = value.replace("_", "").isalpha() and rate_field_name(value) is not None
        if is_secret_field(label[1], value) and not is_name and not _REFERENCE.fullmatch(value):
            yield start, start + len(value)


def find_url_passwords(text: str) -> Iterator[str]:
    """Yield the literal passwords in URLs and connection strings. `${VARIABLE}` does not count."""
    matches = (match for pattern in (*_URL_PASSWORDS, _PASSWORD_SETTING) for match in pattern.finditer(text))
    passwords = dict.fromkeys(match[match.lastindex or 0] for match in matches)
    yield from (password for password in passwords if not _ONLY_VARIABLES.fullmatch(password))


def mask_url_password(url: str) -> str:
    """Mask the password of a URL, which need not be valid."""
    url = re.sub(r"(?<=://)([^\s:/@]*):[^\s]*@", rf"\1:{MASK}@", url)
    return re.sub(r"(password=)[^\s&]+", rf"\1{MASK}", url)


def replace_spans(text: str, spans: Iterable[TextSpan], mask_for: Callable[[str], str] = lambda value: MASK) -> str:
    """Replace each span with a mask. Spans that overlap get a single mask."""
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    parts, reached = [], 0
    for start, end in merged:
        parts += [text[reached:start], mask_for(text[start:end])]
        reached = end
    return "".join([*parts, text[reached:]])


# Environment variables and settings


@lru_cache(maxsize=4096)  # each start of a server asks about the whole environment
def variable_reveals_secret(name: str, value: str) -> bool:
    """Return whether a variable has a secret in its value, or has a name that says it leads to one."""
    is_named = mentions_secret(name) and not _is_count(name, value) and not _is_item_key(name, value)
    return is_named or any(_find_secret_parts(name, value))


def find_variable_secrets(name: str, value: str) -> Iterator[tuple[str, bool]]:
    """Yield each secret in an environment variable, with whether it should be masked only in logs."""
    value = value.strip()
    for part in _find_secret_parts(name, value):
        yield part, False
    if not _is_named_as_secret(name, value) or value.lower() in _EMPTY_VALUES or _ONLY_VARIABLES.fullmatch(value):
        return
    if _is_path(value) or _is_count(name, value) or value.startswith(("${", "{database_", "{port")):
        return
    if _is_password_name(name) or "secret" in name.lower():
        yield value, False
    elif len(value) >= 4:
        yield value, value.isdigit() or _is_phrase(value)
        if name.upper().endswith("S"):  # a list of keys or headers
            for part in filter(_has_mixed_characters, re.split(r"[,;=\s]+", value)):
                yield part, False


def find_setting_secrets(name: str, value: str) -> Iterator[str]:
    """Yield each secret in a setting. Its file may hold data, so the rule is stricter than for a variable."""
    yield from _find_secret_parts(name, value)
    is_id = not rate_field_name(name) and re.fullmatch(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{40}", value)
    if _is_secret_setting(name, value) and not is_id:
        yield value


def is_worth_remembering(value: str) -> bool:
    """Return False for a secret field's value that is an ordinary phrase, or that its shape identifies anyway."""
    return not _is_phrase(value) and not _is_key(_KEY_SHAPE.fullmatch(value))


def _is_phrase(value: str) -> bool:
    return " " in value and not _has_mixed_characters(value)


def _find_secret_parts(name: str, value: str) -> Iterator[str]:
    """Yield the secret parts of a value, such as an address or a connection string."""
    yield from find_url_passwords(value)
    yield from (value[start:end] for start, end in find_secret_spans(value))
    if ";" in value:
        parts = (part.strip().partition("=") for part in value.split(";"))
        yield from (text for label, _, text in parts if label.isalpha() and _is_secret_setting(label, text))
    if value.startswith("http") and {"hook", "webhook"} & set(
        _split_name(name)
    ):  # anyone who knows a webhook's path can post to it
        yield from filter(_looks_random, re.split("[/?&=]", value)[3:])


def _is_password_name(name: str) -> bool:
    return any(map(_PASSWORD.fullmatch, _split_name(name)))


def _is_count(name: str, value: str) -> bool:
    return value.isdigit() and not _is_password_name(name) and (len(value) < 6 or "TOKENS" in name.upper())


# Command lines and addresses

_OPTION = re.compile(r"""(?<![\w-])(?:([\w-]++)["']?(?:=|:\s*)|(-[\w-]++)\s+)""")
_OPTION_VALUE = re.compile(r""""([^"]+)"|'([^']+)'|(?:(?:Bearer|Basic|Token)\s+)?([^\s"'&;$-][^\s"'&;]*)""")
_CREDENTIAL_IN_A_COMMAND = re.compile(r"""\bBearer\s+([^\s"'$]+)|://[^\s/:@]*:([^\s/]+)@|://([^\s/:@]+)@""")
_MAY_BE_A_KEY = re.compile(
    r"(?<![\w-])(?:sk|pk|rk|gsk|ghp|gho|hf|xai|xox.|github_pat)[-_][\w-]{6,}"
    r"|(?<=/)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # the path of a webhook
    r"|(?<!\w)(?![0-9a-f]{40}\b)(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}"
)


def find_labelled_secrets(text: str) -> Iterator[str]:
    """Yield what a command line or a URL itself marks as a key or a password."""
    return (text[start:end] for start, end in _find_option_spans(text))


def mask_labelled_secrets(text: str) -> str:
    """Mask what a command line or a URL itself marks as a key or a password."""
    return replace_spans(text, _find_option_spans(text))


def find_command_secrets(text: str) -> Iterator[str]:
    """Yield the labelled secrets of a command line, except paths and variables, which only point to a secret."""
    return (value for value in find_labelled_secrets(text) if not _is_path(value) and not _is_variable(value))


def mask_possible_keys(text: str) -> str:
    """Mask whatever could be a key. This also hits harmless ids, so use it only for names that are displayed."""
    return _MAY_BE_A_KEY.sub(MASK, text)


def _find_option_spans(text: str) -> Iterator[TextSpan]:
    yield from (match.span(match.lastindex or 0) for match in _CREDENTIAL_IN_A_COMMAND.finditer(text))
    for option in _OPTION.finditer(text):
        name = option[1] or option[2]
        is_named = (mentions_secret(name) and _split_name(name)[-1] not in _METADATA_SUFFIXES) or name.endswith(
            ("sig", "signature")
        )
        if is_named and (match := _OPTION_VALUE.match(text, option.end())):
            start, end = match.span(match.lastindex or 0)
            value = text[start:end]
            if not ("tokens" in name.lower() and value.isdigit()) and not _is_item_key(name, value):
                yield start, end
