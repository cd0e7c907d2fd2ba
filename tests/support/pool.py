"""What the tests of the pool, the blackboard and reviews share."""

import os
import time

import pytest

from waypost.store.local import LocalStore

CARD = "Reuse: the parser of the standard library.\nDowngrade: none.\n"


@pytest.fixture(name="pass_minutes")
def clock(monkeypatch):
    """Moves on the clock of this process's workspaces."""
    passed, utime = [], os.utime

    def now(*_):
        return time.time() + 60 * sum(passed)

    monkeypatch.setattr(LocalStore, "now", now)
    monkeypatch.setattr(os, "utime", lambda path, *_, **__: utime(path, (now(), now())))
    return passed.append


def abandon(api, pass_minutes, name: str, times: int = 1) -> None:
    """Take a task and let the lease run out. Nothing looks at the last expiry."""
    for _ in range(times):
        api.task_take(id=name, lease="1m")
        pass_minutes(2)


def submit(api, name: str, evidence=(), **fields) -> dict:
    """Add a task with no check and do it, which leaves it waiting for a review."""
    api.task_add(title=f"Write {name}", id=name, **fields)
    api.task_take(id=name)
    task = api.task_done(id=name, evidence=list(evidence))
    assert task["status"] == "needs_review"
    return task


def ids(reply: dict) -> list[str]:
    return [item["id"] for item in reply["items"]]
