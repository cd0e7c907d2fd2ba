"""A row for each kind of record, and fitting sections of rows into a budget of bytes."""

from collections.abc import Callable
from functools import cached_property

from msgspec import Struct

from waypost.checks.fingerprint import Tree
from waypost.memory import claims, invalidation
from waypost.memory.artifacts import Freshness
from waypost.plan import reminders, steering
from waypost.plan.reminders import describe, note
from waypost.records.base import DISCREDITED, SUSPECT, WORKSPACE, Record, kind_of
from waypost.records.memory import Artifact, Claim, Note
from waypost.records.plan import Mission, Task
from waypost.records.steering import Reminder, Steering
from waypost.store.interface import R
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

_REMINDERS_SHOWN = 10

_LOOKED_AT = 8
"""How many claims or artifacts are compared with their files."""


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
            counts = [f"{missing:,} left out"] * bool(missing) + [f"{cut} cut"] * bool(cut)
            left_out.append((section, f"- {section.title}: {', '.join(counts)}; {section.more}"))
    if left_out:
        named = [text for section, text in left_out if section.vital or not terse]
        rest = ["- More: waypost resume --budget 8000"] * (len(named) < len(left_out))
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
    label = f"({_NOTE_LABELS.get(note.group, note.group)}) " * labelled
    parts = [f"- [{note.id}] {label}{warning(ws, note)}{block(note.text)}"]
    parts += [f"Because: {block(note.because)}"] * bool(note.because)
    parts += [f"Rejected: {block('; '.join(note.rejected))}"] * bool(note.rejected)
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
    return f"- {record.id}{origin}: {block(record.text)}" + f"\n  {meaning}" * bool(meaning)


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


def foremost_reminders(ws: Workspace, mission: Mission) -> tuple[list[Reminder], int]:
    """The first few, those that are due before the others; and how many more there are."""
    found = sorted(reminders.in_view(ws, mission), key=lambda one: (not one.unread, one.due))
    return found[:_REMINDERS_SHOWN], len(found[_REMINDERS_SHOWN:])


def reminder_row(ws: Workspace, one: Reminder) -> str:
    """A task's note is on its sheet. Any other has no place but this."""
    return note(ws, one) if one.unread and not one.task else f"Reminder {describe(ws, one)}"


def reminder_section(ws: Workspace, mission: Mission) -> Section:
    shown, more = foremost_reminders(ws, mission)
    items = [Item(reminder_row(ws, one), ESSENTIAL if one.unread else RELEVANT) for one in shown]
    return Section("Reminders", items, "waypost remind list", more)


def reminders_on_task(ws: Workspace, task: Task) -> list[str]:
    found = reminders.live(ws, task.key)
    rows = [note(ws, one) if one.unread else f"Waiting: {describe(ws, one)}" for one in found]
    # Whoever was given the last note may be gone, and a job's result is needed all the same.
    last = ws.store.last(Reminder, "reminder:delivered", task.key)
    if last and not any(one.unread for one in found):
        rows.append(f"Earlier: {note(ws, last)}")
    if task.step == "waited" or (task.step == "begun" and task.resumed and task.lease):
        rows.append("This step was begun before the wait. See how it went; do not repeat it.")
    return rows


def artifact_warning(ws: Workspace, artifact: Artifact) -> str:
    """What a failed task published still stands, so its reader has to hear why that failed."""
    maker = ws.store.lookup(artifact.task) if artifact.task else None
    if isinstance(maker, Task) and maker.status in ("rejected", "dropped"):
        failure = f"{maker.id} was {maker.status.upper()} ({line(maker.because, 300)}): "
        return warning(ws, artifact) + failure
    return warning(ws, artifact)


class EvidenceRows:
    """Looks at the files once, and only if a row needs it."""

    def __init__(self, ws: Workspace, tree: Tree) -> None:
        self._ws = ws
        self._tree = tree
        self._freshness = Freshness(ws)

    def claim(self, claim: Claim, most: int = 300) -> str:
        proof = claims.proof_of(self._ws, self._tree, claim)
        state = f"author: {claim.latest.status}; proof: {proof}"
        return f"- [{claim.id}] ({state}) {warning(self._ws, claim)}{line(claim.headline(), most)}"

    def artifact(self, artifact: Artifact, most: int = 300) -> str:
        stale = self._freshness.why_stale(artifact)
        state = (
            f"STALE: {stale}" if stale else f"proof: {self._freshness.proof(artifact, self._tree)}"
        )
        text = line(artifact.headline(), most)
        return f"- [{artifact.id}] ({state}) {artifact_warning(self._ws, artifact)}{text}"


class Knowledge:
    def __init__(self, ws: Workspace, scope: str, tree: Tree, on_task: list[Note], budget: int):
        self._ws = ws
        self._scopes = list(dict.fromkeys([scope, WORKSPACE]))
        self._tree = tree
        self._on_task = {note.key: note for note in on_task}
        self._fetched = max(20, budget // 200)

    def constraints(self, most: int) -> Section:
        """The workspace's own first, and in the order that they were given in."""
        notes = [
            note
            for scope in reversed(self._scopes)
            for note in self._ws.store.linked(Note, "note:constraint", scope, self._fetched * 8)
        ]
        items = [Item(note_row(self._ws, note, False), ESSENTIAL, most) for note in notes]
        unlisted = self._count("note:constraint") - len(notes)
        return Section("Constraints", items, "waypost note list --kind constraint", unlisted, True)

    def notes(self, title: str, group: str, tier: int = BACKGROUND) -> Section:
        """The newest notes of a group, but for those that are shown with the current task."""
        shown = {key for key, note in self._on_task.items() if note.group == group}
        notes = [one for one in self._newest(Note, f"note:{group}") if one.key not in shown]
        items = [Item(note_row(self._ws, note, False), tier, 400) for note in notes]
        unlisted = max(0, self._count(f"note:{group}") - len(notes) - len(shown))
        return Section(title, items, f"waypost note list --kind {group}", unlisted)

    def overturned(self) -> list[Section]:
        """What was only retracted or superseded is not quoted: nobody should read it again."""

        def row(record: Record) -> str:
            because = line(record.falls[-1].because, 120) if record.void and record.falls else ""
            return record_row(self._ws, record) + f" ({because})" * bool(because)

        log, conflicts = "waypost why --discredited", "waypost relation list"
        return [
            self._section(
                "Disproved: do not rely on these", Record, DISCREDITED, row, log, RELEVANT
            ),
            self._section(
                "Suspect: confirm or redo each", Record, SUSPECT, row, "waypost why", RELEVANT
            ),
            self._section("In conflict", Record, "relation:conflict", row, conflicts, RELEVANT),
        ]

    def artifacts_of(self, task: Task) -> list[Item]:
        made = self._ws.store.linked(Artifact, "artifact:standing", task.key, _LOOKED_AT, last=True)
        return [Item(f"Artifact {self._evidence.artifact(one)[2:]}", RELEVANT) for one in made]

    def evidence(self) -> list[Section]:
        def row(record: Record) -> str:
            if isinstance(record, Claim):
                return self._evidence.claim(record)
            if isinstance(record, Artifact):
                return self._evidence.artifact(record)
            return record_row(self._ws, record)

        kinds = {
            "Claims": ("claim:standing", "waypost claim list"),
            "Artifacts": ("artifact:standing", "waypost artifact list"),
            "Open friction": ("friction:open", "waypost friction list"),
        }
        return [
            self._section(title, Record, rel, row, more, BACKGROUND, _LOOKED_AT)
            for title, (rel, more) in kinds.items()
        ]

    @cached_property
    def _evidence(self) -> "EvidenceRows":

        return EvidenceRows(self._ws, self._tree)

    def _section(
        self,
        title: str,
        shape: type[R],
        rel: str,
        row: Callable[[R], str],
        more: str,
        tier: int,
        most: int = 0,
    ) -> Section:
        found = self._newest(shape, rel, most)
        items = [Item(row(record), tier, 400) for record in found]
        return Section(title, items, more, self._count(rel) - len(found) if found else 0)

    def _newest(self, shape: type[R], rel: str, most: int = 0) -> list[R]:
        limit, store = most or self._fetched, self._ws.store
        return [one for s in self._scopes for one in store.linked(shape, rel, s, limit, last=True)]

    def _count(self, rel: str) -> int:
        return sum(self._ws.store.count(rel, scope) for scope in self._scopes)
