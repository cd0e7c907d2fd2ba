"""Telling which of a database's workspaces belongs to a clone."""

import os
import re
import socket

from waypost.store import config
from waypost.store.paths import WORKSPACE_NAME, Paths
from waypost.store.postgres.database import Listed
from waypost.util import git
from waypost.util.errors import WaypostError, usage
from waypost.util.text import digest_of, line, random_hex


def wanted(paths: Paths) -> str:
    """The name that the environment or the project's settings give, if either does."""
    if name := os.environ.get(WORKSPACE_NAME, ""):
        return checked(name, WORKSPACE_NAME)
    name = config.workspace_name(paths)
    return name and checked(name, "The setting workspace in .waypost/config.toml")


def checked(name: str, source: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,79}", name, re.ASCII):
        hint = "Use up to 80 ASCII letters, digits, dots, dashes and underscores."
        raise usage(f"{source}: {line(name, 90)!r} cannot name a workspace.", hint)
    return name


def describe(paths: Paths, name: str, key: str = "") -> Listed:
    """A new workspace for this clone. A made-up name is one that no other project will choose."""
    folder = "-".join(re.findall(r"[A-Za-z0-9]+", os.path.basename(paths.home)))[:40]
    name = name or f"{folder or 'workspace'}-{random_hex(4)}"
    homes = [*remotes(paths), _own_home(paths)]
    return Listed(key or random_hex(), name, homes, next(iter(_root_commits(paths)), ""))


def remotes(paths: Paths) -> list[str]:
    """The homes that this clone was cloned from."""
    if not paths.top:
        return []
    found = git.ask(paths.top, "config", "--get-regexp", r"^remote\..*\.url$") or ""
    return [_home(paths, _address(paths, row.partition(" ")[2])) for row in found.splitlines()]


def _own_home(paths: Paths) -> str:
    return _home(paths, _address(paths, paths.common or paths.root))


def _home(paths: Paths, address: str) -> str:
    inner = os.path.relpath(paths.root, paths.top or paths.root).replace(os.sep, "/")
    return digest_of(ascii(address), ascii(inner))


def _address(paths: Paths, url: str) -> str:
    """One spelling for a repository, whatever the protocol and the credentials."""
    url = url.removeprefix("file://")
    found = re.fullmatch(r"[\w+]+://(?:[^/]*@)?([^/]+?)(?::\d+)?/(.*)", url)
    if found := found or re.fullmatch(r"(?:[^/]*@)?([^/:]{2,}):(.*)", url):
        host, path = found[1].lower(), found[2]
    else:
        host = socket.gethostname()
        path = os.path.realpath(os.path.join(paths.top or paths.root, url))
    return f"{host}/{path.strip('/').removesuffix('.git').rstrip('/')}"


def _root_commits(paths: Paths) -> list[str]:
    """Nothing where they cannot be known."""
    if not paths.top or os.path.exists(os.path.join(paths.common, "shallow")):
        return []
    return (git.ask(paths.top, "rev-list", "--max-parents=0", "HEAD", "--") or "").split()


def is_kin(paths: Paths, listed: Listed) -> bool | None:
    """Whether this clone is of the workspace's repository. None where nothing tells."""
    if set(remotes(paths)) & set(listed.homes):
        return True
    if listed.root_commit and (roots := _root_commits(paths)):
        return listed.root_commit in roots or _has_commit(paths, listed.root_commit)
    return True if _own_home(paths) in listed.homes else None


def _has_commit(paths: Paths, commit: str) -> bool:
    return git.ask(paths.top, "cat-file", "-e", "--end-of-options", commit) is not None


def unrelated(name: str) -> WaypostError:
    return WaypostError(
        "other_project",
        f"The database's workspace {name} belongs to another repository.",
        f"Choose another name: in --name, {WORKSPACE_NAME} or .waypost/config.toml.",
    )
