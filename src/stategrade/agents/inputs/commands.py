"""Analyse a command line: find the files that it names, and the programs that cannot report their files to a hook."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from stategrade.agents.inputs.digests import CODE_FILE
from stategrade.core.processes.startup_hooks import STARTUP_FOLDER

_MAX_FOLDERS = 5_000
_SOURCE = re.compile(r".*\.(rs|java|kt|scala|groovy|clj|cs|fs|swift|dart|exs?|erl|hs|zig|[ch](pp)?|cc|r|jl|dll|wasm)")
_SETTINGS = re.compile(r".*\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|sql|csv|env|mod)|Dockerfile")
_NOT_SOURCES = re.compile(r"\..*|__pycache__|node_modules|venv|vendor|target|obj|(\w+[-_])?caches?|logs?|te?mp|runs")

_HOOKED_PROGRAM = re.compile(r"(python|pypy)[\d.]*t?|node(js)?|tsx|ts-node")
_LAUNCHERS = {"uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "micromamba", "npx"}
_COMMAND_PREFIX = re.compile(r"\w+=.*|env|-i|exec|nice|nohup|timeout|[\d.]+[smh]?", re.DOTALL)
_ISOLATING_FLAG = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")
# These programs load no file that could be part of an agent. Libraries start some of them to inspect the machine.
_HARMLESS = {"cd", "export", "true", "echo", "sleep", "tee", "date", "uname", "file", "ldconfig", "lsb_release"}
_HARMLESS |= {"getconf", "sysctl", "sw_vers", "ldd", "git", "esbuild", "ver"}
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\{[^{}]*\}""", re.DOTALL)
_WILDCARDS, _QUOTED_WILDCARDS = "*?[", "\ue000\ue001\ue002"  # shlex does not say which characters were quoted
_HIDE, _RESTORE = str.maketrans(_WILDCARDS, _QUOTED_WILDCARDS), str.maketrans(_QUOTED_WILDCARDS, _WILDCARDS)
_ESCAPE = str.maketrans(dict(zip(_QUOTED_WILDCARDS, map(glob.escape, _WILDCARDS), strict=True)))
_VARIABLE = re.compile(r"\$(?:\{[#!]?)?([A-Za-z_]\w*)|(?<![^\s=:])~(?=/)")


def preserve_hooks(command: str) -> str:
    """Rewrite the command so that a `PYTHONPATH=` at its start does not remove the hook."""
    return re.sub(
        r"^((?:cd \S+ && )?(?:env )?(?:\w+=\S* )*?PYTHONPATH=)",
        lambda m: f"{m[1]}{shlex.quote(STARTUP_FOLDER)}:",
        command,
    )


def find_variables(command: str) -> set[str]:
    """Return the variables in a command, including those in single quotes, which an inner shell may expand."""
    return {name or "HOME" for name in _VARIABLE.findall(command)}


def analyse_shell_command(command: str, has_hooks: bool = True) -> Iterator[tuple[str, str]]:
    """Yield (action, path) for the files that a shell command names, and for each of its programs without a hook."""
    line = _QUOTED.sub(lambda quote_output: quote_output[0].translate(_HIDE), command).replace("\n", " ; ")
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = [*lexer, ";"]
    except ValueError:  # the shell accepts more than shlex does
        tokens = [*command.split(), ";"]
    if "$(" in command or "`" in command:
        yield "unhooked", "a command substitution"
    assigned = set(re.findall(r"\b(\w+)=", command))
    folder, words = "", list[str]()
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token.strip("&|;()"):
            is_redirection = ">" in before or set(token) <= set("<>&")
            if not is_redirection:
                words.append(token)
            continue
        expanded: list[str] = []
        for word in words:
            pattern, matches = os.path.expandvars(word), []
            if set(pattern) & set(_WILDCARDS):
                if "$" in folder + pattern or assigned & find_variables(word):
                    yield "unhooked", "a wildcard in a path that the shell works out"
                matches = sorted(glob.glob(os.path.expanduser(pattern).translate(_ESCAPE), root_dir=folder or None))
                yield from (("matched", os.path.join(folder, match)) for match in matches)
            expanded += matches or [pattern.translate(_RESTORE)]
        if expanded[:1] == ["cd"]:
            folder = os.path.join(folder, os.path.expanduser(expanded[-1]))
        yield from analyse_program(expanded, has_hooks, folder)
        words = []


def analyse_program(words: Sequence[str], has_hooks: bool, folder: str = "") -> Iterator[tuple[str, str]]:
    """Yield (action, path) for one program and the files among its arguments."""
    start = next((n for n, word in enumerate(words) if not _COMMAND_PREFIX.fullmatch(word)), None)
    if start is None or (name := os.path.basename(words[start])) in _HARMLESS:
        return
    has_hooks = has_hooks and "-i" not in words[:start]
    if name in ("sh", "bash") and list(words[start + 1 : start + 2]) == ["-c"] and len(words) > start + 2:
        yield from analyse_shell_command(words[start + 2], has_hooks)
        return
    first = os.path.expanduser(words[start])
    program = shutil.which(os.path.join(folder, first) if os.sep in first else first)
    if program is not None:
        yield "program", program
    if not (has_hooks and _supports_hooks(name, program, words[start:])):
        yield "unhooked", name
    if program is not None and os.sep in first and not _HOOKED_PROGRAM.fullmatch(name):
        yield "code", program
    for word in words[start + 1 :]:
        if os.path.isfile(file := os.path.join(folder, os.path.expanduser(word.rpartition("=")[2]))):
            yield "code" if CODE_FILE.fullmatch(file) else "database", file
            if os.path.realpath(file) != os.path.abspath(file):  # Python and Node import from the link's target
                yield "link", file


def _supports_hooks(name: str, program: str | None, words: Sequence[str]) -> bool:
    line = list(words)
    if program is not None and not _HOOKED_PROGRAM.fullmatch(name):
        with suppress(OSError), open(program, "rb") as file:
            if (first := file.readline(1000)).startswith(b"#!"):
                line = first[2:].decode(errors="replace").split()
                name = next((word for word in map(os.path.basename, line) if not _COMMAND_PREFIX.fullmatch(word)), name)
    return bool(_HOOKED_PROGRAM.fullmatch(name) or name in _LAUNCHERS) and not any(
        map(_ISOLATING_FLAG.fullmatch, line[:3])
    )


def is_source(path: str) -> bool:
    return bool(CODE_FILE.fullmatch(path) or _SOURCE.fullmatch(path))


def find_source_folders(command: Sequence[str], folder: str) -> Iterator[str]:
    """Yield the folders that a command names, and the folders of the source and settings files that it names."""
    for word in command:
        named = word.rpartition("=")[2]
        path = os.path.normpath(os.path.join(folder, named))
        if named and os.path.isdir(path) and not os.path.isabs(named):
            yield path
        elif os.path.isfile(path) and (is_source(path) or _SETTINGS.fullmatch(path) or not os.path.isabs(named)):
            yield os.path.dirname(path)


def find_sources(top: str) -> Iterator[str]:
    """Yield the files under `top` that may be part of a program without a hook, such as a server in Go."""
    for folder, folders, names in islice(os.walk(top), _MAX_FOLDERS):
        folders[:] = sorted(name for name in folders if not _NOT_SOURCES.fullmatch(name))
        yield from (os.path.join(folder, name) for name in names if is_source(name) or _SETTINGS.fullmatch(name))
