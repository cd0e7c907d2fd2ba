"""Choosing a bounded part of a graph, and laying it out from left to right."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct

from waypost.display.visit import Card
from waypost.records.base import Record

MOST_NODES = 60
WIDTH, HEIGHT = 212, 84
_COLUMN, _ROW, _MARGIN = WIDTH + 64, HEIGHT + 20, 12
_LOOSE_COLUMNS = 4


class Edge(Struct):
    source: str
    target: str
    style: str = ""
    label: str = ""
    path: str = ""
    x: int = 0
    y: int = 0


class Drawing(Struct):
    nodes: list[tuple[Card, int, int]]
    edges: list[Edge]
    width: int
    height: int
    node_size: tuple[int, int] = (WIDTH, HEIGHT)
    most_nodes: int = MOST_NODES


def gather(seeds: Iterable[Record], around: Callable[[Record], Iterable[Record]]) -> list[Record]:
    """The seeds, and then what is nearest to them, for as long as there is room."""
    found = list({seed.key: seed for seed in seeds}.values())[:MOST_NODES]
    seen = {record.key for record in found}
    for record in found:
        for other in around(record) if len(found) < MOST_NODES else ():
            if other.key not in seen and len(found) < MOST_NODES:
                seen.add(other.key)
                found.append(other)
    return sorted(found, key=lambda record: record.clock)


def draw(cards: list[Card], edges: Iterable[Edge]) -> Drawing:
    keys = [card.record.key for card in cards]
    known = set(keys)
    inside = [edge for edge in edges if edge.source in known and edge.target in known]
    before = {key: [edge.source for edge in inside if edge.target == key] for key in keys}
    places: dict[str, tuple[int, int]] = {}
    groups, top = _groups(keys, inside), 0
    for group in (group for group in groups if len(group) > 1):
        placed = _place(group, before)
        places |= {key: (column, top + row) for key, (column, row) in placed.items()}
        top += 1 + max(row for _, row in placed.values())
    for number, (key,) in enumerate(group for group in groups if len(group) == 1):
        places[key] = (number % _LOOSE_COLUMNS, top + number // _LOOSE_COLUMNS)
    at = {key: (_MARGIN + x * _COLUMN, _MARGIN + y * _ROW) for key, (x, y) in places.items()}
    for edge in inside:
        _route(edge, at[edge.source], at[edge.target])
    right, bottom = (max((point[axis] for point in at.values()), default=0) for axis in (0, 1))
    nodes = [(card, *at[card.record.key]) for card in cards]
    return Drawing(nodes, inside, right + WIDTH + _MARGIN, bottom + HEIGHT + 2 * _MARGIN)


def _groups(keys: list[str], edges: list[Edge]) -> list[list[str]]:
    """The parts that no edge joins."""
    leader = {key: key for key in keys}
    for edge in edges:
        old, new = leader[edge.target], leader[edge.source]
        if old != new:
            leader = {key: new if one == old else one for key, one in leader.items()}
    return [[key for key in keys if leader[key] == one] for one in dict.fromkeys(leader.values())]


def _place(keys: list[str], before: dict[str, list[str]]) -> dict[str, tuple[int, int]]:
    """Each goes right of all that comes before it, and as level with that as there is room for."""
    columns: dict[str, int] = {}

    def column_of(key: str) -> int:
        if key not in columns:
            columns[key] = -1  # a cycle is cut where it is first met again
            columns[key] = 1 + max(map(column_of, before[key]), default=-1)
        return columns[key]

    places: dict[str, tuple[int, int]] = {}
    free: Counter[int] = Counter()

    def level(key: str) -> int:
        return min((places[other][1] for other in before[key] if other in places), default=0)

    for column in sorted(set(map(column_of, keys))):
        for key in sorted((key for key in keys if columns[key] == column), key=level):
            places[key] = (column, max(free[column], level(key)))
            free[column] = places[key][1] + 1
    return places


def _route(edge: Edge, source: tuple[int, int], target: tuple[int, int]) -> None:
    x, y = source[0] + WIDTH, source[1] + HEIGHT // 2
    end_x, end_y = target[0] - 2, target[1] + HEIGHT // 2
    if target[0] - source[0] == _COLUMN:
        edge.x, edge.y = (x + end_x) // 2, (y + end_y) // 2
        edge.path = f"M{x} {y}C{edge.x} {y} {edge.x} {end_y} {end_x} {end_y}"
        return
    # Any other runs between the rows, where no node can hide it.
    lane = target[1] + (HEIGHT + _ROW) // 2 - _ROW * (end_y > y)
    edge.x, edge.y = (x + end_x) // 2, lane
    edge.path = (
        f"M{x} {y}C{x + 30} {y} {x + 10} {lane} {x + 44} {lane}H{end_x - 50}"
        f"C{end_x - 20} {lane} {end_x - 36} {end_y} {end_x} {end_y}"
    )
