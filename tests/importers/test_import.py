"""Importing a feature list into a workspace."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from waypost import WaypostError
from waypost.importers.registry import read_plans

FEATURES = [
    {
        "id": "login",
        "description": "Log in",
        "steps": ["Open /login"],
        "passes": True,
        "owner": "x",
    },
    {"id": "logout", "description": "Log out", "depends_on": ["cart"], "passes": False},
    {"id": "cart", "description": "Fill the cart", "check": "touch ran", "passes": False},
    {"id": "fax", "description": "Send a fax", "status": "removed"},
]


def write(project, features):
    return str(project.write("feature_list.json", json.dumps(features)))


def test_it_keeps_ids_order_criteria_and_unknown_fields(project):
    path = write(project, FEATURES)
    assert "4 tasks, 1 marked done (unverified)" in project.cli("import", ".").stdout
    api = project.api()
    tasks = {task["id"]: task for task in api.task_list()["items"]}
    assert [(task["id"], task["status"], task["proof"]) for task in tasks.values()] == [
        ("login", "accepted", "unverified"),
        ("logout", "open", None),
        ("cart", "open", None),
        ("fax", "dropped", None),
    ]
    assert (tasks["login"]["accept"], tasks["login"]["extra"]) == (["Open /login"], {"owner": "x"})
    assert tasks["cart"]["check"] == "", "a file's text is never a command"
    assert api.task_take()["id"] == "cart"
    with open(path) as file:
        assert json.load(file) == FEATURES


def test_repeating_it_picks_up_changes_but_undoes_no_progress(project):
    api = project.api()
    first = api.import_(path=write(project, FEATURES))
    assert api.import_(path=write(project, FEATURES))["added"] == 0
    api.task_take(id="cart")
    edited = [{**feature, "description": "Reworded"} for feature in FEATURES]
    again = api.import_(path=write(project, [{"description": "New"}, *edited]))
    assert (again["id"], again["added"], again["updated"]) == (first["id"], 1, 4)
    assert (api.show(id="cart")["status"], api.show(id="logout")["title"]) == ("active", "Reworded")


def test_it_fills_a_mission_with_no_plan_and_leaves_a_planned_one_alone(project, wp):
    assert wp.import_(path=write(project, FEATURES))["id"] == "m"
    other = str(project.write("other.json", json.dumps([{"description": "One", "passes": False}])))
    assert wp.import_(path=other)["id"] != "m"
    assert wp.mission_show(id="m")["tasks"]["total"] == 4


def test_a_refused_file_leaves_no_workspace(project):
    with pytest.raises(WaypostError, match="feature_list"):
        project.api().import_(path=write(project, ["width", "height"]))
    assert not (project.root / ".waypost").exists()


def test_a_secret_in_the_file_is_masked(project):
    secret = "ghp_" + "a1B2" * 9
    feature = {"description": f"Use {secret}", "passes": False, "notes": {"deep": [secret]}}
    project.api().import_(
        path=write(project, {"project": secret, "x": secret, "features": [feature]})
    )
    assert secret not in (project.local / "journal.jsonl").read_text()


def tasks(api):
    return {task["id"]: task for task in api.task_list(limit=0)["items"]}


def changes(reply):
    return reply["added"], reply["updated"], reply["vanished"]


def test_each_field_follows_the_file_until_waypost_changes_it(project):
    api = project.api()
    feature = {"id": "a", "title": "Old", "steps": ["One"], "priority": "low", "passes": False}
    api.import_(path=write(project, [feature, {**feature, "id": "b", "title": "Other"}]))
    api.task_edit(id="a", priority=9)
    api.task_take(id="a")
    edited = {**feature, "title": "New", "priority": "high", "passes": True}
    reply = api.import_(path=write(project, [edited, {**edited, "id": "b"}]))
    a, b = tasks(api).values()
    assert (a["title"], a["priority"], a["status"], a["holder"]) == ("New", 9, "active", "person")
    assert (b["title"], b["priority"], b["status"]) == ("New", 1, "accepted")
    assert "a (acceptance, priority, status)" in reply["warnings"][0]


def test_only_untouched_open_work_vanishes_and_it_can_return(project):
    api = project.api()
    api.import_(path=write(project, FEATURES))
    api.task_take(id="cart")
    assert changes(api.import_(path=write(project, []))) == (0, 0, 1)
    statuses = [task["status"] for task in tasks(api).values()]
    assert statuses == ["accepted", "dropped", "active", "dropped"]
    assert changes(api.import_(path=write(project, FEATURES))) == (0, 1, 0)
    assert api.show(id="logout")["status"] == "open"


def test_a_reworded_entry_with_no_id_stays_one_task(project):
    api = project.api()
    feature = {"description": "Log in", "steps": ["Open /login"], "passes": False}
    api.import_(path=write(project, [feature]))
    path = write(project, [{**feature, "description": "Sign on"}])
    assert [changes(api.import_(path=path)) for _ in range(2)] == [(0, 1, 0), (0, 0, 0)]


def test_another_path_the_folder_a_copy_or_a_move_adds_nothing(project):
    api = project.api()
    log = project.write("claude-progress.txt", "Tried the zebra cache.\nNext: the cart\n")
    api.import_(path=str(log))
    path = write(project, FEATURES)
    first = api.import_(path=str(project.root))
    assert first["added"] == len(FEATURES)
    assert "Next: the cart" in api.resume()["briefing"], "the log has joined its plan"
    (project.root / "link.json").symlink_to(path)
    shutil.copy(path, project.root / "copy.json")
    for name in ("link.json", "copy.json", "claude-progress.txt", "."):
        assert changes(project.json("import", name)) == (0, 0, 0)
    os.remove(path)
    moved = project.write("docs/plan.json", json.dumps([*FEATURES, {"description": "One more"}]))
    again = api.import_(path=str(moved))
    assert (again["id"], again["added"], api.mission_list()["total"]) == (first["id"], 1, 1)
    assert api.search(query="zebra")["total"] == 1


def test_a_replaced_prd_is_a_new_mission_and_a_reused_id_a_new_task(project):
    def prd(*titles):
        stories = [{"id": f"US-{n}", "title": t, "passes": False} for n, t in enumerate(titles, 1)]
        return api.import_(path=str(project.write("prd.json", json.dumps({"stories": stories}))))

    api = project.api()
    first = prd("Log in", "Log out", "Reset a password", "Sign up")
    api.task_take(id="US-3")
    assert changes(prd("Log in by mail", "Log out", "Draw a chart", "Sign up")) == (1, 1, 0)
    assert changes(prd("Log in by mail", "Log out", "Draw a chart", "Sign up")) == (0, 0, 0)
    assert [(task["title"], task["status"]) for task in tasks(api).values()][2:] == [
        ("Reset a password", "active"),
        ("Sign up", "open"),
        ("Draw a chart", "open"),
    ]
    assert prd("Pay by card", "Refund")["id"] != first["id"]
    assert list(tasks(api)) == ["US-1", "US-2"]
    assert api.mission_show(id=first["id"])["tasks"]["total"] == 5


def test_the_tag_with_work_becomes_current_until_the_user_chooses(project):
    def tag(status):
        return {"tasks": [{"id": 1, "title": "One", "status": status}]}

    api = project.api()
    path = project.write("tasks.json", json.dumps({"master": tag("done"), "next": tag("pending")}))
    assert api.import_(path=str(path))["id"] == "next"
    api.mission_switch(id="master")
    assert api.import_(path=str(path))["id"] == "master"


def test_unknown_fields_and_history_are_shown_and_found(project):
    issue = {"id": "a", "title": "One", "status": "open", "issue_type": "bug"}
    issue |= {"labels": ["walrus"], "comments": [{"text": "narwhal"}]}
    api = project.api()
    api.import_(path=str(project.write("issues.jsonl", json.dumps(issue))))
    assert api.show(id="a")["extra"]["history"] == [{"text": "narwhal"}]
    for word in ("walrus", "narwhal"):
        assert [hit["id"] for hit in api.search(query=word)["items"]] == ["a"]


def test_a_redacted_text_does_not_come_back(project):
    api = project.api()
    api.import_(path=write(project, [{"id": "a", "title": "Call 555-0199", "passes": False}]))
    api.redact(id="a")
    api.import_(path=write(project, [{"id": "a", "title": "Call 555-0199", "passes": True}]))
    assert b"555-0199" not in (project.local / "journal.jsonl").read_bytes()
    assert [task["status"] for task in tasks(api).values()] == ["accepted"]


def test_a_dry_run_says_the_same_and_writes_nothing(project):
    api, path = project.api(), write(project, FEATURES[1:])
    assert changes(api.import_(path=path, dry_run=True)) == (3, 0, 0)
    assert not (project.root / ".waypost").exists()
    api.import_(path=path)
    journal = (project.local / "journal.jsonl").read_bytes()
    path = write(project, [FEATURES[0], FEATURES[2]])
    rehearsed = api.import_(path=path, dry_run=True)
    assert (project.local / "journal.jsonl").read_bytes() == journal
    assert changes(rehearsed) == changes(api.import_(path=path)) == (1, 0, 1)


def test_a_cycle_with_waypost_s_own_order_undoes_the_whole_import(project):
    api = project.api()
    api.import_(path=write(project, FEATURES))
    api.task_add(title="Mine", id="mine", after=["logout"])
    api.task_edit(id="login", after=["mine"])
    before = tasks(api)
    with pytest.raises(WaypostError, match="cycle"):
        cart = {**FEATURES[2], "depends_on": ["login"]}
        api.import_(path=write(project, [{"title": "New"}, *FEATURES[:2], cart]))
    assert tasks(api) == before


def test_a_broken_or_unrelated_file_is_named_and_the_rest_of_a_folder_is_read(project):
    api = project.api()
    project.write("prd.json", '{"userStories": [')
    with pytest.raises(WaypostError, match=r"prd\.json, line 1"):
        api.import_(path=str(project.root))
    write(project, FEATURES)
    reply = api.import_(path=str(project.root), dry_run=True)
    assert reply["added"] == 4 and "prd.json, line 1" in reply["warnings"][0]
    for damaged in ({"passes": False}, "Log out"):
        project.write("prd.json", json.dumps({"stories": [FEATURES[0], damaged]}))
        reply = api.import_(path=str(project.root), dry_run=True)
        assert reply["added"] == 5 and "prd.json: left out: stories[1]" in reply["warnings"][0]
    project.write("prd.json", '{"stories": [{"title": "The Long Road", "author": "Nobody"}]}')
    reply = api.import_(path=str(project.root))
    assert reply["added"] == 4 and "prd.json" in reply["warnings"][0]


def test_a_dead_link_or_a_folder_with_a_plan_s_name_is_passed_over(folder):
    write(folder, FEATURES)
    folder.write("tasks.json/x")
    (folder.root / "plan.md").symlink_to("nowhere")
    plans, skipped = read_plans(str(folder.root))
    assert (len(plans), len(skipped)) == (1, 2)


@pytest.mark.parametrize(
    ("name", "text", "link"),
    [
        ("ledger.md", "# Task ledger\n## Plan\n- [ ] Go on", "digest-001.md"),
        (".cca-state/a/current-goal.md", "## Current Task\nGo on", ".cca-state/a/more.md"),
        (".cca-state/a/current-goal.md", "## Current Task\nGo on", ".cca-state/a/decisions.md"),
    ],
)
def test_a_link_beside_a_plan_brings_no_private_file_in(folder, name, text, link):
    folder.write(name, text)
    (folder.root / link).symlink_to(folder.write("diary", "- zebra"))
    (plan,), _ = read_plans(str(folder.root))
    assert "zebra" not in repr(plan)
    assert any("links are not followed" in warning for warning in plan.warnings)


LONG = "word " * 14_000
EXPORTED = "<!-- waypost export 1 -->\n# Mission `m`\n"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (f"## Decisions\n- {LONG}", "too_large"),
        (f"## Success criteria\n- {LONG}", "too_large"),
        (f"## Next step\n{LONG}", "too_large"),
        (f"{EXPORTED}## Done when\n- Check: `curl -u ghp_{'a1B2' * 9}`", "secret_in_command"),
    ],
    ids=["note", "criterion", "next step", "secret"],
)
def test_the_limits_hold_for_every_part_of_a_plan(folder, text, code):
    with pytest.raises(WaypostError, match=r"plan\.md") as caught:
        read_plans(str(folder.write("plan.md", f"{text}\n## Tasks\n- [ ] Go on")))
    assert caught.value.code == code


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
@pytest.mark.parametrize(
    ("ending", "code"),
    [("", "too_large"), (f'"{"x" * 70_000}"]', "too_large"), ("[" * 101 + "]" * 102, "too_deep")],
    ids=["file", "text", "depth"],
)
def test_input_past_a_limit_is_refused_in_less_memory_than_parsing_takes(folder, ending, code):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (250_000_000, 250_000_000))

    path = folder.write("plan.json", "[" + '{"id":[],"title":"ab"},' * 1_000_000 + ending)
    if not ending:
        os.truncate(path, 10**10)
    assert folder.json("import", path, code=1, preexec_fn=cap)["error"]["code"] == code
    assert not (folder.root / ".waypost").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_only_a_terminal_gets_a_progress_bar(project):
    path = write(project, FEATURES)
    screen, terminal = os.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    command = ["waypost", "import", path]
    subprocess.run(command, cwd=project.root, env=environment, stderr=terminal, check=True)
    drawn = os.read(screen, 65_536).decode()
    os.close(screen)
    os.close(terminal)
    assert "Importing" in drawn and "4/4" in drawn
    assert project.cli("import", path, env=environment).stderr == ""
