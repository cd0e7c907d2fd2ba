"""What a person sees of a loop: the summary, costs, transcripts and the live view.

The agents are scripted, and so are the figures that they report.
"""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.scripted_agent import HANG, HONEST, add_tasks, hanging, scripted, wait_until

from waypost.cli.app import _one_at_a_time
from waypost.memory import runs
from waypost.plan import missions
from waypost.records.plan import Task
from waypost.records.runs import Run
from waypost.reports import summary
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util.errors import OUTPUT_BYTES


@pytest.fixture
def ws(project, wp):
    opened = Workspace.open(str(project.root))
    yield opened
    opened.store.close()


def record_run(ws, task, **fields):
    with ws.transaction():
        mission = missions.current(ws).key
        run = Run(mission=mission, role="worker", task=ws.find(Task, task, mission).key, log="x")
        run.tree = checkout_id(ws.paths)
        runs.start(ws, run)
        for name, value in fields.items():
            setattr(run, name, value)
        return runs.close(ws, run, "finished")


def test_costs_add_up_for_a_run_a_task_and_the_mission(project, wp, ws):
    add_tasks(wp, "a", "b", "c")
    first = record_run(ws, "a", cost=1.25, tokens_in=120_000, tokens_out=900)
    record_run(ws, "a", cost=0.5, tokens_in=2_000_000, tokens_out=100)
    unpriced = record_run(ws, "b")
    with ws.transaction():  # a later change to a run must not count it twice
        first = ws.reread(first)
        first.tidied = True
        ws.store.save(first, "tidied")
    total = {"runs": 3, "cost": 1.75, "runs_without_cost": 1}
    assert wp.status()["spent"] == total | {"tokens_in": 2_120_000, "tokens_out": 1_000}
    spent = "Spent: 3 runs, $1.75 plus 1 run of unknown cost, 2.1M tokens in, 1,000 out."
    assert spent in project.cli("status").stdout
    assert "Used: $1.25, 120k tokens in, 900 out" in project.cli("show", first.id).stdout
    assert "Spent: 2 runs, $1.75, 2.1M" in project.cli("show", "a").stdout
    assert "Spent: 1 run, cost unknown" in project.cli("show", "b").stdout
    assert [wp.show(id=unpriced.id)[key] for key in ("cost", "tokens_in")] == [None, None]
    assert wp.show(id="c")["spent"] is None
    assert sum(item.get("cost") or 0 for item in wp.log(kind="run")["items"]) == 1.75
    assert "on a: $1.25" in project.cli("log", "--kind", "run").stdout
    before = wp.status()["spent"]
    wp.index_rebuild()
    assert wp.status()["spent"] == before


def test_a_long_nights_summary_is_bounded_and_leaves_out_earlier_nights(wp, ws):
    names = [f"t{number}" for number in range(40)]
    add_tasks(wp, *names)
    record_run(ws, "t0", cost=500.0)
    since = summary.mark(ws)
    for number, name in enumerate(names):
        record_run(ws, name, cost=number + 1.0, failed=True)
        wp.task_block(id=name, because="No key")
    ws.store.refresh()
    story = summary.Summary(ws, missions.current(ws), since, len(names))
    text, data = "\n".join(story.rows()), story.view()
    assert "Costliest: t39 ($40.00), t38 ($39.00), t37 ($38.00)." in text
    assert "And 35 more: waypost task list --blocked" in text
    assert len(text.splitlines()) < 25
    assert (data["cost"], len(data["failed_runs"]), len(data["needs_person"])) == (820, 40, 40)


def test_the_summary_tells_what_happened_and_what_needs_the_person(project, wp):
    add_tasks(wp, "good", "bad", "stuck")
    worker = f"""case $WAYPOST_TASK in
        good) {HONEST}; waypost note add question "Which port?" ;;
        bad) echo half > half.txt; echo my last words; exit 9 ;;
        stuck) waypost task block stuck --because "No key" ;;
    esac"""
    done = project.cli("loop", "--max-attempts", 1, *scripted(worker=worker), code=3)
    closing = done.stdout[done.stdout.index("Waiting for a person (") :]
    assert "cost unknown)" in closing and "$0" not in closing
    assert "Accepted this time: good." in closing
    assert "Rejected:\n  bad\n" in closing and closing.count("It failed 1 attempt") == 1
    assert "    waypost task unblock stuck" in closing
    assert re.search(r"(\S+) asks: Which port\?\n    waypost note answer \1 ", closing)
    assert project.git("show", re.search(r"bad: (refs/\S+)", closing)[1] + ":half.txt") == "half"
    assert Path(re.search("Transcript: (.*)", closing)[1]).read_text() == "my last words\n"
    again = project.json("loop", *scripted(worker=worker), code=3)
    assert again["accepted"] == again["rejected"] == again["set_aside"] == []
    assert [need["kind"] for need in again["needs_person"]] == ["question", "blocked"]


def test_a_waiting_task_is_shown_in_the_view_and_in_the_summary(project, wp, ws):
    add_tasks(wp, "a", "b")
    project.cli("remind", "add", "See the scores", "--in", "5h", "--task", "a")
    with in_terminal(project, "loop", *scripted(worker=HANG)) as terminal:
        terminal.wait_for("Waiting: ")
        terminal.wait_for("for a, in ")
    since = summary.mark(ws)
    story = summary.Summary(ws, missions.current(ws), since, 0)
    heading, row = story.rows()
    assert heading == "Waiting for:" and row.endswith("See the scores")
    assert [awaited["task"] for awaited in story.view()["waiting_for"]] == ["a"]


def test_a_transcript_over_the_cap_keeps_its_end_when_the_loop_is_killed(project, wp):
    add_tasks(wp, "a")
    flood = f"echo FIRST; yes {'x' * 99} | head -c {OUTPUT_BYTES + 500_000}; printf LAST"
    with hanging(project, *scripted(worker=f"{flood}; {HANG}")):
        run = wp.log(kind="run")["items"][0]["id"]
    path = Path(re.search("Transcript: (.*)", project.cli("show", run).stdout)[1])
    wait_until(lambda: b"LAST" in path.read_bytes()[-100:], "the end is written")
    kept = path.read_bytes()
    assert kept.startswith(b"FIRST") and b"bytes left out]" in kept and len(kept) <= OUTPUT_BYTES


def test_lines_from_threads_and_from_a_signal_handler_do_not_mix():
    heard = []

    def write(text):
        heard.append(text)
        if text == "outer":
            say("inner")  # as a signal handler would
        os.sched_yield()
        heard.append(text)

    say = _one_at_a_time(write)
    threads = [threading.Thread(target=say, args=(text,)) for text in ["outer", *"abcdefg"]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert heard[::2] == heard[1::2] and len(heard) == 18


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.raw = descriptor, process, b""

    def shows(self, text):
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0]:
                self.raw += os.read(self.descriptor, 65_536)
        return text.encode() in self.raw

    def wait_for(self, text):
        wait_until(lambda: self.shows(text), f"the terminal shows {text!r}")

    def screen(self):
        """What is left once the view's cursor movements and erasures have had their effect."""
        rows, at = [""], 0
        for piece in re.split(r"(\x1b\[[0-9;?]*[A-Za-z]|\n)", self.raw.decode().replace("\r", "")):
            if piece == "\n":
                at += 1
                if at == len(rows):
                    rows.append("")
            elif piece == "\x1b[1A":
                at -= 1
            elif piece == "\x1b[2K":
                rows[at] = ""
            elif not piece.startswith("\x1b"):
                rows[at] += piece
        return rows


@contextmanager
def in_terminal(project, *args, columns=80, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {**os.environ, "TERM": "xterm", **variables}
    with subprocess.Popen(["waypost", *args], cwd=project.root, env=env, **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)


def test_the_live_view_shows_the_work_and_leaves_only_history(project, wp):
    wp.task_add(title="[red]x[/] \x1b[41m" + "long " * 30, id="a", check="test -f a.txt")
    agent = scripted(worker=f'until test -f "$HOME/go"; do sleep 0.05; done; {HONEST}')
    with in_terminal(project, "loop", *agent, columns=40, NO_COLOR="1") as terminal:
        wait_until(lambda: terminal.shows("…\r\n") and terminal.shows("1s "), "the run is timed")
        *history, progress, current = terminal.screen()
        assert "0 of 1 accepted" in progress and r"worker on a: [red]x[/] \x1b[41m" in current
        assert len(progress) <= 40 and len(current) <= 40
        assert "Atmost24runs" in "".join(history).replace(" ", "")
        (Path.home() / "go").touch()
        terminal.wait_for("To discard it")
    left = "\n".join(terminal.screen())
    assert "Agent: " in left and "Accepted a" in left and "Mission complete" in left
    assert "░" not in left and "█" not in left
    assert not re.search(rb"\x1b\[(\d;)?[349]\dm", terminal.raw)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_terminal_is_usable_however_the_loop_ends(project, wp, number):
    add_tasks(wp, "a")
    with in_terminal(project, "loop", *scripted(worker=HANG)) as terminal:
        before = termios.tcgetattr(terminal.descriptor)
        terminal.wait_for("0 of 1 accepted")
        terminal.process.send_signal(number)
        wait_until(lambda: terminal.shows("") and terminal.process.poll() is not None, "it ends")
        terminal.shows("")
        assert termios.tcgetattr(terminal.descriptor) == before
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")
    assert number == signal.SIGKILL or "░" not in "".join(terminal.screen())


@pytest.mark.parametrize(("flags", "term"), [(["--json"], "xterm"), ([], "dumb")])
def test_plain_lines_for_json_and_a_dumb_terminal(project, wp, flags, term):
    add_tasks(wp, "a")
    with in_terminal(
        project, "loop", "--max-runs", "0", *flags, *scripted(), TERM=term
    ) as terminal:
        terminal.wait_for("waypost loop --mission")
    assert b"At most 0 runs" in terminal.raw and b"\x1b" not in terminal.raw
