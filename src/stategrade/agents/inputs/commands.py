"""Reads a command line for the files that it names, and for the programs that take no hook."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from stategrade.agents.inputs.digests import CODE
from stategrade.core.file_hooks.variables import STARTUP

# MERGED: Finds the files that a program without a hook, such as a server in Go, may be made of.
_MOST_FOLDERS = 5_000
_SOURCE = re.compile(r".*\.(rs|java|kt|scala|groovy|clj|cs|fs|swift|dart|exs?|erl|hs|zig|[ch](pp)?|cc|r|jl|dll|wasm)")
_SETTINGS = re.compile(r".*\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|sql|csv|env|mod)|Dockerfile")
_NOT_SOURCES = re.compile(r"\..*|__pycache__|node_modules|venv|vendor|target|obj|(\w+[-_])?caches?|logs?|te?mp|runs")


def is_source(path: str) -> bool:
    return bool(CODE.fullmatch(path) or _SOURCE.fullmatch(path))


def folders_of(command: Sequence[str], folder: str) -> Iterator[str]:
    """Yield the folders that a command names, and those of the sources and manifests that it names."""
    for word in command:
        path = os.path.normpath(os.path.join(folder, named := word.rpartition("=")[2]))
        if named and os.path.isdir(path) and not os.path.isabs(named):
            yield path
        elif os.path.isfile(path) and (is_source(path) or _SETTINGS.fullmatch(path) or not os.path.isabs(named)):
            yield os.path.dirname(path)


def sources_in(top: str) -> Iterator[str]:
    for folder, folders, names in islice(os.walk(top), _MOST_FOLDERS):
        folders[:] = sorted(name for name in folders if not _NOT_SOURCES.fullmatch(name))
        yield from (os.path.join(folder, name) for name in names if is_source(name) or _SETTINGS.fullmatch(name))


_HOOKED = re.compile(r"(python|pypy)[\d.]*t?|node(js)?|tsx|ts-node")
_LAUNCHERS = {"uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "micromamba", "npx"}
_PREFIX = re.compile(r"\w+=.*|env|-i|exec|nice|nohup|timeout|[\d.]+[smh]?", re.DOTALL)
_ISOLATING = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")
# These load no file that could be a part of an agent. Libraries start some to learn about the machine.
_HARMLESS = {"cd", "export", "true", "echo", "sleep", "tee", "date", "uname", "file", "ldconfig", "lsb_release"}
_HARMLESS |= {"getconf", "sysctl", "sw_vers", "ldd", "git", "esbuild", "ver"}
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\{[^{}]*\}""", re.DOTALL)
_WILDCARDS, _STAND_INS = "*?[", "\ue000\ue001\ue002"  # shlex does not say which characters were quoted
_HIDE, _RESTORE = str.maketrans(_WILDCARDS, _STAND_INS), str.maketrans(_STAND_INS, _WILDCARDS)
_ESCAPE = str.maketrans(dict(zip(_STAND_INS, map(glob.escape, _WILDCARDS), strict=True)))
_VARIABLE = re.compile(r"\$(?:\{[#!]?)?([A-Za-z_]\w*)|(?<![^\s=:])~(?=/)")


def keeping_hooks(command: str) -> str:
    """Return the command so that a `PYTHONPATH=` at its start does not displace the hook."""
    return re.sub(
        r"^((?:cd \S+ && )?(?:env )?(?:\w+=\S* )*?PYTHONPATH=)", lambda m: f"{m[1]}{shlex.quote(STARTUP)}:", command
    )


def variables_expanded_by(command: str) -> set[str]:
    """Return the variables in a command's text, also in single quotes, where an inner shell may expand them."""
    return {name or "HOME" for name in _VARIABLE.findall(command)}


def uses_in(command: str, has_hooks: bool = True) -> Iterator[tuple[str, str]]:
    """Yield what a shell command shows of its files, as a hook would log it, and each program without a hook."""
    line = _QUOTED.sub(lambda quoted: quoted[0].translate(_HIDE), command).replace("\n", " ; ")
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = [*lexer, ";"]
    except ValueError:  # the shell reads more than shlex does
        tokens = [*command.split(), ";"]
    if "$(" in command or "`" in command:
        yield "unhooked", "a command substitution"
    assigned = set(re.findall(r"\b(\w+)=", command))
    folder, words = "", list[str]()
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token.strip("&|;()"):
            words += [token] * (">" not in before and not set(token) <= set("<>&"))
            continue
        expanded: list[str] = []
        for word in words:
            pattern, matches = os.path.expandvars(word), []
            if set(pattern) & set(_WILDCARDS):
                if "$" in folder + pattern or assigned & variables_expanded_by(word):
                    yield "unhooked", "a wildcard in a path that the shell works out"
                matches = sorted(glob.glob(os.path.expanduser(pattern).translate(_ESCAPE), root_dir=folder or None))
                yield from (("matched", os.path.join(folder, match)) for match in matches)
            expanded += matches or [pattern.translate(_RESTORE)]
        if expanded[:1] == ["cd"]:
            folder = os.path.join(folder, os.path.expanduser(expanded[-1]))
        yield from uses_of_program(expanded, has_hooks, folder)
        words = []


def uses_of_program(words: Sequence[str], has_hooks: bool, folder: str = "") -> Iterator[tuple[str, str]]:
    start = next((n for n, word in enumerate(words) if not _PREFIX.fullmatch(word)), None)
    if start is None or (name := os.path.basename(words[start])) in _HARMLESS:
        return
    has_hooks = has_hooks and "-i" not in words[:start]
    if name in ("sh", "bash") and list(words[start + 1 : start + 2]) == ["-c"] and len(words) > start + 2:
        yield from uses_in(words[start + 2], has_hooks)
        return
    first = os.path.expanduser(words[start])
    program = shutil.which(os.path.join(folder, first) if os.sep in first else first)
    if program is not None:
        yield "program", program
    if not (has_hooks and _takes_hooks(name, program, words[start:])):
        yield "unhooked", name
    if program is not None and os.sep in first and not _HOOKED.fullmatch(name):
        yield "code", program
    for word in words[start + 1 :]:
        if os.path.isfile(file := os.path.join(folder, os.path.expanduser(word.rpartition("=")[2]))):
            yield "code" if CODE.fullmatch(file) else "database", file
            if os.path.realpath(file) != os.path.abspath(file):  # Python and Node import from where it leads
                yield "link", file


def _takes_hooks(name: str, program: str | None, words: Sequence[str]) -> bool:
    line = list(words)
    if program is not None and not _HOOKED.fullmatch(name):
        with suppress(OSError), open(program, "rb") as file:
            if (first := file.readline(1000)).startswith(b"#!"):
                line = first[2:].decode(errors="replace").split()
                name = next((word for word in map(os.path.basename, line) if not _PREFIX.fullmatch(word)), name)
    return bool(_HOOKED.fullmatch(name) or name in _LAUNCHERS) and not any(map(_ISOLATING.fullmatch, line[:3]))
