"""The example store of the manual, installed as a package of its own."""

import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from stategrade.core.registry import Registry
from support.manual import blocks


def find_example(language, word):
    (block,) = (block for block in blocks("plugins", language) if word in block)
    return block


@contextmanager
def install_json_store(more_code="", name=None):
    """Put the module and its dist-info on the path. `more_code` is added to it; `name` renames its entry point."""
    site = Path("site").absolute()
    (info := site / "json_store-1.dist-info").mkdir(parents=True)
    (site / "json_store.py").write_text(find_example("python", "class JsonStore") + more_code)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: json-store\nVersion: 1\n")
    ((group, entries),) = tomllib.loads(find_example("toml", "json_store"))["project"]["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{name or k} = {v}\n" for k, v in entries.items()))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setattr("stategrade.sandbox.stores.kinds.STORES", Registry(group))  # a registry reads the path only once
        try:
            yield
        finally:
            sys.modules.pop("json_store", None)
