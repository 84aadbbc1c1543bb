"""`stategrade.__all__`, and the members of every type that it leads to, a promise a line."""

import dataclasses
import dis
import inspect
import types
import typing

import stategrade

# Some types have members that are only for the package's own modules, as docs/python.md says.
ONLY = {
    "Suite": {"name", "tasks"},
    "Task": {"id", "request", "policy", "domain", "tags"},
    "Tool": (),
    "Workflow": (),
    "Message": {"role", "text", "type"},
    "Call": {"tool", "arguments", "result", "error", "changes", "by_user", "type"},
    "ToolResult": {"text", "error", "changes", "json"},
    "ToolSpec": {
        "name",
        "description",
        "parameters",
        "irreversible",
        "ends_conversation",
        "for_openai",
        "for_anthropic",
    },
}
PRIVATE = {"Attempt": {"answers", "appearance", "native", "only_generated_ids", "reward"}}
CONSTRUCTED = {"ToolResult": 2, "ToolSpec": 3}  # by a user's safeguard, with so many arguments in order


def entries():
    reached = {}
    for name in stategrade.__all__:
        value = getattr(stategrade, name)
        yield f"stategrade.{name}"
        if isinstance(value, type):
            reached[value] = None
        else:
            yield from _function(name, value, reached)
    done = set()
    while waiting := [kind for kind in reached if kind not in done]:
        done.update(waiting)
        for kind in waiting:
            yield from _members(kind, reached)


def _members(kind, reached):
    owner, hints = kind.__name__, typing.get_type_hints(kind)
    if issubclass(kind, BaseException):
        yield f"{owner} is an {kind.__base__.__name__}"
    if owner in CONSTRUCTED:
        yield f"{owner}({', '.join(field.name for field in dataclasses.fields(kind)[: CONSTRUCTED[owner]])})"
    for name in {*hints, *vars(kind), *_set_in_init(kind)} - PRIVATE.get(owner, set()):
        if name.startswith("_") or name not in ONLY.get(owner, [name]):
            continue
        member, label = vars(kind).get(name), f"{owner}.{name}"
        if inspect.isfunction(member):
            yield from _function(label, member, reached)
        elif isinstance(member, property):
            yield from _typed(label, typing.get_type_hints(member.fget)["return"], reached)
        else:
            yield from _typed(label, hints[name], reached) if name in hints else [label]


def _set_in_init(kind):
    init = vars(kind).get("__init__")
    steps = dis.get_instructions(init) if inspect.isfunction(init) else ()
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


def _function(label, function, reached):
    """An optional keyword has a line of its own, so that adding one changes no other."""
    hints, shown = typing.get_type_hints(function), []
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self":
            continue
        text = f"{name}: {_text(hints[name], reached)}"
        text += f" = {parameter.default!r}" * (parameter.default is not parameter.empty)
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty:
            yield f"{label}(*, {text})"
        else:
            marks = {
                "POSITIONAL_ONLY": "{}, /",
                "VAR_POSITIONAL": "*{}",
                "VAR_KEYWORD": "**{}",
                "KEYWORD_ONLY": "*, {}",
            }
            shown.append(marks.get(parameter.kind.name, "{}").format(text))
    waits = " async" * inspect.iscoroutinefunction(function)
    yield f"{label}({', '.join(shown)}){waits} -> {_text(hints['return'], reached)}"


def _typed(label, hint, reached):
    """So has each value of a choice."""
    options = typing.get_args(hint) if _is_union(hint) else [hint]
    if any(typing.get_origin(option) is typing.Literal for option in options):
        return [f"{label} may be {value!r}" for option in options for value in typing.get_args(option) or [None]]
    return [f"{label}: {_text(hint, reached)}"]


def _is_union(hint):
    return typing.get_origin(hint) in (typing.Union, types.UnionType)


def _text(hint, reached):
    """The same in every version of Python, and without the private modules' names."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, list):
        return f"[{', '.join(_text(part, reached) for part in hint)}]"
    if _is_union(hint):
        return " | ".join(sorted(_text(part, reached) for part in parts))
    if origin is not None:
        return _text(origin, reached) + _text(list(parts), reached)
    if isinstance(hint, type) and hint.__module__.startswith("stategrade."):
        reached[hint] = None
    return {type(None): "None", ...: "..."}.get(hint) or getattr(hint, "__name__", None) or repr(hint)
