"""Making several attempts at one task, and keeping the best."""

from typing import Annotated

from waypost import hosts
from waypost.judge import criteria
from waypost.loop import finish, startup
from waypost.loop.job import Job, Options, latest_rollout
from waypost.loop.limits import EXIT_CODES, Budget
from waypost.loop.runner import Runner
from waypost.operations import judging, launching, views
from waypost.operations.operation import Reply, TaskId, doc
from waypost.plan import leases, missions
from waypost.records.plan import MOST_ROLLOUT, Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import parse_duration, plural

_USUAL_ATTEMPTS = 3


class Rollout(judging.Judged, kw_only=True):
    """Have fresh agents each try a task in a worktree, and keep the best that passes its check."""

    POSITIONAL = ("id",)
    ROLES = ()
    DELIVERS = False

    id: TaskId
    attempts: Annotated[
        int | None, doc("From 2 to 8. Default: the task's --rollout, or 3.", "N")
    ] = None
    criteria: judging.CriteriaSource = ""
    agent: launching.Agent = None
    agent_cmd: launching.AgentCmd = None
    model: launching.Model = []
    agent_arg: launching.AgentArg = []
    workers: Annotated[int | None, doc("So many attempts at once. Default: all.", "N")] = None
    max_cost: launching.MaxCost = None
    run_timeout: launching.RunTimeout = "1h"
    allow_dirty: launching.AllowDirty = False
    allow_commit: launching.AllowCommit = []

    def run(self, ws: Workspace) -> Reply:
        task = missions.find_task(ws, self.id)
        options = self._options(ws, task)
        seconds = parse_duration(self.run_timeout, "--run-timeout")
        budget = Budget(None, None, seconds, self.max_cost)
        agent = hosts.choose(self.agent, self.agent_cmd, hosts.Tuning(self.model, self.agent_arg))
        mission = ws.store.get(Mission, task.mission)
        with startup.locked(ws):
            job = Job(ws, mission, agent, budget, options, self.verifier)
            stop = Runner(job).run()
            finish.share_records(job, stop)
        task = ws.reread(task)
        record = latest_rollout(ws, task)
        rows = [*judging.rows(record), judging.ADVICE] if record else []
        code, reason = EXIT_CODES[stop.ending], stop.reason
        if not record or record.status == "running":
            rows += [reason, "To carry on, run the same command again."]
        elif code and task.status in ("open", "rejected") and not task.blocked:
            rows, code = [*rows, reason, f"See why: waypost show {task.id}"], 1
        else:
            rows.append(reason)
        data = judging.view(ws, record) if record else {}
        data |= {"result": views.task(ws, task), "reason": reason, "runs": budget.runs}
        return Reply(data, "\n".join(rows), code)

    def _options(self, ws: Workspace, task: Task) -> Options:
        """All that can be refused is, before any agent is paid for."""
        attempts = (task.rollout or _USUAL_ATTEMPTS) if self.attempts is None else self.attempts
        at_once = MOST_ROLLOUT if self.workers is None else self.workers
        if not 2 <= attempts <= MOST_ROLLOUT:
            raise usage(f"--attempts must be from 2 to {MOST_ROLLOUT}.")
        if at_once < 1:
            raise usage("--workers is out of range: it is at least 1.")
        if not ws.paths.top:
            raise usage("A rollout needs git, for its worktrees.", "Run it in a git repository.")
        if task.one_way:
            message = f"{task.id} is a one-way step, so it cannot be tried several times."
            raise usage(message, "Have one worker do it: waypost loop")
        leases.refuse_if_held_by_another(ws, task)
        if not task.unmerged:
            leases.require_status(task, "open", "active")
        leases.require_unhindered(ws, task)
        by = criteria.choose(self.criteria, task)
        with self.verifier(ws) as judge:
            calls = plural(judge.calls_to_rank(attempts, by), "call")
            ws.say(f"Ranking {attempts} attempts takes at most {calls} to {judge.name}.")
        earlier = latest_rollout(ws, task)
        return Options(
            allow_dirty=self.allow_dirty,
            allow_commit=launching.allowed(ws, self.allow_commit),
            only_task=task.key,
            attempts=attempts,
            attempts_at_once=at_once,
            criteria=self.criteria,
            earlier_rollout=earlier.key if earlier and earlier.status != "running" else "",
        )
