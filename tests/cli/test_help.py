"""The first screen, and Tab in real shells."""

import re
import subprocess
from pathlib import Path

import pytest
from support.real_hosts import outer
from support.scripted_agent import wait_until

from waypost import commands

STARTS = {
    "bash": ("--norc", 'eval "$(waypost completion bash)"'),
    "zsh": ("-f", 'autoload compinit; compinit -u; eval "$(waypost completion zsh)"'),
    "fish": ("--no-config", "waypost completion fish | source"),
}


def test_the_first_screen_fits_and_the_rest_is_one_command_away(folder):
    rows = folder.cli("--help").stdout.splitlines()
    assert len(rows) <= 40 and max(map(len, rows)) <= 80
    named = [row.split()[0] for row in rows if re.match(r"  (?!waypost)\w", row)]
    assert named[0] == "loop" and set(named) <= set(commands.TABLE)
    everything = folder.cli("help", "all").stdout
    assert all(f"\n  {name} " in everything for name in commands.TABLE)
    assert "--check CMD" in folder.cli("help", "task", "add").stdout
    assert "waypost status" in folder.cli("help", "statsu", code=2).stderr


@pytest.mark.parametrize("shell", STARTS)
def test_tab_completes_commands_flags_jobs_and_files(project, wp, shell):
    wp.mission_start(goal="Another", id="nightly")
    flag, start = STARTS[shell]

    def tmux(*args):
        command = [outer("tmux"), "-S", Path.home() / "tmux", *args]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True).stdout

    def type_until(keys, expected):
        tmux("send-keys", *keys)
        wait_until(lambda: expected in tmux("capture-pane", "-p"), f"it shows {expected}")

    tmux("new-session", "-d", "-x", "200", f"{outer(shell)} {flag}")
    try:
        type_until([f"{start}; echo Re''ady", "Enter"], "Ready")
        type_until(["waypost wat", "Tab", "nig", "Tab"], "waypost watch nightly")
        type_until(
            ["C-u", "waypost loop --deta", "Tab", "--spec READ", "Tab"], "ch --spec README.md"
        )
    finally:
        tmux("kill-server")
