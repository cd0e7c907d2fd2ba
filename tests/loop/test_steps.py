"""The choice of the loop's next step, as a table of states."""

import pytest

from waypost.loop.limits import Stop
from waypost.loop.steps import Finalize, Finish, Plan, RunTask, State, TakeBaseline, Wait, next_step
from waypost.records.plan import Regression, Task
from waypost.records.steering import Steering

OPEN, OTHER = Task(key="a"), Task(key="b")
HANDED_IN = Task(key="c", status="needs_review")
ACCEPTED = Task(key="d", status="accepted")
UNMERGED = Task(key="e", status="accepted", unmerged="refs/waypost/attempts/w")
ONE_WAY = Task(key="f", one_way=True)
REGRESSED = Task(key="g", regression=Regression())
CAP, CTRL_C = Stop("budget_spent", "cap"), Stop("interrupted", "")
BLOCKED, STALLED = Stop("waiting", "blocked"), Stop("stalled", "no plan")
FIRST = Plan("first")


def said(word):
    return Steering(text=word, directive=word)


STEPS = {
    "nothing is left": (State(), Finish()),
    "a task is ready": (State(ready=OPEN), RunTask(OPEN)),
    "the baseline is taken first": (State(ready=OPEN, baseline_due=True), TakeBaseline()),
    "the plan comes before work": (State(plan_due=FIRST, to_land=UNMERGED, ready=OPEN), FIRST),
    "landing before a review": (
        State(to_land=UNMERGED, to_review=HANDED_IN),
        RunTask(UNMERGED, in_worktree=True),
    ),
    "a review before more work": (State(to_review=HANDED_IN, to_resume=OPEN), RunTask(HANDED_IN)),
    "begun work before a new route": (State(to_resume=OPEN, replan_due=FIRST), RunTask(OPEN)),
    "a new route before new work": (State(replan_due=FIRST, ready=OPEN), FIRST),
    "undecided files stop other work": (State(undecided=BLOCKED, ready=OPEN), BLOCKED),
    "a commit comes even before Ctrl-C": (
        State(to_commit=ACCEPTED, ending=CTRL_C),
        RunTask(ACCEPTED),
    ),
    "Ctrl-C starts nothing": (State(ending=CTRL_C, ready=OPEN), CTRL_C),
    "a cap stops an agent": (State(cap=CAP, ready=OPEN), CAP),
    "but not a landing": (State(cap=CAP, to_land=UNMERGED), RunTask(UNMERGED, in_worktree=True)),
    "nor the audit": (State(cap=CAP, backoff_seconds=9), Finish()),
    "a stall is named before a cap": (State(cap=CAP, plan_due=STALLED), STALLED),
    "a spent mission is closed": (
        State(mission_budget_spent=True, ready=OPEN),
        Finish("as it stands"),
    ),
    "a finished one is confirmed": (State(is_over=True, ready=OPEN), Finish("over")),
    "blockers end the loop": (State(blockers=BLOCKED), BLOCKED),
    "FINALIZE finishes the task in hand": (
        State(directive=said("FINALIZE"), in_hand=OPEN, ready=OTHER),
        RunTask(OPEN),
    ),
    "and takes no other": (
        State(directive=said("FINALIZE AND STOP"), progress="1 of 2", ready=OPEN),
        Finalize("Finalized. 1 of 2. A person said: FINALIZE AND STOP"),
    ),
    "STOP does not": (
        State(directive=said("STOP"), in_hand=OPEN),
        Stop("waiting", "A person said: STOP"),
    ),
}
WAITS = {
    "all workers are busy": (State(busy=True, workers_full=True, ready=OPEN), "a worker"),
    "the audit waits for them": (State(busy=True), "a worker"),
    "so does the checkout": (State(busy=True, parallel=True, ready=ONE_WAY), "a worker"),
    "so does STOP": (State(busy=True, directive=said("STOP")), "all workers"),
    "PAUSE": (State(directive=said("PAUSE"), in_hand=OPEN), "person"),
    "a back-off": (State(backoff_seconds=90, ready=OPEN), "backoff"),
    "a short one, also for cron": (State(once=True, backoff_seconds=9, ready=OPEN), "backoff"),
    "a reminder": (State(awaited="rem-1", blockers=BLOCKED), "reminders"),
    "another loop plans": (State(peer_has_lock=True, ready=OPEN), "lock"),
    "another loop has work": (State(peers_at_work=True), "lock"),
    "another loop may unblock": (State(peers_may_go_on=True, blockers=BLOCKED), "peers"),
    "cron stays for a takeover": (
        State(once=True, peers_may_go_on=True, peer_is_silent=True),
        "peers",
    ),
}
IN_WORKTREE = {
    "one worker": (State(ready=OPEN), False),
    "several": (State(parallel=True, ready=OPEN), True),
    "a rollout": (State(ready=OPEN, rollouts_due={"a"}), True),
    "a rollout without commits": (State(ready=OPEN, rollouts_due={"a"}, can_merge=False), False),
    "begun in one": (State(ready=Task(unmerged="refs/waypost/attempts/w")), True),
    "begun in the checkout": (State(parallel=True, in_checkout=OPEN, to_resume=OPEN), False),
    "a one-way step": (State(parallel=True, ready=ONE_WAY), False),
    "a first regression": (State(parallel=True, to_resume=REGRESSED), True),
    "a second": (State(parallel=True, to_resume=REGRESSED, repaired_in_worktree={"g"}), False),
}


@pytest.mark.parametrize(("state", "step"), STEPS.values(), ids=STEPS)
def test_what_comes_next(state, step):
    assert next_step(state) == step


@pytest.mark.parametrize(("state", "awaited"), WAITS.values(), ids=WAITS)
def test_what_is_waited_for(state, awaited):
    step = next_step(state)
    assert isinstance(step, Wait) and step.on == awaited


@pytest.mark.parametrize(("state", "in_worktree"), IN_WORKTREE.values(), ids=IN_WORKTREE)
def test_where_a_task_runs(state, in_worktree):
    assert next_step(state).in_worktree == in_worktree


@pytest.mark.parametrize(
    "fields",
    [{"awaited": "rem-1"}, {"peers_may_go_on": True}, {"backoff_seconds": 61, "ready": OPEN}],
)
def test_a_loop_for_cron_ends_rather_than_sleep(fields):
    assert next_step(State(once=True, **fields)).ending == "asleep"
