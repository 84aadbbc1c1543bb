"""Publish what the author of a plug-in needs. docs/plugins.md shows how to use it."""

from stategrade.core.attempt import Check, Transcript, Verdict
from stategrade.core.changes import Change, ForeignKey, Row, Table
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Call, Message, Note
from stategrade.core.fallback_tool import FallbackTool
from stategrade.core.protocols import (
    AcceptedOutcome,
    AuditInfo,
    DatabaseAddress,
    EndSignal,
    Judge,
    Sandbox,
    SuiteCapabilities,
    SuiteRuntime,
    TaskContent,
)
from stategrade.core.task import HistoryMessage, Limits, SayStep, ToolStep, UserBrief
from stategrade.episode.episode import OpeningUser, User, UserTurn
from stategrade.episode.playback import replay_in_sandbox
from stategrade.episode.state import AttemptState
from stategrade.episode.users.setup import UserSetup
from stategrade.results.exchange.entries import Entry
from stategrade.results.exchange.formats import Importer
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.sandbox.clock.database_clock import get_held_time
from stategrade.sandbox.containment.addresses import Endpoint
from stategrade.sandbox.containment.redirects import Redirect, RedirectRequest, resolve_host
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.source.names import FileNames, SourceNames, UrlNames
from stategrade.sandbox.source.ownership import RunProcesses
from stategrade.sandbox.source.shim.hooks import Target
from stategrade.sandbox.stores.base import DatabaseInstance, DeclaredTable, RowsRejected, StartRows, Store
from stategrade.sandbox.stores.differences import DifferenceInstance
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest
from stategrade.sandbox.stores.listing import SimpleInstance
from stategrade.sandbox.stores.simple import SimpleStore
from stategrade.suites.formats import FormatOption, FormatPlugin, LoadRequest, Reserved
from stategrade.suites.loader import build_suite
from stategrade.suites.own_runtime import SimpleRuntime
from stategrade.suites.store_contract import check_store

__all__ = [
    "AcceptedOutcome",
    "AttemptState",
    "AuditInfo",
    "BadInput",
    "Call",
    "Change",
    "Check",
    "DatabaseAddress",
    "DatabaseInstance",
    "DeclaredTable",
    "DifferenceInstance",
    "EndSignal",
    "Endpoint",
    "Entry",
    "FallbackTool",
    "FileNames",
    "ForeignKey",
    "FormatOption",
    "FormatPlugin",
    "GuardedSource",
    "HistoryMessage",
    "Importer",
    "InfrastructureError",
    "Judge",
    "Limits",
    "LoadRequest",
    "Message",
    "Note",
    "OpeningUser",
    "Redirect",
    "RedirectRequest",
    "Reserved",
    "Row",
    "RowsRejected",
    "RunInfo",
    "RunProcesses",
    "Sandbox",
    "SayStep",
    "SimpleInstance",
    "SimpleRuntime",
    "SimpleStore",
    "SourceNames",
    "StartRows",
    "Store",
    "StoreKind",
    "StoreRequest",
    "SuiteCapabilities",
    "SuiteRuntime",
    "Table",
    "Target",
    "TaskContent",
    "TaskInfo",
    "ToolStep",
    "Transcript",
    "UrlNames",
    "User",
    "UserBrief",
    "UserSetup",
    "UserTurn",
    "Verdict",
    "build_suite",
    "check_store",
    "get_held_time",
    "replay_in_sandbox",
    "resolve_host",
]
