"""Measures the peak memory and the CPU time of `stategrade draft` on logs of two sizes.

python benchmarks/draft_memory.py [--conversations 100000] [--distinct N]

The smaller log is a twentieth of the larger. No two conversations are alike, so each is replayed. With --distinct, the
larger log has only N different ones, each in a run of copies, which is quicker.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARY = Path(__file__).parents[1] / "examples" / "library"
SCHEMA = """create table members (card text primary key);
create table tickets (id integer primary key, card text, status text, summary text);"""


def build_conversation(number: int) -> dict[str, object]:
    arguments = {"card": f"L-{number}", "status": ("open", "hold", "solved")[number % 3], "summary": "A book is lost"}
    call = {"id": "1", "type": "function", "function": {"name": "open_ticket", "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "user", "content": "I have lost a book. Please record that."},
        {"role": "assistant", "content": "What is your card number?"},
        {"role": "user", "content": f"It is L-{number}."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps({"id": number + 1, **arguments})},
        {"role": "assistant", "content": "I have recorded it."},
    ]
    return {"messages": messages}


def measure(folder: Path, conversations: int, copies: int) -> tuple[float, float]:
    """Return the peak memory in MiB, and the CPU seconds."""
    folder.mkdir()
    shutil.copy(LIBRARY / "tools.py", folder)
    (folder / "schema.sql").write_text(SCHEMA)
    (folder / "suite.yaml").write_text("database: schema.sql\ntools: tools.py\n")
    with (log := folder / "log.jsonl").open("w") as file:
        file.writelines(json.dumps(build_conversation(number // copies)) + "\n" for number in range(conversations))
    command = [sys.executable, "-m", "stategrade", "draft", str(folder), "--from", str(log)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--distinct", type=int)
    given = parser.parse_args()
    large, copies = given.conversations, given.conversations // (given.distinct or given.conversations)
    with tempfile.TemporaryDirectory() as scratch:
        results = {size: measure(Path(scratch, str(size)), size, copies) for size in (large // 20, large)}
    for size, (memory, seconds) in results.items():
        print(f"{size:>9,} conversations: {memory:.0f} MiB, {seconds:.1f} CPU s, {1000 * seconds / size:.2f} ms each")
    print(f"20 times the log takes {results[large][0] / results[large // 20][0]:.2f} times the memory")


if __name__ == "__main__":
    main()
