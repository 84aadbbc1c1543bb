"""Colour refinement: rows get the same colour when they, and the rows linked to them, look alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from stategrade.grading.nodes import Node

Colouring = dict[Node, int]
Neighbours = dict[Node, list[tuple[Hashable, Node]]]  # each with a label for the link's column and direction


class Likeness:
    """Looks only at the columns that no required row leaves free, so a right pairing always keeps colours."""

    def __init__(self, want: list[Node], have: list[Node]) -> None:
        self._nodes = want + have
        self._fixed: dict[Hashable, set[str]] = {}
        for node in want:
            self._fixed.setdefault(node.group, set(node.values)).intersection_update(node.values)
        self.neighbours: Neighbours = defaultdict(list)
        for node in self._nodes:
            for column, parent in node.links.items():
                if column in self._fixed.get(node.group, ()):
                    self.neighbours[node].append((("to", column), parent))
                    self.neighbours[parent].append((("from", node.table.name, column), node))

    def colourings(self) -> Iterator[Colouring]:
        """By a row's own values first, then by one more step of links each time, until nothing more is told apart."""
        colours = _numbered({node: self._own_look(node) for node in self._nodes})
        while True:
            yield colours
            finer = _numbered({node: (colours[node], self._surroundings(node, colours)) for node in self._nodes})
            if len(set(finer.values())) == len(set(colours.values())):
                return
            colours = finer

    def cluster_sizes(self) -> dict[Node, int]:
        """How many rows each is linked with. Colours alone cannot tell one large ring from two small ones."""
        sizes: dict[Node, int] = {}
        for first in self._nodes:
            if first not in sizes:
                cluster, waiting = {first}, [first]
                while waiting:
                    found = {other for _, other in self.neighbours[waiting.pop()]} - cluster
                    cluster |= found
                    waiting.extend(found)
                sizes.update(dict.fromkeys(cluster, len(cluster)))
        return sizes

    def _own_look(self, node: Node) -> Hashable:
        return node.group, frozenset((column, node.values.get(column)) for column in self._fixed.get(node.group, ()))

    def _surroundings(self, node: Node, colours: Colouring) -> Hashable:
        counts: dict[Hashable, int] = defaultdict(int)
        for label, other in self.neighbours[node]:
            counts[label, colours[other]] += 1
        return frozenset(counts.items())


def _numbered(looks: dict[Node, Hashable]) -> Colouring:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(look, len(numbers)) for node, look in looks.items()}
