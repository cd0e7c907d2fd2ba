"""Having the test runners inside an opaque command report each test, with no edit to the project.

The scripts in ``probes/`` get in through the environment. Each run of a runner leaves a file of
JSON lines, ``[NAME, OUTCOME]``, and ends it with ``["", "finished"]`` unless it was cut short.
"""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from waypost.repo.editable import MOVES, words_in
from waypost.store.paths import Paths
from waypost.util import files
from waypost.util.text import digest_of

_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "probes")
PYTHON = os.path.join(_FOLDER, "python")
_KEPT_SECONDS = 3_600
_LARGEST_SCRIPT = 200_000


def output_folder(paths: Paths, log: str) -> str:
    """For the check that has this log. The first probe to have something to say makes it."""
    return os.path.join(paths.local, "results", os.path.basename(log))


def variables(
    paths: Paths, log: str, command: str, env: Mapping[str, str], names: Collection[str]
) -> dict[str, str]:
    """What to add to ``env``. ``names`` are the project's files."""
    _forget_old_output(paths)
    preload = os.path.join(_FOLDER, "node.cjs").replace("\\", "/")
    passed_on = f"testenv.pass_env+=PYTHONPATH,WAYPOST_PROBE,WAYPOST_PROBE_ROOT,{MOVES}"
    added = {
        "PYTHONPATH": (PYTHON, os.pathsep),
        "NODE_OPTIONS": (f'--require "{preload}"', " "),
        "TOX_OVERRIDE": (passed_on, ";"),
        "PATH": (_shims(paths, command, env.get("PATH", ""), names), os.pathsep),
    }
    joined = {
        name: separator.join(filter(None, (ours, env.get(name))))
        for name, (ours, separator) in added.items()
        if ours
    }
    return joined | {"WAYPOST_PROBE": output_folder(paths, log), "WAYPOST_PROBE_ROOT": paths.root}


def may_have_broken(log: str) -> bool:
    """Node does not start where it may not read the probe, as in a container, and then names it."""
    refusals = ("internal/preload", "ERR_ACCESS_DENIED", "not allowed in NODE_OPTIONS")
    output = files.read_text(log)
    return any(sign in output for sign in refusals) and (
        "node.cjs" in output or "--require" in output
    )


def _shims(paths: Paths, command: str, search: str, names: Collection[str]) -> str:
    """A folder of programs to stand before those that no variable reaches, if any is needed."""
    leads = {}
    if any(name.endswith("go.mod") for name in names):
        probe = shlex.join([sys.executable, "-I", "-S", os.path.join(_FOLDER, "gotest.py")])
        leads["go"] = f'test "$1" = test && exec {probe} "$real" "$@"'
    if any("PYTHONPATH" in text for text in scripts_of(paths.root, command)):
        restore = f"PYTHONPATH={shlex.quote(PYTHON)}${{PYTHONPATH:+:$PYTHONPATH}}"
        lead = f'test -n "$WAYPOST_PROBE${MOVES}" && export {restore}'
        leads |= dict.fromkeys(("python", "python3", "pytest"), lead)
    scripts = {
        name: f'#!/bin/sh\nreal={shlex.quote(real)}\n{lead}\nexec "$real" "$@"\n'
        for name, lead in leads.items()
        if (real := shutil.which(name, path=search)) and os.path.isabs(real)
    }
    if not scripts or sys.platform == "win32":
        return ""
    folder = paths.folder(os.path.join("shims", digest_of(*scripts.values())[:12]))
    for name, script in scripts.items():
        if not os.access(path := os.path.join(folder, name), os.X_OK):
            files.replace(path, [os.fsencode(script)], 0o755)
    return folder


def scripts_of(root: str, command: str) -> list[str]:
    """The command, and the text of the scripts that it may run."""
    scripts = (os.path.join(root, name) for name in ("Makefile", *words_in(command)))
    small = (path for path in scripts if os.path.isfile(path))
    texts = (files.read_text(path) for path in small if os.path.getsize(path) < _LARGEST_SCRIPT)
    return [command, *texts]


def _forget_old_output(paths: Paths) -> None:
    """Not at once, since several callers may have joined one check."""
    folder = os.path.join(paths.local, "results")
    for path in (os.path.join(folder, name) for name in files.names_in(folder)):
        with suppress(OSError):
            if os.path.getmtime(path) < time.time() - _KEPT_SECONDS:
                shutil.rmtree(path)
