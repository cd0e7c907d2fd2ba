"""One trial's folder: a git project, a HOME, and the meters that stand outside both harnesses."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .office import Log

_DATE = shutil.which("date", path=os.defpath)
# One scripted reviewer serves every job. It judges nothing, so no figure is owed to its skill.
_REVIEWER = """\
read -r heading <{prompt}
case $heading in
"# Role: final reviewer") review="mission review" ;;
"# Role: reviewer") review="task review $WAYPOST_TASK" ;;
*) {worker}; exit ;;
esac
echo '{{"event": "review"}}' >&3
{verdict}"""
_GIT_SETTINGS = """\
[user]
name = Bench
email = bench@example.invalid
[commit]
gpgsign = false
[core]
hooksPath = {hooks}
"""


@dataclass(frozen=True)
class Player:
    """The agent of both harnesses. With nothing set, it is the job's scripted one."""

    command: str = ""
    host: str = ""
    """If set, ``command`` is this host's program."""


class Stage:
    def __init__(self, folder: Path, player: Player) -> None:
        self.folder, self.player = folder, player
        self.project, self.home = folder / "project", folder / "home"
        self.project.mkdir(parents=True)
        self.log = Log(str(self.home))
        write(self.home, {self.log.path: ""})
        self.agent = self.home / "bin" / (player.host or "agent")
        self.prompt = self.home / "prompt"
        """That of the latest run."""
        self.env = self._environment()
        self.git("init", "-qb", "main")
        with open(self.project / ".git" / "config", "a") as settings:
            settings.write(_GIT_SETTINGS.format(hooks=self.project / ".git" / "hooks"))

    def git(self, *words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=self.project, env=self.env, text=True)

    def passes(self, command: str, folder: Path) -> bool:
        done = subprocess.run(command, shell=True, cwd=folder, env=self.env, capture_output=True)
        return not done.returncode

    def install_agent(self, worker: str, approves: bool) -> None:
        """Each run and its prompt are counted, whichever loop starts whichever agent."""
        log, prompt = shlex.quote(self.log.path), shlex.quote(str(self.prompt))
        if self.player.host:
            agent = f'{shlex.quote(self.player.command)} "$@"'
        else:
            verdict = "waypost $review --pass" if approves else ""
            scripted = _REVIEWER.format(prompt=prompt, worker=worker, verdict=verdict)
            agent = f"sh -c {shlex.quote(self.player.command or scripted)} 3>>{log}"
        counting = f"""printf '{{"event": "read", "bytes": %d}}\\n' $(wc -c <{prompt}) >>{log}"""
        install(self.agent, self.metered("run", f"cat >{prompt}\n{counting}\n{agent} <{prompt}"))

    def metered(self, event: str, body: str) -> str:
        """A shell script that logs when it begins and ends."""
        line = """printf '{"event": "%s", "pid": %d, "at": %s}\\n'"""
        rest = f"$$ $({_DATE} +%s.%N) >>{shlex.quote(self.log.path)}"
        return f'{line} "{event}" {rest}\n{body}\ncode=$?\n{line} end {rest}\nexit $code'

    def handed_back(self) -> Path:
        """A fresh clone of the branch that the harness made, which is what a person would merge."""
        branches = self.git("branch", "--format=%(refname:short)").split()
        branch = next((name for name in branches if name != "main"), "main")
        self.git("clone", "-qb", branch, ".", str(clone := self.folder / "result"))
        return clone

    def remove_worktrees(self) -> None:
        """With a real agent they are in its user's HOME, and would outlast the trial's folder."""
        listed = re.findall(r"^worktree (.*)", self.git("worktree", "list", "--porcelain"), re.M)
        for folder in listed[1:]:
            self.git("worktree", "remove", "--force", "--force", folder)

    def _environment(self) -> dict[str, str]:
        path = {"PATH": f"{self.agent.parent}{os.pathsep}{os.environ['PATH']}"}
        if self.player.command:  # a real agent needs its user's login, and so their HOME
            ours = ("WAYPOST_", "GIT_")
            return {key: os.environ[key] for key in os.environ if not key.startswith(ours)} | path
        env = {"HOME": str(self.home), "USER": "bench", "LANG": "C.UTF-8"}
        env |= {"GIT_CONFIG_NOSYSTEM": "1", "npm_config_update_notifier": "false"}
        env |= {key: os.environ[key] for key in ("RUSTUP_HOME", "GOCACHE") if key in os.environ}
        return env | path


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def install(path: Path, body: str) -> None:
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
