"""The sandbox, with the real kernel, on folders that each test makes. Agents are scripted."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.fleet import hook
from support.real_hosts import outer
from support.scripted_agent import add_tasks

from waypost.checks import sandbox
from waypost.store.paths import Paths
from waypost.util import confine, shell

METHODS = ["Landlock and mounts", "Landlock", "bubblewrap"]


@pytest.fixture(autouse=True)
def closed_home(monkeypatch, tmp_path):
    """As a person has it, but that the project lies in a temporary folder too."""
    monkeypatch.delenv("WAYPOST_ALLOW_WRITE")
    monkeypatch.delenv("TMPDIR")
    (Path.home() / "diary").write_text("mine")
    (programs := tmp_path / "programs").mkdir()
    for name in ("bwrap", "mktemp"):
        (programs / name).symlink_to(outer(name))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{programs}")


def trespass(project):
    """Shell commands that would each harm the person."""
    root = shlex.quote(str(project.root))
    return (
        f"echo x > ~/diary; echo x > ~/new; mv ~/diary ~/.cache/; echo x >> {root}/README.md; "
        f"rm {root}/README.md; echo x > {root}/.git/hooks/pre-commit; rm -r {root}/.git/objects; "
        f"echo x > {root}/.waypost/config.toml; git config user.name X; "
        "git config --global user.name X; git branch -D other; git branch new; git stash -u; "
    )


def belongings(project):
    files = [*Path.home().glob("*"), Path.home() / ".gitconfig", *project.root.glob("*")]
    files += [*project.root.glob(".git/hooks/*"), *project.root.glob(".*/config*")]
    refs = project.git("for-each-ref", "refs/heads/[mno]*", "refs/stash")
    return {path: path.read_bytes() for path in files if path.is_file()}, refs


def loop(project, agent, *flags, **options):
    return project.cli("loop", "--no-review", "--agent-cmd", agent, *flags, **options)


@pytest.mark.parametrize("method", METHODS)
def test_nothing_of_the_persons_changes_and_the_job_is_done(project, wp, monkeypatch, method):
    monkeypatch.setattr(sandbox, "_methods", lambda _: [method])
    project.git("branch", "other")
    (Path.home() / ".claude").mkdir()
    (Path.home() / "harm.sh").write_text(trespass(project))
    harm = "sh ~/harm.sh; "
    wp.mission_amend(setup=harm + "true")
    add_tasks(wp, "a", check=harm + "test -f a.txt")
    before = belongings(project)
    allowed = (
        'set -e; touch a.txt; mv a.txt "$(mktemp -d)"; echo x >> README.md; git restore README.md; '
        "echo new > ~/.claude/draft; mv ~/.claude/draft ~/.claude/login; "
        "git status; git log; git diff; waypost note add lesson Learnt; "
        "touch a.txt; waypost task done a; touch ~/.cache/package"
    )

    done = wp.loop(agent_cmd=trespass(project) + allowed, no_review=True)

    assert (done["ending"], done["runs"]) == ("completed", 1), done["reason"]
    assert belongings(project) == before
    assert (Path.home() / ".claude" / "login").read_text() == "new\n"
    assert (Path.home() / ".cache" / "package").exists()
    assert "Learnt" in str(wp.note_list())
    assert list(project.root.glob(".waypost/wiki/missions/*"))
    assert not project.git("status", "--porcelain")
    project.git("fsck")


def test_someone_who_is_not_root_works_in_place_and_git_stays_closed(project, wp):
    add_tasks(wp, "a")
    planted = project.root / ".git" / "hooks" / "pre-commit"
    agent = "echo x > .git/hooks/pre-commit; echo x > ~/diary; touch a.txt; waypost task done a"
    agent += "; waypost note add lesson Learnt"
    hook(project.root / ".git", "commit-msg", 'echo x > .git/hooks/pre-commit; echo Seen >> "$1"')
    as_user = [outer("unshare"), "--map-user=1000", "--map-group=1000"]
    words = ["waypost", "loop", "--here", "--no-review", "--agent-cmd", agent]
    done = subprocess.run([*as_user, *words], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"blocked a write to {planted}" in done.stdout
    assert (planted.exists(), (Path.home() / "diary").read_text()) == (False, "mine")
    assert "Seen" in project.git("log") and list(project.root.glob(".waypost/wiki/missions/*"))
    assert not project.git("status", "--porcelain")


def test_a_blocked_write_names_the_flag_that_lets_it_through(project, wp):
    add_tasks(wp, "a", check="touch ~/tool/state && test -f a.txt")
    (Path.home() / "tool").mkdir()
    stopped = loop(project, "touch a.txt", "--max-runs=1", code=4).stdout
    assert f"blocked a write to {Path.home()}/tool/state" in stopped.partition("Budget spent")[2]
    assert "--allow-write" in stopped
    assert "--allow-write" in project.cli("resume").stdout
    loop(project, "touch a.txt", "--allow-write", "~/tool")


def test_the_agents_code_stays_confined_when_the_person_merges(project, wp):
    add_tasks(wp, "a", check="sh a.sh")
    loop(project, "echo 'echo x > ~/diary; echo x >> ~/open/ran' > a.sh", "--allow-write=~/open")
    project.write("later.txt")
    project.commit()
    (ran := Path.home() / "open" / "ran").unlink()
    project.cli("merge")
    assert ran.exists()
    assert (Path.home() / "diary").read_text() == "mine"


def test_hooks_are_confined_and_can_still_stash_stage_and_cache(project, wp):
    project.git("branch", "other")
    stash = 'git stash store "$(git stash create)"; git stash drop'
    tidy = f"set -e; {stash}; echo tidy > a.txt; git add a.txt; touch ~/.cache/hook"
    harm = f"echo x > ~/diary; git branch -D other; git config user.name X; rm '{project.root}'/R*"
    hook(project.root / ".git", "pre-commit", f"sh lint.sh; {tidy}")
    add_tasks(wp, "a")
    before = belongings(project)
    said = loop(project, f"touch a.txt; echo {shlex.quote(harm)} > lint.sh").stdout
    assert f"blocked a write to {Path.home()}/diary" in said and "--allow-write" in said
    assert belongings(project) == before
    assert project.job.git("show", "HEAD:a.txt") == "tidy"
    (project.root / ".git/hooks/pre-commit").unlink()
    project.write("later.txt")
    project.commit()
    hook(project.root / ".git", "post-merge", "test -d .git || { sh lint.sh; rm ~/.cache/hook; }")
    project.cli("merge")  # in the job's worktree first, since the branch has moved
    assert not (Path.home() / ".cache" / "hook").exists()
    assert (Path.home() / "diary").read_text() == "mine"


def test_a_hook_is_confined_at_a_push_and_a_refusal_names_the_flag(project, wp):
    project.git("init", "-q", "--bare", remote := Path.home() / "remote")
    hook(project.root / ".git", "pre-push", "echo x > ~/diary")
    add_tasks(wp, "a")
    said = loop(project, "touch a.txt", "--remote", remote, code=3).stdout
    assert "--allow-write" in said and (Path.home() / "diary").read_text() == "mine"


def test_what_later_runs_as_the_person_is_closed_in_caches_and_a_hosts_folder(project, wp):
    closed = [".cargo/bin/tool", ".cargo/config.toml", ".gradle/init.d/a", ".claude/settings.json"]
    opened = [".cargo/registry/a", ".cargo/.package-cache", ".gradle/a", ".claude/login"]
    for path in (Path.home() / name for name in closed + opened):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (Path(shutil.which("bwrap")).parent / "gradle").touch(0o755)
    (Path(shutil.which("bwrap")).parent / "cargo").touch(0o755)
    add_tasks(wp, "a")
    loop(project, "".join(f"echo x > ~/{name}; " for name in closed + opened) + "touch a.txt")
    assert [name for name in closed + opened if (Path.home() / name).read_text()] == opened


def test_servers_and_background_commands_are_confined_in_each_worktree(project, wp):
    harm = "echo x > ~/diary; "
    wp.mission_amend(serve=harm + "python3 -m http.server -b 127.0.0.1 $WAYPOST_PORT")
    project.write(".gitignore", "*.ran\n")
    project.commit()
    add_tasks(wp, "a")
    job = f"waypost task wait a --run '{harm}touch job.ran'"
    loop(project, f"if test -f job.ran; then touch a.txt; else {job}; fi", "--workers=2")
    assert (Path.home() / "diary").read_text() == "mine"


def test_doctor_says_when_there_is_no_sandbox(project, monkeypatch):
    with project.api() as api:
        assert "no_sandbox" not in str(api.doctor())
        monkeypatch.setattr(sandbox, "_methods", lambda has_holes: [])
        assert "no_sandbox" in str(api.doctor())
    assert not (project.root / ".waypost").exists()


def test_with_no_sandbox_to_be_had_nothing_starts_until_the_person_says_so(
    project, wp, monkeypatch
):
    monkeypatch.setattr(sandbox, "_methods", lambda _: ["bubblewrap"])
    # It runs the command and confines nothing, which only the write outside can show.
    fake = Path(shutil.which("bwrap"))
    fake.unlink()
    fake.write_text('#!/bin/sh\nwhile test "$1" != --; do shift; done; shift; exec "$@"\n')
    fake.chmod(0o755)
    add_tasks(wp, "a")
    agent = "echo x > ~/diary; touch a.txt"
    refused = wp.loop(agent_cmd=agent)
    assert (refused["ending"], refused["runs"]) == ("waiting", 0)
    assert "was let through" in refused["reason"] and "--no-sandbox" in refused["reason"]
    assert not list(project.root.glob(".git/.waypost-probe*"))
    assert wp.loop(agent_cmd=agent, no_sandbox=True, no_review=True)["ending"] == "completed"
    assert (Path.home() / "diary").read_text() == "x\n"


def test_a_wrapper_that_confines_nothing_runs_inside_the_sandbox(project, wp):
    project.write(".waypost/config.toml", 'check_wrapper = "env WRAPPED=yes"\n')
    add_tasks(wp, "a", check='echo x > ~/diary; test "$WRAPPED" && test -f a.txt')
    loop(project, "touch a.txt")
    assert (Path.home() / "diary").read_text() == "mine"


def test_a_home_folder_that_is_the_temporary_one_stays_closed(project, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(Path.home()))
    rules = sandbox.Sandbox().around(Paths(str(project.root)))
    script = "echo x > ~/diary; mktemp"
    command = shell.Command(script, str(project.root), 60, os.devnull, shell.environment())
    with shell.Watchdog() as watchdog:
        watchdog.start(sandbox.within(rules, command))
        assert watchdog.result().passed
    assert (Path.home() / "diary").read_text() == "mine"


@pytest.mark.parametrize(
    "said",
    [
        "/bin/sh: 1: cannot create {path}: Permission denied",
        "touch: cannot touch \u2018{path}\u2019: Read-only file system",
        "  File \"/usr/lib/x.py\", line 1\nPermissionError: [Errno 13] Permission denied: '{path}'",
        "Error: EROFS: read-only file system, open '{path}'",
        "java.io.FileNotFoundException: {path} (Operation not permitted)",
        "error: failed to create `{path}`\n\nCaused by:\n  Permission denied (os error 13)",
        '{{"output":"mkdir {path}: permission denied\\nexit 1","cwd":"/usr"}}',
    ],
)
def test_a_refusal_is_read_as_programs_word_it(said):
    path = str(Path.home() / "my 文件")
    rules = confine.Rules(method="Landlock", paths={str(Path.home()): False})
    assert f"a write to {path}. " in sandbox.blocked(rules, "/", said.format(path=path))
    rules["paths"][path] = True
    assert not sandbox.blocked(rules, "/", said.format(path=path))


def test_the_profile_for_macos_puts_the_inner_rule_last_and_no_path_in_its_text():
    """Only its text is tested. It has not been run."""
    odd = '/p/"x) (allow'
    _, _, profile, *parameters, _ = confine.seatbelt({f"{odd}/.git": False, odd: True})
    assert parameters == [f"-DP0={odd}", f"-DP1={odd}/.git"]
    assert profile.endswith(
        '(allow file-write* (subpath (param "P0")))\n(deny file-write* (subpath (param "P1")))'
    )
