"""The Python API: one method for each operation, with the command's flags as keywords."""

import os
import threading
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self

import msgspec

from waypost.operations import (
    artifacts,
    blind_review,
    claims,
    correcting,
    explaining,
    exporting,
    finishing,
    friction,
    handing_over,
    importing,
    indexing,
    installing,
    judging,
    listing,
    lookup,
    looping,
    missions,
    notes,
    overview,
    planning,
    preflight,
    proving,
    relations,
    reminding,
    rolling_out,
    runs,
    searching,
    sharing,
    steering,
    storing,
    trusting,
    verifying,
    wiki,
    working,
    workspace,
)
from waypost.operations.operation import Operation, build, execute
from waypost.store.workspace import Workspace
from waypost.util.errors import Json

P = ParamSpec("P")


def _method(kind: Callable[P, Operation]) -> Callable[Concatenate["Waypost", P], Json]:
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

    def _call(self, operation: Operation) -> Json:
        if not hasattr(self._local, "ws"):  # a SQLite connection belongs to one thread
            self._local.ws = Workspace.open(*self._settings)
        ws: Workspace = self._local.ws
        ws.store.relocate()
        data = execute(build(type(operation), msgspec.to_builtins(operation)), ws).data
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

    init = _method(workspace.Init)
    status = _method(overview.Status)
    resume = _method(overview.Resume)
    next = _method(overview.Next)
    mission_start = _method(missions.Start)
    task_add = _method(planning.Add)
    task_take = _method(working.Take)
    task_done = _method(proving.Done)
    note_add = _method(notes.Add)
    verify = _method(verifying.Verify)
    search = _method(searching.Search)
    show = _method(lookup.Show)
    steer = _method(steering.Steer)
    loop = _method(looping.Loop)
    mission_complete = _method(finishing.Complete)
    mission_audit = _method(finishing.Audit)
    mission_replan = _method(missions.Replan)
    mission_blind_review = _method(blind_review.BlindReview)
    mission_list = _method(missions.List)
    mission_show = _method(missions.Show)
    mission_switch = _method(missions.Switch)
    mission_amend = _method(missions.Amend)
    mission_reopen = _method(missions.Reopen)
    mission_park = _method(missions.Park)
    task_list = _method(listing.TaskList)
    task_edit = _method(planning.Edit)
    task_review = _method(proving.Review)
    task_block = _method(working.Block)
    task_unblock = _method(working.Unblock)
    task_drop = _method(working.Drop)
    task_reopen = _method(working.Reopen)
    task_release = _method(working.Release)
    task_heartbeat = _method(working.Heartbeat)
    task_wait = _method(reminding.TaskWait)
    remind_add = _method(reminding.Add)
    remind_list = _method(reminding.List)
    remind_cancel = _method(reminding.Cancel)
    remind_wait = _method(reminding.Wait)
    note_list = _method(notes.List)
    note_confirm = _method(correcting.Confirm)
    note_retract = _method(correcting.Retract)
    note_answer = _method(correcting.Answer)
    why = _method(explaining.Why)
    checkpoint = _method(handing_over.Checkpoint)
    handoff = _method(handing_over.Handoff)
    pause = _method(handing_over.Pause)
    claim_add = _method(claims.Add)
    claim_disprove = _method(claims.Disprove)
    claim_history = _method(claims.History)
    claim_list = _method(claims.List)
    relation_add = _method(relations.Add)
    relation_list = _method(relations.List)
    artifact_add = _method(artifacts.Add)
    artifact_publish = _method(artifacts.Publish)
    artifact_consume = _method(artifacts.Consume)
    artifact_list = _method(artifacts.List)
    artifact_materialize = _method(artifacts.Materialize)
    state_summarize = _method(handing_over.Summarize)
    run_start = _method(runs.Start)
    run_close = _method(runs.Close)
    friction_add = _method(friction.Add)
    friction_settle = _method(friction.Settle)
    friction_list = _method(friction.List)
    friction_report = _method(friction.Report)
    state_preflight = _method(preflight.Preflight)
    wiki_write = _method(wiki.Write)
    wiki_search = _method(wiki.Search)
    wiki_lint = _method(wiki.Lint)
    index_rebuild = _method(indexing.IndexRebuild)
    index_search = _method(indexing.IndexSearch)
    index_status = _method(indexing.IndexStatus)
    live_read = _method(steering.Read)
    live_watch = _method(steering.Watch)
    live_reveal = _method(steering.Reveal)
    state_compact_live = _method(steering.Compact)
    judge_compare = _method(judging.Compare)
    judge_select = _method(judging.Select)
    judge_track = _method(judging.Track)
    judge_rollout = _method(rolling_out.Rollout)
    log = _method(listing.Log)
    import_ = _method(importing.Import)
    export = _method(exporting.Export)
    install = _method(installing.Install)
    uninstall = _method(installing.Uninstall)
    doctor = _method(installing.Doctor)
    share = _method(sharing.Share)
    settle = _method(sharing.Settle)
    trust = _method(trusting.Trust)
    validate = _method(workspace.Validate)
    store_connect = _method(storing.Connect)
    store_disconnect = _method(storing.Disconnect)
    redact = _method(workspace.Redact)
    reset = _method(workspace.Reset)
