"""Declare the parameters of a function that takes them as `**keywords`."""

from collections.abc import Callable, Sequence
from inspect import Parameter, signature


def set_parameters(function: Callable[..., object], parameters: Sequence[Parameter]) -> None:
    """Make `help()`, `inspect.signature` and Typer see these parameters."""
    declared = signature(function).replace(parameters=parameters)
    function.__signature__ = declared  # type: ignore[attr-defined]
    annotations = {parameter.name: parameter.annotation for parameter in parameters}
    function.__annotations__ = annotations | {"return": declared.return_annotation}
