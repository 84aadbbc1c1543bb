"""Define the limits on input. docs/limits.md states each limit, and what happens when it is exceeded."""

from typing import Any

MIB = 2**20

# Files, in bytes.
LARGEST_TEXT = 64 * MIB  # YAML, a policy, an article, Python
LARGEST_DATA = 1024 * MIB  # a SQL script, a CSV file, a JSON document
LONGEST_LINE = 64 * MIB  # in a JSON Lines file that is larger than that, or is read from a pipe
LARGEST_SUITE = 1024 * MIB  # a suite's folder that is sent to a cluster, before compression

# The content of a file.
DEEPEST = 100  # levels of YAML or JSON
MOST_VALUES = 2_000_000  # in a YAML file, with its aliases expanded
LONGEST_NUMBER = 100  # characters; a longer unquoted value is text

# An attempt.
LONGEST_ARGUMENTS = 4 * MIB  # of one call, as JSON in UTF-8
DEEPEST_ARGUMENTS = 64  # well below the limit for files, so that any attempt's export can be imported
LONGEST_RESULT = 16 * MIB  # characters
LONGEST_REPLY = 16 * MIB  # from an agent that is a command or a web service
MOST_QUESTIONS = 50  # the scripted user answers this many questions of one message
LONGEST_SERVER_MESSAGE = 256 * MIB  # from an MCP server, which may report its whole database

# Requests to our servers, in bytes.
LONGEST_REQUEST = 16 * MIB  # to an attempt's MCP address
LONGEST_MESSAGE = 1 * MIB  # to `serve`
LARGEST_BATCH = 128  # calls in one step of `serve`
LONGEST_PROXY_REQUEST = 64 * MIB  # to `tb mcp-start`; it may hold a whole initial state
MOST_PROXY_SESSIONS = 1024  # open at once


def in_mib(size: int) -> str:
    return f"{size // MIB:,} MiB"


def is_deeper(value: Any, levels: int) -> bool:
    """Return whether parsed JSON is nested more than `levels` deep. Recursion is avoided, since it could overflow."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(levels):
        if not level:
            break
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
    return bool(level)
