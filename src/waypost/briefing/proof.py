"""What is proven of a mission as a whole, for every report that tells it."""

from waypost.checks.fingerprint import Tree
from waypost.plan import final_review
from waypost.records.base import Objection
from waypost.records.plan import Mission
from waypost.records.proof import Verification
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import line, listing

_COUNTED = {
    "now_pass": "now pass",
    "still_pass": "still pass",
    "changed": "changed",
    "removed": "removed",
    "flaky": "flaky",
}
_NAMED = {
    "witnesses": "Witnesses, which fail on the old code and pass on the new",
    "changed": "Changed, so that their old form fails on the new code",
    "removed": "Removed or no longer run",
    "flaky": "Flaky",
    "known_failures": "Known failures",
    "new_but_skipped": "New, but not run",
}


def test_rows(found: Verification, most: int = 8) -> list[str]:
    counts = found.counts
    if counts.get("now_pass") or counts.get("still_pass"):
        rows = [
            f"Tests: {', '.join(f'{counts.get(k, 0):,} {words}' for k, words in _COUNTED.items())}."
        ]
    else:
        rows = (
            ["Tests: no results test by test to compare, so only exit codes count."]
            if found.receipts
            else []
        )
    rows += [
        f"{title}: {listing(found.tests[kind], most, counts[kind])}"
        for kind, title in _NAMED.items()
        if kind in found.tests
    ]
    if found.base and not found.refusals and "witnesses" not in counts:
        rows.append("No witness: nothing fails on the old code and passes on the new.")
    return rows + [line(note, 500) for note in found.notes]


class Proof:
    def __init__(self, ws: Workspace, mission: Mission, tree: Tree) -> None:
        self._mission, self._found = mission, final_review.latest_verification(ws, mission)
        found = self._found
        self._is_current = bool(
            found and (mission.outcome or found.fingerprint == tree.fingerprint())
        )
        self._pass, last = (
            final_review.pass_of(ws, mission, found),
            final_review.latest(ws, mission),
        )
        self._verdict = self._pass or (last if last and last.status == "rejected" else None)
        self._doubts = final_review.open_doubts(ws, mission, found) if found else []

    def rows(self) -> list[str]:
        if not (found := self._found):
            return []
        rows = test_rows(found)
        if found.commit and found.receipts and not found.refusals:
            rows.insert(0, "Every check passed in a clean checkout.")
        rows += [f"Refused: {refusal.describe()}" for refusal in found.refusals]
        rows += [
            f"In doubt: {doubt.describe()}"
            for doubt in self._doubts
            if doubt.code != "review_rejected"
        ]
        rows += [f"Passed in review: {doubt.describe()}" for doubt in found.doubts if self._pass]
        if self._mission.waived:
            rows.append(f"Waived by a person: {listing(self._mission.waived)}")
        verdict = line(self._verdict.headline(), 1_000) if self._verdict else "not reviewed"
        rows.append(f"Final review: {verdict}")
        return rows if self._is_current else ["The files have changed since they were verified."]

    def view(self) -> Json:
        found, verdict = self._found, self._verdict
        review = verdict and {
            "id": verdict.id,
            "status": verdict.status,
            "reviewer": verdict.created_by,
            "summary": verdict.summary,
            "findings": verdict.rejected,
        }
        verification = found and {
            "id": found.id,
            "current": self._is_current,
            "clean_checkout": bool(found.commit and found.receipts),
            "counts": dict.fromkeys([*_COUNTED, *_NAMED], 0) | found.counts,
            "tests": {kind: found.tests.get(kind, []) for kind in ("now_pass", *_NAMED)},
            "test_files": found.test_files,
            "refusals": [_objection(refusal) for refusal in found.refusals],
            "doubts": [_objection(doubt) for doubt in found.doubts],
            "notes": found.notes,
        }
        return {"verification": verification, "final_review": review}


def _objection(found: Objection) -> Json:
    return {"code": found.code, "check": found.check, "tests": found.tests, "message": found.text}
