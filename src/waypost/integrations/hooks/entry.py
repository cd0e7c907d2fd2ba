"""Reading a host's event and answering it. No fault here may ever reach the host."""

import os
import sys

from waypost.integrations.hooks.protocol import encode_reply, is_idle, read_event

_OPTIONS = {"--root": "WAYPOST_ROOT", "--mission": "WAYPOST_MISSION", "--as": "WAYPOST_ACTOR"}


def run(argv: list[str]) -> None:
    try:
        flags = _flags(argv)
        os.environ.update({name: flags[flag] for flag, name in _OPTIONS.items() if flag in flags})
        event = read_event(flags["--host"], sys.stdin.buffer.read())
        if event is None or (event.kind == "tool" and is_idle(event)):
            return
        from waypost.integrations.hooks.handlers import answer

        if text := answer(event):
            sys.stdout.buffer.write(encode_reply(event, text))
            sys.stdout.buffer.flush()
    except BaseException:
        if os.environ.get("WAYPOST_DEBUG"):
            import traceback

            traceback.print_exc()


def _flags(argv: list[str]) -> dict[str, str]:
    flags = {}
    for word, after in zip(argv, [*argv[1:], ""], strict=True):
        flag, joined, value = word.partition("=")
        flags[flag] = value if joined else after
    return flags
