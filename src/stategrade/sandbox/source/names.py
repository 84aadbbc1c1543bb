"""Recognize the source's address in variables and configuration files, and replace it with that of a copy."""

import ipaddress
import os
import re
import socket
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar, Protocol, Self
from urllib.parse import quote, unquote, urlsplit

from stategrade.core.protocols import DatabaseAddress
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.source.shim.hooks import NO_COPY

_WORD = re.compile(r"""(?:file:[^\s"'?]*\?[\w=&]*)|[^\s"'`=,;<>()\[\]{}]+""")
_FILE_URL = re.compile(r"((?:jdbc:)?(?:(?:sqlite3?|libsql)(?:\+\w+)?:(?://)?)?(?:/?file:(?://)?)?)([^?]*)(.*)", re.S)
_QUOTED_OR_ASSIGNED = re.compile(r""""([^"]*)"|'([^']*)'|[=:]\s*([^=]*?)\s*$""")
_URL = re.compile(
    r"""(?<![\w+:])(?P<scheme>[\w+:]+)://(?:[^\s/"]*@)?(?P<hosts>[^\s/?"'@]*)"""
    r"""(?:/(?P<name>[^\s/?#"'<;,]*))?(?P<query>\?[^\s"'<]*)?"""
)
_URL_WITH_PATH = re.compile(
    r"""(?<![\w+.-])(?P<scheme>[\w+.-]+)://(?:[^\s/"]*@)?(?P<hosts>[^\s/?"'@]*)"""
    r"""(?P<path>/[^\s?#"'<;,]*)?(?:\?[^\s"'<]*)?"""
)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*):?(.*)")
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]+)["']?[ \t]*[=:][ \t]*["']?([^\s"'=;,&}]+)(?![^\s"';,&}])""")
_NAME_KEY = re.compile(r"(.*?)(?:(?:db|database)(?:[_.-]?name)?|(?:(?<=pg_)|(?<=postgres_)|(?<=mysql_))name)$", re.I)
_SYSTEM = re.compile(r"postg|^pg|mysql|maria|mongo|redis|mssql|clickhouse|influx|neo4j|snowflake", re.IGNORECASE)
_DATABASE_HEADING = re.compile(r"\b(db|databases?|postgres(ql)?|mysql|mariadb)\b", re.IGNORECASE)
_HEADING_REACH = 8  # lines


class SourceNames(Protocol):
    """This knows the usual ways to write the address of one source."""

    @property
    def shown(self) -> str:
        """Return the address for messages, without a password."""

    def replace(self, text: str, copy: DatabaseAddress | None) -> str:
        """Return the text with the copy in place of the source. With no copy, use an address that does not exist."""

    def replace_variable(self, name: str, variables: Mapping[str, str], copy: DatabaseAddress | None) -> str:
        """Return a variable's value as `replace` would, or "" to unset it. Other variables may name the server."""

    def find_lines(self, lines: Sequence[str], folder: Path) -> list[int]:
        """Return the indexes of the lines that name the source, in a file in `folder`."""


@dataclass(frozen=True)
class FileNames:
    """This recognizes the paths of a file, and its URLs as SQLite's clients write them."""

    path: Path
    folders: Sequence[Path]  # the folders that a relative path may start from

    @classmethod
    def for_suite(cls, file: Path, suite_folder: Path) -> Self:
        path = file.resolve()
        return cls(path, list(dict.fromkeys([Path.cwd(), suite_folder.resolve(), file.absolute().parent, path.parent])))

    @property
    def shown(self) -> str:
        return str(self.path)

    def identify(self) -> str:
        """Return what `hooks.Target` reads. Its hooks keep Python from overwriting, renaming or removing the file."""
        return f" {self.path}"

    def replace(self, text: str, copy: DatabaseAddress | None) -> str:
        path = (copy and copy.path) or f"{os.devnull}/{NO_COPY}/{self.path.name}"

        def replace_word(word: str) -> str:
            if (found := self._match(word, self.folders)) is None:
                return word
            prefix = re.sub(r"^(sqlite[\w+]*://)$", r"\1/", found[1])
            return prefix + (quote(path) if "file:" in prefix else path) + found[3]

        whole = replace_word(text)  # try the whole text first, because a path may have spaces
        return whole if whole != text else _WORD.sub(lambda word: replace_word(word[0]), text)

    def replace_variable(self, name: str, variables: Mapping[str, str], copy: DatabaseAddress | None) -> str:
        return self.replace(variables[name], copy)

    def find_lines(self, lines: Sequence[str], folder: Path) -> list[int]:
        folders = list(dict.fromkeys([folder, *self.folders]))
        is_source = cache(lambda word: bool(self._match(re.sub(r"^\$\{?\w+\}?/", "", word), folders)))

        def words(line: str) -> list[str]:
            with_spaces = ("".join(groups) for groups in _QUOTED_OR_ASSIGNED.findall(line[:1000]))
            return [*_WORD.findall(re.sub(r"\$\{\w+\}/|%\(\w+\)s/", "", line)), *with_spaces]

        return [number for number, line in enumerate(lines) if any(map(is_source, words(line)))]

    def _match(self, word: str, folders: Sequence[Path]) -> re.Match[str] | None:
        if not (found := _FILE_URL.fullmatch(word)) or not found[2]:
            return None
        spellings = {found[2]}
        if found[1]:  # in sqlite:///shop.db, the third slash is not part of the path
            spellings |= {unquote(found[2]), found[2].removeprefix("/"), unquote(found[2]).removeprefix("/")}
        for spelling in spellings:
            for folder in folders:
                with suppress(OSError, ValueError):
                    if os.path.samefile(os.path.join(folder, os.path.expanduser(spelling)), self.path):
                        return found
        return None


@dataclass(frozen=True)
class UrlNames:
    """This recognizes any URL with the source's scheme, host and path, whatever its driver, user and query."""

    url: str = field(repr=False)

    @property
    def shown(self) -> str:
        return mask_url_password(self.url)

    def replace(self, text: str, copy: DatabaseAddress | None) -> str:
        source = _URL_WITH_PATH.match(self.url)

        def replace_url(url: re.Match[str]) -> str:
            if source is None or _get_place(url) != _get_place(source):
                return url[0]
            if copy:
                return f"{url['scheme']}://{copy.url.partition('://')[2]}"
            return f"{url['scheme']}://{NO_COPY}.invalid/{NO_COPY}"

        return _URL_WITH_PATH.sub(replace_url, text)

    def replace_variable(self, name: str, variables: Mapping[str, str], copy: DatabaseAddress | None) -> str:
        return self.replace(variables[name], copy)

    def find_lines(self, lines: Sequence[str], folder: Path) -> list[int]:
        return [number for number, line in enumerate(lines) if self.replace(line, None) != line]


def _get_place(url: re.Match[str]) -> tuple[str, str, str]:
    """Return a URL's scheme, hosts and path, in one spelling."""
    hosts = url["hosts"].lower().replace("localhost", "127.0.0.1")
    return url["scheme"].lower().partition("+")[0], hosts, unquote(url["path"] or "").rstrip("/")


@dataclass(frozen=True)
class ServerNames:
    """This recognizes the URLs and connection settings of a database that has a name on a server."""

    system: ClassVar[re.Pattern[str]]  # found in the schemes and the keys of its kind of server

    shown: str
    url: str  # as the suite gives it
    host: str
    port: str
    name: str

    def replace(self, text: str, copy: DatabaseAddress | None) -> str:
        scheme, _, rest = text.partition("://")
        if copy and rest == self.url.partition("://")[2] and re.fullmatch(r"[\w+]+", scheme):
            # The copy's URL has the settings that its sessions need.
            return f"{scheme}://{copy.url.partition('://')[2]}"
        return self._replace(text, _get_database_name(copy), _SETTING.findall(text))

    def replace_variable(self, name: str, variables: Mapping[str, str], copy: DatabaseAddress | None) -> str:
        value = variables[name]
        if value != self.name or not (key := _NAME_KEY.match(name)) or self._is_other_system(name):
            return self.replace(value, copy)
        siblings = re.compile(rf"{re.escape(key[1])}(DB|DATABASE)?_*(HOST(NAME)?|PORT)", re.IGNORECASE)
        settings = [(other, variables[other]) for other in variables if siblings.fullmatch(other)]
        return _get_database_name(copy) if self._is_server(settings) else value

    def find_lines(self, lines: Sequence[str], folder: Path) -> list[int]:
        def has_nested_name(number: int) -> bool:
            is_named = any(
                (key.lower(), value) == ("name", self.name) for key, value in _SETTING.findall(lines[number])
            )
            return is_named and any(map(_DATABASE_HEADING.search, lines[max(number - _HEADING_REACH, 0) : number + 1]))

        settings = _SETTING.findall("\n".join(lines))
        database_settings = [
            (key, value) for key, value in settings if re.search("db|database", key, re.I) or self.system.search(key)
        ]
        # A bare `port` may be the application's own, so it counts only in a file that has no other.
        is_server = self._is_server(database_settings) and (
            any(key.lower().endswith("port") for key, _ in database_settings)
            or self._is_server([(key, value) for key, value in settings if key in ("host", "port")])
        )
        return [
            number
            for number, line in enumerate(lines)
            if self.name in unquote(line)
            and (
                self._replace(line, NO_COPY, [] if is_server else None) != line
                or (is_server and has_nested_name(number))
            )
        ]

    def _replace(self, text: str, name: str, settings: Collection[tuple[str, str]] | None) -> str:
        """Replace the database's name in URLs. If `settings` point to the source's server, also in `dbname=shop`."""

        def replace_in_url(url: re.Match[str]) -> str:
            query = [(key, unquote(value)) for key, value in re.findall(r"[?&](\w+)=([^&]*)", url["query"] or "")]
            places = [_HOST_AND_PORT.findall(place)[0] for place in unquote(url["hosts"]).split(",")]
            given = [*(pair for host, port in places for pair in (("host", host), ("port", port))), *query]
            is_own_kind = self.system.search(url["scheme"]) or ("port", self.port) in given
            database = dict(query).get("dbname") or unquote(url["name"] or "")
            if not (is_own_kind and database == self.name and self._is_server(given)):
                return url[0]
            rest = re.sub(r"(?<=[?&]dbname=)[^&]*", name, url["query"] or "")
            return f"{text[url.start() : url.end('hosts')]}/{name}{rest}"

        def replace_in_setting(setting: re.Match[str]) -> str:
            is_name = setting[2] == self.name and _NAME_KEY.match(setting[1]) and not self._is_other_system(setting[1])
            if is_name and settings is not None and self._is_server(settings):
                return setting[0].removesuffix(setting[2]) + name
            return setting[0]

        return _URL.sub(replace_in_url, text) if "://" in text else _SETTING.sub(replace_in_setting, text)

    def _is_other_system(self, key: str) -> bool:
        return bool(_SYSTEM.search(key)) and not self.system.search(key)

    def _is_server(self, settings: Collection[tuple[str, str]]) -> bool:
        """Return whether the hosts and ports may be the source's. A missing value or a `$variable` may match."""

        def given(*endings: str) -> list[str]:
            return [value for key, value in settings if key.lower().endswith(endings) and value and "$" not in value]

        hosts, ports, own = given("host", "hostname", "hostaddr", "server"), given("port"), _resolve_host(self.host)
        if hosts and not any(host == self.host or own & _resolve_host(host) for host in hosts):
            return False
        # On this machine, another port means another server. On a remote host it is usually a connection pooler.
        return not ports or self.port in ports or (bool(hosts) and "local" not in own)


def _get_database_name(copy: DatabaseAddress | None) -> str:
    return urlsplit(copy.url).path[1:] if copy else NO_COPY


@cache
def _resolve_host(host: str) -> frozenset[str]:
    """Return a host's addresses, with "local" for any that leads to this machine."""
    host = host.strip("[]").lower()
    if host.startswith(("/", "@")) or host in ("localhost", "host.docker.internal", socket.gethostname().lower()):
        return frozenset(["local"])
    try:
        found = {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except (OSError, ValueError):
        return frozenset([host])
    addresses = map(ipaddress.ip_address, found)
    return frozenset("local" if ip.is_loopback or ip.is_unspecified else str(ip) for ip in addresses)
