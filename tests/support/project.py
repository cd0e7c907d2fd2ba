"""A scratch project, used through the real command line or the Python API."""

import json
import os
import subprocess
from pathlib import Path

from waypost import Waypost


class Project:
    def __init__(self, root: Path):
        self.root = root
        self.local = root / ".waypost" / "local"

    def cli(self, *args, code=0, cwd=None, **options) -> subprocess.CompletedProcess:
        """Run ``waypost`` and check its exit code, unless that is None."""
        done = subprocess.run(
            ["waypost", *map(str, args)],
            cwd=cwd or self.root,
            capture_output=True,
            encoding="utf-8",
            timeout=240,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        # Or a test could pass only because its agent was kept from doing what it was to do.
        is_expected = "WAYPOST_ALLOW_WRITE" not in os.environ
        assert is_expected or "sandbox blocked" not in done.stdout + done.stderr, done.stdout
        assert code in (None, done.returncode), f"{done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *args, **options) -> dict:
        return json.loads(self.cli("--json", *args, **options).stdout)

    def api(self, actor="person", **options) -> Waypost:
        return Waypost(self.root, actor=actor, **options)

    @property
    def job(self) -> "Project":
        """The worktree of the current mission's job."""
        return self.job_of("")

    def job_of(self, mission: str) -> "Project":
        with self.api(mission=mission) as api:
            top = api.mission_show()["worktree"]
        inner = self.git("rev-parse", "--show-prefix")
        return Project(Path(top) / inner)

    def git(self, *args) -> str:
        command = ["git", *map(str, args)]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def shell(self, command: str) -> subprocess.CompletedProcess:
        return subprocess.run(command, shell=True, cwd=self.root, capture_output=True, text=True)

    def write(self, name: str, text: str = "") -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def commit(self, message: str = "Work") -> str:
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")
