"""The briefing: what goes in, in which order, and what from outside waits for a person's trust."""

from collections.abc import Iterator
from contextlib import suppress

from waypost.briefing.sections import (
    BACKGROUND,
    ESSENTIAL,
    GOAL,
    IMPORTANT,
    NEXT_ACTION,
    RELEVANT,
    Item,
    Knowledge,
    Section,
    earlier_steering,
    fit,
    reminder_section,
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
from waypost.checks import trust
from waypost.checks.fingerprint import GitStatus, Tree
from waypost.checks.trust import UntrustedItem
from waypost.memory import inbox, runs
from waypost.plan import leases, next_action, progress
from waypost.plan.next_action import Action
from waypost.records.base import AWAITED, WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Checkpoint, Reported, Run
from waypost.records.steering import Steering
from waypost.records.workspace import Trust
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import ago, block, digest_of, line, listing, plural

DEFAULT_BUDGET = 8_000
_FINISHED_SHOWN = 5

_COMMITS_SHOWN = 5


def briefing(ws: Workspace, mission: Mission, budget: int = DEFAULT_BUDGET) -> tuple[str, Action]:
    if not ws.store.count("reminder:watched", WORKSPACE):
        return _briefing(ws, mission, budget, [])
    from waypost.plan.reminders import as_if_noticed

    with as_if_noticed(ws):
        return _briefing(ws, mission, budget, [reminder_section(ws, mission)])


def _briefing(
    ws: Workspace, mission: Mission, budget: int, reminders: list[Section]
) -> tuple[str, Action]:
    status = GitStatus(ws.paths) if ws.paths.top else None
    tree = Tree(ws.paths, status)
    action = next_action.choose(ws, mission)
    task = action.task if action.action != "one-way" else leases.in_hand(ws, mission) or action.task
    on_task = notes_on(ws, task)[0] if task else []
    header = "# Waypost briefing"
    if mission.key:
        header += f": mission {mission.id} ({progress.standing(ws, tree, mission)})"
    related = recall(ws, task, on_task) if task else []
    near = [one.note for one in related if one.note and one.note.mission in ("", mission.key)]
    known = Knowledge(ws, mission.key, tree, on_task + near, budget)
    if damage := ws.store.damage():
        header += f"\nWarning: {damage}"
    if untrusted := awaiting_trust(ws)[0]:
        header += f"\n{untrusted}"
    step = [Item(f"{action.text}\nCommand: {action.command}", NEXT_ACTION, budget // 3)]
    standing = [_progress(ws, mission, tree)] if mission.key else []  # while git is at work
    sections = [
        *(_mission_terms(ws, mission, budget) if mission.key else ()),
        unread_steering(ws, budget),
        known.constraints(budget // 4),
        Section("Next action", step, "waypost next", vital=True),
        *reminders,
        Section("Last run", list(_recent_items(ws, mission, status)), "waypost log --kind run"),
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
        *standing,
    ]
    return fit(header, sections, budget - 1), action  # one byte is the newline that ends it


def awaiting_trust(ws: Workspace) -> tuple[str, list[UntrustedItem]]:
    """A line about what waits for ``waypost trust``. With nothing there, this imports nothing."""
    count = ws.store.count
    steering = count("steering:outside", WORKSPACE)
    if not (
        steering or count(AWAITED, WORKSPACE) or ws.paths.config_root() or inbox.file_changed(ws)
    ):
        return "", []

    items = find_untrusted(ws)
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


def _task_sections(ws: Workspace, task: Task, notes: list[Note], known: Knowledge) -> list[Section]:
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
        proof = progress.proof_of(ws, tree, task)
        items.append(Item(f"- Done ({proof}): {task.id} {line(task.title, 100)}", BACKGROUND))
    recent_missions = ws.store.linked(Mission, "mission", WORKSPACE, _FINISHED_SHOWN, last=True)
    items += [
        Item(f"Another mission is under way: waypost resume --mission {other.id}", RELEVANT)
        for other in recent_missions
        if other.key != mission.key and other.status == "active"
    ]
    return Section("Progress", items, "waypost task list")


def _recent_items(ws: Workspace, mission: Mission, status: GitStatus | None) -> Iterator[Item]:
    own = runs.current(ws)
    own = own if own and (own.by_hook or ws.run_name) else None
    earlier = ws.store.linked(Run, "run", mission.key, 3, last=True)
    earlier = [run for run in earlier if not own or run.key != own.key]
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
    text += f"\n  Position: {block(checkpoint.position)}" * bool(checkpoint.position)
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
        commits[_COMMITS_SHOWN:] = ["- and earlier ones: git log"] * (len(commits) > _COMMITS_SHOWN)
        heading = "Commits since:" if since else "Latest commits:"
        yield Item("\n".join([heading, *commits]), BACKGROUND)


def find_untrusted(ws: Workspace, thorough: bool = False) -> list[UntrustedItem]:
    items: list[UntrustedItem] = []
    with suppress(*() if thorough else (WaypostError,)):  # a broken config must not stop a briefing
        items += trust.settings(ws)
    items += trust.commands(ws, trust.awaiting(ws, thorough))
    items += [
        UntrustedItem("steering", one.wording(), one.digest(), [one.id])
        for one in _outside_steering(ws)
    ]
    if inbox.file_changed(ws):
        from waypost.briefing import live

        rows = live.untrusted_rows(ws)
        items += [
            UntrustedItem("steering", row, digest_of("live", row), ["live.md"]) for row in rows
        ]
    return items


def untrusted_summary(items: list[UntrustedItem]) -> str:
    kinds = [item.kind for item in items]
    nouns = {"command": "command", "setting": "setting", "steering": "steering line"}
    counts = ", ".join(plural(kinds.count(kind), nouns[kind]) for kind in nouns if kind in kinds)
    if sum(len(item.sources) for item in items if item.kind == "command") >= trust.GLANCE:
        counts = f"at least {counts}"
    return (
        f"From outside this clone, and not in effect until a person runs `waypost trust`: {counts}."
    )


def grant_trust(ws: Workspace, items: list[UntrustedItem]) -> None:
    """By content, so whatever arrived or changed since they were shown stays untrusted."""
    from waypost.briefing import live
    from waypost.plan import steering

    digests = {item.digest for item in items}
    with ws.transaction():
        ws.store.add(Trust(digests=sorted(digests)), "given")
        steering.repeat(ws, [one for one in _outside_steering(ws) if one.digest() in digests])
    live.read_in(ws)


def _outside_steering(ws: Workspace) -> list[Steering]:
    found = ws.store.linked(Steering, "steering:outside", WORKSPACE)
    return [one for one in found if not ws.store.count("steering:repeats", one.digest())]
