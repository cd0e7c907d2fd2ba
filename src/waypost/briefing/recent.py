"""The last run, and what has happened to the files since."""

from collections.abc import Iterator

from waypost.briefing.layout import BACKGROUND, IMPORTANT, RELEVANT, Item
from waypost.checks.fingerprint import GitStatus
from waypost.memory import runs
from waypost.records.plan import Mission
from waypost.records.runs import Checkpoint, Reported, Run
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import ago, block, line, listing

_COMMITS_SHOWN = 5


def items(ws: Workspace, mission: Mission, status: GitStatus | None) -> Iterator[Item]:
    own = runs.current(ws)
    own = own if own and (own.by_hook or ws.run_name) else None
    earlier = ws.store.linked(Run, "run", mission.key, 3, last=True)
    earlier = [run for run in earlier if not own or run.key != own.key]
    run = earlier[0] if earlier else None
    if run:
        yield Item(describe(ws, run), IMPORTANT, 1_000)
        # A run that has only just begun, or was killed, has said nothing; the one before has.
        if not run.summary and len(earlier) > 1 and (earlier[1].summary or not run.closed_at):
            yield Item(describe(ws, earlier[1]), RELEVANT)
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


def describe(ws: Workspace, run: Run) -> str:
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
