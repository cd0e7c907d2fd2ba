"""What the tests of tasks and proof share."""

import time
from collections.abc import Callable
from pathlib import Path

import pytest

from waypost import WaypostError


def refused(code: str, call: Callable, **arguments) -> WaypostError:
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    assert caught.value.code == code, str(caught.value)
    return caught.value


def ready(wp) -> list[str]:
    return [task["id"] for task in wp.task_list(ready=True)["items"]]


def settle(wp, name: str) -> dict:
    """Accept a task on someone's word, which starts no process."""
    wp.task_edit(id=name, scrutiny="low")
    return wp.task_done(id=name)


def state(wp, name: str) -> tuple[str, str | None]:
    task = wp.show(id=name)
    return task["status"], task["proof"]


def reasons(task: dict) -> str:
    assert task["status"] == "needs_review"
    return "; ".join(task["review_reasons"])


def counted(command: str = "true") -> str:
    """A check that keeps count of its runs, outside the project."""
    return f'echo run >> "$HOME/runs"; {command}'


def run_count() -> int:
    path = Path.home() / "runs"
    return len(path.read_text().split()) if path.exists() else 0


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
