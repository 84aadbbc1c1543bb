"""Compute digests of an agent's or a suite's inputs, and compare those of a stored run with the current ones.

Inputs are kept in a dict from `KIND NAME` to a digest, such as `{"file agent.py": "3f9c..."}`.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from stategrade.core.io.text import SQLITE_HEADER, digest
from stategrade.core.secrets import find_secret_spans, mentions_secret, rate_field_name

MISSING = "missing"
UNCERTAIN = "~"  # marks the digest of a value that may change although the agent is the same
_MAX_HASHED_SIZE = 2**26  # bytes; a larger file is sampled
_MAX_HASHED_PACKAGE_SIZE = 2**23  # bytes; for a larger package, only file names and sizes count
_SAMPLES, _SAMPLE_SIZE = 256, 4096
_MAX_SEARCHED_SIZE = 2**20  # bytes

CODE_FILE = re.compile(r".*\.(py|[cm]?[jt]sx?|sh|bash|rb|php|pl|pm|lua|go|jar|so|pyd|node)")
_TEXT = re.compile(r".*\.(md|txt|prompt|json|ya?ml|toml|ini|cfg|jinja2?|j2)")
_DOTENV = re.compile(r"\.env(\..*)?|.*\.env")
_SETTINGS = re.compile(r".*\.(json|ya?ml|toml|ini|cfg)")
_ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?["']?([\w.-]+)["']?\s*[=:]\s*(\S*)\s*""")
_READ_BY_NAME = re.compile(r"""(?:\b(?:environ(?:\.\w+)?|getenv|env|ENV)\s*[(\[{]\s*["']?|\benv\.|\$\{)(\w+)""")
_AGENT_SETTING = re.compile(
    r"(\w+_)?(MODEL|LLM|TEMPERATURE|DEPLOYMENT|SYSTEM_PROMPT|BASE_URL|API_BASE)(_NAME|_ID)?"
    r"|AZURE_OPENAI_ENDPOINT|OLLAMA_HOST|PYTHONPATH|NODE_PATH|NODE_OPTIONS"
)
_SESSION_VARIABLE = re.compile(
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

AGENT = "the agent"
WRITTEN_BY_RUN = "own"  # replaces the digest of a file that the run itself changes
LOG_OR_CACHE = re.compile(r"(.*/)?(\.?(\w+[-_])?caches?|logs?)/.*|.*\.log")
_CHANGE_MESSAGES = {
    "file": "{owner}'s file {} changed",
    "database": "{owner}'s file {} changed",
    "package": "the installed package {} changed",
    "variable": "the variable {}, which the agent reads, changed",
    "expanded": "the variable {}, which the agent's command expands, changed",
    "value": "the agent's definition changed, in {}",
}
_DOUBT_MESSAGES = {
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
    """These messages describe how the current inputs differ from those of a stored run."""

    changes: list[str] = field(default_factory=list)  # these have certainly changed
    doubts: list[str] = field(default_factory=list)  # these may have changed


def compare_inputs(
    stored: Mapping[str, str],
    loaded: Mapping[str, str],
    folder: str,
    environment: Mapping[str, str],
    owner: str = AGENT,
) -> tuple[Differences, dict[str, str]]:
    """Compare a run's stored inputs with those `loaded` so far, or else with the disk.

    Return the differences and the current digests.
    """
    found, current = Differences(), digest_used_variables(stored, folder, environment)
    for key, old in (dict.fromkeys(current, MISSING) | dict(stored)).items():
        kind, _, name = key.partition(" ")
        if WRITTEN_BY_RUN in (old, loaded.get(key)):
            current[key] = WRITTEN_BY_RUN
            continue
        if kind in ("variable", "setting"):
            new = current.get(key, MISSING)
        elif kind == "value":  # a value that was loaded before the earlier run may come from a file that no hook saw
            new = current[key] = loaded.get(key, UNCERTAIN + MISSING)
        else:
            new = current[key] = loaded.get(key) or (
                DIGEST_BY_KIND[kind](os.path.join(folder, name)) if kind in DIGEST_BY_KIND else old
            )
        if kind == "absent" and new != old:
            del current[key]
        # A value that attempts change, such as a counter, has two digests: from before the attempts and from after.
        if kind != "unknown" and not set(new.split()).isdisjoint(old.split()):
            current[key] = old
            continue
        is_cleared = new == MISSING and bool(LOG_OR_CACHE.fullmatch(name))
        if is_cleared and kind == "rewritten":
            continue
        is_uncertain = UNCERTAIN in old + new or " " in old or (kind, new) == ("package", MISSING) or is_cleared
        if kind in _CHANGE_MESSAGES and not is_uncertain:
            label = os.path.basename(name) if kind == "package" else name
            found.changes.append(_CHANGE_MESSAGES[kind].format(label, owner=owner))
        else:
            found.doubts.append(_DOUBT_MESSAGES.get(kind, "{}").format(name, owner=owner))
    for key in loaded.keys() - stored.keys():
        kind, _, name = key.partition(" ")
        is_module = kind == "file" and name.endswith(".py")
        if kind == "unknown" or (owner == AGENT and is_module and loaded[key] not in (WRITTEN_BY_RUN, MISSING)):
            found.doubts.append(name if kind == "unknown" else f"the agent now loads {name}")
    return found, current


def digest_used_variables(inputs: Mapping[str, str], folder: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Digest the environment variables that the files among `inputs` may read."""
    files = (
        key.removeprefix("file ")
        for key, value in inputs.items()
        if key.startswith("file ") and value != WRITTEN_BY_RUN
    )
    return _digest_variables((os.path.join(folder, file) for file in files if _may_name_variables(file)), environment)


def is_secret(name: str, value: object) -> bool:
    """Return whether a value is a secret. A secret may change before a run is resumed.

    `API_KEY` always names a secret, and `MAX_TOKENS` never does. Under `PROMPT_KEY` or `AUTH_MODE`, the value must look
    like one.
    """
    name = re.sub("tokens", "", name, flags=re.IGNORECASE)
    if not mentions_secret(name):
        return False
    is_like_a_key = isinstance(value, str) and (_LIKE_A_KEY.search(value) or any(find_secret_spans(value)))
    return bool(rate_field_name(name) or is_like_a_key)


def may_affect_agent(variable: str, value: str | None) -> bool:
    """Return whether a variable may change what the agent does. Secrets and variables of the session do not."""
    return not (_SESSION_VARIABLE.fullmatch(variable) or is_secret(variable, value))


def digest_file(path: str) -> str:
    """Digest a file's content. In a settings file, leave out the secrets."""
    try:
        if not os.path.isfile(path):
            return MISSING
        with open(path, "rb") as file:
            size, name = os.fstat(file.fileno()).st_size, os.path.basename(path)
            if size <= _MAX_SEARCHED_SIZE and (_DOTENV.fullmatch(name) or _SETTINGS.fullmatch(name)):
                lines = file.read().decode(errors="replace").splitlines()
                return digest([_URL_CREDENTIALS.sub("", line) for line in lines if not _is_secret_line(line)])
            if size <= _MAX_HASHED_SIZE:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
            samples = [b"%d" % size]
            for number in range(_SAMPLES):
                file.seek((size - _SAMPLE_SIZE) * number // (_SAMPLES - 1))
                samples.append(file.read(_SAMPLE_SIZE))
            return digest(b"".join(samples))
    except OSError:
        return MISSING


def digest_state(path: str) -> str:
    """Digest a file that an agent writes. SQLite may keep part of a database in a second file until it is closed."""
    with suppress(OSError, sqlite3.Error):
        if (
            os.path.isfile(path)
            and os.path.getsize(path) <= _MAX_HASHED_SIZE
            and _read_start(path, 16) == SQLITE_HEADER
        ):
            with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True, timeout=1)) as database:
                return digest(database.serialize()[100:])  # past the header's counters
    return digest_file(path)


def _is_secret_line(line: str) -> bool:
    """Return whether a line of a settings file only sets a secret."""
    found = _ASSIGNMENT.fullmatch(line)
    return bool(found and is_secret(found[1], found[2]) and not set("{[") & set(found[2]))


def _digest_package(path: str) -> str:
    if not os.path.isdir(path):
        return digest_file(path)
    sizes: dict[str, int] = {}
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
        files = (os.path.join(folder, name) for name in _code_and_text(names))
        sizes |= {file: os.path.getsize(file) for file in files if os.path.isfile(file)}
    is_small = sum(sizes.values()) <= _MAX_HASHED_PACKAGE_SIZE
    return digest(
        {file[len(path) :]: digest(_read_start(file, size)) if is_small else size for file, size in sizes.items()}
    )


def _digest_folder(path: str) -> str:
    return digest(_code_and_text(_list_folder(path)))


def _digest_site(path: str) -> str:
    """Digest the files that say where editable installs are."""
    names = (name for name in _list_folder(path) if name.endswith(".pth") or name.startswith("__editable__"))
    return digest([digest_file(os.path.join(path, name)) for name in sorted(names)])


def _digest_variables(files: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Digest the variables that these files read by name (`variable`), or that they or an SDK may read (`setting`)."""
    read: set[str] = set()
    words: set[str] = set()
    for file in files:
        text = _read_start(file, _MAX_SEARCHED_SIZE).decode(errors="replace")
        read.update(_READ_BY_NAME.findall(text))
        words.update(re.findall(r"[A-Z\d]+", text.upper()))
    digests = {}
    for name, value in environment.items():
        if not may_affect_agent(name, value):
            continue
        if name in read and not _ADDRESS.search(name) and "://" not in value:
            digests[f"variable {name}"] = digest(value)
        # A library such as pydantic-settings builds a variable's name from a prefix and a field.
        elif name in read or _AGENT_SETTING.fullmatch(name) or (name.isupper() and words >= set(name.split("_"))):
            digests[f"setting {name}"] = digest(_URL_CREDENTIALS.sub("", value))
    return digests


def digest_expansions(names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Digest the variables that the shell expands in a command, whether they are set or not."""
    digests = {}
    for name in sorted(names):
        value = environment.get(name)
        if _SET_FOR_A_COMMAND.fullmatch(name) or is_secret(name, value):
            digests[f"expanded {name}"] = UNCERTAIN
        else:
            is_uncertain = bool(_SESSION_VARIABLE.fullmatch(name) or _ADDRESS.search(name) or "://" in (value or ""))
            digests[f"expanded {name}"] = (UNCERTAIN if is_uncertain else "") + digest(
                [value and _URL_CREDENTIALS.sub("", value)]
            )
    return digests


def _may_name_variables(path: str) -> bool:
    return bool(CODE_FILE.fullmatch(path) or _SETTINGS.fullmatch(path))


def _code_and_text(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if CODE_FILE.fullmatch(name) or _TEXT.fullmatch(name))


def _list_folder(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read_start(file: str, size: int) -> bytes:
    try:
        with Path(file).open("rb") as opened:
            return opened.read(size)
    except OSError:
        return b""


# The kinds of input whose digest can be computed again without running the agent.
DIGEST_BY_KIND: dict[str, Callable[[str], str]] = {
    "file": digest_file,
    "database": digest_file,  # or any file that may be written without a hook seeing it
    "absent": digest_file,
    "script": digest_file,
    "source": digest_file,  # next to a program that does not report its files
    "rewritten": digest_state,  # the agent reads and writes it; digested as the run left it
    "package": _digest_package,
    "folder": _digest_folder,
    "site": _digest_site,
}
