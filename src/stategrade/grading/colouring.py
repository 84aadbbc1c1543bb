"""Group similar rows by colour refinement, a standard first step in testing whether two graphs are isomorphic.

Two rows get the same colour if they have the same values, and the rows linked to them have the same colours.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from stategrade.grading.graph import Node

Colouring = dict[Node, int]
Neighbours = dict[Node, list[tuple[Hashable, Node]]]  # each with a label for the link's column and direction


class ColourRefinement:
    """Colours the rows of both sides together.

    It uses only the columns that no required row leaves free, so a correct pairing always pairs rows of equal colour.
    """

    def __init__(self, want: list[Node], have: list[Node]) -> None:
        self._nodes = want + have
        self._fixed_columns: dict[Hashable, set[str]] = {}
        for node in want:
            self._fixed_columns.setdefault(node.group, set(node.values)).intersection_update(node.values)
        self.neighbours: Neighbours = defaultdict(list)
        for node in self._nodes:
            for column, parent in node.links.items():
                if column in self._fixed_columns.get(node.group, ()):
                    self.neighbours[node].append((("to", column), parent))
                    self.neighbours[parent].append((("from", node.table.name, column), node))

    def refine(self) -> Iterator[Colouring]:
        """Yield finer and finer colourings until nothing changes: by values first, then by one more step of links."""
        colours = _assign_colours({node: self._describe_values(node) for node in self._nodes})
        while True:
            yield colours
            finer = _assign_colours(
                {node: (colours[node], self._describe_neighbours(node, colours)) for node in self._nodes}
            )
            if len(set(finer.values())) == len(set(colours.values())):
                return
            colours = finer

    def measure_components(self) -> dict[Node, int]:
        """Return the size of each row's connected component.

        Colours alone cannot tell one large cycle from two small ones.
        """
        sizes: dict[Node, int] = {}
        for first in self._nodes:
            if first not in sizes:
                component, waiting = {first}, [first]
                while waiting:
                    found = {other for _, other in self.neighbours[waiting.pop()]} - component
                    component |= found
                    waiting.extend(found)
                sizes.update(dict.fromkeys(component, len(component)))
        return sizes

    def _describe_values(self, node: Node) -> Hashable:
        return node.group, frozenset(
            (column, node.values.get(column)) for column in self._fixed_columns.get(node.group, ())
        )

    def _describe_neighbours(self, node: Node, colours: Colouring) -> Hashable:
        counts: dict[Hashable, int] = defaultdict(int)
        for label, other in self.neighbours[node]:
            counts[label, colours[other]] += 1
        return frozenset(counts.items())


def _assign_colours(descriptions: dict[Node, Hashable]) -> Colouring:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(description, len(numbers)) for node, description in descriptions.items()}
