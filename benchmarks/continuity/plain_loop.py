"""The baseline: plain_loop.py MAX_RUNS gated|trusting COMMAND...

It starts a fresh agent until every feature is marked as passing. Gated, it then runs every check
itself, and goes on if one fails. It exits 0 when it holds the job to be done, and 4 at the cap.
"""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ledger_plain import FEATURES, PROGRESS, render
from senses import write

PROTOCOL = Path(__file__).with_name("protocol.md")
RUN_SECONDS = 3_600
"""As in Waypost's loop."""


def is_done(gated: bool) -> bool:
    try:
        features = json.loads(Path(FEATURES).read_text())
        if not all(feature["passes"] for feature in features):
            return False
    except (OSError, ValueError, LookupError, TypeError):
        return False  # the next agent can repair the list from git
    for feature in features if gated else ():
        check = subprocess.run(feature["check"], shell=True, capture_output=True, text=True)
        if check.returncode:
            feature["passes"] = False
            write(PROGRESS, f"Tested {feature['id']}: {check.stdout}", "a")
            write(FEATURES, render(features))
    return all(feature["passes"] for feature in features)


def main(max_runs: str, gate: str, *command: str) -> int:
    for _ in range(int(max_runs)):
        if is_done(gate == "gated"):
            return 0
        with suppress(subprocess.SubprocessError):
            subprocess.run(command, input=PROTOCOL.read_bytes(), timeout=RUN_SECONDS, check=True)
            # For an agent whose sandbox keeps it from committing.
            subprocess.run("git add -A && git commit -qm 'End of a session'", shell=True)
    return 0 if is_done(gate == "gated") else 4


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
