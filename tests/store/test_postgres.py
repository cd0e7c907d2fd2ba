"""Clones that share a workspace through PostgreSQL: joining, moving, and staying the same."""

import shutil
import time
import tomllib

import pytest
from support.databases import URL, clone, given, replica, repository
from support.postgres_server import sql
from support.stores import add, holders, ids, journal_of

from waypost import WaypostError
from waypost.store.local import LocalStore
from waypost.store.postgres import naming
from waypost.store.postgres.connection import Connection
from waypost.store.workspace import Workspace

pytestmark = pytest.mark.usefixtures("database")


def stored(database) -> list[bytes]:
    return [row[0] for row in sql(database, "SELECT line FROM waypost_journal ORDER BY seq")]


def name_of(project) -> str:
    return tomllib.loads((project.root / ".waypost/config.toml").read_text())["workspace"]


def refusal(call, **arguments) -> WaypostError:
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    return caught.value


def test_a_clone_joins_unasked_and_each_sees_the_others_writes(project, wp, database, monkeypatch):
    monkeypatch.setattr("waypost.store.postgres.database.PAGE", 2)
    add(wp, "a", "b", "c", "d", "e")
    other = clone(project)
    assert other.json("task", "take", "a", "--as", "bob")["id"] == "a"
    assert "bob" in str(refusal(project.api("ann").task_take, id="a"))
    add(wp, "zebra")
    assert [hit["id"] for hit in other.api().search(query="zebra")["items"]] == ["zebra"]
    assert replica(project) == replica(other) == stored(database)


def test_a_clone_without_the_setting_is_known_by_its_remote(project, wp):
    add(wp, "a")
    assert ids(clone(project, commit=False).api()) == ["a"]


def test_one_repository_has_one_address_however_it_is_spelled(project):
    place = Workspace.open(str(project.root)).paths
    spellings = [
        "https://me:secret@Example.invalid/team/app.git",
        "ssh://git@example.invalid:22/team/app",
        "git@example.invalid:team/app.git/",
    ]
    assert {naming._address(place, url) for url in spellings} == {"example.invalid/team/app"}


def test_unrelated_repositories_never_share_a_workspace(project, wp):
    add(wp, "a")
    second, third = repository(project, "second"), repository(project, "third")
    second.api().mission_start(goal="Something else")
    assert ids(second.api()) == []
    third.write(".waypost/config.toml", f'workspace = "{name_of(project)}"\n')
    assert refusal(third.api().init).code == "other_project"
    second.api().store_disconnect()
    assert refusal(second.api().store_connect, name=name_of(project)).code == "other_project"
    assert len(wp.mission_list()["items"]) == 1


def test_the_variable_names_another_workspace_than_the_setting(project, wp, monkeypatch):
    other = clone(project)
    monkeypatch.setenv("WAYPOST_WORKSPACE", "trial")
    assert "no workspace trial" in str(refusal(other.api().task_list))
    assert other.api().init()["created"]
    assert name_of(other) == name_of(project)
    assert refusal(wp.status).code == "other_workspace"
    monkeypatch.setenv("WAYPOST_WORKSPACE", "no good")
    assert "cannot name" in str(refusal(clone(project, "third").api().init))


def test_a_workspace_moves_there_and_back_whole(project, database, skip_minutes):
    project.write(".waypost/config.toml", "# Ours.\ncheck_wrapper = 'env'\n")
    with given(""):
        local = project.api("ann")
        local.mission_start(goal="Ship the thing")
        add(local, "a")
        local.task_take(id="a", lease="30m")
    skip_minutes(20)
    assert "this workspace is local" in project.api("ann").status()["notices"][0]
    skip_minutes(20)
    before = replica(project)
    assert "notices" not in project.api().store_connect(name="ours")
    assert stored(database) == before
    settings = (project.root / ".waypost/config.toml").read_text()
    assert settings == "# Ours.\ncheck_wrapper = 'env'\nworkspace = \"ours\"\n"
    assert refusal(local.status).code == "database_unset"  # it was opened before the move
    other = clone(project).api()
    add(other, "b")
    assert other.show(id="a")["status"] == "active"
    project.api().store_disconnect()
    assert replica(project) == stored(database)
    assert local.show(id="a")["status"] == "active"
    add(local, "apart")
    add(other, "c")
    assert ids(other) == ["a", "b", "c"]
    project.api().store_connect()
    assert sorted(ids(other)) == ["a", "apart", "b", "c"]
    assert replica(project) == stored(database)
    assert other.validate()["ok"]


def test_a_connected_clone_never_forks_in_silence(project, wp, postgres):
    add(wp, "a")
    shutil.rmtree(project.root / ".waypost")
    with given(""):
        assert refusal(project.api().task_add, title="Lost").code == "database_unset"
        assert "database_unset" in [
            problem["code"] for problem in project.api().doctor()["problems"]
        ]
    with given(postgres.new_database()):
        assert refusal(project.api().task_add, title="Lost").code == "workspace_missing"
    with given(""):
        assert "--force" in refusal(project.api().store_disconnect).hint
        project.api().store_disconnect(force=True)
        assert ids(project.api()) == ["a"]


def test_a_binding_that_git_brings_connects_nothing(project):
    project.write(".waypost/local/database", "0123456789abcdef theirs\n")
    project.commit()
    project.api().mission_start(goal="Ours")
    assert not Workspace.open(str(project.root)).paths.is_connected()


def test_work_done_apart_is_checked_for_clashes_when_it_is_united(project, wp):
    other = clone(project).api()
    other.status()
    other.store_disconnect()
    add(wp, "twin")
    add(other, "twin")
    other.store_connect()
    assert "twin~" in project.cli("status").stdout


def test_shared_files_are_taken_in_once_for_all_and_stay_untrusted(project, wp, database):
    wp.share()
    laptop = clone(project, "laptop")
    with given(""):
        laptop.api().task_add(title="From afar", id="far", check="echo stranger")
        laptop.api().share()
    second = clone(project)
    second.api().status()
    laptop.commit()
    for copy in (project, second):
        copy.git("pull", "-q", "--no-rebase", laptop.root, "main")
    assert ids(wp) == ["far"]
    count = len(stored(database))
    assert refusal(second.api().task_done, id="far").code == "untrusted"
    assert sum(b"From afar" in line for line in stored(database)[:count]) == 1


def test_an_imported_command_is_untrusted_in_every_clone(project, wp, tmp_path):
    backup = str(tmp_path / "backup.jsonl")
    with given(""):
        stranger = repository(project, "stranger").api()
        stranger.mission_start(goal="Theirs", id="theirs")
        stranger.task_add(title="From afar", id="far", check="echo stranger")
        stranger.export(output=backup)
    project.cli("import", backup)
    for copy in (project, clone(project)):
        refused = copy.json("task", "done", "far", "--mission", "theirs", code=None)
        assert refused["error"]["code"] == "untrusted"


def test_any_clone_can_fill_a_new_database_for_all(project, wp, postgres):
    other = clone(project)
    add(other.api(), "only-here")
    with given(postgres.new_database()):
        project.api().store_connect()
        assert ids(other.api()) == ids(project.api()) == ["only-here"]


def test_a_restored_database_gets_back_what_a_clone_still_has(project, wp, database):
    other = clone(project).api()
    other.status()
    backup = len(stored(database))
    add(wp, "lost")
    sql(database, "DELETE FROM waypost_journal WHERE seq > %s", backup)
    add(other, "later")
    assert "1 write" in wp.status()["notices"][0]
    assert sorted(ids(other)) == sorted(ids(wp)) == ["later", "lost"]
    assert wp.validate()["ok"]


def test_a_redaction_reaches_the_database_and_every_clone(project, wp, database):
    wp.note_add(kind="decision", text="The door code is swordfish")
    other = clone(project)
    other.api().status()
    other.write(".waypost/local/logs/run.log", "It said: The door code is swordfish\n")
    wp.redact(text="swordfish")
    assert b"swordfish" not in b"".join(stored(database))
    assert other.api().validate()["ok"]
    assert holders(other, "swordfish") == holders(project, "swordfish") == []


def test_a_reset_reaches_every_clone_which_archives_what_it_had(project, wp, database):
    other = clone(project)
    add(other.api(), "old-work")
    wp.reset(purge=True)
    assert len(stored(database)) == 1
    assert holders(project, "old-work") == []
    listed = other.api().mission_list()
    assert listed["items"] == []
    assert "archived" in listed["notices"][0]
    assert ["archive" in path for path in holders(other, "old-work")] == [True]


@pytest.mark.parametrize("harm", ["garbled", "cut", "gone"])
def test_a_harmed_replica_is_made_whole_from_the_database(project, wp, database, harm):
    add(wp, "a", "b")
    before, path = stored(database), journal_of(project)
    if harm == "gone":
        path.unlink()
        (project.root / ".git/waypost/journal.jsonl").unlink()
    else:
        text = path.read_bytes()
        path.write_bytes(text[:-900] if harm == "cut" else text.replace(b"Task a", b"Task x"))
    assert ids(project.api()) == ["a", "b"]
    assert replica(project) == stored(database) == before


def test_a_damaged_row_is_reported_until_its_loss_is_accepted(project, wp, database):
    add(wp, "a", "b")
    wp.close()
    other = clone(project).api()
    garble = "UPDATE waypost_journal SET line = 'x' || line WHERE position('Task a' IN line) > 0"
    sql(database, garble)
    assert not other.validate()["ok"]
    add(other, "c")
    assert other.validate(repair=True)["ok"]
    assert ids(other) == ["b", "c"]
    assert sorted(ids(wp)) == sorted(ids(other)) == ["a", "b", "c"]  # this clone still had it


def test_leases_go_by_the_databases_clock(project, wp, monkeypatch):
    add(wp, "a")
    project.api("ann").task_take(id="a")
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 86_400)
    ws = Workspace.open(str(clone(project).root))
    ws.store.refresh()
    assert abs(ws.store.now() - true_time()) < 60 < LocalStore.now(ws.store) - true_time()
    assert project.api("bob").show(id="a")["status"] == "active"


def test_agents_cannot_move_a_workspace_and_checks_get_no_url(project, wp, monkeypatch):
    wp.task_add(title="Look", id="a", check=f'test -z "${URL}"')
    assert wp.task_done(id="a")["status"] == "accepted"
    monkeypatch.setenv("WAYPOST_RUN", "r-1")
    assert refusal(project.api().store_disconnect, force=True).code == "not_your_role"
    assert refusal(project.api().store_connect).code == "not_your_role"


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_the_encoding_of_the_database_does_not_matter(project, postgres, encoding):
    name = encoding.lower()
    sql(postgres.url(), f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    with given(f"{postgres.url()}?dbname={name}"):
        project.api().mission_start(goal="Ship the thing")
        project.api().task_add(title="Café 漢字", id="a")
        assert clone(project).api().show(id="a")["title"] == "Café 漢字"


def test_nor_does_the_encoding_that_the_client_is_set_to(project, wp, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "SQL_ASCII")
    add(wp, "a")
    assert ids(clone(project).api()) == ["a"]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (":horse@localhost/db?sslmode=require&schema=public", "not know the parameter 'schema'"),
        (":horse@localhost/db?pgbouncer", "not know the parameter 'pgbouncer'"),
        (":horse@localhost/db?options=-csearch_path=x", "The parameter options in"),
        ("@localhost/db?password=horse%zz", "The parameter password in"),
        ("@localhost/db?password=a&horse=b", "a bad parameter after password"),
        (":a/b?horse=c@localhost/db", "not a PostgreSQL URL"),
    ],
)
def test_a_bad_parameter_is_named_unless_it_may_be_part_of_the_password(ending, cause):
    error = refusal(Connection(f"postgresql://me{ending}").prepare)
    assert error.code == "bad_database_url" and cause in error.message and "horse" not in str(error)
