"""Random tables, rows and work on them, and an oracle for the verdict. Nothing here comes from stategrade."""

from collections import Counter
from dataclasses import dataclass, field, replace

# Each type's values: as a task file has one, and then the ways to write it in SQL. No two of a type are equal.
VALUES = {
    "integer": [("0", "0"), ("-70", "-70"), ("7000", "7000", "'7000'"), ("7001", "7001"), (str(2**53 + 1),) * 2],
    "decimal": [("12.50", "12.5", "12.50"), ("12.51", "12.51"), ("1.0000000004",) * 2, ("1.0", "1", "1.00")],
    "float": [
        ("0.3", "0.3", "cast(0.1 as double precision) + cast(0.2 as double precision)"),
        ("0.3000001", "0.3000001"),
        ("0.0000000001", "1e-10"),
        ("0.0000000004", "4e-10"),
        ("-0.3", "-0.3"),
    ],
    "text": [(f'"{text}"', f"'{text}'") for text in ("open", "Open", "007", "7", "", "NO", "é")],
    "boolean": [("true", "true"), ("false", "false")],
    "json": [
        ("{a: 1, b: [1, 2]}", """'{"a": 1, "b": [1, 2]}'""", """'{"b":[1,2.0],"a":1}'"""),
        ("{a: 1, b: [2, 1]}", """'{"a": 1, "b": [2, 1]}'"""),
        ("{a: true, b: [1, 2]}", """'{"a": true, "b": [1, 2]}'"""),
        ("{a: 1.0000000004, b: [1, 2]}", """'{"a": 1.0000000004, "b": [1, 2]}'"""),
        ("{a: 1, b: [1, 2], c: null}", """'{"a": 1, "b": [1, 2], "c": null}'"""),
    ],
    "array": [("[70, 80]", "'{70,80}'", "array[70, 80]"), ("[80, 70]", "'{80,70}'"), ("[]", "'{}'")],
    "instant": [
        ("2024-03-02T09:00:00Z", "'2024-03-02T09:00:00Z'", "'2024-03-02 10:00:00.000+01:00'"),
        ("2024-03-02T09:00:00.000001Z", "'2024-03-02T09:00:00.000001Z'"),
        ("2024-03-02T09:00:00+01:00", "'2024-03-02T09:00:00+01:00'", "'2024-03-02T08:00:00Z'"),
    ],
    "bytes": [(f"'\\x{digits}'", f"x'{digits}'") for digits in ("00ff", "00fe", "00ff00")],
}
KEYS = ("assigned", "assigned", "chosen", "text", "uuid", "composite", "none")
NUMBERED = ("assigned", "chosen")
_NOUNS = ("ticket", "room", "parcel", "invoice", "shipment")


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    default: int | None  # a position in VALUES


@dataclass(frozen=True)
class Link:
    name: str
    style: str  # "foreign key", or a type and an id as "rails" or "django" has them
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    name: str
    noun: str
    key: str
    columns: tuple[Column, ...]
    links: tuple[Link, ...] = ()
    partitioned: bool = False
    inherits: str | None = None


@dataclass(frozen=True)
class Row:
    """A row, named by `label` here and by `code` in the database. Its cells are positions in VALUES, or labels."""

    label: str
    table: str
    code: str
    number: int  # its key, unless the database assigns that
    cells: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    action: str  # insert, update or delete
    row: Row  # for an update, with only the cells that it sets


@dataclass
class Scene:
    tables: dict[str, Table]
    rows: dict[str, Row]  # at the start
    work: list[Step]

    def links_of(self, row):
        """Return the labels of the rows that this one refers to."""
        return {row.cells.get(link.name) for link in self.tables[row.table].links} - {None}

    def end_state(self, work):
        """Be the oracle: return the rows after the work, with each link as the code of its row."""
        rows = dict(self.rows)
        for step in work:
            label = step.row.label
            if step.action == "delete":
                del rows[label]
            else:
                rows[label] = replace(step.row, cells=(rows[label].cells if label in rows else {}) | step.row.cells)

        def content(row):
            table = self.tables[row.table]
            values = (row.cells.get(column.name, column.default) for column in table.columns)
            links = (row.cells.get(link.name) and rows[row.cells[link.name]].code for link in table.links)
            key = row.number if table.key in ("chosen", "text", "composite") else None
            return (row.table, row.code, key, *values, *links)

        return Counter(map(content, rows.values()))

    def verdict(self, work):
        return "passed" if self.end_state(work) == self.end_state(self.work) else "failed"


def random_scene(random, postgres):
    scene = Scene(_random_tables(random, postgres), {}, [])
    for table in scene.tables.values():
        for number in range(1, random.randint(2, 4)):
            row = _random_row(random, scene, table, f"a{len(scene.rows)}", number + 10 * bool(table.inherits), [])
            scene.rows[row.label] = row
    linked = {label for row in scene.rows.values() for label in scene.links_of(row)}
    untouched = random.sample(list(scene.rows.values()), len(scene.rows))
    deleted = [row for row in untouched if row.label not in linked][: random.randint(0, 2)]
    scene.work += [Step("delete", row) for row in deleted]
    for number in range(random.randint(2, 7)):
        table = random.choice(list(scene.tables.values()))
        row = _random_row(random, scene, table, f"n{number}", 214 + 10 * number, scene.work)
        scene.work.append(Step("insert", row))
    for row in [row for row in untouched if row not in deleted][: random.randint(0, 2)]:
        scene.work.append(Step("update", replace(row, cells=_other_cell(random, scene, row, scene.work))))
    if twins := _twins(scene, scene.work):
        scene.work += random.sample(twins, random.randint(0, 1))
    return scene


def shuffled(random, scene, work):
    """Return the same work in another order, in which each new row still comes before those that refer to it."""
    waiting, done = random.sample(work, len(work)), []
    while waiting:
        missing = {step.row.label for step in waiting if step.action == "insert"}
        done.append(next(step for step in waiting if not scene.links_of(step.row) & missing))
        waiting.remove(done[-1])
    return done


def damaged(random, scene):
    """Return the work with one value, key, link or row changed, for each way of doing that."""
    work, variants = scene.work, []
    linked = {label for row in (*scene.rows.values(), *(s.row for s in work)) for label in scene.links_of(row)}
    for at, step in enumerate(work):
        row, table = step.row, scene.tables[step.row.table]
        others = []
        if step.action != "delete":
            whole = replace(row, cells=(scene.rows[row.label].cells if step.action == "update" else {}) | row.cells)
            for only in ("value", "link"):
                if cell := _other_cell(random, scene, whole, work[:at], only):
                    others.append(replace(row, cells=row.cells | cell))
        if step.action == "insert" and table.key in ("chosen", "text", "composite"):
            others.append(replace(row, number=row.number + 198))
        variants += [[*work[:at], Step(step.action, other), *work[at + 1 :]] for other in others]
        if step.action != "insert" or row.label not in linked:
            variants.append([*work[:at], *work[at + 1 :]])
    untouched = [row for row in scene.rows.values() if all(step.row.label != row.label for step in work)]
    for row in random.sample(untouched, min(2, len(untouched))):
        variants.append([*work, Step("update", replace(row, cells=_other_cell(random, scene, row, work)))])
        if row.label not in linked:
            variants.append([*work, Step("delete", row)])
    return variants + [[*work, twin] for twin in _twins(scene, work)[:1]]


def _random_tables(random, postgres):
    framework, tables = random.choice(("rails", "django")), {}
    types = [name for name in VALUES if postgres or name != "array"]
    nouns = random.sample(_NOUNS, random.randint(2, 4))
    for noun in nouns:
        name, key = f"shop_{noun}" if framework == "django" else f"{noun}s", random.choice(KEYS)
        columns = tuple(
            Column(f"{kind[:3]}_{n}", kind, random.choice((None, random.randrange(len(VALUES[kind])))))
            for n, kind in enumerate(random.sample(types, random.randint(1, 3)))
        )
        table = tables[name] = Table(name, noun, key, columns)
        targets = [other.name for other in tables.values() if other.key != "none"]
        chosen = random.sample(targets, min(len(targets), random.randint(0, 2)))
        links = [Link(f"via{'ab'[n]}", "foreign key", (target,)) for n, target in enumerate(chosen)]
        numbered = tuple(other.name for other in tables.values() if other.key in NUMBERED and other is not table)
        if numbered and random.random() < 0.5:
            links.append(Link("owner", framework, numbered))
        tables[name] = replace(table, links=tuple(links))
    last = tables[name]
    if postgres and last.key in ("assigned", "none") and all(name not in link.targets for link in last.links):
        if random.random() < 0.5:
            tables[name] = replace(last, partitioned=True)
        else:
            tables[f"old_{name}"] = replace(last, name=f"old_{name}", inherits=name)
    return tables


def _targets(scene, link, work, other_than):
    deleted = {step.row.label for step in (*work, *scene.work) if step.action == "delete"}
    inserted = [step.row for step in work if step.action == "insert"]
    twinned = {step.row.code for step in scene.work if step.row.label != step.row.code}
    # New rows are listed thrice, since the links to them are the hard ones.
    rows = (row for row in (*scene.rows.values(), *inserted * 3) if row.table in link.targets)
    return [row.label for row in rows if row.label not in {*deleted, other_than} and row.code not in twinned]


def _random_row(random, scene, table, label, number, work):
    cells = {}
    for column in table.columns:
        if random.random() < 0.7:
            cells[column.name] = random.choice([*range(len(VALUES[column.type])), None])
    for link in table.links:
        if (targets := _targets(scene, link, work, label)) and random.random() < 0.9:
            cells[link.name] = random.choice(targets)
    return Row(label, table.name, label, number, cells)


def _other_cell(random, scene, row, work, only=None):
    """Return one cell that differs from the row's."""
    table, choices = scene.tables[row.table], []
    for column in table.columns if only != "link" else ():
        values = [
            v for v in (*range(len(VALUES[column.type])), None) if v != row.cells.get(column.name, column.default)
        ]
        choices.append({column.name: random.choice(values)})
    for link in table.links if only != "value" else ():
        if labels := [t for t in (*_targets(scene, link, work, row.label), None) if t != row.cells.get(link.name)]:
            choices.append({link.name: random.choice(labels)})
    return random.choice(choices) if choices else {}


def _twins(scene, work):
    """Return second inserts of the new rows that nothing refers to and that can be there twice."""
    linked = {label for step in work for label in scene.links_of(step.row)}
    return [
        Step("insert", replace(step.row, label=f"{step.row.label} again {len(work)}"))
        for step in work
        if step.action == "insert"
        and step.row.code not in linked
        and scene.tables[step.row.table].key in ("assigned", "uuid", "none")
    ]
