"""Markdown plans and checklists, ralphex's among them: their goal, criteria, notes and tasks."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from waypost.importers.checklist import (
    REFERENCE,
    Work,
    criteria_in,
    find_stepped_work,
    find_work,
    reference_key,
    take_criteria,
)
from waypost.importers.markdown import (
    Node,
    Outline,
    heading_words,
    is_placeholder,
    labelled,
    meaning,
    parse_outline,
    words,
)
from waypost.importers.model import ON_HOLD, Item, Plan, Warnings, in_sequence
from waypost.importers.source import Reader, Source
from waypost.records.memory import Note, NoteKind
from waypost.records.plan import DEFAULT_PRIORITY, Criterion
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, slug
from waypost.util.text import line as one_line

_CHECKBOX = re.compile(r"(?m)^[ \t>]*+(?:[-*+] *+|\d++[.)] *+)?\[[ xX>]\] ++\S")
_PLAN = re.compile(r"\b(?:plan|tasks|todos?|to do|checklist|backlog|roadmap)\b|计划|任务|待办")
_LIST = re.compile(r"(?:todos?|to do|tasks|checklist|backlog)(?: list)?")
_MANUALS = ("readme", "contributing", "changelog", "license", "agents", "claude")
_DESCRIPTION = re.compile(
    r"\b(?:spec|specification|requirements?|prd|design|proposal|rfc|issue|bug|request|research"
    r"|summary|report|verification)\b"
)
_TASK_ID = re.compile(r"(?i)(?:t|task|step|phase|iteration)\W?\d")
_KIRO = re.compile(r"(?im)^[ \t]*+- _requirements:")
_HINT = "Write each task as a checkbox: - [ ] TITLE"

_KINDS: dict[str, NoteKind] = {
    "decision": "decision",
    "constraint": "constraint",
    "assumption": "assumption",
    "question": "question",
    "dead_end": "dead-end",
    "finding": "finding",
}
_LEADING_DATE = re.compile(
    r"[\[(*]*+(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*+Z?)?)[\])*:,]*+\s++(?:- )?"
)
_REJECTED = re.compile(r"(?i)[;,.] *+(?:alternatives rejected|rejected alternatives): *+")
_BECAUSE = re.compile(r"(?i),? (?:rejected )?because:? |\uff0c因为")
_SUPERSEDED = re.compile(r"(?i)^~~[^~]++~~|^superseded:|[(\[]superseded\b|[-\u2014] superseded\b")
_REASON_COLUMNS = ("rationale", "reason", "why", "because", "理由", "原因")

_ARROW = re.compile(r"→|--?>|⇒")
_BETWEEN = re.compile(r"(?i)(?:[\s,\uff0c、&+*`]|\band\b|\btasks\b|\([^()]*+\))*+")
_RANGE = re.compile(r"\s*+(?:[-\u2013]|\.\.|to |through )\s*+")
_LONGEST_RANGE = 200

Index = dict[tuple[str | None, str], list[int]]
"""The positions of the tasks that have a name: within a section, and anywhere."""


def _is_markdown_plan(source: Source) -> bool:
    if source.is_folder:
        return False
    name, suffix = os.path.splitext(source.name.lower())
    if source.is_markdown:
        return source.json_or_none is None
    if suffix in (".json", ".jsonl") and source.text.lstrip().startswith(("{", "[{", "[\n", "```")):
        return False
    return bool(_CHECKBOX.search(source.text) or (suffix in ("", ".txt") and _LIST.fullmatch(name)))


def _read_markdown_plan(source: Source) -> list[Plan]:
    document, warnings = parse_outline(source.text, source.path), Warnings(source.path)
    stem = _stem(source)
    title = document.title.text if document.title else document.front.get("title", "")
    if ".kiro" in os.path.abspath(source.path).split(os.sep) or _KIRO.search(source.text):
        for node in document.root.walk():  # Kiro's "[-]" is a task in progress
            node.mark = ">" if node.mark == "-" else node.mark
    is_manual = stem.startswith(_MANUALS)
    is_named = not is_manual and _PLAN.search(f"{stem} {words(title)}") is not None
    plan = Plan("markdown", by_title=True)
    top = _top_of(document)
    is_plan = (take_terms(plan, document, top) and not is_manual) or is_named
    if _LIST.fullmatch(stem) and not any(node.mark is not None for node in document.root.walk()):
        _read_lines_as_items(top)
        only_lists = True
    else:
        only_lists = is_named and not any(node.kind == "heading" for node in top)
        only_lists &= not any(node.mark is not None for node in document.root.walk())
    take_notes(plan, top)
    step = take_next_step(top)
    checks = _take_checks(document, warnings)
    stepped = find_stepped_work(document, warnings, is_sure=bool(checks))
    works = stepped or find_work(document, warnings, is_plan, only_lists)
    add_items(plan, works, document, warnings)
    if checks:
        plan.fields["criteria"] = [*plan.terms, *(Criterion(check=check) for check in checks)]
    if stepped:
        plan.format = "ralphex"
        if not any(item.after for item in plan.items):
            in_sequence(plan.items)
    plan.is_prose = not stepped and _is_prose(source, title, works, document)
    if not plan.items and not (is_named and (plan.goal or plan.criteria or plan.records)):
        raise _no_tasks(source.path, document)
    if step:
        set_next_step(plan, step)
    if not plan.items:
        warnings.add(f"no tasks were found. {_HINT}")
    plan.goal = plan.goal or _goal_from(title)
    keep_the_rest(plan, document, warnings, source.name, is_spec=bool(stepped))
    return [plan]


def _stem(source: Source) -> str:
    return words(os.path.splitext(source.name)[0])


def is_named_as_plan(source: Source) -> bool:
    """Beside a ``spec.md``, spec-kit's ``plan.md`` is a design, whose boxes are no tasks."""
    stem = _stem(source)
    is_design = stem == "plan" and source.parent.find("spec.md")
    return bool(_PLAN.search(stem) and not (is_design or stem.startswith(_MANUALS)))


def _is_prose(source: Source, title: str, works: list[Work], document: Outline) -> bool:
    """In doubt it is: a planner can plan from a list, but nobody can work from stray bullets."""
    stem, named = _stem(source), is_named_as_plan(source)
    label = words(re.split("[:\u2013\u2014]| - ", title)[0])
    if not named and (stem.startswith((*_MANUALS, "plan")) or _DESCRIPTION.search(stem)):
        return True
    if _LIST.fullmatch(stem) or stem in ("task plan", "fix plan"):
        return False
    if not named and _DESCRIPTION.search(label) and not _PLAN.search(label):
        return True
    if sum(bool(_TASK_ID.match(work.line.id)) for work in works) * 2 > len(works):
        return False
    nodes = list(document.root.walk())
    criteria = {
        node.row
        for holder in (document.root, *nodes)
        for _, listed in criteria_in(holder.children)
        for node in listed
    }
    tasks = [work for work in works if work.row not in criteria]
    share = sum(len(work.line.title) + len(work.details) for work in tasks) / len(source.text)
    if named or _PLAN.fullmatch(label.rpartition(" ")[2]):
        has_boxes = any(work.ticks or work.stage == "done" for work in tasks)
        return share < (0.15 if has_boxes else 0.4)
    has_prose = any(node.kind == "text" and not node.used for node in nodes)
    return not tasks or (has_prose and (len(tasks) < 8 or share < 0.5))


def _take_checks(document: Outline, warnings: Warnings) -> list[str]:
    """The commands under "Validation Commands": each in backticks, or on a line of a code block."""
    checks = []
    for section in document.root.walk():
        if section.kind != "heading" or heading_words(section.text) != "validation commands":
            continue
        for node in section.children:
            if node.kind == "code" and node.children:
                script = "\n".join(row.text for row in node.children[:-1]).replace("\\\n", " ")
                checks += re.findall(r"(?m)^(?:\$ )?([^#\n].*)", script)
            elif found := re.match(r"(?:[^`:]{1,40}:\W*?)?`([^`]++)`[^`]*+$", node.text):
                checks.append(found[1].strip())
            elif node.kind == "item" and re.fullmatch(r"[a-z.][^`]*+", node.text):
                checks.append(node.text)
            else:
                if node.kind == "item":
                    warnings.add("not one command, so kept only as text", f"line {node.row}")
                continue
            node.take()
    return list(dict.fromkeys(checks))


def _top_of(document: Outline) -> list[Node]:
    """What speaks of the whole plan: all that stands directly under its title, or under none."""
    title = document.title
    nodes = document.root.children
    return [child for node in nodes for child in (node.children if node is title else [node])]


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


MARKDOWN_PLAN = Reader(
    (
        "task_plan.md",
        "fix_plan.md",
        "@fix_plan.md",
        ".ralph/fix_plan.md",
        "implementation_plan.md",
        "plan.md",
        "tasks.md",
        "todo.md",
        "**/specs/**/tasks.md",
        ".specify/**/tasks.md",
        "**/.kiro/specs/**/tasks.md",
        "openspec/changes/*/tasks.md",
        "docs/plans/*.md",
    ),
    _is_markdown_plan,
    _read_markdown_plan,
)


def take_terms(plan: Plan, document: Outline, top: list[Node]) -> bool:
    """Read the goal and the criteria. Returns whether the file states a goal."""
    plan.goal = document.front.get("goal", "")
    for node in top:
        label, value = labelled(node.text)
        if plan.goal or node.mark is not None or node.kind == "code":
            continue
        if node.kind == "heading" and meaning(node.text) == "goal":
            said = [child for child in node.children if child.kind == "text"]
            said = said or [node for node in section_entries(node) if node.kind == "item"]
            plan.goal = "\n".join([value, *(node.take() for node in said)]).strip()
        elif label and meaning(label) == "goal":
            plan.goal, node.used = value, True
    stated = bool(plan.goal)
    plan.goal = "" if is_placeholder(plan.goal) else plan.goal
    listed = {node for _, nodes in criteria_in(top) for node in nodes}
    listed |= {below for node in listed for below in node.walk()}
    boxes = [node for node in document.root.walk() if node.mark is not None]
    # A file whose only checkboxes are its criteria is a list of things to do.
    if not boxes or not listed.issuperset(boxes):
        plan.criteria = take_criteria(top)
        if ticked := [node.text for node in boxes if node in listed and node.mark == "x"]:
            plan.extra["criteria_ticked"] = ticked
    return stated


def take_next_step(top: list[Node]) -> str:
    step = ""
    for node in top:
        label, value = labelled(node.text)
        if node.kind == "heading" and meaning(node.text) == "next":
            lines = [value, *(node.take() for node in section_entries(node))]
            step = "\n".join(lines).strip()
        elif node.kind != "code" and node.mark is None and meaning(label) == "next" and value:
            step, node.used = value, True
    return "" if is_placeholder(step) else step


def keep_the_rest(
    plan: Plan, document: Outline, warnings: Warnings, name: str, is_spec: bool = False
) -> None:
    """Keep what was not understood, and say so. ``is_spec``: it is the setting of every task."""
    active = [item for item in plan.items if item.state == "active" and item.priority is None]
    for item in active:
        item.priority = 1  # work that was begun comes before work that was not
    plan.extra = {**document.front, **plan.extra}
    if (rest := document.leftovers()) and is_spec:
        plan.set_spec(f"The rest of {name}", rest)
    elif rest:
        plan.texts[f"The rest of {name}"] = rest
        warnings.add("what is not a task or a note was kept as text, which waypost search finds")
    plan.warnings += warnings.lines()


def sections(top: list[Node]) -> Iterator[tuple[str, Node]]:
    """The headings that speak of the whole plan, with what each means."""
    for node in top:
        if node.kind == "heading" and node.mark is None and (kind := meaning(node.text)):
            yield kind, node


def take_notes(plan: Plan, top: list[Node]) -> None:
    for name, section in sections(top):
        if name in _KINDS:
            for node in section_entries(section):
                add_note(plan, _note(_KINDS[name], node))


def section_entries(section: Node) -> list[Node]:
    """A section's list items, rows or subsections; failing those its lines. A checkbox is work."""
    free = [
        node
        for node in section.children
        if not node.used and node.kind != "code" and node.mark is None
        if all(node.mark is None for node in node.walk())
    ]
    return [node for node in free if node.kind != "text"] or free


def add_note(plan: Plan, note: Note) -> str:
    """Returns its identity. One that is said twice is kept once, as it was said last."""
    if is_placeholder(note.text) or re.fullmatch(r"(?:<[^<>]++>[ ,]*+)++", note.text):
        return ""
    identity = f"{note.kind} {note.id or digest_of(words(note.text) or note.text)}"
    note.extra["format"] = plan.format
    plan.records[identity] = note
    plan.fleeting.append(identity)
    return identity


def _note(kind: NoteKind, node: Node) -> Note:
    text, note = node.take(), Note(kind=kind)
    if node.cells:
        first, *others = [(name, value) for name, value in node.cells.items() if value] or [
            ("", "")
        ]
        note.because = " ".join(value for name, value in others if words(name) in _REASON_COLUMNS)
        rest = (f"{name}: {value}" for name, value in others if words(name) not in _REASON_COLUMNS)
        text = "; ".join([first[1], *rest])
    if date := _LEADING_DATE.match(text):
        note.extra["date"], text = date[1], text[date.end() :]
    states = (labelled(part.strip("-* ")) for part in re.split(r"[\n;]", text))
    said = next((words(value) for label, value in states if meaning(label) == "status"), "")
    if _SUPERSEDED.search(text) or said.startswith(("superseded", "deprecated", "rejected")):
        note.void, text = "superseded", text.replace("~~", "")
    if kind in ("decision", "dead-end") and not note.because:
        text, *rejected = _REJECTED.split(text, maxsplit=1)
        note.rejected = [option for option in rejected if not is_placeholder(option)]
        text, *because = _BECAUSE.split(text, maxsplit=1)
        note.because = "".join(because)
    if kind == "question" and text.endswith(("✓", "✅")):
        note.status = "answered"
    note.text = text.strip()
    return note


def current_item(items: list[Item]) -> Item | None:
    """The task in hand, else the first that can be begun."""
    unfinished = [item for item in items if item.state in ("open", "active")]
    parents = {item.parent for item in unfinished}
    leaves = [item for item in unfinished if item.identity not in parents]
    waiting = {item.identity for item in unfinished}
    return min(
        leaves,
        key=lambda item: (
            item.state != "active",
            bool(item.blocked) or not waiting.isdisjoint(item.after),
            DEFAULT_PRIORITY if item.priority is None else item.priority,
        ),
        default=None,
    )


def set_next_step(plan: Plan, text: str) -> None:
    """A next step refines a task. With none left to refine, it is one."""
    if item := current_item(plan.items):
        item.fields["next_step"] = text
    else:
        title, _, details = text.partition("\n")
        plan.items.append(Item(f"next {words(title)}", title=title, details=details))


def add_items(plan: Plan, works: list[Work], outline: Outline, warnings: Warnings) -> None:
    keys = [reference_key(work.line.id) if work.line.id else "" for work in works]
    uses = Counter(keys)
    _nest_by_number(works)
    _identify(works, keys)
    if uses[""] * 2 > len(works):  # most have no id, so what may be none stays in the title too
        for work in works:
            work.line.title = work.line.doubtful + work.line.title
    items = [_item(work, uses[key] == 1, warnings) for work, key in zip(works, keys, strict=True)]
    chains = list(_chains(outline))
    if chains or any(work.after for work in works):
        names = _Names(works, keys, warnings)
        for work, item in zip(works, items, strict=True):
            item.after = [
                earlier.identity for text in work.after for earlier in names.all_in(text, work)
            ]
        for row, chain in chains:
            found = [position for name in chain if (position := names.find(name, row)) is not None]
            if found and len(found) < len(chain):
                warnings.add("steps of a chain that name no task were left out", f"line {row}")
            for first, second in pairwise(found):
                items[second].after.append(items[first].identity)
    plan.items, plan.ticks = items, {work.identity: work.ticks for work in works}


def _nest_by_number(works: list[Work]) -> None:
    """``2.1`` is part of the ``2`` above it, even if it is not indented."""
    above: dict[tuple[str, str], Work] = {}
    for work in works:
        if name := work.line.id:
            work.parent = work.parent or above.get((work.section, name.rpartition(".")[0]))
            above[work.section, name] = work


def _identify(works: list[Work], keys: list[str]) -> None:
    """By id, else by title: a task that moves to another section or number is still itself."""
    names = [
        f"id {key}" if work.line.fixed else f"title {words(work.line.name) or work.line.name}"
        for work, key in zip(works, keys, strict=True)
    ]
    uses, seen = Counter(names), Counter[str]()
    for work, name in zip(works, names, strict=True):
        if uses[name] > 1:
            parent = work.parent.identity if work.parent else ""
            name += " " + digest_of(parent, words(work.section), work.line.title.casefold())
            seen[name] += 1
            name += f" {seen[name]}"
        work.identity = name


def _item(work: Work, has_own_id: bool, warnings: Warnings) -> Item:
    line = work.line
    item = Item(
        work.identity,
        title=line.title,
        details="\n".join(filter(None, [line.result, work.details])),
        accept=work.accept,
        priority=line.priority,
        state="open" if work.stage == "blocked" else work.stage,
        optional=line.optional,
        parent=work.parent.identity if work.parent else "",
    )
    if line.id and (has_own_id or line.fixed):
        item.id = slug(line.id)
    elif line.id:
        item.extra["number"] = line.id
    if work.section:
        item.extra["section"] = work.section
    if work.about:
        item.extra["about_its_section"] = work.about
    if work.ticked:
        item.extra["criteria_ticked"] = work.ticked
    if line.tags:
        item.extra["tags"] = line.tags
    if work.stage == "blocked":
        item.blocked = line.reason or ON_HOLD
    elif re.fullmatch(r"<[^<>]++>(?:,.*)?", line.title) and work.stage != "done":
        warnings.add("unfilled slots of a template were blocked", f"line {work.row}")
        item.blocked = "It is an unfilled slot of a template."
    return item


def _chains(outline: Outline) -> Iterator[tuple[int, list[str]]]:
    """Lines that are nothing but ids and arrows, perhaps after a label."""
    for node in outline.root.walk():
        if node.kind in ("text", "item") and node.mark is None and _ARROW.search(node.text):
            chain = [part.strip("*`. ") for part in _ARROW.split(node.text.rpartition(":")[2])]
            # Bare numbers will not do: "1.2 → 1.3" may be versions.
            if chain[1:] and all(
                REFERENCE.fullmatch(name) and not name[0].isdigit() for name in chain
            ):
                yield node.row, chain


class _Names:
    def __init__(self, works: list[Work], keys: list[str], warnings: Warnings) -> None:
        self._works, self._warnings = works, warnings
        self._ids = self._index(keys)

    def _index(self, names: Iterable[str]) -> Index:
        index: Index = {}
        for position, (work, name) in enumerate(zip(self._works, names, strict=True)):
            for section in (None, work.section) if name else ():
                index.setdefault((section, name), []).append(position)
        return index

    @cached_property
    def _titles(self) -> Index:
        return self._index(words(work.line.name) for work in self._works)

    def _spellings(self, name: str) -> Iterator[tuple[Index, str]]:
        yield self._ids, (key := reference_key(name))
        yield self._titles, words(name)
        bare = key.removeprefix("task").removeprefix("step")
        yield from ((self._ids, prefix + bare) for prefix in ("", "task", "step"))

    def find(self, name: str, row: int, section: str | None = None) -> int | None:
        for index, spelling in self._spellings(name):
            found = index.get((section, spelling)) or index.get((None, spelling), [])
            if len(found) > 1:
                message = (
                    f"{self._warnings.name}, line {row}: {one_line(name)!r} names more than one "
                    f"task (lines {self._works[found[0]].row} and {self._works[found[1]].row})."
                )
                raise WaypostError("ambiguous_dependency", message, "Give each an id of its own.")
            if found:
                return found[0]
        return None

    def all_in(self, text: str, work: Work) -> list[Work]:
        """The tasks that a text begins by naming."""
        found: list[Work] = []
        spans = list(_leading_ids(text))
        is_prose = work.line.may_be_prose and text == work.line.after and not spans
        if not spans:
            names = [text] if (None, words(text)) in self._titles else re.split("[,;]", text)
            spans = [(name, name) for name in names]
        for first, last in spans:
            start = self.find(first, work.row, work.section)
            end = start if last == first else self.find(last, work.row, work.section)
            if start is not None and end is not None and 0 <= end - start < _LONGEST_RANGE:
                found += self._works[start : end + 1]
            elif not is_prose and not words(text).startswith(("none", "nothing", "no ", "无")):
                said = one_line(first if first == last else f"{first} to {last}", 40)
                kind = "dependencies that name no task were kept as text only"
                self._warnings.add(kind, f"line {work.row} ({said})")
        return found


def _leading_ids(text: str) -> Iterator[tuple[str, str]]:
    """The first and last of each range in ``T1, T3-T5 and T9, which make the schema``."""
    at = 0
    while first := REFERENCE.match(text, gap.end() if (gap := _BETWEEN.match(text, at)) else at):
        dash = _RANGE.match(text, first.end())
        last = (dash and REFERENCE.match(text, dash.end())) or first
        at = last.end()
        if first[0][0].isdigit() and re.match(r" (?!and )[^\W\d]", text[at : at + 6]):
            return  # "2 reviewers"
        yield first[0], last[0]
