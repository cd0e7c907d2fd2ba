"""Which tasks, or which evidence, a graph shows: around one record, or around what matters now."""

from collections.abc import Iterator

from waypost.display import drawing
from waypost.display.drawing import MOST_NODES, Drawing, Edge
from waypost.display.visit import Visit
from waypost.records.base import DISCREDITED, READY, RESTING, RESTS_ON, SUSPECT, Record
from waypost.records.memory import Relation
from waypost.records.plan import Task

_NEIGHBOURS = 12
_SEEDS = 10


def of_tasks(visit: Visit, focus: Task | None = None) -> Drawing:
    store, key = visit.store, visit.mission.key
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

    tasks = [one for one in drawing.gather(seeds, around) if isinstance(one, Task)]
    edges = [Edge(before, task.key) for task in tasks for before in task.after]
    edges += [Edge(task.key, task.parent, "dashed") for task in tasks if task.parent]
    return drawing.draw(list(map(visit.card, tasks)), edges)


def _foremost(visit: Visit) -> Iterator[Record]:
    for rel in (SUSPECT, DISCREDITED, RESTING):
        yield from visit.newest(Record, rel, _SEEDS)[0]
    for relation in visit.newest(Relation, "relation", _SEEDS)[0]:
        if not relation.void and (source := visit.store.lookup(relation.source)):
            yield source


def of_evidence(visit: Visit, focus: Record | None = None) -> Drawing:
    store = visit.store

    def relations(record: Record) -> list[Relation]:
        found = store.linked(Relation, "relation:of", record.key, _NEIGHBOURS, last=True)
        return [one for one in found if not one.void]

    def around(record: Record) -> Iterator[Record]:
        ends = [key for one in relations(record) for key in (one.source, one.target)]
        yield from filter(None, map(store.lookup, [*record.rests_on[:_NEIGHBOURS], *ends]))
        yield from store.linked(Record, RESTS_ON, record.key, _NEIGHBOURS)

    records = drawing.gather([focus] if focus else _foremost(visit), around)
    cards = list(map(visit.card, records))
    edges = {
        (basis, card.record.key): Edge(basis, card.record.key, "bad" * ("suspect" in card.marks))
        for card in cards
        for basis in card.record.rests_on
    }
    for one in (relation for record in records for relation in relations(record)):
        if not (one.added_basis and (one.target, one.source) in edges):
            edge = Edge(one.source, one.target, "dashed", one.verb.replace("_", " "))
            edges.setdefault((one.source, one.target), edge)
    return drawing.draw(cards, edges.values())
