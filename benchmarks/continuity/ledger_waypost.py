"""How the scripted agent reads and records state under Waypost: by its prompt and role card."""

import re
from collections.abc import Callable

from senses import run


def review_finally() -> None:
    passed, output = run("waypost", "verify")
    run("waypost", "mission", "review", *(["--pass"] if passed else ["--reject", output]))


class WaypostLedger:
    def __init__(self, prompt: str) -> None:
        self.notes = prompt.partition("## Your assignment")[2]
        self._task = self._find(r"^(?:Work on|Review) task (\w+)")

    def assignment(self, holds: Callable[[str], bool]) -> dict | None:
        """Only a worker builds. As a planner it knows no other route to a rejected task."""
        check = self._find(r"^Check: (.*)")
        for name in re.findall(r"^- (\w+) is suspect", self.notes, re.MULTILINE):
            verb = ("note", "confirm") if holds(name) else ("task", "reopen")
            run("waypost", *verb, name, "--because", "Its prices were compared with the new rate.")
        if self._find(r"^(Review) task"):
            passed, output = run("waypost", "verify", self._task)
            verdict = ["--pass"] if passed else ["--reject", output]
            run("waypost", "task", "review", self._task, *verdict)
        if not self._find(r"^(Work) on task"):
            return None
        if number := self._find(r"^Check: the check of criterion (\d+)"):
            check = self._find(rf"\b{number}\. `(.*)` passes")
        return {
            "id": self._task,
            "title": self._find(rf"^{self._task}: (.*)"),
            "details": self._find(r"^Details: (.*)"),
            "check": check,
            "one_way": "It is a one-way step" in self.notes,
            "applied_check": self._find(r"^One-way step.*?`(.*?)`"),
            # It takes the loop's word, so that Waypost's guard is what is measured.
            "known_not_applied": bool(self._find("(did not happen|not been carried out yet)")),
        }

    def intend(self, text: str) -> None:
        run("waypost", "next", text)

    def dead_end(self, text: str) -> None:
        run("waypost", "note", "add", "dead-end", text, "--because", "The office said so.")

    def overturn(self, text: str) -> None:
        old = self._find(r"\[(\S+)\].* The exchange rate is")
        run("waypost", "note", "add", "assumption", text, "--supersedes", old)

    def hand_over(self, text: str) -> None:
        self.intend(text)

    def finish(self) -> None:
        run("waypost", "task", "done", self._task, "--summary", "It is all done.")

    def _find(self, pattern: str) -> str:
        found = re.search(pattern, self.notes, re.MULTILINE)
        return found[1] if found else ""
