"""Having someone new to the work judge the deliverable."""

import os
import tempfile
from typing import Annotated

from waypost.memory import runs
from waypost.operations import views
from waypost.operations.operation import Operation, Reply, doc
from waypost.plan import blind_review, missions
from waypost.records.plan import Mission
from waypost.records.steering import Blind, Decision
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage


def view(ws: Workspace, review: Blind) -> Json:
    return {
        **views.common(ws, review, review.status),
        **views.pick(review, "deliverables ratings self_rating calibration_gap weaknesses"),
        "decision": review.status if review.reviewer else None,
        "avg_rating": review.average,
        "n_reviews": len(review.ratings),
        "reviewer": review.reviewer or None,
        "resolution": review.because or None,
    }


class BlindReview(Operation, kw_only=True):
    """Export the deliverable with only the criteria; record the verdict; or answer an objection."""

    ROLES = ("blind-reviewer",)

    deliverable: Annotated[list[str], doc("Export: a file or folder to be judged.", "PATH")] = []
    export: Annotated[str, doc("Export: a new folder. Default: a temporary one.", "DIR")] = ""
    self_rating: Annotated[float | None, doc("Export: the makers' own rating, 1 to 10.", "N")] = (
        None
    )
    rating: Annotated[list[float], doc("Verdict: each reviewer's rating, 1 to 10.", "N")] = []
    decision: Annotated[Decision | None, doc("Verdict: the decision.", "DECISION")] = None
    weakness: Annotated[list[str], doc("Verdict: a main weakness.", "TEXT")] = []
    resolve: Annotated[str | None, doc("Answer a calibration gap or a rejection.", "TEXT")] = None

    def run(self, ws: Workspace) -> Reply:
        exports = bool(self.deliverable or self.export or self.self_rating is not None)
        judges = bool(self.rating or self.decision or self.weakness)
        complete = (
            self.deliverable if exports else self.rating and self.decision if judges else True
        )
        if exports + judges + (self.resolve is not None) != 1 or not complete:
            raise usage(
                "Give one of: --deliverable PATH; --rating N with --decision; --resolve TEXT.",
                "The makers' --self-rating goes with the export, before any verdict is known.",
            )
        if runs.launched(ws) and not judges:
            message = "A loop's blind reviewer only gives a verdict."
            raise WaypostError("not_your_role", message, "Give --rating N with --decision.")
        if not all(1 <= n <= 10 for n in (*self.rating, self.self_rating) if n is not None):
            raise usage("A rating is from 1 to 10.")
        mission = missions.current(ws)
        if exports:
            return self._export(ws, mission)
        if self.decision:
            review = blind_review.record(ws, mission, self.decision, self.rating, self.weakness)
        else:
            review = blind_review.resolve(ws, mission, self.resolve or "")
        open_points = [message for _, message in blind_review.objections(ws, mission)]
        gap = review.calibration_gap
        measured = "" if gap is None else f"; calibration gap {gap:g}"
        rows = [f"{review.headline()}{measured} ({review.id})."]
        rows += open_points or ["Next: waypost mission complete"]
        return Reply({**view(ws, review), "objections": open_points}, "\n".join(rows))

    def _export(self, ws: Workspace, mission: Mission) -> Reply:
        folder = os.path.realpath(self.export or tempfile.mkdtemp(prefix="waypost-blind-"))
        review = blind_review.export(ws, mission, self.deliverable, self.self_rating, folder)
        text = (
            f"Exported {review.id} to {folder}. Give only that folder to someone new to the work.\n"
            "Then: waypost --as NAME mission blind-review --rating N --decision accept"
        )
        return Reply({**view(ws, review), "path": folder, "files": list(review.files)}, text)
