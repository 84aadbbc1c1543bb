"""A web service as the agent.

python examples/agents/http_agent.py 8000 &
stategrade run examples/library --task first-renewal --agent http://127.0.0.1:8000/
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from desk import reply_to


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = reply_to(message["content"], message["mcp_url"])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"content": reply, "done": False}).encode())


with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Chat) as server:
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
