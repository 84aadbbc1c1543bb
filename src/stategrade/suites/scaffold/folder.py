"""Write the files of a new suite, without overwriting any existing file."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import draft_beside, publish_new, remove_new_empty_folders
from stategrade.suites.loader import SUITE_FILES
from stategrade.suites.scaffold.editor_schemas import build_editor_schemas

_SCHEMAS = ".schemas"
_STARTER = Path(__file__).with_name("starter")


def read_starter_files() -> dict[str, str]:
    """Return the text of each file of the starter suite, by relative path."""
    files = (file for file in sorted(_STARTER.rglob("*.*")) if file.suffix in (".yaml", ".md", ".sql", ".py"))
    return {file.relative_to(_STARTER).as_posix(): file.read_text(encoding="utf-8") for file in files}


def write_suite(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of `files` and the schemas for editors. If that fails, write nothing and raise `BadInput`."""
    texts = {name: _format_schema_comment(name) + text for name, text in files.items()}
    texts |= {f"{_SCHEMAS}/{name}": text for name, text in build_editor_schemas().items()}
    for name in (*SUITE_FILES, *texts):
        if os.path.lexists(folder / name):
            raise BadInput(f"{folder / name} exists, and `new` overwrites nothing; name another folder")
    try:
        _write_files(folder, texts)
    except OSError as error:
        is_in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "it is not a folder" if is_in_the_way else error.strerror
        raise BadInput(
            f"{error.filename if is_in_the_way else folder}: the suite cannot be written there: {cause}"
        ) from None


def _write_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Write the files to a temporary folder, and move them: in one step if `folder` is new, else one by one."""
    is_new = not folder.exists()
    with draft_beside(folder if is_new else folder / "suite") as draft, ExitStack() as undo:
        for name, text in texts.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
        if is_new:
            publish_new(draft, folder)
            return
        for name in texts:
            undo.enter_context(remove_new_empty_folders(folder / name))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            publish_new(draft / name, folder / name)
            undo.callback((folder / name).unlink)
        undo.pop_all()


def _format_schema_comment(name: str) -> str:
    """Return the comment that tells an editor which schema a YAML file follows."""
    if not name.endswith(".yaml"):
        return ""
    schema = "suite.json" if name in SUITE_FILES else "task.json"
    return f"# yaml-language-server: $schema={'../' * name.count('/') or './'}{_SCHEMAS}/{schema}\n"
