"""What a person does with a job that is running: watch it, or stop it."""

import os
import signal
import time
from contextlib import suppress
from typing import Annotated

from waypost.commands.base import Command, Reply, doc
from waypost.plan import feed, jobs, missions, steering
from waypost.records.plan import Mission
from waypost.records.runs import Run
from waypost.reports import transcript
from waypost.reports.follow import Follower, Tail, rows_of
from waypost.store.workspace import Workspace
from waypost.util import processes
from waypost.util.text import line

_WATCH_SECONDS = 0.2
_WAKING_SECONDS = 4.0
_ENDING_SECONDS = 10.0


class _OnRunningJob(Command, kw_only=True):
    POSITIONAL = ("id",)
    ROLES = ()
    ON_JOB = DELIVERS = WAKES = False

    id: Annotated[str, doc("The job's id or branch. Default: the one that runs.", "MISSION")] = ""

    def job(self, ws: Workspace, command: str) -> Mission:
        if self.id:
            return jobs.named(ws, self.id)
        return jobs.meant(ws, command, running_only=True) or missions.current(ws)


class Watch(_OnRunningJob, kw_only=True):
    """Show what a job's agent is doing, until the job ends. Ctrl-C ends only the watching."""

    def run(self, ws: Workspace) -> Reply:
        mission = self.job(ws, "waypost watch {}")
        is_running = jobs.is_running(ws, mission)
        follower = Follower(feed.path_of(ws.paths, mission), ws.paths.log_folders(), is_running)
        ws.show(f"Watching {mission.id}: {line(mission.goal, 300)}", "loop")
        if is_running and not jobs.loop_process(ws, mission):
            ws.show("Its loop is on another machine, and so is what its agent prints.", "faint")
        elif not feed.presence(ws.paths, mission):
            _show_last_run(ws, mission)
        while True:
            for text, style in follower.news(has_ended=not is_running):
                ws.show(text, style)
            if not is_running:
                break
            time.sleep(_WATCH_SECONDS)
            ws.store.refresh()
            is_running = jobs.is_running(ws, mission)
        now, present = jobs.standing(ws, ws.reread(mission)), feed.presence(ws.paths, mission)
        data = {"id": mission.id, "job": now and now.view()}
        if not now or (present and present.ending):  # a loop that ends says how things stand
            return Reply(data, "")
        return Reply(data, f"{now.detail}\nNext: {now.command}")


def _show_last_run(ws: Workspace, mission: Mission) -> None:
    """Of a mission that has no feed, such as one whose only agent was a lone reviewer."""
    recent = ws.store.linked(Run, "run", mission.key, 20, last=True)
    for run in recent:
        if path := transcript.path_of(ws.paths, run):
            ws.show(f"Run {run.id}: {run.role}", "loop")
            for event in Tail(path).news(has_ended=True):
                for text, style in rows_of(event):
                    ws.show(text, style)
            return
    ws.show("No agent's run has left a transcript here.", "faint")


class Stop(_OnRunningJob, kw_only=True):
    """End a job's loop once the run under way is over, and keep its work."""

    now: Annotated[bool, doc("End the run too. The next loop carries on from its files.")] = False

    def run(self, ws: Workspace) -> Reply:
        mission = self.job(ws, "waypost stop {}" + " --now" * self.now)
        owner, was_running = jobs.loop_process(ws, mission), jobs.is_running(ws, mission)
        present = feed.presence(ws.paths, mission)
        if was_running:
            steering.add(ws, ["STOP"], mission)
        if owner and self.now:
            _end(owner)
        elif owner and present and present.waiting:  # it has no run to wait for
            _await_end(owner, _WAKING_SECONDS)
        ws.store.refresh()
        is_stopped = not jobs.is_running(ws, mission)
        if not was_running:
            rows = [f"No loop is at work on mission {mission.id}."]
        elif is_stopped:
            rows = [f"Stopped mission {mission.id}. Its work is kept."]
        else:
            rows = [f"Mission {mission.id} stops when the run under way is over."]
            rows += [f"To end that too: waypost stop {mission.id} --now"] * bool(owner)
        if is_stopped and ws.reread(mission).status == "active":
            rows.append(f"To carry on: {jobs.to_continue(ws, mission)}")
        data = {"id": mission.id, "was_running": was_running, "stopped": is_stopped}
        return Reply(data, "\n".join(rows))


def _end(owner: str) -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
        if processes.is_running(owner):
            with suppress(ProcessLookupError):
                os.kill(processes.pid_of(owner), number)
            _await_end(owner, _ENDING_SECONDS)


def _await_end(owner: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while processes.is_running(owner) and time.monotonic() < deadline:
        time.sleep(0.02)
