"""A Markdown file as a tree of headings, list items and lines, each with its place.

Plans are typed by hand and seldom rendered, so this follows what the eye sees, not CommonMark:
a checkbox needs no bullet, any deeper indent nests, and indented text is never code.
"""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from waypost.formats.conflicts import refuse_conflict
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
    """The plain fields of the front matter."""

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


def parse(text: str, path: str) -> Outline:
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
        lines = enumerate((one.rstrip().expandtabs(4) for one in text.split("\n")), 1)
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
        pairs = (re.match(r"([\w-]++)\s*+[:=]\s*+(.+)", raw) for _, raw in block)
        return {pair[1].lower(): pair[2].strip("\"'") for pair in pairs if pair}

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
        if _has_checkbox(hidden) or any(one.startswith("## ") for one in hidden):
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
        self._refuse_hidden([one.text for one in node.children], node.row, "code fence", fence)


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
    nodes = (Node("text", one.strip(), 0) for one in lines)
    return any(_read_markers(node) and node.mark is not None for node in nodes)


def _cells(text: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", text.removeprefix("|").removesuffix("|"))
    return [cell.strip().replace("\\|", "|") for cell in cells]
