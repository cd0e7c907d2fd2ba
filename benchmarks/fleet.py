"""Worker processes in separate clones drain one mission from PostgreSQL.

    python benchmarks/fleet.py [--workers 1 2 4 8 16 32] [--tasks 1000] [--drain 5000] [--kills 5]

For each number of workers it reports takes per second, each take with its acceptance. Then the
largest number drains a mission while the server is killed and started again. It exits 1 if a task
was taken or accepted twice, or an acknowledged write is missing. The tasks have no checks, so that
the store is what is measured. It starts a server of its own, which needs `initdb`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from waypost import Waypost, WaypostError
from waypost.store.workspace import Workspace

# The commands that end so say that they recorded nothing, or only their first steps.
REPEATABLE = ("database_interrupted", "database_unreachable")


def work(name: str, log: str) -> None:
    """Each line of the log is written only once its write has been acknowledged."""
    api = Waypost(actor=name)
    api.status()
    print("ready", flush=True)
    sys.stdin.readline()
    with open(log, "a", buffering=1) as acknowledged:

        def insisting(call, **arguments):
            while True:
                try:
                    return call(**arguments)
                except WaypostError as error:
                    if error.code not in REPEATABLE:
                        raise
                    print("repeated -", file=acknowledged)

        while True:
            try:
                task = insisting(api.task_take)["id"]
            except WaypostError as error:
                if error.code == "nothing_ready":
                    return
                raise
            print("task.taken", task, file=acknowledged)
            insisting(finish, api=api, task=task)
            print("task.accepted", task, file=acknowledged)


def finish(api: Waypost, task: str) -> None:
    try:
        api.task_done(id=task)
    except WaypostError as error:
        if error.code in REPEATABLE or api.show(id=task)["status"] != "accepted":
            raise


@dataclass
class Outcome:
    seconds: float
    kills: int
    repeated: int
    faults: list[str] = field(default_factory=list)


def git(folder: Path, *words: str) -> None:
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def plan(origin: Path, tasks: int) -> None:
    origin.mkdir()
    git(origin, "init")
    listed = origin.parent / "tasks.json"
    listed.write_text(json.dumps([{"id": f"t{n}", "title": f"Task {n}"} for n in range(tasks)]))
    with Waypost(origin) as api:
        api.mission_start(goal="Drain the queue", scrutiny="low")
        api.task_add(from_=str(listed))
    git(origin, "add", "-A")
    git(origin, "commit", "--allow-empty", "-m", "Begin")


def drain(server, folder: Path, workers: int, tasks: int, kills: int) -> Outcome:
    """WAYPOST_DATABASE_URL names a database of ``server``."""
    plan(folder / "origin", tasks)
    logs = {f"w{n}": folder / f"w{n}.log" for n in range(workers)}
    fleet = []
    try:
        for name, log in logs.items():
            log.touch()
            git(folder, "clone", "origin", name)
            command = [sys.executable, os.path.abspath(__file__), "--work", name, str(log)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            fleet.append(subprocess.Popen(command, cwd=folder / name, **pipes))
        for worker in fleet:
            worker.stdout.readline()
        began, killed = time.monotonic(), 0
        for worker in fleet:
            worker.stdin.close()
        while any(worker.poll() is None for worker in fleet):
            time.sleep(0.02)
            if killed < kills and _accepted(logs) >= tasks * (killed + 1) / (kills + 1):
                server.kill()
                server.start()
                killed += 1
        seconds = time.monotonic() - began
    finally:
        for worker in fleet:
            worker.kill()
            worker.wait()
            worker.stdout.close()
    said = [(name, *row.split()) for name in logs for row in logs[name].read_text().splitlines()]
    acknowledged = [row for row in said if row[1] != "repeated"]
    faults = [
        f"a worker exited with {process.returncode}" for process in fleet if process.returncode
    ]
    faults += audit(folder, tasks, acknowledged)
    return Outcome(seconds, killed, len(said) - len(acknowledged), faults)


def _accepted(logs: dict[str, Path]) -> int:
    return sum(log.read_text().count("task.accepted") for log in logs.values())


def audit(folder: Path, tasks: int, acknowledged: list[tuple[str, ...]]) -> list[str]:
    """Through a new clone, which knows only what the database holds."""
    git(folder, "clone", "origin", "auditor")
    ws = Workspace.open(str(folder / "auditor"))
    events = ws.store.log(None)[0]
    stored = [(e.actor, e.type, ws.id_of(e.record)) for e in events if e.kind == "task"]
    counts = Counter(row[1:] for row in stored)
    faults = [f"acknowledged, but lost: {row}" for row in set(acknowledged) - set(stored)]
    # A clone gives back what the database has lost, which must not hide the loss.
    faults += [f"lost, and given back: {e.id}" for e in events if e.via]
    faults += [
        f"{kind} t{n}: {counts[kind, f't{n}']} times"
        for n in range(tasks)
        for kind in ("task.taken", "task.accepted")
        if counts[kind, f"t{n}"] != 1
    ]
    ws.store.close()
    with Waypost(folder / "auditor") as api:
        return faults + api.validate()["errors"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--tasks", type=int, default=1000, help="for each rate")
    parser.add_argument("--drain", type=int, default=5000, help="tasks, while the server is killed")
    parser.add_argument("--kills", type=int, default=5)
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from support.postgres_server import Server

    rounds = [(count, options.tasks, 0) for count in options.workers if options.tasks]
    if options.drain:
        rounds.append((max(options.workers), options.drain, options.kills))
    server, faults, path = Server(durable=True), [], os.environ["PATH"]
    print("| Workers | Tasks | Server kills | Commands repeated | Seconds | Takes a second |")
    print("|--:|--:|--:|--:|--:|--:|")
    try:
        for workers, tasks, kills in rounds:
            with tempfile.TemporaryDirectory() as folder:
                os.environ.clear()
                url = server.new_database()
                os.environ.update(HOME=folder, PATH=path, USER="bench", WAYPOST_DATABASE_URL=url)
                os.environ["WAYPOST_ALLOW_WRITE"] = folder
                done = drain(server, Path(folder), workers, tasks, kills)
            faults += done.faults
            if done.kills < kills:
                faults.append(f"only {done.kills} kills")
            counts = f"{workers} | {tasks:,} | {done.kills} | {done.repeated}"
            print(f"| {counts} | {done.seconds:.1f} | {tasks / done.seconds:.0f} |", flush=True)
    finally:
        server.remove()
    print("\n".join(faults[:20]) or "Each was taken and accepted once, and no write was lost.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main())
