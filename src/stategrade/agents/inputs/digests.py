"""Takes digests of the files, packages, folders and variables that an agent depends on."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from stategrade.core.io.text import SQLITE_HEADER, digest
from stategrade.core.secrets import field_certainty, marks_secret, shaped_spans

MISSING = "missing"
VAGUE = "~"  # before the digest of a value that may differ although the agent is the same
LARGEST_HASHED = 2**26  # bytes; a larger file is sampled
LARGEST_HASHED_PACKAGE = 2**23  # bytes; of a larger one, only the names and sizes of its files count
_SAMPLES, _SAMPLE_SIZE = 256, 4096
_LARGEST_SEARCHED = 2**20  # bytes

CODE = re.compile(r".*\.(py|[cm]?[jt]sx?|sh|bash|rb|php|pl|pm|lua|go|jar|so|pyd|node)")
_TEXT = re.compile(r".*\.(md|txt|prompt|json|ya?ml|toml|ini|cfg|jinja2?|j2)")
_DOTENV = re.compile(r"\.env(\..*)?|.*\.env")
_SETTINGS = re.compile(r".*\.(json|ya?ml|toml|ini|cfg)")
_ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?["']?([\w.-]+)["']?\s*[=:]\s*(\S*)\s*""")
_READ_BY_NAME = re.compile(r"""(?:\b(?:environ(?:\.\w+)?|getenv|env|ENV)\s*[(\[{]\s*["']?|\benv\.|\$\{)(\w+)""")
_CHOOSES_AN_AGENT = re.compile(
    r"(\w+_)?(MODEL|LLM|TEMPERATURE|DEPLOYMENT|SYSTEM_PROMPT|BASE_URL|API_BASE)(_NAME|_ID)?"
    r"|AZURE_OPENAI_ENDPOINT|OLLAMA_HOST|PYTHONPATH|NODE_PATH|NODE_OPTIONS"
)
_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|SHELL|HOME|USER|LOGNAME|HOSTNAME|PATH|LANG|TERM|TZ|TMPDIR|TE?MP|COLUMNS|LINES|DISPLAY|MAIL"
    r"|(_?STATEGRADE|PYTEST|SSH|XDG|TERM|LC|GITHUB|RUNNER)_\w+"
    r"|DATABASE_URL|PG[A-Z]+"  # an attempt gets its own
)
_SET_FOR_A_COMMAND = re.compile(r"STATEGRADE_(MCP_URL|POLICY|DATABASE_(URL|PATH))")
_LIKE_A_KEY = re.compile(
    r"\b([sprk]k[-_]|(key|secret|token)\b)|(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}|[A-Za-z\d]{28}|[\da-f]{4}-[\da-f]{12}"
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@]*@")
_ADDRESS = re.compile(r"(^|_)(URL|URI|HOST|PORT|ENDPOINT|ADDRESS|PROXY|BASE|DSN)($|_)", re.IGNORECASE)


def is_secret(name: str, value: object) -> bool:
    """Return whether a value is a secret, which may change between sittings.

    `API_KEY` always names one, and `MAX_TOKENS` never. Under `PROMPT_KEY` or `AUTH_MODE`, it has to look like one.
    """
    if not marks_secret(name := re.sub("tokens", "", name, flags=re.IGNORECASE)):
        return False
    is_like_a_key = isinstance(value, str) and (_LIKE_A_KEY.search(value) or any(shaped_spans(value)))
    return bool(field_certainty(name) or is_like_a_key)


def may_choose_an_agent(variable: str, value: str | None) -> bool:
    return not (_OF_THE_SESSION.fullmatch(variable) or is_secret(variable, value))


def file_digest(path: str) -> str:
    """Digest a file's content, without the keys in a file of settings."""
    try:
        if not os.path.isfile(path):
            return MISSING
        with open(path, "rb") as file:
            size, name = os.fstat(file.fileno()).st_size, os.path.basename(path)
            if size <= _LARGEST_SEARCHED and (_DOTENV.fullmatch(name) or _SETTINGS.fullmatch(name)):
                lines = file.read().decode(errors="replace").splitlines()
                return digest([_URL_CREDENTIALS.sub("", line) for line in lines if not _is_key(line)])
            if size <= LARGEST_HASHED:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
            samples = [b"%d" % size]
            for number in range(_SAMPLES):
                file.seek((size - _SAMPLE_SIZE) * number // (_SAMPLES - 1))
                samples.append(file.read(_SAMPLE_SIZE))
            return digest(b"".join(samples))
    except OSError:
        return MISSING


def state_digest(path: str) -> str:
    """Digest a file that an agent writes. SQLite may keep a part of a database in a second file until it is closed."""
    with suppress(OSError, sqlite3.Error):
        if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_HASHED and _head(path, 16) == SQLITE_HEADER:
            with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True, timeout=1)) as database:
                return digest(database.serialize()[100:])  # past the header's counters
    return file_digest(path)


def _is_key(line: str) -> bool:
    """Return whether a line of settings gives only a secret."""
    found = _ASSIGNMENT.fullmatch(line)
    return bool(found and is_secret(found[1], found[2]) and not set("{[") & set(found[2]))


def package_digest(path: str) -> str:
    if not os.path.isdir(path):
        return file_digest(path)
    sizes: dict[str, int] = {}
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
        files = (os.path.join(folder, name) for name in _code_and_text(names))
        sizes |= {file: os.path.getsize(file) for file in files if os.path.isfile(file)}
    is_small = sum(sizes.values()) <= LARGEST_HASHED_PACKAGE
    return digest({file[len(path) :]: digest(_head(file, size)) if is_small else size for file, size in sizes.items()})


def folder_digest(path: str) -> str:
    return digest(_code_and_text(_names_in(path)))


def site_digest(path: str) -> str:
    """Digest the files that say where editable installs are."""
    names = (name for name in _names_in(path) if name.endswith(".pth") or name.startswith("__editable__"))
    return digest([file_digest(os.path.join(path, name)) for name in sorted(names)])


def variable_digests(files: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Digest the variables that these files read by name (`variable`), or that they or an SDK may (`setting`)."""
    read: set[str] = set()
    words: set[str] = set()
    for file in files:
        text = _head(file, _LARGEST_SEARCHED).decode(errors="replace")
        read.update(_READ_BY_NAME.findall(text))
        words.update(re.findall(r"[A-Z\d]+", text.upper()))
    digests = {}
    for name, value in environment.items():
        if not may_choose_an_agent(name, value):
            continue
        if name in read and not _ADDRESS.search(name) and "://" not in value:
            digests[f"variable {name}"] = digest(value)
        # A library such as pydantic-settings puts a name together from a prefix and a field.
        elif name in read or _CHOOSES_AN_AGENT.fullmatch(name) or (name.isupper() and words >= set(name.split("_"))):
            digests[f"setting {name}"] = digest(_URL_CREDENTIALS.sub("", value))
    return digests


def expansion_digests(names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Digest the variables that the shell puts into a command, set or not."""
    digests = {}
    for name in sorted(names):
        value = environment.get(name)
        if _SET_FOR_A_COMMAND.fullmatch(name) or is_secret(name, value):
            digests[f"expanded {name}"] = VAGUE
        else:
            is_vague = bool(_OF_THE_SESSION.fullmatch(name) or _ADDRESS.search(name) or "://" in (value or ""))
            digests[f"expanded {name}"] = VAGUE * is_vague + digest([value and _URL_CREDENTIALS.sub("", value)])
    return digests


def may_name_variables(path: str) -> bool:
    return bool(CODE.fullmatch(path) or _SETTINGS.fullmatch(path))


def _code_and_text(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if CODE.fullmatch(name) or _TEXT.fullmatch(name))


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _head(file: str, size: int) -> bytes:
    try:
        with Path(file).open("rb") as opened:
            return opened.read(size)
    except OSError:
        return b""


# MERGED: The digests of an agent's or a suite's inputs, by `KIND NAME`, and how those of a stored run differ from today's.
AGENT = "the agent"
OWN = "own"  # in place of a digest: the run changes it itself
LOG_OR_CACHE = re.compile(r"(.*/)?(\.?(\w+[-_])?caches?|logs?)/.*|.*\.log")

# Those that can be looked at again without the agent.
ON_DISK: dict[str, Callable[[str], str]] = {
    "file": file_digest,
    "database": file_digest,  # or any file that may be written past the hooks
    "absent": file_digest,
    "script": file_digest,
    "source": file_digest,  # beside a program that does not report its files
    "rewritten": state_digest,  # the agent reads and writes it; as the run left it
    "package": package_digest,
    "folder": folder_digest,
    "site": site_digest,
}
_CHANGES = {
    "file": "{owner}'s file {} changed",
    "database": "{owner}'s file {} changed",
    "package": "the installed package {} changed",
    "variable": "the variable {}, which the agent reads, changed",
    "expanded": "the variable {}, which the agent's command expands, changed",
    "value": "the agent's definition changed, in {}",
}
_DOUBTS = {
    "absent": "{owner} looked for {}, which is there now",
    "file": "{owner}'s file {} is no longer there",
    "database": "{owner}'s file {} is no longer there",
    "source": "{} changed, and may be a part of a program that {owner} runs",
    "rewritten": "{}, which the agent reads and writes, changed after the run's last record of it",
    "package": "the installed package {} is no longer there",
    "folder": "the folder {}, which {owner} lists, has other files",
    "site": "the editable installs in {} changed",
    "setting": "the variable {} changed",
    "expanded": "the variable {}, which the agent's command expands, changed",
    "matches": "a wildcard in the agent's command matches other files",
    "value": "the agent's value {} differs",
    "script": "{}, which makes the agent, changed",
    "link": "{} leads to another file now",
    "program": "{} is another program now",
    "unknown": "{}",
}


@dataclass
class Differences:
    changes: list[str] = field(default_factory=list)  # the agent is another
    doubts: list[str] = field(default_factory=list)  # it may be


def variables_in(inputs: Mapping[str, str], folder: str, environment: Mapping[str, str]) -> dict[str, str]:
    files = (key.removeprefix("file ") for key, value in inputs.items() if key.startswith("file ") and value != OWN)
    return variable_digests((os.path.join(folder, file) for file in files if may_name_variables(file)), environment)


def compare(
    stored: Mapping[str, str],
    loaded: Mapping[str, str],
    folder: str,
    environment: Mapping[str, str],
    owner: str = AGENT,
) -> tuple[Differences, dict[str, str]]:
    """Compare a run's inputs with the disk and with what has been `loaded` so far. Also returns today's digests."""
    found, today = Differences(), variables_in(stored, folder, environment)
    for key, was in (dict.fromkeys(today, MISSING) | dict(stored)).items():
        kind, _, name = key.partition(" ")
        if OWN in (was, loaded.get(key)):
            now = today[key] = OWN
            continue
        if kind in ("variable", "setting"):
            now = today.get(key, MISSING)
        elif kind == "value":  # one that was loaded before the earlier run may come from a file that no hook saw
            now = today[key] = loaded.get(key, VAGUE + MISSING)
        else:
            now = today[key] = loaded.get(key) or (
                ON_DISK[kind](os.path.join(folder, name)) if kind in ON_DISK else was
            )
        if kind == "absent" and now != was:
            del today[key]
        # A value that attempts change, such as a counter, has two digests: from before them and from after.
        if kind != "unknown" and not set(now.split()).isdisjoint(was.split()):
            today[key] = was
            continue
        is_cleared = now == MISSING and bool(LOG_OR_CACHE.fullmatch(name))
        if is_cleared and kind == "rewritten":
            continue
        is_vague = VAGUE in was + now or " " in was or (kind, now) == ("package", MISSING) or is_cleared
        if kind in _CHANGES and not is_vague:
            found.changes.append(
                _CHANGES[kind].format(os.path.basename(name) if kind == "package" else name, owner=owner)
            )
        else:
            found.doubts.append(_DOUBTS.get(kind, "{}").format(name, owner=owner))
    for key in loaded.keys() - stored.keys():
        kind, _, name = key.partition(" ")
        is_module = kind == "file" and name.endswith(".py")
        if kind == "unknown" or (owner == AGENT and is_module and loaded[key] not in (OWN, MISSING)):
            found.doubts.append(name if kind == "unknown" else f"the agent now loads {name}")
    return found, today
