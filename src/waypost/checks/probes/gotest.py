"""The probe for `go test`. It asks for JSON, and prints what Go would have printed.

It is run as a script, with the real program and its arguments.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress

_RUNS_NO_TESTS = re.compile(r"--?(test\.)?(c|n|h|help|list|bench|fuzz)(=.*)?")
_OUTCOMES = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_PROGRESS = ("=== RUN", "=== PAUSE", "=== CONT", "=== NAME")


def main(go: str, arguments: list[str]) -> int:
    folder = os.environ.pop("WAYPOST_PROBE", "")
    flags = [*os.environ.get("GOFLAGS", "").split(), *arguments]
    if not folder or any(map(_RUNS_NO_TESTS.fullmatch, flags)):
        os.execv(go, [go, "test", *arguments])
    as_json, verbose = (
        any(re.fullmatch(rf"--?(test\.)?{name}(=true)?", flag) for flag in flags)
        for name in ("json", "v")
    )
    first = {"-C": 2, "-C=": 1}.get("".join(arguments[:1])[:3], 0)  # which has to stay first
    # A result from Go's cache is no run of the test. A count of the command's own comes later.
    command = [go, "test", *arguments[:first], "-json", "-count=1", *arguments[first:]]
    outcomes: dict[str, str] = {}
    held: defaultdict[str, list[str]] = defaultdict(list)
    sys.stdout = open(1, "w", 1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace"
    ) as run:
        for row in run.stdout or ():
            event = {"Output": row}
            with suppress(ValueError):
                event = json.loads(row) if row.startswith("{") else event
            name = "::".join(filter(None, (event.get("Package"), event.get("Test"))))
            _note(outcomes, name, event)
            if as_json or verbose:
                print(row if as_json else event.get("Output", ""), end="")
            else:
                _print_briefly(held, name, event)
    for rows in held.values():
        print(*rows, sep="", end="")
    _write(folder, outcomes)
    return run.returncode


def _note(outcomes: dict[str, str], name: str, event: dict[str, str]) -> None:
    """A package is named only if it fails with no test to blame, as when it does not build."""
    action = event.get("Action", "")
    if "Test" in event and (action == "run" or action in _OUTCOMES):
        if outcomes.get(name) != "failed":
            outcomes[name] = _OUTCOMES.get(action, "")
    elif action == "fail":
        own = [test for test in outcomes if test.startswith(f"{name}::")]
        if not any(outcomes[test] == "failed" for test in own):
            outcomes[name] = "broken"


def _print_briefly(held: defaultdict[str, list[str]], name: str, event: dict[str, str]) -> None:
    """Without -v, Go shows a test's output only if it fails."""
    action, text = event.get("Action"), event.get("Output", "")
    if "Test" not in event:
        print("" if text == "PASS\n" else text, end="")
    elif action in _OUTCOMES:
        rows = held.pop(name, [])
        if action == "fail":
            print(*sorted(rows, key=lambda row: "--- FAIL" not in row), sep="", end="")
    elif not text.startswith(_PROGRESS):
        held[name].append(text)


def _write(folder: str, outcomes: dict[str, str]) -> None:
    ended = [(name, outcome) for name, outcome in outcomes.items() if outcome]
    rows = [*ended, *([("", "finished")] if len(ended) == len(outcomes) else [])]
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, f"{time.time():.6f}-{os.getpid()}.jsonl"), "w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[3:]))
