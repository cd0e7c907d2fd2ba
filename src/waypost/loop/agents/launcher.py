"""The ``waypost`` command that an agent finds on its PATH."""

import os
import shlex
import sys
import threading

from waypost.store.paths import Paths
from waypost.util import files

# Or one worker could replace the file, which is then not yet executable, as another's agent runs.
_WRITING = threading.Lock()


def folder(paths: Paths) -> str:
    """It holds only ``waypost``: the installation's own would shadow the project's ``python``."""
    git_state = paths.git_state
    home = os.path.join(git_state, "bin") if os.access(git_state, os.W_OK) else paths.folder("bin")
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
