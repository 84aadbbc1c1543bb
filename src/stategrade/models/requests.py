"""Build a model's requests from its settings, and adapt them to what its server refuses.

Only what was chosen by default is adapted. A setting that the user gave is always sent.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from stategrade.core.attempt import Role, SettingInForce
from stategrade.core.protocols import ToolSpec
from stategrade.models.conversation import Conversation, FieldPath, Json, Reply, without_none
from stategrade.models.errors import ProviderError
from stategrade.models.formats.chat import ChatConversation
from stategrade.models.formats.converse import ConverseConversation
from stategrade.models.formats.messages import DEFAULT_MAX_TOKENS, MessagesConversation
from stategrade.models.formats.responses import ResponsesConversation
from stategrade.models.providers import Api
from stategrade.models.spec import ModelSpec

logger = logging.getLogger(__name__)

_FORMATS: dict[Api, type[Conversation]] = {
    "chat": ChatConversation,
    "responses": ResponsesConversation,
    "messages": MessagesConversation,
    "converse": ConverseConversation,
}
_DEFAULT_TEMPERATURES: dict[Role, float] = {"user": 0.3, "judge": 0.0, "safeguard": 0.0}
_OPTIONAL_FIELDS = ("cache_control", "include", "prompt_cache_key")
# The effort comes last, because the refusal of another setting may mention reasoning.
_SETTINGS = ("temperature", "top_p", "max_tokens", "reasoning_effort")
# These match the dotted name of a request's field. Every server has its own switches for reasoning.
_REASONING_FIELD = re.compile(r"reason|think|effort", re.IGNORECASE)
_EFFORT_FIELD = re.compile(r"(effort|thinking_?level)$", re.IGNORECASE)
_DISPLAY_FIELD = re.compile(r"summary|display|exclude|include|format|binding", re.IGNORECASE)


class RequestBuilder:
    """This builds all requests of one model in one role, so what one attempt learns holds for the others."""

    def __init__(self, spec: ModelSpec, role: Role) -> None:
        self._spec = spec
        self._role = role
        self._api = spec.api
        self._dialect = spec.dialect
        self._given = {*spec.settings.extra, *spec.settings.model_fields_set} - spec.suite_defaults
        self._values: dict[str, Any] = {name: getattr(spec.settings, name) for name in _SETTINGS}
        takes_temperature = spec.family.takes_temperature(spec.settings.reasoning_effort)
        if takes_temperature and "temperature" not in spec.settings.model_fields_set:
            self._values["temperature"] = _DEFAULT_TEMPERATURES.get(role)
        self.has_been_answered = False
        self._dropped: set[str] = set()
        self._needs_one_system_message = False

    def start_conversation(self, system: Sequence[str], tools: Sequence[ToolSpec], seed: int) -> Conversation:
        return _FORMATS[self._api](self._spec, system, tools, seed)

    def prepare(self, conversation: Conversation) -> Conversation:
        """Return the conversation in the form that the server has turned out to need."""
        if self._needs_one_system_message and conversation.system:
            conversation.system = ["\n\n".join(conversation.system)]
        if self._api == "responses" and isinstance(conversation, ChatConversation):
            conversation = ResponsesConversation.continue_chat(conversation)
        if conversation.dialect != self._dialect:
            conversation.use_dialect(self._dialect)
        return conversation

    def build(self, conversation: Conversation) -> Json:
        request = {**conversation.build_request(), **conversation.dialect.request_fields}
        for name, path in conversation.setting_fields.items():
            if self._values[name] is not None and name not in self._dropped:
                set_field(request, path, self._values[name])
        request = conversation.complete_settings(request)
        for key, value in self._spec.settings.extra.items():
            built = request.get(key)
            request[key] = built | value if isinstance(built, dict) and isinstance(value, dict) else value
        for name in self._dropped.intersection(_OPTIONAL_FIELDS):
            request.pop(name, None)
        return without_none(request)

    # Adapting

    def adapt(self, error: ProviderError, conversation: Conversation, request: Json) -> bool:
        """Change all further requests to avoid this error, if that is possible. Return whether it was."""
        if error.wants_one_system_message and len(conversation.system) > 1:
            self._needs_one_system_message = True
            return True
        if error.kind not in ("misconfigured", "rejected"):
            return False
        if error.needs_responses_api and isinstance(conversation, ChatConversation) and self._spec.may_use_responses:
            self._api = "responses"
            return True
        return self._change_dialect(error, conversation) or self._drop_default(error, conversation, request)

    def _change_dialect(self, error: ProviderError, conversation: Conversation) -> bool:
        used = conversation.dialect
        is_chat = isinstance(conversation, ChatConversation)
        if used.mark_shared_prefix and error.is_about_parameter("prompt_cache_breakpoint"):
            self._dialect = replace(self._dialect, mark_shared_prefix=False)
        elif is_chat and conversation.tools and used.schema_form == "portable" and error.refuses_schema:
            # A gateway's alias hid whose model this is.
            self._dialect = replace(self._dialect, schema_form="gemini")
        elif is_chat and used.max_tokens_field == "max_tokens" and error.is_about_parameter("max_completion_tokens"):
            self._dialect = replace(self._dialect, max_tokens_field="max_completion_tokens")
        elif (
            used.parallel_tool_calls is not None
            and "parallel_tool_calls" in self._spec.suite_defaults
            and error.is_about_parameter("parallel_tool_calls")
        ):
            self._dialect = replace(self._dialect, parallel_tool_calls=None)
            self._drop("parallel_tool_calls")
        else:
            return False
        return True

    def _drop_default(self, error: ProviderError, conversation: Conversation, request: Json) -> bool:
        candidates = [name for name in _OPTIONAL_FIELDS if name in request]
        for name in _SETTINGS:
            value = self._values[name]
            # Once a setting has worked, an error that mentions it has another cause.
            is_in_doubt = not self.has_been_answered or name in self._dropped
            if is_in_doubt and value is not None and _get_field(request, conversation.setting_fields[name]) == value:
                candidates.append(name)
        for name in candidates:
            if name not in self._given and error.is_about_parameter(name):
                # If `extra` puts it back, then the user gave it after all.
                path = conversation.setting_fields.get(name, (name,))
                if _get_field(self._spec.settings.extra, path) is None:
                    self._drop(name)
                    return True
        return False

    def _drop(self, name: str) -> None:
        if name not in self._dropped and name not in _OPTIONAL_FIELDS:
            logger.warning("the %s, %s, takes no %s, so it runs at its own default", self._role, self._spec.name, name)
        self._dropped.add(name)

    # Reporting

    @cached_property
    def planned_settings(self) -> dict[str, SettingInForce]:
        """Return the settings of the first request, read from a request so that `extra` counts too."""
        unadapted = RequestBuilder(self._spec, self._role)
        conversation = unadapted.start_conversation([], [], 0)
        conversation.add_user("Hello.")
        request = unadapted.build(conversation)
        settings = {}
        for name, path in conversation.setting_fields.items():
            value = _get_field(request, path)
            if isinstance(value, str | int | float):
                is_extra = _get_field(self._spec.settings.extra, path) is not None
                settings[name] = SettingInForce(value, "user" if is_extra else self._find_chooser(name))
            elif name != "top_p":
                settings[name] = self._get_provider_default(name)
        settings |= self._read_reasoning_switches(request, conversation.setting_fields["reasoning_effort"])
        parallel = self._spec.settings.extra.get("parallel_tool_calls", self._spec.dialect.parallel_tool_calls)
        if isinstance(parallel, bool):
            settings["parallel_tool_calls"] = SettingInForce(parallel, self._find_chooser("parallel_tool_calls"))
        return settings

    def _read_reasoning_switches(self, request: Json, effort_path: FieldPath) -> dict[str, SettingInForce]:
        """Return the other fields that control reasoning. With any of them, the model's default effort is void."""
        fields = {
            name: SettingInForce(value, "stategrade" if _get_field(self._spec.settings.extra, path) is None else "user")
            for path, value in _list_values(request)
            if path != effort_path
            and _REASONING_FIELD.search(name := ".".join(path))
            and not _DISPLAY_FIELD.search(name)
        }
        if fields and _get_field(request, effort_path) is None:
            effort = next(filter(_EFFORT_FIELD.search, fields), None)
            fields["reasoning_effort"] = fields.pop(effort) if effort else SettingInForce(None, "provider")
        return fields

    def find_changed_settings(self, reply: Reply | None) -> dict[str, SettingInForce] | None:
        """Return the settings of a reply that were not the planned ones, or None if there are none."""
        changed = {name: self._get_provider_default(name) for name in self._dropped.difference(_OPTIONAL_FIELDS)}
        if "max_tokens" in changed and self._api == "messages":
            changed["max_tokens"] = SettingInForce(DEFAULT_MAX_TOKENS, "stategrade")
        if (
            reply is not None
            and isinstance(reply.effort, str)
            and reply.effort != (self.planned_settings | changed)["reasoning_effort"].value
        ):
            changed["reasoning_effort"] = SettingInForce(reply.effort, "provider")
        return changed or None

    def _find_chooser(self, name: str) -> Literal["user", "suite", "stategrade"]:
        return "user" if name in self._given else "suite" if name in self._spec.suite_defaults else "stategrade"

    def _get_provider_default(self, name: str) -> SettingInForce:
        return SettingInForce(self._spec.family.default_effort if name == "reasoning_effort" else None, "provider")


def set_field(request: Json, path: FieldPath, value: object) -> None:
    """Set a field of a request. The objects around it are copied, since they may belong to the settings."""
    key, *rest = path
    if rest:
        request[key] = dict(request.get(key) or {})
        set_field(request[key], tuple(rest), value)
    else:
        request[key] = value


def _list_values(fields: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str | int | float]]:
    """Yield each plain value of a request with its path. Lists, such as the messages, are left out."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _list_values(value, (*path, str(key)))
        elif isinstance(value, str | int | float):
            yield (*path, str(key)), value


def _get_field(request: Json, path: FieldPath) -> object:
    value: object = request
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
