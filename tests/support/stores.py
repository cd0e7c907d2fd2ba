"""What the store's tests share: reading its files, parallel writers, and private mounts."""

import gc
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import Project

# Looked up on import, before each test narrows the PATH.
UNSHARE, MOUNT = shutil.which("unshare"), shutil.which("mount")

WRITER = """
import itertools, os, sys
from waypost import Waypost
name, count = sys.argv[1], int(sys.argv[2])
api = Waypost(actor=name)
for number in range(count) if count else itertools.count():
    os.write(1, api.task_add(title="x" * 5000, id=f"{name}-{number}")["id"].encode() + b"\\n")
"""


def start_writer(project: Project, name: str, count: int) -> subprocess.Popen:
    """A process that prints each task's id once it is acknowledged. With 0 it never stops."""
    command = [sys.executable, "-c", WRITER, name, str(count)]
    return subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True)


def journal_of(project: Project) -> Path:
    (path,) = project.local.glob("journal*.jsonl")
    return path


def drop_index(project: Project) -> None:
    for path in project.local.glob("index*"):
        path.unlink()


def ids(api) -> list[str]:
    return [task["id"] for task in api.task_list(limit=0)["items"]]


def add(api, *names: str) -> None:
    for name in names:
        api.task_add(title=f"Task {name}", id=name)


def holders(project: Project, text: str) -> list[str]:
    """The state's files in which a text can be found."""
    gc.collect()  # or an index that is closed meanwhile takes its log away
    folders = (project.root / ".waypost", project.root / ".git" / "waypost")
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [str(path) for path in paths if text.encode() in path.read_bytes()]


def with_mounts(project: Project, script: str) -> list[dict]:
    """Run a script whose mounts only it sees. Returns what each ``wp`` in it answered."""
    unshare = [UNSHARE, "-rm", "sh", "-ec"]
    probe = [*unshare, f"{MOUNT} -t tmpfs none ."]
    if not (UNSHARE and MOUNT) or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this machine does not allow private mounts (unshare -rm)")
    prelude = f"""
        mount() {{ {shlex.quote(MOUNT)} "$@"; }}
        read_only() {{ mount --bind "$1" "$1"; mount -o remount,bind,ro "$1"; }}
        wp() {{ waypost --json "$@" || true; }}
    """
    done = subprocess.run(
        [*unshare, prelude + script], cwd=project.root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
