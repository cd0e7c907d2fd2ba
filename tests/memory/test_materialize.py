"""Bounded reads, staged copies and the preflight."""

import fcntl
import hashlib
import os
import resource
import signal
from contextlib import contextmanager

import pytest

from waypost import WaypostError
from waypost.util import safe_read
from waypost.util.safe_read import materialize

CONTENT = bytes(range(256)) * 10_000


@pytest.fixture
def source(folder):
    path = folder.root / "data.bin"
    path.write_bytes(CONTENT)
    return path


@contextmanager
def stuck(path):
    """While a write lease is held, another process's open() waits, as on a stuck mount."""
    if not hasattr(fcntl, "F_SETLEASE"):
        pytest.skip("file leases are Linux's")
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with open(path, "r+b") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            yield
    finally:
        signal.signal(signal.SIGIO, handler)


def test_a_copy_is_verified_and_stays_private(source):
    source.chmod(0o600)
    target = source.parent / "new" / "copy.bin"
    result = materialize(str(source), str(target))
    assert (result["ok"], result["read_verified"], result["errors"]) == (True, True, [])
    assert result["staged_copy"] == {
        "path": str(target),
        "read_verified": True,
        "byte_size": len(CONTENT),
        "sha256": hashlib.sha256(CONTENT).hexdigest(),
    }
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (CONTENT, 0o600)
    assert sorted(os.listdir(source.parent)) == ["data.bin", "new"]


def test_a_directory_is_readable_but_not_staged(folder):
    assert materialize(str(folder.root))["ok"]
    with pytest.raises(WaypostError, match="is a directory"):
        materialize(str(folder.root), str(folder.root / "copy"))


def test_nothing_is_overwritten(source, folder):
    taken, dangling = folder.write("taken", "mine"), folder.root / "link"
    dangling.symlink_to("nowhere")
    for target in (taken, dangling, source):
        with pytest.raises(WaypostError, match="already exists"):
            materialize(str(source), str(target))
    assert (taken.read_text(), source.read_bytes()) == ("mine", CONTENT)
    assert sorted(os.listdir(folder.root)) == ["data.bin", "link", "taken"]


@pytest.mark.parametrize(("name", "cause"), [("pipe", "not a regular"), ("absent", "No such")])
def test_what_is_no_file_is_reported(folder, name, cause):
    os.mkfifo(folder.root / "pipe")
    result = materialize(str(folder.root / name), str(folder.root / "copy"))
    assert (result["ok"], result["read_verified"], result["staged_copy"]) == (False, False, None)
    assert cause in result["errors"][0]
    assert os.listdir(folder.root) == ["pipe"]


def test_a_failed_copy_leaves_nothing(source):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(CONTENT) // 2, limits[1]))
    try:
        result = materialize(str(source), str(source.parent / "new" / "copy"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not result["ok"]
    assert "too large" in result["errors"][0]
    assert os.listdir(source.parent) == ["data.bin"]


def test_a_stuck_file_is_given_up_and_hides_no_other(source, folder, monkeypatch):
    monkeypatch.setattr(safe_read, "SILENCE_SECONDS", 2)
    with stuck(source):
        first, second = safe_read.check_readable([str(source), str(folder.write("other"))])
    assert "no answer within" in first.errors[0]
    assert (first.read_verified, second.read_verified) == (False, True)


@pytest.mark.parametrize("works", [True, False])
def test_a_download_with_a_fake_brctl_and_a_fake_dataless_flag(source, folder, monkeypatch, works):
    asked = folder.root / "asked"
    script = f'#!/bin/sh\necho "$@" > "{asked}"\n' if works else "#!/bin/sh\nexit 1\n"
    folder.write("bin/brctl", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.root / "bin"))
    ask = safe_read._ask_child

    def flagged(answer, job, *arguments):
        ask(answer, job, *arguments)[str(source)]["dataless"] = not asked.exists()
        return answer

    monkeypatch.setattr(safe_read, "_ask_child", flagged)
    result = materialize(str(source))
    assert (result["ok"], result["dataless_before"]) == (True, True)
    assert (result["download_requested"], result["dataless_after"]) == (works, not works)
    assert not works or asked.read_text() == f"download {source}\n"


def test_preflight_reads_the_workspace(wp, project):
    page = project.write(".waypost/wiki/deep/page.md", "Text")
    (page.parent / "circle").symlink_to("..")
    result = wp.state_preflight()
    assert (result["ok"], result["status"], result["errors"]) == (True, "ready", [])
    assert {str(page), str(project.local / "journal.jsonl")} <= set(result["read_verified"])


def test_preflight_without_a_workspace_makes_none(folder):
    assert folder.json("state", "preflight")["status"] == "not_applicable"
    assert os.listdir(folder.root) == []


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("nowhere")])
def test_preflight_names_a_journal_that_cannot_be_read(folder, make):
    folder.cli("init")
    journal = folder.local / "journal.jsonl"
    journal.unlink()
    make(journal)
    result = folder.json("state", "preflight", code=1)
    assert (result["ok"], result["status"]) == (False, "unreadable")
    assert [error.startswith(str(journal)) for error in result["errors"]] == [True]
