"""What a job hands back: its branch, what was done, the evidence, and what a person should know."""

import html
import re
from collections.abc import Iterator

from waypost.briefing.proof import Proof
from waypost.checks import receipts
from waypost.checks.fingerprint import GitStatus, Tree
from waypost.memory import runs
from waypost.plan import audit, feed, jobs, needs
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import clip, fenced, inert, line, listing, plural, unlinked

_LISTED = 25
_BODY_BYTES = 50_000
"""GitHub takes 65,536 characters."""
_PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv")


def span_of(ws: Workspace, mission: Mission) -> tuple[str, str]:
    """From where to where its work goes. The person's own commits, once merged in, are no part."""
    tip = mission.tip or f"refs/heads/{mission.branch}"
    has_theirs = mission.combined and git.is_ancestor(ws.paths.top, mission.combined, tip)
    return mission.combined if has_theirs else mission.base, tip


class HandBack:
    """``ws`` is rooted in the job's worktree, for as long as there is one."""

    def __init__(self, ws: Workspace, mission: Mission, said: str = "") -> None:
        """What is ``said`` above it is not explained again."""
        self._ws, self.mission, self._said = ws, mission, said
        self._top = top = ws.paths.top
        self._since, self._tip = span_of(ws, mission)
        span = (self._tip, "--not", mission.base, self._since, "--")
        listed = git.ask(top, "log", "--no-show-signature", "--no-merges", "--format=%H %s", *span)
        rows = (row.partition(" ") for row in reversed((listed or "").split("\n")) if row)
        self.commits = [(commit, subject) for commit, _, subject in rows]
        self.stat = self._diff("--stat=100,60", f"--stat-count={2 * _LISTED}")
        self.sections = {title: rows for title, rows in self._gather() if rows}

    def patch(self) -> str:
        return self._diff()

    def _diff(self, *options: str) -> str:
        span = (self._since, self._tip, "--")
        return (
            git.ask(self._top, "-c", "core.quotePath=false", "diff", *_PLAIN_DIFF, *options, *span)
            or ""
        )

    def _gather(self) -> Iterator[tuple[str, list[str]]]:
        ws, key = self._ws, self.mission.key
        done = ws.store.linked(Task, "task:accepted", key, _LISTED)
        yield (
            "What was done",
            _bounded([_done(task) for task in done], ws.store.count("task:accepted", key)),
        )
        whole = Proof(ws, self.mission, Tree(ws.paths)).rows()
        if self.mission.outcome_of_branch != "discarded":  # or its files are not those in view
            whole[:0] = [*self._criteria(), *self._task_checks(done)]
        yield (
            "Evidence",
            [*whole, *self._since_proven()],
        )
        for title, group in (("Decisions", "decision"), ("Assumptions, unconfirmed", "assumption")):
            notes = ws.store.linked(Note, f"note:{group}", key, _LISTED)
            yield title, _bounded(list(map(_note, notes)), ws.store.count(f"note:{group}", key))
        yield "Merging it also brings in", self._earlier_jobs()
        yield "What is left", self._left()
        subjects = [f"{commit[:8]} {line(subject, 200)}" for commit, subject in self.commits]
        yield "Under way in its worktree, and in no commit yet", self._uncommitted()
        yield "Commits", _bounded(subjects[-_LISTED:], len(subjects))

    def _criteria(self) -> Iterator[str]:
        ws = self._ws
        for coverage in audit.coverage_of(ws, self.mission, Tree(ws.paths)):
            state = coverage.proof if coverage.met else "not met"
            criterion, basis = coverage.criterion, line(coverage.basis, 300)
            if criterion.check and coverage.records:
                basis += f" (receipt {coverage.records[0]})"
            yield f"[{state}] {line(criterion.label, 300)}: {basis}"

    def _task_checks(self, done: list[Task]) -> Iterator[str]:
        own = self.mission.checks
        checked = list(
            {task.check: task for task in done if task.check and task.check not in own}.values()
        )
        ws, wanted = self._ws, [(task.check, task.paths) for task in checked]
        for task, proof in zip(
            checked, receipts.proofs_of(ws, Tree(ws.paths), wanted), strict=True
        ):
            yield f"[{proof}] `{line(task.check, 200)}`, the check of {task.id}"
        unread = [task for task in done if task.acceptance and not task.acceptance.reviewer]
        unchecked = (task for task in unread if task.submission and own and not task.check)
        if resting := [task.id for task in unchecked if task.origin or task.answers]:
            yield f"With no check of their own, these rest on the job's: {listing(resting)}"
        for task in done:
            if task.acceptance and not task.check and task.id not in resting:
                reviewer = line(task.acceptance.reviewer, 60)
                yield f"[{task.acceptance.basis}] {task.id} has no check" + (
                    f"; {reviewer} passed it" if reviewer else ""
                )

    def _uncommitted(self) -> list[str]:
        ws, mission = self._ws, self.mission
        if mission.outcome or not ws.paths.is_job_tree:
            return []
        names = GitStatus(ws.paths).uncommitted()
        return [f"{listing(names)} (in {line(ws.root, 4_096)})"] if names else []

    def _earlier_jobs(self) -> list[str]:
        earlier = jobs.before(self._ws, self.mission) if self.mission.has_open_branch else []
        return [
            f"{job.id}: {line(job.goal, 200)} (waypost diff {job.id})"
            for job in earlier
            if job.has_open_branch
        ]

    def _since_proven(self) -> list[str]:
        """As when a person has committed on the branch. Merging runs the checks on those."""
        mission = self.mission
        if not (mission.outcome and mission.commit):
            return []
        span = (self._tip, "--not", mission.commit, self._since, "--")
        later = (
            git.ask(self._top, "rev-list", "--no-merges", "--abbrev-commit", *span) or ""
        ).split()
        return [f"Committed since, and not reviewed: {listing(later)}"] if later else []

    def _left(self) -> list[str]:
        ws, mission = self._ws, self.mission
        rows = [f"Not met: {line(text, 300)}" for text in mission.shortfalls[:_LISTED]]
        for flag in ("open", "active", "needs_review", "unreplaced", "dropped", "optional"):
            found = ws.store.linked(Task, f"task:{flag}", mission.key, _LISTED)
            rows += _bounded(
                [_unfinished(task, self._said) for task in found],
                ws.store.count(f"task:{flag}", mission.key),
            )
        return rows + [need.text for need in needs.of_kind(ws, mission.key, "question", _LISTED)]

    def _cost(self) -> str:
        return f"Cost: {runs.spent_on(self._ws, self.mission.key).describe()}."

    def commands(self) -> dict[str, str]:
        mission = self.mission
        if not mission.has_open_branch:
            return {}
        named, present = f"--mission {mission.id}", feed.presence(self._ws.paths, mission)
        again = present.command if present else f"waypost loop {named}"
        return {
            "read": f"waypost diff {mission.id}",
            **({"merge": f"waypost merge {mission.id}"} if mission.outcome == "success" else {}),
            "revise": f'waypost steer {named} "WHAT TO CHANGE", and then: {again}',
            "discard": f"waypost discard {mission.id}",
        }

    def rows(self) -> list[str]:
        mission = self.mission
        fate = f", {mission.outcome_of_branch}" if mission.outcome_of_branch else ""
        start = f"mission {self._ws.id_of(mission.after)}" if mission.after else mission.target
        origin = f"{line(start)} at " if start else ""
        commits = plural(len(self.commits), "commit")
        rows = [f"Branch {mission.branch}{fate}: {commits} on top of {origin}{mission.base[:8]}."]
        for title, entries in self.sections.items():
            rows += [f"{title}:", *(f"  {entry}" for entry in entries)]
        if self.stat:
            rows += ["Changes:", fenced(self.stat)]
        rows.append(self._cost())
        if mission.pull_request:
            rows.append(f"Pull request: {line(mission.pull_request, 400)}")
        return rows

    def next_rows(self) -> list[str]:
        return [f"To {verb} it: {command}" for verb, command in self.commands().items()]

    def view(self) -> Json:
        return {
            "commits": [{"commit": commit, "subject": subject} for commit, subject in self.commits],
            "diffstat": self.stat,
            "handback": "\n".join(self.rows()),
            "commands": self.commands(),
        }

    def markdown(self, remark: str = "") -> str:
        """For a pull request. Nothing that an agent or a stranger wrote can act as markup."""
        mission = self.mission
        verdict = "Proven complete." if mission.outcome == "success" else "Not finished."
        parts = [
            f"**{verdict}** {_text(remark)}".strip(),
            f"Goal: {_text(line(mission.goal, 2_000))}",
        ]
        if re.fullmatch(r"https?://[\w./:-]+", mission.issue):
            parts.append(f"Issue: {mission.issue}")
        for title, entries in self.sections.items():
            parts += [f"## {title}", "\n".join(f"- {_text(entry)}" for entry in entries)]
        if self.stat:
            rows = unlinked(inert(self.stat)).split("\n")
            parts += ["## Changes", "\n".join(f"    {row}" for row in rows)]
        text = mask("\n\n".join([*parts, self._cost()]))
        return clip(text, _BODY_BYTES, "\n\nThe rest is cut. See: `waypost diff --stat`")


def _bounded(rows: list[str], total: int) -> list[str]:
    return [*rows, f"and {total - len(rows):,} more"] if total > len(rows) else rows


def _done(task: Task) -> str:
    summary = line(task.submission.summary, 400) if task.submission else ""
    return f"{task.id}: {line(task.title, 200)}" + (
        f". Its worker says: {summary}" if summary else ""
    )


def _note(note: Note) -> str:
    return line(note.text, 400) + (f" Because: {line(note.because, 300)}" if note.because else "")


def _unfinished(task: Task, said: str) -> str:
    state = "is blocked" if task.blocked else task.status_text
    state += ", and optional" if task.is_spare else ""
    why = line(task.blocked or task.because, 300)
    return f"{task.id} {state}: {line(task.title, 200)}" + (f" ({why})" if why not in said else "")


def _text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]~|$!]|^[-+/>#=]", r"\\\g<0>", unlinked(text))
    return html.escape(escaped, quote=False)
