"""How the loop heeds a person's directives between runs: PAUSE, RESUME, FINALIZE and STOP."""

import time
from collections.abc import Callable

from waypost.briefing import live, live_file
from waypost.loop.limits import POLL_SECONDS, Budget, Stop
from waypost.plan import progress, steering
from waypost.records.plan import Mission
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.text import line

_LONGEST_NAP = 2.0
_NAP_SHARE = 0.1


class Control:
    def __init__(self, ws: Workspace, mission: Mission, budget: Budget, once: bool) -> None:
        self._ws = ws
        self._mission = mission
        self._budget = budget
        self._once = once
        self._heeded = ""
        self._said: set[str] = set()

    def begin(self) -> None:
        ws = self._ws
        with ws.transaction():
            # A timer that starts the loop is no word from the person.
            if lifted := steering.is_stopped(ws) and not self._once:
                steering.give_directive(ws, "RESUME", "the loop was started again", quiet=True)
        if lifted:
            ws.say("Starting again lifts the STOP.")
        ws.say(f'To steer: waypost steer "TEXT", or type in {live_file.ensure(ws)}')

    def obey(self, let_finish: Callable[[], bool], finish_task_in_hand: Callable[[], bool]) -> bool:
        """Returns whether a directive took up this step, as each of the two arguments does."""
        last = self._latest()
        self._heeded = last.key if last else ""
        if last is None or last.directive == "RESUME":
            return False
        if let_finish():
            return True
        said = f"A person said: {line(last.text, 300)}"
        if last.directive == "STOP":
            raise Stop("waiting", said)
        if last.directive != "PAUSE":
            if finish_task_in_hand():
                return True
            standing = progress.summary(progress.counts(self._ws, self._mission))
            said = f"Finalized. {standing}. {said}"
        if last.directive == "FINALIZE AND STOP":
            self._stop_after(last)
            raise Stop("waiting", said)
        if self._once:
            raise Stop("waiting", f"{said} To go on: waypost steer RESUME")
        self._ws.say(f"{said}\nWaiting for: waypost steer RESUME, or waypost steer STOP")
        self._wait()
        return True

    def has_news(self) -> bool:
        """Whether a directive has come since this step began."""
        last = self._latest()
        return last is not None and last.key != self._heeded

    def nap(self, since: float, most: float = _LONGEST_NAP) -> float:
        """Sleep until the next look, which comes later the longer the wait. Returns how long."""
        began = time.monotonic()
        end = began + min(most, _LONGEST_NAP, max(POLL_SECONDS, (began - since) * _NAP_SHARE))
        while (left := end - time.monotonic()) > 0 and not self._budget.interrupted:
            time.sleep(min(left, POLL_SECONDS))
        return time.monotonic() - began

    def _stop_after(self, finalize: Steering) -> None:
        """Leave a plain STOP, which starting again lifts, unless a newer word has come."""
        ws = self._ws
        with ws.transaction():
            if (last := steering.latest_directive(ws)) and last.key == finalize.key:
                steering.give_directive(ws, "STOP", "the work is finalized", quiet=True)

    def _wait(self) -> None:
        began = time.monotonic()
        while not self.has_news() and self._ws.reread(self._mission).status == "active":
            self._budget.require_uninterrupted()
            self.nap(began)
        self._budget.leave_out(time.monotonic() - began)

    def _latest(self) -> Steering | None:
        ws = self._ws
        ws.store.refresh()
        earlier = len(ws.store.notices)
        live.absorb(ws)
        for notice in ws.store.notices[earlier:]:  # or an unreadable file would fill the screen
            if notice in self._said:
                ws.store.notices.remove(notice)
            self._said.add(notice)
        return steering.latest_directive(ws)
