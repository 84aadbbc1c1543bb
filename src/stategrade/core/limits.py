"""Define the limits on input. docs/limits.md states each limit, and what happens when it is exceeded."""

from typing import Any

MIB = 2**20

# Files, in bytes.
MAX_TEXT_SIZE = 64 * MIB  # YAML, a policy, an article, Python
MAX_DATA_SIZE = 1024 * MIB  # a SQL script, a CSV file, a JSON document
MAX_LINE_LENGTH = 64 * MIB  # in a JSON Lines file that is larger than that, or is read from a pipe
MAX_SUITE_SIZE = 1024 * MIB  # a suite's folder that is sent to a cluster, before compression

# The content of a file.
MAX_DEPTH = 100  # levels of YAML or JSON
MAX_YAML_VALUES = 2_000_000  # in a YAML file, with its aliases expanded
MAX_DATABASES = 16  # of one suite
MAX_NUMBER_LENGTH = 100  # characters; a longer unquoted value is text
MAX_RULES = 1_000  # of one task, with the texts of `says` and `never_says`
MAX_RULE_TEXT_LENGTH = 2_000  # characters
MAX_DRAFTS = 2_000  # that one `draft` command keeps in memory, audits and writes

# An application's OpenAPI document.
MAX_OPERATIONS = 10_000
MAX_SCHEMA_DEPTH = 8  # references inside each other that are written out
MAX_SCHEMA_SIZE = 2_000  # the schemas inside one parameter or body; past this, fewer references are written out

# An attempt.
MAX_ARGUMENTS_SIZE = 4 * MIB  # of one call, as JSON in UTF-8
MAX_ARGUMENTS_DEPTH = 64  # well below the limit for files, so that any attempt's export can be imported
MAX_RESULT_LENGTH = 16 * MIB  # characters
MAX_RESULT_MEDIA_SIZE = 64 * MIB  # the images, sounds and files of one result, in base64
MAX_IMAGE_SIZE = 5 * MIB  # in base64; a model is told of a larger image, and does not get it
MAX_FORMS = 20  # that a server puts to the user in one call
MAX_REPLY_SIZE = 16 * MIB  # from an agent that is a command or a web service
MAX_QUESTIONS = 50  # the scripted user answers this many questions of one message
MAX_SERVER_MESSAGE_SIZE = 256 * MIB  # from an MCP server, which may report its whole database
MAX_SERVICE_MESSAGE_SIZE = 16 * MIB  # one request or mail to a stand-in
MAX_SERVICE_ROWS = 10_000  # of one service
MAX_SERVICE_SIZE = 64 * MIB  # all the rows of one service
MAX_RESPONSE_SIZE = 16 * MIB  # from an application
MAX_REDIRECTS = 10  # that one call of an application's operation follows

# Requests to our servers, in bytes.
MAX_REQUEST_SIZE = 16 * MIB  # to an attempt's MCP address, or to its application
MAX_SERVE_MESSAGE_SIZE = 1 * MIB  # to `serve`
MAX_BATCH_CALLS = 128  # calls in one step of `serve`
MAX_PROXY_REQUEST_SIZE = 64 * MIB  # to `tb mcp-start`; it may hold a whole initial state
MAX_PROXY_SESSIONS = 1024  # open at once


def format_mib(size: int) -> str:
    return f"{size // MIB:,} MiB"


def exceeds_depth(value: Any, levels: int) -> bool:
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
