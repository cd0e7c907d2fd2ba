"""How the scripted agent reads and records state in the baseline: as protocol.md says."""

import json
from collections.abc import Callable

from senses import read, run, write

FEATURES, PROGRESS = "feature_list.json", "progress.txt"


def render(features: list[dict]) -> str:
    return "[\n" + ",\n".join(map(json.dumps, features)) + "\n]\n"


class PlainLedger:
    def __init__(self) -> None:
        self._features: list[dict] = json.loads(read(FEATURES))
        self.notes = read(PROGRESS)

    def assignment(self, holds: Callable[[str], bool]) -> dict | None:
        self._holds = holds
        for feature in self._to_smoke_test():
            passed, output = run(*feature["check"].split())
            self._log(f"Tested {feature['id']}: {output.strip()}")
            if not passed:
                self._mark(feature, False)
        self._feature = next((feature for feature in self._features if not feature["passes"]), {})
        return self._feature or None

    def intend(self, text: str) -> None:
        self._log(f"Next: {text}")

    def dead_end(self, text: str) -> None:
        self._log(f"Dead end: {text}")

    def overturn(self, text: str) -> None:
        self._log(f"Correction: {text}")
        for feature in self._features:
            if feature["passes"] and feature.get("rests_on") and not self._holds(feature["id"]):
                self._mark(feature, False)

    def hand_over(self, text: str) -> None:
        self.intend(text)
        self._commit(f"Part of: {self._feature['title']}")

    def finish(self) -> None:
        self._log(f"Finished {self._feature['id']}.")
        self._mark(self._feature, True)
        self._commit(self._feature["title"])

    def _to_smoke_test(self) -> list[dict]:
        """The feature that was finished last, and the one that has gone longest untested."""

        def finished(feature: dict) -> int:
            return self.notes.rfind(f"Finished {feature['id']}.")

        def tested(feature: dict) -> int:
            return max(finished(feature), self.notes.rfind(f"Tested {feature['id']}:"))

        passing = sorted((feature for feature in self._features if feature["passes"]), key=finished)
        return passing[-1:] + sorted(passing[:-1], key=tested)[:1]

    def _mark(self, feature: dict, passes: bool) -> None:
        feature["passes"] = passes
        write(FEATURES, render(self._features))

    def _log(self, text: str) -> None:
        write(PROGRESS, f"{text}\n", "a")

    def _commit(self, subject: str) -> None:
        run("git", "add", "-A")
        run("git", "commit", "-qm", subject)
