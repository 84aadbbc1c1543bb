import json
import tomllib
from pathlib import Path

import pytest

from stategrade.integrations.openenv.serving import ServeOptions
from support.command import cli
from support.suites import LIBRARY, ROOT, copy_of_library

CHECKOUT = Path(__file__).parents[1] / "thinkingbox" / "checkout"


@pytest.fixture(autouse=True)
def _no_package_index(monkeypatch):
    monkeypatch.setattr("stategrade.integrations.openenv.package._lock", lambda folder: None)


@pytest.mark.slow
def test_the_folder_holds_the_suite_and_its_options_but_no_hidden_file(monkeypatch):
    suite = copy_of_library()
    (suite / ".env").write_text("KEY=1")
    Path("mine.md").write_text("Be brief.")
    models = ["--user", "openai/user", "--base-url", "http://models.example/v1", "--set", "user.prompt=mine.md"]

    result = cli("serve", suite, "--package", "env", "--task", "first-*", *models)

    assert result.code == 0, result.err
    monkeypatch.chdir("env")
    offer = ServeOptions(**json.loads(Path("offer.json").read_text()))
    assert (len(offer.load().tasks), offer.tasks, offer.user) == (4, ["first-*"], "openai/user")
    assert Path(offer.settings["user.prompt"]).read_text() == "Be brief."
    assert not list(Path().rglob(".env"))
    needs = tomllib.loads(Path("vendor/stategrade/pyproject.toml").read_text())["project"]["dependencies"]
    assert any(need.startswith("pydantic") for need in needs)
    plugins = tomllib.loads(Path("vendor/stategrade/pyproject.toml").read_text())["project"]["entry-points"]
    own = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert plugins == {group: entries for group, entries in own.items() if group != "pytest11"}
    assert not any(need.startswith(("ray", "pytest")) for need in needs)


def test_a_datasets_image_gets_an_interpreter_for_its_servers():
    assert cli("serve", CHECKOUT, "--state-only", "--package", "env").code == 0
    assert "ENV SERVER_PYTHON" in Path("env/server/Dockerfile").read_text()


def test_what_cannot_be_packaged_leaves_nothing_behind():
    reaching_out, with_password = copy_of_library(), copy_of_library()
    Path("policy.md").write_text("Be kind.")
    (file := reaching_out / "suite.yaml").write_text(file.read_text().replace("policy.md", "../policy.md"))
    (file := with_password / "suite.yaml").write_text(file.read_text() + "# postgresql://app:sesame@db/shop\n")
    cases = {
        "outside its folder": [reaching_out, "--state-only"],
        "holds a password": [with_password, "--state-only"],
        "--base-url holds a key": [LIBRARY, "--user", "openai/u", "--base-url", "http://me:sesame@models.example/v1"],
        "no judge": [LIBRARY],
    }
    for words, arguments in cases.items():
        result = cli("serve", *arguments, "--package", "env")
        assert (result.code, words in result.err, "sesame" in result.err) == (2, True, False), result.err
        assert not Path("env").exists()
    assert "exists already" in cli("serve", LIBRARY, "--package", reaching_out).err
    assert "inside the suite" in cli("serve", reaching_out, "--state-only", "--package", reaching_out / "env").err
