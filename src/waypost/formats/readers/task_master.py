"""Reading Task Master's ``tasks.json``. Each tag is a mission, and subtasks are child tasks."""

from graphlib import CycleError, TopologicalSorter

from waypost.formats.doubts import Doubts
from waypost.formats.features.fields import Entry, Fields, prose, scalar
from waypost.formats.features.order import set_priorities
from waypost.formats.features.trackers import as_list, peek, points, read_item, take
from waypost.formats.json_limits import check_sizes
from waypost.formats.plan import Item, Plan
from waypost.formats.source import Source
from waypost.formats.spelling import fold_key
from waypost.util.errors import WaypostError
from waypost.util.text import line

PLACES = (
    ".taskmaster/tasks/tasks.json",
    ".taskmaster/tasks.json",
    "tasks/tasks.json",
    "tasks.json",
)

_DEFAULT_TAG = "master"
_OWN_FIELDS = {"test_strategy", "subtasks"}
_STOCK_TEXTS = ("Your Project Name", "Tasks generated from PRD", "Task Master", "Taskmaster")


def recognises(source: Source) -> bool:
    data = source.json_or_none
    if not isinstance(data, dict) or peek(data, "features") is not None:
        return False
    tags = [tag for tag in (data, *data.values()) if isinstance(peek(tag, "tasks"), list)]
    tasks = [task for tag in tags for task in as_list(peek(tag, "tasks")) if isinstance(task, dict)]
    names = set(map(fold_key, {key for task in tasks for key in task}))
    if "passes" in names or (tasks and "id" not in names):
        return False
    is_tagged = any(tag is peek(data, _DEFAULT_TAG) or peek(tag, "metadata") for tag in tags)
    return is_tagged or bool(names & _OWN_FIELDS) or names >= {"details", "dependencies", "status"}


def read(source: Source) -> list[Plan]:
    data = source.json
    assert isinstance(data, dict)
    check_sizes(data, source.path)
    tags = {name: tag for name, tag in data.items() if peek(tag, "tasks") is not None}
    rest = {name: value for name, value in data.items() if name not in tags}
    plans = [_Tag(source.path, name, f"{name}.").read(tag) for name, tag in tags.items()]
    if isinstance(peek(rest, "tasks"), list):
        # Task Master itself moves an untagged list to this tag, which must not import it twice.
        name = "untagged" if _DEFAULT_TAG in tags else _DEFAULT_TAG
        plans.append(_Tag(source.path, name, "").read(rest))
    elif rest:
        plans[0].extra |= rest
        doubts = Doubts(source.path)
        for name in rest:
            doubts.add("these are not tags with tasks, and were only kept as data", name)
        plans[0].warnings += doubts.warnings()
    return plans


class _Tag:
    def __init__(self, path: str, name: str, place: str) -> None:
        self._name, self._place, self._doubts = name, place, Doubts(path)
        self._items: dict[str, Item] = {}
        self._entries: list[Entry] = []
        self._children: dict[str, list[Item]] = {}

    def read(self, tag: Fields) -> Plan:
        extra = dict(tag)
        self._add(take(extra, "tasks"), f"{self._place}tasks", None)
        items = list(self._items.values())
        set_priorities(items, self._entries, self._doubts)
        named = {
            item.id: self._references(entry)
            for item, entry in zip(items, self._entries, strict=True)
        }
        for parent, siblings in self._children.items():
            self._order(siblings, parent, named)
        for item in items:
            if item.parent:
                self._inherit(item, self._items[item.parent])
        plan = Plan("task_master", self._goal(extra), items, extra, self._doubts.warnings())
        plan.identity, plan.id, plan.replaceable = self._name, self._name, True
        return plan

    def _add(self, values: object, place: str, parent: Item | None) -> None:
        if not isinstance(values, list):
            message = f"{self._doubts.name}, {line(place)} is not a list."
            raise WaypostError("bad_entry", message, "Write it as [...].")
        for index, value in enumerate(values):
            item, entry = read_item(value, f"{place}[{index}]", self._doubts)
            if parent:
                item.identity = item.id = f"{parent.id}.{item.id.removeprefix(f'{parent.id}.')}"
                item.parent = parent.id
            if self._items.setdefault(item.id, item) is not item:
                message = f"{self._doubts.name}, {entry.place}: the id {line(item.id)} is repeated."
                raise WaypostError("duplicate_id", message, "Give each task an id of its own.")
            self._entries.append(entry)
            self._children.setdefault(item.parent, []).append(item)
            item.accept += points(take(entry.rest, "test_strategy"))
            if subtasks := take(entry.rest, "subtasks"):
                self._add(subtasks, f"{entry.place}.subtasks", item)

    def _references(self, entry: Entry) -> list[str]:
        values = [one for value in entry.take_all("after") for one in as_list(value)]
        for value in values:
            if isinstance(value, float) and f"{value}0" in self._items:
                why = "as numbers 1.1 and 1.10 are the same, so these may be wrong; quote them"
                self._doubts.add(why, f"{entry.place} ({value})")
        names = (name.strip() for value in values for name in prose(value).split(","))
        return list(filter(None, names))

    def _order(self, siblings: list[Item], parent: str, named: dict[str, list[str]]) -> None:
        """In a subtask a bare number is a sibling. Where it cannot be, a task was meant."""
        position = {item.id: index for index, item in enumerate(siblings)} if parent else {}
        among = {
            item.id: {name for one in named[item.id] if (name := f"{parent}.{one}") in position}
            for item in siblings
        }
        if any(position[one] >= position[name] for name in among for one in among[name]):
            try:
                TopologicalSorter(among).prepare()
            except CycleError:
                for name, others in among.items():
                    among[name] = {one for one in others if position[one] < position[name]}
        for item in siblings:
            for name in named[item.id]:
                if f"{parent}.{name}" in among[item.id]:
                    name = f"{parent}.{name}"
                elif parent and "." not in name and name in self._items:
                    why = "these dependencies cannot be on a sibling, and were read as on a task"
                    self._doubts.add(why, f"{item.id} ({name})")
                item.after.append(name)

    def _inherit(self, item: Item, parent: Item) -> None:
        item.priority = parent.priority if item.priority is None else item.priority
        if item.state not in ("open", "active"):
            return
        if parent.state == "dropped":
            item.state, item.because = "dropped", f"Its task {parent.id} was cancelled."
        elif parent.state == "done":
            # Task Master never offers these again, so an unattended loop should not redo them.
            why = f"in {line(self._name)}, unfinished subtasks of done tasks were left blocked"
            self._doubts.add(why, item.id)
            item.blocked = f"Unfinished in the imported file, where its task {parent.id} is done."
        elif parent.blocked:
            item.blocked = item.blocked or parent.blocked

    def _goal(self, extra: Fields) -> str:
        about = peek(extra, "metadata") or peek(extra, "meta")
        texts = (scalar(peek(about, name)) for name in ("project_name", "description"))
        stock = (*_STOCK_TEXTS, f"Tasks for {self._name} context")
        told = [text for text in texts if text and text not in stock]
        told = [text for text in told if not text.startswith("Tag created on ")]
        return ": ".join(told) or f"Finish the Task Master tasks tagged {self._name}"
