"""How long each page of the dashboard takes to arrive, whole, from a real ``waypost serve``.

    python benchmarks/dashboard.py [--sizes 100 100000] [--rounds 21]

The mission of ``harness.py`` is given a past, written straight to the store: a fifth of its tasks
are accepted, each with a check, a receipt and a priced run of its own. It exits 1 if a page's
median or its first answer misses the target.
"""

import os
import statistics
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from harness import WAYPOST, compare

from waypost import Waypost
from waypost.checks.fingerprint import Tree
from waypost.plan import missions
from waypost.records.plan import Acceptance, Task
from waypost.records.runs import Receipt, Run
from waypost.store.workspace import Workspace

MOST_MS = 200
_AT_ONCE = 1_000
_OUTPUT = "test_feature PASSED\n" * 20
_TRANSCRIPT = '{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}\n' % (
    "words " * 40
)


def pages(size: int) -> dict[str, str]:
    return {
        "Overview": "/?",
        "Job, with a diff of 20,000 lines": "/job?",
        "A page of that diff": "/diff?of=whole&file=large.py&offset=10000&",
        "Board": "/board?",
        "Board, last page of all tasks": f"/board?status=all&offset={size - 50}&",
        "Dependencies": "/graph?",
        "Task, accepted": "/show?id=t11&",
        "Task, in review with a diff": "/show?id=review0&",
        "Runs": "/runs?",
        "Run, with a 10 MB transcript": "/show?id=run-t11&",
        "Evidence": "/evidence?",
        "Note": "/show?id={note}&",
        "Search, a word in every task": "/search?q=feature&",
        "Wiki": "/wiki?",
        "Wiki page": "/wiki?path=methods/page-1&",
        "Briefing": "/briefing?",
        "Missions": "/missions?",
    }


def give_a_past(root: Path, accepted: int) -> None:
    ws = Workspace.open(str(root), actor="bench")
    ws.store.refresh()
    mission, fingerprint = missions.current(ws).key, Tree(ws.paths).fingerprint()
    Path(ws.paths.local, "logs", "long.log").write_text(_TRANSCRIPT * (10**7 // len(_TRANSCRIPT)))
    for start in range(10, accepted, _AT_ONCE):
        with ws.transaction():
            for number in range(start, min(start + _AT_ONCE, accepted)):
                task, now = ws.find(Task, f"t{number}", mission), ws.timestamp()
                task.status, task.check = "accepted", f"{task.check} # {number}"
                version = task.terms().version()
                task.acceptance = Acceptance(basis="checked", version=version, order=number, at=now)
                ws.store.save(task, "accepted")
                passed = {"status": "passed", "output": _OUTPUT, "fingerprint": fingerprint}
                receipt = Receipt(mission=mission, subject=task.key, command=task.check, **passed)
                ended = {"status": "closed", "closed_at": now, "cost": 0.4, "log": "long.log"}
                work = Run(id=f"run-{task.id}", mission=mission, task=task.key, **ended)
                work.role = "worker"
                ws.store.add_all([receipt, work])
    ws.store.close()


def leave_matters_open(root: Path) -> str:
    """More than a page shows of all that can wait for a person. Returns a retracted note."""
    with Waypost(root, actor="agent") as wp:
        basis = wp.note_add(kind="assumption", text="The input is sorted")["id"]
        for number in range(12):
            wp.task_add(title=f"Write chapter {number}", id=f"review{number}")
            wp.task_take(id=f"review{number}")
            wp.task_done(id=f"review{number}")
            wp.task_block(id=wp.task_add(title="Deploy")["id"], because="There is no key")
            wp.note_add(kind="question", text=f"Is option {number} wanted?")
            wp.remind_add(text=f"Look at job {number}", in_="9h")
        for number in range(100):
            wp.note_add(kind="decision", text=f"Search list {number} by halves", rests_on=[basis])
            content = f"## Steps\n\n- See [[page-{number + 1}]] and **run** `make`.\n\n" * 50
            wp.wiki_write(title=f"Page {number}", summary="A method", content=content)
        wp.note_retract(id=basis, because="It is not")
        wp.task_take()
    return basis


def time_pages(root: Path, size: int, rounds: int, note: str) -> bool:
    env = {"HOME": str(root.parent), "PATH": os.environ["PATH"], "USER": "bench"}
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([WAYPOST, "serve"], cwd=root, env=env, **quiet) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            connection = HTTPConnection(url.netloc, timeout=60)

            def fetch(path: str) -> float:
                began = time.perf_counter()
                connection.request("GET", path.format(note=note) + url.query)
                response = connection.getresponse()
                response.read()
                if response.status != 200:
                    raise SystemExit(f"{path} answered {response.status}")
                return (time.perf_counter() - began) * 1000

            fetch("/style.css?")  # it answers once the server has loaded
            met = True
            for name, path in pages(size).items():
                times = [fetch(path) for _ in range(rounds)]
                median = statistics.median(times)
                met &= (good := max(median, times[0]) < MOST_MS)
                figures = f"{times[0]:.0f} | {median:.0f} | {max(times):.0f}"
                print(f"| {size:,} | {name} | {figures} | {'met' if good else 'MISSED'} |")
            return met
        finally:
            server.terminate()


def measure(root: Path, size: int, rounds: int) -> bool:
    for name in [name for name in os.environ if name.startswith("WAYPOST_")]:
        del os.environ[name]  # the caller's mission or database must play no part
    give_a_past(root, size // 5)
    note = leave_matters_open(root)
    code = (f'def step_{n}(value):\n    return value * {n} + len("text")\n' for n in range(10_000))
    (root / "large.py").write_text("".join(code))
    return time_pages(root, size, rounds, note)


if __name__ == "__main__":
    compare(__doc__, "| Tasks | Page | First ms | Median ms | Slowest ms | |", measure, rounds=21)
