"""What PostgreSQL keeps about a database outside it, and so never copies: its owner, its grants and its settings."""

from contextlib import suppress
from dataclasses import dataclass, field

import psycopg

from stategrade.core.errors import BadInput
from stategrade.sandbox.database import quote
from stategrade.sandbox.postgres.cells import text_literal
from stategrade.sandbox.postgres.source import Connection, Source

_LISTS = ("search_path", "temp_tablespaces", "session_preload_libraries", "local_preload_libraries")
_GRANTS = """
    select privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'public'), is_grantable
    from pg_database, aclexplode(datacl) where datname = %s
"""
_SETTINGS = """
    select nullif(setrole, 0)::regrole::text, setrole = 0 or pg_get_userbyid(setrole) = session_user, unnest(setconfig)
    from pg_db_role_setting join pg_database d on d.oid = setdatabase where datname = %s order by setrole
"""


@dataclass
class DatabaseSettings:
    source: Source
    owner: str | None  # unless our role may not give a database to that one
    grants: list[tuple[str, str, bool]]
    settings: list[tuple[str | None, bool, str]]  # the role if any, whether that covers ours, and name=value
    for_sessions: dict[str, str] = field(default_factory=dict)  # those that our role may set only for a connection

    @classmethod
    def read(cls, source: Source, admin: Connection) -> "DatabaseSettings":
        query = "select datdba::regrole::text, pg_has_role(datdba, 'usage') from pg_database where datname = %s"
        ((owner, may_give),) = admin.execute(query, [source.name])
        grants, settings = (admin.execute(query, [source.name]).fetchall() for query in (_GRANTS, _SETTINGS))
        return cls(source, owner if may_give else None, grants, settings)

    @property
    def is_private(self) -> bool:
        return bool(self.grants) and not any(grant[:2] == ("CONNECT", "public") for grant in self.grants)

    def apply(self, database: str, admin: Connection) -> None:
        if self.grants:
            statements = [f"revoke all on database {database} from public" + f", {self.owner}" * bool(self.owner)]
            for right, role, is_grantable in self.grants:
                statements.append(
                    f"grant {right} on database {database} to {role}{' with grant option' * is_grantable}"
                )
            admin.execute(";".join(statements))
        for_sessions: dict[str, str] = {}
        for whose, is_ours, setting in self.settings:
            name, _, value = setting.partition("=")
            if name == "default_transaction_read_only":  # that guards the source, and attempts have to write
                continue
            target = f"role {whose} in database {database}" if whose else f"database {database}"
            text = value if name in _LISTS and value != '""' else text_literal(value)
            try:
                admin.execute(f"alter {target} set {'.'.join(map(quote, name.split('.')))} = {text}")
            except psycopg.errors.InsufficientPrivilege:
                for_sessions |= {name: value} if is_ours and self._may_set(name, value, admin) else {}
        self.for_sessions = for_sessions

    def _may_set(self, name: str, value: str, admin: Connection) -> bool:
        with suppress(psycopg.errors.InsufficientPrivilege), admin.transaction(force_rollback=True):
            admin.execute("select set_config(%s, %s, true)", [name, value])
            return True
        if name == "session_replication_role":  # the others that take a superuser are about logs and resources
            raise BadInput(f"{self.source.shown}: only a superuser can give a clone its {name}; connect as one")
        return False
