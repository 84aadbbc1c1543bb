"""The spellings in which a variable or a file may name the source."""

import os
from pathlib import Path

import pytest

from stategrade.core.io.config_files import find_command_folders
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.source.guard import find_mentions
from stategrade.sandbox.source.names import FileNames
from stategrade.sandbox.stores.postgres.names import PostgresNames
from support.suites import write

SHOP = PostgresNames("shop", "postgresql://ann:pw@127.0.0.1:5432/shop", "127.0.0.1", "5432", "shop")
CLONE = DatabaseAddress("postgresql://ann:pw@127.0.0.1:5432/clone")


@pytest.fixture
def shop_file():
    Path("data").mkdir()
    Path("data/my shop.db").touch()
    Path("data/other.db").touch()
    Path("link.db").symlink_to("data/my shop.db")
    return FileNames(Path("data/my shop.db").resolve(), [Path.cwd()])


def test_a_postgres_source_is_replaced_with_the_clone_in_each_spelling():
    for spelling in (
        "postgres://ann:pw@127.0.0.1:5432/{}",
        "postgresql+asyncpg://shop:shop@localhost/{}?ssl=off",
        "jdbc:postgresql://[::1]:5432/{}?user=shop",
        "postgresql:///{}?host=/var/run/postgresql",
        "host=localhost port=5432 dbname={} user=shop",
        "Host=localhost;Database={};Username=shop",
        "pgsql:host=127.0.0.1;dbname='{}'",
        '{{"host": "localhost", "database": "{}"}}',
    ):
        assert SHOP.replace(spelling.format("shop"), CLONE) == spelling.format("clone")
    assert "shop" not in SHOP.replace("postgresql://localhost?dbname=shop", CLONE)


def test_other_databases_and_other_words_stay():
    for text in (
        "postgresql://localhost/shop_test",
        "postgresql://localhost:5433/shop",
        "postgresql://192.0.2.7/shop",
        "host=localhost port=5433 dbname=shop",
        "http://localhost:8000/shop",
        "shop",
    ):
        assert SHOP.replace(text, CLONE) == text


def test_a_bare_name_is_replaced_only_in_a_database_variable_for_the_same_server():
    names = (
        "PGDATABASE",
        "DB_NAME",
        "POSTGRES_DB",
        "APP_DATABASE_NAME",
        "DB_USER",
        "APP_NAME",
        "MYSQL_DATABASE",
        "X_DB",
    )
    variables = dict.fromkeys(names, "shop") | {"DB_HOST": "localhost", "X_PORT": "5433"}
    assert [name for name in variables if SHOP.replace_variable(name, variables, CLONE) == "clone"] == [*names[:4]]


def test_a_file_is_replaced_with_the_copy_in_each_spelling(shop_file):
    copy, here = DatabaseAddress("sqlite:////t/c.db", "/t/c.db"), os.getcwd()
    spellings = {
        "data/../data/my shop.db": "/t/c.db",
        "./link.db": "/t/c.db",
        "sqlite:///link.db": "sqlite:////t/c.db",
        f"sqlite+aiosqlite:///{here}/link.db?timeout=5": "sqlite+aiosqlite:////t/c.db?timeout=5",
        "file:data/my%20shop.db?mode=rw": "file:/t/c.db?mode=rw",
        f"file://{here}/link.db": "file:///t/c.db",
        "Data Source=link.db;Cache=Shared": "Data Source=/t/c.db;Cache=Shared",
        "data/other.db": "data/other.db",
    }
    assert {text: shop_file.replace(text, copy) for text in spellings} == spellings


def found(names, *words):
    return sorted(
        f"{os.path.relpath(m.file)}:{m.line}" for m in find_mentions(names, find_command_folders(words, Path("a/b")))
    )


def test_files_are_found_where_code_looks_for_them():
    url = "postgres://localhost/shop"
    naming = {
        ".env": f"# {url}\nexport URL='{url}'",
        "a/b/.env.local": "PORT=3000\nDB_NAME=shop",
        "a/b/config/database.yml": "development:\n  database: shop",
        "a/b/settings.toml": '[database]\nname = "shop"',
        "app/config.json": f'{{\n"url": "{url}"}}',
    }
    harmless = {
        "a/config.json": f'"{url}"',
        "a/b/.env.example": f"URL={url}",
        "a/b/.env.test": "DB_NAME=shop\nDB_PORT=5433",
        "a/b/suite.yaml": f"database: {url}",
        "a/b/pyproject.toml": '[project]\nname = "shop"',
        "app/server.py": "",
    }
    write(Path(), naming | harmless)
    assert found(SHOP, "python", "../../app/server.py") == sorted(f"{name}:2" for name in naming)


def test_a_path_in_a_file_starts_from_that_file(shop_file):
    write(Path("a"), {".env": "A=../data/other.db\nB=../data/my shop.db", "b/app.ini": "url = sqlite:///../../link.db"})
    assert found(shop_file) == ["a/.env:2", "a/b/app.ini:1"]
