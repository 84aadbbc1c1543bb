"""A small application with its addresses built in. POST /run runs the Python in the body, and returns `result`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        names = {"result": None}
        try:
            exec(self.rfile.read(int(self.headers["content-length"])), names)
        except Exception as error:
            names["result"] = repr(error)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(names["result"]).encode())


if __name__ == "__main__":
    HTTPServer.server_bind = TCPServer.server_bind
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
