"""Steering the agents, by a command or through live.md."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import Annotated

import psutil

from waypost.briefing import live, live_file
from waypost.commands import views
from waypost.commands.base import Command, Reply, doc
from waypost.plan import jobs, missions, steering
from waypost.records.plan import Mission
from waypost.store import recovery
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.masking import mask
from waypost.util.text import argument, fenced, line

File = Annotated[str, doc("Another file than the workspace's live.md.", "FILE")]
_SHORTEST_INTERVAL = 0.1

_WAIT_SECONDS = 3


class Steer(Command, kw_only=True):
    """Change a job's course, or ask for changes to a finished one. Each agent is told once."""

    POSITIONAL = ("text",)
    ROLES = ()
    DELIVERS = False
    ON_JOB = False

    text: Annotated[
        str, doc("An instruction; or PAUSE, RESUME, STOP, FINALIZE, FINALIZE AND STOP.", "TEXT")
    ]

    def run(self, ws: Workspace) -> Reply:
        if not self.text.strip():
            raise usage("The steering is empty.", 'Say what to do: waypost steer "TEXT"')
        word = steering.parse(self.text).directive
        job = self._job(ws, word)
        key = job.key if job else missions.scope(ws)
        last, state = steering.latest_directive(ws, key), steering.work_state(ws, key)
        if (
            word
            and not ws.is_person
            and state != "running"
            and last
            and last.created_by != ws.actor
        ):
            message = f"Work is {state}, and only a person can change that."
            raise WaypostError("needs_person", message, "Record where you are: waypost pause")
        (record,) = steering.add(ws, [self.text], job)
        state, mission = steering.work_state(ws, key), ws.store.lookup(record.mission)
        rows = [f"Recorded {record.id}, for the agent's next command: {line(record.text, 100)}"]
        if job:
            rows.append(f"It is for mission {job.id}: {line(job.goal, 100)}")
        if isinstance(mission, Mission) and mission.outcome and not record.directive:
            rows.append(f"The mission is over. To have this done: {jobs.to_continue(ws, mission)}")
        if state != "running":
            named = f" --mission {job.id}" if job else ""
            rows.append(f"Work is {state}. To carry on: waypost steer{named} RESUME")
        return Reply({**views.steering(ws, record), "steering_state": state}, "\n".join(rows))

    def _job(self, ws: Workspace, word: str) -> Mission | None:
        """Nothing where it is for the whole workspace, as is a RESUME that lifts such a word."""
        if word == "RESUME" and not ws.mission_name:
            held = [job.mission for job in jobs.standings(ws) if job.state == "paused"]
            last = steering.latest_directive(ws, held[0].key if held else missions.scope(ws))
            if last and last.directive != "RESUME" and not last.for_one_job:
                return None
            if len(held) == 1:
                return held[0]
        said = argument(self.text) if len(self.text) < 60 else '"TEXT"'
        return jobs.meant(ws, f"waypost steer --mission {{}} {said}")


def _snapshot(path: str, known: str) -> Json:
    try:
        data = live_file.read(path).data
        text = live_file.decode(data)
    except FileNotFoundError:
        raise _absent(path) from None
    except ValueError:
        raise WaypostError("bad_text", f"{path} is not text.", "Save it as UTF-8.") from None
    digest = hashlib.sha256(data).hexdigest()
    changed = digest != known.strip().lower()
    return {
        "path": path,
        "sha256": digest,
        "changed": changed,
        "content": mask(text) if changed else "",
    }


def _absent(path: str) -> WaypostError:
    hint = "Check the path, or make the file: waypost live watch FILE --create --once"
    return WaypostError("not_found", f"{path} does not exist.", hint)


def _shown(found: Json) -> str:
    head = f"{found['path']} (sha256 {found['sha256']})"
    return f"{head}\n{fenced(found['content'])}" if found["changed"] else f"{head} is unchanged."


def _path(ws: Workspace, file: str) -> str:
    if not file and not ws.paths.has_state():
        raise recovery.missing(ws.paths)
    return os.path.abspath(file) if file else live_file.ensure(ws)


class LiveRead(Command, kw_only=True):
    """Show live.md, the file in which a person steers, unless it is unchanged."""

    known_sha256: Annotated[str, doc("The hash from your last read.", "HASH")] = ""

    def run(self, ws: Workspace) -> Reply:
        found = _snapshot(live_file.ensure(ws), self.known_sha256)
        return Reply(found, _shown(found))


class LiveWatch(Command, kw_only=True):
    """Print live.md, and again whenever it changes, until interrupted."""

    POSITIONAL = ("file",)
    STATE = "optional"
    ROLES = ()
    DELIVERS = False

    file: File = ""
    create: Annotated[bool, doc("Make FILE if it does not exist.")] = False
    interval: Annotated[float, doc("The time between looks; at least 0.1.", "SECONDS", least=0)] = (
        1.0
    )
    once: Annotated[bool, doc("Look once, and exit.")] = False
    quiet_initial: Annotated[bool, doc("Do not print it at the start.")] = False

    def run(self, ws: Workspace) -> Reply:
        path = _path(ws, self.file)
        if self.create and self.file:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            live_file.create(path)
        found = _snapshot(path, "")
        opening = f"Watching {path}." if self.quiet_initial else _shown(found)
        if self.once:
            return Reply({**found, "content": ""} if self.quiet_initial else found, opening)
        ws.say(opening)
        while True:
            time.sleep(max(self.interval, _SHORTEST_INTERVAL))
            try:
                found = _snapshot(path, found["sha256"])
            except (WaypostError, OSError):  # some editors remove the file while they save it
                continue
            if found["changed"]:
                ws.say(_shown(found))


class LiveReveal(Command, kw_only=True):
    """Show live.md on the desktop, or print its path where nothing can open it."""

    POSITIONAL = ("file",)
    STATE = "optional"
    ROLES = ()

    file: File = ""
    skip_if_open: Annotated[bool, doc("Do nothing if a program has it open.")] = False

    def run(self, ws: Workspace) -> Reply:
        path = _path(ws, self.file)
        if not os.path.exists(path):
            raise _absent(path)
        skipped = self.skip_if_open and _is_open_in_editor(path)
        revealed = not skipped and _open_for_person(path)
        text = f"Already open: {path}" if skipped else f"Opened {path}" if revealed else path
        return Reply({"path": path, "revealed": revealed, "skipped": skipped}, text)


class StateCompactLive(Command, kw_only=True):
    """Move live.md to an archive and begin an empty one. All its lines stay on record."""

    def run(self, ws: Workspace) -> Reply:
        archive, sections = live.compact(ws)
        text = f"Archived live.md as {archive}." if archive else "live.md has no line to archive."
        return Reply({"archive": archive or None, "sections_compacted": sections}, text)


def _open_for_person(path: str) -> bool:
    """Whether an opener took the file."""
    command = _opener(path)
    if not command or not shutil.which(command[0]):
        return False
    null = subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            command, stdin=null, stdout=null, stderr=null, start_new_session=True
        )
        # Explorer exits with 1 even when it has worked.
        return process.wait(_WAIT_SECONDS) == 0 or command[0] == "explorer.exe"
    except subprocess.TimeoutExpired:  # some openers stay until the window is closed
        return True
    except OSError:
        return False


def _opener(path: str) -> list[str]:
    if sys.platform == "darwin":
        return ["open", "-R", path]
    if sys.platform == "win32":
        return ["explorer.exe", f"/select,{path}"]
    if shutil.which("wslpath") and shutil.which("explorer.exe"):
        found = subprocess.run(["wslpath", "-w", path], capture_output=True, text=True)
        return ["explorer.exe", f"/select,{found.stdout.strip()}"] if found.returncode == 0 else []
    return ["xdg-open", path]


def _is_open_in_editor(path: str) -> bool:
    """Whether an editor's lock file or an open descriptor shows it. Many editors leave neither."""
    folder, name = os.path.split(os.path.realpath(path))
    if any(os.path.lexists(os.path.join(folder, lock)) for lock in (f".{name}.swp", f".#{name}")):
        return True
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if any(file.path == os.path.join(folder, name) for file in process.open_files()):
                return True
    return False
