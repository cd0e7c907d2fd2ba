"""The demo: the real loop, with a scripted agent, in a scratch repository."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from waypost.checks import sandbox
from waypost.commands.base import Command, Reply, doc
from waypost.loop import demo
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.text import fenced


class Demo(Command, kw_only=True):
    """See a scripted agent take a job from goal to merge in a scratch repository, with no key."""

    STATE = "unused"

    dir: Annotated[str, doc("An empty folder to work in. Default: a temporary one.", "DIR")] = ""

    def run(self, ws: Workspace) -> Reply:
        folder = _run_demo(self.dir, ws.say)
        text = f"\nLook around: waypost --root {shlex.quote(folder)} serve"
        return Reply({"root": folder, "status": "completed"}, text)


def _run_demo(folder: str, say: Callable[[str], None]) -> str:
    """Returns the folder, which is kept so that one can look around in it."""
    if folder and os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise usage(f"{folder} is not an empty folder.", "Name a new one, or leave --dir out.")
    folder = os.path.realpath(folder or tempfile.mkdtemp(prefix="waypost-demo-"))
    os.makedirs(folder, exist_ok=True)
    # The viewer's own git hooks, signing key and missions must play no part.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "WAYPOST_"))}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    python = [sys.executable, "-P", "-m"]
    agent = "exec " + shlex.join([*python, demo.__name__])

    def show(*command: str) -> None:
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            for row in process.stdout or ():
                say(row.decode(errors="replace").rstrip("\n"))
        if process.returncode:
            message = f"The demo failed, with exit {process.returncode} from:\n"
            raise WaypostError(
                "demo_failed", message + fenced(shlex.join(command)), f"See {folder}"
            )

    say("This is the real loop, with real checks and real git. The agent is SCRIPTED: it stands in")
    say("for a model, and is written to skip a failing test, to die, and to break earlier work.")
    demo.make_project(Path(folder))
    show("git", "init", "--quiet", "--initial-branch=main")
    show("git", "add", "--all")
    identity = ("-c", "user.name=Demo", "-c", "user.email=demo@example.invalid")
    show("git", *identity, "commit", "--quiet", "--message", "Count the words in a file")
    flags = ["--no-sandbox"]
    with suppress(sandbox.NoSandbox):
        sandbox.available()
        flags.clear()
    say(f'\n$ waypost loop "{demo.GOAL}"')
    show(*python, "waypost", "loop", demo.GOAL, "--agent-cmd", agent, *flags)
    say("\n$ waypost merge")
    show(*python, "waypost", "merge")
    say(f"\n$ python3 {shlex.join(demo.TRY_IT)}")
    show(sys.executable, *demo.TRY_IT)
    return folder
