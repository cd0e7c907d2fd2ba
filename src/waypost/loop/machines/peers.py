"""A loop among others on one mission: what it has claimed, and whether they are at work.

Claims are kept on the loop's own run, and so end with it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.loop.invocation import POLL_SECONDS
from waypost.plan import reminders
from waypost.records.plan import Task
from waypost.records.runs import Run
from waypost.store.interface import retry
from waypost.store.workspace import Workspace
from waypost.util.text import digest_of

PLANNING = "desk"  # as it is stored
"""For planning and auditing. Other loops start and merge nothing meanwhile."""
ALONE = "alone"
"""For a task in the checkout. Other loops finish what they have, and start nothing."""


def others(ws: Workspace, own: Run) -> list[Run]:
    """Only through a database can a loop know that another is at work now."""
    going = ws.store.linked(Run, "run:open", own.mission) if own.loop else []
    loops = (run for run in going if run.role == "loop" and run.loop and not run.outside)
    return [run for run in loops if run.key != own.key]


class Peers:
    """It holds no state, so each thread makes its own. Without a database every claim is won."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws

    @property
    def own(self) -> Run:
        return self._ws.store.get(Run, self._ws.loop_key)

    def others(self) -> list[Run]:
        return others(self._ws, self.own)

    def claimed_by_others(self) -> set[str]:
        return {claim for run in self.others() for claim in run.claims}

    def must_stand_by(self) -> bool:
        return bool(self.claimed_by_others() & {PLANNING, ALONE})

    def is_here(self, task: Task) -> bool:
        """Whether no other checkout has work on it, nor a job or a condition of it."""
        return task.checkout in ("", self.own.tree) and not reminders.tied(self._ws, task)

    def require_membership(self) -> None:
        if self.own.given_up:
            with self._ws.transaction():
                pass  # it is refused, with the reason

    def claim(self, name: str) -> bool:
        return not self.own.loop or retry(lambda: self._claim(name))

    def _claim(self, name: str) -> bool:
        with self._ws.transaction():
            own = self.own
            if name in own.claims:
                return True
            if self.claimed_by_others() & {name, PLANNING, ALONE}:
                return False
            own.claims, own.idle_at = [*own.claims, name], ""
            self._ws.store.save(own, "claimed")
        return True

    def release(self, name: str) -> None:
        def once() -> None:
            with self._ws.transaction():
                own = self.own
                own.claims = [claim for claim in own.claims if claim != name]
                self._ws.store.save(own, "released")

        if name in self.own.claims:
            retry(once)

    @contextmanager
    def planning_turn(self) -> Iterator[bool]:
        had = PLANNING in self.own.claims
        try:
            yield self.claim(PLANNING)
        finally:
            if not had:
                self.release(PLANNING)

    def await_planning(self) -> None:
        """So that a planner's commits meet no conflict."""
        while self.own.loop:
            self._ws.store.refresh()
            if PLANNING not in self.claimed_by_others():
                return
            if self._ws.heartbeat:
                self._ws.heartbeat("")
            time.sleep(POLL_SECONDS)

    def stamp(self) -> str:
        """It changes whenever a task does, or a loop comes or goes, and is the same for all."""
        own = self.own
        if not own.loop:
            return ""
        latest = self._ws.store.log([own.mission], Task.KIND, 1)[0]
        loops = sorted(run.key for run in (own, *self.others()))
        return digest_of(*(event.id for event in latest), *loops)

    def may_yet_go_on(self, stamp: str) -> bool:
        """This loop found nothing to do at ``stamp``. False once all the others say the same."""
        if not self.own.loop:
            return False
        if self.own.idle_at != stamp and self.others():
            with self._ws.transaction():
                own = self.own
                own.idle_at = stamp
                self._ws.store.save(own, "idle")
        return any(r.claims or r.idle_at != stamp for r in self.others())
