"""Decide the verdict: whether the required rows and the actual rows can be paired so that nothing differs.

This is an exact backtracking search. If it takes too long it raises an error; it never guesses. Rows are numbered by
position, and a set of rows is held as the bits of an integer.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator

from stategrade.core.errors import InfrastructureError
from stategrade.grading.colouring import ColourRefinement
from stategrade.grading.graph import Node

MAX_DEAD_ENDS = 20_000


def find_exact_pairing(want: list[Node], have: list[Node]) -> dict[Node, Node] | None:
    """Return the actual row for each required row, or None if every pairing has a difference."""
    if Counter(node.group for node in want) != Counter(node.group for node in have):
        return None
    refinement = ColourRefinement(want, have)
    colours = deque(refinement.refine(), maxlen=1)[0]  # only the last, finest colouring
    sizes = refinement.measure_components()
    profiles = {node: (colour, sizes[node]) for node, colour in colours.items()}
    if Counter(profiles[node] for node in want) != Counter(profiles[node] for node in have):
        return None

    rows_with: dict[Hashable, int] = defaultdict(int)
    for position, node in enumerate(have):
        for feature in (profiles[node], *node.values.items()):
            rows_with[feature] |= 1 << position
    candidates = [rows_with[profiles[node]] for node in want]
    for position, node in enumerate(want):
        for feature in node.values.items():
            candidates[position] &= rows_with[feature]
        for condition in node.conditions:
            candidates[position] = sum(1 << n for n in _iter_bits(candidates[position]) if condition.holds(have[n].row))
    search = _Search(want, have)
    if not search.solve(candidates):
        return None
    return {want[row]: have[choice] for row, choice in search.partner.items()}


def _iter_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _iter_links(nodes: list[Node]) -> Iterator[tuple[int, Hashable, int]]:
    """Yield every link as a source, a label and a target, once in each direction."""
    positions = {node: position for position, node in enumerate(nodes)}
    for node, position in positions.items():
        for column, parent in node.links.items():
            yield position, ("to", node.table.name, column), positions[parent]
            yield positions[parent], ("from", node.table.name, column), position


class _Search:
    """Searches for a pairing that keeps every link. `candidates[n]` is the set of possible partners of row `n`."""

    def __init__(self, want: list[Node], have: list[Node]) -> None:
        self._required_links: dict[int, list[tuple[Hashable, int]]] = defaultdict(list)
        for source, label, target in _iter_links(want):
            self._required_links[source].append((label, target))
        self._actual_links: dict[tuple[int, Hashable], int] = defaultdict(int)
        for source, label, target in _iter_links(have):
            self._actual_links[source, label] |= 1 << target
        parents = {parent for node in want for parent in node.links.values()}
        self._parents = [position for position, node in enumerate(want) if node in parents]
        self._linked_cache: dict[tuple[int, Hashable], int] = {}
        self.partner: dict[int, int] = {}  # required to actual; each step repairs it instead of starting again
        self._owner: dict[int, int] = {}  # actual to required

    def solve(self, candidates: list[int]) -> bool:
        """Return whether a pairing exists, and leave it in `partner`.

        The search branches only on parents, which are the rows that others link to. Once each parent has one
        candidate, the rest is a bipartite matching.
        """
        stack = [iter([(candidates, list(range(len(candidates))))])]
        dead_ends = 0
        while stack:
            step = next(stack[-1], None)
            if step is None:
                stack.pop()
                continue
            candidates, changed = step
            if self._narrow(candidates, changed) and self._match_all(candidates):
                undecided = [row for row in self._parents if candidates[row].bit_count() > 1]
                if not undecided:
                    return True
                _, most_constrained = min((candidates[row].bit_count(), row) for row in undecided)
                stack.append(self._iter_choices(candidates, most_constrained))
                continue
            dead_ends += 1
            if dead_ends > MAX_DEAD_ENDS:
                raise InfrastructureError(
                    "task", "too many new rows look alike to tell if they match; list more of their fields in `expect`"
                )
        return False

    def _iter_choices(self, candidates: list[int], row: int) -> Iterator[tuple[list[int], list[int]]]:
        """Yield the candidates with `row` fixed to each possible partner in turn, starting with its current one."""
        likeliest = self.partner[row]
        taken = 0
        for mask in candidates:
            if mask.bit_count() == 1:
                taken |= mask
        for choice in (likeliest, *_iter_bits(candidates[row] & ~taken & ~(1 << likeliest))):
            yield [*candidates[:row], 1 << choice, *candidates[row + 1 :]], [row]

    def _narrow(self, candidates: list[int], changed: Iterable[int]) -> bool:
        """Drop each candidate that lacks a required link to its neighbours' candidates. Return False at a dead end."""
        waiting = set(changed)
        while waiting:
            row = waiting.pop()
            for label, other in self._required_links[row]:
                narrowed = candidates[other] & self._find_linked(candidates[row], label)
                if not narrowed:
                    return False
                if narrowed != candidates[other]:
                    candidates[other] = narrowed
                    waiting.add(other)
        return True

    def _find_linked(self, mask: int, label: Hashable) -> int:
        """Return the actual rows that any row in `mask` reaches through a link with this label."""
        if (mask, label) not in self._linked_cache:
            linked = 0
            for position in _iter_bits(mask):
                linked |= self._actual_links.get((position, label), 0)
            self._linked_cache[mask, label] = linked
        return self._linked_cache[mask, label]

    def _match_all(self, candidates: list[int]) -> bool:
        """Repair `partner` so that every row has a different one of its candidates. Return False if impossible."""
        for row, choice in list(self.partner.items()):
            if not candidates[row] >> choice & 1:
                del self.partner[row], self._owner[choice]
        waiting = [row for row in range(len(candidates)) if row not in self.partner]
        free = sum(1 << choice for choice in range(len(candidates)) if choice not in self._owner)
        for row in waiting:
            if (taken := self._augment(row, candidates, free)) is None:
                return False
            free ^= 1 << taken
        return True

    def _augment(self, first: int, candidates: list[int], free: int) -> int | None:
        """Give `first` a partner along the shortest augmenting path. Return the free row that was taken, or None."""
        reached_by: dict[int, int] = {}
        seen, waiting = 0, deque([first])
        while waiting:
            row = waiting.popleft()
            if available := candidates[row] & free:
                taken = choice = next(_iter_bits(available))
                while True:
                    released = self.partner.get(row)
                    self.partner[row], self._owner[choice] = choice, row
                    if released is None:
                        return taken
                    row, choice = reached_by[released], released
            for choice in _iter_bits(candidates[row] & ~seen):
                reached_by[choice] = row
                waiting.append(self._owner[choice])
            seen |= candidates[row]
        return None
