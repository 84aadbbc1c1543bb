"""Publish what the author of a plug-in needs. docs/plugins.md shows how to use it."""

from stategrade.core.changes import Change, ForeignKey, Row, Table
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.clock.database_clock import get_held_time
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.source.names import FileNames, SourceNames, UrlNames
from stategrade.sandbox.source.ownership import RunProcesses
from stategrade.sandbox.source.shim.hooks import Target
from stategrade.sandbox.stores.base import DatabaseInstance, DeclaredTable, RowsRejected, StartRows, Store
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest
from stategrade.sandbox.stores.listing import SimpleInstance
from stategrade.sandbox.stores.simple import SimpleStore
from stategrade.suites.store_contract import check_store

__all__ = [
    "BadInput",
    "Change",
    "DatabaseAddress",
    "DatabaseInstance",
    "DeclaredTable",
    "FileNames",
    "ForeignKey",
    "GuardedSource",
    "InfrastructureError",
    "Row",
    "RowsRejected",
    "RunProcesses",
    "SimpleInstance",
    "SimpleStore",
    "SourceNames",
    "StartRows",
    "Store",
    "StoreKind",
    "StoreRequest",
    "Table",
    "Target",
    "UrlNames",
    "check_store",
    "get_held_time",
]
