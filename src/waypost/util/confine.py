"""Having the operating system keep a process, and all that it starts, from writing elsewhere.

Every watchdog loads this, so it calls Landlock directly: a binding takes longer to import than
most commands take to run.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from typing import Literal, TypedDict

Method = Literal["Landlock", "Landlock and mounts", "bubblewrap", "Seatbelt"]

_DEVICES = ("/dev", "/proc")
# In a user namespace root's files seem to be nobody's, and ssh then refuses to start over these.
_SSH_INCLUDES = "/etc/ssh/ssh_config.d"

_MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 442, 444, 445, 446
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# Removing, making each kind of file, and moving between folders.
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))
_PATH_BENEATH = _ASK_VERSION = _READ_ONLY = 1
_NO_NEW_PRIVILEGES = 38
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_HERE = -100


class Rules(TypedDict):
    method: Method
    paths: dict[str, bool]
    """Whether each real path may be written. The nearest one above a file decides for it."""


def contains(folder: str, path: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def allows(paths: dict[str, bool], path: str) -> bool:
    above = [folder for folder in paths if contains(folder, path)]
    return paths[max(above, key=len)] if above else any(contains(d, path) for d in _DEVICES)


def holes(paths: dict[str, bool]) -> list[str]:
    """The closed paths beneath an open one. Landlock alone cannot close them."""
    return [path for path in paths if not paths[path] and allows(paths, os.path.dirname(path))]


def enter(rules: Rules, command: list[str]) -> list[str]:
    """Returns what to run instead of ``command``. It may confine this process, of one thread."""
    method = rules["method"]
    paths = dict(sorted(rules["paths"].items()))
    if method == "Seatbelt":
        return [*seatbelt(paths), *command]
    paths = {path: paths[path] for path in paths if os.path.exists(path)}
    if method == "bubblewrap":
        return [*_bubblewrap(paths), *command]
    if method == "Landlock and mounts":
        _close_holes(paths)
    _landlock([*_DEVICES, *filter(paths.get, paths)])
    return command


def seatbelt(paths: dict[str, bool]) -> list[str]:
    """The last rule that fits decides. Paths go in as parameters, and so need no quoting."""
    rules = ["(version 1)", "(allow default)", "(deny file-write*)"]
    rules.append('(allow file-write* (subpath "/dev"))')
    parameters = []
    for number, path in enumerate(sorted(paths)):
        verdict = "allow" if paths[path] else "deny"
        rules.append(f'({verdict} file-write* (subpath (param "P{number}")))')
        parameters.append(f"-DP{number}={path}")
    return ["/usr/bin/sandbox-exec", "-p", "\n".join(rules), *parameters, "--"]


def _bubblewrap(paths: dict[str, bool]) -> list[str]:
    """With no process namespace, so that the watchdog's signals and the journal's ids hold."""
    words = ["bwrap", "--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev"]
    for path, is_open in {"/proc": True, **paths}.items():
        words += ["--bind" if is_open else "--ro-bind", path, path]
    if os.geteuid() and os.path.isdir(_SSH_INCLUDES):
        words += ["--tmpfs", _SSH_INCLUDES]
    return [*words, "--"]


def _landlock(writable: list[str]) -> None:
    version = _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        raise OSError("before Linux 5.19 it refuses every move from one folder to another")
    for_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = for_files | _CHANGE_FOLDER
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    for path in writable:
        with suppress(FileNotFoundError, PermissionError):
            place = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", everything if os.path.isdir(path) else for_files, place)
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(place)
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _close_holes(paths: dict[str, bool]) -> None:
    """By read-only mounts that only this process and its children see."""
    closed = holes(paths)
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_MOUNTS | (_NEW_USERS if user else 0))
    own_ids = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in own_ids.items() if user else ():
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)
    _call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)
    if user and os.path.isdir(_SSH_INCLUDES):
        _call("mount", b"tmpfs", os.fsencode(_SSH_INCLUDES), b"tmpfs", _READ_ONLY, None)
    for path in paths:
        if path in closed or (paths[path] and any(contains(hole, path) for hole in closed)):
            _call("mount", os.fsencode(path), os.fsencode(path), None, _BIND | _RECURSIVE, None)
    read_only = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
    for path in closed:
        _call("syscall", _MOUNT_SETATTR, _HERE, os.fsencode(path), 0, read_only, len(read_only))


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    return result


def _become(rules: str, *words: str) -> None:
    """For a program that no watchdog starts. The words are: NAME=VALUE... -- COMMAND..."""
    import json
    import signal

    end = words.index("--")
    for name, _, value in (word.partition("=") for word in words[:end]):
        os.environ[name] = value
    command = enter(json.loads(rules), list(words[end + 1 :]))
    os.chdir(os.getcwd())  # onto any mount that now covers it
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
    os.execvp(command[0], command)


if __name__ == "__main__":
    _become(*sys.argv[1:])
