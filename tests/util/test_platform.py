"""The oldest git and SQLite, and what macOS does otherwise. Its calls are stood in for."""

import errno
import fcntl
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import waypost
from waypost import WaypostError
from waypost.store import index
from waypost.util import files, git, processes


@pytest.fixture
def git_of(monkeypatch):
    """Puts a git on PATH that has this version, and rejects two options as old ones do."""

    def install(version):
        (script := Path.home() / "bin" / "git").parent.mkdir()
        script.write_text(f"""#!/bin/sh
            case "$*" in
                --version) echo "git version {version}" ;;
                *--usage*) echo "Verwendung: git" >&2; exit 129 ;;
                *--quoted*) echo "Unbekanntes Argument: --quoted" >&2; exit 128 ;;
                *) exec {shutil.which("git")} "$@" ;;
            esac""")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")

    return install


def problems(project):
    return [problem["code"] for problem in project.api().doctor()["problems"]]


@pytest.mark.parametrize("version", ["1.8.3.1", "2.9.5", "2.28.0 (Apple Git-1)"])
def test_an_old_git_is_named_by_doctor_and_by_a_command_that_it_rejects(project, git_of, version):
    git_of(version)
    assert "git_too_old" in problems(project)
    for option in ("--usage", "--quoted"):
        with pytest.raises(WaypostError, match=r"needs git 2\.29 or later") as refusal:
            git.ask(str(project.root), "log", option)
        assert version.split()[0] in refusal.value.message


@pytest.mark.parametrize("version", ["2.29.0", "2.100.1.windows.1", "3.0.0", "unknown"])
def test_a_later_git_is_not_blamed(project, git_of, version):
    git_of(version)
    assert "git_too_old" not in problems(project)
    assert git.ask(str(project.root), "log", "--usage") is None


def test_an_ordinary_answer_or_no_costs_one_git_process(project, monkeypatch):
    started, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda *a, **k: started.append(a) or start(*a, **k)
    )
    for revision in ("HEAD", "absent"):
        git.ask(str(project.root), "log", "--end-of-options", revision, "--")
    assert len(started) == 2


@pytest.mark.parametrize("fault", ["is too old", "was built without FTS5"])
def test_an_unfit_sqlite_is_refused_before_anything_is_written(project, monkeypatch, fault):
    if fault == "is too old":
        monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    else:
        monkeypatch.setattr(index, "_has_fts5", lambda: False)
    with pytest.raises(WaypostError, match=rf"{fault}\. Waypost needs SQLite 3\.35"):
        project.api().mission_start(goal="Ship the thing")
    assert not (project.root / ".waypost").exists()
    assert "sqlite_unfit" in problems(project)


def test_an_old_sqlite_does_not_take_the_index_for_damaged(project, wp, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(WaypostError, match="too old"):
        project.api().status()
    assert list(project.root.rglob("index.sqlite"))
    assert problems(project).count("sqlite_unfit") == 1 and "damaged" not in problems(project)


def test_a_step_of_the_clock_changes_no_start_time(monkeypatch):
    """With the real psutil, which shifts ``create_time`` on Linux too."""
    before, shown = processes._start_by_psutil(os.getpid()), psutil.Process().create_time()
    booted = psutil.boot_time()
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: booted + 3_600)
    assert psutil.Process().create_time() != shown
    assert processes._start_by_psutil(os.getpid()) == before != ""


def test_an_identity_that_a_release_stored_on_macos_is_understood(monkeypatch):
    stepped = SimpleNamespace(
        _ident=(42, 1767225600.123456), create_time=lambda: 1767229200.123456, status=lambda: "idle"
    )
    monkeypatch.setattr(psutil, "Process", lambda pid: stepped)
    monkeypatch.setattr(processes, "_start", processes._start_by_psutil)
    monkeypatch.setattr(processes, "_where", lambda: "laptop")
    assert processes.is_running("laptop/42/1767225600.123456") is True
    assert processes.is_running("laptop/42/1767225599.5") is False


@pytest.mark.parametrize(
    ("failure", "expected"),
    [(0, ["full"]), (errno.ENOTSUP, ["full", "plain"]), (errno.EIO, ["full", "error"])],
)
def test_the_drive_is_flushed_where_fsync_does_not(monkeypatch, failure, expected):
    calls = []

    def control(descriptor, request):
        calls.append({51: "full"}[request])
        if failure:
            raise OSError(failure, os.strerror(failure))

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda _: calls.append("plain"))
        try:
            files.sync(99)
        except OSError:
            calls.append("error")
    assert calls == expected


def test_nothing_flushes_in_a_weaker_way():
    sources = Path(waypost.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if b"fsync(" in path.read_bytes()] == ["files.py"]
    db = index.Index(":memory:").db
    assert db.execute("PRAGMA fullfsync").fetchone() == (1,)
    db.close()
