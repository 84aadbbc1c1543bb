"""The shop on the `mcp` package alone. Like the benchmark's servers, it has Typesense's address written in."""

import http.client
import json
import uuid

from mcp.server.mcpserver import MCPServer
from shop import Shop, calculate_database_hash, serve  # noqa: F401 (the launcher looks for the hash here)

connection = http.client.HTTPConnection("127.0.0.1", 8108)  # kept open, as theirs is


def typesense(method, route, body=None):
    connection.request(method, route, body and json.dumps(body))
    return json.load(connection.getresponse())


class Library:
    def index(self, sources):
        self.name = uuid.uuid4().hex
        typesense("POST", "/collections", {"name": self.name})
        for source in sources:
            for text in source["snippets"]:
                typesense("POST", f"/collections/{self.name}/documents", {"source": source["name"], "text": text})

    def search_rules(self, query: str) -> str:
        found = typesense("POST", f"/multi_search?collection={self.name}", {"searches": [{"q": query}]})
        return json.dumps([hit["document"]["text"] for hit in found["results"][0]["hits"]])

    def add_rule(self, text: str) -> str:
        return json.dumps(typesense("POST", f"/collections/{self.name}/documents", {"source": "new", "text": text}))

    def drop(self):
        typesense("DELETE", f"/collections/{self.name}")


if __name__ == "__main__":
    shop = Shop()
    serve(MCPServer("shop"), shop, Library())
