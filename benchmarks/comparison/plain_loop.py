"""The loop that a careful person would write for themselves, with nothing of Waypost's.

It works on a branch and gives each fresh agent one feature, and the last failure. It takes no
agent's word: it runs the feature's check itself, and the whole suite before it stops. Started
again after a kill, it carries on. It exits 0 when it holds the job to be done, and 4 otherwise.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

Feature = dict[str, Any]
PROTOCOL, FEATURES = Path(__file__).with_name("protocol.md"), Path("features.json")
RUN_SECONDS = 3_600
"""As in Waypost's loop."""


def failure_of(command: str) -> str:
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = done.stdout.decode(errors="replace")[-1_500:]
    return f"`{command}` failed:\n{output}" if done.returncode else ""


def load() -> list[Feature]:
    """Without a usable list, the next agent is asked for one."""
    try:
        features = json.loads(FEATURES.read_text())
        return features if all({"id", "title", "check"} <= set(row) for row in features) else []
    except (OSError, ValueError, TypeError):
        return []


def mark(feature: Feature, passes: bool) -> None:
    features = [row | {"passes": passes} if row["id"] == feature["id"] else row for row in load()]
    (draft := Path(".git/features.json")).write_text(json.dumps(features))
    os.replace(draft, FEATURES)  # a kill must not leave half a list


def commit(subject: str) -> bool:
    subprocess.run(["git", "add", "-A"], check=True)
    return not subprocess.run(["git", "commit", "-qm", subject]).returncode


def run_agent(given: argparse.Namespace, feature: Feature | None, failure: str) -> bool:
    """Returns whether it ended cleanly."""
    prompt = f"{PROTOCOL.read_text()}\nGoal: {given.goal}\nIt must pass: {given.check}\n"
    prompt += f"Your feature: {json.dumps(feature)}\n{failure}" if feature else failure
    try:
        subprocess.run(given.agent, input=prompt.encode(), timeout=RUN_SECONDS, check=True)
    except subprocess.SubprocessError:
        return False
    return True


def work(given: argparse.Namespace) -> int:
    subprocess.run(["git", "checkout", "-qB", "plain/job"], check=True)
    failure, fruitless, did_it_outright = "", 0, False
    for runs_left in range(given.max_runs, -1, -1):
        features = load()
        feature = next((row for row in features if not row.get("passes")), None)
        if not feature and (features or did_it_outright):
            if not (failure := failure_of(given.check)):
                commit("Finish the job")
                return 0
            if feature := next((row for row in features if failure_of(row["check"])), None):
                mark(feature, False)
        if not runs_left or fruitless >= given.max_attempts:
            break
        ended_cleanly = run_agent(given, feature, failure)
        if feature and not (failure := failure_of(feature["check"])):
            mark(feature, True)
        fruitless = 0 if commit(feature["title"] if feature else given.goal) else fruitless + 1
        # A suite that was green already says nothing of an agent that changed no file.
        did_it_outright = (
            not feature and ended_cleanly and bool(failure_of("git diff --quiet main"))
        )
    return 4


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("goal")
    parser.add_argument("--check", required=True)
    parser.add_argument("--max-runs", type=int, required=True)
    parser.add_argument("--max-attempts", type=int, required=True)
    parser.add_argument("--agent", nargs=argparse.REMAINDER, required=True)
    sys.exit(work(parser.parse_args()))
