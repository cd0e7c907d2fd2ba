"""Totals over time, runs on one axis, and bounded graphs of tasks and evidence."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from msgspec import Struct

from waypost.memory import runs
from waypost.memory.runs import Spending
from waypost.records.base import DISCREDITED, PERIODS, READY, RESTING, RESTS_ON, SUSPECT, Record
from waypost.records.memory import Relation
from waypost.records.plan import Task
from waypost.records.runs import MICRODOLLARS, Run
from waypost.reports.context import PAGE_SIZE, Card, Page, PageContext, clock
from waypost.util.text import epoch, iso

_MOST_PERIODS = 240
_SOME_RUNS = 20

_NEIGHBOURS = 12
_SEEDS = 10

MOST_NODES = 60
WIDTH, HEIGHT = 212, 84
_COLUMN, _ROW, _MARGIN = WIDTH + 64, HEIGHT + 20, 12
_LOOSE_COLUMNS = 4


class Chart(Struct):
    title: str
    tone: str
    latest: str
    top: str
    start: str
    end: str
    line: str
    """An SVG path in a square of 100."""


def mission_charts(context: PageContext, tasks: int, spent: Spending) -> list[Chart]:
    """Both share one span of time, which ends with the last thing that either counts."""
    store, key = context.store, context.mission.key
    last = store.last(Task, "task:accepted", key)
    moments = [last.acceptance.at] if last and last.acceptance else []
    moments += [run.closed_at for run in store.linked(Run, "run", key, _SOME_RUNS, last=True)]
    end = min(max(map(epoch, moments), default=0), context.now)
    if end <= 0:
        return []
    start = min(epoch(context.mission.created_at), end)
    length = next(
        (period for period in PERIODS if (end - start) / period < _MOST_PERIODS), max(PERIODS)
    )
    periods = range(int(start // length), int(end // length) + 1)[-_MOST_PERIODS:]
    names = [f"{key} {iso(period * length)[: PERIODS[length]]}" for period in periods]
    style = "%H:%M:%S" if length == 1 else "%-d %b, %H:%M" if length < 86_400 else "%-d %b %Y"
    ends = clock(max(start, periods[0] * length), style), clock(end, style)

    def chart(title: str, tone: str, amount: str, top: int, say: Callable[[int], str]) -> Chart:
        steps, total = [store.count(amount, name) for name in names], store.count(amount, key)
        top = max(top, total, 1)
        totals = list(accumulate(steps, initial=total - sum(steps)))
        return Chart(title, tone, say(total), say(top), *ends, _path(totals, top))

    charts = (
        [chart("Tasks accepted", "good", "task:accepted", tasks, "{:,}".format)] if tasks else []
    )
    if spent.priced:
        charts.append(chart("Cost", "calm", "spent:cost", 0, _dollars))
    elif spent.runs:
        charts.append(chart("Runs", "calm", "spent:runs", 0, "{:,}".format))
    return charts


def _dollars(amount: int) -> str:
    return f"${amount / MICRODOLLARS:,.2f}"


def _path(totals: list[int], top: int) -> str:
    """Each step is drawn in the middle of its period."""
    heights = [f"{100 - 100 * total / top:.1f}" for total in totals]
    steps = [
        f"H{100 * (number + 0.5) / (len(totals) - 1):.1f}V{height}"
        for number, height in enumerate(heights[1:])
        if height != heights[number]
    ]
    return f"M0 {heights[0]}{''.join(steps)}H100"


class TimelineRow(Struct):
    card: Card
    task: Card | None
    began: float
    seconds: float | None
    """Unknown for one that died without closing."""
    usage: str


def timeline_row(context: PageContext, run: Run) -> TimelineRow:
    began = epoch(run.started_at or run.created_at)
    ended = context.now if runs.state_of(context.ws, run) == "running" else epoch(run.closed_at)
    seconds = max(0, ended - began) if ended else None
    usage = runs.spent_by([run]).usage() if run.cost or run.tokens_in or run.tokens_out else ""
    return TimelineRow(context.card(run), context.card_of(run.task), began, seconds, usage)


def timeline(context: PageContext) -> Page:
    store, key = context.store, context.mission.key
    found = store.linked(Run, "run", key, PAGE_SIZE, context.number("offset"), last=True)
    rows = [timeline_row(context, run) for run in found]
    start = min((row.began for row in rows), default=0)
    end = max((row.began + (row.seconds or 0) for row in rows), default=0)
    return Page(
        "runs",
        "Runs",
        rows=rows,
        start=start,
        span=max(end - start, 0.001),
        spent=runs.spent_on(context.ws, key),
        pager=context.pager(len(rows), store.count("run", key)),
    )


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


def task_graph(context: PageContext, focus: Task | None = None) -> Drawing:
    store, key = context.store, context.mission.key
    if focus:
        seeds = [focus]
    elif store.count("task", key) <= MOST_NODES:
        seeds = store.linked(Task, "task", key)
    else:
        pressing = ("task:active", "task:needs_review", "task:blocked", READY)
        seeds = [task for rel in pressing for task in store.linked(Task, rel, key, 8)]
        seeds += store.linked(Task, "task:accepted", key, 4 if seeds else 20, last=True)
        seeds = seeds or store.linked(Task, "task", key, 20)

    def around(task: Record) -> Iterator[Record]:
        assert isinstance(task, Task)
        yield from filter(None, map(store.lookup, [task.parent, *task.after[:_NEIGHBOURS]]))
        for rel in ("after", "parent"):
            yield from store.linked(Task, rel, task.key, _NEIGHBOURS)

    tasks = [record for record in gather(seeds, around) if isinstance(record, Task)]
    edges = [Edge(before, task.key) for task in tasks for before in task.after]
    edges += [Edge(task.key, task.parent, "dashed") for task in tasks if task.parent]
    return draw(list(map(context.card, tasks)), edges)


def _foremost(context: PageContext) -> Iterator[Record]:
    for rel in (SUSPECT, DISCREDITED, RESTING):
        yield from context.newest(Record, rel, _SEEDS)[0]
    for relation in context.newest(Relation, "relation", _SEEDS)[0]:
        if not relation.void and (source := context.store.lookup(relation.source)):
            yield source


def evidence_graph(context: PageContext, focus: Record | None = None) -> Drawing:
    store = context.store

    def relations(record: Record) -> list[Relation]:
        found = store.linked(Relation, "relation:of", record.key, _NEIGHBOURS, last=True)
        return [relation for relation in found if not relation.void]

    def around(record: Record) -> Iterator[Record]:
        ends = [key for relation in relations(record) for key in (relation.source, relation.target)]
        yield from filter(None, map(store.lookup, [*record.rests_on[:_NEIGHBOURS], *ends]))
        yield from store.linked(Record, RESTS_ON, record.key, _NEIGHBOURS)

    records = gather([focus] if focus else _foremost(context), around)
    cards = list(map(context.card, records))
    edges = {
        (basis, card.record.key): Edge(
            basis, card.record.key, "bad" if "suspect" in card.marks else ""
        )
        for card in cards
        for basis in card.record.rests_on
    }
    for relation in (relation for record in records for relation in relations(record)):
        if not (relation.added_basis and (relation.target, relation.source) in edges):
            edge = Edge(relation.source, relation.target, "dashed", relation.verb.replace("_", " "))
            edges.setdefault((relation.source, relation.target), edge)
    return draw(cards, edges.values())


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
            leader = {key: new if current == old else current for key, current in leader.items()}
    return [[key for key in keys if leader[key] == name] for name in dict.fromkeys(leader.values())]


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
    lane = target[1] + (HEIGHT + _ROW) // 2 - (_ROW if end_y > y else 0)
    edge.x, edge.y = (x + end_x) // 2, lane
    edge.path = (
        f"M{x} {y}C{x + 30} {y} {x + 10} {lane} {x + 44} {lane}H{end_x - 50}"
        f"C{end_x - 20} {lane} {end_x - 36} {end_y} {end_x} {end_y}"
    )
