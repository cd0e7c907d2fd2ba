"""Having the whole deliverable judged by someone who sees only that and the criteria."""

import os
import shutil
from collections.abc import Sequence

from waypost.checks.fingerprint import Tree, differences, folder_manifest
from waypost.memory import evidence, runs
from waypost.plan import missions
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.records.steering import Blind, Decision
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.files import is_within
from waypost.util.text import block, digest_of, line, listing

LARGEST_GAP = 2.0
_EXPORT = "waypost mission blind-review --deliverable PATH --self-rating N"


def hashes(ws: Workspace, deliverables: Sequence[str]) -> dict[str, str]:
    """Each file of the deliverable. Of a folder, that is what git does not ignore, if anything."""
    paths = []
    for name in deliverables:
        full = os.path.join(ws.root, name)
        if not os.path.isdir(full):
            paths.append(name)
            continue
        prefix = "" if name == "." else f"{name}/"
        inside = [
            path
            for path in Tree(ws.paths).files
            if path.startswith(prefix) and not path.removeprefix(prefix).startswith("../")
        ]
        inside = inside or [prefix + path for path in folder_manifest(full, rules=[])]
        paths += [path for path in inside if not os.path.islink(os.path.join(ws.root, path))]
    return evidence.collect(ws.root, [os.path.join(ws.root, path) for path in sorted(paths)])


def export(
    ws: Workspace, mission: Mission, named: Sequence[str], self_rating: float | None, folder: str
) -> Blind:
    """Copy the deliverable and the criteria into an empty folder, and put that on record."""
    missions.editable(ws, mission.key)
    deliverables = [evidence.from_root(ws.root, name) for name in dict.fromkeys(named)]
    if outside := [name for name in deliverables if os.path.isabs(name) or name == ".."]:
        raise usage(f"{line(outside[0])} is outside the project.", "Copy it in first.")
    files = hashes(ws, deliverables)
    if not files or any(path.startswith(".waypost/") for path in files):
        raise usage("The deliverable must hold files, and none of Waypost's own.")
    within = (os.path.join(os.path.normpath(os.path.join(ws.root, n)), "") for n in deliverables)
    if os.path.join(folder, "").startswith(tuple(within)) or (
        os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder))
    ):
        raise usage(f"{folder} is not empty, or is inside the deliverable.", "Name a new folder.")
    for path in files:
        copy = os.path.join(folder, "deliverable", path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copyfile(os.path.join(ws.root, path), copy)
    with open(os.path.join(folder, "CRITERIA.md"), "wb") as file:
        file.write(_criteria_page(mission).encode())
    review = Blind(
        mission=mission.key, deliverables=deliverables, files=files, self_rating=self_rating
    )
    review.criteria = [criterion.key for criterion in mission.criteria]
    with ws.transaction():
        return ws.store.add(review, "exported")


def export_for_loop(ws: Workspace, mission: Mission, folder: str) -> Blind:
    """What was exported last; else the artifacts of the type ``deliverable``; else everything."""
    last = ws.store.last(Blind, "blind", mission.key)
    published = ws.store.linked(Artifact, "artifact:type", digest_of(mission.key, "deliverable"))
    names = last.deliverables if last else [artifact.path for artifact in published]
    paths = [os.path.normpath(os.path.join(ws.root, name)) for name in names]
    paths = [path for path in paths if is_within(ws.root, path) and os.path.exists(path)]
    awaits_verdict = last and last.status == "exported"
    rating = last.self_rating if last and awaits_verdict else None
    return export(ws, mission, paths or [ws.root], rating, folder)


def _criteria_page(mission: Mission) -> str:
    labels = [criterion.label for criterion in mission.criteria] or [mission.goal]
    rows = [f"{number}. {block(label)}" for number, label in enumerate(labels, 1)]
    task = (
        "Judge what is in `deliverable/` against these alone. Give a rating from 1 to 10, a "
        "decision (accept, borderline or reject), and its main weaknesses."
    )
    return "\n".join(["# Criteria", "", *rows, "", task, ""])


def record(
    ws: Workspace, mission: Mission, decision: Decision, ratings: list[float], weaknesses: list[str]
) -> Blind:
    with ws.transaction():
        missions.editable(ws, mission.key)
        review = ws.store.last(Blind, "blind", mission.key)
        if review is None or review.status != "exported":
            message = "No package waits for a verdict, and a verdict is never overwritten."
            raise WaypostError("no_package", message, f"Export one: {_EXPORT}")
        run = runs.launched(ws)
        makers = {
            name for task in ws.store.linked(Task, "task", mission.key) for name in task.workers
        }
        if review.self_rating is not None:  # whoever gave that would be calibrating themselves
            makers.add(review.created_by)
        if ws.actor in makers or (run and run.role != "blind-reviewer"):
            hint = "Give the package to someone else, and record their verdict with --as NAME."
            raise WaypostError("own_work", f"{ws.actor} made or self-rated this work.", hint)
        review.status, review.reviewer = decision, ws.actor
        review.ratings, review.weaknesses = ratings, weaknesses
        return ws.store.save(review, "judged")


def resolve(ws: Workspace, mission: Mission, text: str) -> Blind:
    """Answer in writing the oldest objection that still stands."""
    if not text.strip():
        raise usage("--resolve is empty.", "Say why the objection does not hold.")
    with ws.transaction():
        missions.editable(ws, mission.key)
        review = next(iter(unresolved(ws, mission)), None)
        if review is None:
            hint = "See where it stands: waypost mission audit"
            raise WaypostError("nothing_to_resolve", "No blind review's objection stands.", hint)
        if review.status == "reject" and not ws.is_person:
            hint = f"Revise the deliverable, and have it reviewed again: {_EXPORT}"
            raise WaypostError("needs_person", "Only a person can overrule a rejection.", hint)
        review.because, review.resolved_by = text, ws.actor
        return ws.store.save(review, "resolved")


def verdicts(ws: Workspace, mission: Mission) -> list[Blind]:
    return [review for review in ws.store.linked(Blind, "blind", mission.key) if review.reviewer]


def objects(review: Blind) -> bool:
    return review.status == "reject" or (review.calibration_gap or 0) >= LARGEST_GAP


def unresolved(ws: Workspace, mission: Mission) -> list[Blind]:
    """Asking again about the same files resolves nothing; a review of revised ones does."""
    judged = verdicts(ws, mission)
    return [
        review
        for number, review in enumerate(judged, 1)
        if objects(review)
        and not review.resolved_by
        and not _was_revised(ws, review, judged[number:])
    ]


def _was_revised(ws: Workspace, review: Blind, later: list[Blind]) -> bool:
    """Putting back the files that were objected to brings the objection back."""
    return any(_is_revision(verdict, review) for verdict in later) and bool(_changes(ws, review))


def _changes(ws: Workspace, review: Blind) -> list[str]:
    if not all(evidence.may_read(ws.root, name, review) for name in review.deliverables):
        return review.deliverables
    try:
        return differences(review.files, hashes(ws, review.deliverables))
    except WaypostError:
        return review.deliverables


def _is_revision(later: Blind, earlier: Blind) -> bool:
    # Of the same deliverable, or a review of any other file would do.
    subject = dict.fromkeys(earlier.deliverables, "")
    same_subject = _within(subject, later.deliverables) == subject
    return same_subject and _within(later.files, earlier.deliverables) != earlier.files


def _within(files: dict[str, str], names: list[str]) -> dict[str, str]:
    folders = tuple("" if name == "." else f"{name}/" for name in names)
    return {
        path: digest for path, digest in files.items() if path in names or path.startswith(folders)
    }


def current(ws: Workspace, mission: Mission) -> tuple[Blind | None, str]:
    """The latest verdict, and any reason why it does not speak for the mission as it is now."""
    if (review := next(reversed(verdicts(ws, mission)), None)) is None:
        return None, "there has been none"
    if not review.files:
        return review, f"{review.id} was imported, and does not say what content it judged"
    if not {criterion.key for criterion in mission.criteria} <= set(review.criteria):
        return review, f"criteria were added after {review.id}"
    changed = _changes(ws, review)
    return (
        review,
        f"the deliverable changed after {review.id}: {listing(changed)}" if changed else "",
    )


def objections(ws: Workspace, mission: Mission) -> list[tuple[str, str]]:
    """The code and message of each way in which blind review stands in the way of completion."""
    found = []
    for review in unresolved(ws, mission):
        what = (
            "rejected it"
            if review.status == "reject"
            else f"rated it {review.calibration_gap:g} lower than its makers did"
        )
        weak = f" ({line('; '.join(review.weaknesses), 600)})" if review.weaknesses else ""
        fix = 'Revise it for a new review, or: waypost mission blind-review --resolve "TEXT"'
        found.append(
            ("blind_review_unresolved", f"The blind review {review.id} {what}{weak}. {fix}")
        )
    if ws.store.count("task:high", mission.key) and (why := current(ws, mission)[1]):
        message = f"A high-scrutiny task calls for a blind review, and {why}. Run: {_EXPORT}"
        found.append(("blind_review_missing", message))
    return found
