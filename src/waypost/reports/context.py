"""One look at a workspace: whose mission, which files, and how a record is named and linked."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import urlencode

from msgspec import Struct

from waypost.checks.fingerprint import Tree
from waypost.memory import runs
from waypost.plan import leases, missions, progress
from waypost.records.base import WORKSPACE, Record, kind_of
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.store.interface import R
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import epoch, line
from waypost.wiki import pages

PAGE_SIZE = 50
_KEPT = ("id", "q", "kind", "status", "path", "of", "file")
_UNREMARKABLE = ("", "current")

_TONES = {
    "good": "verified accepted passed completed confirmed answered applied delivered accept",
    "calm": "reviewed active running ready",
    "warn": "stale needs_review review blocked waiting unconfirmed proposed proposal question "
    "needs_you paused stopped finalizing "
    "parked partial due unread outside untrusted conflict borderline",
    "bad": "failing failed rejected reject regressed suspect interrupted disproved refuted "
    "invalidated broken killed regression",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}
_LAST_SECOND = 32_503_680_000


class Page:
    def __init__(self, template: str, title: str, /, **values: object) -> None:
        self.template, self.title, self.values = template, title, values


class Card(Struct):
    """A record as lists and graphs show it."""

    record: Record
    name: str
    mission: str
    """With the name, what a command needs to find it."""
    kind: str
    title: str
    href: str
    marks: list[str]
    """Its status, its proof, and whatever should make a reader careful."""


class Pager(Struct):
    first: int
    last: int
    total: int
    before: str
    after: str


class PageContext:
    def __init__(
        self, ws: Workspace, token: str = "", page: str = "", query: Mapping[str, str] = {}
    ) -> None:
        """Without a token it is for the report, which has no links and no forms."""
        self.ws, self.store, self.token, self.page, self.query = ws, ws.store, token, page, query
        self.mission = Mission(key=WORKSPACE)
        self.has_state = False
        self.project = os.path.basename(ws.root)
        self._missions = {WORKSPACE: ""}

    def arrive(self) -> None:
        """Catch up with the workspace, if there is one, and find the mission to show."""
        try:
            self.store.refresh()
        except WaypostError as error:
            if error.code != "no_workspace":
                raise
            return
        self.has_state = True
        self.mission = missions.current_or_bare(self.ws)
        self._mission_name(self.mission.key)
        if (root := missions.job_root(self.ws, self.mission) or self.ws.typed_root) != self.ws.root:
            self.ws.look_at(root)

    def has_something_for(self, page: str) -> bool:
        if page in ("wiki", "search") and os.path.isdir(pages.location(self.ws.paths)):
            return True
        return self.has_state

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.ws.paths)

    @cached_property
    def now(self) -> float:
        return self.store.now()

    @property
    def mission_name(self) -> str:
        return self._missions.get(self.mission.key, "")

    @property
    def scopes(self) -> list[str]:
        return list(dict.fromkeys([self.mission.key, WORKSPACE]))

    def url(self, page: str, **query: object) -> str:
        if not self.token:
            return ""
        given = {"mission": self.mission_name, **query, "token": self.token}
        return f"/{page}?{urlencode({name: value for name, value in given.items() if value})}"

    def again(self, **changes: object) -> str:
        """This page, with other arguments."""
        kept = {name: self.query.get(name) for name in _KEPT}
        return self.url(self.page, **(kept | changes))

    def number(self, name: str) -> int:
        text = self.query.get(name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) < 12 else 0

    def pager(self, shown: int, total: int) -> Pager:
        offset = self.number("offset")
        earlier = max(0, min(offset, total) - PAGE_SIZE)
        before = self.again(offset=earlier) if offset else ""
        after = self.again(offset=offset + PAGE_SIZE) if offset + PAGE_SIZE < total else ""
        return Pager(offset + 1, offset + shown, total, before, after)

    def newest(self, shape: type[R], rel: str, limit: int) -> tuple[list[R], int]:
        """Of the mission's records and the workspace's own; and how many there are."""
        store = self.store
        found = [r for key in self.scopes for r in store.linked(shape, rel, key, limit, last=True)]
        return found[:limit], sum(store.count(rel, key) for key in self.scopes)

    def card_of(self, key: str) -> Card | None:
        record = self.store.lookup(key) if key else None
        return self.card(record) if record else None

    def card(self, record: Record) -> Card:
        if isinstance(record, Task):
            record = leases.as_it_stands(self.ws, record)
        name, mission = self.ws.name_of(record), self._mission_name(record.scope)
        href = self.url("show", id=name, mission=mission or self.mission_name)
        marks = [*self._marks(record), "suspect" if self.store.suspect_causes(record) else ""]
        marks = [mark for mark in dict.fromkeys(marks) if mark not in _UNREMARKABLE]
        title = line(record.headline(), 300) or record.id
        return Card(record, name, mission, kind_of(record) or "record", title, href, marks)

    def _marks(self, record: Record) -> list[str]:
        if isinstance(record, Task):
            proof = progress.proof_of(self.ws, self.tree, record)
            flags = {
                "blocked": record.blocked,
                "waiting": record.waiting,
                "optional": record.optional,
            }
            flags["regressed"] = bool(record.regression)
            held = [flag for flag in flags if flags[flag] and not record.settled]
            return [record.stage, proof or "", *held]
        if isinstance(record, Run):
            return [runs.label(self.ws, record)]
        if isinstance(record, Mission):
            return ["partial" if record.outcome == "partial" else record.status]
        if isinstance(record, Note) and record.group == "assumption":
            return [record.void or "unconfirmed"]
        foreign = "from another clone" if record.outside and record.KIND == "receipt" else ""
        return [record.void or str(getattr(record, "status", "")), foreign]

    def _mission_name(self, key: str) -> str:
        if key not in self._missions:
            mission = self.store.lookup(key)
            self._missions[key] = self.ws.name_of(mission) if mission else ""
        return self._missions[key]


def tone(mark: str) -> str:
    return _TONE_OF.get(mark, "plain")


def clock(instant: str | float, style: str = "%-d %b, %H:%M") -> str:
    """In this machine's time zone, which is the browser's too."""
    seconds = epoch(instant) if isinstance(instant, str) else instant
    if not 86_400 < seconds < _LAST_SECOND:
        return "at an unknown time"
    moment = datetime.fromtimestamp(seconds, UTC).astimezone()
    return moment.strftime(style.replace("%-d", str(moment.day)))
