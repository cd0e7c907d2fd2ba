"""How long an import takes, and how that grows with the input.

Each case runs the real command in a new workspace, at a tenth of the size and at full size.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_SECONDS = 20  # for 100,000 tasks
TARGET_GROWTH = 15  # for ten times the input
TARGET_REFUSAL = 1


def words(number):
    return {"title": f"Feature {number} works", "description": f"A user can do thing {number}."}


def feature_list(size):
    steps = ["Open the page", "See the result"]
    return json.dumps([words(n) | {"steps": steps, "passes": n % 3 == 0} for n in range(size)])


def ralph_chain(size):
    """Each story waits for the next, so that nothing is known when it is first met."""
    after = [[f"US-{n + 1}"] for n in range(size - 1)] + [[]]
    stories = [
        words(n) | {"id": f"US-{n}", "passes": False, "dependsOn": after[n]} for n in range(size)
    ]
    return json.dumps({"userStories": stories})


def task_master(size):
    def task(number, own):
        after = [own - 1] if own > 1 else []
        return words(number) | {"id": own, "status": "pending", "dependencies": after}

    tasks = [
        task(n, n // 10 + 1) | {"subtasks": [task(n + own, own) for own in range(1, 10)]}
        for n in range(0, size, 10)
    ]
    return json.dumps({"master": {"tasks": tasks}})


def beads_hierarchy(size):
    """Each issue is the child of the one before."""
    rows = []
    for n in range(size):
        parents = [{"depends_on_id": f"bd-{n - 1}", "type": "parent-child"}] if n > 0 else []
        issue = {"id": f"bd-{n}", "status": "open", "issue_type": "task", "dependencies": parents}
        rows.append(json.dumps(words(n) | issue))
    return "\n".join(rows)


def markdown(size):
    return "# Plan\n" + "".join(f"- [{' x'[n % 2]}] Feature {n} works\n" for n in range(size))


def past_the_limits():
    """Each fault is at the far end of a file that is nearly as large as it may be."""
    entry = json.dumps(words(0) | {"passes": False}) + ","
    opening = "[" + entry * (99_000_000 // len(entry))
    yield "over 100 MB", opening + entry * 20_000
    yield "a text over 64 KiB", opening + json.dumps({"title": "x" * 70_000}) + "]"
    yield "nested over 100 deep", opening + "[" * 101 + "]" * 102


def run(name, text):
    """The reply, seconds on the clock and seconds of CPU."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, name).write_text(text, encoding="utf-8")
        command = [sys.executable, "-m", "waypost", "--json", "--root", root, "import", name]
        environment = {"HOME": root, "PATH": os.defpath, "USER": "bench"}
        began, used = time.perf_counter(), _cpu()
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True)
        return json.loads(done.stdout), time.perf_counter() - began, _cpu() - used


def _cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


CASES = {
    "Feature list": ("feature_list.json", feature_list),
    "Ralph, one chain": ("prd.json", ralph_chain),
    "Task Master, subtasks and chains": ("tasks.json", task_master),
    "Beads, one line of descent": ("issues.jsonl", beads_hierarchy),
    "Markdown checklist": ("plan.md", markdown),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options, _ = parser.parse_known_args()  # `make bench` gives every benchmark the same flags
    size, missed = options.tasks, False
    print(f"| Input | {size // 10:,} tasks | {size:,} tasks | CPU | Growth |")
    print("|---|---|---|---|---|")
    for label, (name, make) in CASES.items():
        if options.only in label:
            (_, small, _), (reply, wall, cpu) = (run(name, make(n)) for n in (size // 10, size))
            assert reply.get("added") == size, reply
            miss = wall > TARGET_SECONDS or wall / small > TARGET_GROWTH
            figures = f"{small:.1f} s | {wall:.1f} s | {cpu:.1f} s | {wall / small:.1f}x"
            print(f"| {label} | {figures}{' MISSED' * miss} |", flush=True)
            missed |= miss
    for label, text in past_the_limits() if options.only in "Refused" else ():
        reply, wall, cpu = run("feature_list.json", text)
        assert reply["error"]["code"] in ("too_large", "too_deep"), reply
        miss = wall > TARGET_REFUSAL
        print(f"Refused {label}: {wall:.2f} s, {cpu:.2f} s of CPU{' MISSED' * miss}")
        missed |= miss
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
