"""The verdict: is there a pairing of required and actual rows under which nothing differs?

A backtracking search that never guesses. Each required row has a set of candidates, held as the bits of an integer.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator

from stategrade.core.errors import InfrastructureError
from stategrade.grading.graph import Likeness, Node

MOST_DEAD_ENDS = 20_000


def exact_pairing(want: list[Node], have: list[Node]) -> dict[Node, Node] | None:
    """Return a partner for each required row, or None if no pairing leaves nothing to find."""
    if Counter(node.group for node in want) != Counter(node.group for node in have):
        return None
    likeness = Likeness(want, have)
    colours, sizes = deque(likeness.colourings(), maxlen=1)[0], likeness.cluster_sizes()
    looks = {node: (colour, sizes[node]) for node, colour in colours.items()}
    if Counter(looks[node] for node in want) != Counter(looks[node] for node in have):
        return None

    rows_with: dict[Hashable, int] = defaultdict(int)
    for position, node in enumerate(have):
        for feature in (looks[node], *node.values.items()):
            rows_with[feature] |= 1 << position
    candidates = [rows_with[looks[node]] for node in want]
    for position, node in enumerate(want):
        for feature in node.values.items():
            candidates[position] &= rows_with[feature]
        for condition in node.conditions:
            candidates[position] = sum(1 << n for n in _bits(candidates[position]) if condition.holds(have[n].row))
    search = _Search(want, have)
    return {want[row]: have[choice] for row, choice in search.partner.items()} if search.solves(candidates) else None


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _links(nodes: list[Node]) -> Iterator[tuple[int, Hashable, int]]:
    """Every link, once in each direction."""
    positions = {node: position for position, node in enumerate(nodes)}
    for node, position in positions.items():
        for column, parent in node.links.items():
            yield position, ("to", node.table.name, column), positions[parent]
            yield positions[parent], ("from", node.table.name, column), position


class _Search:
    def __init__(self, want: list[Node], have: list[Node]) -> None:
        self._required_links: dict[int, list[tuple[Hashable, int]]] = defaultdict(list)
        for source, label, target in _links(want):
            self._required_links[source].append((label, target))
        self._actual_links: dict[tuple[int, Hashable], int] = defaultdict(int)
        for source, label, target in _links(have):
            self._actual_links[source, label] |= 1 << target
        parents = {parent for node in want for parent in node.links.values()}
        self._parents = [position for position, node in enumerate(want) if node in parents]
        self._reach: dict[tuple[int, Hashable], int] = {}
        self.partner: dict[int, int] = {}  # required to actual; kept between steps, and mended
        self._owner: dict[int, int] = {}

    def solves(self, candidates: list[int]) -> bool:
        """Once every linked-to row has one candidate, the rest is a bipartite matching. So only those are tried."""
        stack = [iter([(candidates, list(range(len(candidates))))])]
        dead_ends = 0
        while stack:
            if (step := next(stack[-1], None)) is None:
                stack.pop()
            elif self._narrow(*step) and self._match_all(step[0]):
                sizes = ((step[0][row].bit_count(), row) for row in self._parents)
                if (tightest := min((pair for pair in sizes if pair[0] > 1), default=None)) is None:
                    return True
                stack.append(self._choices(step[0], tightest[1]))
            elif (dead_ends := dead_ends + 1) > MOST_DEAD_ENDS:
                raise InfrastructureError(
                    "task", "too many new rows look alike to tell if they match; expect more of their fields"
                )
        return False

    def _choices(self, candidates: list[int], row: int) -> Iterator[tuple[list[int], list[int]]]:
        likeliest = self.partner[row]
        taken = 0
        for mask in candidates:
            if mask.bit_count() == 1:
                taken |= mask
        for choice in (likeliest, *_bits(candidates[row] & ~taken & ~(1 << likeliest))):
            yield [*candidates[:row], 1 << choice, *candidates[row + 1 :]], [row]

    def _narrow(self, candidates: list[int], changed: Iterable[int]) -> bool:
        """Drop the candidates that no candidate of a linked row is linked with."""
        waiting = set(changed)
        while waiting:
            row = waiting.pop()
            for label, other in self._required_links[row]:
                narrowed = candidates[other] & self._reached(candidates[row], label)
                if not narrowed:
                    return False
                if narrowed != candidates[other]:
                    candidates[other] = narrowed
                    waiting.add(other)
        return True

    def _reached(self, mask: int, label: Hashable) -> int:
        if (mask, label) not in self._reach:
            reached = 0
            for position in _bits(mask):
                reached |= self._actual_links.get((position, label), 0)
            self._reach[mask, label] = reached
        return self._reach[mask, label]

    def _match_all(self, candidates: list[int]) -> bool:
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
        """Give `first` a partner, moving others along the shortest chain. Returns the free row that was taken."""
        reached_by: dict[int, int] = {}
        seen, waiting = 0, deque([first])
        while waiting:
            row = waiting.popleft()
            if available := candidates[row] & free:
                taken = choice = next(_bits(available))
                while True:
                    released = self.partner.get(row)
                    self.partner[row], self._owner[choice] = choice, row
                    if released is None:
                        return taken
                    row, choice = reached_by[released], released
            for choice in _bits(candidates[row] & ~seen):
                reached_by[choice] = row
                waiting.append(self._owner[choice])
            seen |= candidates[row]
        return None
