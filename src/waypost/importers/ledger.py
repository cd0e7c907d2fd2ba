"""The task ledger with the digests and checkpoints beside it, and progress logs in free text."""

import os
import re

from waypost.importers.checklist import find_work
from waypost.importers.markdown import (
    Kind,
    Node,
    Outline,
    heading_words,
    is_placeholder,
    labelled,
    parse_outline,
    stage_in,
    words,
)
from waypost.importers.markdown_plan import (
    add_items,
    current_item,
    keep_the_rest,
    section_entries,
    set_next_step,
    take_next_step,
    take_notes,
    take_terms,
)
from waypost.importers.model import Item, Plan, Warnings
from waypost.importers.source import Reader, Source
from waypost.records.memory import Artifact
from waypost.records.runs import Checkpoint
from waypost.util.errors import WaypostError
from waypost.util.masking import mask
from waypost.util.text import clip, digest_of, tail

# Each way of naming a part, and the heading under which any Markdown plan would have it.
_PARTS = {
    "goal": "goal",
    "goal done": "goal",
    "goal and done": "goal",
    "done when": "done when",
    "plan": "plan",
    "phases": "plan",
    "plan position": "plan",
    "next action": "next action",
    "decisions": "decisions",
    "open decisions": "decisions",
    "rejected paths": "rejected paths",
    "unknowns": "unknowns",
    "risks": "risks",
    "checkpoints": "checkpoints",
    "artifacts": "artifacts",
    "pointers": "artifacts",
    "last verified result": "verified",
    "status": "status",
    "handoff": "handoff",
}
_TITLE = re.compile(r"(?im)^[ \t]*+#++ *+(task ledger|compaction digest|checkpoint entry)\b")
_LABEL = r"(?im)^[ \t*]*+(?:{})\**+:"
_ARROW = re.compile(r" (?:->|→) ")
_TAG = re.compile(r"(?i),? ?\[(one[- ]?way|reversible|reversible\|one-way)\]")
_OUTCOME = re.compile(r"(?i)(?:[,;]| [-\u2014]|\n)\s?(?:- )?(outcome|de-risks): ?")

Parts = dict[str, Node]

_NAME = re.compile(
    r"(?i)(?:.*[-_. ])?progress(?:[-_ ](?:log|notes))?\.(?:txt|log)|claude.progress.*"
)
_SESSION = re.compile(r"(?im)^[-#=*\[ ]{0,12}session[ #]{1,3}\d")
_ANY_CHECKBOX = re.compile(r"\[[ xX>]\]")
_NEXT = re.compile(
    r"(?im)^[^\w\n]{0,12}(?:\d{1,2}[.)] )?(?:(?:recommended|suggested|for|what's|up)(?: the)? )?"
    r"(?:next(?![\w.-])(?:[ \w()/'#*]{0,40}[:\uff1a]|(?: \w+){0,3}[^\w\n.]{0,12}$)"
    r"|(?:下一步|下次|后续|次のステップ|다음 단계)[^\n]{0,12}?(?:[:\uff1a]|$))"
)
_END = re.compile(r"\n[ \t]*(?:\n|#|---|===|[A-Z][\w ]{0,20}:)")
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d)?")
_HINT_BYTES = 700


def _is_ledger(source: Source) -> bool:
    if source.is_folder or source.name.lower().endswith((".json", ".jsonl")):
        return False
    start = source.text[:20_000]
    # Any plan may have one or two of these labels.
    labels = ("goal", "done when|next action", "plan|phases")
    has_labels = all(re.search(_LABEL.format(label), start) for label in labels)
    return has_labels or _TITLE.search(start[:2_000]) is not None


def _read_ledger(source: Source) -> list[Plan]:
    folder = source.parent
    if _kind(source) in ("compaction digest", "checkpoint entry"):
        source = next((source for source in folder.find("ledger.md") if _is_ledger(source)), source)
    plan, warnings = Plan("ledger", source=source.path, by_title=True), Warnings(source.path)
    is_in_notes = folder.name.lower() in ("notes", "docs")
    plan.project = os.path.join(folder.path, os.pardir) if is_in_notes else folder.path
    document, parts = _parse(source)
    top = document.root.children
    take_terms(plan, document, top)
    take_notes(plan, top)
    step = take_next_step(top)
    _take_steps(plan, document, parts, warnings)
    if not plan.items and not plan.goal:
        message = f"{source.path} has neither a goal nor a step."
        raise WaypostError("not_a_plan", message, "Name the ledger that it belongs to.")
    status = "\n".join(_lines(parts, "status"))
    if step and stage_in(status) != "done":
        set_next_step(plan, step)
    elif step:
        plan.extra["next_action"] = step
    _apply_status(plan, status, warnings)
    _take_artifacts(plan, parts)
    _take_history(plan, source, folder, parts, warnings)
    keep_the_rest(plan, document, warnings, source.name)
    return [plan]


def _kind(source: Source) -> str:
    title = _TITLE.search(source.text[:2_000])
    return title[1].lower() if title else ""


def _parse(source: Source) -> tuple[Outline, Parts]:
    """Both forms as one: a heading for each part."""
    document = parse_outline(source.text, source.path)
    if not any(node.kind != "code" and _part(node) for node in document.root.walk()):
        # The form with labels is often pasted with the fence that it was shown in.
        document = parse_outline(re.sub(r"(?m)^ *+(?:```|~~~).*", "", source.text), source.path)
    root, parts = Node("heading", "", 0), Parts()
    holder, waiting = root, document.root.children[::-1]
    while waiting:
        node = waiting.pop()
        name = _part(node)
        if name:
            if name not in parts:
                parts[name] = Node("heading", name, node.row, f"## {name}", 2)
                root.children.append(parts[name])
            holder = parts[name]
            holder.children += _inline(name, node)
        elif node.kind != "heading" or (node.depth > 2 and holder is not root):
            holder.children.append(node)
            continue
        else:
            name = "" if node is document.title else node.text
            holder = Node("heading", name, node.row, node.raw, 2)
            root.children.append(holder)
        waiting += node.children[::-1]
    title = {"title": document.title.text} if document.title else {}
    return Outline(root, title | document.front), parts


def _part(node: Node) -> str:
    if node.kind == "heading":
        is_title = node.depth == 1 and bool(labelled(node.text)[1])
        return "" if is_title else _PARTS.get(heading_words(node.text), "")
    label = labelled(node.text)[0] or (node.text if node.text.isupper() else "")
    return _PARTS.get(heading_words(label), "") if node.kind == "text" else ""


def _inline(name: str, node: Node) -> list[Node]:
    """What follows a label on its own line."""
    value = labelled(node.text)[1]
    if name == "plan" and (node.kind != "heading" and value):
        steps = re.sub(r"[;,]? (?=\[[ xX>]\] )", "\n", value)
        found = parse_outline(steps, "").root.children
        for step in found:
            step.row = node.row
        return found
    texts = value.split(";") if name == "done when" else [value]
    kind: Kind = "text" if name in ("goal", "next action") else "item"
    return [Node(kind, text.strip(), node.row, text.strip()) for text in texts if text.strip()]


def _lines(parts: Parts, name: str) -> list[str]:
    nodes = section_entries(parts[name]) if name in parts else []
    texts = [node.take() for node in nodes]
    return [text for text in texts if not is_placeholder(text) and not re.match("<[^<>]+> ", text)]


def _take_steps(plan: Plan, document: Outline, parts: Parts, warnings: Warnings) -> None:
    steps = parts.get("plan", Node("heading", "", 0))
    terms: dict[int, list[tuple[list[str], bool]]] = {}
    for node in steps.walk():
        if node.kind == "item":
            terms.setdefault(node.row, []).append(_take_outcome(node))
    works = find_work(Outline(steps, {}), warnings, is_plan=True, all_lists=True)
    # Checkboxes elsewhere in a ledger are work too, but no part of the sequence.
    others = find_work(document, warnings, is_plan=False) if _has_boxes(document) else []
    add_items(plan, works + others, document, warnings)
    before: dict[str, Item] = {}
    for work, item in zip(works, plan.items, strict=False):
        outcomes, one_way = (terms.get(work.row) or [([], False)]).pop(0)
        item.accept += outcomes
        if one_way:
            # Nothing says whether an active step has happened, so it must not just be repeated.
            item.fields |= {"one_way": True, "step": "begun" if item.state == "active" else ""}
        if item.state == "open" and item.parent in before and not work.after:
            item.after.append(before[item.parent].identity)
        if item.state != "dropped":
            before[item.parent] = item


def _has_boxes(document: Outline) -> bool:
    return any(node.mark is not None and not node.used for node in document.root.walk())


def _take_outcome(node: Node) -> tuple[list[str], bool]:
    """Cut a step's outcome and tag from its line."""
    tags = [tag.lower() for tag in _TAG.findall(node.text)]
    title, *rest = _OUTCOME.split(_TAG.sub("", node.text).rstrip(", "))
    if active := re.match(r"(?i)(step \d+) \(active\)", title):
        title, node.mark = active[1] + title[active.end() :], ">"
    node.text, outcomes = title, []
    for label, text in zip(rest[::2], rest[1::2], strict=True):
        if label.lower() != "outcome":
            node.children.append(Node("text", f"{label}: {text}", node.row, f"{label}: {text}"))
        elif not is_placeholder(text):
            outcomes.append(text.strip())
    return outcomes, any(tag.startswith("one") for tag in tags)


def _apply_status(plan: Plan, status: str, warnings: Warnings) -> None:
    if not status:
        return
    plan.extra["status"] = status
    stage, item = stage_in(status), current_item(plan.items)
    if stage == "blocked" and item:
        item.blocked = status.partition(":")[2].strip() or "The imported ledger is blocked."
    elif stage == "done" and item:
        warnings.add("its status is done, but steps are not ticked; they were left open")
    elif stage not in ("active", "done", "open"):
        warnings.add("its status was kept, but changes nothing", status)


def _take_artifacts(plan: Plan, parts: Parts) -> None:
    for text in _lines(parts, "artifacts"):
        *name, path = _ARROW.split(text, maxsplit=1)
        path = path.strip("`<> ")
        plan.records.setdefault(f"artifact {path}", Artifact(path=path, description="".join(name)))


def _take_history(
    plan: Plan, source: Source, folder: Source, parts: Parts, warnings: Warnings
) -> None:
    listed = {_number(text) or words(text): text for text in _lines(parts, "checkpoints")}
    # Several ledgers may share a folder. The one with the usual name owns what none lists.
    owns_all = source.name.lower() == "ledger.md"
    files = {
        (kind, number): file
        for kind in ("digest", "checkpoint")
        for file in folder.find_unlinked(f"{kind}-[0-9]*.md", warnings)
        if (number := _number(file.name)) in listed or owns_all
        if not os.path.samefile(file.path, source.path) and file.text_or_empty
    }
    has_decisions = any(name.startswith("decision ") for name in plan.records)
    numbers = dict.fromkeys([*listed, *(number for _, number in files)])
    for number in sorted(numbers, key=lambda number: (number.isdigit(), number.zfill(9)[:9])):
        said = listed.get(number, "")
        remark = re.search(r"\(([^()]*+)\)$", said)
        checkpoint = Checkpoint(reason=remark[1] if remark else "imported", summary=said)
        if number.isdigit():
            checkpoint.id = f"checkpoint-{number.zfill(3)}"
        checkpoint.extra = {"entry": said} if said else {}
        if digest := files.get(("digest", number)):
            _take_digest(plan, digest, checkpoint, has_decisions)
        elif "digest" in said.lower():
            warnings.add("digests that are empty or not beside it were not read", said)
        if entry := files.get(("checkpoint", number)):
            _take_entry(plan, entry, checkpoint)
        plan.records[f"checkpoint {number}"] = checkpoint


def _number(text: str) -> str:
    found = re.search(r"(?i)(?:checkpoint|digest)[-_ ]0*(\d{1,9})", text)
    return found[1] if found else ""


def _take_digest(plan: Plan, digest: Source, checkpoint: Checkpoint, has_decisions: bool) -> None:
    """Dead ends are written nowhere else. For the plan and the decisions, the ledger is newer."""
    _, parts = _parse(digest)
    wanted = ["rejected paths"] if has_decisions else ["rejected paths", "decisions"]
    found = Plan("ledger")
    take_notes(found, [parts[name] for name in wanted if name in parts])
    for identity, note in found.records.items():
        note.extra["digest"] = digest.name
        plan.records.setdefault(identity, note)
    _take_artifacts(plan, parts)
    if verified := "\n".join(_lines(parts, "verified")):
        checkpoint.summary = f"Last result, in its own words: {verified}"
    plan.texts[digest.name.lower()] = digest.text


def _take_entry(plan: Plan, entry: Source, checkpoint: Checkpoint) -> None:
    parse_outline(entry.text, entry.path)  # refuses a damaged file
    pairs = re.findall(r"(?m)^[ \t]*+(\w++)[ \t]*+:[ \t]*+(.*)", entry.text)
    fields = {key.lower(): value.strip() for key, value in pairs}
    checkpoint.reason = fields.pop("reason", checkpoint.reason)
    if verified := fields.pop("verified_last", ""):
        checkpoint.summary = f"Last result, in its own words: {verified}"
    # Its resume_from is older than the ledger's next action, so it stays out of the briefing.
    checkpoint.position = fields.pop("plan_position", "")
    checkpoint.extra |= fields
    plan.texts[entry.name.lower()] = entry.text


LEDGER = Reader(("notes/ledger.md", "ledger.md"), _is_ledger, _read_ledger)


def _is_progress_log(source: Source) -> bool:
    """It has no shape of its own, so its name counts, or else its numbered sessions."""
    if source.is_folder or source.json_or_none is not None:
        return False
    if _NAME.fullmatch(source.name):
        return True
    is_data = source.text.lstrip().startswith(("{", "[{", "[\n"))
    return (
        not is_data and bool(_SESSION.search(source.text)) and not _ANY_CHECKBOX.search(source.text)
    )


def _read_progress_log(source: Source) -> list[Plan]:
    text = mask(source.text)  # before it is cut, which could hide a secret from the patterns
    hint = _next(text) or tail(text.strip(), _HINT_BYTES)
    summary = f"From {source.name}; only a hint, so where the tasks disagree, they win:\n{hint}"
    checkpoint = Checkpoint(reason="imported progress log", summary=summary)
    plan = Plan("progress_log", home="beside", texts={"Progress log": source.text})
    plan.records[f"hint {digest_of(hint)}"] = checkpoint
    return [plan]


def _next(text: str) -> str:
    found = list(_NEXT.finditer(text))
    if not found:
        return ""
    match = found.pop()
    # Some logs put the newest session first.
    while found and _date_before(text, found[-1].start()) > _date_before(text, match.start()) > "":
        match = found.pop()
    section = text[match.start() :][: _HINT_BYTES * 2]
    body = len(section) - len(section[len(match[0]) :].lstrip(" \t\n*=-"))
    end = _END.search(section, body)
    return clip(section[: end.start() if end else None].strip(), _HINT_BYTES)


def _date_before(text: str, offset: int) -> str:
    return ["", *_DATE.findall(text, max(0, offset - 3_000), offset)][-1]


PROGRESS_LOG = Reader(
    (
        "*-progress.txt",
        "claude-progress.md",
        "progress.txt",
        "ralph/progress.txt",
        ".ralph/progress.txt",
        "scripts/ralph/progress.txt",
    ),
    _is_progress_log,
    _read_progress_log,
)
