"""A web shop that keeps one connection to its database open, and logs each start and each request to $LOG."""

import json
import os
import sys
import threading
import time
import urllib.request
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

URL = os.environ["DATABASE_URL"]
if URL.startswith("sqlite"):
    import sqlite3

    db = sqlite3.connect(URL.removeprefix("sqlite:///"), isolation_level=None, check_same_thread=False)
elif URL.startswith("mysql"):
    from urllib.parse import urlsplit

    import pymysql

    at = urlsplit(URL)
    db = pymysql.connect(
        host=at.hostname, port=at.port, user=at.username, password=at.password, database=at.path[1:], autocommit=True
    )
else:
    import psycopg

    db = psycopg.connect(URL, autocommit=True)
refunded = set()
pending = []


def execute(statement):
    cursor = db.cursor()
    cursor.execute(statement)
    return list(cursor.fetchall()) if cursor.description else []


def log(event):
    with open(os.environ["LOG"], "a") as file:
        print(os.getpid(), event, file=file)


def refund(order):
    if os.environ.get("CACHES") and order in refunded:
        return 409, "refunded already"
    refunded.add(order)
    cents = int(Path("cents.txt").read_text()) + Path("bonus").exists()
    execute(f"update orders set status = 'refunded' where id = {order}")
    execute(f"insert into refunds (order_id, cents) values ({order}, {cents})")
    if url := os.environ.get("PAYMENTS_URL"):
        with urllib.request.urlopen(f"{url}/refunds", b"") as reply:
            return 200, json.load(reply)
    return 200, "done"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        log(self.path)
        status, value = 200, None
        match self.path.split("/")[1:]:
            case ["refund", order]:
                status, value = refund(order)
            case ["state"]:
                value = [execute(f"select * from {table}") for table in ("orders", "refunds", "notes")]
                value.append(self.headers["Cookie"])
            case ["clock"]:
                value = time.time()
            case ["stamp", order]:
                value = {"issued_at": datetime.now(UTC).isoformat()}
                execute(f"insert into history values ({order}, '{value['issued_at']}', '{datetime.now(UTC)}')")
            case ["queue"]:
                threading.Timer(0.3, refund, [2]).start()
                status = 202
            case ["silent", order]:  # its work lands at a later request, however long that takes
                pending.append(order)
            case ["flush"] if pending:
                refund(pending.pop())
            case ["flush-later"] if pending:
                threading.Timer(0.1, refund, [pending.pop()]).start()
            case ["uncommitted"]:
                execute("begin")
                execute("update orders set status = 'lost' where id = 2")
            case ["die"]:
                os._exit(3)
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Set-Cookie", "seen=1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    log("start")
    time.sleep(float(os.environ.get("WAIT", 0)))
    execute("insert into notes values ('started')")
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
