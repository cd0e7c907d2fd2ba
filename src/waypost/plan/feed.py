"""What a job's loop has said, and what it is doing now, for other processes to read.

Neither is state: they tell of this machine's processes, and only `status`, `watch` and `stop` ask.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec

from waypost.records.plan import Mission
from waypost.store.paths import Paths
from waypost.util import files, processes
from waypost.util.masking import mask
from waypost.util.text import digest_of


class Entry(msgspec.Struct, omit_defaults=True):
    kind: Literal["loop", "said", "run", "end of run"]
    text: str = ""
    log: str = ""
    folder: str = ""
    label: str = ""
    """What tells a parallel worker's lines from the others'."""


class Presence(msgspec.Struct):
    """Of the last loop that this clone has started on a mission."""

    owner: str
    command: str
    """What carries it on."""
    waiting: str = ""
    ending: str = ""
    reason: str = ""


def path_of(paths: Paths, mission: Mission) -> str:
    return os.path.join(paths.log_folders()[0], f"{digest_of(mission.key)}.feed")


def presence(paths: Paths, mission: Mission) -> Presence | None:
    with suppress(msgspec.DecodeError):
        text = files.read_text(f"{path_of(paths, mission)}.now").encode(errors="replace")
        return msgspec.json.decode(text, type=Presence)
    return None


class Feed:
    """What is said before the mission is known is kept until then."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        """To the terminal alone."""
        self._lock = threading.RLock()
        self.mission = Mission()
        self._path = ""
        self._early: list[Entry] = []
        self._presence = Presence("", "")
        self.command_for: Callable[[Mission], str] = lambda _: ""
        self.on_banner: Callable[[], None] = lambda: None
        self.on_start: Callable[[], None] = lambda: None
        """Called, perhaps often, once an agent is at work or the loop has settled down to wait."""

    def begin(self, paths: Paths, mission: Mission) -> None:
        """Only the loop that holds the mission may."""
        with self._lock:
            self.mission = mission
            if self._path:
                return
            self._path = path_of(paths, mission)
            owner = processes.identify(os.getpid())
            self._presence = Presence(owner, _storable(self.command_for(mission)))
            for entry in (Entry("loop"), *self._early):
                self.add(entry)
            self._publish()

    def add(self, entry: Entry) -> None:
        entry.text, entry.folder = _storable(entry.text), _storable(entry.folder)
        with self._lock, suppress(OSError):  # the loop matters more than the view of it
            if not self._path:
                self._early.append(entry)
                return
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with open(self._path, "ab") as file:
                file.write(msgspec.json.encode(entry) + b"\n")

    def tell(self, text: str) -> None:
        self.add(Entry("said", text))
        self.say(text)

    def open_run(self, heading: str, log: str, folder: str, label: str) -> None:
        self.add(Entry("run", heading, log, folder, label))
        self.say(heading)

    def close_run(self, log: str) -> None:
        self.add(Entry("end of run", log=log))

    def wait_for(self, what: str) -> None:
        """Nothing, when the wait is over."""
        if (what := _storable(what)) != self._presence.waiting:
            self._presence.waiting = what
            self._publish()

    def end(self, ending: str, reason: str, text: str) -> None:
        self.add(Entry("said", text))
        self._presence.ending, self._presence.reason = ending, _storable(reason)
        self._publish()

    def _publish(self) -> None:
        with self._lock, suppress(OSError):
            if self._path:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                files.replace(f"{self._path}.now", [msgspec.json.encode(self._presence)])


def _storable(text: str) -> str:
    return mask(text).encode(errors="replace").decode()
