"""One invocation: parse, call the command, and print its reply or its error."""

import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TextIO

import msgspec

from waypost import __version__, commands
from waypost.cli import parser
from waypost.commands.base import Reply, as_error, build, execute, load_command
from waypost.store import events
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, check_text, usage
from waypost.util.masking import mask, secrets_in
from waypost.util.text import inert

_INTERRUPTED = 130
_LAST_SECONDS = 6.0


def run(argv: list[str]) -> int:
    if argv[:1] == ["--complete"]:
        from waypost.cli.completion import candidates

        for word in candidates(argv[1:]):
            _write(word, sys.stdout)
        return 0
    as_json = _has_flag(argv, "--json")
    notices: list[str] = []
    try:
        reply = _answer(argv, as_json, notices)
    except (Exception, KeyboardInterrupt) as problem:
        error = _interrupted() if isinstance(problem, KeyboardInterrupt) else as_error(problem)
        text = "\n".join(filter(None, (f"Error: {error.message}", error.hint)))
        _deliver(Reply(error.as_json(), text), as_json, notices, sys.stderr)
        return error.exit_code
    _deliver(reply, as_json, notices, sys.stdout)
    return reply.exit_code


def _has_flag(argv: list[str], *flags: str) -> bool:
    return any(word in flags for word in argv[: argv.index("--") if "--" in argv else None])


def _answer(argv: list[str], as_json: bool, notices: list[str]) -> Reply:
    name, rest = parser.split_command(argv)
    if name not in commands.TABLE or _has_flag(rest, "--help", "-h"):
        return _about(name, rest)
    arguments, options = parser.parse(name, rest)
    for flag in ("--mission", "--as"):
        check_text(flag, options.get(flag, ""))
    command = build(load_command(name), arguments)
    settings = [options.get(flag, "") for flag in ("--root", "--mission", "--as")]
    if name == "help":
        return _help(" ".join(arguments.get("topic", [])))
    if name == "completion":
        from waypost.cli.completion import SCRIPTS

        return Reply({"script": SCRIPTS[arguments["shell"]]}, SCRIPTS[arguments["shell"]])
    if name == "mcp":
        from waypost.mcp.server import serve

        serve(arguments.get("tools") == "all", *settings)
        sys.exit(0)  # stdout is the protocol's, so there is no reply to print
    if name == "serve":
        return _serve(arguments.get("port", 0), settings, as_json)
    ws = Workspace.open(*settings)
    ws.store.notices = notices
    ws.say = _speaker(sys.stderr if as_json else sys.stdout, notices)
    ws.write_output = None if as_json else _pour
    try:
        with _attended(name, ws, as_json):
            return execute(command, ws)
    finally:
        ws.store.indexer.close_before_exit()


def _attended(name: str, ws: Workspace, as_json: bool) -> AbstractContextManager[None]:
    """What a command that may take long shows meanwhile."""
    judges = name.startswith("judge ")
    if judges or name in ("loop", "remind wait"):
        _prepare_for_long_run(as_json)
    if name == "watch":
        from waypost.cli.live import watching

        gc.enable()
        return watching(ws, sys.stderr if as_json else sys.stdout)
    if name in ("loop", "judge rollout"):
        return _watched(ws, as_json, _print)
    if (judges or name == "import") and sys.stderr and sys.stderr.isatty():
        from waypost.cli.live import call_progress, record_progress

        return call_progress(ws) if judges else record_progress(ws)
    return nullcontext()


def _serve(port: int, settings: list[str], as_json: bool) -> Reply:
    from waypost.web.server import Dashboard

    dashboard = Dashboard(port, *settings)
    _deliver(Reply({"url": dashboard.url}, dashboard.url, verbatim=True), as_json, [], sys.stdout)
    _print("Open that in a browser. Whoever has the URL can act as you. Ctrl-C stops.", sys.stderr)
    _prepare_for_long_run(as_json)
    with suppress(KeyboardInterrupt):
        dashboard.run()
    os._exit(0)  # a review may still be waiting for its check, which carries on without us


def _about(name: str, rest: list[str]) -> Reply:
    from waypost.cli.manual import overview

    if "--version" in rest:
        return Reply({"version": __version__}, f"waypost {__version__}")
    if _has_flag(rest, "--help", "-h") or not (name or rest):
        return _help(name)
    hint = overview(name) if name else "See: waypost --help"
    raise usage(f"{f'waypost {name}'.strip()} needs a command.", hint)


def _help(topic: str) -> Reply:
    from waypost.cli.manual import overview

    if not (text := overview(topic)):
        raise parser.unknown(topic)
    return Reply({"help": text}, text)


def _prepare_for_long_run(as_json: bool) -> None:
    """SIGTERM interrupts. Tidying up may wait on a frozen database, so it gets only a moment."""
    import signal
    import threading

    def leave() -> None:
        error = _interrupted()
        _deliver(Reply(error.as_json(), str(error)), as_json, [], sys.stderr)
        os._exit(error.exit_code)  # as safe as a kill

    def terminate(*_: object) -> None:
        deadline = threading.Timer(_LAST_SECONDS, leave)
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    gc.enable()
    signal.signal(signal.SIGTERM, terminate)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, terminate)  # the terminal has been closed


def _interrupted() -> WaypostError:
    error = WaypostError("interrupted", "Interrupted.", "The same command carries on.")
    error.exit_code = _INTERRUPTED
    return error


def _speaker(stream: TextIO, notices: list[str]) -> Callable[[str], None]:
    def say(text: str) -> None:
        while notices:
            _print(f"Note: {notices.pop(0)}", sys.stderr)
        _print(text, stream)

    return say


def _pour(chunks: Iterable[bytes]) -> None:
    """Unlike a message, an export that did not arrive is a failure, unless `head` had enough."""
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stream:
        stream.writelines(chunks)


def _deliver(reply: Reply, as_json: bool, notices: list[str], stream: TextIO) -> None:
    for notice in notices:
        _print(f"Note: {notice}", sys.stderr)
    if as_json:
        data = {**reply.data, "notices": notices} if notices else reply.data
        if not reply.verbatim:
            data = events.mask_prose(data, secrets_in(os.environ), prose=True)
        _write(_as_json(data), sys.stdout)
    elif reply.text:
        _write(reply.text if reply.verbatim else mask(reply.text), stream)


def _as_json(data: Json) -> str:
    try:
        encoded = msgspec.json.encode(data).decode()
    except UnicodeEncodeError:  # a path that is not UTF-8
        import json

        encoded = json.dumps(data)
    # What `inert` spells out with \x is no JSON; the controls left by the encoder are these.
    return encoded.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)})


def _print(text: str, stream: TextIO) -> None:
    _write(mask(text), stream)


def _write(text: str, stream: TextIO) -> None:
    """Always UTF-8. A reader that has gone away must not stop the work."""
    with suppress(OSError, AttributeError):
        stream.buffer.write(inert(text).encode(errors="backslashreplace") + b"\n")
        stream.buffer.flush()


@contextmanager
def _watched(ws: Workspace, as_json: bool, write: Callable[[str, TextIO], None]) -> Iterator[None]:
    plain = ws.say = _one_at_a_time(ws.say)
    if as_json or not _can_redraw(sys.stdout):
        yield
        return
    from waypost.cli.live import LiveView

    view = LiveView(ws, sys.stdout, lambda text: write(text, sys.stdout))

    def say(text: str) -> None:
        with suppress(IndexError):
            while notice := ws.store.notices.pop(0):
                if _can_redraw(sys.stderr):  # written there, it would land inside the view
                    view.say(f"Note: {notice}")
                else:
                    write(f"Note: {notice}", sys.stderr)
        view.say(text)

    ws.say = say
    try:
        yield
    finally:
        ws.say = plain
        view.close()


def _can_redraw(stream: TextIO | None) -> bool:
    term = os.environ.get("TERM", "" if os.name == "posix" else "windows")
    return stream is not None and stream.isatty() and term.lower() not in ("", "dumb", "unknown")


def _one_at_a_time(say: Callable[[str], None]) -> Callable[[str], None]:
    pending: deque[str] = deque()
    import threading

    turn, speaking = threading.RLock(), threading.Lock()

    def safely(text: str) -> None:
        with turn:
            pending.append(text)
            # A signal handler that interrupts a line leaves its own to be said after that.
            while pending and not speaking.locked():
                with speaking, suppress(IndexError):
                    say(pending.popleft())

    return safely
