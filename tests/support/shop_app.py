"""A small web shop on the standard library, with an OpenAPI document."""

import gzip
import json
import os
import sqlite3
import sys
import threading
import time
import urllib.request
import uuid
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
REFUND = {"type": "object", "required": ["cents"], "properties": {"cents": {"type": "integer"}}}
BODY = {"required": True, "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refund"}}}}
DOCUMENT = {
    "openapi": "3.0.3",
    "components": {"schemas": {"Refund": REFUND}},
    "paths": {
        "/orders/{id}": {
            "parameters": [ID],
            "get": {"operationId": "get_order"},
            "delete": {"operationId": "delete_order"},
        },
        "/orders/{id}/refunds": {"post": {"operationId": "create_refund", "parameters": [ID], "requestBody": BODY}},
        "/old/{id}/refunds": {"post": {"operationId": "old_refund", "parameters": [ID], "requestBody": BODY}},
    },
}
SESSION = uuid.uuid4().hex
READY_AT = time.monotonic() + float(os.environ.get("WARM_UP", 0))


def execute(statement, *values):
    with sqlite3.connect(os.environ["DATABASE_PATH"]) as db:
        return db.execute(statement, values).fetchall()


def refund(order, cents):
    execute("insert into refunds (order_id, cents) values (?, ?)", order, cents)
    if url := os.environ.get("PAYMENTS_URL"):
        body, headers = json.dumps({"amount": cents}).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{url}/v1/refunds", body, headers)).close()


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, value=None, *headers):
        body = value if isinstance(value, bytes) else b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def route(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if time.monotonic() < READY_AT:
            self.answer(503, "warming up")
            return
        if (token := os.environ.get("REQUIRED")) and self.headers["Authorization"] != f"Bearer {token}":
            self.answer(401, {"detail": "who are you?"})
            return
        match self.command, self.path.partition("?")[0].split("/")[1:]:
            case "GET", ["openapi.json"]:
                self.answer(200, DOCUMENT)
            case "GET", ["today"]:
                self.answer(200, str(date.today()))  # noqa: DTZ011
            case "GET", ["orders", order] if rows := execute("select total from orders where id = ?", order):
                self.answer(200, {"total": rows[0][0]})
            case "DELETE", ["orders", order]:
                execute("delete from orders where id = ?", order)
                self.answer(204)
            case "POST", ["orders", order, "refunds"]:
                refund(order, json.loads(body)["cents"])
                self.answer(201, {"refunded": True})
            case "POST", ["old", order, "refunds"]:
                self.answer(307, None, ("Location", f"http://127.0.0.1:{sys.argv[1]}/orders/{order}/refunds"))
            case "POST", ["later"]:
                threading.Timer(0.1, refund, (7, 1)).start()
                self.answer(202)
            case "POST", ["login"]:
                self.answer(303, None, ("Location", "/echo"), ("Set-Cookie", f"sid={SESSION}"), ("Set-Cookie", "a=b"))
            case _, ["echo"]:
                seen = {"target": self.path, "headers": dict(self.headers), "body": body.hex()}
                self.answer(200, gzip.compress(json.dumps(seen).encode()), ("Content-Encoding", "gzip"))
            case _, ["die"]:
                print("out of luck", flush=True)
                os._exit(3)
            case _:
                self.answer(404, {"detail": "not here"})

    do_GET = do_POST = do_PUT = do_DELETE = route


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
