"""Servers in several languages, for tests of their clocks."""

import shutil

import pytest

from support.backends import SERVER

NOW = "2020-01-10T00:00:00Z"
SCHEMA = "create table marks (id integer primary key, day text default current_date);"
PERL_SERVER = r"""
$| = 1;
while (<STDIN>) {
  my ($id) = /"id": ?(\d+|"[^"]*")/ or next;
  my $result = /"protocolVersion": ?("[^"]*")/
    ? qq({"protocolVersion": $1, "capabilities": {}, "serverInfo": {"name": "p", "version": "1"}})
    : '{"tools": [{"name": "nothing", "inputSchema": {"type": "object"}}]}';
  print qq({"jsonrpc": "2.0", "id": $id, "result": $result}\n);
}
"""
_NODE_SERVER = """
const results = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: {}, serverInfo: { name: "n", version: "1" } }),
  "tools/list": () => ({ tools: [{ name: "js", inputSchema: { type: "object" } }] }),
  "tools/call": async (to) => ({ content: [{ type: "text", text: JSON.stringify(await eval(to.arguments.code)) }] }),
};
require("readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: await results[method](params) }));
});
"""


def require(program):
    if shutil.which(program) is None:
        pytest.skip(f"there is no {program}")


def plain_server(**keys):
    return {"command": ["{python}", str(SERVER), "{database_path}"], **keys}


def node_server(at_start=""):
    require("node")
    return {"command": ["node", "-e", at_start + _NODE_SERVER, "{database_path}"]}
