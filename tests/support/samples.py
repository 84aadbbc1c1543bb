"""A small file of every kind that we read, with accents in each, and what reading it gives."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

import stategrade
from stategrade.agents.scripted import ReplayAgent
from stategrade.integrations.thinkingbox.compat.config import read_config
from stategrade.integrations.thinkingbox.servers.server_list import ServerList
from stategrade.integrations.training.task_list import read_task_list
from stategrade.models.prices import read_prices
from stategrade.results.exchange.formats import read_entries
from support.suites import ROOT, write

SUITE = {
    "suite.yaml": """\
name: café
policy: règles.md
knowledge: aide
database: données.sql
tools: tools.py
now: 2026-03-02T09:00:00Z
ignore:
  - orders.note
""",
    "règles.md": "# Règles\nServe a crème brûlée to anyone who asks.\n",
    "aide/été.md": "# L'été\nThe café is closed in août.\n",
    "données.sql": """\
create table orders (
  id integer primary key,
  dish text not null, -- as on the menu; with accents
  price numeric,
  note text
);
create trigger priced after insert on orders begin
  update orders set price = 4.5 where id = new.id;
end;
insert into orders (dish) values ('thé; vert');
""",
    "tools.py": '''\
from stategrade import Database, tool

@tool
def order(db: Database, dish: str) -> dict:
    """Order à la carte."""
    return db.insert("orders", dish=dish)
''',
    "tasks/crème.yaml": """\
request: Une crème brûlée, please.
user:
  knows:
    name: Zoë
tags:
  - dessert
expect:
  - insert: orders
    values: {dish: crème brûlée, price: 4.50}
solution:
  - order: {dish: crème brûlée}
""",
}
_CHAT = [{"role": "user", "content": "Un café."}, {"role": "assistant", "content": "Voilà."}]
_CALL = {"id": "c", "name": "order", "arguments": {"dish": "café"}}
_THEIRS = {
    "uid": "menu.py:café",
    "messages": [*_CHAT, {"tool_calls": [_CALL]}, {"id": "c", "name": "order", "content": "{}"}],
    "test_result": {"result": True},
    "usage": [{"input_tokens": 10, "output_tokens": 2}],
}
_SIMULATION = {
    "task_id": "café",
    "trial": 0,
    "termination_reason": "user_stop",
    "agent_cost": 0.5,
    "reward_info": {"reward": 1.0, "db_check": {"db_match": True}},
    "messages": [*_CHAT, {"role": "assistant", "tool_calls": [_CALL]}, {"role": "tool", "id": "c", "content": "ok"}],
}
_TAU2 = {
    "info": {"num_trials": 1, "agent_info": {"llm": "modèle"}, "user_info": {}, "environment_info": {}},
    "tasks": [{"id": "café"}],
    "simulations": [_SIMULATION],
}
_SERVERS = "servers:\n  café:\n    command: [node, café.js]\n    env: {MENU: été}\n"
_CONFIG = """\
mcp_proxy: http://127.0.0.1:9
judge_model: &model
  type: aoai
  deployment: modèle
  endpoint_url: http://127.0.0.1:9/chat
orchestrator:
  agent_model: {<<: *model, temperature: 0.5}
"""


@dataclass(frozen=True)
class Sample:
    make: Callable[[Path], Path]  # writes it in a folder, with what it needs beside it
    read: Callable[[Path], object]  # given that file


def _lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _laid_out(document):
    return json.dumps(document, ensure_ascii=False, indent=2) + "\n"


def _alone(name, text, read):
    return Sample(lambda folder: write(folder, {name: text}) / name, read)


def _results(name, text):
    return _alone(name, text, lambda file: [(e.run, e.task, e.attempt, e.system) for e in read_entries(file)])


def _in_suite(name):
    def read(file):
        suite = stategrade.load(file.parents[name.count("/")])
        # A blank line changes the digest of code. The task's solution is typed by the tools, and checked by the tables.
        digests = {part: value for part, value in suite.digests.items() if part not in ("database", "tools")}
        return suite.name, suite.tasks, digests, suite.runtime.sandboxes.store.tables

    return Sample(lambda folder: write(folder, SUITE) / name, read)


def _server_in(file):
    return ServerList(file, file.parent).create_server("café", "python", None, ("127.0.0.1", 9))._config


def _tasks_kept_by(file):
    return [task.id for task in read_task_list(file, stategrade.load(write(file.parent / "suite", SUITE)))]


def _in_dataset(name):
    def make(folder):
        return Path(shutil.copytree(ROOT / "tests/thinkingbox/checkout", folder / "checkout"), name)

    return Sample(make, lambda file: stategrade.load(file.parents[name.count("/")]).tasks)


SAMPLES = {
    "suite": _in_suite("suite.yaml"),
    "task": _in_suite("tasks/crème.yaml"),
    "policy": _in_suite("règles.md"),
    "knowledge": _in_suite("aide/été.md"),
    "sql": _in_suite("données.sql"),
    "tools": _in_suite("tools.py"),
    "replay": _alone(
        "pas.jsonl",
        _lines(*[{"task": "crème", "steps": [{"tool": "order", "arguments": {"dish": "thé"}}, {"say": "Voilà"}]}] * 2),
        lambda file: ReplayAgent(file, ["crème"]).identity,
    ),
    "prices": _alone("coûts.yaml", "modèle:\n  input: 0.5\n  output: 1.5\nb: {input: 1, output: 2}\n", read_prices),
    "scenario": _in_dataset("dataset/scenario/bike_hire.yaml"),
    "agent": _in_dataset("dataset/agent/think.yaml"),
    "test list": _in_dataset("releases/first/testlist_first.yaml"),
    "servers": _alone("serveurs.yaml", _SERVERS, _server_in),
    "tb config": _alone("réglages.yaml", _CONFIG, read_config),
    "task list": _alone("liste.json", _laid_out({"tasks": [{"task": "crème", "kept": True}]}), _tasks_kept_by),
    "csv": _results("r.csv", "task,passed,attempt,domain,cost_usd\ncafé,true,0,dîner,0.5\ncafé,false,1,dîner,12.25\n"),
    "export": _results(
        "r.jsonl", _lines(*({"task": "café", "attempt": n, "status": "failed", "messages": _CHAT} for n in (0, 1)))
    ),
    "thinkingbox": _results("r.jsonl", _lines(*(_THEIRS | {"metadata": {"repetition": n}} for n in (0, 1)))),
    "thinkingbox yaml": _results("r.yaml", yaml.safe_dump(_THEIRS, allow_unicode=True)),
    "tau": _results("r.json", _laid_out([{"task_id": 7, "reward": 1.0, "trial": n, "traj": _CHAT} for n in (0, 1)])),
    "tau2": _results("r.json", _laid_out(_TAU2)),
}
