"""How many durable writes a second eight processes make together, through the Python API.

    python benchmarks/writers.py [--processes 8] [--seconds 10]

Each write is one call, which returns once it is on the disk. Afterwards the index is rebuilt, and
every acknowledged write must be there. The disk's own rate is shown, since no store can beat it by
much. It exits 1 on a miss.
"""

import argparse
import multiprocessing
import os
import sys
import time
from pathlib import Path

from harness import begin, build, row, scratch

from waypost import Waypost

TARGET = 1_000
WRITES = {
    "note_add": lambda wp, n: wp.note_add(kind="finding", text=f"Finding {n} of this writer"),
    "task_add": lambda wp, n: wp.task_add(title=f"Task {n} of this writer", check="true"),
}


def write(root: Path, method: str, start: float, end: float) -> list[str]:
    with Waypost(root, actor=f"writer-{os.getpid()}") as wp:
        wp.status()
        time.sleep(max(0, start - time.time()))
        made: list[str] = []
        while time.time() < end:
            made.append(WRITES[method](wp, len(made))["id"])
    return made


def disk_rate(root: Path) -> float:
    with open(root.parent / "probe", "ab", buffering=0) as file:
        began, count = time.perf_counter(), 0
        while time.perf_counter() < began + 2:
            file.write(b"x" * 500)
            os.fsync(file.fileno())
            count += 1
    return count / 2


def measure(root: Path, method: str, processes: int, seconds: float) -> bool:
    disk, start = disk_rate(root), time.time() + 3
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        made = pool.starmap(write, [(root, method, start, start + seconds)] * processes, 1)
        rate = sum(map(len, made)) / (time.time() - start)
    with Waypost(root, actor="reader") as wp:
        wp.index_rebuild()
        listed = wp.note_list(limit=0) if method == "note_add" else wp.task_list(limit=0)
    lost = {name for names in made for name in names} - {item["id"] for item in listed["items"]}
    cells = (f"{rate:,.0f}", f"{min(map(len, made)) / seconds:,.0f}", len(lost), f"{disk:,.0f}")
    return row(f"`{method}`", *cells, met=rate >= TARGET and not lost)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=10)
    args, _ = parser.parse_known_args()
    begin("| Call | Writes a second | The slowest writer's | Lost | The disk's fsyncs a second | |")
    met = True
    for method in WRITES:
        with scratch() as root:
            os.environ.clear()
            os.environ.update(HOME=str(root.parent), PATH=os.defpath)
            build(root, 100)
            met &= measure(root, method, args.processes, args.seconds)
    return met


if __name__ == "__main__":
    sys.exit(not main())
