"""Wrap the methods that a store plug-in wrote, so that a crash or a wrong result is an error that names it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from stategrade.core.changes import Change, Row, Table
from stategrade.core.errors import Party, ToolError, blame_plugin
from stategrade.core.plugin_values import require_instance, validate_returned
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.stores.base import DatabaseInstance, RowsRejected, Store

# Each method, with the type of its result. None stands for a result that is not plain data, or that nobody reads.
_STORE_METHODS: dict[str, Any] = {
    "describe_source": None,
    "sample": list[Any],
    "count_available_copies": int | None,
    "count_copies_on_disk": int | None,
    "compute_pin": str,
    "use_code": None,
}
_INSTANCE_METHODS: dict[str, Any] = {
    "mark_start": None,
    "collect_changes": list[Change],
    "net_changes": list[Change],
    "rows": list[Row],
    "first_rows": list[Row],
    "next_key": int,
    "default_values": list[Any],
    "normalize_values": Row,
    "apply_changes": None,
    "find_alternative_changes": list[Change] | None,
    "watch_keys": None,
    "find_assigned_keys": None,
    "has_spare_connections": bool,
    "advise_on_error": str,
    "advise_on_outage": str | None,
}


def add_validation(store: Store) -> Store:
    """Wrap a plug-in's store in place, and each copy that it makes. Call this in `blame_plugin`."""
    if not _is_from_plugin(type(require_instance(store, Store))):
        return store
    plugin = f"the store plug-in {type(store).__name__}"
    store.tables = validate_returned(store.tables, Mapping[str, Table])
    store.digest = validate_returned(store.digest, str)

    def wrap_copy(copy: DatabaseInstance) -> DatabaseInstance:
        validate_returned(require_instance(copy, DatabaseInstance).address, DatabaseAddress | None)
        _wrap_methods(copy, _INSTANCE_METHODS, plugin, "sandbox")
        for name in _list_plugin_methods(copy, ("transaction", "reading")):
            _wrap_context(copy, name, plugin, "sandbox", lambda database: database)
        return copy

    _wrap_methods(store, _STORE_METHODS, plugin, None)
    _wrap_context(store, "running", plugin, None, partial(validate_returned, expected=dict[str, str]))
    _wrap_context(store, "copy", plugin, "sandbox", wrap_copy)
    return store


def _wrap_methods(owner: object, results: Mapping[str, Any], plugin: str, party: Party | None) -> None:
    def wrap(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with _blame(plugin, name, party):
                result = method(*arguments, **keywords)
                return result if results[name] is None else validate_returned(result, results[name])

        return call

    for name in _list_plugin_methods(owner, results):
        setattr(owner, name, wrap(name, getattr(owner, name)))


def _wrap_context(owner: object, name: str, plugin: str, party: Party | None, validate: Callable[[Any], Any]) -> None:
    """Blame the plug-in for entering and leaving a method's context, but not for what happens inside it."""
    method = getattr(owner, name)

    @contextmanager
    def enter(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        with ExitStack() as stack:
            with _blame(plugin, name, party):
                value = validate(stack.enter_context(method(*arguments, **keywords)))
            yield value
            with _blame(plugin, name, party):
                stack.close()

    setattr(owner, name, enter)


def _blame(plugin: str, method: str, party: Party | None) -> AbstractContextManager[None]:
    return blame_plugin(plugin, method, party, allowed=(RowsRejected, ToolError))


def _list_plugin_methods(owner: object, names: Collection[str]) -> list[str]:
    """Leave out the methods that are inherited from our own classes, and those that are wrapped already."""
    return [name for name in names if _is_from_plugin(getattr(owner, name))]


def _is_from_plugin(code: object) -> bool:
    return not str(getattr(code, "__module__", "")).startswith("stategrade.")
