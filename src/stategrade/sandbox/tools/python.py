"""Offer Python functions as tools: describe their parameters, validate arguments and format results."""

import inspect
import json
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from stategrade.core.errors import ToolError
from stategrade.core.protocols import ToolSpec
from stategrade.sandbox.services.request import Services
from stategrade.sandbox.stores.composite import CompositeDatabase
from stategrade.sandbox.stores.database import Database

P = ParamSpec("P")
R = TypeVar("R")

_PLAIN_TYPES = (type(None), bool, int, float, str)


@overload
def tool(function: Callable[P, R], /) -> Callable[P, R]: ...


@overload
def tool(
    *, irreversible: bool = False, user: bool = False, ends_conversation: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...


def tool(
    function: Any = None, /, *, irreversible: bool = False, user: bool = False, ends_conversation: bool = False
) -> Any:
    """Offer a function to the agent. Its name, docstring and annotations describe it.

    A `Database` and `Services` are passed in. A parameter with the name of one of the suite's `databases` gets that.
    With `user=True` it belongs to the simulated user, and the agent can neither see nor call it. With
    `ends_conversation=True`, a call that succeeds ends the conversation.
    """
    if function is None:
        return lambda function: Tool(function, irreversible, user, ends_conversation)
    return Tool(function, irreversible, user, ends_conversation)


class Tool(Generic[P, R]):
    """This wraps a function that agents may call. Other tools can still call it directly."""

    def __init__(
        self, function: Callable[P, R], irreversible: bool, user: bool = False, ends_conversation: bool = False
    ) -> None:
        update_wrapper(self, function)
        self._function, self._irreversible, self._user = function, irreversible, user
        self._ends_conversation = ends_conversation
        self._first: Tool[..., Any] | None = None

    @property
    def name(self) -> str:
        return self._function.__name__

    def reuse_validator_of(self, first: "Tool[..., Any]") -> "Tool[P, R]":
        """Reuse the validator from an earlier import of the same tool, if possible.

        Building one takes a millisecond.
        """
        if first is not self:
            self._first = first
        return self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    @cached_property
    def spec(self) -> ToolSpec:
        parameters = self._signature[1].model_json_schema(schema_generator=_WithoutTitles)
        del parameters["title"]
        description = inspect.getdoc(self._function) or ""
        return ToolSpec(self.name, description, parameters, self._irreversible, self._ends_conversation, self._user)

    async def run(self, db: Database, arguments: dict[str, Any], services: Services | None = None) -> Any:
        """Validate the arguments and call the function. Raises `ToolError` for bad arguments."""
        passed_in, model = self._signature
        try:
            checked = model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
            raise ToolError(f"Bad arguments. {'; '.join(problems)}") from None
        values = {str(field.alias): getattr(checked, name) for name, field in model.model_fields.items()}
        function: Callable[..., Any] = self._function
        named = db.by_name if isinstance(db, CompositeDatabase) else {}
        for name, kind in passed_in.items():
            values[name] = (services or Services()) if kind is Services else named.get(name, db)
        result = function(**values)
        return await result if inspect.isawaitable(result) else result

    @cached_property
    def _declared(self) -> tuple[dict[str, Any], list[inspect.Parameter]]:
        hints = get_type_hints(self._function, include_extras=True)
        hints.pop("return", None)
        return hints, list(inspect.signature(self._function).parameters.values())

    def _has_same_signature(self, other: "Tool[..., Any]") -> bool:
        """Return whether both tools have the same signature, so that they can share a validator.

        A class that the suite defines is a different class in each import, and a default that is an object may hold
        state.
        """
        (hints, parameters), (others_hints, others) = self._declared, other._declared
        return (
            hints == others_hints
            and all(p.default is p.empty or type(p.default) in _PLAIN_TYPES for p in parameters)
            and [(p.name, p.default) for p in parameters] == [(p.name, p.default) for p in others]
        )

    @cached_property
    def _signature(self) -> tuple[dict[str, Any], type[BaseModel]]:
        """Return the types of the `Database` and `Services` parameters, and a pydantic model of the others."""
        if self._first is not None and self._has_same_signature(self._first):
            return self._first._signature
        hints, parameters = self._declared
        passed_in: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        for position, parameter in enumerate(parameters):
            name = parameter.name
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {name} cannot be passed by name")
            if hints.get(name) in (Database, Services) or (name == "db" and name not in hints):
                passed_in[name] = hints.get(name, Database)
            else:
                # With an alias, an argument may have any name, even one that pydantic reserves.
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"argument_{position}"] = (Annotated[hints.get(name, Any), Field(alias=name)], default)
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        return passed_in, create_model(self.name, __config__=config, **fields)


def format_result(result: Any) -> str:
    """Format a tool's return value as the text that the agent sees."""
    if isinstance(result, str):
        return result
    return json.dumps(to_jsonable_python(result, bytes_mode="hex"), ensure_ascii=False)


def reports_error(text: str, error_key: str | None) -> bool:
    """Return whether a result is an error object, which some tools return instead of raising."""
    if error_key is None or json.dumps(error_key, ensure_ascii=False) not in text:
        return False
    try:
        result = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(result, dict) and bool(result.get(error_key))


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False
