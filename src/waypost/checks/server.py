"""A mission's set-up command and development server, and who runs it when a check needs it.

There is one server at a time, so a fixed port works. While a loop has it up for an agent, the loop
is its *host*, and a check asks the host for a restart. With no host, the check runs its own.
They talk through files and locks, since an agent's sandbox may hide processes and forbid sockets.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Literal, Self

import msgspec
from msgspec import Struct

from waypost.checks import launch, ports, sandbox, trust
from waypost.checks.fingerprint import Tree
from waypost.records.plan import DEFAULT_TIMEOUT, Mission
from waypost.store.workspace import Workspace
from waypost.util import files, processes, shell
from waypost.util.errors import WaypostError
from waypost.util.text import block, digest_of, line, output_end, random_hex

READY_SECONDS = 120.0
POLL_SECONDS = 0.02
_ENDING_SECONDS = 10.0
_FIRST_LOOK_SECONDS = 10.0  # a ready command may be one that waits for the server
_CLEANING_SECONDS = 0.5
_NO_LIMIT = 4e6  # 46 days, about the longest wait that Windows takes

Heartbeat = Callable[[str], None]
Cause = Literal["setup", "worktree", "port", "server"]

_FIXES: dict[Cause, str] = {
    "setup": "Repair it, or give another: waypost mission amend --setup CMD",
    "worktree": "Have the set-up install it in each worktree: waypost mission amend --setup 'CMD'. "
    "Or use one worker.",
    "port": "Stop that process, or have the commands use $WAYPOST_PORT. --ready must fail while "
    "the server is down. To change them: waypost mission amend --serve CMD --ready CMD",
    "server": "Get the server to run, or give other commands: "
    "waypost mission amend --serve CMD --ready CMD",
}

_THIS_PROCESS = random_hex(8)
_REPAIR_SECONDS = 0.2  # for a host whose files were removed to put them back


class Commands(Struct, frozen=True):
    setup: str = ""
    serve: str = ""
    ready: str = ""

    @classmethod
    def of(cls, ws: Workspace, mission: Mission) -> "Commands":
        """They pass the gate here, since the thread that runs them has no store."""
        trust.require(ws, mission.setup, mission.serve, mission.ready)
        return cls(mission.setup, mission.serve, mission.ready)


class SetupFailed(WaypostError):
    """No check could be judged. That says nothing about any task."""

    def __init__(self, cause: Cause, what: str, output: str = "") -> None:
        super().__init__("setup_failed", what + output_end(output, 1_500), _FIXES[cause])
        self.cause, self.what, self.output = cause, what, output

    @property
    def assignment(self) -> str:
        """For the planner who is asked to repair it."""
        unborn = "\nIf the app does not exist yet, plan so that the first task gets it served."
        advice = self.hint + (unborn if self.cause == "server" else "")
        return f"No check can run until this is put right. {self.message}\n{advice}"


class Server:
    """What it starts ends with ``stop``, or with this process."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._running = ExitStack()
        self._commands = Commands()
        self._content = ""
        self._watchdog: shell.Watchdog | None = None
        self.port = 0
        self.instance = ""
        """Names this start of the server. Empty while it is down."""

    def choose_port(self, heartbeat: Heartbeat) -> None:
        """Call this while it is down. A killed owner's server may need a moment more to end."""
        deadline = time.monotonic() + _ENDING_SECONDS
        for watchdog in files.read_text(path_of(self._ws, "keepers")).splitlines():
            while processes.is_running(watchdog) and time.monotonic() < deadline:
                heartbeat("the last server's end")
                time.sleep(POLL_SECONDS)
        self.port = ports.free(self._ws.paths)

    def ensure(self, commands: Commands, heartbeat: Heartbeat) -> None:
        """Start, unless that was done on these very files: an older server serves older code."""
        same = self.instance and commands == self._commands and self._content == self._look()
        if not same or (commands.serve and (not self._is_alive() or self._unready(heartbeat))):
            self._start(commands, heartbeat)
        ports.claim(self._ws.paths, self.port)  # a `git clean` may have removed the claim

    def confirm(self, passed: bool, heartbeat: Heartbeat) -> None:
        """After a check: its result means nothing if the server did not last."""
        if not passed and (why := self._unready(heartbeat)) and self._is_alive():
            raise self._failure(f"stopped answering during a check: {why}")
        if not self._is_alive():
            raise self._failure("ended during a check")

    def stop(self) -> None:
        self.instance, self._watchdog = "", None
        self._running.close()

    def _start(self, commands: Commands, heartbeat: Heartbeat) -> None:
        self.stop()
        self._commands = commands
        if commands.setup:
            self._set_up(heartbeat)
        self._content = self._look()
        if commands.serve:
            with self._alone(heartbeat):
                self._serve(heartbeat)
        self.instance = random_hex(8)

    def _look(self) -> str:
        return Tree(self._ws.paths).fingerprint()

    def _set_up(self, heartbeat: Heartbeat) -> None:
        command = self._commands.setup
        watchdog = self._keep(command, DEFAULT_TIMEOUT, launch.new_log(self._ws, "setup"))
        result = watchdog.result(lambda: heartbeat(command))
        if not result.passed:
            late = "did not return in time. Start servers with --serve, or in the background"
            what = f"The set-up command `{line(command)}` {late if result.timed_out else 'failed'}."
            raise self._failed("setup", what, result.output)

    def _serve(self, heartbeat: Heartbeat) -> None:
        if not self._unready(heartbeat, _FIRST_LOOK_SECONDS):
            sign = f"`{line(self._commands.ready)}` passes" if self._commands.ready else "it does"
            what = f"Something answers on the app's port before the server has started: {sign}."
            raise SetupFailed("port", what)
        log = log_of(self._ws, self.port)
        files.remove(log)
        self._watchdog = self._keep(self._commands.serve, _NO_LIMIT, log)
        began = time.monotonic()
        while True:
            why = self._unready(heartbeat, began + READY_SECONDS - time.monotonic())
            if not self._is_alive():
                raise self._failure("ended before it was ready")
            if not why:
                return
            waited = time.monotonic() - began
            if waited >= READY_SECONDS:
                raise self._failure(f"was not ready in {READY_SECONDS:g} s: {why}")
            heartbeat(self._commands.serve)
            time.sleep(min(POLL_SECONDS + waited / 10, 0.5))

    @contextmanager
    def _alone(self, heartbeat: Heartbeat) -> Iterator[None]:
        """Two worktrees that start at once on a fixed port could each take the other for itself."""
        if not self._commands.ready or ports.VARIABLE in self._commands.ready:
            yield
        else:
            path = os.path.join(self._ws.paths.folder("servers"), "fixed-port")
            with wait_for_lock(path, heartbeat):
                yield

    def _unready(self, heartbeat: Heartbeat, timeout: float = READY_SECONDS) -> str:
        """Why the app does not count as ready, or nothing if it does."""
        command = self._commands.ready
        if not command:
            silent = f"nothing listens on ${ports.VARIABLE} ({self.port}), and there is no --ready"
            return "" if ports.answers(self.port) else silent

        def watch() -> None:
            heartbeat(command)
            if self._watchdog and not self._is_alive():  # the command may be one that waits
                raise self._failure("ended")

        with shell.Watchdog() as watchdog:
            watchdog.start(self._command_for(command, max(timeout, 1.0), os.devnull, linger=False))
            result = watchdog.result(watch)
        said = line(result.output.rstrip().rpartition("\n")[2], 200)
        return "" if result.passed else f"`{line(command)}` fails" + (f" ({said})" if said else "")

    def _is_alive(self) -> bool:
        """A command that exits with 0 may have left the server in the background, so that stays."""
        return bool(self._watchdog and processes.is_running(self._watchdog.identity))

    def _failure(self, how: str) -> SetupFailed:
        watchdog, self._watchdog, self.instance = self._watchdog, None, ""
        if watchdog:
            watchdog.__exit__()
        what = f"The server `{line(self._commands.serve)}` {block(how)}."
        return self._failed("server", what, files.read_text(log_of(self._ws, self.port))[-4_000:])

    def _keep(self, command: str, timeout: float, log: str) -> shell.Watchdog:
        watchdog = self._running.enter_context(shell.Watchdog())
        record = path_of(self._ws, "keepers")
        with open(record, "a", encoding="utf-8") as file:
            file.write(f"{watchdog.identity}\n")
        self._running.callback(files.remove, record)
        watchdog.start(self._command_for(command, timeout, log, linger=True))
        return watchdog

    def _command_for(self, command: str, timeout: float, log: str, linger: bool) -> shell.Command:
        own_code = launch.own_code(self._ws.paths, command)
        env = shell.environment({ports.VARIABLE: str(self.port)} | own_code)
        whole = launch.in_wrapper(self._ws, command)
        job = shell.Command(whole, self._ws.root, timeout, log, env, linger=linger)
        return sandbox.within(sandbox.for_command(self._ws), job)

    def _failed(self, cause: Cause, what: str, output: str) -> SetupFailed:
        ws = self._ws
        note = sandbox.tell_blocked(ws, sandbox.for_command(ws), ws.root, output)
        return SetupFailed(cause, f"{what} {note}".strip(), output)


def log_of(ws: Workspace, port: int) -> str:
    return os.path.join(ws.paths.folder("logs"), f"server-{port}.log")


def path_of(ws: Workspace, name: str) -> str:
    """One of this worktree's files about its server."""
    return os.path.join(ws.paths.folder("servers"), f"{digest_of(ws.root)}.{name}")


def wait_for_lock(path: str, heartbeat: Heartbeat) -> IO[bytes]:
    while not (lock := files.try_lock(path)):
        heartbeat("the development server")
        time.sleep(POLL_SECONDS)
    return lock


class _Request(Struct):
    """With commands, it asks for a server on today's files. Without, whether that one lasted."""

    commands: Commands | None = None
    anew: bool = False
    passed: bool = False
    process: str = _THIS_PROCESS
    id: str = msgspec.field(default_factory=lambda: random_hex(8))


class _Answer(Struct):
    id: str
    instance: str = ""
    failure: tuple[Cause, str, str] | None = None


def heartbeat_of(ws: Workspace) -> Heartbeat:
    return ws.heartbeat or (lambda _: None)


class App:
    """The served app, for one run of checks. Others in this worktree wait until it is over."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._heartbeat = heartbeat_of(ws)
        self._held = ExitStack()
        self._has_turn = False
        self._own: Server | None = None
        self._instance = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def take_turn(self) -> None:
        if not self._has_turn:
            self._held.enter_context(wait_for_lock(path_of(self._ws, "turn"), self._heartbeat))
            self._has_turn = True

    def ensure(self, commands: Commands) -> str:
        """Have it served from the files as they are. Returns which start of the server that is."""
        self.take_turn()
        if not self._own and (answer := self._ask(_Request(commands, anew=not self._instance))):
            self._instance = answer.instance
            return answer.instance
        if not self._own:
            self._own = Server(self._ws)
            self._held.callback(self._own.stop)
            self._own.choose_port(self._heartbeat)
        self._own.ensure(commands, self._heartbeat)
        return self._own.instance

    def lasted(self, passed: bool) -> bool:
        """Raises if the server failed during the check. False if its host took it away."""
        if self._own:
            self._own.confirm(passed, self._heartbeat)
            return True
        answer = self._ask(_Request(passed=passed))
        return answer is not None and answer.instance == self._instance

    def _ask(self, request: _Request) -> _Answer | None:
        """Nothing, if there is no host."""
        ws = self._ws
        if not _has_host(ws):
            return None
        files.replace(path_of(ws, "request"), [msgspec.json.encode(request)])
        while _has_host(ws):
            with suppress(msgspec.DecodeError):
                answer = msgspec.json.decode(files.read_text(path_of(ws, "answer")), type=_Answer)
                if answer.id == request.id and answer.failure:
                    raise SetupFailed(*answer.failure)
                if answer.id == request.id:
                    return answer
            self._heartbeat("the development server")
            time.sleep(POLL_SECONDS)
        return None


def _has_host(ws: Workspace) -> bool:
    if not os.path.exists(path := path_of(ws, "host")):
        time.sleep(_REPAIR_SECONDS)
    if lock := files.try_lock(path):
        lock.close()
    return lock is None


class _Closing(Exception):
    pass


class Host:
    """Keeps the server between checks, and restarts it when one asks. Make it during a turn."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._server = Server(ws)
        self._checking = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._path = path_of(ws, "host")
        self._lock: IO[bytes] | None = files.try_lock(self._path)
        if self._lock:  # or else another loop is the host here, and will serve us too
            self._server.choose_port(heartbeat_of(ws))
            files.remove(path_of(ws, "request"))
            self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closing.set()
        if self._thread.ident:
            self._thread.join()

    def _run(self) -> None:
        answered, requests = "", path_of(self._ws, "request")
        try:
            while not self._closing.wait(POLL_SECONDS):
                self._repair()
                with suppress(msgspec.DecodeError):
                    request = msgspec.json.decode(files.read_text(requests), type=_Request)
                    if request.id != answered:
                        answered, answer = request.id, self._answer(request)
                        files.replace(path_of(self._ws, "answer"), [msgspec.json.encode(answer)])
        except (_Closing, OSError):  # whoever asked then runs a server, and meets any error itself
            pass
        finally:
            self._server.stop()
            if self._lock:
                self._lock.close()

    def _repair(self) -> None:
        """An agent's `git clean` removes our files, and the server is still ours."""
        assert self._lock
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), os.fstat(self._lock.fileno())):
                return
        # The cleaning may be under way, and would fail on what we make, or take that away too.
        folder = os.path.dirname(self._path)
        if not os.path.isdir(folder) or self._closing.wait(_CLEANING_SECONDS):
            return
        if not os.path.isdir(folder):
            return  # until someone asks
        self._lock.close()
        self._lock = wait_for_lock(path_of(self._ws, "host"), self._heartbeat)
        ports.claim(self._ws.paths, self._server.port)

    def _answer(self, request: _Request) -> _Answer:
        server = self._server
        try:
            if request.commands:
                # An agent may have changed what no fingerprint covers, such as installed packages.
                # But a check whose caller was killed is still running, and can be joined.
                if request.anew and request.process != _THIS_PROCESS and not self._checking:
                    server.stop()
                self._checking = False
                server.ensure(request.commands, self._heartbeat)
                self._checking = request.process != _THIS_PROCESS
            else:
                self._checking = False
                server.confirm(request.passed, self._heartbeat)
        except SetupFailed as failure:
            return _Answer(request.id, failure=(failure.cause, failure.what, failure.output))
        except WaypostError as error:
            return _Answer(request.id, failure=("server", error.message, ""))
        return _Answer(request.id, server.instance)

    def _heartbeat(self, _: str) -> None:
        if self._closing.is_set():
            raise _Closing


class ProjectSetup:
    def __init__(self, ws: Workspace, mission: Mission) -> None:
        self._ws = ws
        self._mission = mission
        self._set_up_only = Server(ws)
        self._host: Host | None = None
        self._down: SetupFailed | None = None

    def prepare(self) -> None:
        """Set up and serve, unless that was done on these very files.

        A server that does not start raises nothing here, since making or repairing it may be the
        agent's work. ``note`` tells the agent, and every check raises until it starts.
        """
        ws, commands = self._ws, Commands.of(self._ws, self._ws.reread(self._mission))
        if commands.serve:
            self._set_up_only.stop()
            self._serve(commands)
            return
        if self._host or not commands.setup:
            self.clear()
        if commands.setup:
            if not self._set_up_only.instance:
                self._set_up_only.stop()
                self._set_up_only.choose_port(heartbeat_of(ws))
            self._set_up_only.ensure(commands, heartbeat_of(ws))

    def _serve(self, commands: Commands) -> None:
        self._down = None
        with App(self._ws) as app:
            app.take_turn()
            if not self._host or not self._host.is_open:
                self._host = Host(self._ws)
            try:
                app.ensure(commands)
            except SetupFailed as failure:
                if failure.cause != "server":
                    raise
                self._down = failure

    def clear(self) -> None:
        """End the server, and whatever the set-up command started."""
        self._set_up_only.stop()
        if self._host:
            self._host.close()
        self._host = self._down = None

    def variables(self) -> dict[str, str]:
        """For the agent's environment. Ask after ``prepare``, which may have to change the port."""
        return {ports.VARIABLE: str(ports.of(self._ws.paths))}

    def note(self) -> str:
        """For the agent's assignment. Empty if the mission has no server."""
        ws, mission = self._ws, self._ws.reread(self._mission)
        if not mission.serve:
            return ""
        port = ports.of(ws.paths)
        serves = f"Waypost serves the app with `{line(mission.serve, 300)}`"
        if not self._host:
            return (
                f"{serves} for every check, and no check runs until that works: "
                f"if there is no app yet, the first task must create it. "
                f"Checks should reach it through ${ports.VARIABLE}, unless its port is fixed."
            )
        where = f"http://localhost:{port}" if ports.answers(port) else "the port that it names"
        state = (
            f"The server is down, and no task can be accepted until it starts. {self._down.message}"
            if self._down
            else f"It is up at {where}, and logs to {log_of(ws, port)}"
        )
        return (
            f"{serves} (${ports.VARIABLE} is {port}), and restarts it for checks. "
            "Do not start or stop it yourself. To restart it on your latest code and run your "
            f"check, without finishing: waypost verify TASK --all\n{state}"
        )
