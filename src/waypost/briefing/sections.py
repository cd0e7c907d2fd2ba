"""A row for each kind of record, and fitting sections of rows into a budget of bytes."""

from msgspec import Struct

from waypost.memory import invalidation
from waypost.plan import steering
from waypost.records.base import WORKSPACE, Record, kind_of
from waypost.records.memory import Note
from waypost.records.plan import Mission
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.text import block, clip, line, size

NEXT_ACTION, GOAL, ESSENTIAL, IMPORTANT, RELEVANT, BACKGROUND = range(6)
"""The tiers of items, in the order in which they are given room."""
CUT = " […cut]"
_SMALLEST_CUT = 80

_NOTE_LABELS = {
    "assumption": "assumption, unconfirmed",
    "confirmed": "assumption, confirmed",
    "proposal": "proposal, not in force",
    "answered": "question, answered",
}

STEERING_HEADING = "New steering from a person"
_MORE_STEERING = "waypost log --kind steering"
_BATCH_BYTES = 6_000
_EARLIER, _EARLIER_RELEVANT = 20, 5


class Item(Struct):
    text: str
    tier: int
    """Lower tiers are fitted first. Within one, sections take turns, each in its own order."""
    most: int = 600
    """The bytes that it may take before everything else has had its turn."""


class Section(Struct):
    title: str
    items: list[Item]
    more: str
    """The command that shows it all."""
    unlisted: int = 0
    """How many further items exist that were not even fetched."""
    vital: bool = False
    """Rather cut than left out."""


def fit(header: str, sections: list[Section], budget: int) -> str:
    sections = [section for section in sections if section.items or section.unlisted]
    whole = [{n: item.text for n, item in enumerate(section.items)} for section in sections]
    if size(text := _render(header, sections, whole)) <= budget:
        return text
    # Room for the account of what is left out is found by trying: it depends on what that is.
    room = budget
    while room > 0:
        text = _render(header, sections, _choose(header, sections, room), terse=budget < 1_500)
        if size(text) <= budget:
            return text
        room -= max(size(text) - budget, 16)
    return clip(text, budget, CUT)


def _choose(header: str, sections: list[Section], room: int) -> list[dict[int, str]]:
    chosen: list[dict[int, str]] = [{} for _ in sections]
    room -= size(header) + 1
    queue = sorted(
        (item.tier, number, place)
        for place, section in enumerate(sections)
        for number, item in enumerate(section.items)
    )
    for _, number, place in queue:
        section, item = sections[place], sections[place].items[number]
        heading = 0 if chosen[place] else size(section.title) + 5
        text = clip(item.text, item.most, CUT)
        if section.vital and not chosen[place] and room - heading > _SMALLEST_CUT:
            text = clip(text, room - heading - 1, CUT)
        if (cost := heading + size(text) + 1) <= room:
            chosen[place][number] = text
            room -= cost
    for _, number, place in queue:  # what is left over restores what was cut
        if text := chosen[place].get(number, ""):
            longer = clip(sections[place].items[number].text, size(text) + max(room, 0), CUT)
            chosen[place][number] = longer
            room -= size(longer) - size(text)
    return chosen


def _render(
    header: str, sections: list[Section], chosen: list[dict[int, str]], terse: bool = False
) -> str:
    lines, left_out = [header], []
    for section, texts in zip(sections, chosen, strict=True):
        if texts:
            lines += ["", f"## {section.title}", *(texts[number] for number in sorted(texts))]
        missing = len(section.items) + section.unlisted - len(texts)
        cut = sum(text != section.items[number].text for number, text in texts.items())
        if missing or cut:
            counts = [f"{n:,} {what}" for n, what in ((missing, "left out"), (cut, "cut")) if n]
            left_out.append((section, f"- {section.title}: {', '.join(counts)}; {section.more}"))
    if left_out:
        named = [text for section, text in left_out if section.vital or not terse]
        rest = ["- More: waypost resume --budget 8000"] if len(named) < len(left_out) else []
        lines += ["", "## Left out", *named, *rest]
    return "\n".join(lines)


def warning(ws: Workspace, record: Record) -> str:
    if record.void:
        return f"{line(record.void).upper()}: "
    why = invalidation.why_suspect(ws, record)
    return f"SUSPECT, as {why}: " if why else ""


def record_row(ws: Workspace, record: Record, most: int = 160) -> str:
    return (
        f"- [{record.id}] ({kind_of(record)}) {warning(ws, record)}{line(record.headline(), most)}"
    )


def note_row(ws: Workspace, note: Note, labelled: bool = True) -> str:
    label = f"({_NOTE_LABELS.get(note.group, note.group)}) " if labelled else ""
    parts = [f"- [{note.id}] {label}{warning(ws, note)}{block(note.text)}"]
    if note.because:
        parts.append(f"Because: {block(note.because)}")
    if note.rejected:
        parts.append(f"Rejected: {block('; '.join(note.rejected))}")
    if note.answer:
        parts.append(
            f"{'Answer' if note.kind == 'question' else 'Confirmed'}: {block(note.answer)}"
        )
    if (note.kind == "constraint" or note.status == "answered") and not note.by_person:
        parts.append("(Imported.)" if note.extra else "(An agent's, not a person's.)")
    if note.forked_from:
        parts.append(f"(Forked from {ws.id_of(note.forked_from)}.)")
    if note.status == "proposed" and note.supersedes:
        parts.append(f"(It would supersede {ws.id_of(note.supersedes)}.)")
    return " ".join(parts)


def steering_row(ws: Workspace, record: Steering) -> str:
    meaning = steering.meaning(ws, record)
    author = Workspace(ws.store, record.created_by)
    by_person = author.is_person or author.actor == steering.FILE_ACTOR
    origin = "" if by_person else f" (from {line(author.actor)})"
    return f"- {record.id}{origin}: {block(record.text)}" + (f"\n  {meaning}" if meaning else "")


def steering_batch(ws: Workspace) -> list[Steering]:
    """As much unread steering as one reply should carry. No text is cut."""
    chosen: list[Steering] = []
    room = _BATCH_BYTES
    for record in steering.unread(ws, 100):
        room -= size(record.text) + 16
        if chosen and room < 0:
            break
        chosen.append(record)
    return chosen


def unread_steering(ws: Workspace, budget: int) -> Section:
    unread = steering.unread(ws)
    # Only the first may crowd out the constraints.
    items = [
        Item(
            steering_row(ws, record),
            GOAL if not number else ESSENTIAL if number < 5 else RELEVANT,
            budget // 8,
        )
        for number, record in enumerate(unread)
    ]
    unlisted = max(0, steering.count_unread(ws) - len(items))
    return Section(STEERING_HEADING, items, "waypost next", unlisted, vital=True)


def earlier_steering(ws: Workspace, mission: Mission) -> Section:
    """Newest first, since the newest instruction wins."""
    scopes = dict.fromkeys((mission.key, WORKSPACE))
    fetched = [
        record
        for scope in scopes
        for record in ws.store.linked(Steering, "steering", scope, _EARLIER, last=True)
    ]
    told = [record for record in fetched if not steering.is_unread(ws, record)]
    told.sort(key=lambda record: -record.clock)
    items = [
        Item(steering_row(ws, record), RELEVANT if number < _EARLIER_RELEVANT else BACKGROUND, 400)
        for number, record in enumerate(told)
    ]
    unlisted = sum(ws.store.count("steering", scope) for scope in scopes) - len(fetched)
    return Section("Earlier steering, newest first", items, _MORE_STEERING, unlisted if told else 0)
