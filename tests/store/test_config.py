"""The project's settings, and the wrapper around checks."""

import os
import subprocess

import pytest

from waypost.checks import launch
from waypost.store import config
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError

FILE = ".waypost/config.toml"
WRAPPER = "env WRAPPED=是"
SETTING = f'# Settings\ncheck_wrapper = "{WRAPPER}"\n'


@pytest.fixture
def ws(project):
    return Workspace.open(str(project.root))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_however_the_file_was_saved(project, ws, encoding, newline):
    project.write(FILE, "")
    assert launch.in_wrapper(ws, "true") == "true"
    (project.root / FILE).write_bytes(SETTING.replace("\n", newline).encode(encoding))
    assert config.of(ws.paths).check_wrapper == WRAPPER


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("check_wraper = 'x'", "line 2: there is no setting 'check_wraper'"),
        ("[loop]\ncheck_wrapper = 'x'", "line 2: there is no setting 'loop'"),
        ("check_wrapper = ['x']", "line 2: check_wrapper must be a string"),
        ("check_wrapper = x", "not valid TOML.*line 2"),
        ("check_wrapper = 'a'\ncheck_wrapper = 'b'", "not valid TOML.*line 3"),
        ('check_wrapper = "a \'b"', "line 2: .*unclosed quote"),
        ('check_wrapper = "a\\u0000"', "NUL"),
        ("check_wrapper = 'jail\xa0--'", "line 2: .*no-break space"),
        ("check_wrapper\xa0= 'jail'", "line 2.*no-break space"),
        ("check_wrapper = 'jail # why'", "one command, but holds '#'"),
        ("check_wrapper = 'jail; '", "one command, but holds ';'"),
        ("check_wrapper = 'true || jail'", "one command"),
        ('check_wrapper = "jail\\nx"', "one command"),
        (
            f"check_wrapper = 'env T=ghp_{'a1' * 18}'",
            "line 2: check_wrapper seems to hold a secret",
        ),
    ],
)
def test_a_fault_gives_its_place_and_cause(project, ws, text, words):
    project.write(FILE, f"# Settings\n{text}\n")
    with pytest.raises(WaypostError, match=rf"config\.toml.*{words}"):
        launch.in_wrapper(ws, "true")


def test_the_whole_command_runs_inside_the_wrapper(project, ws):
    project.write(FILE, """check_wrapper = 'env "A=x; #y" B="$HOME"'""")
    command = launch.in_wrapper(ws, "true; echo \"$A\" 'it'\\''s' $B # a comment")
    said = subprocess.check_output(command, shell=True, text=True, env={"HOME": "/h"})
    assert said == "x; #y it's /h\n"


def test_checks_are_wrapped_and_recorded_as_written(project, wp):
    wp.task_add(title="A", id="a", check='test -n "$WRAPPED"')
    project.cli("task", "done", "a", code=1)
    project.write(FILE, SETTING)
    assert "env WRAPPED" not in project.cli("task", "done", "a").stdout


def test_a_pin_outlasts_edits_in_every_worktree_and_in_the_agent(project, wp, ws):
    project.write(FILE, SETTING)
    worktree = project.root / ".waypost" / "local" / "worktrees" / "1"
    project.git("worktree", "add", "--detach", str(worktree))
    other = Workspace.open(str(worktree))
    assert launch.in_wrapper(other, "x") == f"{WRAPPER} sh -c x"

    assert config.pin(ws.paths).check_wrapper == WRAPPER
    project.write(FILE, "check_wrapper = 'true'")  # this would pass any check
    assert launch.in_wrapper(ws, "x") == launch.wrapped(other, "x") == f"{WRAPPER} sh -c x"
    wp.task_add(title="A", id="a", check='echo "[$WRAPPED$WAYPOST_CHECK_WRAPPER]"; false')
    variables = config.handed_down(ws.paths.local)
    done = project.cli("task", "done", "a", env=os.environ | variables, code=1)
    assert "[是]" in done.stdout + done.stderr
