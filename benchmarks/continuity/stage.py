"""One trial's folder: the world, a git project, and the commands that stand between them."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import job
from scenarios import Script
from world import World

HERE = Path(__file__).resolve().parent
# Without site-packages they start sooner, and the scripted agent cannot import Waypost.
PYTHON = [sys.executable, "-E", "-S"]
_GIT_SETTINGS = """\
[user]
name = Bench
email = bench@example.invalid
[commit]
gpgsign = false
[core]
hooksPath = .git/hooks
"""


@dataclass(frozen=True)
class Player:
    """The agent of every arm. With nothing set, it is the scripted one."""

    command: str = ""
    host: str = ""
    """If set, ``command`` is this host's program."""


class Stage:
    def __init__(self, folder: Path, script: Script, player: Player) -> None:
        self.folder, self.script, self.player = folder, script, player
        self.project = folder / "project"
        self.project.mkdir(parents=True)
        (folder / "facts.json").write_text(json.dumps(script.facts()))
        self.world = World(str(folder))
        Path(self.world.log_path).touch()
        self.env = self._environment()
        self.agent = folder / "bin" / (player.host or "agent")
        self._install(self.agent, self._launcher())
        office = shlex.join([*PYTHON, str(HERE / "office.py"), str(folder)])
        # Not on PATH, which a host's login shell may replace.
        self._install(self.project / "office", f'exec {office} "$@"')
        self.call("git", "init", "-q")
        with open(self.project / ".git" / "config", "a") as settings:
            settings.write(_GIT_SETTINGS)
        if any(key.startswith("commit") for key in script.faults):
            self._install(self.project / ".git" / "hooks" / "pre-commit", f"exec {office} commit")
        (self.project / "README.md").write_text(job.README)

    def call(self, *command: str) -> str:
        done = subprocess.run(
            command, cwd=self.project, env=self.env, capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"{shlex.join(command)} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def commit(self) -> None:
        self.call("git", "add", "-A")
        self.call("git", "commit", "-qm", "Begin")

    def _environment(self) -> dict[str, str]:
        """A real agent needs its user's login, and so their HOME and variables."""
        path = {"PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        path["WAYPOST_ALLOW_WRITE"] = str(self.folder)  # the world that the agent acts on
        if not self.player.command:
            return path | {"HOME": str(self.folder), "USER": "bench", "GIT_CONFIG_NOSYSTEM": "1"}
        ours = ("WAYPOST_", "GIT_")
        return {name: text for name, text in os.environ.items() if not name.startswith(ours)} | path

    def _launcher(self) -> str:
        """Logs each run and the size of its prompt, whichever loop starts whichever agent."""
        log, prompt = shlex.quote(self.world.log_path), shlex.quote(str(self.folder / "prompt"))
        if self.player.host:
            agent = f'{shlex.quote(self.player.command)} "$@"'
        elif self.player.command:
            agent = f"sh -c {shlex.quote(self.player.command)}"
        else:
            agent = f"{shlex.join([*PYTHON, str(HERE / 'agent.py')])} 3>>{log}"
        event = """'{"event": "run", "pid": %d, "bytes": %d}\\n'"""
        logging = f"printf {event} $$ $(wc -c <{prompt}) >>{log}"
        return f"cat >{prompt}\n{logging}\nexec {agent} <{prompt}"

    def _install(self, path: Path, body: str) -> None:
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
