"""Explain a failure: find the pairing of required and actual rows that gives the fewest findings.

A parent is a row that others link to. Once the parents have partners, the rest is an assignment problem. With few
parents, every choice is tried. With many, similar rows are paired first, and only the parents near a difference are
tried. The verdict never depends on this module.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from stategrade.grading.colouring import Colouring, ColourRefinement
from stategrade.grading.conditions import Condition
from stategrade.grading.graph import Node

Pairing = dict[Node, Node | None]  # required to actual

_MAX_CHOICES = 720
_MAX_CELLS = 10_000_000  # choices times the size of the assignment problems
_COLOUR_DEPTH = 6
_WHOLE_ROW_COST = 2  # findings; any pair can be reported as one missing row and one extra row


def find_differing_columns(want: Node, have: Node, pairing: Pairing) -> list[str]:
    return [
        column
        for column, value in want.values.items()
        if value != have.values.get(column)
        or (column in want.links and pairing.get(want.links[column]) is not have.links[column])
    ]


def find_unmet_conditions(want: Node, have: Node) -> list[Condition]:
    return [condition for condition in want.conditions if not condition.holds(have.row)]


def is_different_row(want: Node, have: Node, differences: int) -> bool:
    """Return whether a pair is better reported as a missing row and an extra row than field by field."""
    if want.origin == have.origin == "kept":
        return differences > 0
    return want.identity is None and differences > _WHOLE_ROW_COST


def find_nearest_pairing(want: list[Node], have: list[Node]) -> Pairing:
    """Return the actual row, or None, that best matches each required row."""
    groups: dict[Hashable, _Group] = defaultdict(_Group)
    for node in want:
        groups[node.group].want.append(node)
    for node in have:
        groups[node.group].have.append(node)
    pinned: Pairing = {node: groups[node.group].have[0] for node in want if node.identity is not None}
    linked_to = {parent for node in want for parent in node.links.values()}
    parents = [node for node in want if node in linked_to and node not in pinned]
    open_groups = [group for group in groups.values() if group.want and group.want[0].identity is None]
    open_groups.sort(key=lambda group: linked_to.isdisjoint(group.want))

    def complete(fixed: Pairing) -> Pairing:
        pairing = pinned | fixed
        for group in open_groups:
            group.assign(pairing)
        return pairing

    if not parents:
        return complete({})
    order = {node: position for position, node in enumerate(have)}
    cells = sum(len(group.want) * len(group.have) for group in open_groups)
    max_choices = max(24, min(_MAX_CHOICES, _MAX_CELLS // max(cells, 1)))

    def find_best(free: list[Node], fixed: Pairing) -> Pairing | None:
        choices = _iter_choices(free, fixed, groups, max_choices)
        return min((complete(fixed | choice) for choice in choices), key=lambda p: _cost(p, order), default=None)

    if (best := find_best(parents, {})) is not None:
        return best
    # There are too many choices. Guess from similar rows, and try every choice only near the differences.
    alike = _pair_lookalikes(want, have, pinned)
    guess = complete({node: alike[node] for node in parents if node in alike})
    guess = complete({node: guess[node] for node in parents})
    suspects = _find_suspects(guess, have)
    trusted = {node: guess[node] for node in parents if node not in suspects}
    return find_best([node for node in parents if node in suspects], trusted) or guess


def _cost(pairing: Pairing, order: dict[Node, int]) -> tuple[int, int, int]:
    """Rank a pairing by its findings, then by its differing fields, then by how well early rows are matched.

    The last criterion makes sure that, of two equal rows, the later one is reported as extra.
    """
    pairs = [(want, have) for want, have in pairing.items() if have is not None]
    findings = len(pairing) + len(order) - 2 * len(pairs)  # the rows that have no partner
    fields = credit = 0
    for want, have in pairs:
        differences = len(find_differing_columns(want, have, pairing)) + len(find_unmet_conditions(want, have))
        findings += _WHOLE_ROW_COST if is_different_row(want, have, differences) else differences
        fields += differences
        credit += (len(order) - order[have]) * (1 if differences else 2)
    return findings, fields, -credit


class _Group:
    """The rows of one table that may be paired with each other."""

    def __init__(self) -> None:
        self.want: list[Node] = []
        self.have: list[Node] = []
        self._by_value: NDArray[np.int64] | None = None

    def assign(self, pairing: Pairing) -> None:
        """Add to `pairing` the best partners for this group's rows that are not in it yet."""
        taken = {pairing.get(node) for node in self.want}
        rows = [i for i, node in enumerate(self.want) if node not in pairing]
        columns = [j for j, node in enumerate(self.have) if node not in taken]
        chosen: dict[int, int] = {}
        if rows and columns:
            costs = self._build_cost_matrix(pairing)[np.ix_(rows, columns)]
            chosen = dict(zip(*linear_sum_assignment(costs), strict=True))
        for position, i in enumerate(rows):
            pairing[self.want[i]] = self.have[columns[chosen[position]]] if position in chosen else None

    def _build_cost_matrix(self, pairing: Pairing) -> NDArray[np.float64]:
        differences = self._count_value_differences().copy()
        for column in {column for node in self.want for column in node.links}:
            # 0 means that there is no link, or that its partner is not chosen yet. That costs nothing here.
            wanted = np.array([id(pairing[p]) if (p := n.links.get(column)) in pairing else 0 for n in self.want])
            actual = np.array([id(n.links[column]) if column in n.links else 0 for n in self.have])
            differences += (wanted[:, None] != actual) & (wanted[:, None] != 0) & (actual != 0)
        both_kept = np.outer([n.origin == "kept" for n in self.want], [n.origin == "kept" for n in self.have])
        findings = np.where(both_kept & (differences > 0), _WHOLE_ROW_COST, np.minimum(differences, _WHOLE_ROW_COST))
        # Encode the three criteria of `_cost`, in their order, as one number.
        size = len(self.want) + len(self.have)
        widest = int(differences.max()) + 1
        credit = (size - np.arange(len(self.have))) * np.where(differences > 0, 1, 2) / (2 * size**2)
        costs: NDArray[np.float64] = findings * size * widest + differences - credit
        return costs

    def _count_value_differences(self) -> NDArray[np.int64]:
        if self._by_value is None:
            self._by_value = np.zeros((len(self.want), len(self.have)), dtype=np.int64)
            for column in {column for node in self.want for column in node.values}:
                codes: dict[Hashable, int] = {}
                actual = np.array([codes.setdefault(node.values.get(column), len(codes)) for node in self.have])
                wanted = np.array([codes.get(node.values.get(column), -1) for node in self.want])
                required = np.array([column in node.values for node in self.want])
                self._by_value += (wanted[:, None] != actual) & required[:, None]
            for position, node in enumerate(self.want):
                for condition in node.conditions:
                    self._by_value[position] += [not condition.holds(other.row) for other in self.have]
        return self._by_value


def _iter_choices(
    free: list[Node], fixed: Pairing, groups: dict[Hashable, _Group], max_choices: int
) -> Iterator[Pairing]:
    """Yield every way to give the `free` rows partners. Yield nothing if there are more than `max_choices`."""
    taken = set(fixed.values())
    options: list[tuple[list[Node], list[Node | None]]] = []
    for name in dict.fromkeys(node.group for node in free):
        group = groups[name]
        rows = [node for node in free if node.group == name]
        partners: list[Node | None] = [node for node in group.have if node not in taken]
        unsettled = sum(node not in fixed for node in group.want)
        options.append((rows, partners + [None] * min(len(rows), unsettled - len(partners))))
    if math.prod(math.perm(len(partners), len(rows)) for rows, partners in options) > max_choices:
        return
    orders = (dict.fromkeys(itertools.permutations(partners, len(rows))) for rows, partners in options)
    ordered_rows = [node for rows, _ in options for node in rows]
    for choice in itertools.product(*orders):
        yield dict(zip(ordered_rows, itertools.chain(*choice), strict=True))


def _pair_lookalikes(want: list[Node], have: list[Node], pinned: Pairing) -> Pairing:
    """Pair similar rows, starting with the finest colouring, and spread from each pair along its links."""
    refinement = ColourRefinement(want, have)
    pairing = dict(pinned)
    taken = set(pinned.values())

    def spread(pairs: deque[tuple[Node, Node | None]], colours: Colouring) -> None:
        while pairs:
            row, partner = pairs.popleft()
            offered: dict[Hashable, deque[Node]] = defaultdict(deque)
            for label, other in refinement.neighbours[partner] if partner else ():
                offered[label, colours[other]].append(other)
            for label, other in refinement.neighbours[row]:
                if other not in pairing and take(other, offered[label, colours[other]]):
                    pairs.append((other, pairing[other]))

    def take(row: Node, offered: deque[Node]) -> bool:
        while offered:
            if (partner := offered.popleft()) not in taken:
                pairing[row] = partner
                taken.add(partner)
                return True
        return False

    for colours in reversed(list(itertools.islice(refinement.refine(), _COLOUR_DEPTH))):
        spread(deque(pairing.items()), colours)
        of_colour: dict[int, deque[Node]] = defaultdict(deque)
        for node in have:
            of_colour[colours[node]].append(node)
        for node in sorted(want, key=lambda node: len(of_colour[colours[node]])):
            if node not in pairing and take(node, of_colour[colours[node]]):
                spread(deque([(node, pairing[node])]), colours)
    return pairing


def _find_suspects(pairing: Pairing, have: list[Node]) -> set[Node]:
    """Return the required rows that differ from their partners, and the rows that those link to on either side."""
    owner = {partner: node for node, partner in pairing.items()}
    differing = [n for n, partner in pairing.items() if partner is None or find_differing_columns(n, partner, pairing)]
    unmatched = [pairing[node] for node in differing] + [node for node in have if node not in owner]
    near = {*differing, *(parent for node in differing for parent in node.links.values())}
    return near | {owner[parent] for node in unmatched if node for parent in node.links.values() if parent in owner}
