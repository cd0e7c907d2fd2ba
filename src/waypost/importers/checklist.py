"""Finding the work in an outline, and what a line says: id, title, state and dependencies."""

import re
from collections.abc import Iterator
from itertools import takewhile

from msgspec import Struct, structs

from waypost.importers.markdown import (
    MARKS,
    Node,
    Outline,
    box_ticks,
    heading_words,
    is_placeholder,
    labelled,
    meaning,
    priority_in,
    stage_in,
    stage_named,
    status_ticks,
    words,
)
from waypost.importers.model import UNKNOWN_STATUS, Stage, Tick, Warnings, is_optional
from waypost.util.text import clip
from waypost.util.text import line as one_line

_PHASE = re.compile(r"(?:phase|stage|milestone|sprint|week|阶段) ?\d")
_TITLE_COLUMNS = ("task", "任务", "title", "item", "step", "feature", "name", "description")
_ANSWERS = dict.fromkeys(("yes", "true", "x"), "done") | dict.fromkeys(("no", "false"), "open")

_NAMED = (
    r"(?:phase|step|task|iteration|story|stage|milestone|阶段|步骤|任务)"
    r"\s?#?\d{1,6}+(?:\.\d{1,4}+)*+[a-z]?"
)
_CODE = r"(?:#|[a-z]{1,10}+[-_]?)\d{1,9}+(?:[.-]\d{1,4}+)*+[a-z]?"
_DOTTED = r"\d{1,6}+(?:\.\d{1,4}+)++"
_ID = re.compile(
    rf"(?i)(?P<open>\*\*|[\[`])?+(?:(?P<named>{_NAMED})|(?P<code>{_CODE})|(?P<number>{_DOTTED}"
    r"|\d{1,6}+(?=[.)]\s)))(?P<close>[:\uff1a.)]?+(?:\*\*|[\]`])?+[:\uff1a]?+)"
    r"(?:\s++(?P<dash>[-\u2013\u2014]\s++)?|(?<=\uff1a))(?=\S)"
)
# Without a colon or emphasis, "S3 upload" and "OAuth2 login" begin with a word, not an id.
_PLAINLY_AN_ID = re.compile(r"(?i)#|(?:t|task|us|chk)[-_]?\d|[a-z]+[-_]?0\d")
_NOT_AN_ID = re.compile(
    r"(?i)(?:utf|sha|iso|aes|rfc|x86|v|ipv|http|oauth|ec)[-_]?\d"
    r"|(?:p\d|s3|e2e|i18n|l10n|a11y|o11y|k8s|b2b|b2c|p2p|(?:html|css|python|base|arm|win)\d\d?)$"
)
REFERENCE = re.compile(rf"(?i)(?<![\w#])(?:{_NAMED}|{_CODE}|{_DOTTED}|\d{{1,6}}+)(?!\w)")
_TAG = re.compile(r"\[([\w -]{1,20}+)\](?![(\[])\s*+")
_AFTER = re.compile(
    r"(?i)(?<!no longer )(?<!not )(?<!no )(?<!never )"
    r"(?:\b(?:depends on|blocked by|depends|deps)\b|[(\[]\s*+(?:after|requires|needs)\b"
    r"|\b(?:after|requires)(?=:)|依赖)[*_:\uff1a\s]*+([^()\[\];\u2014]{1,400}+)"
)
_RESULT = re.compile(r" (?:[\u2013\u2014]|--) |——| (?=[✅✓✔])")
_REMARK = re.compile(
    r"(?:[(\[\uff08]|[\u2013\u2014;]| - |^)[*_ ]*+([^()\[\]\uff08\uff09;\u2014]++)"
)
_BLOCKED = re.compile(r"(?i)blocked(?::| on | by | until | pending )|on hold:")
_STRUCK = re.compile(r"~~([^~]++)~~(?:$|\s*+[-(:\u2013\u2014])")
_PADDING = re.compile(r"[\s#_]|(?<=\D)-|(?<!\d)0+(?=\d)")
_LONG = 140
_ABOUT_BYTES = 1_000
_STAR = re.compile(r"\\?\*\s++")
_PART = re.compile(r"[()\[\]:,\uff08\uff09\uff1a\u2013\u2014]| - ")
_SPARE = "(?:optional|stretch(?: goal)?|nice.to.have|future|可选)"
_OPTIONAL_TASK = re.compile(
    rf"(?i)^[*_]*+(?:[(\[]{_SPARE}[)\]]|{_SPARE}[*_]*+:)"
    rf"|(?:[(\[\uff08\u2013\u2014]| - )[*_ ]*+{_SPARE}[)\]\uff09*_.]*+$"
)
_STEPPED = re.compile(r"(?i)\W{0,4}(?:task|iteration) ++[\w.-]{1,12}+\**+ ?[:\uff1a]")
_ANY_REMARK = re.compile(r"[(\[\uff08\u2013\u2014;:✅]| - ")


class Line(Struct):
    title: str
    name: str = ""
    """Its title without the result that was written after it."""
    id: str = ""
    fixed: bool = False
    """Its id is a name. A mere number changes when the list is reordered."""
    doubtful: str = ""
    """Its id as written, if that could also be how its title begins: ``3.11 support``."""
    result: str = ""
    stage: Stage | None = None
    """What its words say, apart from its checkbox."""
    reason: str = ""
    priority: int | None = None
    tags: list[str] = []
    after: str = ""
    may_be_prose: bool = False
    """What seems to name a dependency may be part of the sentence: "orders blocked by a bank"."""
    optional: bool = False


class Work(Struct, eq=False):
    line: Line
    row: int
    section: str
    parent: "Work | None"
    stage: Stage = "open"
    details: str = ""
    accept: list[str] = []
    ticked: list[str] = []
    """The criteria that are marked as met."""
    after: list[str] = []
    """As written."""
    identity: str = ""
    about: str = ""
    """What its section says before it lists its tasks."""
    ticks: list[Tick] = []


class _Scope(Struct, frozen=True):
    """What a heading or an enclosing task says of all that is beneath it."""

    section: str = ""
    parent: Work | None = None
    stage: Stage | None = None
    priority: int | None = None
    lists_work: bool = False
    """Plain list items are tasks here."""
    optional: bool = False
    about: str = ""


def find_work(
    outline: Outline, warnings: Warnings, is_plan: bool, all_lists: bool = False
) -> list[Work]:
    """``is_plan``: the file calls itself a plan. ``all_lists``: each list in it is work."""
    finder = _Finder(outline, warnings, is_plan)
    finder.visit(outline.root, _Scope(lists_work=all_lists), all_lists)
    return finder.found


def find_stepped_work(outline: Outline, warnings: Warnings, is_sure: bool) -> list[Work]:
    """The tasks of a plan in which ``### Task 1:`` is one, and the boxes beneath are its steps.

    Nothing if the file is no such plan. ``is_sure``: something else in it says that it is.
    """
    if not (tasks := list(_task_headings(outline.root, outline.title))):
        return []
    steps = {task: _steps(task) for task in tasks}
    inside = {step for found in steps.values() for step in found}
    outside = [step for step in _steps(outline.root) if step not in inside and step not in steps]
    has_ids = sum(read_line(step.text).fixed for step in inside) * 2 > len(inside)
    if not is_sure and (len(inside) <= len(outside) or has_ids):
        return []
    finder, rows = _Finder(outline, warnings, True, steps), {task.row for task in tasks}
    finder.visit(outline.root, _Scope())
    for work in finder.found:
        if work.row not in rows and not work.line.optional:  # ralphex runs none of these
            warnings.add("checkboxes outside a task were taken as optional", f"line {work.row}")
            work.line.optional = True
    return finder.found


def _task_headings(holder: Node, title: Node | None) -> Iterator[Node]:
    for node in holder.children:
        if node.kind == "heading" and node is not title and _STEPPED.match(node.text):
            yield node
        elif node.kind == "heading":
            yield from _task_headings(node, title)


def _steps(holder: Node) -> list[Node]:
    """The boxes beneath it that are not criteria."""
    criteria = {node for _, nodes in criteria_in(holder.children) for node in nodes}
    return [
        step
        for node in holder.children
        if not node.used and node not in criteria
        for step in ([] if node.mark is None else [node]) + (node.children and _steps(node))
    ]


def is_optional_section(name: str) -> bool:
    """``Future work``, ``Phase 5: Polish (optional)``, but not ``Optional arguments``."""
    # spec-kit's template says this of tests, which are listed only if they were.
    return "requested" not in name and any(map(is_optional, _PART.split(name[:200])))


def criteria_in(nodes: list[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Each label or heading that announces criteria, with the list that belongs to it."""
    for index, node in enumerate(nodes):
        if node.used or node.kind == "code" or node.mark is not None:
            continue
        label, value = labelled(node.text)
        if meaning(label or node.text) != "accept":
            continue
        listed = [child for child in node.children if child.kind in ("item", "text")]
        if node.kind == "text" and not value:
            following = (nodes[later] for later in range(index + 1, len(nodes)))
            for other in following:
                key = meaning(labelled(other.text)[0]) if other.mark is None else ""
                if other.kind != "item" or key in ("status", "after", "priority", "accept"):
                    break
                listed.append(other)
        yield node, listed


def take_criteria(nodes: list[Node]) -> list[str]:
    found = []
    for label, listed in criteria_in(nodes):
        label.used = True
        inline = labelled(label.text)[1] or label.text.partition(":")[2].strip("*_ ")
        if label.kind != "heading":
            found.append(inline)
        found += [node.take() for node in listed]
    return [text for text in found if not is_placeholder(text)]


class _Finder:
    def __init__(
        self,
        outline: Outline,
        warnings: Warnings,
        is_plan: bool,
        steps: dict[Node, list[Node]] | None = None,
    ) -> None:
        """With ``steps``, only the headings that it names are tasks, and have no parts."""
        self.found: list[Work] = []
        self._steps = steps or {}
        self._warnings, self._is_plan, self._title = warnings, is_plan, outline.title
        _settle_ticks(outline.root, is_plan)
        self._boxed: set[Node] = set()
        """The nodes with a checkbox somewhere beneath them."""
        self._has_boxes = self._note_boxes(outline.root)

    def _note_boxes(self, node: Node) -> bool:
        below = [self._note_boxes(child) for child in node.children if not child.used]
        if any(below):
            self._boxed.add(node)
        return node.mark is not None or any(below)

    def visit(self, holder: Node, scope: _Scope, always: bool = False) -> None:
        # A task's heading counts wherever it stands, even under that of the criteria.
        nodes = [n for n in holder.children if not n.used or (self._steps and n.kind == "heading")]
        beside_boxes = any(node.mark is not None and node.kind == "item" for node in nodes)
        plain = scope.lists_work and (always or not self._has_boxes)
        outer = scope
        for node in nodes:
            if node.kind == "heading":
                self._heading(node, outer, always)
            elif self._steps and scope.parent:
                continue
            elif node.kind == "text" and node.text.endswith((":", "**")):  # a label for a list
                is_spare = outer.optional or is_optional_section(node.text)
                scope = structs.replace(outer, optional=is_spare)
            elif node.kind == "row":
                self._table_row(node, scope)
            elif node.kind != "item" or node.used:
                continue
            elif node.mark is not None or (plain and not _field(node)[0]):
                self._task(node, scope)
            elif node in self._boxed:
                self.visit(node, self._within(node, scope))
            elif beside_boxes and not scope.parent and not labelled(node.text)[0]:
                self._warn("list items with no checkbox were kept as text, not as tasks", node)

    def _heading(self, node: Node, scope: _Scope, always: bool) -> None:
        if self._is_task(node):
            self._task(node, scope)
            return
        inner, first = self._within(node, scope), len(self.found)
        self.visit(node, inner, always)
        has_order = any(_field(child)[0] == "after" for child in node.children)
        if has_order and first < len(self.found) and node is not self._title:
            self._warn("what a whole section depends on was kept as text only", node)

    def _is_task(self, node: Node) -> bool:
        if self._steps or node.mark is not None:
            return node in self._steps or not self._steps
        line = read_line(node.text)
        is_named = line.fixed or line.id.lower().startswith(("task", "story", "任务"))
        criteria = {node for _, listed in criteria_in(node.children) for node in listed}
        boxes = [child for child in node.children if child.mark is not None or child in self._boxed]
        rest = [
            node for node in boxes if node not in criteria and not criteria & set(node.children)
        ]
        stage, fields = _stated(node) or line.stage, {_field(child)[0] for child in node.children}
        # Only in a plan does an unknown status make a task: records of decisions have one too.
        has_order, has_status = "after" in fields, self._is_plan and "status" in fields
        if node is self._title or meaning(node.text) or stage_named(heading_words(node.text)):
            return False
        if rest:
            return is_named and bool(stage or has_status or has_order or criteria)
        if criteria and (boxes or is_named or self._is_plan):
            return True
        if is_named:
            return bool(stage or has_order or self._is_plan)
        # Among checklists, a finished phase that lists nothing is a remark, not a task.
        is_remark = stage == "done" and self._has_boxes
        is_work = (line.id and (stage or has_status)) or (stage and self._is_plan)
        return bool(is_work) and not is_remark

    def _within(self, node: Node, scope: _Scope) -> _Scope:
        name, kind = heading_words(node.text), meaning(node.text)
        if node is self._title:
            is_list = kind == "work" or (kind == "steps" and self._lists_at_once(node))
            return structs.replace(scope, lists_work=scope.lists_work or is_list)
        stage = stage_named(name) or _stated(node) or read_line(node.text).stage
        # "Phase 3 (Priority: P1)" still comes after phase 2, so only a heading's name counts.
        priority = priority_in(name)
        is_list = kind == "work" or (
            self._is_plan and bool(kind == "steps" or _PHASE.match(name) or stage_named(name))
        )
        is_other = name in ("notes", "note", "references", "links", "context", "background", "备注")
        title = one_line(node.text.replace("**", ""), 100)
        opening = takewhile(lambda child: child.kind == "text", node.children)
        about = [scope.about, *(child.text for child in opening if not _field(child)[0])]
        return _Scope(
            section=" > ".join(
                filter(None, [scope.section, title if not kind or name != words(title) else ""])
            ),
            parent=scope.parent,
            stage=stage or scope.stage,
            priority=scope.priority if priority is None else priority,
            lists_work=is_list or (scope.lists_work and not is_other),
            optional=scope.optional or is_optional_section(node.text),
            about=clip("\n".join(filter(None, about)), _ABOUT_BYTES),
        )

    @staticmethod
    def _lists_at_once(node: Node) -> bool:
        return any(child.kind == "item" and not child.used for child in node.children)

    def _table_row(self, node: Node, scope: _Scope) -> None:
        cells = {words(name) or "id": value for name, value in (node.cells or {}).items()}
        column = next((name for name in _TITLE_COLUMNS if cells.get(name)), "")
        state = next((name for name in ("status", "state", "状态", "done") if name in cells), "")
        is_wanted = scope.lists_work or (state and (self._is_plan or column == "task"))
        if not column or not is_wanted:
            return
        if self._has_boxes:
            if state and column == "task":
                self._warn("beside checkboxes, a table's tasks were kept as text only", node)
            return
        node.text, node.number = cells.pop(column), cells.pop("id", "").strip("*` ")
        said = cells.pop(state, "")
        ticks = status_ticks(node, said, "yes" if said.lower() in _ANSWERS else "Done")
        said = _ANSWERS.get(said.lower(), said)
        fields = [f"{name}: {value}" for name, value in (cells | {"status": said}).items() if value]
        node.children = [Node("text", text, node.row, text) for text in fields]
        self._task(node, scope)
        self.found[-1].ticks = ticks

    def _task(self, node: Node, scope: _Scope) -> None:
        node.used = True
        _join_wrapped(node)
        if not node.text:
            self._warn("checkboxes with no text were left out", node)
            self.visit(node, scope)
            return
        line = read_line(node.text)
        if node.number and not line.id:
            outer = scope.parent.line.id if scope.parent else ""
            line.id = f"{outer}.{node.number}" if outer else node.number
            line.fixed = not node.number[0].isdigit()
        if line.priority is None:
            line.priority = scope.priority
        work = Work(
            line, node.row, scope.section, scope.parent, after=[line.after] if line.after else []
        )
        line.optional |= scope.optional
        steps = self._steps.get(node, [])
        work.about, work.ticks = scope.about, box_ticks([node, *steps])
        self.found.append(work)
        said = [line.stage] if line.stage else []
        if steps:  # as ralphex has it, they alone say how far the task is
            is_begun = any(MARKS.get(step.mark or "") == "done" for step in steps)
            node.mark = "x" if not box_ticks(steps) else ">" if is_begun else ""
        if node.children:
            listed = [node for _, nodes in criteria_in(node.children) for node in nodes]
            work.ticked = [node.text for node in listed if MARKS.get(node.mark or "") == "done"]
            work.ticks += box_ticks(listed)
            work.accept = take_criteria(node.children)
            said += self._take_fields(node, work)
            if node.mark is None and not said and 0 < len(work.ticked) == len(work.accept):
                said.append("done")
        work.stage = self._stage(node, said, scope)
        if node.children:
            inherited = work.stage if work.stage in ("dropped", "blocked") else None
            self.visit(node, _Scope(scope.section, work, inherited, line.priority))
            work.details = node.take_body()

    def _take_fields(self, node: Node, work: Work) -> list[Stage]:
        said: list[Stage] = []
        for child in node.children:
            key, value = _field(child)
            if key == "status" and value:
                if (stage := stage_in(value)) is None:
                    self._warn(UNKNOWN_STATUS, child)
                said.append(stage or "blocked")
                work.ticks += status_ticks(child, value, "complete")
                work.line.reason = f"Its status in the imported file: {value}"
                child.used = stage_named(value) is not None
            elif key == "after" and not is_placeholder(value):
                work.after.append(value)
            elif key == "after":
                work.after += [child.text for child in child.children]
                child.used = not child.children
            elif key == "priority" and (priority := priority_in(value)) is not None:
                work.line.priority, child.used = priority, True
        return said

    def _stage(self, node: Node, said: list[Stage], scope: _Scope) -> Stage:
        """In doubt a task is not done: redoing work costs less than skipping it."""
        if node.mark is None:
            return said[-1] if said else scope.stage or "open"
        box = MARKS.get(node.mark)
        if box is None:
            self._warn("an unknown mark left these open and blocked", node)
            return "blocked"
        if "dropped" in said and box != "dropped":
            self._warn("dropped, as their text says", node)
        if "dropped" in said or box == "dropped":
            return "dropped"
        if box == "done":
            if any(stage != "done" for stage in said):
                self._warn("ticked, though the text says otherwise; taken as done", node)
            return "done"
        if "done" in said or scope.stage == "done":
            self._warn("not ticked, though called done; left open", node)
        held = [stage for stage in (*said, scope.stage) if stage in ("dropped", "blocked")]
        return held[0] if held else "active" if "active" in said else box

    def _warn(self, kind: str, node: Node) -> None:
        self._warnings.add(kind, f"line {node.row}")


def _field(node: Node) -> tuple[str, str]:
    if node.mark is not None or node.kind not in ("item", "text"):
        return "", ""
    label, value = labelled(node.text)
    key = meaning(label) if label else ""
    return (key, value) if key in ("status", "after", "priority") else ("", "")


def _stated(node: Node) -> Stage | None:
    fields = (_field(child) for child in node.children)
    return next((stage_in(value) for key, value in fields if key == "status"), None)


def _join_wrapped(node: Node) -> None:
    """A sentence that an editor wrapped is still one title."""
    parts = [node.text]
    for child in node.children if node.kind == "item" else ():
        goes_on = child.kind == "text" and child.text[0].islower() and not labelled(child.text)[0]
        if not goes_on or parts[-1].endswith((".", ":", "!", "?")) or len(parts) > 4:
            break
        parts.append(child.text)
        child.used = True
    node.text = " ".join(parts).strip()


def _settle_ticks(root: Node, is_plan: bool) -> None:
    """A bare tick is a checkbox only among empty boxes. Otherwise it is decoration."""
    marked = [node for node in root.walk() if node.mark is not None]
    bare = [
        node for node in marked if node.mark in ("✅", "✔", "✓") and f"[{node.mark}" not in node.raw
    ]
    if not bare or any(node.mark in ("☐", "⬜", "🔲") for node in marked):
        return
    is_alone = is_plan and len(bare) == len(marked)
    for node in bare:
        node.mark = None
        if is_alone:
            node.text += " ✅"


def read_line(text: str) -> Line:
    line = Line(text)
    if star := _STAR.match(text):  # Kiro's "- [ ]* 1.2 Title"
        line.title = text = text[star.end() :]
        line.optional = True
    if struck := _STRUCK.match(text):
        line.title, line.result = struck[1], text[struck.end(1) + 2 :].strip()
        line.stage = "dropped"
    _take_tags(line)
    _take_id(line)
    _take_tags(line)
    if after := _AFTER.search(line.title):
        line.after = after[1]
        opening = line.title[: after.start(1)]
        line.may_be_prose = not re.search(
            r"[(\[;\u2013\u2014][^()\[\]]{0,20}$|:\W*+$", opening[-40:]
        )
    line.optional |= any(map(is_optional, line.tags))
    if _ANY_REMARK.search(line.title):
        line.optional |= _OPTIONAL_TASK.search(line.title) is not None
        _read_remarks(line)
    if line.title.startswith("**") and line.title.count("**") <= 2:
        line.title = line.title.replace("**", "")
    line.title = line.title.rstrip(" ✅\ufe0f").strip() or text
    cut = _RESULT.search(line.title)
    line.name = line.title[: cut.start()] if cut and cut.start() else line.title
    if len(line.title) > _LONG and cut and line.name.count("`") % 2 == 0:
        line.title, line.result = line.name, f"{line.title[cut.end() :]} {line.result}".strip()
    return line


def reference_key(text: str) -> str:
    """The same for each way of writing an id: ``T-007``, ``t7``."""
    return _PADDING.sub("", text.casefold())


def _take_id(line: Line) -> None:
    found = _ID.match(line.title)
    if not found:
        return
    name = found["named"] or found["code"] or found["number"]
    set_off = found["close"] or found["dash"]
    if found["code"] and (
        _NOT_AN_ID.match(name)
        or not (set_off or _PLAINLY_AN_ID.match(name) or re.fullmatch(r"[A-Z]+-\d+", name))
    ):
        return
    line.id, line.fixed = name, bool(found["code"])
    if not (set_off or found["code"] or found["open"]):
        line.doubtful = found[0]
    unclosed = found["open"] == "**" and "**" not in found["close"]
    line.title = ("**" if unclosed else "") + line.title[found.end() :]


def _take_tags(line: Line) -> None:
    end = 0
    while tag := _TAG.match(line.title, end):
        if not line.id and _PLAINLY_AN_ID.match(tag[1]) and tag[1][:2].upper() != "US":
            break
        line.tags.append(tag[1])
        line.stage = line.stage or stage_named(tag[1])
        if not tag[1].isdigit() and (priority := priority_in(tag[1])) is not None:
            line.priority = priority
        end = tag.end()
    line.title = line.title[end:]


def _read_remarks(line: Line) -> None:
    for found in _REMARK.finditer(line.title):
        remark = found[1].strip("*_ ")
        first, colon, _ = remark.replace("\uff1a", ":").partition(":")
        if (not found.start() and not colon) or remark.startswith("depends on"):
            continue
        # "Handle (removed) files" and "Review: the API" say nothing of the task's own state.
        is_last = not line.title[found.end() : found.end() + 9].strip(")]\uff09*_. ")
        is_set_off = first.isupper() or (is_last and found.start() > 0)
        stage = stage_named(first) if is_set_off else None
        held = _BLOCKED.match(remark)
        # "Blocked by T3" is a dependency, which ends by itself.
        if held and not (line.after in remark and REFERENCE.match(line.after)):
            stage = "blocked"
        if stage and line.stage != "dropped":
            line.stage, line.reason = stage, remark
        elif re.fullmatch(r"(?i)p\d|priority\W+\w+|\w+ priority", remark):
            line.priority = priority_in(remark)
    if line.stage is None:
        line.stage = "done" if line.title.endswith("✅") else None
