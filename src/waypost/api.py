"""The Python API: one method for each command, with the command's flags as keywords."""

import os
import threading
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self

import msgspec

from waypost.commands import (
    admin,
    control,
    evidence,
    final_review,
    friction,
    jobs,
    judge,
    missions,
    notes,
    runs,
    tasks,
    transfer,
    work,
)
from waypost.commands.base import Command, build, execute
from waypost.commands.loop import Loop
from waypost.commands.reminders import RemindAdd, RemindCancel, RemindList, RemindWait, TaskWait
from waypost.commands.search import (
    IndexRebuild,
    IndexSearch,
    IndexStatus,
    Search,
    WikiLint,
    WikiSearch,
    WikiWrite,
)
from waypost.commands.show import NoteAnswer, NoteConfirm, NoteRetract, Show, Why
from waypost.commands.status import Log, Next, Resume, Status, TaskList
from waypost.commands.steer import LiveRead, LiveReveal, LiveWatch, StateCompactLive, Steer
from waypost.commands.verify import TaskDone, TaskReview, Trust, Verify
from waypost.store.workspace import Workspace
from waypost.util.errors import Json

P = ParamSpec("P")


def _method(kind: Callable[P, Command]) -> Callable[Concatenate["Waypost", P], Json]:
    def method(self: "Waypost", /, *args: P.args, **kwargs: P.kwargs) -> Json:
        return self._call(kind(*args, **kwargs))

    method.__doc__ = kind.__doc__
    return method


class Waypost:
    """A workspace. Methods return what ``--json`` prints, and raise ``WaypostError`` if refused.

    What is left out here is found as the command line finds it. Threads may share one instance.
    """

    def __init__(
        self, root: str | os.PathLike[str] = "", *, mission: str = "", actor: str = ""
    ) -> None:
        first = Workspace.open(os.fspath(root), mission, actor)
        self._settings = (first.root, first.mission_name, first.actor)
        self._local = threading.local()

    def _call(self, command: Command) -> Json:
        if not hasattr(self._local, "ws"):  # a SQLite connection belongs to one thread
            self._local.ws = Workspace.open(*self._settings)
        ws: Workspace = self._local.ws
        ws.store.relocate()
        data = execute(build(type(command), msgspec.to_builtins(command)), ws).data
        notices, ws.store.notices = ws.store.notices, []
        return {**data, "notices": notices} if notices else data

    def close(self) -> None:
        """Let go of this thread's files. The next call opens them again."""
        if hasattr(self._local, "ws"):
            self._local.ws.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    init = _method(admin.Init)
    status = _method(Status)
    resume = _method(Resume)
    next = _method(Next)
    mission_start = _method(missions.MissionStart)
    task_add = _method(tasks.TaskAdd)
    task_take = _method(work.TaskTake)
    task_done = _method(TaskDone)
    note_add = _method(notes.NoteAdd)
    verify = _method(Verify)
    search = _method(Search)
    show = _method(Show)
    steer = _method(Steer)
    loop = _method(Loop)
    watch = _method(control.Watch)
    stop = _method(control.Stop)
    diff = _method(jobs.Diff)
    merge = _method(jobs.Merge)
    discard = _method(jobs.Discard)
    mission_complete = _method(missions.MissionComplete)
    mission_audit = _method(missions.MissionAudit)
    mission_review = _method(final_review.MissionReview)
    mission_waive = _method(final_review.MissionWaive)
    mission_replan = _method(missions.MissionReplan)
    mission_blind_review = _method(missions.MissionBlindReview)
    mission_list = _method(missions.MissionList)
    mission_show = _method(missions.MissionShow)
    mission_switch = _method(missions.MissionSwitch)
    mission_amend = _method(missions.MissionAmend)
    mission_reopen = _method(missions.MissionReopen)
    mission_park = _method(missions.MissionPark)
    task_list = _method(TaskList)
    task_edit = _method(tasks.TaskEdit)
    task_review = _method(TaskReview)
    task_block = _method(work.TaskBlock)
    task_unblock = _method(work.TaskUnblock)
    task_drop = _method(work.TaskDrop)
    task_reopen = _method(work.TaskReopen)
    task_release = _method(work.TaskRelease)
    task_heartbeat = _method(work.TaskHeartbeat)
    task_wait = _method(TaskWait)
    remind_add = _method(RemindAdd)
    remind_list = _method(RemindList)
    remind_cancel = _method(RemindCancel)
    remind_wait = _method(RemindWait)
    note_list = _method(notes.NoteList)
    note_confirm = _method(NoteConfirm)
    note_retract = _method(NoteRetract)
    note_answer = _method(NoteAnswer)
    why = _method(Why)
    checkpoint = _method(runs.Checkpoint)
    handoff = _method(runs.Handoff)
    pause = _method(runs.Pause)
    claim_add = _method(evidence.ClaimAdd)
    claim_disprove = _method(evidence.ClaimDisprove)
    claim_history = _method(evidence.ClaimHistory)
    claim_list = _method(evidence.ClaimList)
    relation_add = _method(evidence.RelationAdd)
    relation_list = _method(evidence.RelationList)
    artifact_add = _method(evidence.ArtifactAdd)
    artifact_publish = _method(evidence.ArtifactPublish)
    artifact_consume = _method(evidence.ArtifactConsume)
    artifact_list = _method(evidence.ArtifactList)
    artifact_materialize = _method(evidence.ArtifactMaterialize)
    state_summarize = _method(runs.StateSummarize)
    run_start = _method(runs.RunStart)
    run_close = _method(runs.RunClose)
    friction_add = _method(friction.FrictionAdd)
    friction_settle = _method(friction.FrictionSettle)
    friction_list = _method(friction.FrictionList)
    friction_report = _method(friction.FrictionReport)
    state_preflight = _method(admin.StatePreflight)
    wiki_write = _method(WikiWrite)
    wiki_search = _method(WikiSearch)
    wiki_lint = _method(WikiLint)
    index_rebuild = _method(IndexRebuild)
    index_search = _method(IndexSearch)
    index_status = _method(IndexStatus)
    live_read = _method(LiveRead)
    live_watch = _method(LiveWatch)
    live_reveal = _method(LiveReveal)
    state_compact_live = _method(StateCompactLive)
    judge_compare = _method(judge.JudgeCompare)
    judge_select = _method(judge.JudgeSelect)
    judge_track = _method(judge.JudgeTrack)
    judge_rollout = _method(judge.JudgeRollout)
    log = _method(Log)
    guide = _method(admin.Guide)
    import_ = _method(transfer.Import)
    export = _method(transfer.Export)
    install = _method(admin.Install)
    uninstall = _method(admin.Uninstall)
    doctor = _method(admin.Doctor)
    share = _method(transfer.Share)
    settle = _method(transfer.Settle)
    trust = _method(Trust)
    validate = _method(admin.Validate)
    store_connect = _method(transfer.StoreConnect)
    store_disconnect = _method(transfer.StoreDisconnect)
    redact = _method(admin.Redact)
    reset = _method(admin.Reset)
