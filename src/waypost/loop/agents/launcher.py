"""The ``waypost`` command that an agent finds on its PATH."""

import os
import shlex
import sys
import threading

from waypost.store.paths import Paths
from waypost.util import files

# Or one worker could replace the file, which is then not yet executable, as another's agent runs.
_WRITING = threading.Lock()


def folder(place: Paths) -> str:
    """It holds only ``waypost``: the installation's own would shadow the project's ``python``."""
    vault = place.vault
    home = os.path.join(vault, "bin") if os.access(vault, os.W_OK) else place.folder("bin")
    # An agent's PYTHONPATH leads to the code that it is changing, which Waypost must not import.
    ours = os.environ.get("PYTHONPATH", "")
    if sys.platform == "win32":
        name, reset = "waypost.cmd", f'@setlocal\r\n@set "PYTHONPATH={ours}"'
        script = f'{reset}\r\n@"{sys.executable}" -P -m waypost %*\r\n'
    else:
        name = "waypost"
        reset = f"export PYTHONPATH={shlex.quote(ours)}" if ours else "unset PYTHONPATH"
        script = f'#!/bin/sh\n{reset}\nexec {shlex.quote(sys.executable)} -P -m waypost "$@"\n'
    path = os.path.join(home, name)
    with _WRITING:
        if files.read_text(path) != script or not os.access(path, os.X_OK):
            os.makedirs(home, exist_ok=True)
            files.replace(path, [os.fsencode(script)])
            os.chmod(path, 0o755)
    return home
