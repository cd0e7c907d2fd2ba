"""Ending a tree of processes."""

import subprocess
import time

import psutil
import pytest
from support.scripted_agent import wait_until

from waypost.util import process_trees


@pytest.mark.parametrize(("prelude", "way"), [("", "terminate"), ("trap '' TERM", "kill")])
def test_no_shell_goes_on_to_its_next_command(tmp_path, monkeypatch, prelude, way):
    (tmp_path / "nest.sh").write_text(
        f"{prelude}\n"
        "if test $1 = 0; then touch ready; sleep 600; else sh nest.sh $(($1 - 1)); fi\n"
        ": > went-on\n"
    )
    signal = getattr(psutil.Process, way)

    def signal_on_a_busy_machine(process):
        signal(process)
        time.sleep(0.05)

    monkeypatch.setattr(psutil.Process, way, signal_on_a_busy_machine)
    with subprocess.Popen(["sh", "nest.sh", "5"], cwd=tmp_path, start_new_session=True) as shell:
        wait_until((tmp_path / "ready").exists, "the innermost shell runs")
        process_trees.end(lambda: process_trees.in_session(shell.pid), 0.2)
    assert not (tmp_path / "went-on").exists()
