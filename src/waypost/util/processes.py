"""Naming a process so that a later one can tell whether it still runs."""

import os
import sys

from waypost.util.files import read_text

# Inside a git hook these point at another index or repository than the one that we name.
GIT_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def identify(pid: int) -> str:
    """``where/pid/start``. The start time tells a process from a later one with the same pid."""
    return f"{_where()}/{pid}/{_start(pid)}"


def pid_of(identity: str) -> int:
    return int(identity.split("/")[-2])


def is_in_sight(identity: str) -> bool:
    return _is_this_system(identity.rsplit("/", 2)[0])


def is_running(identity: str) -> bool | None:
    """None if the process is out of sight: on another machine, or in another sandbox."""
    parts = identity.rsplit("/", 2)
    if len(parts) != 3 or not parts[1].isdecimal():
        return None
    where, pid, start = parts
    if _is_this_system(where):
        return bool(start) and _start(int(pid)) == start
    if sys.platform != "linux" and start and _start(int(pid)) == start:
        return True  # the same pid and microsecond, under another host name
    # The same machine under another boot id has been restarted since.
    theirs, ours = where.split(" "), _where().split(" ")
    return False if theirs[0] == ours[0] and theirs[1:2] != ours[1:2] else None


def _is_this_system(where: str) -> bool:
    """By the boot and the pid namespace if known, since a laptop's name follows its network."""
    ours = _where()
    boot = ours.partition(" ")[2]
    return where.partition(" ")[2] == boot if boot else where == ours


def _start_by_psutil(pid: int) -> str:
    """The start time as the kernel noted it, which is the same for every process that asks.

    On macOS, ``create_time`` adds any step of the clock since the asker imported psutil (7.1 and
    later). The kernel's own value is what psutil tells processes apart by. It has no public name.
    """
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return ""
        _, noted = getattr(process, "_ident", (pid, None))
        return str(noted or process.create_time())
    except psutil.Error:
        return ""


if sys.platform == "linux":

    def _where() -> str:
        boot = read_text("/proc/sys/kernel/random/boot_id")[:8]
        try:
            namespace = os.stat("/proc/self/ns/pid").st_ino
        except OSError:
            namespace = 0
        return f"{os.uname().nodename} {boot} {namespace}"

    def _start(pid: int) -> str:
        fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
        return fields[19] if fields and fields[0] not in "ZX" else ""

else:

    def _where() -> str:
        import platform

        return platform.node().replace(" ", "-")

    _start = _start_by_psutil
