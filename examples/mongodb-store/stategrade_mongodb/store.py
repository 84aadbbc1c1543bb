"""Copy a MongoDB database for each attempt, on the same server, and drop the copies that killed runs left."""

import hashlib
import re
import secrets
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import count
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from bson import ObjectId, decode_all, json_util
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import PyMongoError, WriteError

from stategrade.plugins import (
    BadInput,
    DatabaseAddress,
    DifferenceInstance,
    GuardedSource,
    Row,
    RowsRejected,
    SimpleStore,
    StartRows,
    StoreKind,
    StoreRequest,
)
from stategrade_mongodb.comparison import Original, read_batches, split_documents
from stategrade_mongodb.documents import Fields
from stategrade_mongodb.relay import MongoNames

_NOT_OF_AN_INDEX = ("name", "v", "ns", "background")  # these do not change what it does
_URL_VARIABLES = ("MONGODB_URI", "MONGODB_URL", "MONGO_URI", "MONGO_URL")


class MongoStore(SimpleStore):
    real_clock_in = "MongoDB"

    def __init__(self, request: StoreRequest) -> None:
        self._url = urlsplit(request.location)
        if not (name := unquote(self._url.path[1:])):
            raise BadInput("a MongoDB URL has to name its database, as in mongodb://localhost:27017/shop")
        if "," in self._url.netloc.rpartition("@")[2]:
            raise BadInput("a MongoDB URL has to name one server; give the primary, with ?directConnection=true")
        # A user sees only their own connections, so they can tell only of their own runs whether those are alive.
        self._user = f"stategrade_{hashlib.sha256((self._url.username or '').encode()).hexdigest()[:8]}"
        self._run, self._numbers = f"{self._user}_{secrets.token_hex(6)}", count(1)
        self._client: MongoClient[Row] = MongoClient(
            request.location,
            appname=self._run,
            tz_aware=True,
            uuidRepresentation="standard",
            datetime_conversion="DATETIME_AUTO",
            readPreference="primary",
            serverSelectionTimeoutMS=10_000,
            minPoolSize=1,  # this connection shows that the run is alive
        )
        weakref.finalize(self, self._client.close)
        self._source_db = self._client[name]
        super().__init__(request)

    @cached_property
    def _originals(self) -> dict[str, Original]:
        return {name: Original(batches) for name, batches in _read_collections(self._source_db).items()}

    @cached_property
    def _fields(self) -> Fields:
        documents = {name: self._decode(b"".join(original.blocks)) for name, original in self._originals.items()}
        return Fields(documents, self.request.types)

    def read_source(self) -> Mapping[str, Any]:
        return {
            name: [row for block in original.blocks for row in self._convert(name, block)]
            for name, original in self._originals.items()
        }

    def list_changed_tables(self) -> list[str]:
        return [name for name, sides in self._compare(self._source_db).items() if any(sides)]

    def describe_source(self) -> GuardedSource:
        return GuardedSource(MongoNames(self.request.location))

    def describe_tables(self) -> Mapping[str, Mapping[str, Any]]:
        return self._fields.tables

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        self._drop_leftovers()
        yield {}

    @contextmanager
    def make_copy(self, start: StartRows) -> Iterator[DifferenceInstance]:
        copy = self._client[f"{self._run}_{next(self._numbers)}"]
        try:
            for collection in _list_collections(self._source_db):
                self._copy_collection(collection, copy)
            self._add_start_rows(start, copy)
            differences, definitions = partial(self._list_differences, copy), partial(_list_definitions, copy)
            yield DifferenceInstance(self, differences, self._locate(copy), definitions)
        finally:
            self._client.drop_database(copy)

    def _compare(self, database: Database[Row]) -> dict[str, tuple[bytes, bytes]]:
        found = dict.fromkeys(self._originals, ()) | _read_collections(database)
        return {name: self._originals.get(name, Original()).compare(batches) for name, batches in found.items()}

    def _list_differences(self, copy: Database[Row]) -> tuple[dict[str, list[Row]], dict[str, list[Row]]]:
        removed, added = {}, {}
        for name, (before, after) in self._compare(copy).items():
            removed[name], added[name] = self._convert(name, before), self._convert(name, after)
        return removed, added

    def _decode(self, data: bytes) -> list[Row]:
        return decode_all(data, self._client.codec_options)

    def _convert(self, collection: str, data: bytes) -> list[Row]:
        return [self._fields.to_json((collection,), document) for document in self._decode(data)]

    def _copy_collection(self, collection: Mapping[str, Any], copy: Database[Row]) -> None:
        """Copy a view, or a collection with its validator, collation and indexes."""
        name, options = collection["name"], collection["options"]
        copy.command({"create": name, **_drop_expiry(options)})
        if collection["type"] == "view":
            return
        source, is_validated = self._source_db[name], "validator" in options
        if collection["type"] == "collection" and not options.get("capped"):  # the server can copy these by itself
            bypass = {"bypassDocumentValidation": True} if is_validated else {}
            source.aggregate([{"$out": {"db": copy.name, "coll": name}}], **bypass)
        elif documents := [RawBSONDocument(raw) for raw in split_documents(b"".join(read_batches(source)))]:
            copy[name].insert_many(documents, bypass_document_validation=is_validated or None)
        if indexes := [_drop_expiry(index) for index in source.list_indexes() if _is_secondary(index)]:
            copy.command({"createIndexes": name, "indexes": indexes})

    def _add_start_rows(self, start: StartRows, copy: Database[Row]) -> None:
        for name, rows in start.items():
            for position, row in enumerate(rows):
                key = ObjectId(hashlib.sha256(f"{name} {position}".encode()).digest()[:12])  # the same in each copy
                try:
                    copy[name].insert_one({"_id": key} | self._fields.to_bson((name,), row))
                except (ValueError, WriteError) as error:
                    raise RowsRejected(str(error).partition(", full error")[0]) from None

    def _locate(self, copy: Database[Row]) -> DatabaseAddress:
        query = self._url.query
        if self._url.username and not re.search("auth(source|mech)", query, re.I):
            query = f"{query}&authSource={quote(self._source_db.name)}".lstrip("&")  # the user stays where it is
        url = self._url._replace(path=f"/{copy.name}", query=query).geturl()
        return DatabaseAddress(url, driver_variables=dict.fromkeys(_URL_VARIABLES, url), name=copy.name)

    def _drop_leftovers(self) -> None:
        """Drop the copies of this user's runs that no longer have a connection."""
        names = self._client.list_database_names()  # first, so that a run that starts meanwhile is not among them
        try:
            connections = self._client.admin.aggregate([{"$currentOp": {"idleConnections": True}}])
            alive = {connection.get("appName") for connection in connections}
        except PyMongoError:  # a hosted server may not tell
            return
        for name in names:
            if (match := re.fullmatch(rf"({self._user}_[0-9a-f]{{12}})_\d+", name)) and match[1] not in alive:
                self._client.drop_database(name)


def _list_collections(database: Database[Row]) -> list[Mapping[str, Any]]:
    found = (each for each in database.list_collections() if not each["name"].startswith("system."))
    return sorted(found, key=lambda each: each["name"])


def _read_collections(database: Database[Row]) -> dict[str, Iterable[bytes]]:
    names = [each["name"] for each in _list_collections(database) if each["type"] != "view"]
    return {name: read_batches(database[name]) for name in names}


def _list_definitions(database: Database[Row]) -> dict[tuple[str, str], str]:
    """Return the views, the indexes, and each collection's options, such as its validator."""
    found = {}
    for collection in _list_collections(database):
        name, options = collection["name"], collection["options"]
        if collection["type"] == "view":
            found[name, "view"] = options
            continue
        if options:
            found[name, "options"] = options
        for index in filter(_is_secondary, database[name].list_indexes()):
            settings = {setting: index[setting] for setting in sorted(index) if setting not in _NOT_OF_AN_INDEX}
            found[name, f"index {index['name']}"] = settings
    return {key: json_util.dumps(definition) for key, definition in found.items()}


def _is_secondary(index: Mapping[str, Any]) -> bool:
    return index["name"] != "_id_" and not index.get("clustered")


def _drop_expiry(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out a time to live. The server would delete by the real clock, and the agent would be blamed."""
    return {name: value for name, value in options.items() if name != "expireAfterSeconds"}


KIND = StoreKind(MongoStore)
