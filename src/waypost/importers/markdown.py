"""A Markdown file as a tree of headings, list items and lines, each with its place.

Plans are typed by hand and seldom rendered, so this follows what the eye sees, not CommonMark:
a checkbox needs no bullet, any deeper indent nests, and indented text is never code.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from waypost.importers.json_input import refuse_conflict
from waypost.importers.model import PRIORITIES, STAGE_NAMES, STATUSES, Stage, Tick
from waypost.records.memory import NoteKind
from waypost.util.errors import NESTING, WaypostError

_LEAD = re.compile(r"[\s>]*+")
_ITEM = re.compile(
    r"(?:[-*+•◦‣\u2013\u2014](?:\s++|(?=\[)|$)|(\d{1,9})(?:[.)]\s++|、\s*+|[.)](?=\[)))?+"
    r"(?:\\?[\[【\uff3b](\s*+[^\s\[\]【】\\]?\ufe0f?)\s*+\\?[\]】\uff3d](?![(\[]\S*+(?<=\))|:\s*+\S*/)"
    r"|([☐☑☒⬜✅✔✓🔲])\ufe0f?)?+\s*+"
)
_HEADING = re.compile(r"(#{1,6})(?:\s++|$|(?<=##)(?=\w))")
_FENCE = re.compile(r"(`{3,}+)[^`]*$|(~{3,}+)")
_RULE = re.compile(r"([-*_=])(?:\s*+\1){2,}+")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|:\s]++")
_FRONT = re.compile(r"\s*+(---|\+\+\+)[ \t]*+\n(?=\s*+[\w-]++\s*+[:=])")
_INVISIBLE = re.compile(r"[\ufeff\u200b\x1a]|\x1b\[[\d;]*+m")

Kind = Literal["heading", "item", "text", "row", "code"]

_MARKS: dict[Stage, str] = {
    "open": " ☐⬜🔲⏳",
    "done": "x\u0445\uff58\u00d7v✓✔✅☑☒√",
    "active": ">/~o*🔄🚧",
    "dropped": "-",
    "blocked": "!?⛔⏸",
}
MARKS = {mark: stage for stage, marks in _MARKS.items() for mark in marks}
MARKS[""] = "open"
_INSIDE_BOX = r"(?<=[\[【\uff3b])\s*+[^\s\[\]【】\\]?\ufe0f?\s*+(?=\\?[\]】\uff3d])"
_TICKED = {"☐": "☑", "⬜": "✅", "🔲": "✅"}

_FIELD = re.compile(r"[*_]{0,2}+([^\W\d][\w '/&-]{0,40}+)(?:\([^()]{0,40}\))?[*_ ]{0,3}+[:\uff1a]")
_WORD = re.compile(r"[^\W_]+")
_UNTICKED = re.compile(r"[*_`\s]*+(?:\[ ?\]|[☐⬜🔲])")
# "❌ Done", "done?", "Done: no" and "complete by Friday" do not say that it is.
_DOUBTED = re.compile(
    r"(?i)[*_`\s]*+(?:[❌✗✘]|complete by\b"
    r"|\W*+\w++[*_`\s]*+(?:[?\uff1f]|:\s*+(?:no|not yet|false)\W*+$))"
)
_PLACEHOLDER = re.compile(r"<[^<>]*+>|\.{3}|…|[-\u2013\u2014]|(?i:none|n/a|tbd)\.?")

MARK = "<!-- waypost export 1 -->"
NOTE_HEADINGS: dict[NoteKind, str] = {
    "decision": "Decisions",
    "constraint": "Constraints",
    "assumption": "Assumptions",
    "dead-end": "Dead ends",
    "finding": "Findings",
    "question": "Questions",
    "lesson": "Lessons",
}

# What an editor or a terminal would drop or act on, and what could begin a tag or an entity.
_UNSEEN = r"\x00-\x1f\x7f-\xa0\u200b\u2028-\u202e\u2066-\u2069\ufeff"
_AS_ENTITY = rf"[{_UNSEEN}<]|&(?=#?\w+;)|^\s|\s\Z|^[\[>]|^[^\w\x00-\x7f]"
_PUNCTUATION = r"[\\`*\[\]~|$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=:]|#\Z"
_SPECIAL = re.compile(rf"({_AS_ENTITY})|{_PUNCTUATION}")
_NUMBERED = re.compile(r"^(\d++)([.)、])")
_SPELLED = re.compile(r"\\([!-/:-@\[-`{-~])|&#(\d{1,7});|&(lt|gt|amp);")
_NAMED = {"lt": "<", "gt": ">", "amp": "&"}
_ENTITIES = {char: f"&{name};" for name, char in _NAMED.items()}
_NOT_CODE = re.compile(rf"[{_UNSEEN}`]|<!--|^\s|\s\Z")


class Node(Struct, eq=False):
    kind: Kind
    text: str
    """Without its hashes, bullet, number or checkbox."""
    row: int
    raw: str = ""
    depth: int = 0
    """The level of a heading, or the indent of anything else."""
    mark: str | None = None
    """What stands in its checkbox, in lower case."""
    number: str = ""
    cells: dict[str, str] | None = None
    """A table row, by column name."""
    children: list["Node"] = []
    used: bool = False
    """A reader has made something of it."""

    def walk(self) -> Iterator["Node"]:
        """Everything beneath it, in the order of the file."""
        waiting = self.children[::-1]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += node.children[::-1]

    def take(self) -> str:
        """Its text, with all that is nested in it."""
        self.used = True
        return f"{self.text}\n{self.take_body()}".strip()

    def take_body(self) -> str:
        rest = [node for node in self.walk() if not node.used]
        for node in rest:
            node.used = True
        return as_text(rest)


class Outline(Struct):
    root: Node
    front: dict[str, str]
    """The fields of the front matter. A list is one text, which ``listed`` takes apart."""

    @property
    def title(self) -> Node | None:
        first = next((node for node in self.root.children if node.kind == "heading"), None)
        return first if first and first.depth == 1 else None

    def leftovers(self) -> str:
        """What no reader used, under the headings that it stood under."""
        return "\n".join(node.raw for node in _unused(self.root)).strip()


def as_text(nodes: list[Node]) -> str:
    margin = min((node.depth for node in nodes if node.kind != "heading"), default=0)
    return "\n".join(node.raw[min(margin, _indent(node.raw)) :] for node in nodes)


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def _unused(node: Node) -> list[Node]:
    below = [found for child in node.children for found in _unused(child)]
    shown = bool(below) if node.kind == "heading" and node.children else not node.used
    return [node, *below] if shown else below


def parse_outline(text: str, path: str) -> Outline:
    refuse_conflict(path, text)
    text = _INVISIBLE.sub("", text).replace("\xa0", " ")
    return _Scanner(path).scan(text)


class _Scanner:
    def __init__(self, path: str) -> None:
        self._path = path
        self._root = Node("heading", "", 0)
        self._headings = [self._root]
        self._items: list[Node] = []
        self._last = self._root
        self._columns: list[str] = []

    def scan(self, text: str) -> Outline:
        lines = enumerate((written.rstrip().expandtabs(4) for written in text.split("\n")), 1)
        front = self._front_matter(text, lines)
        for row, raw in lines:
            if "<!--" in raw:
                raw = self._without_comments(raw, row, lines)
            lead = _LEAD.match(raw)
            indent = lead.end() if lead else 0
            if indent < len(raw):
                self._line(Node("text", raw[indent:], row, raw, indent), lines)
        return Outline(self._root, front)

    def _front_matter(self, text: str, lines: Iterator[tuple[int, str]]) -> dict[str, str]:
        start = _FRONT.match(text)
        end = start and re.compile(rf"(?m)^{re.escape(start[1])}[ \t]*$").search(text, start.end())
        if not start or not end or _has_checkbox(text[start.end() : end.start()].split("\n")):
            return {}
        block = [next(lines) for _ in range(text.count("\n", 0, end.end()) + 1)]
        self._root.children += [Node("code", raw, row, raw) for row, raw in block if raw]
        # Not by a YAML parser: what models and trackers write here is often not valid YAML.
        written = "\n".join(raw for _, raw in block if raw.strip() != start[1])
        pairs = re.findall(r"(?m)^([\w-]++) *+[:=](.*+(?:\n[- #].*+|\n$)*+)", written)
        return {key.lower(): text for key, value in pairs if (text := _scalar(value))}

    def _without_comments(self, raw: str, row: int, lines: Iterator[tuple[int, str]]) -> str:
        before, _, rest = raw.partition("<!--")
        comment, closed, after = rest.partition("-->")
        if before.count("`") % 2 or (not closed and before.strip()):
            return raw
        hidden = [comment]
        while not closed and (following := next(lines, None)):
            comment, closed, after = following[1].partition("-->")
            hidden.append(comment)
        if not closed:
            self._refuse_hidden(hidden, row, "comment", "-->")
        kept = "<!--" + "\n".join(hidden) + "-->"
        self._headings[-1].children.append(Node("code", kept, row, kept))
        return (before + after).rstrip()

    def _refuse_hidden(self, hidden: list[str], row: int, what: str, closer: str) -> None:
        if _has_checkbox(hidden) or any(text.startswith("## ") for text in hidden):
            message = f"{self._path}, line {row}: this {what} is never closed, and hides the rest."
            raise WaypostError("bad_markdown", message, f"End it with {closer}")

    def _line(self, node: Node, lines: Iterator[tuple[int, str]]) -> None:
        text, first, last = node.text, node.text[0], self._last
        self._last = node
        if self._columns and "|" in text:
            node.kind, node.cells = "row", {}
            for number, cell in enumerate(_cells(text)):
                name = "".join(self._columns[number : number + 1])
                node.cells[f"column {number + 1}" if name in node.cells else name] = cell
            self._attach(node)
            return
        self._columns = []
        if first == "#" and (heading := _HEADING.match(text)):
            node.text = text[heading.end() :].rstrip("#").strip() if text.endswith(" #") else ""
            node.text = node.text or text[heading.end() :]
            self._heading(node, len(heading[1]))
        elif first in "`~" and (fence := _FENCE.match(text)):
            self._code(node, fence[1] or fence[2], lines)
        elif first in "-*_=" and _RULE.fullmatch(text):
            siblings = self._headings[-1].children
            alone = last.kind == "text" and last.row == node.row - 1 and siblings[-1:] == [last]
            # Under "Status: done", a rule only ends the section.
            if alone and first in "-=" and (first == "=" or ":" not in last.text):
                self._heading(siblings.pop(), 1 if first == "=" else 2)
            node.kind = "code"
        elif first in "|-:" and "|" in last.text and _TABLE_RULE.fullmatch(text):
            self._columns, last.kind, node.kind = _cells(last.text), "code", "code"
            self._attach(node)
        else:
            self._item_or_text(node, lines)

    def _item_or_text(self, node: Node, lines: Iterator[tuple[int, str]]) -> None:
        if _read_markers(node):
            node.kind = "item"
        if node.kind == "item" and (fence := _FENCE.match(node.text)):
            self._code(node, fence[1] or fence[2], lines)
            return
        self._attach(node)
        if node.kind == "item":
            self._items.append(node)
            if len(self._items) > NESTING:
                where = f"{self._path}, line {node.row}"
                message = f"{where}: nested over the limit of {NESTING} levels."
                raise WaypostError("too_deep", message, "Flatten it.")

    def _attach(self, node: Node) -> None:
        while self._items and self._items[-1].depth >= node.depth:
            self._items.pop()
        (self._items or self._headings)[-1].children.append(node)

    def _heading(self, node: Node, level: int) -> None:
        node.kind, node.depth, text = "heading", level, node.text
        if not _read_markers(node) or node.mark is None:
            node.text, node.number = text, ""
        while self._headings[-1].depth >= level:
            self._headings.pop()
        self._headings[-1].children.append(node)
        self._headings.append(node)
        self._items.clear()

    def _code(self, node: Node, fence: str, lines: Iterator[tuple[int, str]]) -> None:
        node.kind = "code"
        self._attach(node)
        inner = 0
        for row, raw in lines:
            text = raw.lstrip(" >")
            if raw:
                node.children.append(Node("code", text, row, raw, node.depth))
            if text.startswith(fence):
                if text.strip(fence[0]):
                    # People quote Markdown that has code in it without lengthening the fence.
                    inner += node.text.lstrip(fence[0]).lower() in ("md", "markdown")
                elif (inner := inner - 1) < 0:
                    return
        self._refuse_hidden([child.text for child in node.children], node.row, "code fence", fence)


def _scalar(written: str) -> str:
    text = re.sub(r"\A[>|][-+]?$", "", written.strip(), flags=re.M).strip()
    if not re.match(r"-\s|[\w-]++:\s*\n", text):
        text = " ".join(text.split())
    if quoted := re.fullmatch(r"""('(?:[^']|'')*+'|"(?:[^"\\]|\\.)*+")(?: ++#.*)?""", text):
        with suppress(ValueError):
            if (value := json.loads(quoted[1])).isprintable():
                return str(value)
        return quoted[1][1:-1].replace("''", "'")
    return "" if text in ("[]", "null", "~") else text


def listed(value: str) -> list[str]:
    """The members of a list in front matter, in either of its forms."""
    members = re.findall(r"(?m)^ *+- (.*)", value) or value.partition("]")[0].lstrip("[").split(",")
    return list(filter(None, (_scalar(re.sub(r" # .*", "", member)) for member in members)))


def box_ticks(nodes: Iterable[Node], path: str = "") -> list[Tick]:
    """For each box among them that is neither ticked nor struck out."""
    return [
        Tick(node.row, node.mark, _TICKED[node.mark], path)
        if node.mark in _TICKED and f"[{node.mark}" not in node.raw
        else Tick(node.row, _INSIDE_BOX, "x", path)
        for node in nodes
        if node.mark is not None and MARKS.get(node.mark) not in ("done", "dropped")
    ]


def status_ticks(node: Node, said: str, done: str, path: str = "") -> list[Tick]:
    """For a status that follows a label, or fills a cell of a table."""
    if not said or stage_in(said) == "done":
        return []
    value = re.escape(said).replace(r"\ ", r"\s")
    before, after = (r"\|", r"\s*+(?:\||$)") if node.cells else (r"[:\uff1a=]", "")
    return [Tick(node.row, rf"""({before}[\s*_'"]*?){value}(?={after})""", done, path)]


def _read_markers(node: Node) -> bool:
    found = _ITEM.match(node.text)
    if not found or not found.end():
        return False
    mark = found[3] or found[2]
    if mark is not None:
        mark = mark.strip(" \ufe0f\u3000").casefold()
        # "[1]" is a footnote and "[P]" a tag.
        if mark.isalnum() and mark not in "x\u0445\uff58vo":
            end = len(found[0][: found.start(2) - 1].rstrip("\\"))
            node.text, node.number = node.text[end:], found[1] or ""
            return end > 0
    node.text, node.number, node.mark = node.text[found.end() :], found[1] or "", mark
    return True


def _has_checkbox(lines: list[str]) -> bool:
    nodes = (Node("text", line.strip(), 0) for line in lines)
    return any(_read_markers(node) and node.mark is not None for node in nodes)


def _cells(text: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", text.removeprefix("|").removesuffix("|"))
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _table(**meanings: str) -> dict[str, str]:
    return {word.strip(): name for name, words in meanings.items() for word in words.split(",")}


_MEANINGS = _table(
    goal="goal, goals, objective, objectives, 目标, 任务目标",
    accept="acceptance, acceptance criteria, success criteria, done criteria, exit criteria, "
    "completion criteria, definition of done, done when, criteria, independent test, ac, dod, "
    "验收标准, 完成标准, 成功标准",
    status="status, state, 状态",
    after="depends on, depends, dependencies, dependency, deps, after, blocked by, requires, "
    "prerequisites, 依赖, 前置任务",
    priority="priority, 优先级",
    decision="decisions, decisions made, key decisions, design decisions, technical decisions, "
    "decision log, 已做决策, 决策, 决策记录, 技术决策",
    constraint="constraints, 约束, 约束条件",
    assumption="assumptions, 假设",
    question="questions, open questions, key questions, open decisions, unknowns, 关键问题, "
    "待确认问题",
    dead_end="dead ends, failed attempts, failed approaches, rejected approaches, "
    "rejected paths, what didnt work, 失败的尝试",
    finding="findings, learnings, errors encountered, risks, 遇到的错误, 发现, 风险",
    next="next step, next action, 下一步",
    work="todo, todos, to do, to dos, todo list, to do list, tasks, task list, checklist, backlog, "
    "action items, next steps, 任务, 待办, 待办事项, 任务列表",
    steps="plan, steps, phases, milestones, implementation steps, implementation plan, roadmap, "
    "subtasks, 步骤, 计划",
)


@lru_cache(maxsize=4096)
def words(text: str) -> str:
    """Letters and digits alone, in lower case, with one space between words."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("\u2019", "")
    return " ".join(_WORD.findall(folded))


@lru_cache(maxsize=4096)
def heading_words(text: str) -> str:
    """A heading's name, without its number or the hint that follows it."""
    name = re.split(r"[(\uff08:\uff1a]", text[:200], maxsplit=1)[0]
    return words(name).lstrip("0123456789 ")


@lru_cache(maxsize=4096)
def meaning(text: str) -> str:
    return _MEANINGS.get(heading_words(text), "")


@lru_cache(maxsize=4096)
def labelled(text: str) -> tuple[str, str]:
    """The two halves of ``**Label:** value``, or nothing."""
    found = _FIELD.match(text)
    if not found or text[found.end() :].startswith("//"):
        return "", ""
    value = re.sub(r"^[*_]{1,2}(?=\s|$)|^\*\*(?=[^*]*$)", "", text[found.end() :]).strip()
    if text.startswith("**") and text.count("**") == 2:
        value = value.removesuffix("**")
    return found[1].strip(" _"), value


def stage_named(text: str) -> Stage | None:
    return STAGE_NAMES.get(words(text[:80]).replace(" ", "_"))


@lru_cache(maxsize=4096)
def stage_in(value: str) -> Stage | None:
    """What a status says, when a remark may follow it: ``✅ Complete (see the log)``."""
    if (stage := _leading_stage(value)) != "done":
        return stage
    return "open" if _UNTICKED.match(value) else None if _DOUBTED.match(value) else "done"


def _leading_stage(value: str) -> Stage | None:
    box = re.match(r"[*`\s]*+(?:\[(.?)\]|(.))", value.casefold())
    mark = box[1] if box and box[1] is not None else box[2] if box else "#"
    rest = value[box.end() :] if box and box[1] is not None else value
    said = re.split(r"[(\uff08,\uff0c;:.\u2013\u2014]| - ", rest[:80], maxsplit=1)[0]
    first = words(said).split()
    if stage := STATUSES.get("_".join(first)):
        return stage
    stage = STATUSES.get("_".join(first[:2])) or STATUSES.get("".join(first[:1]))
    # "Done except for the tests" is not done, but "done on Monday" is.
    if stage and (stage != "done" or re.match(r"(?:on|in|at|by|\d+)$", first[1])):
        return stage
    return MARKS.get(mark) if (box and box[1] is not None) or not mark.isascii() else None


@lru_cache(maxsize=4096)
def priority_in(text: str) -> int | None:
    name = words(text[:80]).replace("priority", "").replace("优先级", "").strip()
    if tier := re.match(r"p?(\d)$|p(\d) ", name):
        return int(tier[1] or tier[2])
    return PRIORITIES.get(name.replace(" ", "_"))


def is_placeholder(text: str) -> bool:
    """A slot of a template that was never filled, or a way of saying that there is nothing."""
    return not text or _PLACEHOLDER.fullmatch(text.strip("_*() ")) is not None


def escape(text: str) -> str:
    """One line, which ``unescape`` turns back."""
    spelled = _SPECIAL.sub(lambda found: _entity(found[1]) if found[1] else f"\\{found[0]}", text)
    return _NUMBERED.sub(lambda found: found[1] + _entity(found[2]), spelled)


def _entity(char: str) -> str:
    return _ENTITIES.get(char) or f"&#{ord(char)};"


def code(text: str) -> str:
    """A command as a code span, where one can hold it exactly."""
    return escape(text) if _NOT_CODE.search(text) else f"`{text}`"


def uncode(text: str) -> str:
    return text[1:-1] if re.fullmatch("`[^`]+`", text) else unescape(text)


def unescape(text: str) -> str:
    return _SPELLED.sub(_character, text)


def _character(found: re.Match[str]) -> str:
    if not found[2]:
        return found[1] or _NAMED[found[3]]
    number = int(found[2])
    return (
        chr(number) if 0 < number <= sys.maxunicode and not 0xD800 <= number < 0xE000 else found[0]
    )
