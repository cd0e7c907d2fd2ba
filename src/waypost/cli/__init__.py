"""The command line."""

import gc
import os
import sys


def main() -> None:
    """The program's entry. Agents call it hundreds of times, so it starts and ends quickly."""
    gc.disable()
    if _is_hook(sys.argv[1:]):
        _hook()
    from waypost.cli.app import run

    code = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, AttributeError):
            code = code or 1
    os._exit(code)  # all is written; taking the interpreter apart would only cost time


def _is_hook(argv: list[str]) -> bool:
    for before, word in zip(["", *argv], argv, strict=False):
        if not word.startswith("-") and before not in ("--root", "--mission", "--as"):
            return word == "hook" and not {"--help", "-h"} & set(argv)
    return False


def _hook() -> None:
    """It runs after every tool call, so it skips the parser. Any other exit code blocks a host."""
    try:
        from waypost.integrations.hooks.entry import run

        run(sys.argv[1:])
    finally:
        os._exit(0)
