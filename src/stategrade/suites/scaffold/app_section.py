"""Draft the `app` section of suite.yaml from the command that starts the application."""

import json
import os
import re
import shlex
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.secrets import mask_for_display

_USUAL_DOCUMENTS = [f"{name}.{suffix}" for name in ("openapi", "swagger") for suffix in ("json", "yaml", "yml")]
_MODULE = re.compile(r"([A-Za-z_]\w*)[\w.]*(:.+)?")  # as in shop.wsgi or main:app
_SERVICES = """
# Stand-ins for what the application calls. What they receive is graded.
# Give each its built-in address as `url`, or pass {NAME_url}, {NAME_host} or {NAME_port} under `env`.
# services:
#   mail: {url: "smtp://mail.example.test"}
#   payments:
#     url: https://api.payments.test
#     replies:
#       POST /v1/refunds: {json: {id: "re_{n}", status: succeeded}}
"""


def format_app_section(command: str, openapi: str | None, folder: Path, env: dict[str, str]) -> str:
    """Return the section. `command` and `openapi` are given from the working folder, and will be used from `folder`.

    `env` has the variables that lead to the databases.
    """
    env = dict(env)
    words = _split_command(command)
    if "{port}" not in command:
        env["PORT"] = "{port}"
    while len(words) > 1 and re.match(r"[A-Za-z_]\w*=", words[0]):
        name, _, value = words.pop(0).partition("=")
        env[name] = value
    if folder.resolve() != Path.cwd() and any(map(_is_local_module, words[1:])):
        env.setdefault("PYTHONPATH", os.path.relpath(Path.cwd(), folder.resolve()))
    program = _move_path(words[0], folder) if "/" in words[0] else words[0]
    moved = [program, *(_move_path(word, folder) for word in words[1:])]
    document = openapi or next(filter(os.path.isfile, _USUAL_DOCUMENTS), None)
    if document and not (os.path.isfile(document) or document.startswith("/")):
        raise BadInput(f"--openapi {document}: expected a file, or a path on the application such as /openapi.json")
    stated = f"openapi: {_quote(_move_path(document, folder))}" if document else "# openapi: /openapi.json"
    lines = [
        f"command: {_quote(moved)}  # started in this folder for each attempt",
        "env:  # use the names that your application reads; docs/application.md lists the placeholders",
        *(f"  {name}: {_quote(value)}" for name, value in env.items()),
        "# ready: /health  # by default, it is ready when the port takes a connection",
        f"{stated}  # a file, or a path on the application; without it, the only tool is http_request",
        "# tools: [get_*, create_refund]  # by operationId; the default is all",
        '# headers: {Authorization: "Bearer ${API_TOKEN}"}',
    ]
    return "app:\n" + "".join(f"  {line}\n" for line in lines) + _SERVICES


def _split_command(command: str) -> list[str]:
    if mask_for_display(plain := re.sub(r"\$?\{\w+\}", "", command)) != plain:
        raise BadInput("--app: the command holds a secret; put it in a variable, and write ${NAME} in its place")
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise BadInput(f"--app: the command cannot be read: {error}") from None
    if not words or {"&&", "||", "|", ";", "&"} & set(words):
        raise BadInput("--app takes one command, as in --app 'uvicorn shop:app --port {port}'")
    return words


def _is_local_module(word: str) -> bool:
    match = _MODULE.fullmatch(word)
    if match is None or os.path.isfile(word):
        return False
    return os.path.isfile(f"{match[1]}.py") or any(Path(match[1]).glob("*.py"))


def _move_path(word: str, folder: Path) -> str:
    """Return a word that names a file as a path from `folder`, and any other word as it is."""
    if os.path.isabs(word) or not (os.path.isfile(word) or (word.startswith(".") and os.path.isdir(word))):
        return word
    moved = os.path.relpath(os.path.abspath(word), folder.resolve())
    return f"./{moved}" if "/" in word and "/" not in moved else moved


def _quote(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
