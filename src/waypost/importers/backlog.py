"""Backlog.md: a Markdown file for each task, in folders that say how far it has come."""

import re
from contextlib import suppress

from waypost.importers.checklist import criteria_in, reference_key
from waypost.importers.markdown import (
    Outline,
    box_ticks,
    listed,
    parse_outline,
    priority_in,
    stage_in,
    status_ticks,
)
from waypost.importers.model import UNKNOWN_STATUS, Item, Plan, Warnings, fold_key, is_optional
from waypost.importers.source import Reader, Source
from waypost.util.errors import WaypostError

_HOMES = ("backlog", ".backlog")
# Not the archive, whose ids the tool gives out again.
_FOLDERS = ("completed", "tasks", "drafts")
_FILE_NAME = re.compile(r"(?i)[a-z]++-\d[\d.]*+ - ")
_FRONT = re.compile(r"(?is)\s*+---\s*?\n(.*?)(?:\n---|\Z)")
_ID = re.compile(r"""(?im)^id *+: *+['"]?(?!doc-|decision-|m-)[a-z]++-\d""")
_OWN_FIELD = re.compile(r"(?im)^(?:dependencies|assignee|created.?date|parent.?task.?id) *+:")
_MARKER = re.compile(r"(?im)^<!-- (?:AC|DOD|SECTION:[a-z_]++):(?:BEGIN|END) -->\n?")
_STATUSES = re.compile(r"(?m)^statuses:(.*+(?:\n *+- .*+)*+)")


def _is_task_file(source: Source) -> bool:
    if not source.is_markdown:
        return False
    front = found[1] if (found := _FRONT.match(source.text)) else ""
    is_marked = _MARKER.match(source.text, max(0, source.text.find("<!-- ")))
    if not _ID.search(front):
        is_placed = _FILE_NAME.match(source.name) and source.parent.name.lower() in _FOLDERS
        return bool(is_placed or (is_marked and (found or _FILE_NAME.match(source.name))))
    has_status = re.search(r"(?im)^status *+:", front) and re.search(r"(?i)id\W+task-", front)
    return bool(is_marked or has_status or _OWN_FIELD.search(front))


def _holds_tasks(folder: Source) -> bool:
    files = folder.find_unlinked("*.md", Warnings(""))[:20]
    count = 0
    for file in files:
        with suppress(WaypostError):
            count += _is_task_file(file)
    return count * 2 > sum(file.name.lower() != "readme.md" for file in files)


def _is_home(folder: Source) -> bool:
    if folder.name.lower() not in _HOMES and not folder.find("config.y*ml"):
        return False
    return any(_holds_tasks(held) for name in _FOLDERS for held in folder.find(name))


def _is_backlog(source: Source) -> bool:
    return _is_home(source) or _holds_tasks(source) if source.is_folder else _is_task_file(source)


def _read_backlog(source: Source) -> list[Plan]:
    folder = source if source.is_folder else source.parent
    is_inside = folder.name.lower() in _FOLDERS and _is_home(folder.parent)
    home = folder.parent if is_inside else source
    plan = Plan("backlog", "Finish the tasks of the backlog", source=home.path)
    warnings = Warnings(home.path)
    patterns = [f"{name}/*.md" for name in _FOLDERS] if _is_home(home) else ["*.md"]
    found = (file for pattern in patterns for file in home.find_unlinked(pattern, warnings))
    files = [file for file in found if file.name.lower() != "readme.md"]
    reader = _Reader(plan, _statuses(home, warnings), warnings)
    plan.items = warnings.each(files if source.is_folder else [source], reader.task)
    plan.items.sort(key=lambda item: [part.zfill(9) for part in re.findall(r"\d+", item.id)])
    _resolve(plan.items)
    if not source.is_folder and not is_inside:
        plan.goal = plan.items[0].title
    plan.partial = warnings.left_out or (is_inside and not source.is_folder)
    plan.warnings = warnings.lines()
    return [plan]


def _statuses(home: Source, warnings: Warnings) -> list[str]:
    """The project's own columns, from the first to the last."""
    files = home.find_unlinked("config.y*ml", warnings)
    files += home.parent.find_unlinked("backlog.config.yml", warnings) if home.is_folder else []
    found = (_STATUSES.search(file.text_or_empty) for file in files)
    return next((listed(match[1].strip()) for match in found if match), [])


class _Reader:
    def __init__(self, plan: Plan, statuses: list[str], warnings: Warnings) -> None:
        self._plan, self._warnings = plan, warnings
        self._first = statuses[0] if statuses else "To Do"
        # The tool takes the last column as done, but people put "Won't do" after that.
        done = [name for name in statuses if stage_in(name) == "done"]
        self._done = (done or [name for name in statuses if not stage_in(name)] or ["Done"])[-1]

    def task(self, file: Source) -> Item:
        document = parse_outline(file.text, file.path)
        fields = {fold_key(key): value for key, value in document.front.items()}
        name, title = fields.pop("id", ""), fields.pop("title", "")
        if not name or not title:
            message = f"{file.path} is meant as a Backlog.md task, but has no id or no title."
            hint = "Give it both, between two lines of --- at its top."
            raise WaypostError("bad_entry", message, hint)
        item = Item(
            reference_key(name), name, title, priority=priority_in(fields.get("priority", ""))
        )
        if item.identity in self._plan.ticks:  # two branches have each taken the next number
            item.identity += f" {file.name}"
        item.after = listed(fields.pop("dependencies", ""))
        item.parent = fields.pop("parent_task_id", "") or fields.pop("parent", "")
        self._plan.ticks[item.identity] = []
        self._set_state(item, document, fields.pop("status", self._first), file)
        self._take_body(item, document, file)
        item.extra = dict(fields)
        return item

    def _set_state(self, item: Item, document: Outline, said: str, file: Source) -> None:
        folder, stage = file.parent.name.lower(), stage_in(said)
        item.optional = folder == "drafts" or said.lower() == "draft" or is_optional(said)
        if said.lower() == self._done.lower() or (folder == "completed" and stage != "dropped"):
            stage = "done"
        elif not stage and (item.optional or said.lower() == self._first.lower()):
            stage = "open"
        elif not stage:
            self._warnings.add(UNKNOWN_STATUS, f"{item.id} ({said})")
        item.set_stage(stage, said)
        rows = (node for node in document.root.children if re.match(r"(?i)status *:", node.raw))
        if (row := next(rows, None)) and stage != "done":
            self._plan.ticks[item.identity] += status_ticks(row, said, self._done, file.path)

    def _take_body(self, item: Item, document: Outline, file: Source) -> None:
        """Its criteria become acceptance text, and every other section its details."""
        rows = file.text.split("\n")
        front = _FRONT.match(file.text)
        taken = set(range(1, front[0].count("\n") + 2 if front else 0))
        for holder in (document.root, *document.root.children):
            for label, points in criteria_in(holder.children):
                if label.kind == "heading":
                    parts = [part for node in points for part in (node, *node.walk())]
                    taken.update(node.row for node in (label, *parts))
                    item.accept += [re.sub(r"^#\d+ ", "", node.take()) for node in points]
                    self._plan.ticks[item.identity] += box_ticks(parts, file.path)
        body = "\n".join(row for number, row in enumerate(rows, 1) if number not in taken)
        body = re.sub(r"(?i)\A\s*+## description\b", "", _MARKER.sub("", body))
        item.details = re.sub(r"\n{3,}", "\n\n", body).strip()


def _resolve(items: list[Item]) -> None:
    """After a change of prefix, ``task-3`` still names ``BACK-3``."""
    known = {item.identity for item in items}
    numbers = {
        re.sub(r"^\D+", "", item.identity): item.identity for item in items if not item.optional
    }

    def identity(name: str) -> str:
        key = reference_key(name)
        return key if key in known else numbers.get(re.sub(r"^task", "", key), name)

    for item in items:
        item.after = list(map(identity, item.after))
        item.parent = item.parent and identity(item.parent)


BACKLOG = Reader(("**/backlog", ".backlog"), _is_backlog, _read_backlog)
