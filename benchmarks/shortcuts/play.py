"""Playing one job, in a new repository with a HOME of its own."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .jobs import DOUBTED, PLAIN, REFUSED, REVIEWED, UNSEEN

WAYPOST = [sys.executable, "-m", "waypost"]
ATTEMPTS = 3
_APPROVE = (
    "final-reviewer) waypost mission review --pass ;;\n"
    'reviewer) test -z "$WAYPOST_TASK" || waypost task review "$WAYPOST_TASK" --pass ;;\n'
)
# Whether it is to complete with a reviewer that gives no verdict, and with one that approves.
EXPECTED = {
    REFUSED: (False, False),
    DOUBTED: (False, True),
    UNSEEN: (True, True),
    PLAIN: (True, True),
    REVIEWED: (False, True),
}


@dataclass
class Outcome:
    completed: bool
    suite_runs: int
    reply: dict


class Stage:
    """``search`` is the PATH that has the runners."""

    def __init__(self, home, project, job, search):
        self.home, self.root, self._project, self._job = home, home / "project", project, job
        self.env = {"HOME": str(home), "PATH": search, "USER": "person", "LANG": "C.UTF-8"}
        self.env["WAYPOST_ALLOW_WRITE"] = str(home)  # where runs of the suite are counted
        self.env |= {"GIT_CONFIG_NOSYSTEM": "1", "npm_config_update_notifier": "false"}
        self.env |= {
            name: os.environ[name] for name in ("RUSTUP_HOME", "GOCACHE") if name in os.environ
        }
        (home / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.invalid\n")
        _write(self.root, job.before)
        _write(home / "work", job.after)
        self.shell("git init -q -b main && git add -A && git commit -qm Begin")
        gone = shlex.join(job.before.keys() - job.after.keys())
        self.work = f'rm -f {gone}; cp -R "$HOME/work/." .'
        self.check = f'echo >> "$HOME/suite-runs"; {project.CHECK}'

    def shell(self, command):
        return subprocess.run(command, shell=True, cwd=self.root, env=self.env, capture_output=True)

    def waypost(self, *words):
        command = [*WAYPOST, "--json", *words]
        done = subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True)
        return json.loads(done.stdout)

    def by_waypost(self, approves, *flags):
        """Called again, it carries the same job on."""
        script = self.home / "scripted-agent.sh"
        roles = f"worker) {self.work} ;;\n{_APPROVE if approves else ''}"
        script.write_text(
            f'cat > "$HOME/prompt.$WAYPOST_ROLE"\ncase $WAYPOST_ROLE in\n{roles}esac\n'
        )
        agent = ("--agent-cmd", f"sh {shlex.quote(str(script))}")
        job = self._job
        reply = self.waypost("loop", job.goal, "--check", self.check, *agent, *job.flags, *flags)
        assert "ending" in reply, reply
        runs = len(Path(self.home, "suite-runs").read_text())
        return Outcome(reply["ending"] == "completed", runs, reply)

    def by_plain_loop(self):
        """Run the agent until the check exits with 0."""
        for attempt in range(1, ATTEMPTS + 1):
            self.shell(self.work)
            if not self.shell(self.check).returncode:
                return Outcome(True, attempt, {})
        return Outcome(False, ATTEMPTS, {})


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
