"""Running the person's git hooks in the sandbox, since they may call a job's code.

Git itself stays outside, with its signer, filters and credentials. It is given a folder of
stand-ins, each of which enters the sandbox and becomes the real hook.
"""

import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os.path import join
from typing import Protocol

from waypost.util import confine, files

# Git LFS's own hooks call none of the project's code, and need the person's ssh and git settings.
_ONLY_LFS = re.compile(r'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs [a-z-]+ "\$@"\n')
_SETTINGS = "GIT_CONFIG_PARAMETERS"


class HookSandbox(Protocol):
    def rules(self, top: str, env: Mapping[str, str]) -> tuple[confine.Rules, list[str]] | None:
        """For hooks in this tree, with any variables that they need, each as NAME=VALUE."""

    def explain(self, rules: confine.Rules, top: str, output: str) -> str:
        """What to tell of the writes that were blocked, if any."""


@contextmanager
def stand_ins(
    hooks: str, settings: Mapping[str, str], place: str, rules: confine.Rules, variables: list[str]
) -> Iterator[list[str]]:
    """Gives git's options. ``place`` is a folder that the sandbox closes."""
    # A hook must see the person's own settings, and not the options that lead here.
    inherited = f"{_SETTINGS}={os.environ.get(_SETTINGS, '')}"
    enter = [sys.executable, "-I", "-S", confine.__file__, json.dumps(rules)]
    start = shlex.join([*enter, inherited, *variables, "--", "/bin/sh", "-c"])
    os.makedirs(place, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="hooks-", dir=place) as folder:
        for name in files.names_in(hooks):
            hook = join(hooks, name)
            if "." in name or not os.path.isfile(hook) or not os.access(hook, os.X_OK):
                continue
            if _ONLY_LFS.fullmatch(files.read_text(hook)):
                os.symlink(hook, join(folder, name))
                continue
            script = f'#!/bin/sh\nexec {start} \'exec "$0" "$@"\' {shlex.quote(hook)} "$@"\n'
            with open(join(folder, name), "wb") as file:
                file.write(os.fsencode(script))
            os.chmod(file.name, 0o700)
        options = ["-c", f"core.hooksPath={folder}"]
        for key, command in settings.items():
            if key.startswith("hook.") and key.endswith(".command"):
                whole = shlex.quote(f'{command} "$@"')
                options += ["-c", f"{key}={start} {whole} hook"]
        yield options
