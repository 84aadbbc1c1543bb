"""The shop on the libraries that the benchmark's servers use."""

import json
import uuid

import typesense
from fastmcp import FastMCP
from shop import Shop, calculate_database_hash, serve  # noqa: F401 (the launcher looks for the hash here)


class Library:
    def index(self, sources):
        node = {"host": "127.0.0.1", "port": "8108", "protocol": "http"}
        self.client, self.name = typesense.Client({"api_key": "none", "nodes": [node]}), uuid.uuid4().hex
        collection = self.client.collections[self.name]
        try:
            collection.retrieve()
        except typesense.exceptions.ObjectNotFound:
            self.client.collections.create({"name": self.name, "fields": [{"name": "text", "type": "string"}]})
        for source in sources:
            for text in source["snippets"]:
                collection.documents.create({"source": source["name"], "text": text})

    def search_rules(self, query: str) -> str:
        searches = {"searches": [{"q": query, "query_by": "embedding,text"}]}
        found = self.client.multi_search.perform(searches, {"collection": self.name, "group_by": "source"})
        groups = found["results"][0]["grouped_hits"]
        hits = sorted((hit for group in groups for hit in group["hits"]), key=lambda hit: hit["vector_distance"])
        return json.dumps([hit["document"]["text"] for hit in hits])

    def add_rule(self, text: str) -> str:
        return json.dumps(self.client.collections[self.name].documents.create({"source": "new", "text": text}))

    def drop(self):
        self.client.collections[self.name].delete()


if __name__ == "__main__":
    shop = Shop()
    serve(FastMCP("shop"), shop, Library())
