"""Markdown plans and checklists."""

import os
import re

from waypost.formats.doubts import Doubts
from waypost.formats.markdown import notes, outline, tasks
from waypost.formats.markdown.charter import finish, take_charter, take_next_step
from waypost.formats.markdown.items import to_items
from waypost.formats.markdown.outline import Node, Outline
from waypost.formats.markdown.words import is_placeholder, labelled, meaning, words
from waypost.formats.plan import Plan
from waypost.formats.source import Source
from waypost.util.errors import WaypostError

PLACES = (
    "task_plan.md",
    "fix_plan.md",
    "@fix_plan.md",
    ".ralph/fix_plan.md",
    "implementation_plan.md",
    "plan.md",
    "tasks.md",
    "todo.md",
    "specs/*/tasks.md",
    ".kiro/specs/*/tasks.md",
    "openspec/changes/*/tasks.md",
)

_SUFFIXES = (".md", ".markdown", ".mdx", ".mdown")
_CHECKBOX = re.compile(r"(?m)^[ \t>]*+(?:[-*+] *+|\d++[.)] *+)?\[[ xX>]\] ++\S")
_PLAN = re.compile(r"\b(?:plan|tasks|todos?|to do|checklist|backlog|roadmap)\b|计划|任务|待办")
_LIST = re.compile(r"(?:todos?|to do|tasks|checklist|backlog)(?: list)?")
_MANUALS = ("readme", "contributing", "changelog", "license", "agents", "claude")
_HINT = "Write each task as a checkbox: - [ ] TITLE"


def recognises(source: Source) -> bool:
    if source.is_folder:
        return False
    name, suffix = os.path.splitext(source.name.lower())
    if suffix in _SUFFIXES:
        return source.json_or_none is None
    if suffix in (".json", ".jsonl") and source.text.lstrip().startswith(("{", "[{", "[\n", "```")):
        return False
    return bool(_CHECKBOX.search(source.text) or (suffix in ("", ".txt") and _LIST.fullmatch(name)))


def read(source: Source) -> list[Plan]:
    document, doubts = outline.parse(source.text, source.path), Doubts(source.path)
    stem = words(os.path.splitext(source.name)[0])
    title = document.title.text if document.title else document.front.get("title", "")
    is_manual = stem.startswith(_MANUALS)
    is_named = not is_manual and _PLAN.search(f"{stem} {words(title)}") is not None
    plan = Plan("markdown", by_title=True)
    top = _top_of(document)
    is_plan = (take_charter(plan, document, top) and not is_manual) or is_named
    if _LIST.fullmatch(stem) and not any(node.mark is not None for node in document.root.walk()):
        _read_lines_as_items(top)
        only_lists = True
    else:
        only_lists = is_named and not any(node.kind == "heading" for node in top)
        only_lists &= not any(node.mark is not None for node in document.root.walk())
    notes.take_notes(plan, top)
    step = take_next_step(top)
    works = tasks.find(document, doubts, is_plan, only_lists)
    plan.items = to_items(works, document, doubts)
    if not plan.items and not (is_named and (plan.goal or plan.criteria or plan.records)):
        raise _no_tasks(source.path, document)
    if step:
        notes.set_next_step(plan, step)
    if not plan.items:
        doubts.add(f"no tasks were found. {_HINT}")
    plan.goal = plan.goal or _goal_from(title)
    finish(plan, document, doubts, source.name)
    return [plan]


def _top_of(document: Outline) -> list[Node]:
    """What speaks of the whole plan: all that stands directly under its title, or under none."""
    title = document.title
    nodes = document.root.children
    return [one for node in nodes for one in (node.children if node is title else [node])]


def _read_lines_as_items(top: list[Node]) -> None:
    """A file called TODO that has neither lists nor headings holds one task a line."""
    if all(node.kind == "text" for node in top):
        for node in top:
            is_title = _LIST.fullmatch(words(node.text)) or node.text.endswith(":")
            node.kind = "text" if is_title else "item"


def _goal_from(title: str) -> str:
    label, rest = labelled(title)
    name = rest if rest and _PLAN.search(words(label)) else title
    return "" if is_placeholder(name) or meaning(name) else f"Finish the plan: {name}"


def _no_tasks(path: str, document: Outline) -> WaypostError:
    nodes = document.root.walk()
    hidden = next((n for n in nodes if n.kind == "code" and _CHECKBOX.search(n.raw)), None)
    if hidden:
        message = f"{path}, line {hidden.row}: its only checkboxes are in code or a comment."
        return WaypostError("not_a_plan", message, "If they are the plan, take them out of it.")
    message = f"{path} is not a plan: it has no checkboxes, and no list or table of tasks."
    return WaypostError("not_a_plan", message, _HINT)
