"""The briefing: what goes in, in which order, and what gives way first."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from waypost.briefing.sections import (
    BACKGROUND,
    ESSENTIAL,
    GOAL,
    IMPORTANT,
    NEXT_ACTION,
    RELEVANT,
    Item,
    Section,
    earlier_steering,
    fit,
    note_row,
    record_row,
    unread_steering,
)
from waypost.briefing.task import (
    RELATED,
    note_items,
    notes_on,
    recall,
    situation_items,
    terms_items,
)
from waypost.checks.fingerprint import GitStatus, Tree
from waypost.memory import inbox, runs
from waypost.plan import leases, next_action, progress
from waypost.plan.next_action import Action
from waypost.records.base import AWAITED, DISCREDITED, SUSPECT, WORKSPACE, Record
from waypost.records.memory import Artifact, Claim, Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Checkpoint, Reported, Run
from waypost.store.interface import R
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import ago, block, line, listing

if TYPE_CHECKING:
    from waypost.briefing.evidence import EvidenceRows
    from waypost.checks.trust import UntrustedItem

DEFAULT_BUDGET = 8_000
_FINISHED_SHOWN = 5

_COMMITS_SHOWN = 5

_LOOKED_AT = 8
"""How many claims or artifacts are compared with their files."""


def briefing(
    ws: Workspace, mission: Mission, budget: int = DEFAULT_BUDGET, with_task: bool = True
) -> tuple[str, Action]:
    """A reviewer has its task and its next action in another form, and is briefed without."""
    if not ws.store.count("reminder:watched", WORKSPACE):
        return _briefing(ws, mission, budget, [], with_task)
    from waypost.briefing.reminders import reminder_section
    from waypost.plan.reminders import as_if_noticed

    with as_if_noticed(ws):
        return _briefing(ws, mission, budget, [reminder_section(ws, mission)], with_task)


def _briefing(
    ws: Workspace, mission: Mission, budget: int, reminders: list[Section], with_task: bool
) -> tuple[str, Action]:
    status = GitStatus(ws.paths) if ws.paths.top else None
    tree = Tree(ws.paths, status)
    action = next_action.choose(ws, mission)
    task = action.task if action.action != "one-way" else leases.in_hand(ws, mission) or action.task
    task = task if with_task else None
    on_task = notes_on(ws, task)[0] if task else []
    header = "# Waypost briefing"
    if mission.key:
        header += f": mission {mission.id} ({progress.mission_status(ws, tree, mission)})"
    related = recall(ws, task, on_task) if task else []
    near = [
        recalled.note
        for recalled in related
        if recalled.note and recalled.note.mission in ("", mission.key)
    ]
    known = _Knowledge(ws, mission.key, tree, on_task + near, budget)
    if damage := ws.store.damage():
        header += f"\nWarning: {damage}"
    if untrusted := awaiting_trust(ws)[0]:
        header += f"\n{untrusted}"
    step = [Item(f"{action.text}\nCommand: {action.command}", NEXT_ACTION, budget // 3)]
    progress_section = [_progress(ws, mission, tree)] if mission.key else []  # while git is at work
    sections = [
        *(_mission_terms(ws, mission, budget) if mission.key else ()),
        unread_steering(ws, budget),
        known.constraints(budget // 4),
        Section("Next action", step if with_task else [], "waypost next", vital=True),
        *reminders,
        _recent(ws, mission, status),
        *(_task_sections(ws, task, on_task, known) if task else ()),
        Section(RELATED, [Item(r.text, RELEVANT) for r in related], "waypost search WORDS"),
        earlier_steering(ws, mission),
        _blockers(ws, mission),
        known.notes("Open questions", "question", RELEVANT),
        known.notes("Proposals that wait for a person (not in force)", "proposal", RELEVANT),
        *known.overturned(),
        known.notes("Answered questions", "answered", RELEVANT),
        known.notes("Dead ends", "dead-end"),
        known.notes("Decisions", "decision"),
        known.notes("Assumptions (unconfirmed)", "assumption"),
        known.notes("Confirmed assumptions", "confirmed"),
        known.notes("Findings", "finding"),
        known.notes("Lessons", "lesson"),
        *known.evidence(),
        *progress_section,
    ]
    return fit(header, sections, budget - 1), action  # one byte is the newline that ends it


def awaiting_trust(ws: Workspace) -> tuple[str, list["UntrustedItem"]]:
    """A line about what waits for ``waypost trust``. With nothing there, this imports nothing."""
    count = ws.store.count
    steering = count("steering:outside", WORKSPACE)
    if not (
        steering or count(AWAITED, WORKSPACE) or ws.paths.config_root() or inbox.file_changed(ws)
    ):
        return "", []

    from waypost.briefing.untrusted import find_untrusted

    items = find_untrusted(ws)
    from waypost.briefing.untrusted import untrusted_summary

    return untrusted_summary(items) if items else "", items


def _mission_terms(ws: Workspace, mission: Mission, budget: int) -> list[Section]:
    # Not at the start of a line, where a goal could pose as a heading.
    goal = [Item(f"Goal: {block(mission.goal)}", GOAL, budget * 11 // 20)]
    if mission.spec:
        goal.append(Item(f"Full specification: waypost show {ws.id_of(mission.spec)}", ESSENTIAL))
    if mission.setup:
        goal.append(Item(f"Set up with: {block(mission.setup)}", ESSENTIAL))
    if mission.serve:
        served = f"For checks, Waypost itself starts the server: {block(mission.serve)}"
        goal.append(Item(served, ESSENTIAL))
    if mission.guards:
        goal.append(Item(f"Protected, do not change: {listing(list(mission.guards))}", ESSENTIAL))
    criteria = [
        Item(f"{number}. {block(criterion.label)}", ESSENTIAL)
        for number, criterion in enumerate(mission.criteria, 1)
    ]
    return [
        Section("Goal", goal, "waypost mission show", vital=True),
        Section("Criteria", criteria, "waypost mission show", vital=True),
    ]


class _Knowledge:
    def __init__(self, ws: Workspace, scope: str, tree: Tree, on_task: list[Note], budget: int):
        self._ws = ws
        self._scopes = list(dict.fromkeys([scope, WORKSPACE]))
        self._tree = tree
        self._on_task = {note.key: note for note in on_task}
        self._fetched = max(20, budget // 200)

    def constraints(self, most: int) -> Section:
        """The workspace's own first, and in the order that they were given in."""
        notes = [
            note
            for scope in reversed(self._scopes)
            for note in self._ws.store.linked(Note, "note:constraint", scope, self._fetched * 8)
        ]
        items = [Item(note_row(self._ws, note, False), ESSENTIAL, most) for note in notes]
        unlisted = self._count("note:constraint") - len(notes)
        return Section("Constraints", items, "waypost note list --kind constraint", unlisted, True)

    def notes(self, title: str, group: str, tier: int = BACKGROUND) -> Section:
        """The newest notes of a group, but for those that are shown with the current task."""
        shown = {key for key, note in self._on_task.items() if note.group == group}
        notes = [note for note in self._newest(Note, f"note:{group}") if note.key not in shown]
        items = [Item(note_row(self._ws, note, False), tier, 400) for note in notes]
        unlisted = max(0, self._count(f"note:{group}") - len(notes) - len(shown))
        return Section(title, items, f"waypost note list --kind {group}", unlisted)

    def overturned(self) -> list[Section]:
        """What was only retracted or superseded is not quoted: nobody should read it again."""

        def row(record: Record) -> str:
            because = line(record.falls[-1].because, 120) if record.void and record.falls else ""
            return record_row(self._ws, record) + (f" ({because})" if because else "")

        log, conflicts = "waypost why --discredited", "waypost relation list"
        return [
            self._section(
                "Disproved: do not rely on these", Record, DISCREDITED, row, log, RELEVANT
            ),
            self._section(
                "Suspect: confirm or redo each", Record, SUSPECT, row, "waypost why", RELEVANT
            ),
            self._section("In conflict", Record, "relation:conflict", row, conflicts, RELEVANT),
        ]

    def artifacts_of(self, task: Task) -> list[Item]:
        made = self._ws.store.linked(Artifact, "artifact:standing", task.key, _LOOKED_AT, last=True)
        return [
            Item(f"Artifact {self._evidence.artifact(artifact)[2:]}", RELEVANT) for artifact in made
        ]

    def evidence(self) -> list[Section]:
        def row(record: Record) -> str:
            if isinstance(record, Claim):
                return self._evidence.claim(record)
            if isinstance(record, Artifact):
                return self._evidence.artifact(record)
            return record_row(self._ws, record)

        kinds = {
            "Claims": ("claim:standing", "waypost claim list"),
            "Artifacts": ("artifact:standing", "waypost artifact list"),
            "Open friction": ("friction:open", "waypost friction list"),
        }
        return [
            self._section(title, Record, rel, row, more, BACKGROUND, _LOOKED_AT)
            for title, (rel, more) in kinds.items()
        ]

    @cached_property
    def _evidence(self) -> "EvidenceRows":

        from waypost.briefing.evidence import EvidenceRows

        return EvidenceRows(self._ws, self._tree)

    def _section(
        self,
        title: str,
        shape: type[R],
        rel: str,
        row: Callable[[R], str],
        more: str,
        tier: int,
        most: int = 0,
    ) -> Section:
        found = self._newest(shape, rel, most)
        items = [Item(row(record), tier, 400) for record in found]
        return Section(title, items, more, self._count(rel) - len(found) if found else 0)

    def _newest(self, shape: type[R], rel: str, most: int = 0) -> list[R]:
        limit, store = most or self._fetched, self._ws.store
        return [
            record for s in self._scopes for record in store.linked(shape, rel, s, limit, last=True)
        ]

    def _count(self, rel: str) -> int:
        return sum(self._ws.store.count(rel, scope) for scope in self._scopes)


def _task_sections(
    ws: Workspace, task: Task, notes: list[Note], known: _Knowledge
) -> list[Section]:
    items = [
        *terms_items(ws, task),
        *situation_items(ws, task),
        *known.artifacts_of(task),
    ]
    on_notes = note_items(ws, [note for note in notes if note.group != "constraint"])
    return [
        Section("Current task", items, f"waypost show {task.id}"),
        Section("Notes on this task", on_notes, f"waypost note list --task {task.id}"),
    ]


def _blockers(ws: Workspace, mission: Mission) -> Section:
    blocked = ws.store.linked(Task, "task:blocked", mission.key, 10)
    items = [
        Item(f"- {task.id} ({line(task.title, 80)}): {block(task.blocked)}", RELEVANT, 300)
        for task in blocked
    ]
    unlisted = ws.store.count("task:blocked", mission.key) - len(blocked)
    return Section("Blocked", items, "waypost task list --blocked", unlisted)


def _progress(ws: Workspace, mission: Mission, tree: Tree) -> Section:
    tally = progress.summary(progress.counts(ws, mission))
    items = [Item(f"{tally}. All of them: waypost task list", ESSENTIAL)]
    others = [
        f"{task.id} ({task.lease.holder})"
        for task in leases.active(ws, mission)
        if task.lease and not leases.is_mine(ws, task) and not leases.why_ended(ws, task)
    ]
    if others:
        items.append(Item(f"Held by others: {listing(others, 5)}", RELEVANT))
    for task in ws.store.linked(Task, "task:accepted", mission.key, _FINISHED_SHOWN, last=True):
        # A loop checks earlier work again by itself, so its agent has no use for this.
        proof = "" if ws.run_name else f" ({progress.proof_of(ws, tree, task)})"
        items.append(Item(f"- Done{proof}: {task.id} {line(task.title, 100)}", BACKGROUND))
    recent_missions = ws.store.linked(Mission, "mission", WORKSPACE, _FINISHED_SHOWN, last=True)
    items += [
        Item(f"Another mission is under way: waypost resume --mission {other.id}", RELEVANT)
        for other in recent_missions
        if other.key != mission.key and other.status == "active" and not ws.role
    ]
    has_any = ws.store.count("task", mission.key) or not ws.role
    return Section("Progress", items if has_any else [], "waypost task list")


def _recent(ws: Workspace, mission: Mission, status: GitStatus | None) -> Section:
    own = runs.current(ws)
    own = own if own and (own.by_hook or ws.run_name) else None
    earlier = ws.store.linked(Run, "run", mission.key, 3, last=True)
    earlier = [run for run in earlier if not own or run.key != own.key]
    items = list(_recent_items(ws, mission, earlier, status))
    return Section("Last run" if earlier else "So far", items, "waypost log --kind run")


def _recent_items(
    ws: Workspace, mission: Mission, earlier: list[Run], status: GitStatus | None
) -> Iterator[Item]:
    run = earlier[0] if earlier else None
    if run:
        yield Item(describe_run(ws, run), IMPORTANT, 1_000)
        # A run that has only just begun, or was killed, has said nothing; the one before has.
        if not run.summary and len(earlier) > 1 and (earlier[1].summary or not run.closed_at):
            yield Item(describe_run(ws, earlier[1]), RELEVANT)
    if checkpoint := _checkpoint_worth_reading(ws, mission, earlier):
        yield Item(describe_checkpoint(ws, checkpoint), IMPORTANT, 1_500)
    if ws.paths.top:
        yield from _commits(ws, (run.end_commit or run.start_commit) if run else "")
    if status and (uncommitted := status.uncommitted()):
        yield Item(f"Uncommitted files: {listing(uncommitted, 12)}", RELEVANT)


def _checkpoint_worth_reading(
    ws: Workspace, mission: Mission, earlier: list[Run]
) -> Checkpoint | None:
    """The latest with a digest, unless a whole run has summed things up since."""
    latest = ws.store.last(Checkpoint, "checkpoint:told", mission.key)
    latest = latest or ws.store.last(Checkpoint, "checkpoint", mission.key)
    outdated = latest and any(run.summary and run.clock > latest.clock for run in earlier)
    return None if outdated else latest


def describe_checkpoint(ws: Workspace, checkpoint: Checkpoint) -> str:
    when = ago(checkpoint.created_at, ws.store.now())
    text = f"Checkpoint {checkpoint.id} ({line(checkpoint.reason, 60)}), {when}"
    text += f": {block(checkpoint.summary)}" if checkpoint.summary else "."
    if checkpoint.position:
        text += f"\n  Position: {block(checkpoint.position)}"
    if verified := ws.store.lookup(checkpoint.verified):
        text += f"\n  Last verified: {line(verified.headline())}"
    return text


def describe_run(ws: Workspace, run: Run) -> str:
    task = f" on {ws.id_of(run.task)}" if run.task else ""
    began = ago(run.started_at or run.created_at, ws.store.now())
    text = f"Run {run.id} ({run.role or line(run.actor)}{task}), begun {began}, "
    state = runs.state_of(ws, run)
    if state == "closed":
        text += f"ended: {block(run.outcome)}"
    elif state == "interrupted":
        text += "was interrupted. Its work may be half done."
    else:
        text += "is running." if run.owner else "never closed: interrupted, unless still at work."
    if run.void:
        return f"{text} Its account was {line(run.void)}."
    said = run.reported or Reported()
    accounts = {
        "Its goal": "" if run.role else run.goal,
        "In its own words, unchecked": run.summary,
        "It suggests next": "; ".join(said.next_actions),
        "Failures it reported": "; ".join(said.failures),
        "Commands it reported, not verified": "; ".join([*said.commands, *said.tests]),
        "Why it checked nothing": said.no_verification_reason,
    }
    return text + "".join(
        f"\n  {name}: {block(words)}" for name, words in accounts.items() if words
    )


def _commits(ws: Workspace, since: str) -> Iterator[Item]:
    span = f"{since}..HEAD" if since else "HEAD"
    options = ("--no-show-signature", "--format=%h %s", f"--max-count={_COMMITS_SHOWN + 1}")
    if log := git.ask(ws.root, "log", *options, "--end-of-options", span, "--"):
        commits = [f"- {line(commit, 100)}" for commit in log.split("\n")]
        commits[_COMMITS_SHOWN:] = (
            ["- and earlier ones: git log"] if len(commits) > _COMMITS_SHOWN else []
        )
        heading = "Commits since:" if since else "Latest commits:"
        yield Item("\n".join([heading, *commits]), BACKGROUND)
