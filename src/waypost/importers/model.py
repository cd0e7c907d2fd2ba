"""What another tool's files say, in the one shape that every reader returns.

An *identity* names an item or a record within its plan. It must stay the same when the source is
edited or reordered, because a later import finds by it what the earlier one made.

A reader only translates. ``registry`` then settles ids, dangling references, cycles and limits for
all formats alike, and ``apply`` merges the plan with what Waypost already has.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct

from waypost.records.base import Record
from waypost.records.plan import Criterion
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing

State = Literal["open", "active", "needs_review", "done", "rejected", "dropped"]
"""``done`` is accepted, unverified. Nobody here holds an ``active`` task, so it is open, with a
note that it was begun."""

REFERENCE = "\0"

T = TypeVar("T")
U = TypeVar("U")

Stage = Literal["open", "active", "blocked", "done", "dropped"]

_PLAIN: dict[Stage, str] = {
    "done": "done complete completed finished passed passing implemented shipped closed resolved "
    "merged fixed 完成 已完成 完了",
    "active": "active in_progress wip doing started ongoing partial partially review in_review "
    "needs_review 进行中",
    "open": "open pending todo to_do planned not_started not_done not_complete incomplete "
    "unblocked ready backlog new failed failing 待办 未开始 待开始 未完成 待处理",
    "blocked": "blocked deferred on_hold paused postponed waiting skipped 阻塞 已阻塞 暂停",
    "dropped": "cancelled canceled dropped removed abandoned obsolete superseded wontfix wont_fix "
    "wont_do not_doing out_of_scope non_goals 取消 已取消 已放弃",
}
# A heading "Testing" or a remark "(deprecated)" says nothing of a task's own state.
_ONLY_AS_STATUS: dict[Stage, str] = {
    "done": "pass passes verified",
    "open": "fail fails not_implemented untested testing",
    "dropped": "deleted deprecated",
}
_LEVELS = (
    "critical highest urgent blocker very_high",
    "high must must_have important 高",
    "medium med mid normal default should should_have 中",
    "low could could_have nice_to_have minor optional 低",
    "lowest very_low trivial someday",
)

STAGE_NAMES = {word: stage for stage, words in _PLAIN.items() for word in words.split()}
"""The words that name a state wherever they stand."""
STATUSES = STAGE_NAMES | {
    word: stage for stage, words in _ONLY_AS_STATUS.items() for word in words.split()
}
"""What a field for the status may hold."""
PRIORITIES = {word: level for level, words in enumerate(_LEVELS) for word in words.split()}

ON_HOLD = "It is on hold in the imported file."
UNKNOWN_STATUS = "an unknown status left these open and blocked"

_OPTIONAL = re.compile(
    r"(?:(?:optional|future|stretch|bonus|later|someday|icebox|nice to haves?|post mvp)"
    r"(?: and| or)? ?)++(?:(?:work|tasks?|items?|steps?|goals?|features?|enhancements?|ideas?"
    r"|improvements?|extensions?|extras?|considerations?|plans?|phases?|polish|maybe|and) ?)*+"
    r"|(?:可选|未来)(?:任务|功能|计划)?"
)

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def ref(identity: str, plan: str | None = None) -> str:
    """Stands for the key of an item or record: as a value or a dictionary key, at any depth.

    ``plan`` is the identity of another plan of the same source. The empty identity is the plan's
    mission. A reference to nothing is left out, with a warning.
    """
    return REFERENCE + identity + ("" if plan is None else REFERENCE + plan)


class Tick(NamedTuple):
    """An edit to one line, by which the source's own tool sees that something is done."""

    row: int
    pattern: str
    text: str
    """What replaces the pattern's first match, apart from a group with which that begins."""
    path: str = ""
    """The file, if that is not the plan's source."""


class Item(Struct):
    """A piece of work, which becomes one task."""

    identity: str
    id: str = ""
    """The source's own id. One that is not valid, or is repeated, is adjusted."""
    title: str = ""
    details: str = ""
    accept: list[str] = []
    """Prose, never commands."""
    after: list[str] = []
    """The identities of the items that come first."""
    priority: int | None = None
    """Lower is more urgent and 2 is medium. None if the source gives none."""
    state: State = "open"
    blocked: str = ""
    """Why an open item cannot be worked on."""
    extra: dict[str, object] = {}
    """Every field that was not understood, as written."""
    parent: str = ""
    """The identity of the item that it is part of."""
    because: str = ""
    """Why it was rejected or dropped."""
    summary: str = ""
    """What its worker reported, if it is done or awaits review."""
    check: str = ""
    """Only what the source means as a shell command. It does not run until it is trusted."""
    history: list[object] = []
    """What happened to it, oldest first, as text or JSON. Shown as ``extra.history``."""
    fields: dict[str, object] = {}
    """Any other fields of ``Task``, such as ``{"replaces": ref("T1")}``."""
    evidence: dict[str, str] = {}
    """If it awaits review: the files submitted, each with its hash if the source has one."""
    optional: bool = False
    """Its parts are then optional too."""

    def set_stage(self, stage: Stage | None, said: str = "") -> None:
        """``said`` is the status as written. One that is not known holds the work."""
        if stage is None or stage == "blocked":
            self.blocked = f"Its status in the imported file: {said}" if said else ON_HOLD
        else:
            self.state = stage


class Plan(Struct):
    """One mission, or state that belongs to none."""

    format: str
    goal: str = ""
    """Nothing if the source names none."""
    items: list[Item] = []
    extra: dict[str, object] = {}
    warnings: list[str] = []
    """Whatever was assumed or left out, each with its file and place. See ``Warnings``."""
    identity: str = ""
    """Tells apart the plans of one source, such as the tags of one file."""
    source: str = ""
    """The file or folder that it comes from, by default the one that was read. A reader that takes
    both a folder and single files of it gives the same source and identities for either."""
    home: Literal["mission", "workspace", "beside"] = "mission"
    """A mission of its own; no mission; or that of a plan in the same folder, if there is one."""
    id: str = ""
    criteria: list[str] = []
    status: Literal["active", "parked", "completed"] = "active"
    fields: dict[str, object] = {}
    """Any other fields of ``Mission``, such as ``{"spec": ref("spec")}``."""
    records: dict[str, Record] = {}
    """Notes, claims, runs and so on, by identity, oldest first. Leave ``key`` and ``mission`` out.
    An ``id`` is kept if it is free. Unknown fields and the source's times go in ``extra``."""
    texts: dict[str, str] = {}
    """What could not be parsed, by a lasting title. It is kept whole, and can be searched."""
    pages: dict[str, str] = {}
    """Wiki pages by path, such as ``methods/testing.md``."""
    partial: bool = False
    """Only a part of the source was read, so a task that is missing has not vanished."""
    replaceable: bool = False
    """The file is overwritten for each new piece of work: other titles mean another mission."""
    by_title: bool = False
    """Most items have nothing but a title, so one that is nearly the same is the same task."""
    project: str = ""
    """The folder from which the paths in its claims and artifacts start. See ``ProjectPaths``."""
    fleeting: list[str] = []
    """The identities of the records that are retracted once the source no longer has them."""
    ticks: dict[str, list[Tick]] = {}
    """For the identity of an item, what is left to tick in the source."""
    is_prose: bool = False
    """It describes what is wanted, and its items are only what lists it happens to have."""

    def set_spec(self, title: str, text: str) -> None:
        """Every briefing points to it."""
        self.texts[title], self.fields["spec"] = text, ref(f"text: {title} 1")

    @property
    def terms(self) -> list[Criterion]:
        """Its criteria, in words and as commands."""
        given = self.fields.get("criteria")
        words = [Criterion(text=text) for text in dict.fromkeys(self.criteria) if text]
        return given if isinstance(given, list) else words


class Warnings:
    """One warning for each kind, so that a large file cannot bury the rare ones."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.left_out = False
        """An entry could not be read, so the plan is ``partial``."""
        self._places: dict[str, dict[str, None]] = {}

    def add(self, kind: str, place: str = "") -> None:
        self._places.setdefault(kind, {})[place] = None

    def each(self, entries: Iterable[T], read: Callable[[T], U], code: str = "") -> list[U]:
        """Read what can be read, and name the rest. If that is all of them, refuse.

        With ``code``, any other fault is a refusal too.
        """
        found, faults = [], []
        for entry in entries:
            try:
                found.append(read(entry))
            except WaypostError as error:
                if code and error.code != code:
                    raise
                faults.append(error)
        if faults and not found:
            raise faults[0]
        for fault in faults:
            self.leave_out(fault.message)
        return found

    def leave_out(self, cause: str) -> None:
        self.left_out = True
        self.add("left out", cause.removeprefix(self.name).strip("/,:. "))

    def lines(self) -> list[str]:
        listed = ((kind, list(filter(None, places))) for kind, places in self._places.items())
        return [
            f"{self.name}: {kind}: {listing(places)}." if places else f"{self.name}: {kind}."
            for kind, places in listed
        ]


def is_optional(name: str) -> bool:
    """Whether a section, group or label of this name holds work that nothing needs."""
    return _OPTIONAL.fullmatch(" ".join(re.findall(r"[^\W_]+", name[:80].casefold()))) is not None


def in_sequence(items: Iterable[Item]) -> None:
    """Each comes after the last one before it that has to be done."""
    before = ""
    for item in items:
        item.after += [before] if before else []
        if not item.optional and item.state != "dropped":
            before = item.identity


def as_bool(value: object) -> bool | None:
    """Yes or no, however it is spelled. None if it is neither."""
    if isinstance(value, str):
        return _BOOLEANS.get(fold_word(value))
    return bool(value) if value in (0, 1) else None


@lru_cache(maxsize=1024)
def fold_key(key: str) -> str:
    """``dependsOn``, ``Depends on`` and ``DEPENDS-ON`` are all ``depends_on``."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[-_]", " ", key)
    return "_".join(spaced.casefold().split())


@lru_cache(maxsize=1024)
def fold_word(word: str) -> str:
    """A value from a small vocabulary: like a key, but typed more freely (``Won't fix.``)."""
    plain = unicodedata.normalize("NFKC", word).strip().rstrip(".!")
    # "-1" must not become "1".
    return plain if plain[:1] == "-" else fold_key(re.sub("['\u2019]", "", plain))


def same_field(place: str, first: str, second: str) -> WaypostError:
    message = f"{place}: {line(first)!r} and {line(second)!r} are the same field."
    return WaypostError("duplicate_key", message, "Keep one of the two.")
