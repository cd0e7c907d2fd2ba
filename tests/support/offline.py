"""Run a command against a scripted model: offline.py SCRIPT LOG COMMAND...

It is meant for a network namespace of its own, and refuses to run where there is a way out.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
from scripted_model import PORT, ScriptedModel

# Always free in a new namespace, so a host's settings can name it before the model starts.


class Model(ScriptedModel):
    def crash(self) -> None:
        """Kill the agent of the loop that this process started."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "WAYPOST_RUN" in process.environ():
                    process.kill()


def main(script: str, log: str, *command: str) -> int:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or "lo" not in dict(socket.if_nameindex()).values():
        sys.exit("This network is more than a loopback. Run under: unshare --map-root-user --net")
    turns = json.loads(Path(script).read_text(encoding="utf-8"))
    with Model(turns, Path(log), PORT) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        return subprocess.call(command, env={**os.environ, "ANTHROPIC_BASE_URL": model.url})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
