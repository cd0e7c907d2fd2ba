"""GSD: a roadmap of phases, each with its plans, and each plan a file of ``<task>`` elements."""

import html
import os
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress

from waypost.importers.checklist import is_optional_section, reference_key, take_criteria
from waypost.importers.markdown import (
    MARKS,
    Node,
    Outline,
    box_ticks,
    is_placeholder,
    labelled,
    listed,
    meaning,
    parse_outline,
    stage_in,
    status_ticks,
)
from waypost.importers.markdown_plan import keep_the_rest
from waypost.importers.model import Item, Plan, State, Warnings, in_sequence
from waypost.importers.source import Reader, Source
from waypost.importers.trackers import points
from waypost.util.errors import TEXT_BYTES, WaypostError
from waypost.util.files import names_in
from waypost.util.text import clip, line

_HOME = ".planning"
_FRONT = re.compile(r"\s*+---\s*?\n.*?\n---", re.S)
_SIGNS = re.compile(
    r"(?im)^[ \t]*+<(?:task type=|task\b[^<>]*+>\s*+<name>|tasks>\s*+<task\b|execution_context>)"
)
_TAG = re.compile(r"<([A-Za-z][\w-]*+)((?:\s[^<>]*+)?)>")
_NOT_FOR_A_WORKER = ("execution_context", "output")
_RUNNER = re.compile(
    r"(?:make|test|npm|npx|pnpm|yarn|bun|node|go|cargo|pytest|python3?|uv|poetry|ruff|mypy|tsc|mvn"
    r"|dotnet|swift|flutter|mix|bundle|grep|cd|\./[\w/.-]++)(?: [a-z][\w:-]*+){0,2}"
    r"(?: (?:-[\w=:./-]*+|[\w*-]*+[./][\w./*:-]*+(?<![^.][.:])|'[^']*+'|\"[^\"]*+\"))*+"
)
_ELSEWHERE = re.compile(r"""\bcd ['"]?(?:[/~]|[A-Za-z]:)|/(?:Users|home)/""")
_SAID_OF_A_COMMAND = re.compile(r" (?:pass|passes|succeeds|works|compiles|runs|builds|that|the)\b")

_NUMBER = r"\d++[a-z]?(?:\.\d++)*+"
_PHASE = re.compile(rf"(?i)[\W_]*+phase ++({_NUMBER})[*_ ]*+(?:[:\u2013\u2014-]|\(\w++\):)\s*+(.*)")
_PLAN = re.compile(
    rf"(?i)[\W_]*+({_NUMBER}-\d++[a-z]?)(?:-plan(?:\.md)?)?\b[*`:\s\u2013\u2014-]*+(.*)"
)
_PHASE_LIST = re.compile(rf"(?i)(?:^|phases? )((?:{_NUMBER}(?:, and |, | and | & |[-\u2013])?)++)")
_RANGE = re.compile(rf"(?i)({_NUMBER})(?:[-\u2013]({_NUMBER}))?")
_ROADMAP = re.compile(r"(?im)^(?:#++ *+phase details|\W{0,4}plans\W{0,2}:)")
_PHASE_HEADING = re.compile(r"(?im)^#++[^\w\n]++phase ++\d")


def _is_plan_file(source: Source) -> bool:
    if not source.is_markdown or source.name.lower().endswith("summary.md"):
        return False
    front = found[0] if (found := _FRONT.match(source.text)) else ""
    if re.search(r"(?im)^phase:", front) and re.search(r"(?im)^(?:plan|wave):", front):
        # Written as "### Task 1:" it is a Markdown plan, which has a reader of its own.
        return "<task" in source.text.lower() or not re.search(r"(?im)^#+ task \d", source.text)
    # A manual shows such elements too, but in code.
    text = "\n".join(re.split(r"(?m)^[ \t]*+```", source.text)[::2]).lower()
    tags = set(re.findall(r"(?m)^[ \t]*+<(\w++)>", text))
    return bool(_SIGNS.search(text) or ("objective" in tags and tags & {"tasks", "feature"}))


def _is_roadmap(source: Source) -> bool:
    if not source.is_markdown:
        return False
    if (source.parent.name, source.name.lower()) == (_HOME, "roadmap.md"):
        return True
    return bool(_PHASE_HEADING.search(source.text) and _ROADMAP.search(source.text))


def _plan_files(folder: Source, warnings: Warnings) -> list[Source]:
    """Not those under ``milestones/``, which have shipped."""
    patterns = ("phases/*/*plan.md", "quick/*/*plan.md") if folder.name == _HOME else ("*plan.md",)
    return [file for pattern in patterns for file in folder.find_unlinked(pattern, warnings)]


def _is_gsd(source: Source) -> bool:
    if not source.is_folder:
        return _is_plan_file(source) or _is_roadmap(source)
    if source.name == _HOME:
        return bool(source.find("roadmap.md") or _plan_files(source, Warnings("")))
    return source.parent.name == "phases" and bool(source.find("[0-9]*plan.md"))


def _read_gsd(source: Source) -> list[Plan]:
    if not source.is_folder and _is_plan_file(source):
        return [_read_one_plan(source)]
    folder = source if source.is_folder else source.parent
    found = source.find_unlinked("roadmap.md", Warnings("")) if source.is_folder else [source]
    name = found[0].path if found else source.path
    roadmap = _Roadmap(Plan("gsd", source=name), Warnings(name))
    document = roadmap.read(found[0]) if found else Outline(Node("heading", "", 0), {})
    if source.is_folder or folder.name == _HOME:
        project = folder.parent if folder.name == _HOME else folder.parent.parent.parent
        for file in _plan_files(folder, roadmap.warnings):
            roadmap.add_file(file, project)
    return [roadmap.finish(document)]


GSD = Reader((_HOME,), _is_gsd, _read_gsd)


def _read_one_plan(source: Source) -> Plan:
    file, is_done = _PlanFile(source), _has_summary(source)
    items = [_ended_with(item, "done" if is_done else "open") for item in file.tasks("")]
    plan = Plan("gsd", file.objective, items, dict(file.front), by_title=True)
    plan.criteria = file.criteria
    if file.context:
        plan.set_spec(f"The rest of {source.name}", file.context)
    if earlier := listed(file.front.get("depends_on", "")):
        plan.warnings.append(
            f"{source.path}: it needs {line(', '.join(earlier))} to be done first."
        )
    return plan


def _elements(text: str) -> Iterator[tuple[str, str, str]]:
    """Name, attributes and content. It is not XML: code stands in it unescaped.

    Text between elements has no name.
    """
    at, unclosed = 0, set()
    for tag in _TAG.finditer(text):
        if tag.start() < at or (name := tag[1].lower()) in unclosed:
            continue
        if end := re.compile(rf"(?i)</{name}\s*>").search(text, tag.end()):
            yield "", "", text[at : tag.start()].strip()
            yield name, tag[2], textwrap.dedent(text[tag.end() : end.start()]).strip()
            at = end.end()
        else:
            unclosed.add(name)
    yield "", "", text[at:].strip()


def _described(parts: list[tuple[str, str]]) -> str:
    return "\n\n".join(
        f"{name.replace('_', ' ').capitalize()}: {text}" if name not in ("", "action") else text
        for name, text in parts
        if text and name not in _NOT_FOR_A_WORKER
    )


def _has_summary(plan: Source) -> bool:
    """By which GSD knows that a plan is done. It keeps no state for single tasks."""
    name = plan.name.lower()
    summary = f"{name.removesuffix('plan.md')}summary.md"
    return name.endswith("plan.md") and summary in map(str.lower, names_in(plan.parent.path))


class _PlanFile:
    def __init__(self, source: Source) -> None:
        self._source = source
        front = found[0] if (found := _FRONT.match(source.text)) else ""
        self.front = parse_outline(front, source.path).front
        self._tasks: list[tuple[str, str]] = []
        rest = self._take_tasks(source.text[len(front) :])
        parts = [(name, text) for name, _, text in _elements(rest)]
        parts += [(name, self.front.get(name, "")) for name in ("must_haves", "user_setup")]
        self.objective = "\n".join(text for name, text in parts if name == "objective")
        ends = ("verification", "success_criteria")
        self.criteria = [point for name, text in parts if name in ends for point in _points(text)]
        self.context = _described([part for part in parts if part[0] not in ("objective", *ends)])

    def _take_tasks(self, body: str) -> str:
        """Returns the rest. They go first, so that a tag that is never closed cannot hide one."""
        # A test-driven plan has features instead.
        name = "task" if re.search(r"(?im)^[ \t]*+(?:<tasks>)?<task[\s>]", body) else "feature"
        opening = rf"(?im)(?:^[ \t]*+|(?<=<tasks>)|(?<=</task>))<{name}(?=[\s>])"
        rest, *chunks = re.split(opening, body)
        if not chunks:
            raise self._unreadable("it has no <task> element")
        for number, chunk in enumerate(chunks, 1):
            if not (task := re.match(rf'(?is)((?:"[^"]*+"|[^>])*+)>(.*)</{name}\s*>', chunk)):
                raise self._unreadable(f"its {name} number {number} is never closed")
            self._tasks.append((task[1], task[2]))
            rest += chunk[task.end() :]
        return re.sub(r"(?i)</?tasks>", "", rest)

    def _unreadable(self, cause: str) -> WaypostError:
        message = f"{self._source.path} looks like a GSD plan, but {cause}."
        hint = "Write each task as <task><name>TITLE</name><action>WHAT</action></task>"
        return WaypostError("other_format", message, hint)

    def tasks(self, prefix: str) -> list[Item]:
        items: dict[str, Item] = {}
        for number, (attributes, content) in enumerate(self._tasks, 1):
            item = _task(attributes, content)
            if not item.title:
                raise self._unreadable(f"its task number {number} is empty")
            item.id, item.identity = f"{prefix or 'Task-'}{number}", f"{prefix} {item.title}"
            item.identity += f" {number}" if item.identity in items else ""
            items[item.identity] = item
        in_sequence(items.values())
        return list(items.values())


def _task(written: str, content: str) -> Item:
    attributes = {k.lower(): v for k, v in re.findall(r'([\w-]++)="([^"]*+)"', written)}
    item, parts = Item(""), []
    for name, _, text in _elements(content):
        if name in ("name", "title", "n") and not item.title:
            item.title = text
        elif name in ("done", "acceptance_criteria"):
            item.accept += _points(text)
        elif name == "verify":
            _take_verify(item, text)
        else:
            parts.append((name, text))
    item.details = _described(parts)
    first = next((text.partition("\n")[0] for _, text in parts if text), "")
    title = item.title or attributes.get("name") or attributes.get("title") or line(first)
    item.title = " ".join(re.sub(r"(?i)^\W*+task [\d.]++\w?: *+(?=.)", "", title).split())
    if stage_in(attributes.get("status", "")) == "done":
        item.state = "done"
    elif attributes.get("type", "").lower().startswith("checkpoint"):
        item.blocked = f"In the plan it is a {attributes['type']}, which waits for a person."
    if re.search(r"\bRED\b|(?i:failing)", item.title) or _ELSEWHERE.search(item.check):
        _forgo_check(item)
    return item


def _forgo_check(item: Item) -> None:
    """A check must go on passing in any checkout, which that of old work or a red test need not."""
    if item.check:
        item.accept, item.check = [*item.accept, f"Verify: {item.check}"], ""


def _take_verify(item: Item, verify: str) -> None:
    """``<automated>`` holds a command. Plain ``<verify>`` is as often a sentence about one."""
    for name, _, text in _elements(verify):
        command = html.unescape(text) if re.search("&(?:amp|lt|gt);", text) else text
        command = command[1:-1] if re.fullmatch("`[^`]+`", command) else command
        if name == "automated":
            is_command = re.match(r"[^A-Z`<-]|\w+=", command) and "\n" not in command
        else:
            steps = command.split(" && ")
            is_command = not name and all(map(_RUNNER.fullmatch, steps))
            is_command = is_command and not _SAID_OF_A_COMMAND.search(command)
        if is_command and not item.check:
            item.check = command
        elif text:
            item.accept.append(f"Verify: {text}")


def _points(text: str) -> list[str]:
    """Without the line that announces them."""
    return points(re.sub(r"\A[^-*\d\n][^\n]*+(?<=:)\n", "", text))


class _Roadmap:
    def __init__(self, plan: Plan, warnings: Warnings) -> None:
        self._plan, self.warnings = plan, warnings
        self._phases: dict[str, Item] = {}
        self._plans: dict[str, Item] = {}
        self._tasks: dict[str, list[Item]] = {}
        self._boxed: set[str] = set()
        self._ordered: set[str] = set()
        """The phases and plans that say what they depend on. Any other follows the one before."""

    def read(self, source: Source) -> Outline:
        document = parse_outline(source.text, source.path)
        self._visit(document.root, None, False)
        if not self._phases and not re.search(r"(?i)\bphases \d", source.text):  # or all shipped
            message = f"{source.path} looks like a GSD roadmap, but has no phase."
            raise WaypostError("other_format", message, "Write each as: ### Phase 1: NAME")
        for node in document.root.walk():
            cells = {name.lower(): text for name, text in (node.cells or {}).items()}
            number = re.match(rf"(?i)\W*+(?:phase )?({_NUMBER})(?![-\d])", cells.get("phase", ""))
            if number and (phase := self._phases.get(_key(number[1]))):
                self._note_status(phase, node, cells.get("status", ""))
        return document

    def _visit(self, holder: Node, phase: Item | None, is_spare: bool) -> None:
        for node in holder.children:
            is_listed = node.mark is not None
            if (is_listed or node.kind == "heading") and (found := _PHASE.match(node.text)):
                self._read_phase(node, found[1], found[2], is_spare)
            elif is_listed and phase and (found := _PLAN.match(node.text)):
                if not is_placeholder(found[2]) or not found[2]:
                    self._read_listed(self._plan_item(found[1], phase), node, found[2])
                    self._plans[_key(found[1])].details = node.take_body()
                else:  # it is not planned yet, so the phase is the work
                    node.used = True
                    self._plan.ticks[phase.identity] += box_ticks([node])
            elif node.kind != "code":
                is_later = node.kind == "heading" and is_optional_section(node.text)
                self._visit(node, phase, is_spare or is_later)

    def _read_phase(self, node: Node, number: str, text: str, is_spare: bool) -> None:
        key = _key(number)
        phase = self._phases.setdefault(key, Item(key, f"Phase-{number}"))
        ticks = self._plan.ticks.setdefault(key, [])
        # 999 is where GSD parks ideas.
        phase.optional |= is_spare or number.startswith("999") or is_optional_section(text)
        title, _, said = text.partition("**") if node.kind == "item" else (text, "", "")
        self._read_listed(phase, node, title)
        self._visit(node, phase, phase.optional)
        node.children = [child for child in node.children if not child.used]
        ticks += box_ticks(child for child in node.walk() if not child.used)
        phase.accept += take_criteria(node.children)
        for child in node.children:
            label, value = labelled(child.text)
            if meaning(label) == "status":
                self._note_status(phase, child, value)
            elif meaning(label) == "after":
                self._ordered.add(key)
                phase.after += self._phases_in(value)
            child.used |= label.lower() == "plans"
        parts = [phase.details, said.strip(" -:\u2013\u2014"), node.take_body()]
        phase.details = "\n".join(filter(None, parts))

    def _read_listed(self, item: Item, node: Node, title: str) -> None:
        node.used, item.title = True, item.title or title.strip("* ")
        if node.mark is not None:
            item.set_stage(MARKS.get(node.mark))
            self._plan.ticks.setdefault(item.identity, []).extend(box_ticks([node]))
            self._boxed.add(item.identity)

    def _note_status(self, phase: Item, node: Node, said: str) -> None:
        """A box has the last word on whether it is done."""
        if not (stage := stage_in(said)):
            return
        self._plan.ticks[phase.identity] += status_ticks(node, said, "Complete")
        if phase.state == "open" and (stage != "done" or phase.identity not in self._boxed):
            phase.set_stage(stage, said)

    def _phases_in(self, text: str) -> list[str]:
        """Of "Phase 2, Phases 4-6 (not phase 7)". One that is no longer listed has shipped."""
        said = re.sub(r"\([^()]*+\)", "", text)
        found = []
        for first, last in _RANGE.findall(" ".join(_PHASE_LIST.findall(said))):
            span = _rank(first), _rank(last or first)
            found += [key for key in self._phases if span[0] <= _rank(key) <= span[1]]
        return [] if re.match(r"(?i)\W*+no(?:ne|thing)", said) else found

    def _plan_item(self, name: str, phase: Item | None) -> Item:
        parent = phase.identity if phase else ""
        return self._plans.setdefault(_key(name), Item(_key(name), name, parent=parent))

    def add_file(self, source: Source, project: Source) -> None:
        """A quick task belongs to no phase, and follows nothing."""
        folder, is_quick = source.parent.name, source.parent.parent.name == "quick"
        named, number = _PLAN.match(source.name), re.match(rf"(?i){_NUMBER}", folder)
        if is_quick:
            item = self._plan_item(f"quick-{folder}", None)
            self._ordered.add(item.identity)
        else:
            phase = self._phases.get(_key(number[0])) if number else None
            item = self._plan_item(named[1] if named else f"plan-{folder}", phase)
        item.extra["file"] = os.path.relpath(source.path, project.path)
        if _has_summary(source):
            item.state, item.blocked = "done", ""
        try:
            self._fill(item, _PlanFile(source))
        except WaypostError as error:
            self.warnings.add("not taken apart, so each is one task", error.message.rstrip("."))
            with suppress(WaypostError):
                item.details = clip(source.text, TEXT_BYTES)

    def _fill(self, item: Item, file: _PlanFile) -> None:
        self._tasks[item.identity] = file.tasks(f"{item.id}.")
        item.title = item.title or line(file.objective.partition("\n")[0])
        texts = filter(None, [item.details, file.objective, file.context])
        item.details, item.accept = clip("\n\n".join(texts), TEXT_BYTES), file.criteria
        if "wave" in file.front:
            self._ordered.add(item.identity)
        for name in listed(file.front.get("depends_on", "")):
            found = _PLAN.match(name)
            item.after.append(_key(found[1] if found else f"{item.parent}-{name}"))
            self._ordered.add(item.identity)

    def finish(self, document: Outline) -> Plan:
        plan, phases = self._plan, sorted(self._phases.values(), key=lambda item: _rank(item.id))
        parts: dict[str, list[Item]] = {}
        for item in self._plans.values():
            item.title = item.title or f"Carry out plan {item.id}"
            parts.setdefault(item.parent, []).append(item)
        for phase in self._in_order(phases):
            plans = parts.get(phase.identity, [])
            is_over = plans and all(item.state == "done" for item in plans)
            if is_over and phase.identity not in self._boxed:
                phase.state = "done"
            plan.items += [phase, *self._with_tasks(plans, phase)]
        plan.items += self._with_tasks(parts.get("", []), Item(""))
        title = document.title.text if document.title else ""
        plan.goal = title and f"Finish the roadmap: {labelled(title)[1] or title}"
        keep_the_rest(plan, document, self.warnings, os.path.basename(plan.source), is_spec=True)
        return plan

    def _with_tasks(self, plans: list[Item], phase: Item) -> Iterator[Item]:
        for item in self._in_order(plans):
            yield _ended_with(item, phase.state)
            for task in self._tasks.get(item.identity, ()):
                task.parent = item.identity
                yield _ended_with(task, item.state)

    def _in_order(self, items: list[Item]) -> list[Item]:
        stated = {item.identity: list(item.after) for item in items}
        in_sequence(items)
        for item in items:
            if item.identity in self._ordered:
                item.after = stated[item.identity]
            if item.state == "done":  # what it once waited for may have been archived
                item.after = [key for key in item.after if key in stated or key in self._plans]
        return items


def _ended_with(item: Item, whole: State) -> Item:
    if whole in ("done", "dropped") and item.state != "done":
        item.state, item.blocked = whole, ""
    if item.state == "done":
        _forgo_check(item)
    return item


def _key(number: str) -> str:
    """The same for ``02.1-01`` and ``2.1-1``."""
    return "-".join(map(reference_key, number.split("-")))


def _rank(number: str) -> list[str]:
    return [part.zfill(9) for part in re.findall(r"\d+|(?<=\d)[a-z]", number.lower())]
