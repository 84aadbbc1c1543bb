"""Provide a run's search service: a real Typesense, or an embedded imitation of the routes that the servers call."""

import http.client
import json
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from stategrade.core.errors import BadInput
from stategrade.integrations.thinkingbox.launcher.search_client import TYPESENSE_PORT
from stategrade.sandbox.tools.knowledge import TextIndex

Json = dict[str, Any]

DEFAULT_ADDRESS = ("127.0.0.1", TYPESENSE_PORT)
EMBEDDED = "embedded keyword search"


@dataclass(frozen=True, slots=True)
class SearchService:
    address: tuple[str, int]
    name: str


@contextmanager
def open_search_service(choice: str) -> Iterator[SearchService]:
    """Find or start the search service. `choice` is `auto`, `embedded`, or the HOST:PORT of a Typesense."""
    if choice not in ("auto", "embedded"):
        host, _, port = choice.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise BadInput(f"--typesense is auto, embedded or HOST:PORT, not {choice!r}")
        if (found := _find_typesense((host, int(port)))) is None:
            raise BadInput(f"no Typesense answers at {choice}")
        yield found
    elif choice == "auto" and (found := _find_typesense(DEFAULT_ADDRESS)):
        yield found
    else:
        with EmbeddedTypesense() as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield SearchService(("127.0.0.1", server.server_port), EMBEDDED)
            finally:
                server.shutdown()


def _find_typesense(address: tuple[str, int]) -> SearchService | None:
    try:
        with closing(http.client.HTTPConnection(*address, timeout=2)) as connection:
            connection.request("GET", "/health")
            healthy = json.loads(connection.getresponse().read(1000)) == {"ok": True}
        return SearchService((socket.gethostbyname(address[0]), address[1]), "Typesense") if healthy else None
    except (OSError, ValueError, http.client.HTTPException):
        return None


class EmbeddedTypesense(ThreadingHTTPServer):
    """This class imitates Typesense on loopback, using keyword search."""

    request_queue_size = 1024

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.collections: dict[str, tuple[Json, list[Json]]] = {}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing. A server process drops its connection when it is ended, which is normal."""

    def answer(self, method: str, route: list[str], query: dict[str, str], body: Any) -> tuple[int, Json]:
        """Return the HTTP status and the JSON reply for one request."""
        match method, route:
            case "GET", ["health"]:
                return 200, {"ok": True}
            case "POST", ["collections"]:
                entry: tuple[Json, list[Json]] = (body, [])
                if self.collections.setdefault(body["name"], entry) is not entry:
                    return 409, {"message": f"A collection with name `{body['name']}` already exists."}
                return 201, body | {"num_documents": 0}
            case "POST", ["multi_search"]:
                return 200, {"results": [self._search(query | search) for search in body["searches"]]}
            case _, ["collections", name, *_] if name not in self.collections:
                return 404, {"message": "Not Found"}
            case "GET" | "DELETE", ["collections", name]:
                schema, documents = self.collections.pop(name) if method == "DELETE" else self.collections[name]
                return 200, schema | {"num_documents": len(documents)}
            case "POST", ["collections", name, "documents"]:
                documents = self.collections[name][1]
                documents.append({"id": str(len(documents))} | body)
                return 201, documents[-1]
            case "GET", ["collections", name, "documents", "search"]:
                return 200, self._search(query | {"collection": name})
        return 404, {"message": "Not Found"}

    def _search(self, search: Json) -> Json:
        if search.get("collection") not in self.collections:
            return {"code": 404, "error": "Not found."}
        documents = self.collections[search["collection"]][1]
        fields = [field.strip() for field in search.get("query_by", "text").split(",")]
        texts = tuple((str(d.get("source", "")), " ".join(str(d.get(f, "")) for f in fields)) for d in documents)
        scores = _score_documents(texts, search.get("q", ""))
        if search.get("q") == "*" or ("embedding" in fields and search.get("q")):
            # A semantic search ranks every document, however poor the match.
            scores |= {position: 0.0 for position in range(len(documents)) if position not in scores}
        sources = re.findall(r"source:=\s*(.+?)\s*(?:\|\||$)", search.get("filter_by", ""))
        hits: list[Json] = [
            {"document": documents[position], "highlights": [], "text_match": round(score * 1000)}
            | ({"vector_distance": round(1 / (1 + score), 6)} if "embedding" in fields else {})
            for position, score in scores.items()
            if not sources or documents[position].get("source") in sources
        ]
        page = int(search.get("per_page", 10))
        if "group_by" not in search:
            return {"found": len(hits), "out_of": len(documents), "page": 1, "hits": hits[:page]}
        groups: dict[Any, list[Any]] = {}
        for hit in hits:
            groups.setdefault(hit["document"].get(search["group_by"]), []).append(hit)
        limit = int(search.get("group_limit", 3))
        grouped = [{"group_key": [key], "found": len(group), "hits": group[:limit]} for key, group in groups.items()]
        return {"found": len(groups), "out_of": len(documents), "page": 1, "grouped_hits": grouped[:page]}


def _score_documents(texts: tuple[tuple[str, str], ...], query: str) -> dict[int, float]:
    """Return the scores of the matching documents by position, best first.

    A document's source name is scored separately from its text, or a long chapter would outweigh the name.
    """
    scores: dict[int, float] = {}
    for field in zip(*texts, strict=True):
        for position, score in _build_index(field).search(query):
            scores[position] = scores.get(position, 0) + score
    return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0])))


@lru_cache(maxsize=64)
def _build_index(texts: tuple[str, ...]) -> TextIndex:
    """Build a search index. It is cached, because every attempt at a scenario uploads the same documents.

    SQLite gives no weight to a word that occurs in half of the documents, and with a few long chapters most words do.
    Adding as many empty documents again keeps every word below that half.
    """
    return TextIndex([("", text) for text in (*texts, *[""] * (len(texts) + 1))])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # one write for the head and the body
    server: EmbeddedTypesense

    def _answer(self) -> None:
        url = urlsplit(self.path)
        try:
            content = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            route = [unquote(part) for part in url.path.split("/") if part]
            query = dict(parse_qsl(url.query, keep_blank_values=True))
            status, reply = self.server.answer(self.command, route, query, json.loads(content) if content else {})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            status, reply = 400, {"message": f"Bad request: {error}"}
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = _answer

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing."""
