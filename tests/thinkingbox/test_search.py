import http.client
import json
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stategrade.core.errors import BadInput
from stategrade.integrations.thinkingbox.servers import search


def ask(service, method, route, body=None):
    with closing(http.client.HTTPConnection(*service.address)) as connection:
        connection.request(method, route, body and json.dumps(body))
        reply = connection.getresponse()
        return reply.status, json.load(reply)


@pytest.fixture
def service():
    with search.open_search_service("embedded") as running:
        assert ask(running, "POST", "/collections", {"name": "rules"})[0] == 201
        for source, text in [("deposits", "Pay first."), ("tyres", "Tyres are free."), ("tyres", "Punctured tyres.")]:
            ask(running, "POST", "/collections/rules/documents", {"source": source, "text": text})
        yield running


def found(service, **query):
    _, reply = ask(service, "POST", "/multi_search?collection=rules&group_by=source", {"searches": [query]})
    return [[hit["document"]["text"] for hit in group["hits"]] for group in reply["results"][0]["grouped_hits"]]


def test_a_hybrid_search_ranks_every_document_and_a_text_search_only_matches(service):
    hybrid = {"query_by": "embedding,text"}
    assert found(service, q="a puncture", **hybrid) == [["Punctured tyres.", "Tyres are free."], ["Pay first."]]
    assert found(service, q='"puncture" OR (', query_by="text") == [["Punctured tyres."]]
    assert found(service, q="a puncture", filter_by="source:=deposits", **hybrid) == [["Pay first."]]


def test_a_word_that_every_chapter_has_still_finds_the_one_that_is_about_it(service):
    ask(service, "DELETE", "/collections/rules")
    ask(service, "POST", "/collections", {"name": "rules"})
    for source, text in [("prices", "A lock costs 2. " * 5), ("hours", "We lock up."), ("locks.md", "Lock the frame.")]:
        ask(service, "POST", "/collections/rules/documents", {"source": source, "text": text + " Thank you." * 50})
    assert [text[:6] for (text,) in found(service, q="lock")] == ["Lock t", "A lock", "We loc"]


def test_collections_answer_with_typesenses_statuses(service):
    assert ask(service, "GET", "/collections/rules") == (200, {"name": "rules", "num_documents": 3})
    assert ask(service, "POST", "/collections", {"name": "rules"})[0] == 409
    assert ask(service, "POST", "/collections", {"no": "name"})[0] == 400
    assert ask(service, "DELETE", "/collections/rules")[0] == 200
    assert ask(service, "GET", "/collections/rules")[0] == 404


def test_each_run_has_its_own_embedded_service(service):
    with search.open_search_service("embedded") as other:
        assert ask(other, "GET", "/collections/rules")[0] == 404


def test_a_typesense_that_answers_is_used_unless_embedded_is_asked_for(service, monkeypatch):
    monkeypatch.setattr(search, "DEFAULT_ADDRESS", service.address)
    for choice in ("auto", f"127.0.0.1:{service.address[1]}"):
        with search.open_search_service(choice) as chosen:
            assert chosen == search.SearchService(service.address, "Typesense")
    with search.open_search_service("embedded") as chosen:
        assert (chosen.name, chosen.address == service.address) == (search.EMBEDDED, False)


def test_with_nothing_there_auto_embeds_and_a_named_address_is_refused(monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setattr(search, "DEFAULT_ADDRESS", unanswered.getsockname())
        with search.open_search_service("auto") as chosen:
            assert chosen.name == search.EMBEDDED
        with pytest.raises(BadInput, match="no Typesense answers"):
            search.open_search_service(f"127.0.0.1:{unanswered.getsockname()[1]}").__enter__()


def test_another_program_on_the_port_is_not_taken_for_typesense(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        monkeypatch.setattr(search, "DEFAULT_ADDRESS", other.server_address)
        with search.open_search_service("auto") as chosen:
            assert chosen.name == search.EMBEDDED
