"""Optional tasks hold nothing up, and are handed out only when asked for."""

import pytest

from waypost import WaypostError
from waypost.commands.views import task_row
from waypost.plan import missions, tasks
from waypost.store.workspace import Workspace

PLAN = "- [ ] 1. Build\n  - [ ]* 1.1 Fuzz\n    - [ ] 1.1.1 Seed\n- [ ] 2. Ship (depends on 1.1)"


@pytest.fixture
def api(folder):
    with folder.api() as api:
        api.mission_start(goal="Sell", scrutiny="low", criterion=["It sells"])
        assert api.import_(path=str(folder.write("tasks.md", PLAN)))["optional"] == 2
        yield api


def ready(api):
    return [task["id"] for task in api.task_list(ready=True)["items"]]


def test_the_mission_completes_without_it(api):
    assert task_row(api.show(id="1.1")) == "1.1  [open, optional]  Fuzz"
    api.task_block(id="1.1.1", because="No seeds")
    for name in ("1", "2"):
        assert api.task_take()["id"] == name
        api.task_done(id=name)
    with pytest.raises(WaypostError, match="No task is ready") as refusal:
        api.task_take()
    assert "only by name" in refusal.value.hint
    assert api.next()["action"] == "audit"
    assert api.mission_complete()["outcome"] == "success"
    assert api.show(id="1.1")["status"] == "open"


def test_taken_by_name_it_keeps_its_own_order_and_still_holds_no_other_task(api):
    with pytest.raises(WaypostError, match=r"waits for 1\.1\.1"):
        api.task_take(id="1.1")
    assert api.task_take(id="1.1.1")["status"] == "active"
    assert ready(api) == ["1", "2"]
    api.task_release(id="1.1.1")
    assert ready(api) == ["1", "2"]


def test_once_required_it_is_like_any_other_and_an_import_leaves_it_so(api, folder):
    api.task_edit(id="1.1", required=True)
    api.import_(path=str(folder.root))
    assert ready(api) == ["1.1.1"]
    api.task_edit(id="1", optional=True)
    assert api.task_add(title="More", parent="1.1")["optional"]
    assert ready(api) == ["2"]


def test_a_loop_s_worker_cannot_excuse_itself(api, folder, monkeypatch):
    ws = Workspace.open(str(folder.root))
    monkeypatch.setattr(Workspace, "role", "worker")
    task = missions.find_task(ws, "1")
    with pytest.raises(WaypostError, match="only the planner"):
        tasks.edit(ws, task, tasks.TaskFields(optional=True))


@pytest.mark.parametrize("name", ["out.md", "features.json"])
def test_it_survives_an_export(api, folder, name):
    api.export(output=str(folder.root / name))
    assert api.import_(path=str(folder.root / name))["optional"] == 2
