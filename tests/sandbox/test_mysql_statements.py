"""Statements that name a MySQL source lead to the copy, and nothing else in them changes."""

import pytest

from stategrade.sandbox.stores.mysql.statements import Renamer


def test_names_of_databases_are_replaced_and_all_else_is_kept():
    # Each statement has § where the source's name must become the copy's, and ¤ where a write must be refused.
    for template in [
        "delete from §.orders",
        "update §.a, § . b set §.a.x = §.f(1) where 'shop.a' = \"shop.a\" -- shop.a",
        "use §",
        "drop database if exists §",
        "show full tables from §",
        "create table §.fresh like §.orders",
        "/*!40000 alter table §.orders disable keys */",
        "select shop.id, extract(year from shop.day) from §.shop join §.a on shop.id = a.id, §.b where shop.x",
        "insert into §.shop (id) select shop.id from shop on duplicate key update shop.n = 1",
        "delete shop.* from §.shop, (select shop from §.b) c",
        "select shop from t use index (shop) where t.shop.x",
        "prepare s from 'delete from §.orders'",
        "set @s = concat('truncate §.', @name, ' shop')",
        "insert into notes values ('delete from shop.orders', 'ann@shop.test')",
        "insert into ¤.log select * from audit.log",
        "update a join ¤.log on a.id = log.id set a.n = (select max(audit.n) from audit.log audit)",
        "create table a (id int, foreign key (id) references audit.log (id) on delete cascade)",
        "select 1; use ¤",
        "select ¤.Note(1), audit.total(), nextval(¤.s), next value for ¤.s, lastval(audit.s), nextval(§.s)",
        "use information_schema",
    ]:
        refused = []
        renamer = Renamer({"shop": "copy"}, {"audit": ["note"], "information_schema": []}, False, refused.append)
        wanted = template.replace("§", "`copy`").replace("¤", "`stategrade_has_no_copy_of_audit`")
        for name in ("shop", "`shop`"):
            assert renamer.rewrite(template.replace("§", name).replace("¤", "audit")) == wanted
        assert bool(refused) == ("¤" in template)


@pytest.mark.parametrize(("ignores_case", "wanted"), [(False, "SHOP"), (True, "`copy`")])
def test_case_matters_as_it_does_on_the_server(ignores_case, wanted):
    assert Renamer({"shop": "copy"}, {}, ignores_case).rewrite("truncate SHOP.a") == f"truncate {wanted}.a"
