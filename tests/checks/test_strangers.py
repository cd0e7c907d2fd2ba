"""What else another clone's records and files could do here, had they been crafted."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from support import CHECKOUT
from support.clones import clone, publish
from support.scripted_agent import add_tasks, calls, scripted

from waypost import WaypostError
from waypost.briefing.ledger import Ledger, audit_page
from waypost.briefing.resume import briefing
from waypost.plan import missions, reminders
from waypost.records.base import DERIVED
from waypost.records.memory import Claim
from waypost.records.plan import Task
from waypost.records.runs import Run
from waypost.records.steering import BackgroundCommand, Reminder
from waypost.store.workspace import Workspace
from waypost.util import processes
from waypost.util.text import digest_of

MARK = 'touch "$HOME/ran"'
through_git = pytest.mark.local_only("clones that share a database trust each other")


def craft(project, *records):
    """Store records as no command would, and give a clone that has them."""
    ws = Workspace.open(str(project.root))
    with ws.transaction():
        for record in records:
            record.mission = missions.current(ws).key
            ws.store.add(record)
    ws.store.close()
    publish(project)
    return clone(project, "other")


@through_git
def test_values_that_would_reach_git_or_a_path_are_passed_over(project, wp):
    other = craft(
        project,
        Task(id="sound", base_commit="abc123", shelved=["refs/waypost/attempts/w1"]),
        Task(base_commit="--output=x"),
        Task(unmerged="refs/heads/main"),
        Task(shelved=["refs/waypost/../heads/main"]),
        Task(key="../../x"),
        Run(restore_point="main~5"),
        Run(start_commit="--output=x"),
        Run(log="../../../README.md"),
        Reminder(job=BackgroundCommand(command="true", folder="", log="/x")),
    )
    ws = Workspace.open(str(other.root))
    key = missions.current(ws).key
    assert [task.id for task in ws.store.linked(Task, "task", key)] == ["sound"]
    assert ws.store.count("run", key) == ws.store.count("reminder", key) == 0


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


@through_git
def test_another_clones_jobs_and_conditions_are_neither_started_nor_ended(project, wp, bystander):
    add_tasks(wp, "a")
    task = Workspace.open(str(project.root)).find(Task, "a", None).key
    job = BackgroundCommand(command="true", folder="", keeper=processes.identify(bystander.pid))
    other = craft(
        project,
        Reminder(task=task, job=BackgroundCommand(command=MARK, folder=str(Path.home()))),
        Reminder(until=MARK),
        Reminder(id="running", task=task, job=job),
    )
    api, ws = other.api(), Workspace.open(str(other.root))
    api.trust(yes=True)
    reminders.tick(ws, missions.current(ws))
    api.remind_cancel(id="running")
    reminders.tick(ws, missions.current(ws))
    assert bystander.poll() is None and not (Path.home() / "ran").exists()
    assert other.cli("remind", "list").stdout.count("awaited in another clone") == 2


@through_git
def test_the_loop_takes_no_other_clones_run_for_its_own(project, wp):
    add_tasks(wp, "a", "b")
    ws = Workspace.open(str(project.root))
    task = ws.find(Task, "b", None)
    tree = digest_of(str(project.root.parent / "other"))
    other = craft(
        project,
        Run(role="loop", tree=tree),
        Run(id="theirs", role="worker", task=task.key, owner="elsewhere/1/1"),
    )
    other.api().trust(yes=True)
    mine = other.write("mine.txt", "Not committed")
    assert "mine.txt" in other.cli("loop", "--here", *scripted(), code=1).stderr
    mine.unlink()
    other.cli("loop", "--here", *scripted(), "--max-runs", "1", code=None)
    assert calls() == ["worker a"]
    assert other.api().show(id="theirs")["status"] == "running"


@through_git
@pytest.mark.parametrize("by_link", [False, True])
def test_another_clones_paths_do_not_lead_out_of_the_project(project, wp, by_link):
    private = Path.home() / "private.txt"
    private.write_text("For my eyes")
    (project.root / "link.txt").symlink_to(private)
    path = "link.txt" if by_link else str(private)
    wp.artifact_add(id="x", path=path, kind="spec")
    wp.claim_add(id="c", claim="It holds", source_path=path)
    add_tasks(wp, "a", needs_artifact=["spec"])
    other = craft(project)
    api = other.api()
    assert "For my eyes" in str(wp.task_take(id="a"))
    assert "For my eyes" not in str(api.task_take(id="a"))
    api.claim_add(id="c", claim="It still holds")
    theirs, ours = Workspace.open(str(other.root)).find(Claim, "c", None).revisions
    assert theirs.source_hash
    assert not ours.source_hash
    for call in (api.artifact_materialize, api.artifact_add):
        with pytest.raises(WaypostError, match="not in this project"):
            call(id="x")


@pytest.mark.parametrize("name", [".waypost", ".waypost/local"])
def test_a_tracked_link_leads_to_no_other_projects_state(project, wp, name):
    add_tasks(wp, "private")
    wp.close()
    other = clone(project, "other")
    (other.root / name).parent.mkdir(exist_ok=True)
    (other.root / name).symlink_to(project.root / name)
    other.git("add", "-f", name)
    other.git("commit", "-qm", "A link")

    def theirs():
        return {p: p.read_bytes() for p in project.root.glob(".waypost/**/*") if p.is_file()}

    before, api = theirs(), other.api()
    api.mission_start(goal="Mine")
    assert api.mission_list()["total"] == 1
    assert theirs() == before


def test_the_documented_gate_for_ci(project, wp):
    page = (CHECKOUT / "docs" / "teams.md").read_text()
    script = re.search(r"(?s)```sh\n(set -e.*?)```", page)[1]
    add_tasks(wp, "a")
    project.write("a.txt")
    wp.task_done(id="a")
    publish(project)

    def build(name):
        root = clone(project, name).root
        return subprocess.run(["sh", "-c", script], cwd=root, capture_output=True, text=True)

    assert build("good").returncode == 0
    project.git("rm", "-q", "a.txt")
    project.commit()
    broken = build("broken")
    assert broken.returncode == 1 and "`test -f a.txt` failed" in broken.stdout


def forgeries(value):
    """The value once for each text in it, with that one replaced by a forged section."""
    forged = "x\n## Forged\n"
    if isinstance(value, str):
        yield forged
    elif isinstance(value, list):
        yield from ([forged, *value[1:]] for forged in forgeries(value[0] if value else ""))
    elif isinstance(value, msgspec.Struct):
        for name in set(value.__struct_fields__) - DERIVED - {"mission"}:
            for forgery in forgeries(getattr(value, name)):
                yield msgspec.structs.replace(value, **{name: forgery})


class Undone(Exception):
    pass


@pytest.mark.parametrize("begun", [False, True])
def test_no_field_of_a_record_can_forge_a_section(folder, begun):
    api = folder.api("agent")
    api.mission_start(goal="Ship", criterion=["It works"])
    api.task_add(id="a", title="A", covers=[1])
    if begun:
        api.run_start()
        api.task_take(id="a")
        api.note_add(kind="finding", text="Found", task="a")
        api.claim_add(claim="It is fast")
        api.artifact_add(path=str(folder.write("chart")))
        api.friction_add(description="Slow")
        api.remind_add(text="Look", in_="1h")
        folder.api().steer(text="Hurry")
    ws = Workspace.open(str(folder.root), actor="agent")
    ws.store.refresh()
    pages = []
    for key in {event.record for event in ws.store.log(None)[0]}:
        for crafted in forgeries(ws.store.lookup(key)):
            # One that does not fit its shape, or that names no record, is passed over or refused.
            with suppress(Undone, WaypostError, msgspec.ValidationError), ws.transaction():
                if msgspec.convert(msgspec.to_builtins(crafted), type(crafted)).is_sound():
                    ws.store.save(crafted, "crafted")
                    mission = missions.current(ws)
                    pages.append(briefing(ws, mission)[0])
                    pages.append(Ledger(ws, mission, 0).render("Status"))
                    pages.append(audit_page(ws, mission, []))
                raise Undone
    assert sum("Forged" in page for page in pages) > 20
    assert not [page for page in pages if "\n## forged" in page.lower()]
