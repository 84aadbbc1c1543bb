"""A generic SQL server that speaks just enough MCP to start in milliseconds.

Usage: backend_server.py DATABASE [PORT]. TOOL_PREFIX renames its tools, and AT_START is run before it answers.
"""

import json
import os
import sqlite3
import sys
from functools import cache
from urllib.parse import parse_qsl, urlsplit

PREFIX = os.environ.get("TOOL_PREFIX", "")
SCHEMAS = {
    "sql": {"statement": {"type": "string"}},
    "python": {"code": {"type": "string"}},
    "echo": {"code": {"type": ["string", "null"]}, "paid": {"type": "boolean"}},
}


@cache
def connection():
    if sys.argv[1].startswith("postgresql://"):
        import psycopg

        return psycopg.connect(sys.argv[1])
    if sys.argv[1].startswith("mysql://"):
        import pymysql

        url = urlsplit(sys.argv[1])
        login = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
        socket = dict(parse_qsl(url.query)).get("unix_socket")
        return pymysql.connect(**login, database=url.path[1:] or None, unix_socket=socket, ssl_disabled=True)
    opened = sqlite3.connect(sys.argv[1], check_same_thread=False)
    opened.execute("pragma foreign_keys = on")
    return opened


def sql(statement):
    """Statements that `;;` separates, as one transaction."""
    try:
        for part in statement.split(";;"):
            cursor = connection().cursor()
            cursor.execute(part)
            rows = cursor.fetchall() if cursor.description else []
        connection().commit()
        return rows
    except Exception:
        connection().rollback()
        raise


def answer(request):
    reply, parameters = {"jsonrpc": "2.0", "id": request["id"]}, request.get("params") or {}
    if request["method"] == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "sql", "version": "1"}}
        return reply | {"result": info | {"protocolVersion": parameters["protocolVersion"]}}
    if request["method"] == "tools/list":
        tools = [{"name": PREFIX + n, "inputSchema": {"type": "object", "properties": p}} for n, p in SCHEMAS.items()]
        return reply | {"result": {"tools": tools}}
    tools = {"sql": sql, "python": lambda code: eval(code), "echo": dict}
    try:
        result = tools[parameters["name"].removeprefix(PREFIX)](**parameters["arguments"])
    except Exception as error:  # as a handler that throws does in the TypeScript SDK
        return reply | {"error": {"code": -32603, "message": str(error)}}
    return reply | {"result": {"content": [{"type": "text", "text": json.dumps(result, default=str)}]}}


def serve_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(answer(request)).encode() if "id" in request else b""
            self.send_response(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    exec(os.environ.get("AT_START", ""))
    if len(sys.argv) > 2:
        serve_http(int(sys.argv[2]))
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(answer(request)), flush=True)
