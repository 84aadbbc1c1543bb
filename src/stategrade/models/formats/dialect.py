"""Describe how one server's requests differ from the usual form of their wire format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

SchemaForm = Literal[
    "as given",
    "portable",  # one plain object, with no references
    "gemini",  # Gemini's subset of that, which every other provider also accepts
    "ollama",  # the few keywords that Ollama passes on to its model
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """These are the options of the request builders. A builder ignores the options of the other formats."""

    # Every format
    path: str | None = None  # of the route, instead of the format's own
    request_fields: Mapping[str, Any] = field(default_factory=dict)  # added to each request; None removes a field
    schema_form: SchemaForm = "portable"
    escape_argument_names: bool = False  # for a provider that refuses names such as `$filter`
    schema_fields: Mapping[str, Any] = field(default_factory=dict)  # added to each tool's schema
    parallel_tool_calls: bool | None = None  # None leaves it to the provider
    takes_parallel_tool_calls: bool = True

    # Chat completions and Messages
    automatic_caching: bool = False  # ask Anthropic to place the cache breakpoint itself
    join_system_messages: bool = False

    # Chat completions and Responses
    mark_shared_prefix: bool = False  # since GPT-5.6, OpenAI caches a prefix only up to a breakpoint

    # Responses and Messages
    tool_fields: Mapping[str, Any] | None = None  # added to each tool's definition, instead of the format's own

    # Chat completions
    max_tokens_field: str = "max_completion_tokens"
    foreign_call_fields: Mapping[str, Any] = field(default_factory=dict)  # added to calls that the model did not make
    send_cache_key: bool = False
    vary_seed: bool = True  # with one seed for all attempts, each would be a copy of the first

    # Responses
    system_role: str = "system"
    send_only_new_items: bool = False  # the server must store its responses for this
    keep_reasoning: bool = True  # in the transcript; it always goes back to the provider

    # Messages
    cache_breakpoints: bool = True
    results_as_blocks: bool = False  # send a tool's result as a text block, with no `is_error`
