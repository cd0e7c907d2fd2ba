"""Giving the tasks of a Markdown plan their identities, ids and dependencies."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from waypost.formats.doubts import Doubts
from waypost.formats.markdown.line import REFERENCE, reference_key
from waypost.formats.markdown.outline import Outline
from waypost.formats.markdown.tasks import Work
from waypost.formats.markdown.words import words
from waypost.formats.plan import Item
from waypost.formats.vocabulary import ON_HOLD
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, slug
from waypost.util.text import line as one_line

_ARROW = re.compile(r"→|--?>|⇒")
_BETWEEN = re.compile(r"(?i)(?:[\s,\uff0c、&+*`]|\band\b|\btasks\b|\([^()]*+\))*+")
_RANGE = re.compile(r"\s*+(?:[-\u2013]|\.\.|to |through )\s*+")
_LONGEST_RANGE = 200


def to_items(works: list[Work], outline: Outline, doubts: Doubts) -> list[Item]:
    keys = [reference_key(work.line.id) if work.line.id else "" for work in works]
    uses = Counter(keys)
    _nest_by_number(works)
    _identify(works, keys)
    if uses[""] * 2 > len(works):  # most have no id, so what may be none stays in the title too
        for work in works:
            work.line.title = work.line.doubtful + work.line.title
    items = [_item(work, uses[key] == 1, doubts) for work, key in zip(works, keys, strict=True)]
    chains = list(_chains(outline))
    if chains or any(work.after for work in works):
        names = _Names(works, keys, doubts)
        for work, item in zip(works, items, strict=True):
            item.after = [one.identity for text in work.after for one in names.all_in(text, work)]
        for row, chain in chains:
            found = [one for name in chain if (one := names.find(name, row)) is not None]
            if found and len(found) < len(chain):
                doubts.add("steps of a chain that name no task were left out", f"line {row}")
            for first, second in pairwise(found):
                items[second].after.append(items[first].identity)
    return items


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


def _item(work: Work, has_own_id: bool, doubts: Doubts) -> Item:
    line = work.line
    item = Item(
        work.identity,
        title=line.title,
        details="\n".join(filter(None, [line.result, work.details])),
        accept=work.accept,
        priority=line.priority,
        state="open" if work.stage == "blocked" else work.stage,
        parent=work.parent.identity if work.parent else "",
    )
    if line.id and (has_own_id or line.fixed):
        item.id = slug(line.id)
    elif line.id:
        item.extra["number"] = line.id
    if work.section:
        item.extra["section"] = work.section
    if work.ticked:
        item.extra["criteria_ticked"] = work.ticked
    if line.tags:
        item.extra["tags"] = line.tags
    if work.stage == "blocked":
        item.blocked = line.reason or ON_HOLD
    elif re.fullmatch(r"<[^<>]++>(?:,.*)?", line.title) and work.stage != "done":
        doubts.add("unfilled slots of a template were blocked", f"line {work.row}")
        item.blocked = "It is an unfilled slot of a template."
    return item


def _chains(outline: Outline) -> Iterator[tuple[int, list[str]]]:
    """Lines that are nothing but ids and arrows, perhaps after a label."""
    for node in outline.root.walk():
        if node.kind in ("text", "item") and node.mark is None and _ARROW.search(node.text):
            chain = [one.strip("*`. ") for one in _ARROW.split(node.text.rpartition(":")[2])]
            # Bare numbers will not do: "1.2 → 1.3" may be versions.
            if chain[1:] and all(
                REFERENCE.fullmatch(one) and not one[0].isdigit() for one in chain
            ):
                yield node.row, chain


Index = dict[tuple[str | None, str], list[int]]
"""The positions of the tasks that have a name: within a section, and anywhere."""


class _Names:
    def __init__(self, works: list[Work], keys: list[str], doubts: Doubts) -> None:
        self._works, self._doubts = works, doubts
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
                    f"{self._doubts.name}, line {row}: {one_line(name)!r} names more than one "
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
        if not spans:
            names = [text] if (None, words(text)) in self._titles else re.split("[,;]", text)
            spans = [(name, name) for name in names]
        for first, last in spans:
            start = self.find(first, work.row, work.section)
            end = start if last == first else self.find(last, work.row, work.section)
            if start is not None and end is not None and 0 <= end - start < _LONGEST_RANGE:
                found += self._works[start : end + 1]
            elif not words(text).startswith(("none", "nothing", "no ", "无")):
                said = one_line(first if first == last else f"{first} to {last}", 40)
                kind = "dependencies that name no task were kept as text only"
                self._doubts.add(kind, f"line {work.row} ({said})")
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
