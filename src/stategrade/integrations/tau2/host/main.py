"""Answer requests, one JSON line each, with a checkout's code. That code is kept from the network and from .env."""

import gc
import json
import os
import signal
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from .harness import Harness, Refusal

_CALLS_OUT = frozenset({"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"})


class Timeout(BaseException):
    """This is no `Exception`, because an environment would turn that into a tool's answer."""


def main() -> None:
    root, seconds = Path(sys.argv[1]), int(sys.argv[2])
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the checkout prints must not be taken for a reply
    opened = _isolate(root)

    def stop(*_: object) -> NoReturn:
        raise Timeout(f"it took more than {seconds} s")

    signal.signal(signal.SIGALRM, stop)
    harness = None
    for line in sys.stdin:
        method, arguments = json.loads(line)
        opened.clear()
        try:
            if harness is None:
                gc.disable()  # what is loaded now stays, so collections would search it in vain
                harness, result = Harness(root, **arguments), None
                gc.freeze()
                gc.set_threshold(50_000)
                gc.enable()
            else:
                signal.alarm(0 if method == "describe" else seconds)
                result = getattr(harness, method)(**arguments)
            signal.alarm(0)
            reply: dict[str, object] = {"result": result}
        except (Exception, Timeout) as error:
            signal.alarm(0)
            reply = {"error": _describe_error(error, opened if method in ("start", "describe") else [])}
        print(json.dumps(reply, default=str), file=replies, flush=True)


def _isolate(root: Path) -> list[str]:
    """Prepare the checkout's imports. Return a list that follows which of its data files was opened last."""
    opened: list[str] = []
    data = str(root / "data")

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CALLS_OUT:
            raise PermissionError("an environment may not use the network")
        if event == "open" and str(arguments[0]).startswith(data):
            opened[:] = [str(arguments[0])]

    def refuse_models(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return ask_model

    def ask_model(*_: object, **__: object) -> NoReturn:
        raise PermissionError("an environment may not ask a model")

    sys.addaudithook(watch)
    warnings.simplefilter("ignore")
    os.environ |= {"TAU2_DATA_DIR": data, "LOGURU_AUTOINIT": "False"}
    # The package's own __init__ imports every domain, and its model client takes seconds and fetches a price list.
    _replace_module("tau2", __path__=[str(root / "src" / "tau2")])
    _replace_module("tau2.utils.llm_utils", __getattr__=refuse_models)
    _replace_module("dotenv", load_dotenv=lambda *_, **__: False)
    return opened


def _replace_module(name: str, **members: object) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


def _describe_error(error: BaseException, opened: list[str]) -> str:
    if isinstance(error, Refusal | Timeout):
        return str(error)
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"{error.filename} is missing; restore it from τ²-bench's repository"
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("tau2"):
        return (
            f"{sys.executable} has no module {error.name}; name with --server-python a Python that has "
            "τ²-bench's dependencies, and its extra `knowledge` for banking_knowledge"
        )
    return ": ".join([*opened, type(error).__name__, " ".join(str(error).split())[:500]])
