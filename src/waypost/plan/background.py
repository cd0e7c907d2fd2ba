"""The commands that reminders wait for: ``--run`` in the background, and ``--until``.

Each runs under a detached watchdog, which answers in a file. So a slow one holds nobody up, and a
later call finds its result.
"""

import math
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

from waypost.checks import launch, sandbox
from waypost.records.steering import BackgroundCommand, Reminder
from waypost.store.paths import Paths, is_writable
from waypost.store.workspace import Workspace
from waypost.util import files, processes, shell
from waypost.util.text import epoch, iso

_MARK = "WAYPOST_JOB"
_GRACE_SECONDS = 5.0

_CONDITION_TIMEOUT = 600.0
_CONDITION_WAIT_SECONDS = 2.0
_SHORTEST, _LONGEST = 1.0, 60.0


def start(ws: Workspace, reminder: Reminder) -> None:
    """Start a recorded command. Its watchdog is on record first, so it never runs twice."""
    if not (job := reminder.unfinished_job) or job.keeper or not ws.is_here(reminder):
        return
    command, rules = launch.wrapped(ws, job.command), sandbox.for_command(ws, job.folder)
    watchdog = None
    try:
        with ws.transaction():
            reminder = ws.reread(reminder)
            if not (job := reminder.unfinished_job) or job.keeper or not ws.is_here(reminder):
                return
            log = launch.new_log(ws, "job")
            open(log, "ab").close()
            with open(_new_answer(ws, reminder), "wb", buffering=0) as answer:
                _lock(answer.fileno())  # the watchdog inherits it, and holds it while it lives
                watchdog = shell.Watchdog(answer_in=answer)
            job.keeper, job.started_at = watchdog.identity, ws.timestamp()
            job.log = os.path.basename(log)
            ws.store.save(reminder, "job started")
        env = shell.environment({_MARK: reminder.key} | launch.own_code(Paths(job.folder), command))
        watchdog.start(sandbox.within(rules, shell.Command(command, job.folder, None, log, env)))
    finally:
        if watchdog:
            watchdog.let_go()


def is_over(ws: Workspace, reminder: Reminder) -> bool:
    return files.read_text(_answer(ws, reminder)).endswith("\n") or not _watchdog_lives(
        ws, reminder
    )


def take_result(ws: Workspace, reminder: Reminder, job: BackgroundCommand) -> None:
    """Fill in how a job that is over ended."""
    path = _answer(ws, reminder)
    try:
        with open(path, "rb") as file:
            result = shell.parse_result(file.readline())
            job.ended_at = iso(max(os.fstat(file.fileno()).st_mtime, epoch(job.started_at)))
        if not result.passed:
            launch.explained(ws, result, sandbox.for_command(ws, job.folder), job.folder)
        job.exit_code, job.seconds, job.output = result.exit_code, result.seconds, result.output
    except (OSError, shell.ResultLost):
        job.ended_at, job.output = ws.timestamp(), _end_of(log_path(ws, job))
    reminder.stopping = True


def stop(ws: Workspace, reminder: Reminder) -> None:
    """End what is left of a job. From inside a sandbox it is out of reach, and left for later."""
    assert reminder.job
    watchdog = reminder.job.keeper
    running = processes.is_running(watchdog)
    if running is None and _watchdog_lives(ws, reminder):
        return
    if running is not None and reminder.job.exit_code is None:
        _end_processes(watchdog, reminder.key)
    with ws.transaction():
        reminder = ws.reread(reminder)
        reminder.stopping = False
        ws.store.save(reminder, "job cleared")
    with suppress(OSError):
        os.unlink(_answer(ws, reminder))


def log_path(ws: Workspace, job: BackgroundCommand) -> str:
    return os.path.join(ws.paths.local, "logs", job.log)


def _end_processes(watchdog: str, key: str) -> None:
    import psutil

    from waypost.util import process_trees

    def find() -> list[psutil.Process]:
        pid = processes.pid_of(watchdog)
        found = process_trees.orphans(pid, _MARK, key)
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if processes.is_running(watchdog):
                found += [process, *process.children(recursive=True)]
        return found

    process_trees.end(find, _GRACE_SECONDS)


def _watchdog_lives(ws: Workspace, reminder: Reminder) -> bool:
    running = processes.is_running(reminder.job.keeper) if reminder.job else False
    if running is not None:
        return running
    # It is in another sandbox, or we are. Its lock shows through.
    with suppress(OSError), open(_answer(ws, reminder), "rb") as answer:
        return not _lock(answer.fileno(), probing=True)
    return True


def _lock(descriptor: int, probing: bool = False) -> bool:
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if probing else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return True
    return False


def _new_answer(ws: Workspace, reminder: Reminder) -> str:
    """Out of reach of ``git clean`` where that can be, since hours may pass before it is read."""
    if is_writable(ws.paths.git_state):
        os.makedirs(folder := os.path.join(ws.paths.git_state, "jobs"), exist_ok=True)
        return os.path.join(folder, reminder.key)
    return os.path.join(ws.paths.folder("jobs"), reminder.key)


def _answer(ws: Workspace, reminder: Reminder) -> str:
    return next((path for path in ws.paths.job_answers() if path.endswith(reminder.key)), "")


def _end_of(log: str) -> str:
    with suppress(OSError), open(log, "rb") as file:
        file.seek(max(0, os.path.getsize(log) - 4_000))
        return file.read().decode(errors="replace").replace("\0", "")
    return ""


def passed_conditions(ws: Workspace, reminders: list[Reminder]) -> list[Reminder]:
    """Try the conditions whose turn it is. Returns the reminders whose latest try passed."""
    awaited = [reminder for reminder in reminders if reminder.until and ws.is_here(reminder)]
    watchdogs = [watchdog for reminder in awaited if (watchdog := _try(ws, reminder))]
    deadline = time.monotonic() + _CONDITION_WAIT_SECONDS
    while any(map(processes.is_running, watchdogs)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return [
        reminder for reminder in awaited if (result := last_try(ws, reminder)) and result.passed
    ]


def interval(ws: Workspace, reminder: Reminder) -> float:
    """Unless one was given, a quarter of the wait so far."""
    waited = ws.store.now() - epoch(reminder.job.ended_at if reminder.job else reminder.created_at)
    return reminder.every or min(_LONGEST, max(_SHORTEST, waited / 4))


def last_try(ws: Workspace, reminder: Reminder) -> shell.Result | None:
    answer = files.read_text(_slot(ws, reminder)).partition("\n")[2]
    try:
        return shell.parse_result(answer.encode(errors="replace"))
    except shell.ResultLost:
        return None


def _slot(ws: Workspace, reminder: Reminder) -> str:
    """A file of two lines: the watchdog of the latest try, and then its result."""
    return os.path.join(ws.paths.local, "conditions", reminder.key)


def _has_its_turn(ws: Workspace, reminder: Reminder) -> bool:
    path = _slot(ws, reminder)
    try:
        rested = ws.store.now() - os.path.getmtime(path)
    except OSError:
        return True
    if result := last_try(ws, reminder):
        return not result.passed and not 0 <= rested < interval(ws, reminder)
    running = processes.is_running(files.read_text(path).partition("\n")[0])
    return (
        rested > (_CONDITION_TIMEOUT if running is None else interval(ws, reminder)) and not running
    )


def _clear_slots(ws: Workspace, reminder: Reminder) -> None:
    """Remove this reminder's, and those of reminders that are over."""
    ws.store.refresh()
    folder = ws.paths.folder("conditions")
    for key in files.names_in(folder):
        other = ws.store.lookup(key)
        if key == reminder.key or not (isinstance(other, Reminder) and other.pending):
            files.remove(os.path.join(folder, key))


def _try(ws: Workspace, reminder: Reminder) -> str:
    """Start a try if it is time for one, and return its watchdog."""
    if not _has_its_turn(ws, reminder):
        return ""
    folder = reminder.folder if os.path.isdir(reminder.folder) else ws.root
    command, rules = launch.wrapped(ws, reminder.until), sandbox.for_command(ws, folder)
    with ws.store.lock():
        if not _has_its_turn(ws, reminder):
            return ""
        _clear_slots(ws, reminder)
        with open(_slot(ws, reminder), "ab", buffering=0) as file:
            watchdog = shell.Watchdog(answer_in=file)
            file.write(f"{watchdog.identity}\n".encode())
    env = shell.environment(launch.own_code(Paths(folder), command))
    condition = shell.Command(command, folder, _CONDITION_TIMEOUT, os.devnull, env)
    watchdog.start(sandbox.within(rules, condition))
    watchdog.let_go()
    return watchdog.identity


def written_in_background(
    ws: Workspace, reminders: list[Reminder], names: Iterable[str]
) -> set[str]:
    """Only the time tells a long job's files from others."""
    spans = [
        (epoch(job.started_at) - 0.05, epoch(job.ended_at) + 1 if job.ended_at else math.inf)
        for reminder in reminders
        if (job := reminder.job) and job.started_at and job.folder == ws.root
    ]
    times = {name: modified(ws.root, name) for name in names} if spans else {}
    return {name for name, at in times.items() if any(start <= at <= end for start, end in spans)}


def modified(root: str, name: str) -> float:
    with suppress(OSError):
        return os.lstat(os.path.join(root, name)).st_mtime
    return 0.0
