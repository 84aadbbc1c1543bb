"""Rewrite the names of databases in MySQL's statements.

A copy is on the source's server, where a name such as `shop.orders` would reach the source from any session.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from stategrade.sandbox.stores.mysql.source import SYSTEM_DATABASES

NO_COPY_OF = "stategrade_has_no_copy_of_"  # before a database's name, makes a write to it fail

# A comment that starts with `/*!` holds code.
TOKEN = re.compile(
    r"""(?P<blank>\s+ | /\*M?!\d* | /\*.*?(?:\*/|\Z) | (?:--(?=\s)|\#)[^\n]*)
    | '(?:[^'\\]|\\.|'')*+' | "(?:[^"\\]|\\.|"")*+" | `(?:[^`]|``)*+` | :(?P<parameter>[^\W\d]\w*)
    | [\w$\x80-\U0010ffff]+ | .""",
    re.DOTALL | re.VERBOSE,
)
_WRITES = {"insert", "replace", "update", "delete", "truncate", "call", "create", "alter", "drop", "rename", "load"}
_BEFORE_TABLES = {"join", "straight_join", "into", "table", "tables", "using", "references"}
_BEFORE_VALUES = {"select", "set", "where", "by", "having", "values", "value", "when", "while", "until", "return"}
_SEQUENCE_FUNCTIONS = ("nextval", "setval", "lastval")
_BUILDS_SQL = re.compile(r"\bprepare\s+\S+\s+from\b|\bexecute\s+immediate\b|\A\s*set\s+@\w", re.IGNORECASE)
_STARTS_STATEMENT = re.compile(rf"\s*({'|'.join(_WRITES)}|select|with|from|join|into)\b", re.IGNORECASE)
_READS_CATALOGUE = re.compile(r"\binformation_schema\b", re.IGNORECASE)


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def name_sources(text: str, copies: Mapping[str, str]) -> str:
    """Return the text with each source's name in place of its copy's."""
    for source, copy in copies.items():
        text = text.replace(copy, source)
    return text


class Renamer:
    """This leads statements from each source to its copy, and keeps them from writing to other databases.

    `others` has each of those with its functions that may write, in lower case.
    """

    def __init__(
        self,
        copies: Mapping[str, str],
        others: Mapping[str, Collection[str]],
        ignores_case: bool,
        refuse: Callable[[str], object] = lambda database: None,
    ) -> None:
        self._fold: Callable[[str], str] = str.lower if ignores_case else str
        self._copies = {self._fold(source): copy for source, copy in copies.items()}
        self._others, self._refuse = {self._fold(name): writers for name, writers in others.items()}, refuse
        names = "|".join(re.escape(name.replace("`", "``")) for name in (*copies, *others))
        self._may_apply = re.compile(rf"(?<!\w)({names})(?!\w)", re.IGNORECASE)

    def rename_database(self, name: str, *, is_written: bool | None = None) -> str:
        """Return the database to use in place of `name`. One that a session enters counts as written."""
        folded = self._fold(name)
        is_written = name.lower() not in SYSTEM_DATABASES if is_written is None else is_written
        if is_written and folded in self._others and folded not in self._copies:
            self._refuse(name)
            return f"{NO_COPY_OF}{name}"[:64]
        return self._copies.get(folded, name)

    def rewrite(self, sql: str) -> str:
        if not self._may_apply.search(sql):
            return sql
        tokens = [token for token in TOKEN.finditer(sql) if not token["blank"]]
        pieces, end = [], 0
        for position, text in self._find_replacements(sql, [token[0] for token in tokens]):
            pieces += [sql[end : tokens[position].start()], text]
            end = tokens[position].end()
        return "".join([*pieces, sql[end:]])

    def _find_replacements(self, sql: str, texts: list[str]) -> Iterator[tuple[int, str]]:
        words = [*(text.lower() for text in texts), *[""] * 3]  # so that a position may be off either end
        names = [_unquote(text) for text in texts]
        # A table or an alias may have the source's name. Then only its place tells `shop.id` from `shop.orders`.
        bare = {self._fold(name) for n, name in enumerate(names) if words[n + 1] != "."}
        builds_sql, reads_catalogue = _BUILDS_SQL.search(sql), _READS_CATALOGUE.search(sql)
        for n, clause in enumerate(_iter_clauses(words[: len(texts)])):
            name, text, new = names[n], texts[n], names[n]
            if words[n - 1] in (".", "@"):
                continue
            if words[n + 1] == ".":
                is_table = clause.has_tables and words[n + 2] != "*" and words[n + 3] != "."
                is_sequence = words[n - 1] == "for" or words[n - 2] in _SEQUENCE_FUNCTIONS
                if is_table or is_sequence or words[n + 3] in (".", "(") or self._fold(name) not in bare:
                    writes = (is_table or is_sequence) and clause.writes
                    writes |= is_sequence and not {"lastval", "previous"} & {words[n - 2], words[n - 3]}
                    writers = self._others.get(self._fold(name), ())
                    writes |= words[n + 3] == "(" and _unquote(words[n + 2]) in writers
                    new = self.rename_database(name, is_written=writes)
            elif words[n - 1] == "use" and words[n] not in ("index", "key"):
                new = self.rename_database(name)
            elif _names_database(words, n):
                new = self.rename_database(name, is_written=clause.writes and words[0] != "show")
            elif text[0] in "'\"" and len(text) > 1:
                inner = text[1:-1]
                if builds_sql and (_STARTS_STATEMENT.match(inner) or re.fullmatch(r"\s*`?\w+`?\.\S*", inner)):
                    yield n, f"{text[0]}{self.rewrite(inner)}{text[0]}"
                elif reads_catalogue and any("schema" in word for word in words[max(n - 3, 0) : n]):
                    yield n, f"{text[0]}{self.rename_database(inner, is_written=False)}{text[0]}"
            if new != name:
                yield n, quote(new)


def may_write(code: str, writers: Collection[str]) -> bool:
    """Return whether a routine's code has a write, or calls one of these functions."""
    words = [token[0].lower() for token in TOKEN.finditer(code) if not token["blank"]]
    called = {_unquote(word) for word, following in pairwise(words) if following == "("}
    advances = called & {"nextval", "setval"} or ("next", "value") in pairwise(words)
    return bool(advances or called.intersection(writers)) or any(clause.writes for clause in _iter_clauses(words))


@dataclass
class _Clause:
    """This is what is known at one depth of parentheses."""

    has_tables: bool = True  # a name here is a table's, and not a column's
    writes: bool = False
    is_statement: bool = True  # false in a function's arguments, where `from` is not followed by tables
    is_joined: bool = False  # so `on` starts a condition, after which a comma leads to another table


def _iter_clauses(words: list[str]) -> Iterator[_Clause]:
    """Yield the clause that each word is in."""
    stack = [_Clause()]
    for previous, word, following in zip(["", *words], words, [*words[1:], ""], strict=False):
        clause = stack[-1]
        yield clause
        if previous == ".":
            continue
        if word == ";":
            stack = [_Clause()]
        elif word == "(":
            stack.append(_Clause(clause.has_tables, clause.writes, is_statement=False))
        elif word == ")" and len(stack) > 1:
            stack.pop()
        elif word in _WRITES:
            if previous == "key":  # on duplicate key update
                clause.has_tables = clause.is_joined = False
            elif previous not in ("on", "for") and (following != "(" or word == "update"):
                clause.has_tables = clause.writes = True
        elif word in _BEFORE_VALUES:
            clause.has_tables = clause.is_joined = False
            if word == "select":
                clause.is_statement, clause.writes = True, False
        elif word in _BEFORE_TABLES or (word == "from" and clause.is_statement):
            clause.has_tables = True
            clause.is_joined |= word.endswith("join")
            clause.writes &= word != "references"
        elif word in ("on", ",") and clause.is_joined:
            clause.has_tables = word == ","
        elif word == "like" and clause.has_tables:
            clause.writes = False


def _names_database(words: list[str], n: int) -> bool:
    """Return whether the word is the name in a statement such as `drop database NAME` or `show tables from NAME`."""
    before = [word for word in words[max(n - 5, 0) : n] if word not in ("if", "not", "exists")]
    if before[-1:] in (["database"], ["schema"]):
        return before[-2:-1] in (["create"], ["drop"], ["alter"], ["replace"])
    return (
        before[-1:] in (["from"], ["in"])
        and before[-2:-1] in (["tables"], ["triggers"], ["events"], ["status"])
        and "show" in before
    )


def _unquote(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0]) if text[0] in '`"' else text
