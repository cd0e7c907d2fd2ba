"""Scripted agents for the loop: a few lines of sh for each role, standing in for a model."""

import json
import re
import shlex
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Does the work of a task that `add_tasks` made.
HONEST = 'echo made > "$WAYPOST_TASK.txt"'
PASS = 'waypost task review "$WAYPOST_TASK" --pass'
REJECT = 'waypost task review "$WAYPOST_TASK" --reject "It falls short"'
FINAL_PASS = 'waypost mission review --pass --summary "It holds"'
_EIGHT = json.dumps([{"id": name, "title": name} for name in "acdefghi"])
# The smallest plan that is critiqued. Adding it again changes nothing.
LARGE_PLAN = f"echo '{_EIGHT}' > ~/plan.json; waypost task add --from ~/plan.json || :"
# Tells the test that the agent has got this far, and stays there.
HANG = 'touch "$HOME/hanging"; sleep 600'
# Such an agent is there to test what the loop repairs, and the sandbox would stop it first.
_CHANGES_GIT = (
    r"\bgit (-[cC] \S+ )*(add|am|branch|checkout|cherry-pick|clean|commit|config|merge|pull|push"
    r"|rebase|reset|revert|stash|submodule|switch|tag|update-\w+|worktree)\b|\.git\b"
)


def scripted(
    planner=":", worker=HONEST, reviewer=":", critic=":", blind=":", final=":"
) -> list[str]:
    """The loop's arguments for this agent. The command is the same whatever the script."""
    script = Path.home() / "scripted-agent.sh"
    script.write_text(
        "# A SCRIPTED agent.\n"
        'echo "$WAYPOST_ROLE${WAYPOST_TASK:+ $WAYPOST_TASK}" >> "$HOME/calls"\n'
        'cat > "$HOME/prompt.$WAYPOST_ROLE"\n'
        f'case "$WAYPOST_ROLE" in\nplanner)\n{planner}\n;;\nworker)\n{worker}\n;;\n'
        f'reviewer)\nif test -n "$WAYPOST_TASK"; then\n{reviewer}\nelse\n{critic}\nfi\n;;\n'
        f"final-reviewer)\n{final}\n;;\n"
        f"blind-reviewer)\n{blind}\n;;\nesac\n",
        encoding="utf-8",
    )
    unconfined = ["--no-sandbox"] if re.search(_CHANGES_GIT, script.read_text()) else []
    return ["--agent-cmd", f"sh {shlex.quote(str(script))}", *unconfined]


def in_place(**roles) -> list[str]:
    """The same, for a loop that works in the person's checkout."""
    return [*scripted(**roles), "--here"]


def kept(name: str) -> str:
    """What an agent wrote to this file in HOME, which is outside the project."""
    path = Path.home() / name
    return path.read_text(encoding="utf-8") if path.exists() else ""


def calls() -> list[str]:
    """The role and task of each launch so far, but for the final reviews."""
    return [call for call in kept("calls").splitlines() if call != "final-reviewer"]


def final_reviews() -> int:
    return kept("calls").splitlines().count("final-reviewer")


def add_tasks(wp, *names, **fields):
    for name in names:
        wp.task_add(title=f"Make {name}", id=name, **{"check": f"test -f {name}.txt", **fields})


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.01)


@contextmanager
def started(project, *args):
    """A loop in the background, in a process group of its own."""
    with subprocess.Popen(
        ["waypost", "loop", *args],
        cwd=project.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def hanging(project, *args):
    """A loop whose agent has reached ``HANG``. It is killed when the block ends."""
    mark = Path.home() / "hanging"
    with started(project, *args) as process:
        wait_until(lambda: mark.exists() or process.poll() is not None, "the agent hangs")
        assert process.poll() is None, process.stdout.read()
        mark.unlink()
        yield process


@contextmanager
def meanwhile(project, worker, *args, code=0, then=":"):
    """The block acts as a person would, during a loop's first run, between ``worker`` and ``then``.

    Afterwards the loop runs to its end. What the block is given then returns the loop's output.
    """
    waiting, go = Path.home() / "waiting", Path.home() / "go"
    pause = f'touch "{waiting}"; while ! test -e "{go}"; do sleep 0.05; done'
    output = []
    with started(project, *scripted(worker=f"{worker}\n{pause}; {then}"), *map(str, args)) as loop:
        wait_until(lambda: waiting.exists() or loop.poll() is not None, "the agent waits")
        yield lambda: output[0]
        go.touch()
        output.append(loop.communicate(timeout=120)[0])
        assert loop.returncode == code, output[0]


def meanwhile_here(project, worker, *args, **options):
    return meanwhile(project, worker, "--here", *args, **options)


def living(variable="WAYPOST_RUN") -> list[str]:
    """The processes that this test caused and that have the variable: by default, its agents."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            environment = process.environ()
            if variable in environment and environment.get("HOME") == str(Path.home()):
                found.append(shlex.join(process.cmdline()))
    return found
