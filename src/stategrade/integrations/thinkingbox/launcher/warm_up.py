"""Do once, in the parent, the work that every copy of a server would otherwise repeat."""

import gc
import importlib
import os
import ssl
import sys
from contextlib import suppress
from typing import Any

# What the MCP libraries import at their first request.
LATE_IMPORTS = (
    "anyio._backends._asyncio",
    "concurrent.futures.thread",
    "encodings.idna",
    "httpcore",
    "httpx._transports.default",
    "jsonschema",
)
LATE_IN_FASTMCP = ("middleware.tool_injection", "providers.prefab_synthesis", "tasks.handlers", "tasks.routing")


def warm_up() -> None:
    in_fastmcp = [f"fastmcp.server.{name}" for name in LATE_IN_FASTMCP if "fastmcp" in sys.modules]
    for module in (*LATE_IMPORTS, *in_fastmcp):
        with suppress(Exception):
            importlib.import_module(module)
    with suppress(Exception):
        _build_validators()
    if "typesense" in sys.modules:
        with suppress(Exception):
            _load_certificates()


def _build_validators() -> None:
    """Build the argument validators that FastMCP would build and cache at each tool's first call."""
    tools, injection = sys.modules["fastmcp.tools.function_tool"], sys.modules["fastmcp.server.dependencies"]
    for tool in [candidate for candidate in gc.get_objects() if type(candidate) is tools.FunctionTool]:
        bare = injection.without_injected_parameters(tool.fn, run_in_thread=tool.run_in_thread)
        tools.get_cached_typeadapter(tools._wrap_body_errors(bare))


def _load_certificates() -> None:
    """Load the root certificates in advance. The search client loads them all, even for plain HTTP."""
    create = ssl.create_default_context
    usual = {"cafile": os.environ.get("SSL_CERT_FILE") or importlib.import_module("certifi").where()}
    unused = [create(cafile=usual["cafile"])]

    def create_default_context(*args: Any, **kwargs: Any) -> ssl.SSLContext:
        return unused.pop() if unused and not args and kwargs == usual else create(*args, **kwargs)

    ssl.create_default_context = create_default_context
