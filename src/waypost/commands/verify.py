"""Handing work in, reviewing it, checking it again, and trusting commands from outside."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from waypost.briefing import review_package
from waypost.briefing.untrusted import find_untrusted, grant_trust
from waypost.checks.fingerprint import Tree
from waypost.checks.trust import UntrustedItem
from waypost.commands import views
from waypost.commands.base import (
    NEXT,
    AllowWrite,
    Command,
    NoSandbox,
    Reply,
    TaskId,
    doc,
    find_any,
    refuse_agents,
    scopes,
)
from waypost.commands.work import Can, settled_reply
from waypost.memory import checkpoints
from waypost.memory.artifacts import Freshness
from waypost.plan import acceptance, jobs, mission_terms, missions, progress, review
from waypost.plan.leases import review_command
from waypost.plan.verify import Finding, evidence_checks, mission_checks, require_check, verify
from waypost.records.base import TRUSTED
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.records.proof import Verification
from waypost.store import config, maintenance
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import digest_of, exact, fenced, line, listing, plural, tail

if TYPE_CHECKING:
    from waypost.loop.workdir import InPlace

ReviewAgent = Annotated[str | None, doc("Launch claude, codex, gemini or opencode for it.", "NAME")]
ReviewAgentCmd = Annotated[str | None, doc("Launch this shell command to review it.", "CMD")]

_PASSES_SHOWN = 30

_NAMED = 3
_NOT_YOURS = "You worked on it, so a person or a fresh agent has to review it."


class Verify(Command, kw_only=True):
    """Run the checks that have gone stale. One that no longer passes reopens its task."""

    POSITIONAL = ("id",)

    id: Annotated[
        list[str], doc("Only these tasks, claims or artifacts. It accepts no task.", "ID")
    ] = []
    all: Annotated[bool, doc("Run them even where a pass on these files is on record.")] = False

    def run(self, ws: Workspace) -> Reply:
        mission = missions.current_or_bare(ws)
        if ws.role == "planner":
            mission_terms.renew_planners_guards(ws, mission)
        wanted = [require_check(find_any(ws, name)) for name in self.id]
        if strangers := [
            check
            for check in wanted
            if check.subject.KIND == "task" and check.subject.mission != mission.key
        ]:
            hint = f"Add: --mission {ws.id_of(strangers[0].subject.mission)}"
            raise WaypostError(
                "not_found", f"{strangers[0].subject.id} is in another mission.", hint
            )
        if not wanted:
            wanted = mission_checks(ws, mission) + evidence_checks(ws, scopes(ws))
        if not wanted:
            missions.current(ws)  # with no mission either, success would say too much
        findings = verify(ws, mission, wanted, fresh=self.all, partly=True)
        if self.all and not self.id and ws.is_person:
            _forget_refusals(ws, mission)
        freshness = Freshness(ws)
        for finding in findings:
            if isinstance(artifact := finding.check.subject, Artifact):
                finding.stale = freshness.why_stale(artifact)
        failing = [finding for finding in findings if not finding.holds]
        passing = [finding for finding in findings if finding.holds]
        rows = [_row(finding) for finding in passing[:_PASSES_SHOWN] + failing]
        reopened = [finding.reopened for finding in findings if finding.reopened]
        rows += [_regression_row(task) for task in reopened]
        if unrun := sum(bool(finding.violations and finding.check.command) for finding in findings):
            rows.append(f"{plural(unrun, 'check')} did not run, so a regression may be hidden.")
        if any(finding.violations for finding in findings):
            approve = "" if ws.role else ", or approve them: waypost task review ID --pass"
            rows.append(f"Restore those files{approve or '.'}")
        not_run = f", with {unrun:,} not run" if unrun else ""
        untrusted = any(finding.untrusted for finding in findings)
        rows += [
            f"Holding: {len(passing):,} of {len(findings):,}{not_run}.",
            f"Next: waypost {'trust' if untrusted else 'next'}",
        ]
        data = {
            "ok": not failing,
            "items": [_finding_view(ws, finding) for finding in findings],
            "total": len(findings),
            "reopened": [task.id for task in reopened],
        }
        return Reply(data, "\n".join(rows), exit_code=int(bool(failing)))


def _forget_refusals(ws: Workspace, mission: Mission) -> None:
    """The person may have mended what no file shows, so the final verification is made anew."""
    with ws.transaction():
        last = ws.store.last(Verification, "verification", mission.key)
        if last and last.refusals:
            last.terms = ""
            ws.store.save(last, "withdrawn")


def _row(finding: Finding) -> str:
    subject, receipt = finding.check.subject, finding.receipt
    name = "mission" if isinstance(subject, Mission) else subject.id
    if finding.stale:
        return f"{name}: stale: {finding.stale}"
    if finding.violations:
        skipped = "not run, as " if finding.check.command else ""
        return f"{name}: {skipped}protected files differ: {listing(finding.violations)}"
    if receipt is None:
        return f"{name}: {finding.trouble or ('holds' if finding.holds else 'no result')}"
    verdict = receipt.verdict() if finding.ran else "passed on these files before"
    failed_aloud = not receipt.passed and receipt.output.strip()
    output = f"\n{fenced(tail(receipt.output, 800))}" if failed_aloud else ""
    return f"{name}: `{line(receipt.command, 100)}` {verdict}{output}"


def _regression_row(task: Task) -> str:
    assert task.regression
    commit, files = task.regression.last_good(), task.regression.files
    changed = listing(files, 12, task.regression.file_count) or "no covered file"
    good = f" Last good commit: {commit}." if commit else ""
    return f"Regression: {task.id} is reopened.{good} Changed since it passed: {changed}"


def _finding_view(ws: Workspace, finding: Finding) -> Json:
    subject, receipt = ws.reread(finding.check.subject), finding.receipt
    passed = "verified" if receipt else "reviewed" if isinstance(subject, Task) else "unverified"
    stale = finding.stale and (not receipt or receipt.passed)
    fault = "unverified" if finding.untrusted else "stale" if stale else "failing"
    regression = subject.regression if isinstance(subject, Task) else None
    return {
        **views.common(
            ws, subject, getattr(subject, "status", "stale" if finding.stale else "current")
        ),
        "check": finding.check.command,
        "proof": passed if finding.holds else fault,
        "untrusted": finding.untrusted,
        "ran": finding.ran,
        "flaky": bool(receipt and receipt.flaky),
        "receipt": receipt.id if receipt else None,
        "protected_changed": finding.violations,
        "regression": views.regression(regression),
    }


class Trust(Command, kw_only=True):
    """Show the commands, settings and steering from outside this clone, and ask to allow them."""

    ROLES = ()
    DELIVERS = False
    ON_JOB = False

    yes: Annotated[bool, doc("Allow them without asking.")] = False

    def run(self, ws: Workspace) -> Reply:
        refuse_agents(ws)
        ws.store.quarantine_tracked_state()
        items = find_untrusted(ws, thorough=True)
        data: Json = {"items": [views.untrusted(item) for item in items], "total": len(items)}
        if not items:
            return Reply(data | {"trusted": True}, "Nothing waits for your trust.")
        rows = [row for item in items for row in _item_rows(item)]
        agreed = self.yes
        if not agreed and _can_ask():
            agreed, rows = _ask(rows), []
        if not agreed:
            rows.append(
                "Nothing was trusted. If you have read and want all this: waypost trust --yes"
            )
            # Masked, a command could hide a part of itself by making that look like a secret.
            return Reply(data | {"trusted": False}, "\n".join(rows), exit_code=1, verbatim=True)
        grant_trust(ws, items)
        rows += [f"Trusted {plural(len(items), 'item')}, in this clone only.", NEXT]
        return Reply(data | {"trusted": True}, "\n".join(rows))


def offer_trust(ws: Workspace, commands: list[str], source: str) -> None:
    """Ask a person who is there about a plan's commands, so that its job need not stop for them."""
    if not commands or not _can_ask():
        return
    maintenance.initialise(ws.store, ws.actor)
    items = [UntrustedItem("command", text, digest_of(text), [source]) for text in commands]
    if items := [item for item in items if not ws.store.count(TRUSTED, item.digest)]:
        if not _ask([row for item in items for row in _item_rows(item)]):
            fix = f"Take out of {source} the commands that you do not want."
            raise WaypostError("untrusted", "Nothing was trusted, so no job was started.", fix)
        grant_trust(ws, items)


def _can_ask() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _item_rows(item: UntrustedItem) -> list[str]:
    return [f"{item.kind.capitalize()} ({listing(item.sources, 5)}):", f"  | {exact(item.text)}"]


def _ask(rows: list[str]) -> bool:
    question = "Commands run as you, and can run any file of this project. Allow all this? [y/N] "
    print(*rows, question, sep="\n", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


class TaskDone(Command, kw_only=True):
    """Have Waypost run the task's check. A pass accepts it, unless something calls for a review."""

    POSITIONAL = ("id",)
    ROLES = ("worker",)

    id: TaskId
    evidence: Annotated[list[str], doc("A file that shows the result; it is hashed.", "PATH")] = []
    summary: Annotated[str, doc("What was done.", "TEXT")] = ""
    can: Can = []

    def run(self, ws: Workspace) -> Reply:
        task = missions.find_task(ws, self.id)
        if ws.paths.is_workers_tree and (run := acceptance.attempt_at(ws, task)):
            acceptance.finish_attempt(ws, run, task, self.summary, self.evidence)
            text = f"Your attempt at {task.id} will be compared with the others."
            return Reply({**views.task(ws, task), "unblocked": []}, f"{text}\nNext: end this run")
        task = acceptance.finish(ws, task, self.summary, self.evidence, can=self.can)
        checkpoints.account_for_files(ws, Tree(ws.paths))
        if task.status == "accepted" or not task.submission:
            return _accepted(ws, task)
        if task.status == "active":
            text = f"Submitted {task.id}. The loop judges it once it is merged.\nNext: end this run"
            return Reply({**views.task(ws, task), "unblocked": []}, text)
        rows = [f"{task.id} needs a review before it is accepted:"]
        rows += [f"- {line(reason, 1_000)}" for reason in task.submission.doubts]
        if acceptance.card_fault(ws, task, task.submission.evidence):
            rows.append(acceptance.CARD_ADVICE)
        ask = "end this run" if ws.run_name else review_command(task.id, ws.actor)
        if not ws.run_name:
            rows.append(_NOT_YOURS)
        return Reply({**views.task(ws, task), "unblocked": []}, "\n".join([*rows, f"Next: {ask}"]))


def _accepted(ws: Workspace, task: Task) -> Reply:
    tree = Tree(ws.paths)
    text = f"Accepted {task.id} ({progress.proof_of(ws, tree, task)}): {line(task.title)}"
    if not task.settled:
        text = f"Accepted {task.id}: no check refuses it. Waypost commits it after this run."
    # A loop verifies between tasks by itself.
    stale = [] if ws.run_name else progress.lately_stale(ws, tree, task.mission)
    if earlier := [other.id for other in stale if other.key != task.key]:
        names = ", ".join(earlier[:_NAMED]) + (" and others" if len(earlier) > _NAMED else "")
        text += f"\nEarlier checks are stale now ({names}). To see that they hold: waypost verify"
    return settled_reply(
        ws, task, text + ("\nNext: say what you did, and stop" if ws.run_name else "")
    )


class ByAgent(Command, kw_only=True):
    """A review that a fresh agent can be asked for."""

    agent: ReviewAgent = None
    agent_cmd: ReviewAgentCmd = None
    allow_write: AllowWrite = []
    no_sandbox: NoSandbox = False


class TaskReview(ByAgent, kw_only=True):
    """Pass or reject a task that you did not work on, or have a fresh agent do it."""

    POSITIONAL = ("id",)
    ROLES = ("reviewer",)

    id: TaskId
    pass_: Annotated[bool, doc("Accept it, with its terms and protected files as they are.")] = (
        False
    )
    reject: Annotated[str | None, doc("Reject it, naming what is missing.", "GAP")] = None
    summary: Annotated[str, doc("With --pass: what you checked.", "TEXT")] = ""
    package: Annotated[bool, doc("Only show what a reviewer needs: terms, receipts, diff.")] = False

    def run(self, ws: Workspace) -> Reply:
        given = [
            self.pass_,
            self.package,
            *(option is not None for option in (self.reject, self.agent, self.agent_cmd)),
        ]
        if sum(given) != 1:
            raise usage("Give exactly one of --pass, --reject, --agent, --agent-cmd and --package.")
        if self.summary and not self.pass_:
            raise usage("--summary goes with --pass.", "Say all that is missing in --reject GAP.")
        task = missions.find_task(ws, self.id)
        with review.with_work_in_view(ws, task) as is_in_view:
            if not is_in_view and self.reject is None:
                message = f"The worktree with the work on {task.id} is gone, but the work is kept."
                hint = f"A loop brings it back: {jobs.to_continue(ws, missions.current(ws))}"
                raise WaypostError("no_worktree", message, hint)
            return self._review(ws, task)

    def _review(self, ws: Workspace, task: Task) -> Reply:
        if self.package:
            package = review_package.gather(ws, task)
            verdict = f'Next: waypost task review {task.id} --pass, or --reject "GAP"'
            if ws.actor in task.workers:
                verdict = f"{_NOT_YOURS}\nNext: {review_command(task.id, ws.actor)}"
            return Reply(
                {**views.task(ws, task), "package": package},
                f"{review_package.render(task, package)}\n{verdict}",
            )
        if self.pass_:
            task = review.approve(ws, task, self.summary)
        elif self.reject is not None:
            task = review.reject(ws, task, self.reject)
        else:
            task = self._by_agent(ws, task)
        if task.status == "accepted":
            return _accepted(ws, task)
        return settled_reply(ws, task, f"{task.id} {task.status_text}: {line(task.because, 600)}")

    def _by_agent(self, ws: Workspace, task: Task) -> Task:
        from waypost.loop import task as loop_task

        with lone_reviewer(ws, self) as here:
            after = loop_task.review(task, here)
        if (after.status, after.acceptance) == (task.status, task.acceptance):
            hint = "See what it did: waypost log --kind run"
            raise WaypostError("no_verdict", f"The reviewer gave no verdict on {task.id}.", hint)
        return after


@contextmanager
def lone_reviewer(ws: Workspace, asked: ByAgent) -> Iterator["InPlace"]:
    """Where to launch one reviewer, with no loop around it."""
    from waypost import hosts
    from waypost.checks import sandbox
    from waypost.loop.agent_run import DEFAULT_RUN_SECONDS
    from waypost.loop.job import Job, Options
    from waypost.loop.limits import Budget
    from waypost.loop.workdir import InPlace

    if ws.run_name:
        raise WaypostError("not_your_role", "You are the reviewer.", "Use --pass or --reject.")
    agent = hosts.choose(asked.agent, asked.agent_cmd)
    config.pin(ws.paths)
    budget = Budget(1, None, DEFAULT_RUN_SECONDS)
    job = Job(ws, missions.current(ws), agent, budget, Options(commits=False))
    job.safeguard = None  # a loop may be at work here, and the safeguard's notes are its own
    with sandbox.enforced(ws, asked.allow_write, asked.no_sandbox):
        yield InPlace(job)
    if stop := job.backoff.ending:
        hint = "Once that is mended, run the same command again."
        raise WaypostError("agent_unusable", stop.reason, hint)
