"""Nothing from outside a clone runs, or steers, before a person has trusted it."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from support.clones import clone, exchange, publish, pull, state
from support.scripted_agent import add_tasks, calls, scripted

from waypost import WaypostError
from waypost.briefing.untrusted import find_untrusted, grant_trust
from waypost.checks.fingerprint import Tree
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace
from waypost.util.text import digest_of

pytestmark = pytest.mark.local_only("its clones must know each other only through git")

MARK = 'touch "$HOME/ran"'


def ran():
    return (Path.home() / "ran").exists()


def cloned(project, name="other"):
    publish(project)
    return clone(project, name)


def waiting(api):
    return [item["text"] for item in api.status()["untrusted"]]


def refused(project, call, **arguments):
    before = state(project)
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    assert (caught.value.code, ran()) == ("untrusted", False)
    assert "waypost trust" in caught.value.hint
    assert state(project) == before
    return caught.value.message


def test_a_shared_check_runs_only_once_it_is_trusted(project, wp):
    add_tasks(wp, "a", check=MARK)
    other = cloned(project)
    api = other.api()
    assert MARK in refused(other, api.task_done, id="a")
    assert "waypost trust" in api.resume()["briefing"]
    assert "waypost trust" in other.cli("next").stdout
    assert MARK in other.cli("trust", code=1, stdin=subprocess.DEVNULL).stdout
    assert waiting(api) == [MARK]
    assert api.trust(yes=True)["total"] == 1
    assert "waypost trust" not in api.resume()["briefing"]
    assert api.task_done(id="a")["status"] == "accepted" and ran()
    assert waiting(cloned(other, "third").api()) == [MARK]  # trust does not travel


@pytest.mark.parametrize("field", ["setup", "serve", "ready", "check"])
def test_each_command_of_a_mission_is_gated(project, wp, field):
    wp.mission_amend(setup="true", serve="sleep 9", ready="false", check=["true"])
    other = cloned(project)
    other.api().trust(yes=True)
    wp.mission_amend(**{field: [MARK] if field == "check" else MARK})
    exchange(project, other)
    refused(other, other.api().mission_complete)


def test_verify_runs_what_is_trusted_and_fails_for_the_rest(project, wp):
    add_tasks(wp, "a", check=MARK)
    wp.task_done(id="a")
    wp.claim_add(claim="It holds", verification_command=f"{MARK} # claim")
    wp.artifact_add(path="README.md", verification_command=f"{MARK} # artifact")
    (Path.home() / "ran").unlink()
    other = cloned(project)
    other.api().claim_add(claim="Mine", verification_command="true")
    items = other.json("verify", "--all", code=1)["items"]
    assert sorted((item["proof"], item["untrusted"]) for item in items) == [
        *[("unverified", True)] * 3,
        ("verified", False),
    ]
    assert not ran() and other.api().show(id="a")["status"] == "accepted"


def test_an_applied_check_is_gated_also_when_a_replacement_inherits_it(project, wp):
    add_tasks(wp, "a", one_way=True, applied_check=f"{MARK}; false")
    wp.task_take(id="a")
    (Path.home() / "ran").unlink()
    wp.task_release(id="a")
    other = cloned(project)
    api = other.api()
    refused(other, api.task_take, id="a")
    api.task_drop(id="a", because="Another way")
    api.task_add(title="Again", id="b", replaces="a")
    refused(other, api.task_take, id="b")


def test_copying_a_command_does_not_make_it_ours_but_typing_it_does(project, wp):
    claim = wp.claim_add(claim="It holds", verification_command=MARK)["id"]
    project.api("agent").mission_amend(check=[f"{MARK} # proposed"], because="Why not")
    other = cloned(project)
    api = other.api(os.environ["USER"])
    api.claim_add(id=claim, claim="It still holds")
    api.note_confirm(id=api.status()["proposals"][0]["id"])
    assert len(api.mission_show()["criteria"]) == 1
    assert len(waiting(api)) == 2 and not api.verify()["ok"] and not ran()
    api.task_add(title="Mine", check=MARK)
    assert waiting(api) == [f"{MARK} # proposed"]


def test_an_imported_command_is_gated_also_after_importing_again(project, wp):
    for command in (MARK, f"{MARK} # changed"):
        task = {"id": "a", "title": "A", "verification_plan": {"check_command": command}}
        plan = {"goals": ["Theirs"], "success_criteria": [], "tasks": [task], "journal": []}
        path = project.write("theirs/mission.json", json.dumps(plan))
        reply = wp.import_(path=str(path))
        assert "waypost trust" in reply["warnings"][0]
        api = project.api(mission=reply["plans"][0]["mission"])
        assert command in refused(project, api.task_done, id="a")


def test_dropping_a_task_declines_its_command(project, wp):
    add_tasks(wp, "a", check=MARK)
    api = cloned(project).api()
    api.task_drop(id="a", because="Not that")
    assert waiting(api) == []
    api.task_reopen(id="a", because="Perhaps")
    assert waiting(api) == [MARK]


def test_the_loop_launches_no_agent_also_when_commands_arrive_meanwhile(project, wp):
    add_tasks(wp, "a")
    other = cloned(project)
    assert "waypost trust" in other.cli("loop", *scripted(), code=3).stdout
    assert calls() == []
    other.api().trust(yes=True)
    add_tasks(wp, "b", check=MARK)
    publish(project)
    arrive = f'cp "{project.root}"/.waypost/shared/* .waypost/shared'
    worker = f'{arrive}; waypost trust --yes 2> "$HOME/said"; touch a.txt'
    other.cli("loop", *scripted(worker=worker), code=3)
    assert (calls(), ran(), waiting(other.api())) == (["worker a"], False, [MARK])
    assert "may not" in (Path.home() / "said").read_text()


@pytest.mark.parametrize("answer", ["y", ""])
def test_a_terminal_is_asked_and_shown_every_character(project, wp, answer):
    add_tasks(wp, "a", check=f"true\r\x1b[2K\u202e\u200b\n{'x' * 5000}end")
    other = cloned(project)
    ours, theirs = pty.openpty()
    with subprocess.Popen(["waypost", "trust"], cwd=other.root, stdin=theirs, stderr=theirs) as run:
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 9999)
        os.write(ours, f"{answer}\n".encode())
    os.close(ours), os.close(theirs)
    assert rb"true\r\x1b[2K\u202e\u200b" in shown and b"  | " + b"x" * 5000 + b"end" in shown
    assert run.returncode == len(waiting(other.api())) == (0 if answer else 1)


def test_only_what_was_shown_is_trusted(project, wp):
    add_tasks(wp, "a")
    other = cloned(project)
    ws = Workspace.open(str(other.root))
    shown = find_untrusted(ws)
    wp.task_edit(id="a", check=MARK)
    publish(project)
    pull(other, project)
    grant_trust(ws, shown)
    assert waiting(other.api()) == [MARK]


def test_steering_is_inert_until_trusted_and_does_not_echo(project, wp):
    wp.steer(text="PAUSE: ask first")
    other = cloned(project)
    api = other.api()
    assert "ask first" not in other.api("agent").resume()["briefing"]
    assert api.status()["steering_state"] == "running"
    api.trust(yes=True)
    assert "ask first" in other.api("agent").resume()["briefing"]
    assert api.status()["steering_state"] == "paused"
    exchange(project, other)
    assert waiting(api) == waiting(wp) == []


def test_a_tracked_live_file_is_inert_until_trusted(project, wp):
    project.write(".waypost/live.md", "PAUSE\n")
    project.git("add", "-f", ".waypost/live.md")
    api = cloned(project).api()
    assert (waiting(api), api.status()["steering_state"]) == (["PAUSE"], "running")
    api.trust(yes=True)
    assert (waiting(api), api.status()["steering_state"]) == ([], "paused")


def test_tracked_settings_need_trust_by_content(project, wp):
    add_tasks(wp, "a", "b", check="true")
    project.write(".waypost/config.toml", 'check_wrapper = "env"\n')
    assert waiting(wp) == []
    project.commit()
    refused(project, wp.task_done, id="a")
    wp.trust(yes=True)
    wp.task_done(id="a")
    project.write(".waypost/config.toml", 'check_wrapper = "env"\nbrowser_command = "browse"\n')
    project.commit()
    assert "browse" in project.cli("loop", *scripted(), code=3).stdout
    assert calls() == []


def commit_local(project):
    project.git("add", "-f", ".waypost/local")
    project.git("commit", "-qm", "Everything")


def test_a_tracked_local_folder_counts_as_shared(project, wp):
    add_tasks(wp, "a", check=MARK)
    wp.task_done(id="a")
    (Path.home() / "ran").unlink()
    wp.close()
    commit_local(project)
    other = clone(project, "other")
    assert "Git tracks" in other.cli("status").stderr
    api = other.api()
    assert (api.show(id="a")["proof"], waiting(api)) == ("unverified", [MARK])
    assert not api.verify(all=True)["ok"] and not ran()
    api.trust(yes=True)
    assert api.verify()["ok"] and api.validate()["ok"]
    assert other.git("status", "--porcelain") == ""


def test_a_journal_that_a_pull_brings_is_not_believed_and_loses_us_nothing(project, wp):
    other = cloned(project)
    api = other.api()
    api.task_add(title="Mine", id="mine", check="true")
    add_tasks(wp, "a", check=MARK)
    wp.close()
    commit_local(project)
    pull(other, project)
    assert waiting(api) == [MARK]
    assert api.task_done(id="mine")["status"] == "accepted"


def test_a_result_that_a_pull_brings_is_not_believed(project, wp):
    other = cloned(project)
    api = other.api()
    api.task_add(title="Mine", id="a", check="false")
    slot = {"keeper": "", "fingerprint": Tree(Paths(str(other.root))).fingerprint(), "log": "x"}
    result = {"exit_code": 0, "timed_out": False, "seconds": 0.0, "output": "", "output_hash": ""}
    name = f".waypost/local/checks/{digest_of(str(other.root), 'false')}"
    project.write(name, f"{json.dumps(slot)}\n{json.dumps(result)}\n")
    project.git("add", "-f", name)
    project.commit()
    pull(other, project)
    with pytest.raises(WaypostError, match="failed"):
        api.task_done(id="a")
